"""Convolutions that run while cuDNN benchmarks, and whether their shapes vary."""

from __future__ import annotations

from gpulint.analysis.domains.precision.table import short, switch_of
from gpulint.analysis.domains.shapes.events import Cause, Retuned, Source, Unproved
from gpulint.analysis.domains.shapes.notes import Shape, nested, shape_of, varying_shape
from gpulint.analysis.domains.shapes.steps import ShapeTracker
from gpulint.analysis.domains.switches.conditions import agree
from gpulint.analysis.domains.switches.events import Setting
from gpulint.analysis.domains.switches.networks import Network, Networks
from gpulint.analysis.domains.switches.roots import Roots, Start
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.evidence.judge import Judge
from gpulint.analysis.model import names
from gpulint.analysis.model.devices import Device
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import Call, Scope, Sequence, Value, accelerator_among
from gpulint.source.python import nodes
from gpulint.source.text import Span


def spread_over(vm: Machine, call: Call, scope: Scope) -> list[Value]:
    """What `**batch` or `**batch.to(device)` spreads, when its keys are not known."""
    found = []
    for argument in call.node.arguments if call.open_keywords and isinstance(call.node, nodes.Call) else ():
        node = argument.value
        if (
            isinstance(node, nodes.Call)
            and isinstance(node.callee, nodes.Attribute)
            and node.callee.name == "to"
        ):
            node = node.callee.owner
        if argument.keyword == "**" and isinstance(node, nodes.Name):
            found.append(names.lookup(vm, scope, node.name))
    return found


def given_to(vm: Machine, call: Call) -> list[Value]:
    return [*call.values(), *spread_over(vm, call, vm.frame.scope)]


class Benchmarking(ShapeTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._retuned: list[tuple[Start, Device, Retuned]] = []
        self._on: dict[Span | None, tuple[Start, Setting]] = {}
        self._lost: dict[Span | None, Source] = {}  # by switch: variation that went into unknown code
        self._proved: dict[Span | None, bool] = {}  # by switch: whether every convolution's shape is fixed

    def escaped(self, call: Call) -> None:
        shape = varying_shape(call.values()) if self.steps.loops else None
        if shape and shape.source and accelerator_among(call.values()).is_accelerator:
            self._lost |= {setting.span: shape.source for setting in self._settings(shape.source)}

    def wants_detail(self) -> bool:
        return bool(self.steps.loops and self._settings())

    def _settings(self, source: Source | None = None) -> list[Setting]:
        return [
            setting
            for setting, state in self.vm.tracker(Switches).usual("benchmark")
            if setting.on and not setting.guessed and (not source or agree(state.conditions, source.when))
        ]

    def operated(self, operation: Operation) -> None:
        if switch_of().get(short(operation.call.name)) == "conv" and operation.inputs:
            device = accelerator_among([operation.result])
            self._convolved(shape_of(operation.inputs[0]), operation.call.span, device)

    def called(self, call: Call, result: Value) -> Value:
        networks = self.vm.tracker(Networks)
        if (network := networks.run_by(call)) and network.switch == "conv":
            given = given_to(self.vm, call)
            device = networks.placement(network).device
            device = device if device.is_accelerator else accelerator_among(given)
            self._convolved(self._seen_by(network, given[:1]), call.span, device)
        return result

    def _seen_by(self, network: Network, images: list[Value]) -> Shape | None:
        steps = self.steps
        if network.sizing == "fixed_size":
            return steps.fixed()
        shapes = [shape for value in images for inner, _ in nested(value) if (shape := shape_of(inner))]
        is_ragged_list = bool(images) and isinstance(images[0], Sequence) and not images[0].items.exact
        if network.sizing == "resizing" and is_ragged_list and not shapes and not steps.has_fixed_a_size:
            return steps.varying(steps.source(network.span, Cause.DETECTOR), [])
        return varying_shape(images) or next(iter(shapes), None)

    def _convolved(self, shape: Shape | None, span: Span, device: Device) -> None:
        source, start = shape.source if shape else None, self.vm.tracker(Roots).start
        for setting in self._settings():
            self._on.setdefault(setting.span, (start, setting))
            if self.vm.tracker(Roots).start is self._on[setting.span][0]:
                is_fixed = shape is not None and shape.is_proved and source is None
                self._proved[setting.span] = is_fixed and self._proved.get(setting.span, True)
        # Samples that are joined end to end may as well be whole images of one size.
        if source and source.cause is not Cause.PACKED and self.steps.changes_often(source):
            for setting in self._settings(source):
                self._retuned.append((start, device, Retuned(setting, source, span, self.vm.via())))
        elif source and source.cause is Cause.COUNTER:
            self.steps.unconfirmed.add(source)  # a sweep: the run before its inner loop only warms up

    def entry_finished(self, entry: Entry, result: Value) -> None:
        for setting in self._settings():
            self._on.setdefault(setting.span, (self.vm.tracker(Roots).start, setting))

    def finished(self) -> None:
        vm, reported = self.vm, set()
        for start, device, event in self._retuned:
            is_new = event.setting.span not in reported and event.source not in self.steps.unconfirmed
            if is_new and vm.tracker(Roots).is_root(start) and vm.tracker(Judge).strength(device):
                reported.add(event.setting.span)
                vm.facts.add(event)
        for span, (start, setting) in self._on.items():
            is_own = span is not None and span.path == vm.facts.path
            if (
                is_own
                and span not in reported
                and not self._proved.get(span)
                and vm.tracker(Roots).is_root(start)
            ):
                vm.facts.add(Unproved(setting, self._lost.get(span)))
