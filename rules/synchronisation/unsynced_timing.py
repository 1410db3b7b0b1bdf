from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.ordering.events import Mistimed
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule
from gpulint.source.python import nodes

from . import _wording

_SYNC = "call `torch.cuda.synchronize()` before this reading, or time with `torch.cuda.Event`"
_PLAIN = (nodes.Assign, nodes.Update, nodes.Evaluate, nodes.Return)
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
        if event.fault != "timer":
            rewrite = _wording.line_before(facts, event.reading, "torch.cuda.synchronize()", _PLAIN)
        at = Label(event.reading, "does not wait for the GPU")
        yield Diagnostic(message, at, tuple(related), advice, event.via, rewrite, grade=event.grade)
