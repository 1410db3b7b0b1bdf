"""The methods of lists, dictionaries and strings."""

from __future__ import annotations

from gpulint.analysis.model import containers, strings
from gpulint.analysis.model.join import join, join_all
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    NONE,
    OTHER_KEYS,
    UNKNOWN,
    Call,
    Constant,
    Items,
    Mapping,
    Scalar,
    Sequence,
    Value,
    key_value,
    literal,
    sequence,
)


def of_sequence(vm: Machine, owner: Sequence, name: str, call: Call) -> Value:
    members = owner.items.members
    if name in ("append", "add", "appendleft", "insert", "add_module") and call.arguments:
        containers.extend(vm, owner, Items((call.arguments[-1],), name in ("append", "add_module")))
    elif name == "extend" and call.arguments:
        containers.extend(vm, owner, containers.items_of(vm, call.arguments[0], call.span))
    elif name in ("pop", "popleft", "remove", "sort", "reverse"):
        vm.store.write(owner.cells, "items", Items(members, False))
        return join_all(members) if name.startswith("pop") else NONE
    elif name == "clear":
        vm.store.write(owner.cells, "items", Items((), True))
    elif name == "copy":
        return containers.new_sequence(vm, owner.kind, members, owner.items.exact)
    else:
        return Scalar() if name in ("index", "count", "numel") else UNKNOWN
    return NONE


def of_mapping(vm: Machine, owner: Mapping, name: str, call: Call) -> Value:
    cells, closed = owner.cells, OTHER_KEYS not in owner.cells
    if name in ("get", "pop", "setdefault") and call.arguments:
        return _look_up(vm, owner, name, call.arguments[0], call.get(1))
    keys = [Scalar("object") if key is OTHER_KEYS else key_value(key) for key in cells]
    if name == "items":
        pairs = (sequence("tuple", pair) for pair in zip(keys, cells.values(), strict=True))
        return containers.new_sequence(vm, "iterator", pairs, closed)
    if name in ("keys", "values"):
        return containers.new_sequence(vm, "iterator", keys if name == "keys" else cells.values(), closed)
    if name == "update":
        for other in *call.arguments, Mapping(call.keywords):
            containers.update_mapping(vm, owner, other)
        return NONE
    return Mapping(dict(cells)) if name == "copy" else UNKNOWN


def _look_up(vm: Machine, owner: Mapping, name: str, key: Value, default: Value | None) -> Value:
    found = containers.entry(owner, key)
    certain = isinstance(key, Constant) and key.value in owner.cells
    result = found if certain else join(found, default) if found and default else found or default
    if name == "pop" and certain:
        vm.store.write(owner.cells, literal(key), None)
    elif name == "setdefault" and result:
        containers.set_entry(vm, owner, key, result)
    # A dictionary that is empty here may be filled by code that has not been seen.
    return result or (NONE if owner.cells else UNKNOWN)


def of_text(owner: Value, name: str, call: Call) -> Value:
    text = literal(owner)
    if name == "format" and isinstance(text, str):
        return strings.formatted(text, call.values())
    known = (
        strings.folded(text, name, call.arguments) if isinstance(text, str) and not call.keywords else None
    )
    if known is not None and not call.spread:
        return Constant(known) if isinstance(known, str) else sequence("list", map(Constant, known))
    if name in ("split", "rsplit", "splitlines"):
        return sequence("list", [Scalar("text")], exact=False)
    return Scalar("object")
