from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.devices.events import Misplaced, Outcome
from gpulint.analysis.facts import Facts, RegisteredSometimes
from gpulint.analysis.model.devices import OriginKind
from gpulint.findings import Severity
from gpulint.grades import Rate, Threshold
from gpulint.rule import Diagnostic, Label, rule

from . import _wording as wording

_FOR_LAYERS = "keep them in an `nn.ModuleList` or `nn.ModuleDict`"
_FOR_TENSORS = (
    "use `self.register_buffer(name, tensor, persistent=False)`, or `nn.Parameter` if it is learned"
)
_EFFECTS = {
    Outcome.COPIED: "it is copied to the GPU on every call",
    Outcome.MOVED: "it is copied to the GPU on every call",
    Outcome.LEAVES: "`forward` hands it on from the CPU",
}


@rule("GPU104", "unregistered-state", Severity.ERROR, Threshold(rate=Rate.API))
def unregistered_state(facts: Facts) -> Iterator[Diagnostic]:
    registered_at = dict(facts.of(RegisteredSometimes))
    for event in facts.of(Misplaced):
        stored = event.host.stored_as
        if stored is None:
            continue
        is_layer = event.origin.made is OriginKind.LAYER
        effect = _EFFECTS.get(event.outcome, f"{wording.operation(event.operation)} raises on a GPU")
        name = facts.text(stored)
        subject = "this attribute" if "(" in name else f"`{name}`"
        registered = registered_at.get(stored)
        yield Diagnostic(
            f"`Module.to()` will not move {'the layers in ' * is_layer}{subject}, so {effect}",
            Label(stored, "not registered with the module"),
            (Label(event.origin.span, "made on the CPU"), Label(event.use, "used here")),
            _FOR_LAYERS if is_layer else _FOR_TENSORS,
            (*event.origin.via, *event.via),
            severity=None if event.outcome is Outcome.RAISES else Severity.WARNING,
            grade=event.grade,
            callers=(Label(registered, "registered on this path only"),) if registered else (),
        )
