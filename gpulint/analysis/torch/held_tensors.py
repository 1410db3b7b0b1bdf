"""Tensors that a plain object is built from: like a function's arguments, they may be on a GPU."""

from __future__ import annotations

import re

from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, DeviceKind, DeviceSymbol, SymbolKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import Class
from gpulint.analysis.torch.type_inference import attribute_evidence
from gpulint.source.python import nodes
from gpulint.source.python.imports import is_test_file

_ADAPTS = re.compile(r"\.device\b|\bdtype=[\w.]+\.dtype\b|\.new_\w+\(")
_USES_ARRAYS = re.compile(r"(?<!cpu\(\))\.numpy\(|from_numpy\(")


def adapts_to_its_tensors(vm: Machine, cls: Class) -> bool:
    """Whether the class is written for whatever tensors it is given, rather than for the host's."""
    text, start, end = vm.text_of(cls.scope.path), cls.node.start, cls.node.end
    if is_test_file(cls.scope.path) or not _ADAPTS.search(text, start, end):
        return False
    return not _USES_ARRAYS.search(text, start, end)


def device_of(vm: Machine, cls: Class, name: str, node: nodes.Parameter | nodes.Assign) -> Device:
    """For a constructor's parameter or a record's field; unknown unless the class treats it as a tensor."""
    is_tensor = "Tensor" in vm.text(node.annotation) if node.annotation else _is_used_as_tensor(cls, name)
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
