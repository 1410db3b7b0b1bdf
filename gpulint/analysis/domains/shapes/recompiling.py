"""Compilers that start again for each new shape or value: `torch.compile`, TorchScript and Triton."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from gpulint.analysis.domains.launches.trackers import Launch, triton_launch
from gpulint.analysis.domains.shapes.benchmarking import given_to
from gpulint.analysis.domains.shapes.events import Cause, Recompiled, Source
from gpulint.analysis.domains.shapes.notes import DynamicSize, nested, varying_shape
from gpulint.analysis.domains.shapes.steps import ShapeTracker
from gpulint.analysis.domains.switches.networks import Network, Networks
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.domains.switches.roots import Roots, Start
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.notes import without
from gpulint.analysis.model.values import (
    Call,
    External,
    Fact,
    Function,
    Instance,
    Sequence,
    Tensor,
    Value,
    accelerator_among,
    is_none,
    leaves,
    literal,
    noted,
)
from gpulint.analysis.torch import modules
from gpulint.source.python import nodes
from gpulint.source.text import Span

_SCRIPTERS = frozenset({"torch.jit.script", "torch.jit.trace", "torch.jit.load", "torch.jit.script_method"})
_KEEPING = frozenset({"forward", "to", "cuda", "eval", "train", "half", "float"})


@frozen
class Compiled(Fact):
    tuner: str
    span: Span
    raises: bool = False
    literal: Span | None = None


class Recompiling(ShapeTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._found: list[tuple[Start, Recompiled]] = []
        self._marked: set[object] = set()  # sources of tensors that the program has marked as dynamic

    def _compiler(self, call: Call) -> Compiled | None:
        if call.name in _SCRIPTERS:
            return Compiled("script", call.span)
        dynamic = call.keywords.get("dynamic")
        settings = self.vm.tracker(Switches).usual("automatic_dynamic")
        never_widens = is_none(dynamic) and all(setting.on is False for setting, _ in settings)
        if call.open_keywords or not (usual_value(dynamic) is False or never_widens):
            return None
        if usual_value(call.keywords.get("disable")):
            return None
        written = call.node.arguments if isinstance(call.node, nodes.Call) else []
        value = next((one.value for one in written if one.keyword == "dynamic"), None)
        place = Span(call.span.path, value.start, value.end) if isinstance(value, nodes.Constant) else None
        return Compiled("compile", call.span, literal(call.keywords.get("fullgraph")) is True, place)

    def called(self, call: Call, result: Value) -> Value:
        receiver = call.receiver
        if call.name == "torch.compile" or call.name in _SCRIPTERS:
            compiled = self._compiler(call)
            return noted(result, compiled) if compiled else result
        callee = self.vm.tracker(Networks).callee(call) if call.name == "torch.compile()" else None
        made = callee.made_by if isinstance(callee, External) else None
        if made and not made.arguments and call.arguments and (compiled := self._compiler(made)):
            return noted(call.arguments[0], compiled)
        if call.name == ".compile" and isinstance(receiver, Instance):
            self.remember(_identity(receiver), self._compiler(call))
        elif call.name in ("torch._dynamo.mark_dynamic", "torch._dynamo.maybe_mark_dynamic"):
            shape = varying_shape(call.arguments[:1])
            self._marked.add(shape and shape.source)
        elif receiver and (compiled := receiver.note(Compiled)) and not isinstance(result, Instance | Tensor):
            is_same = call.last_name in _KEEPING - {"forward"}
            return noted(result, compiled) if is_same else without(result, Compiled)
        return result

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        is_inherited = owner.notes and not isinstance(owner, Instance) and name != "forward"
        return without(result, Compiled) if is_inherited else result

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if name == "forward":
            self.remember(_identity(owner), value.note(Compiled))

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if not self.steps.loops:
            return None
        if launch := triton_launch(callee):
            self._launched(launch, call)
        if compiled := callee.note(Compiled) or (self.cells and self.cells.get(_identity(callee))):
            given = [("", value) for value in given_to(self.vm, call)]
            is_placed = isinstance(callee, Instance) and modules.device_of(callee).is_accelerator
            self._enter(compiled, given, call.span, is_placed)
        return None

    def context_entered(self, manager: Value, span: Span) -> bool:
        """A decorator from torch is entered around each call of its function."""
        frame = self.vm.frame
        if isinstance(manager, External) and frame.function and frame.call and self.steps.loops:
            compiled = manager.note(Compiled) or (
                Compiled("script", span) if manager.name in _SCRIPTERS else None
            )
            if compiled and span.end <= frame.function.node.body[0].start:
                self._enter(compiled, list(frame.scope.cells.items()), frame.call.span, False)
        return False

    def _enter(self, compiled: Compiled, given: list[tuple[str, Value]], call: Span, is_placed: bool) -> None:
        if compiled.tuner == "script":
            on_gpu = is_placed or accelerator_among([value for _, value in given]).is_accelerator
            settings = self.vm.tracker(Switches).usual("jit_profiling")
            if not on_gpu or not all(setting.on for setting, _ in settings):
                return
        for name, value in given:
            shape = varying_shape([value])
            source = shape.source if shape else _number_source(value) if compiled.tuner == "compile" else None
            if source and source not in self._marked:
                self._report(compiled, call, source, name, shape is not None)

    def _launched(self, launch: Launch, call: Call) -> None:
        kernel, arguments = launch.kernel, launch.arguments(call)
        tuned = dict(self._keys(kernel))
        for parameter in kernel.node.parameters:
            value, name = arguments.get(parameter.name), parameter.name
            if not (source := value and _number_source(value)) or self._is_an_offset(source):
                continue
            if name in tuned:
                self._report(Compiled("autotune", tuned[name]), call.span, source, name, False)
            elif nodes.path_of(parameter.annotation).endswith("constexpr"):
                place = Span(kernel.scope.path, parameter.start, parameter.end)
                self._report(Compiled("constexpr", place), call.span, source, name, False)

    def _is_an_offset(self, source: Source) -> bool:
        """A launcher that cuts its work into a few chunks meets the same offsets at each call."""
        counted = self.vm.enclosing(source.span)[-1:] if source.cause is Cause.COUNTER else []
        return any(isinstance(one, nodes.Call) and len(one.arguments) > 2 for one in counted)

    def _keys(self, kernel: Function) -> Iterator[tuple[str, Span]]:
        """The arguments on which `triton.autotune` keys its choice, if it has one to make."""
        vm = self.vm
        for node, name in zip(kernel.node.decorators, decorators_of(vm, kernel), strict=True):
            if name != "triton.autotune" or not isinstance(node, nodes.Call):
                continue
            written = {one.keyword or position: one.value for position, one in enumerate(node.arguments)}
            configs, keys = written.get("configs") or written.get(0), written.get("key") or written.get(1)
            if not (configs and keys):
                continue
            with vm.inside(Frame(kernel.scope, depth=vm.frame.depth, in_setup=True, on_demand=True)):
                choices, words = vm.evaluate(configs), vm.evaluate(keys)
            if not (isinstance(choices, Sequence) and choices.items.exact and len(choices.items.members) < 2):
                place = Span(kernel.scope.path, keys.start, keys.end)
                yield from ((str(literal(word)), place) for word in leaves(words))

    def _report(self, compiled: Compiled, call: Span, source: Source, name: str, is_shape: bool) -> None:
        if self.steps.changes_often(source):
            via, raises, literal = self.vm.via(), compiled.raises, compiled.literal
            may_be_few = compiled.tuner == "compile" and (source.is_schedule or not self.vm.loops)
            event = Recompiled(
                compiled.tuner, compiled.span, call, source, name, is_shape, via, raises, literal, may_be_few
            )
            self._found.append((self.vm.tracker(Roots).start, event))

    def finished(self) -> None:
        for start, event in self._found:
            if self.vm.tracker(Roots).is_root(start) and event.source not in self.steps.unconfirmed:
                self.vm.facts.add(event)


def _identity(model: Value) -> Hashable:
    """What the copies of a model that carry different notes share."""
    if network := model.note(Network):
        return network
    return id(model.attributes) if isinstance(model, Instance) else model


def _number_source(value: Value) -> Source | None:
    """Of a Python number; the numbers in a tensor are only data."""
    extents = (inner.note(DynamicSize) for inner, _ in nested(value) if not isinstance(inner, Tensor))
    return next((extent.source for extent in extents if extent and extent.varies), None)
