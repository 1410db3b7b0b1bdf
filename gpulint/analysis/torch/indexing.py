"""Subscripts of tensors, read and assigned."""

from __future__ import annotations

from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import (
    ELLIPSIS,
    NONE,
    SOME,
    Call,
    Constant,
    Opaque,
    Scalar,
    Sequence,
    Slice,
    Tensor,
    Value,
    is_none,
)
from gpulint.analysis.torch import host_reads
from gpulint.analysis.torch.type_inference import as_tensor
from gpulint.knowledge.torch import METHOD
from gpulint.source.python import nodes


def parts_of(index: Value) -> tuple[Value, ...]:
    return index.items.members if isinstance(index, Sequence) and index.kind == "tuple" else (index,)


def _index_tensors(vm: Machine, index: Value, node: nodes.Node) -> list[Tensor]:
    """The tensors in an index that select elements. Those that stand for one number are read by the host."""
    tensors = []
    for part in parts_of(index):
        if isinstance(part, Opaque) and (part.likely_tensor or (part.tensor and not part.tensor.guessed)):
            part = as_tensor(vm, part, vm.span(node))
        if isinstance(part, Tensor) and part.rank != 0:
            tensors.append(part)
        else:
            for number in part.bounds if isinstance(part, Slice) else (part,):
                if isinstance(number, Tensor):
                    host_reads.read(vm, number, "__index__", node)
    return tensors


def index(vm: Machine, owner: Tensor, index: Value, node: nodes.Node) -> Value:
    span, tensors = vm.span(node), _index_tensors(vm, index, node)
    device = owner.device
    fails = device.is_host and any(one.device.is_accelerator and one.rank is not None for one in tensors)
    if fails and not device.fetched:
        device = max((tensor.device for tensor in tensors), key=lambda one: one.strength)  # once it is mended
    result = Tensor(device, vm.storage(span) if tensors else owner.storage, _rank(owner, index), owner.dtype)
    call = Call(span, [owner, index], node=node, name=METHOD + "__getitem__")
    return vm.operated(Operation("index", call, [owner, *tensors], result))


def store(vm: Machine, owner: Tensor, index: Value, value: Value, node: nodes.Node) -> None:
    span, tensors = vm.span(node), _index_tensors(vm, index, node)
    if isinstance(value, Opaque) and (value.likely_tensor or value.tensor):
        value = as_tensor(vm, value, span, proved=False)
    inputs = [*tensors, value] if isinstance(value, Tensor) else tensors
    call = Call(span, [owner, index, value], node=node, name=METHOD + "__setitem__")
    vm.operated(Operation("store", call, inputs, NONE, written=owner))


def _is_number(part: Value) -> bool:
    if isinstance(part, Tensor):
        return part.rank == 0
    return (isinstance(part, Constant) and part.value is not None) or (
        isinstance(part, Scalar) and part.kind == "number"
    )


def _rank(owner: Tensor, index: Value) -> int | None:
    parts = parts_of(index)
    numbers, added = sum(map(_is_number, parts)), sum(map(is_none, parts))
    plain = numbers + added + sum(isinstance(part, Slice) or part is ELLIPSIS for part in parts) == len(parts)
    if plain and owner.rank is not None and owner.rank >= numbers:
        return owner.rank - numbers + added
    keeps_one = any(
        isinstance(part, (Slice, Sequence))
        or (isinstance(part, Tensor) and (part.has_dimensions or part.dtype == "bool"))
        for part in parts
    )
    if added or keeps_one or (owner.rank is not None and owner.rank > len(parts)):
        return SOME
    # An index with an ellipsis is written for tensors that have further dimensions.
    return SOME if any(part is ELLIPSIS for part in parts) and owner.has_dimensions else None
