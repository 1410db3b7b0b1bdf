"""Paths on which a device fault is none: they run on the host, or are expected to raise."""

from __future__ import annotations

import re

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
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._ways_onto_gpu: set[Guard] = set()  # outcomes of tests under which something was put there

    def is_host_run(self) -> bool:
        """Whether the path needs the opposite of a flag under which the program moves to a GPU."""
        return any(_flag((test, not holds)) in self._ways_onto_gpu for test, holds in self.vm.guards)

    def arose_on_host(self, device: Device) -> bool:
        """Whether an unknown device turned up inside a host module that was given nothing from a GPU."""
        if device.strength != SymbolKind.CHOSEN:
            return False
        calls = [frame.call for frame in self.vm.frame.stack() if frame.call and runs_on_host(frame)]
        return bool(calls) and not accelerator_among(calls[-1].values()).is_accelerator

    def expects_failure(self, span: Span) -> bool:
        """Whether the code at `span`, or a call that led there, is tried out or is tested to raise."""
        for frame in self.vm.frame.stack():
            body = frame.function.node.body if frame.function else self.vm.top_level.body
            if span.path == frame.scope.path and any(
                _expects_failure(node, span) for node in nodes.walk(body)
            ):
                return True
            span = frame.call.span if frame.call else span
        return False

    def called(self, call: Call, result: Value) -> Value:
        if self.vm.guards and call.name.endswith((".cuda", ".to", "torch.device")):
            device = (
                modules.device_of(result) if isinstance(result, Instance) else getattr(result, "device", None)
            )
            if device and device.where is DeviceKind.GPU:
                self._ways_onto_gpu.update(map(_flag, self.vm.guards))
        return result

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        if isinstance(node, nodes.Conditional) and parts and str(literal(parts[0])).startswith("cuda"):
            self._ways_onto_gpu.add(_flag(guards.guard_of(self.vm, node.test)))
        return result


def _expects_failure(node: nodes.Node, span: Span) -> bool:
    if isinstance(node, nodes.With) and isinstance(node.manager, nodes.Call):
        return node.start < span.start < node.end and "raises" in nodes.path_of(node.manager.callee).lower()
    if isinstance(node, nodes.Try) and len(node.body) == 1 and node.handlers:
        only = node.body[0]
        return only.start <= span.start < only.end and isinstance(
            only, nodes.Return | nodes.Assign | nodes.Evaluate
        )
    return False


def _flag(guard: Guard) -> Guard:
    """An option is read from many owners: `args.gpu`, `self.gpu`."""
    return re.sub(r"\w+\.", "", guard[0]), guard[1]
