"""Lists, tuples and dictionaries: building them, and reading and writing their members."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gpulint.analysis.model.devices import UNKNOWN_DEVICE
from gpulint.analysis.model.join import join, join_all
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    OTHER_KEYS,
    UNKNOWN,
    Call,
    Constant,
    DType,
    DTypeKey,
    External,
    Instance,
    Items,
    Mapping,
    Opaque,
    Scalar,
    Sequence,
    Slice,
    Tensor,
    Value,
    children,
    is_none,
    key_value,
    literal,
)
from gpulint.source.python import nodes
from gpulint.source.text import Span

LONGEST_UNROLLED = 6
LONGEST_KEPT = 32


def new_sequence(vm: Machine, kind: str, members: Iterable[Value], exact: bool = True) -> Sequence:
    items = _bounded(tuple(members), exact)
    return Sequence(kind, {"items": items}, vm.steps)


def _bounded(members: tuple[Value, ...], exact: bool) -> Items:
    if len(members) <= LONGEST_KEPT:
        return Items(members, exact)
    return Items((*members[: LONGEST_KEPT // 2], join_all(members[LONGEST_KEPT // 2 :])), False)


def unrolled(source: Value) -> tuple[Value, ...] | None:
    """The members to run a loop's body with one by one, if they are known and few."""
    if isinstance(source, Instance):
        source = children(source) or source
    if (
        isinstance(source, Sequence)
        and source.items.exact
        and 0 < len(source.items.members) <= LONGEST_UNROLLED
    ):
        return source.items.members
    return None


def started(vm: Machine, source: Sequence) -> Sequence:
    """A generator does nothing until it is iterated. Then its whole body runs, once, outside that loop."""
    if body := source.cells.get("body"):
        made: list[Value] = []

        def collect(value: Value, span: Span) -> None:
            made.append(value)
            vm.notify("yielded", value, span)

        vm.store.write(source.cells, "body", None)
        loops, vm.loops = vm.loops, [loop for loop in vm.loops if loop.born < source.born]
        vm.run_function(body.function, body.call, collect)
        vm.loops = loops
        vm.store.write(source.cells, "items", Items((join_all(made),), False))
    return source


def items_of(vm: Machine, source: Value, span: Span) -> Items:
    if isinstance(source, Instance):
        source = children(source) or source
    if isinstance(source, Mapping) and OTHER_KEYS not in source.cells:
        return Items(tuple(map(key_value, source.cells)), True)
    if isinstance(source, Sequence) and "columns" not in source.cells:
        return started(vm, source).items
    return Items((vm.element(source, span),), False)


def zipped(sources: list[Value]) -> Sequence:
    """The sources are iterated only when the result is, so that what they do happens inside the loop."""
    return Sequence("iterator", {"items": Items((), False), "columns": Items(tuple(sources), True)})


def any_of(members: tuple[Value, ...]) -> Value:
    """A member at a position that is not known. Unlike a loop, it may never be the one on the host."""
    member = join_all(members)
    if len(members) == 1:
        return member
    if isinstance(member, Tensor) and member.device.guards is not None:
        return UNKNOWN
    if isinstance(member, Tensor) and not all(
        isinstance(one, (Tensor, Opaque)) and one.device is not UNKNOWN_DEVICE for one in members
    ):
        return UNKNOWN
    return member


def opaque_item(owner: Opaque, key: object) -> Value:
    if (Items, key) not in owner.members:
        owner.members[Items, key] = Opaque(
            owner.device, owner.likely_tensor, is_guess=owner.is_guess, notes=owner.notes
        )
    member: Value = owner.members[Items, key]
    return member


def plain_item(vm: Machine, owner: Value, index: Value) -> Value:
    key = literal(index)
    if isinstance(owner, Sequence):
        members, exact = owner.items.members, owner.items.exact
        if isinstance(index, Slice):
            bounds: list[Any] = [literal(bound) for bound in index.bounds]
            if exact and all(is_none(bound) or isinstance(literal(bound), int) for bound in index.bounds):
                return new_sequence(vm, owner.kind, members[slice(*bounds)] if bounds[2] != 0 else ())
            return new_sequence(vm, owner.kind, members, exact=False)
        if isinstance(key, int) and exact and -len(members) <= key < len(members):
            return members[key]
        return members[0] if key == 0 and owner.kind == "tuple" and members else any_of(members)
    if isinstance(owner, Mapping):
        return entry(owner, index) or UNKNOWN
    if isinstance(owner, Opaque):
        return opaque_item(owner, key)
    if isinstance(owner, Tensor):
        return Opaque(owner.device, likely_tensor=True)  # it was a dictionary of tensors after all
    if isinstance(owner, External):
        return External(
            owner.name + "[]" * (not owner.name.endswith("[]")), owner, owner.made_by, notes=owner.notes
        )
    return Scalar("text") if isinstance(literal(owner), str) else UNKNOWN


def entry(mapping: Mapping, key: Value) -> Value | None:
    cells: dict[object, Value] = mapping.cells
    if isinstance(key, Constant):
        return cells.get(key.value, cells.get(OTHER_KEYS))
    if isinstance(key, DType) and key.name and DTypeKey(key.name) in cells:
        return cells[DTypeKey(key.name)]
    return any_of(tuple(cells.values())) if cells else None


def set_member(vm: Machine, owner: Sequence, position: nodes.Literal, value: Value) -> None:
    members, exact = list(owner.items.members), owner.items.exact
    if exact and isinstance(position, int) and -len(members) <= position < len(members):
        members[position] = value
    else:
        members = [join(value, member) for member in members] or [value]
    vm.store.write(owner.cells, "items", Items(tuple(members), exact))


def set_entry(vm: Machine, mapping: Mapping, key: Value, value: Value) -> None:
    if isinstance(key, Constant):
        vm.store.write(mapping.cells, key.value, value)
        return
    if isinstance(key, DType) and key.name:
        vm.store.write(mapping.cells, DTypeKey(key.name), value)
        return
    for known, old in list(mapping.cells.items()):
        if isinstance(old, Tensor) and old.device.is_host:  # it may be the one that is replaced
            vm.store.write(mapping.cells, known, UNKNOWN)
    vm.store.write(mapping.cells, OTHER_KEYS, value)


def update_mapping(vm: Machine, mapping: Mapping, other: Value) -> None:
    if isinstance(other, Mapping):
        for key, value in list(other.cells.items()):
            set_entry(vm, mapping, UNKNOWN if key is OTHER_KEYS else key_value(key), value)
    elif isinstance(other, Sequence):
        for pair in other.items.members:
            members = pair.items.members if isinstance(pair, Sequence) else ()
            set_entry(vm, mapping, *(members if len(members) == 2 else (UNKNOWN, UNKNOWN)))
    else:
        set_entry(vm, mapping, UNKNOWN, opaque_item(other, None) if isinstance(other, Opaque) else UNKNOWN)


def extend(vm: Machine, owner: Sequence, added: Items) -> None:
    grows_in_a_loop = any(loop.born > owner.born for loop in vm.loops)
    exact = owner.items.exact and added.exact and not grows_in_a_loop
    vm.store.write(owner.cells, "items", _bounded(owner.items.members + added.members, exact))


def combined(vm: Machine, operator: str, left: Value, right: Value) -> Value:
    """An operator with a sequence on at least one side."""
    known = left if isinstance(left, Sequence) else right
    assert isinstance(known, Sequence)
    other = right if known is left else left
    if operator == "+":
        first, second = (
            side.items if isinstance(side, Sequence) else Items((plain_item(vm, side, UNKNOWN),), False)
            for side in (left, right)
        )
        exact = first.exact and second.exact and not any(loop.born > known.born for loop in vm.loops)
        return new_sequence(vm, known.kind, first.members + second.members, exact)
    if operator == "*":
        times = literal(other)
        if isinstance(times, int) and times <= LONGEST_KEPT:
            return new_sequence(vm, known.kind, known.items.members * times, known.items.exact)
        return new_sequence(vm, known.kind, known.items.members, exact=False)
    return Scalar("text") if isinstance(literal(left), str) else UNKNOWN


def spread_arguments(vm: Machine, call: Call, value: Value) -> None:
    items = items_of(vm, value, call.span)
    if items.exact and not call.spread:
        call.arguments += items.members
    else:
        call.spread = new_sequence(
            vm, "tuple", (call.spread.items.members if call.spread else ()) + items.members, False
        )


def spread_keywords(call: Call, value: Value) -> None:
    if isinstance(value, Mapping):
        call.keywords.update({key: member for key, member in value.cells.items() if isinstance(key, str)})
    elif isinstance(value, Opaque):
        call.mapping = value
    call.open_keywords |= not isinstance(value, Mapping) or OTHER_KEYS in value.cells
