"""What can be asked of a tensor without reading its values."""

from __future__ import annotations

from gpulint.analysis.model.devices import UNKNOWN_DEVICE
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    FALSE,
    TRUE,
    Call,
    Constant,
    DeviceValue,
    DType,
    Method,
    Opaque,
    Scalar,
    Tensor,
    Value,
    sequence,
)
from gpulint.analysis.torch.type_inference import chosen
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import METHOD
from gpulint.source.text import Span


def attribute(vm: Machine, tensor: Tensor, name: str, span: Span) -> Value:
    device = tensor.device
    if name == "device":
        return DeviceValue(chosen(vm, "", span) if device.is_open else device)
    if name == "dtype":
        return DType(tensor.dtype, device.is_accelerator, tensor if device is UNKNOWN_DEVICE else None)
    if name in ("shape", "ndim"):
        return _shape(tensor) if name == "shape" else _rank(tensor)
    if name in ("is_cuda", "is_cpu") and (
        device.is_accelerator or (device.is_host and device.guards is None)
    ):
        return TRUE if device.is_accelerator == (name == "is_cuda") else FALSE
    if name in knowledge.names("operations", "descriptions", "views"):
        storage = vm.storage(span) if name == "grad" else tensor.storage
        return Tensor(device, storage, tensor.rank, tensor.dtype, notes=tensor.notes)
    if name.startswith(("is_", "requires_")) and not knowledge.is_tensor_method(name):
        return Scalar()
    if name == "batch_sizes":
        return Opaque()  # it was a `PackedSequence`, which keeps them on the host
    if tensor.guessed and not knowledge.is_tensor_method(name):
        return Opaque(UNKNOWN_DEVICE if device.is_host else device, notes=tensor.notes)
    return Method(tensor, name)


def describe(vm: Machine, call: Call) -> Value | None:
    name, tensor = call.name.removeprefix(METHOD).removeprefix("torch."), call.get(0)
    if not isinstance(tensor, Tensor) or name not in knowledge.names("operations", "descriptions", "methods"):
        return None
    if name == "size" and len(call.values()) == 1:
        return _shape(tensor)
    if name == "get_device":
        return attribute(vm, tensor, "device", call.span)
    return _rank(tensor) if name in ("dim", "ndimension") else Scalar()


def _shape(tensor: Tensor) -> Value:
    if tensor.rank is not None and tensor.rank >= 0:
        return sequence("size", [Scalar() for _ in range(tensor.rank)])
    return sequence("size", [Scalar()], exact=False)


def _rank(tensor: Tensor) -> Value:
    return Constant(tensor.rank) if tensor.rank is not None and tensor.rank >= 0 else Scalar()
