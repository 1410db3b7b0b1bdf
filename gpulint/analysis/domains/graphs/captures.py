"""Knows when a capture is under way, and which graph a call replays."""

from __future__ import annotations

from dataclasses import field

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.frames import Frame, Loop
from gpulint.analysis.model.guards import as_value
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import TRUE, Call, External, Fact, Value, is_none, noted
from gpulint.source.python import nodes
from gpulint.source.text import Span


@frozen
class Capture(Fact):
    """Two are the same if they stand at the same place."""

    span: Span
    graph: Span | None = field(compare=False)  # where its `CUDAGraph` is made
    born: int = field(compare=False)
    frame: Frame = field(compare=False)
    loops: tuple[Loop, ...] = field(compare=False)


@frozen
class Graph(Fact):
    """On a `CUDAGraph`. As a note, it outlasts a join with whatever an attribute held before."""

    made_at: Span


def graph_of(value: Value | None) -> Span | None:
    graph = value.note(Graph) if value else None
    return graph.made_at if graph else None


class Captures(Tracker):
    def needs_repeats(self) -> bool:
        return True

    def wants_detail(self) -> bool:
        return True

    @property
    def current(self) -> Capture | None:
        capture: Capture | None = self.cells.get(Capture)
        return capture

    def begin(self, graph: Span | None, span: Span) -> Capture:
        vm = self.vm
        capture = Capture(span, graph, vm.steps, vm.frame, tuple(vm.loops))
        self.remember(Capture, capture)
        self.remember(graph, capture)
        return capture

    def replayed_by(self, call: Call) -> Capture | None:
        graph = graph_of(call.receiver) if call.name.endswith(".replay") else None
        return self.cells.get(graph) if graph else None

    def context_entered(self, manager: Value, span: Span) -> bool:
        call = (
            manager.made_by
            if isinstance(manager, External) and manager.name == "torch.cuda.graph()"
            else None
        )
        if call:
            self.begin(graph_of(call.get(0, "cuda_graph")), span)
        return call is not None

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        """So that a graph that is captured on first use is captured once."""
        operator = getattr(node, "operator", "")
        if (
            operator in ("is", "is not")
            and graph_of(parts[0])
            and is_none(parts[1])
            and graph_of(parts[0]) in self.cells
        ):
            return as_value(operator == "is not")
        return result

    def context_left(self, manager: Value, span: Span) -> None:
        self.remember(Capture, None)

    def called(self, call: Call, result: Value) -> Value:
        if call.name == "torch.cuda.CUDAGraph":
            return noted(result, Graph(call.span))
        if call.name.endswith(".capture_begin"):
            self.begin(graph_of(call.receiver), call.span)
        elif call.name.endswith(".capture_end"):
            self.remember(Capture, None)
        return TRUE if self.current and call.name == "torch.cuda.is_current_stream_capturing" else result
