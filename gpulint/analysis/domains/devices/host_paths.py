"""Paths on which a device fault is none: they run on the host, or are expected to raise."""

from __future__ import annotations

from functools import partial

from gpulint.analysis.model import guards
from gpulint.analysis.model.devices import Device, DeviceKind, Guard, SymbolKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, Instance, Value, accelerator_among, literal
from gpulint.analysis.torch import modules
from gpulint.analysis.torch.type_inference import runs_on_host
from gpulint.source.python import nodes
from gpulint.source.text import Span


class HostPaths(Tracker):
    allows_summaries = True

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._ways_onto_gpu: set[tuple[object, bool]] = (
            set()
        )  # outcomes of tests under which something was put there

    def is_host_run(self) -> bool:
        """Whether the path needs the opposite of a flag under which the program moves to a GPU."""
        return bool(self._ways_onto_gpu) and any(
            self._flag((test, not holds)) in self._ways_onto_gpu for test, holds in self.vm.guards
        )

    def arose_on_host(self, device: Device) -> bool:
        """Whether an unknown device turned up inside a host module that was given nothing from a GPU."""
        if device.strength != SymbolKind.CHOSEN:
            return False
        calls = [frame.call for frame in self.vm.frame.stack() if frame.call and runs_on_host(frame)]
        return bool(calls) and not accelerator_among(calls[-1].values()).is_accelerator

    def expects_failure(self, span: Span, error: str = "RuntimeError") -> bool:
        """Whether the code at `span`, or a call that led there, is tried out or is tested to raise."""
        for place in (span, *self.vm.via()):
            if any(_expects_failure(node, place, error) for node in self.vm.enclosing(place)):
                return True
        return False

    def called(self, call: Call, result: Value) -> Value:
        if self.vm.guards and call.name.endswith((".cuda", ".to", "torch.device")):
            device = (
                modules.device_of(result) if isinstance(result, Instance) else getattr(result, "device", None)
            )
            if device and device.where is DeviceKind.GPU:
                self._ways_onto_gpu.update(map(self._flag, self.vm.guards))
        return result

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        if isinstance(node, nodes.Conditional) and parts and str(literal(parts[0])).startswith("cuda"):
            self._ways_onto_gpu.add(self._flag(guards.guard_of(self.vm, node.test)))
        return result

    def _flag(self, guard: Guard) -> tuple[object, bool]:
        """An option is read from many owners: `args.gpu`, `self.gpu`."""
        test = self.vm.tests[guard[0]][0]
        sides = (test.left, test.right) if isinstance(test, nodes.Comparison) else (test,)
        names = (getattr(side, "name", None) or self.vm.spelling(side) for side in sides)
        return (*names, getattr(test, "operator", "").strip("=!isnot ")), guard[1]


def _expects_failure(node: nodes.Node, span: Span, error: str) -> bool:
    if isinstance(node, nodes.With) and isinstance(node.manager, nodes.Call):
        return "raises" in nodes.path_of(node.manager.callee).lower()
    if not isinstance(node, nodes.Try) or len(node.body) != 1:
        return False
    only = node.body[0]
    is_tried = only.start <= span.start < only.end and isinstance(
        only, nodes.Return | nodes.Assign | nodes.Evaluate
    )
    return is_tried and any(map(partial(_recovers_from, error), node.caught, node.handlers))


def _recovers_from(error: str, caught: nodes.Expression | None, handler: list[nodes.Statement]) -> bool:
    names = {nodes.path_of(one) for one in getattr(caught, "items", [caught])}
    can_catch = caught is None or not names.isdisjoint((error, "Exception", "BaseException"))
    # A handler that raises again on some path is there for another error, such as running out of memory.
    return can_catch and not any(
        isinstance(one, nodes.Raise) for one in nodes.walk(handler, only=nodes.Statement)
    )
