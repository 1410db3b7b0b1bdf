"""Forgets what a constructor left, where other code may have changed it before a method is called."""

from __future__ import annotations

from gpulint.analysis.model import classes
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    Class,
    Constant,
    DeviceValue,
    Instance,
    Items,
    Opaque,
    Scalar,
    Sequence,
    Tensor,
    Value,
    is_none,
    leaves,
)
from gpulint.analysis.torch import modules
from gpulint.source.python import nodes

_OWN_MOVERS = ("_apply", "to", "cuda")


def may_be_stale(value: Value | None) -> bool:
    """Constants decide branches and host tensors make findings, so only these do harm when out of date."""
    if not isinstance(value, Value) or (isinstance(value, Tensor) and value.registered):
        return False
    placed = (one for one in leaves(value) if isinstance(one, (Tensor, DeviceValue)))
    return isinstance(value, Constant) or any(one.device.is_host for one in placed)


def forget(vm: Machine, instance: Instance) -> None:
    for member in modules.family(instance):
        moves_itself = member.is_module and any(
            classes.member_of(vm, member.of, name) for name in _OWN_MOVERS
        )
        for name, value in list(member.attributes.items()):
            if isinstance(value, Sequence) and value.kind == "list" and not value.items.members:
                vm.store.write(value.cells, "items", Items((), False))
            elif not may_be_stale(value):
                continue
            elif isinstance(value, Constant):
                if is_assigned_later(vm, member, name):
                    vm.store.write(member.attributes, name, Opaque() if is_none(value) else Scalar("object"))
            elif moves_itself or is_assigned_later(vm, member, name):
                vm.store.write(member.attributes, name, Opaque())


def is_assigned_later(vm: Machine, instance: Instance, name: str) -> bool:
    """By the checked file on any object, or by a method of the instance other than the one that set it."""
    if name in _stores_on_others(vm):
        return True
    set_at = instance.assigned_at.get(name)
    for base in classes.lineage_of(vm, instance.of) if instance.of else ():
        for method in _stores_by_name(vm, base).get(name, ()) if isinstance(base, Class) else ():
            is_setter = set_at is not None and method.start <= set_at.start < method.end
            if not (
                is_setter
                and (method.name.startswith("_") or _is_made_in(method, instance.attributes.get(name)))
            ):
                return True
    return False


def _is_made_in(method: nodes.Function, value: Value | None) -> bool:
    """Whether another call of the method would leave a host tensor again."""
    origins = value.device.origins if isinstance(value, Tensor) else ()
    moves = any(path.endswith((".to", ".cuda", ".device")) for path in method.paths)
    return (
        bool(origins)
        and not moves
        and all(method.start <= one.span.start < method.end and one.insertion for one in origins)
    )


def _stores_by_name(vm: Machine, cls: Class) -> dict[str, list[nodes.Function]]:
    key = _stores_by_name, cls.node
    if key not in vm.cache:
        found = vm.cache[key] = {}
        for method in cls.node.body:
            if isinstance(method, nodes.Function) and method.name != "__init__":
                for path in method.paths:
                    if path.endswith("="):
                        found.setdefault(path[:-1].rpartition(".")[2], []).append(method)
    stores: dict[str, list[nodes.Function]] = vm.cache[key]
    return stores


def _stores_on_others(vm: Machine) -> set[str]:
    """Attributes that the checked file assigns on something other than `self`."""
    if _stores_on_others not in vm.cache:
        paths = (path[:-1].rpartition(".") for path in vm.module.paths if path.endswith("="))
        vm.cache[_stores_on_others] = {name for owner, _, name in paths if owner != "self"}
    found: set[str] = vm.cache[_stores_on_others]
    return found
