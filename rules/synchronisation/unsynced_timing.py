from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.ordering.events import Mistimed
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule

from . import _wording

_SYNC = "call `torch.cuda.synchronize()` before this reading, or time with `torch.cuda.Event`"
_FAULTS = {
    "stop": ("the clock stops while GPU work may still be queued, so it measures only the launches", _SYNC),
    "start": ("the clock starts while earlier GPU work may still be queued, so it measures that too", _SYNC),
    "timer": (
        "`timeit` does not wait for the GPU, so it measures only the launches",
        "use `torch.utils.benchmark.Timer`, or synchronise in the timed function",
    ),
    "event": (
        "`elapsed_time` raises unless the GPU has reached the end event, and nothing waits for it",
        "call `synchronize()` on the end event first",
    ),
}


@rule("GPU205", "unsynced-timing", Severity.WARNING)
def unsynced_timing(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(Mistimed):
        message, advice = _FAULTS[event.fault]
        related = [Label(event.work, "may still be queued")]
        if event.other:
            related.append(
                Label(event.other, "the clock starts" if event.fault == "stop" else "the clock stops")
            )
        related += [Label(span, "read in this call") for span in event.via[:1]]
        rewrite = None
        if event.fault != "timer" and _is_in_plain_statement(facts, event):
            rewrite = _wording.line_before(facts, event.reading, "torch.cuda.synchronize()")
        at = Label(event.reading, "does not wait for the GPU")
        yield Diagnostic(message, at, tuple(related), advice, event.via, rewrite)


def _is_in_plain_statement(facts: Facts, event: Mistimed) -> bool:
    text = facts.project.text(event.reading.path).text
    line = text[text.rfind("\n", 0, event.reading.start) + 1 : event.reading.start]
    return (
        not any(mark in line for mark in (":", ";", "elif ", "while ", "lambda"))
        and line.strip()[:1].isalpha()
    )
