from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.ordering.events import AccessKind, CopyInFlight
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule

from . import _wording


@rule("GPU203", "nonblocking-read", Severity.ERROR)
def nonblocking_read(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(CopyInFlight):
        done = _wording.DONE[event.later.act]
        if event.earlier.act is AccessKind.READS:
            fault = "may still be reading it: the GPU can silently get the new values"
        else:
            fault = "may still be filling it: the host can silently see old values"
        yield _wording.diagnostic(
            event,
            f"pinned memory is {done} while a non-blocking copy {fault}",
            Label(event.later.span, f"{done} by the host"),
            Label(event.earlier.span, "returns before the copy is done"),
            "record a `torch.cuda.Event` after the copy and call its `synchronize()` before this; "
            "or drop `non_blocking=True`",
        )
