"""What a value is where two paths meet.

Where the paths differ, the join keeps what one of them really does, or gives up. It never invents a mixture.
"""

from __future__ import annotations

from copy import copy
from functools import reduce
from typing import Any

from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, Guard, join_devices, only_when
from gpulint.analysis.model.values import (
    OTHER_KEYS,
    SOME,
    UNKNOWN,
    Class,
    Constant,
    DeviceValue,
    DType,
    External,
    Fact,
    Function,
    Imported,
    Instance,
    Items,
    Mapping,
    Opaque,
    Package,
    Scalar,
    Sequence,
    Tensor,
    Value,
    accelerator_among,
    is_none,
    leaves,
)

_DEEPEST = 4


def join_cells(first: Any, second: Any, guard: Guard | None = None) -> Any:
    """Joins the contents of any cell; either may be absent."""
    if isinstance(first, Fact):
        return first.joined(second)
    if isinstance(second, Fact):
        return second.joined(first)
    if isinstance(first, Device) and isinstance(second, Device):
        return join_devices(first, second, guard)
    if first is None or second is None:
        return _on_one_path(first, guard) if second is None else _on_one_path(second, _opposite(guard))
    return join(first, second, guard)


def join_all(values: Any) -> Value:
    members = list(values)
    return reduce(join, members) if members else UNKNOWN


def join(first: Value, second: Value, guard: Guard | None = None, depth: int = 0) -> Value:
    """`first` is from the path where `guard` holds, `second` from the one where it does not."""
    if first is second:
        return first
    if is_none(first) or is_none(second):
        if is_none(first) and is_none(second):
            return first
        kept = _on_one_path(second, _opposite(guard)) if is_none(first) else _on_one_path(first, guard)
        if isinstance(kept, Tensor) and not kept.optional:
            kept = copy(kept)
            kept.optional = True
        return _widened(kept) if isinstance(kept, Constant) else kept
    joined = _join_kinds(first, second, guard, depth)
    if first.notes or second.notes:
        notes = join_notes(first, second)
        if notes != joined.notes and not isinstance(joined, Instance):
            joined = Opaque() if joined is UNKNOWN else copy(joined)
            joined.notes = notes
    return joined


def join_notes(first: Value, second: Value) -> tuple[Fact, ...]:
    kinds = dict.fromkeys(map(type, first.notes + second.notes))
    joined = (join_cells(first.note(kind), second.note(kind)) for kind in kinds)
    return tuple(fact for fact in joined if fact is not None)


def _opposite(guard: Guard | None) -> Guard | None:
    return guard and (guard[0], not guard[1])


def _on_one_path(value: Any, guard: Guard | None) -> Any:
    if guard and isinstance(value, Tensor) and value.device.is_host and not value.registered:
        value = copy(value)
        value.device = only_when(value.device, guard)
    return value


def _widened(constant: Constant) -> Value:
    if isinstance(constant.value, str):
        return Scalar("text", constant.value if constant.value.startswith("cuda") else "")
    return Scalar()


def _join_kinds(first: Value, second: Value, guard: Guard | None, depth: int) -> Value:
    if isinstance(first, Tensor):
        return _join_tensor(first, second, guard)
    if isinstance(second, Tensor):
        return _join_tensor(second, first, _opposite(guard))
    if type(first) is type(second) and depth < _DEEPEST:
        same = _join_alike(first, second, guard, depth + 1)
        if same is not None:
            return same
    for one, other in (first, second), (second, first):
        if isinstance(one, DeviceValue) and isinstance(other, (Constant, Scalar, Opaque)):
            return one if one.device.is_accelerator else DeviceValue(UNKNOWN_DEVICE)
        if isinstance(one, (Constant, Scalar)) and isinstance(other, (Scalar, Constant)):
            return _join_scalars(one, other)
        if isinstance(one, Opaque) and isinstance(other, (Constant, Scalar)):
            return one
        if isinstance(one, (External, Package)) and isinstance(other, (Function, Class)) and one is first:
            return one  # an import with a fallback
        if (
            isinstance(one, Instance)
            and one.is_module
            and not isinstance(other, (Instance, Sequence, Mapping))
        ):
            return one
    return _something_on_a_device(first, second)


def _something_on_a_device(first: Value, second: Value) -> Value:
    """Values of different kinds, such as a tuple and an output object, may still share a device."""
    device = accelerator_among([first, second])
    placed = (one for value in (first, second) for one in leaves(value) if isinstance(one, (Tensor, Opaque)))
    return (
        Opaque(device) if device.is_accelerator and not any(one.device.fetched for one in placed) else UNKNOWN
    )


def _join_scalars(first: Constant | Scalar, second: Constant | Scalar) -> Value:
    one, other = (_widened(value) if isinstance(value, Constant) else value for value in (first, second))
    assert isinstance(one, Scalar) and isinstance(other, Scalar)
    if other.pattern.startswith("cuda"):
        return other
    if one.pattern.startswith("cuda") or (one.kind, one.pattern) == (other.kind, other.pattern):
        return one
    return Scalar(one.kind if one.kind == other.kind else "object")


def _join_tensor(tensor: Tensor, other: Value, guard: Guard | None) -> Value:
    if isinstance(other, (Sequence, Mapping, Instance)):
        return _something_on_a_device(tensor, other)
    if isinstance(other, External) and other.name.startswith("numpy.") and not tensor.device.is_host:
        return UNKNOWN  # code that serves arrays and tensors alike
    result = copy(tensor)
    result.optional = tensor.optional or not isinstance(other, Tensor) or other.optional
    if not isinstance(other, Tensor):
        result.device = join_devices(
            tensor.device, other.device if isinstance(other, Opaque) else UNKNOWN_DEVICE, guard
        )
        if not result.device.is_host and not isinstance(other, (Constant, Scalar)):
            result.rank = result.dtype = None
        return result
    result.device = join_devices(tensor.device, other.device, guard)
    result.dtype = tensor.dtype if tensor.dtype == other.dtype else None
    result.registered = tensor.registered or other.registered
    if tensor.registered != other.registered and tensor.storage is other.storage and result.device.is_host:
        result.registered = False  # a `Parameter` on one path only: the other leaves it behind
    if result.device.is_host and tensor.device.is_host != other.device.is_host:
        result.rank = tensor.rank if tensor.device.is_host else other.rank  # only the host path can go wrong
    elif result.device.is_host and None in (tensor.rank, other.rank) and (tensor.rank or other.rank):
        kept, holds = (tensor, guard) if tensor.has_dimensions else (other, _opposite(guard))
        result.device, result.rank = _on_one_path(kept, holds).device, SOME  # this path can go wrong
    elif tensor.rank != other.rank:
        result.rank = SOME if tensor.has_dimensions and other.has_dimensions else None
    return result


def _join_alike(first: Any, second: Any, guard: Guard | None, depth: int) -> Value | None:
    if isinstance(first, Imported):
        return first  # an import with a fallback
    if isinstance(first, Constant):
        return first if first.value == second.value else None
    if isinstance(first, Opaque) and first.device.fetched != second.device.fetched:
        return Opaque()
    if isinstance(first, (Opaque, DeviceValue)):
        return first if first.device.strength >= second.device.strength else second
    if isinstance(first, DType):
        return first if first.name == second.name else DType(None)
    if isinstance(first, Items):
        return _join_items(first, second, guard, depth)
    if isinstance(first, Sequence):
        return Sequence(
            first.kind, {"items": _join_items(first.items, second.items, guard, depth)}, first.born
        )
    if isinstance(first, Mapping):
        return _join_mappings(first, second, guard, depth)
    if isinstance(first, Function):
        return first
    if isinstance(first, Instance) and first.is_module != second.is_module:
        module, wrapper = (first, second) if first.is_module else (second, first)
        return wrapper if module in wrapper.attributes.values() else None  # "wrap it unless it is wrapped"
    if isinstance(first, Instance):
        return first if first.of is second.of or (first.is_module and second.is_module) else None
    if isinstance(first, External):
        if first.name == second.name or first.name.replace("torch.cuda.", "torch.") == second.name:
            return first
        if _is_fallback(first.name, second.name):
            return first
        return second if second.name.replace("torch.cuda.", "torch.") == first.name else None
    return None


def _is_fallback(first: str, second: str) -> bool:
    """Whether one name is imported from either of two releases of a library."""
    return first.rpartition(".")[2] == second.rpartition(".")[2] and not any(
        "(" in name or name.startswith(("torch.", "numpy.")) for name in (first, second)
    )


def _join_mappings(first: Mapping, second: Mapping, guard: Guard | None, depth: int) -> Mapping:
    cells = {**first.cells, **second.cells}
    for key in first.cells.keys() & second.cells.keys():
        cells[key] = join(first.cells[key], second.cells[key], guard, depth)
    if first.cells.keys() != second.cells.keys():
        cells.setdefault(OTHER_KEYS, UNKNOWN)
    return Mapping(cells)


def _join_items(first: Items, second: Items, guard: Guard | None, depth: int) -> Items:
    pairs = list(zip(first.members, second.members, strict=False))
    if first.exact and second.exact and len(first.members) == len(second.members):
        return Items(tuple(join(one, other, guard, depth) for one, other in pairs), True)
    shared = next((index for index, (one, other) in enumerate(pairs) if one is not other), len(pairs))
    rests = [
        reduce(lambda one, other: join(one, other, None, depth), items.members[shared:])
        for items in (first, second)
        if items.members[shared:]
    ]
    if len(rests) == 2:
        rests = [join(rests[0], rests[1], guard, depth)]
    elif rests:
        rests = [_on_one_path(rests[0], guard if len(first.members) > shared else _opposite(guard))]
    return Items((*first.members[:shared], *rests), False)
