from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.devices.events import Misplaced, Outcome
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.grades import Rate, Threshold
from gpulint.rule import Diagnostic, rule

from . import _wording as wording


@rule("GPU102", "implicit-transfer", Severity.WARNING, Threshold(rate=Rate.API))
def implicit_transfer(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(Misplaced):
        if event.outcome not in (Outcome.COPIED, Outcome.LEAVES) or event.host.stored_as:
            continue
        maker, where = wording.maker(facts, event.origin), wording.whereabouts(event.other)
        if event.outcome is Outcome.LEAVES:
            effect, use = "is handed on from there, whatever the module's device", "handed on here"
        elif event.fills_host:
            effect, use = "is filled by blocking copies from the GPU", f"assigned from a tensor on {where}"
        else:
            effect = "is copied to the GPU on every call"
            use = f"{'indexes' if event.operation.endswith('__getitem__') else 'meets'} a tensor on {where}"
        yield wording.diagnostic(facts, event, f"{maker} runs on the CPU, and its result {effect}", use)
