"""Whether the present point runs once, at every step, or for every sample."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from gpulint.analysis.domains.shapes.events import Cause, Source
from gpulint.analysis.domains.shapes.notes import Axis, DynamicSize, Shape, words
from gpulint.analysis.domains.switches.runners import implicit_loop
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.model import classes, names
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import UNKNOWN, Call, External, Function, Instance, Tensor, Value, leaves
from gpulint.source.python import nodes
from gpulint.source.text import Span


def _handles_requests(vm: Machine, function: Function) -> bool:
    routes = words("servers", "routes")
    for decorator in function.node.decorators:
        head = decorator.callee if isinstance(decorator, nodes.Call) else decorator
        if isinstance(head, nodes.Attribute) and head.name in routes:
            application = names.lookup(vm, function.scope, nodes.path_of(head.owner))
            if isinstance(application, External) and application.name in words("servers", "applications"):
                return True
    return False


class ShapeTracker(Tracker):
    @property
    def steps(self) -> StepLoops:
        return self.vm.tracker(StepLoops)


class StepLoops(ShapeTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.loaders: dict[Span, Call] = {}
        self.base_inits: dict[Value, Call] = {}  # by instance: the `super().__init__` of a library's class
        self._implicit: list[Loop] = []  # the loop of the server or trainer that calls the present entry
        self.unconfirmed: set[Source] = (
            set()
        )  # those that looked as if they varied at every step, and may not
        self.has_fixed_a_size = False  # anywhere in the run, even where its result was lost sight of

    @property
    def loops(self) -> list[Loop]:
        return self._implicit + self.vm.loops if self._implicit else self.vm.loops

    def entry_started(self, entry: Entry) -> None:
        vm, function = self.vm, entry.function
        self._implicit = []
        if function and (classes.is_step(vm, function) or _handles_requests(vm, function)):
            span = Span(vm.facts.path, function.node.start, function.node.start)
            self._implicit = [implicit_loop(vm, span)]

    def called(self, call: Call, result: Value) -> Value:
        if call.name == "torch.utils.data.DataLoader":
            self.loaders[call.span] = call
        elif call.name == ".__init__" and isinstance(call.receiver, Instance):
            self.base_inits[call.receiver] = call
        return result

    def is_collating(self, span: Span) -> bool:
        spans = (span, *(frame.call.span for frame in self.vm.frame.stack() if frame.call))
        return any(one in self.loaders for one in spans)

    def is_repeated(self, span: Span) -> bool:
        """Outside any model, where new data comes in."""
        frame = self.vm.frame
        if frame.in_step and any(
            one.function and one.function.node.name == "forward" for one in frame.stack()
        ):
            return False
        is_building_dataset = frame.in_setup and frame.in_loader
        return (bool(self.loops) and not is_building_dataset) or self.is_collating(span)

    def outer_loops(self) -> list[Loop]:
        """Not those over a model's layers."""
        return [loop for loop in self.loops if not loop.frame.in_step and not loop.frame.in_setup]

    def is_per_sample(self) -> bool:
        frames, loops = self.vm.frame.stack(), self.loops
        in_dataset = any(frame.function and frame.function.node.name == "__getitem__" for frame in frames)
        return in_dataset or (bool(loops) and isinstance(loops[-1].node, nodes.Comprehension))

    def source(self, span: Span, cause: Cause, is_image: bool = False) -> Source:
        loop = self.loops[-1].span if self.loops else None
        return Source(span, cause, self.vm.tracker(Switches).states.path, loop, is_image)

    def varying(self, source: Source, axes: Iterable[Axis], per_sample: bool = False) -> Shape:
        return Shape(source, frozenset(axes), per_sample, born=self.vm.steps)

    def sized_by(self, extent: DynamicSize, axes: Iterable[Axis]) -> Shape:
        assert extent.source
        shape = self.varying(extent.source, axes, extent.per_sample)
        return replace(shape, fills=extent.fills_bucket or (extent.is_subtracted and not extent.is_remainder))

    def fixed(self) -> Shape:
        return Shape(None, born=self.vm.steps)

    def _is_over_steps(self, loop: Loop) -> bool:
        """Not over the members of a batch, nor over a model's parameters."""
        if isinstance(loop.node, nodes.Comprehension):
            return False
        source = loop.source or UNKNOWN
        are_parameters = any(isinstance(one, Tensor) and one.registered for one in leaves(source))
        is_optimizer = isinstance(loop.node, nodes.For) and self.vm.uses(
            loop.node.source, '.param_groups "params'
        )
        return not are_parameters and not is_optimizer

    def changes_often(self, source: Source) -> bool:
        """At a tuner: a size that is drawn once for a whole inner loop pays for its search."""
        loops = [loop.span for loop in self.outer_loops() if self._is_over_steps(loop)]
        if source.cause in (Cause.RANDOM, Cause.COUNTER) and source.loop in loops:
            return source.loop == loops[-1]
        return bool(self.outer_loops())
