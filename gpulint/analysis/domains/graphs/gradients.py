"""The gradients that a captured backward pass writes, and an optimizer that lets go of them."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.domains.graphs.captures import Captures
from gpulint.analysis.domains.graphs.events import DroppedGradients
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import TRUE, Call, Fact, Value, literal
from gpulint.source.text import Span


@frozen
class Gradients(Fact):
    """A cell: the latest backward pass has been captured."""

    backward: Span
    dropped_by: Value | None = None
    dropped_at: Span | None = None
    is_replayed: bool = False  # since then

    def joined(self, other: Gradients | None) -> Gradients | None:
        return self if self == other else None


class GraphGradients(Tracker):
    def called(self, call: Call, result: Value) -> Value:
        captures, state = self.vm.tracker(Captures), self.cells.get(Gradients)
        name = call.name.rpartition(".")[2]
        if name == "backward":
            self.remember(Gradients, Gradients(call.span) if captures.current else None)
        elif state is None or captures.current:
            pass
        elif name == "zero_grad" and literal(call.get(0, "set_to_none") or TRUE) is True:
            self.remember(Gradients, Gradients(state.backward, call.receiver, call.span))
        elif name == "replay":
            self.remember(Gradients, replace(state, is_replayed=True))
        elif name == "step" and state.is_replayed and state.dropped_at and call.receiver is state.dropped_by:
            self.vm.facts.add(DroppedGradients(state.dropped_at, state.backward, call.span, self.vm.via()))
        return result

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if name == "grad":
            self.remember(Gradients, None)
