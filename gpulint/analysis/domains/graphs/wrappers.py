"""Code that is captured without a `with` block, and replays that no caller in sight leads to."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.domains.graphs.captures import Capture, Captures
from gpulint.analysis.domains.graphs.inputs import GraphInputs
from gpulint.analysis.domains.graphs.outputs import GraphOutputs, Output
from gpulint.analysis.domains.graphs.waits import CapturedWaits
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import classes
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    NONE,
    Call,
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Opaque,
    Partial,
    Sequence,
    Tensor,
    Value,
    leaves,
    mapped,
    noted,
    sequence,
)
from gpulint.analysis.torch import modules
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import Span


@frozen
class Graphed(Fact):
    """On a callable, each call of which is a replay."""

    span: Span
    is_compiled: bool
    capture: Capture | None = None


class Wrappers(Tracker):
    """Its cells hold the modules that have been compiled in place."""

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._without_gradients = 0
        self._steps_are_marked = False  # by `backward`, or by hand
        self._decorated: dict[object, Graphed] = {}  # by frame

    def entry_started(self, entry: Entry) -> None:
        self._steps_are_marked = False

    def called(self, call: Call, result: Value) -> Value:
        if call.name.endswith((".backward", ".cudagraph_mark_step_begin")):
            self._steps_are_marked = True
        elif call.name == "torch.compile" and call.arguments and _uses_graphs(call):
            return self._graphed(result, Graphed(call.span, True))
        elif call.name.endswith(".compile") and call.receiver and not call.arguments and _uses_graphs(call):
            self.remember(call.receiver, Graphed(call.span, True))
        elif call.name == "torch.cuda.make_graphed_callables":
            return self._capture_each(call)
        return result

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if name == "forward":
            self.remember(owner, value.note(Graphed))

    def _graphed(self, callee: Value, graphed: Graphed) -> Value:
        if isinstance(callee, Instance):
            self.vm.attribute(callee, modules.DTYPE, graphed.span)  # so that the copy shares a built module
        return noted(callee, graphed)

    def _capture_each(self, call: Call) -> Value:
        given, samples = call.get(0, "callables") or NONE, call.get(1, "sample_args") or NONE
        is_many = isinstance(given, Sequence)
        rows = samples.items.members if is_many and isinstance(samples, Sequence) else (samples,)
        captures, capture = self.vm.tracker(Captures), None
        for callee, row in zip(leaves(given), rows, strict=False):
            with self.vm.trial(Captures, CapturedWaits, GraphInputs):
                capture = captures.begin(None, call.span)
                self.vm.call(callee, Call(call.span, leaves(row), node=call.node))
        results = [self._graphed(one, Graphed(call.span, False, capture)) for one in leaves(given)]
        return sequence("tuple", results) if is_many else results[0]

    def context_entered(self, manager: Value, span: Span) -> bool:
        name = manager.name.removesuffix("()") if isinstance(manager, External) else ""
        if name == "torch.compile" and (call := getattr(manager, "made_by", None)) and _uses_graphs(call):
            self._decorated[self.vm.frame] = Graphed(span, True)
        is_without = name in knowledge.names("graphs", "capture", "without_gradients")
        self._without_gradients += is_without
        return is_without

    def context_left(self, manager: Value, span: Span) -> None:
        self._without_gradients -= 1

    def function_left(self, function: Function, result: Value) -> Value:
        graphed, call = self._decorated.pop(self.vm.frame, None), self.vm.frame.call
        return self._replayed(graphed, function, call, result) if graphed and call and call.node else result

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if graphed := self.cells.get(callee):
            self.remember(callee, None)
            result = self.vm.call(callee, replace(call, arguments=list(call.arguments)))
            self.remember(callee, graphed)
            return self._replayed(graphed, callee, call, result)
        graphed = callee.note(Graphed) if callee.notes else None
        if graphed is None or (getattr(callee, "owner", None) and isinstance(callee, Opaque)):
            return None
        if isinstance(callee, External) and not callee.name.endswith(")"):
            return None  # one of its methods
        bare = replace(callee, notes=tuple(one for one in callee.notes if one is not graphed))
        given = replace(call, arguments=list(call.arguments))
        return self._replayed(graphed, callee, call, self.vm.call(bare, given))

    def _replayed(self, graphed: Graphed, callee: Value, call: Call, result: Value) -> Value:
        given = [leaf for leaf in call.leaves() if isinstance(leaf, Tensor)]
        results = [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]
        if graphed.capture:
            self.vm.tracker(GraphInputs).replay(graphed.capture, call.span, copies_inputs=True)
        # An output that a backward pass still needs is left alone, and so is work on the host.
        needs_gradients = not isinstance(callee, Function) or any(one.registered for one in given)
        is_pending = needs_gradients and not self._without_gradients and not self._steps_are_marked
        if any(one.device.is_host for one in given + results) or (graphed.is_compiled and is_pending):
            return result
        replay = self.vm.tracker(GraphOutputs).replay(graphed.span, call.span, graphed.is_compiled)
        output, inputs = Output(graphed.span, graphed.span, replay, call.span), {one.storage for one in given}

        def marked(one: Value) -> Value:
            is_new = isinstance(one, Opaque | External) or (
                isinstance(one, Tensor) and one.storage not in inputs
            )
            return noted(one, output) if is_new else one

        return mapped(result, marked)

    def entry_finished(self, entry: Entry, result: Value) -> None:
        """After a method that captures, its object's methods that replay are called, itself too."""
        vm, instance, function = self.vm, entry.instance, entry.function
        has_graph = any(isinstance(one, Capture) and one.graph for one in vm.tracker(Captures).cells.values())
        if not (has_graph and instance and instance.of and function) or function.node.name == "__init__":
            return
        for name in instance.of.scope.bindings:
            method = classes.member_of(vm, instance.of, name)
            if isinstance(method, Function) and "replay" in vm.effects(method):
                span = vm.span(method.node)
                with vm.trial(Captures, GraphInputs, GraphOutputs):
                    bound = vm.attribute(instance, name, span)
                    if isinstance(bound, Partial):
                        vm.call(bound, Call(span, [], open_keywords=True))


def _uses_graphs(call: Call) -> bool:
    options = call.keywords.get("options")
    if isinstance(options, Mapping) and usual_value(options.cells.get("triton.cudagraphs")):
        return True
    return str(usual_value(call.keywords.get("mode"))) in knowledge.names(
        "graphs", "capture", "graphed_modes"
    )
