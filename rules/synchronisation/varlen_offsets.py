from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.memory.offsets.events import BadOffsets, Flaw
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule

_RECIPE = "build them as `F.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))`"
_FLAWS = {
    Flaw.CONSTANT: (
        "are constant, so every sequence is empty: the output stays unwritten, and no sync will help",
        "all values are equal",
        _RECIPE,
    ),
    Flaw.LENGTHS: (
        "are lengths, not their running sum: rows are silently attended wrongly or left unwritten",
        "these are lengths",
        _RECIPE,
    ),
    Flaw.NO_ZERO: (
        "do not start at 0: the first sequence's output silently stays unwritten",
        "no leading zero",
        _RECIPE,
    ),
    Flaw.NO_TOTAL: (
        "do not end at the total length: the last sequence's output silently stays unwritten",
        "the total is left out",
        _RECIPE,
    ),
    Flaw.DTYPE: (
        "are not int32, which raises",
        "not int32",
        "pass `dtype=torch.int32`, or convert the finished offsets with `.to(torch.int32)`",
    ),
    Flaw.HOST: ("are on the CPU, which raises", "made on the CPU", "make them on the queries' device"),
}
_EMPTY_KEYS = "are constant, so no query sees any key: the output is silently zero, and no sync will help"


@rule("GPU207", "varlen-offsets", Severity.ERROR)
def varlen_offsets(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(BadOffsets):
        fault, label, advice = _FLAWS[event.flaw]
        fault = _EMPTY_KEYS if event.are_keys and event.flaw is Flaw.CONSTANT else fault
        related = [Label(event.call, "used as offsets here")]
        if not event.made.contains(event.origin):
            related.append(Label(event.made, "the offsets"))
        related += [Label(span, "passed on by this call") for span in event.via[:1]]
        message = f"the `cu_seqlens` of variable-length attention {fault}"
        yield Diagnostic(message, Label(event.origin, label), tuple(related), advice, event.via)
