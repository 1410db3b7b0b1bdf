"""Costly calls that one entry repeats with like arguments in a like state, as its outer loops do.

A repeat is not followed: the trackers treat it as they do a call past the budget, and its result is made
like the earlier one. Each entry starts afresh, so the order of a file's definitions does not matter.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from gpulint.analysis.model.devices import Device
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.store import Cells
from gpulint.analysis.model.values import (
    Call,
    Constant,
    DeviceValue,
    DType,
    External,
    Fact,
    Function,
    Instance,
    Items,
    Mapping,
    Opaque,
    Partial,
    Scalar,
    Scope,
    Sequence,
    Tensor,
    Value,
    is_none,
    leaves,
    mapped,
)
from gpulint.source.python import nodes

_COSTLY_STEPS = 200
_RUNS_FROM_ANY_PLACE = 2  # as when two results are compared; from one place, there is one
_MOST_CELLS = 2_000  # of the state; more take longer to compare than the call to follow


class _Run(NamedTuple):
    place: nodes.Node
    given: object  # see `_given`
    state: list[tuple[Cells, object, object]]  # each cell that it could read, with its `_outline`
    result: Value


def earlier_result(vm: Machine, function: Function, call: Call) -> Value | None:
    """`None` if the call must be followed."""
    runs: list[_Run] | None = vm.costly_runs.get(function.node)
    if not runs or any(hook() for hook in vm.hooks["needs_repeats"]):
        return None
    given = _given(vm, function, call)
    alike = [
        run
        for run in runs
        if run.given == given and all(_outline(cells.get(key)) == then for cells, key, then in run.state)
    ]
    if len(alike) < _RUNS_FROM_ANY_PLACE and not any(run.place is call.node for run in alike):
        return None
    limit, vm.step_limit = vm.step_limit, -1
    vm.notify("escaped", call)
    vm.step_limit = limit
    return mapped(alike[-1].result, lambda one: _another(vm, one, call))


def note_run(vm: Machine, function: Function, call: Call, steps: int, mark: int, result: Value) -> None:
    """What makes an object, or changes the state since `mark`, is run each time."""
    if steps < _COSTLY_STEPS or call.node is None or function.node.name == "__init__":
        return
    if not vm.inlining_trackers:  # steps are cheap, and noting the state would cost what it saves
        return
    readable = _readable(vm, function, call)
    if readable is None or any(isinstance(one, Instance | Function) for one in leaves(result)):
        return
    readable |= {id(one.cells): one.cells for one in vm.trackers} | {id(vm.process): vm.process}
    changes = (
        _outline(old) != _outline(cells.get(key))
        for (at, key), (cells, old) in vm.store.before(mark).items()
        if at in readable and (old is not None or _is_a_name(key))
    )
    if not any(changes):
        state = [(cells, key, _outline(one)) for cells in readable.values() for key, one in cells.items()]
        kept = mapped(result, lambda one: one)  # the caller may change its containers
        run = _Run(call.node, _given(vm, function, call), state, kept)
        vm.costly_runs.setdefault(function.node, []).append(run)


def _given(vm: Machine, function: Function, call: Call) -> object:
    """The arguments, and what holds for the whole process."""
    shared = (vm.process, *(one.cells for one in vm.trackers))
    settings = [{key: _outline(one) for key, one in cells.items() if _is_a_name(key)} for cells in shared]
    arguments = [[*map(_outline, leaves(one))] for one in call.values()]
    return function.scope, [*call.keywords], arguments, settings


def _is_a_name(key: object) -> bool:
    """Any other key stands for an object, and so is a new one in each run that makes that object."""
    return isinstance(key, str | type)


def _readable(vm: Machine, function: Function, call: Call) -> dict[int, Cells] | None:
    """By identity, the cells behind the arguments, the function's free variables and the file's globals."""
    pending: list[object] = [*call.values(), function.scope, vm.top_level]
    found: dict[int, Cells] = {}
    for item in pending:
        if isinstance(item, Partial):
            pending += item.arguments
        elif isinstance(item, Items):
            pending += item.members
        elif (cells := _cells_of(item)) is not None and id(cells) not in found:
            found[id(cells)] = cells
            pending += (*cells.values(), getattr(item, "parent", None))
        if len(pending) > _MOST_CELLS:
            return None
    return found


def _cells_of(item: object) -> Cells | None:
    if isinstance(item, Instance | External):
        return item.attributes
    if isinstance(item, Opaque):
        return item.members
    return item.cells if isinstance(item, Scope | Mapping | Sequence) else None


def _outline(value: object) -> object:
    """What may change the course of a call, or what the trackers see in it."""
    if isinstance(value, Fact):
        return value.outline()
    if isinstance(value, Device):
        return value.is_host, value.strength
    if isinstance(value, Tensor):
        return _outline(value.device), value.dtype, value.rank, value.outlines()
    if isinstance(value, Opaque | DeviceValue):
        return type(value), _outline(value.device), value.outlines()
    if isinstance(value, Items | Sequence | Mapping):
        members = value.members if isinstance(value, Items) else leaves(value)
        return {one.device.is_host for one in members if isinstance(one, Tensor)}
    if isinstance(value, Constant) and type(value.value) not in (int, float):
        return value.value, value.outlines()
    if isinstance(value, Constant | Scalar):
        return Scalar, value.outlines()
    if isinstance(value, Instance) or not isinstance(value, Value):
        return value
    return getattr(value, "node", None) or getattr(value, "name", type(value)), value.outlines()


def _another(vm: Machine, value: Value, call: Call) -> Value:
    """Like the value, but in other memory; a constant may be another one."""
    notes = tuple(one for one in value.notes if one.outline() is not None)
    if isinstance(value, Tensor):
        return replace(value, storage=vm.storage(call.span), notes=notes)
    if isinstance(value, Opaque):
        return Opaque(value.device, value.likely_tensor, notes=notes)
    if isinstance(value, Scalar | DeviceValue | DType) or is_none(value):
        return value
    return Opaque(notes=notes)
