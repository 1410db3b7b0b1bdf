"""`torch.distributions`: samples and densities are where a distribution's parameters are."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.model.devices import OriginKind, on_host
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import SOME, Call, Constant, External, Opaque, Tensor, Value
from gpulint.analysis.torch import factories, ops
from gpulint.analysis.torch.type_inference import as_tensor
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import OperationRow
from gpulint.source.text import Span

_ROW = OperationRow(mixing="elementwise")


def method(vm: Machine, call: Call, made_by: Call) -> Value | None:
    name, parameters = call.name.rpartition(".")[2], _tensors(vm, made_by)
    rank = SOME if name.endswith("sample") and call.values() else None
    has_only_numbers = made_by.values() and all(isinstance(one, Constant) for one in made_by.values())
    if rank and has_only_numbers and "device" not in vm.process:
        origin = replace(factories.host_origin(vm, call, OriginKind.SIZES), maker=name, insertion=None)
        result = Tensor(on_host(origin), vm.storage(call.span), rank)
        return vm.operated(Operation("create", call, [], result))
    if name not in ("sample", "rsample", "log_prob", "entropy", "cdf", "icdf"):
        return None
    inputs = parameters + ([] if name.endswith("sample") else _tensors(vm, call))
    if not parameters and not (inputs and has_only_numbers):
        return None
    is_scalar = made_by.name.rpartition(".")[2] in knowledge.names("libraries", "distributions", "scalar")
    if is_scalar and any(tensor.has_dimensions for tensor in inputs):
        rank = SOME
    return _combined(vm, call, inputs, rank)


def attribute(vm: Machine, made_by: Call, name: str, span: Span) -> Tensor | None:
    """A distribution's parameters and moments."""
    if name not in knowledge.names("libraries", "distributions", "tensors"):
        return None
    device = ops.result_device(_tensors(vm, made_by), [])
    return Tensor(device, vm.storage(span)) if device.is_accelerator else None


def divergence(vm: Machine, call: Call) -> Value:
    made = (one.made_by for one in call.values() if isinstance(one, External) and one.made_by)
    return _combined(vm, call, [tensor for one in made for tensor in _tensors(vm, one)], None)


def _tensors(vm: Machine, call: Call) -> list[Tensor]:
    """Its arguments; or those of the distribution that it wraps."""
    inner = call.get(0, "base_distribution")
    if isinstance(inner, External) and inner.made_by and inner.name.startswith("torch.distributions."):
        return _tensors(vm, inner.made_by)
    return [
        as_tensor(vm, value, call.span)
        for value in call.values()
        if isinstance(value, Tensor) or (isinstance(value, Opaque) and value.likely_tensor)
    ]


def _combined(vm: Machine, call: Call, inputs: list[Tensor], rank: int | None) -> Value:
    result = Tensor(ops.result_device(inputs, []), vm.storage(call.span), rank)
    return vm.operated(Operation("compute", call, inputs, result, _ROW))
