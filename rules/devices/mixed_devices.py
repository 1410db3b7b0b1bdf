from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.devices.events import Misplaced, Outcome
from gpulint.analysis.facts import Facts
from gpulint.analysis.model.devices import OriginKind
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, rule

from . import _wording as wording


@rule("GPU101", "mixed-devices", Severity.ERROR)
def mixed_devices(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(Misplaced):
        if event.outcome is not Outcome.RAISES or event.host.stored_as:
            continue
        maker, where = wording.maker(facts, event.origin), wording.whereabouts(event.other)
        subject, advice = f"the tensor from {maker}", ""
        if event.origin.made is OriginKind.LAYER:
            subject, advice = maker, "move the module with `.to(device)`, or register it in `__init__`"
        elif event.origin.maker == "torch.Generator":
            subject, advice = (
                "the generator",
                "give the generator the same `device=`, or draw on the CPU and move",
            )
        message = (
            f"{subject} is on the CPU, so {wording.operation(event.operation)} raises when it runs on a GPU"
        )
        yield wording.diagnostic(facts, event, message, f"meets a tensor on {where}", advice)
