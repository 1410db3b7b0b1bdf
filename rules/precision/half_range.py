from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.half.notes import Misfit
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.knowledge import table
from gpulint.rule import Diagnostic, Label, rule

_FINFO = "take the number from `torch.finfo(x.dtype)`, or compute this step in float32"
_ISLAND = "compute this step in float32: `.float()` before it, and cast back afterwards"
# The message, the label of the other place, and the remedy.
_WORDING = {
    "raises": ("{number:g} does not fit {dtype} (largest {largest:g}), so this raises", "the number", _FINFO),
    "infinite": (
        "{number:g} does not fit {dtype} (largest {largest:g}) and becomes {inf}",
        "the number",
        _FINFO,
    ),
    "epsilon": (
        "{number:g} is 0 in {dtype}, so it guards nothing and a zero gives NaN or inf",
        "used here",
        _FINFO,
    ),
    "one": (
        "{number!r} is 1 in {dtype}, so it guards nothing and the result can be inf",
        "used here",
        _FINFO,
    ),
    "sum": (
        "this can reach about {number:.3g}, which in {dtype} (largest {largest:g}) is {inf}",
        "the values",
        _ISLAND,
    ),
    "square": (
        "in {dtype} this square is inf for any element from 256 on, which ruins the norm",
        "used here",
        _ISLAND,
    ),
    "positions": (
        "{dtype} rounds whole numbers above {exact}, so neighbouring positions{up_to} become the same",
        "the positions",
        "compute with positions in float32, with autocast off, and cast only the result",
    ),
    "counter": (
        "a count in {dtype} stops at {exact}, where adding 1 changes nothing",
        "starts here",
        "count in an integer type",
    ),
    "optimizer": (
        "the optimizer's epsilon of {number:g} is 0 in {dtype}, so a zero gradient makes its parameter NaN",
        "",
        "keep the parameters in float32 and train under `torch.autocast`",
    ),
}


@rule("GPU306", "half-range", Severity.ERROR)
def half_range(facts: Facts) -> Iterator[Diagnostic]:
    events = sorted(facts.of(Misfit), key=lambda one: (one.doubt, one.number is None))
    for event in {one.span: one for one in reversed(events)}.values():
        message, other, remedy = _WORDING[event.kind]
        limits = table("half")[event.dtype]
        source = (
            f"autocast to {event.dtype} is on from here"
            if event.how == "autocast"
            else f"{event.dtype} comes from here"
        )
        related = {event.origin: source} | ({event.other: other} if event.other else {})
        related.pop(event.span, None)
        yield Diagnostic(
            message.format(
                number=event.number,
                dtype=event.dtype,
                largest=limits["largest"],
                exact=limits["exact_up_to"],
                inf="-inf" if (event.number or 0) < 0 else "inf",
                up_to=f" up to {event.number:,.0f}" if event.number else "",
            ),
            Label(event.span, f"computed in {event.dtype}"),
            tuple(Label(*one) for one in related.items()),
            remedy,
            event.via,
            grade=latent(event.doubt) if event.doubt else PROVED,
        )
