"""Costly calls that one entry repeats with like arguments, as the passes of its outer loops do.

A repeat is not followed: the trackers treat it as they do a call past the budget, and its result is made
like the earlier one. Each entry starts afresh, so the order of a file's definitions does not matter.
"""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    Call,
    Constant,
    DeviceValue,
    DType,
    Function,
    Instance,
    Opaque,
    Scalar,
    Tensor,
    Value,
    is_none,
    leaves,
    mapped,
)
from gpulint.analysis.torch import modules

_COSTLY_STEPS = 200
_RUNS_FROM_ANY_PLACE = 2  # as when two results are compared; from one place, there is one


def earlier_result(vm: Machine, function: Function, call: Call) -> Value | None:
    """`None` if the call must be followed."""
    runs = vm.costly_runs.get(function.node)
    if not runs or any(hook() for hook in vm.hooks["needs_repeats"]):
        return None
    outline = outline_of(call)
    alike = [(node, result) for node, given, result in runs if given == outline]
    if len(alike) < _RUNS_FROM_ANY_PLACE and not any(node is call.node for node, _ in alike):
        return None
    limit, vm.step_limit = vm.step_limit, -1
    vm.notify("escaped", call)
    vm.step_limit = limit
    return mapped(alike[-1][1], lambda one: _another(vm, one, call))


def note_run(vm: Machine, function: Function, call: Call, steps: int, result: Value) -> None:
    """What makes an object is run each time, as the object is needed."""
    if steps < _COSTLY_STEPS or call.node is None or function.node.name == "__init__":
        return
    if not any(isinstance(one, Instance | Function) for one in leaves(result)):
        kept = mapped(result, lambda one: one)  # the caller may change its containers
        vm.costly_runs.setdefault(function.node, []).append((call.node, outline_of(call), kept))


def outline_of(call: Call) -> object:
    return [*call.keywords], [[*map(_outline, leaves(one))] for one in call.values()]


def _outline(value: Value) -> object:
    """What may change the course of a call, or what the trackers see in it."""
    if isinstance(value, Tensor | Opaque | DeviceValue):
        place = value.device.is_host, value.device.strength
        return (
            type(value),
            place,
            getattr(value, "dtype", None),
            getattr(value, "rank", None),
            value.outlines(),
        )
    if isinstance(value, Instance):
        return value, modules.device_of(value).where, value.outlines()
    if isinstance(value, Constant):
        return type(value.value) if type(value.value) in (int, float) else value.value, value.outlines()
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
