from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.devices.events import Misplaced, Outcome
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.grades import Rate, Threshold
from gpulint.rule import Diagnostic, rule

from . import _wording as wording


@rule("GPU103", "create-then-move", Severity.WARNING, Threshold(rate=Rate.LOOP))
def create_then_move(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(Misplaced):
        if event.outcome is Outcome.MOVED and not event.host.stored_as:
            maker = wording.maker(facts, event.origin)
            message = f"{maker} runs on the CPU only to be moved, a blocking copy to the GPU each time"
            yield wording.diagnostic(facts, event, message, f"moved to {wording.whereabouts(event.other)}")
