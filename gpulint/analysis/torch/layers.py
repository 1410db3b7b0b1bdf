"""Calling the layers of `torch.nn`."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.model.devices import Device
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import (
    SOME,
    UNKNOWN,
    Call,
    Constant,
    Instance,
    Opaque,
    Scalar,
    Sequence,
    Tensor,
    Value,
    children,
    leaves,
    mapped,
    sequence,
)
from gpulint.analysis.torch import modules, ops
from gpulint.analysis.torch.type_inference import as_tensor
from gpulint.knowledge import torch as knowledge


def apply(vm: Machine, layer: Instance, call: Call) -> Value:
    if wrapped := layer.attributes.get("module") if layer.of is None else None:
        device = modules.device_of(layer)
        keywords = {name: scattered(value, device) for name, value in call.keywords.items()}
        given = [scattered(value, device) for value in call.arguments]
        return vm.call(wrapped, Call(call.span, given, keywords, call.node, open_keywords=call.open_keywords))
    row, members = knowledge.layers().get(layer.layer), children(layer)
    if row is None:
        result = call.get(0) or UNKNOWN
        for member in members.items.members if isinstance(members, Sequence) else ():
            result = vm.call(member, Call(call.span, [result], node=call.node))
        return result
    given = [leaf for value in call.values()[: row.inputs] for leaf in leaves(value)]
    inputs = [
        as_tensor(vm, value, call.span)
        for position, value in enumerate(given)
        if isinstance(value, Tensor)
        or (position < min(row.inputs, 1 + (row.result == "loss")) and _may_be_tensor(value))
    ]
    call.name = layer.layer
    device = modules.device_of(layer)
    has_state = row.state == "always"
    if not (has_state and device.is_accelerator):
        device = ops.result_device(inputs, [])
    dtype = modules.dtype_of(layer) if has_state else inputs[0].dtype if inputs else None
    output = Tensor(device, vm.storage(call.span), None if row.result == "loss" else SOME, dtype)
    result = (
        output if row.result != "pair" else sequence("tuple", [output, Opaque(device, likely_tensor=True)])
    )
    return vm.operated(Operation("layer", call, inputs, result, layer=layer))


def _may_be_tensor(value: Value) -> bool:
    return not isinstance(value, (Constant, Scalar, Instance))


def scattered(given: Value, device: Device) -> Value:
    """An input as a data-parallel wrapper hands it to its module."""

    def moved(value: Value) -> Value:
        if isinstance(value, Opaque):
            return Opaque(device, value.likely_tensor, notes=value.notes)
        return replace(value, device=device) if isinstance(value, Tensor) else value

    return mapped(given, moved)
