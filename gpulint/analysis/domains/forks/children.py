"""Runs what a child process would, to see whether it uses CUDA."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpulint.analysis.model.aside import aside
from gpulint.analysis.model.devices import DeviceKind, Guard
from gpulint.analysis.model.guards import guard_of
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import MODULE_DEVICE, Call, Instance, Opaque, Tensor, Value
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span


class Use(NamedTuple):
    span: Span
    is_certain: bool  # no test in the child stands before it


class Children(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._uses: list[tuple[Span, frozenset[Guard]]] = []
        self._outer_loops = 0

    def first_use(self, run: Callable[[], object]) -> Use | None:
        vm = self.vm
        self._uses, self._outer_loops = [], len(vm.loops)
        with aside(vm, operated=[self._operated], called=[self._called]):
            run()
        uses = [Use(span, guards <= vm.guards) for span, guards in self._uses]
        return max(uses, key=lambda one: one.is_certain, default=None)

    def _use(self, span: Span) -> None:
        # A module's names are worked out when they are first read, but were bound in the parent.
        if not any(one.on_demand and one.in_setup for one in self.vm.frame.stack()):
            self._uses.append((span, self._conditions(span)))

    def _conditions(self, span: Span) -> frozenset[Guard]:
        """A test that only leaves the child's loop is about its items, such as the one that ends a queue."""
        vm = self.vm
        if len(vm.loops) == self._outer_loops:
            return vm.guards
        around = (one for place in (span, *vm.via()) for one in vm.enclosing(place))
        keys = {guard_of(vm, one.test)[0] for one in around if isinstance(one, nodes.If | nodes.Conditional)}
        return frozenset(guard for guard in vm.guards if guard[0] in keys)

    def _operated(self, operation: Operation) -> None:
        if any(map(_is_on_gpu, (operation.result, *operation.inputs))):
            self._use(operation.call.span)

    def _called(self, call: Call, result: Value) -> Value:
        name = call.name
        starts = name in knowledge.names("environment", "starts", "context")
        moves = name.endswith((".cuda", ".to")) and _is_on_gpu(result)
        runs = name == ".__call__" and _is_on_gpu(call.receiver)
        if starts or moves or runs or name in knowledge.names("ranks", "forks", "uses"):
            self._use(call.span)
        return result


def _is_on_gpu(value: Value | None) -> bool:
    if isinstance(value, Instance):
        return getattr(value.attributes.get(MODULE_DEVICE), "where", None) is DeviceKind.GPU
    return isinstance(value, Tensor | Opaque) and value.device.where is DeviceKind.GPU
