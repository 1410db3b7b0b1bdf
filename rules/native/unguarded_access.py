from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.facts import Facts
from gpulint.analysis.model.kernel_events import UnguardedAccess
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, rule
from gpulint.source.text import Span

_ROUNDINGS = {
    "grid": ("the grid is rounded up here", "a multiple of the block"),
    "block": ("the block is rounded up here", "a power of two"),
    "loop": ("the last pass is not a whole block", "a multiple of the block"),
}


@rule("GPU507", "unguarded-access", Severity.ERROR, strict_only=True)
def unguarded_access(facts: Facts) -> Iterator[Diagnostic]:
    kernels: dict[Span, list[UnguardedAccess]] = {}
    for event in sorted(
        facts.of(UnguardedAccess), key=lambda one: (one.may_divide, not one.writes, one.span, not one.size)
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
            "return early with `if (index >= size) return;`"
            if event.is_cuda
            else "pass `mask=offsets < size`"
        )
        alike = dict.fromkeys(one.span for one in others if one.span != event.span)
        yield Diagnostic(
            f"this {access} has no {lacks}, so it {verb} past the end of the data {when}",
            Label(event.span, f"has no {lacks}"),
            (Label(event.rounded_at, label), *(Label(span, "nor has this") for span in alike)),
            f"{guard}, or assert at the launch that the size is {needed}",
            event.via,
            grade=latent("if a tuned block does not divide it") if event.may_divide else PROVED,
        )
