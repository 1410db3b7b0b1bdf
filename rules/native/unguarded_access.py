from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.facts import Facts
from gpulint.analysis.model.kernel_events import UnguardedAccess
from gpulint.findings import Severity
from gpulint.grades import PROVED, Evidence, Grade, Threshold, latent
from gpulint.rule import Diagnostic, Label, rule
from gpulint.source.text import Span

_ROUNDINGS = {
    "grid": ("the grid is rounded up here", "a multiple of the block"),
    "block": ("the block is rounded up here", "a power of two"),
    "row": ("the block may be longer than this", "that of the block"),
    "loop": ("the last pass is not a whole block", "a multiple of the block"),
}
# From the strongest evidence to the weakest.
_GRADES = {
    "size": PROVED,
    "count": Grade(Evidence.CONTRACT, "the size depends on the data"),
    "admitted": Grade(Evidence.CONTRACT, "the kernel bounds the same offsets elsewhere"),
    "rounded": Grade(Evidence.CONTRACT, "the launch rounds it up to one"),
    "caller": latent("unless other code has padded or checked it"),
    "unknown": latent("unless a return, a loaded offset or spare room keeps it in bounds"),
    "width": latent("if the size is not chosen to fit"),
}


@rule("GPU507", "unguarded-access", Severity.ERROR, Threshold(Evidence.PROVED))
def unguarded_access(facts: Facts) -> Iterator[Diagnostic]:
    kernels: dict[Span, list[UnguardedAccess]] = {}
    for event in sorted(
        facts.of(UnguardedAccess), key=lambda one: (list(_GRADES).index(one.reason), not one.writes, one.span)
    ):
        kernels.setdefault(event.kernel, []).append(event)
    for event, *others in kernels.values():
        label, needed = _ROUNDINGS[event.rounding]
        lacks = "bound" if event.is_cuda else "mask along one axis" if event.is_masked else "mask"
        when = f"unless the size is {needed}"
        if event.size and event.block:
            when = f"because a size of {event.size:,} does not fill blocks of {event.block:,}"
        access, verb = ("store", "writes") if event.writes else ("load", "reads")
        guard = (
            "put the access under `if (index < size)`, leaving any `__syncthreads()` outside it"
            if event.is_cuda
            else "pass `mask=offsets < size`"
        )
        related = {event.rounded_at: label}
        related |= {event.masked_at: "bounded here"} if event.masked_at else {}
        related |= {one.span: "nor has this" for one in others if one.span not in (event.span, *related)}
        yield Diagnostic(
            f"this {access} has no {lacks}, so it {verb} past the end of the data {when}",
            Label(event.span, f"has no {lacks}"),
            tuple(Label(*one) for one in related.items()),
            f"{guard}, or assert at the launch that the size is {needed}",
            event.via,
            grade=_GRADES[event.reason],
        )
