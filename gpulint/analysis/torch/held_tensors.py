"""Tensors that a plain object is built from: like a function's arguments, they may be on a GPU."""

from __future__ import annotations

from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, DeviceKind, DeviceSymbol, SymbolKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import Class
from gpulint.analysis.torch.type_inference import attribute_evidence, names_a_tensor
from gpulint.index import Role
from gpulint.source.python import nodes


def adapts_to_its_tensors(vm: Machine, cls: Class) -> bool:
    """Whether the class is written for whatever tensors it is given, rather than for the host's."""
    uses_arrays = vm.uses(cls.node, ".from_numpy") or (
        vm.uses(cls.node, ".numpy") and not vm.uses(cls.node, ".cpu")
    )
    adapts = vm.uses(cls.node, ".device .new_*") or {"dtype=", ".dtype"} <= vm.features(cls.node)
    return adapts and not uses_arrays and vm.index.role(cls.scope.path) is not Role.TEST


def device_of(vm: Machine, cls: Class, name: str, node: nodes.Parameter | nodes.Assign) -> Device:
    """For a constructor's parameter or a record's field; unknown unless the class treats it as a tensor."""
    is_tensor = names_a_tensor(vm, node.annotation) if node.annotation else _is_used_as_tensor(cls, name)
    if not is_tensor:
        return UNKNOWN_DEVICE
    return Device(DeviceKind.SYMBOLIC, DeviceSymbol(SymbolKind.ARGUMENT, name, vm.span(node), is_kept=True))


def _is_used_as_tensor(cls: Class, name: str) -> bool:
    telling = attribute_evidence(uses_numpy=False)
    for method in cls.node.body:
        if isinstance(method, nodes.Function):
            owners = (f"self.{name}", name) if method.name == "__init__" else (f"self.{name}",)
            reads = (path.rpartition(".") for path in method.paths)
            if any(owner in owners and read != "device" and read in telling for owner, _, read in reads):
                return True
    return False
