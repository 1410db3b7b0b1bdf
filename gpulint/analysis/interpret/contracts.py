"""Calls that need not be followed, so that time grows with the file and not with the project.

Every class and function is an entry of its own file, so a call is followed only for what its caller brings
to it or gets from it. Each decision rests on the call and on the index, never on what has run before.
"""

from __future__ import annotations

from gpulint.analysis.model import classes
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    Call,
    Class,
    DeviceValue,
    Function,
    Instance,
    Opaque,
    Tensor,
    Value,
    accelerator_among,
)
from gpulint.analysis.torch import modules
from gpulint.index import TOP_LEVEL, Role
from gpulint.source.python import nodes

_PLAIN_EFFECTS = frozenset({"loop", "input_output"})
_HOST_EFFECTS = _PLAIN_EFFECTS | {"host_read", "random", "clock"}  # plain, if nothing given is on a GPU
_ORDERING_EFFECTS = frozenset({"stream", "wait", "collective", "custom_op"})
_TORCH_EFFECTS = frozenset({"torch", "gpu", "move", "switch", "environment", "rank", "fork", "configured"})
_STEPS_FOR_A_SAMPLE = 2_500
_STEPS_PER_CALL = 1_500  # into another file, when only devices are followed
_DEEPEST_ELSEWHERE = 3  # calls in a row


def _wants_detail(vm: Machine) -> bool:
    return vm.is_script_run or any(hook() for hook in vm.hooks["wants_detail"])


def can_build_later(vm: Machine, module: Instance, call: Call) -> bool:
    """Whether a module's constructor can wait until something looks inside the module."""
    if not module.is_module or _wants_detail(vm) or "device" in vm.process or "device" in call.keywords:
        return False
    return not any(isinstance(one, (Tensor, DeviceValue, Instance)) or one.notes for one in call.leaves())


def submodule_result(vm: Machine, module: Instance, call: Call) -> Value | None:
    """A module that is called from another's `forward`, with nothing of note, answers on its own device."""
    device = modules.device_of(module)
    if not vm.frame.in_step or not device.is_accelerator or _wants_detail(vm):
        return None
    if any(one.notes or (isinstance(one, (Tensor, Opaque)) and one.device.is_host) for one in call.leaves()):
        return None
    return Opaque(device, likely_tensor=True)


def is_preset(vm: Machine, function: Function) -> bool:
    """Whether a function takes no input and only passes constants on, as each of a model's variants does.

    It can add nothing to what the entry of its one callee shows.
    """
    node = function.node
    takes_input = any(one.default is None and one.kind in ("", "keyword") for one in node.parameters)
    is_straight = all(isinstance(one, nodes.Assign | nodes.Return) for one in node.body)
    return is_straight and not takes_input and vm.index.only_forwards(function.scope.path, node.definition)


def is_unrelated(vm: Machine, function: Function, call: Call) -> bool:
    """Whether a call goes into code elsewhere, such as logging, that has no effects and is given none."""
    if function.scope.path == vm.facts.path or call.node is None or (vm.is_script_run and vm.frame.depth < 3):
        return False
    given = call.leaves()
    if any(isinstance(one, (Tensor, DeviceValue, Function)) or one.notes for one in given):
        return False
    if vm.is_script_run and any(isinstance(one, Instance) and one.is_module for one in given[1:]):
        return False  # it may keep the model, and call it later
    owners = (
        one.of for one in given if isinstance(one, Instance) and one.of and function.node.name != "__init__"
    )
    needs_more = vm.inlining_trackers or any(
        type(one) is Opaque and one.device.is_accelerator for one in given
    )
    plain = _PLAIN_EFFECTS if needs_more else _HOST_EFFECTS
    return plain.issuperset(vm.effects(function)) and all(plain.issuperset(vm.effects(one)) for one in owners)


def only_loads(vm: Machine, function: Function) -> bool:
    """Whether a call leaves for data-loading code in another file that orders no work on a GPU."""
    is_watched = vm.active is None or not vm.idle_in_loaders.isdisjoint(vm.active)
    if not vm.idle_in_loaders or not is_watched or function.scope.path == vm.facts.path:
        return False
    return _ORDERING_EFFECTS.isdisjoint(vm.effects(function))


def is_own(vm: Machine, function: Function, call: Call) -> bool:
    """Whether it is in the checked file, or is an inherited method that leads back to one there."""
    if function.scope.path == vm.facts.path:
        return True
    receiver = call.arguments[0] if function.owner and call.arguments else None
    cls = receiver.of if isinstance(receiver, Instance) else None
    if cls is None or cls.scope.path != vm.facts.path:
        return False
    bases = tuple(one.node for one in classes.lineage_of(vm, cls) if isinstance(one, Class))
    return function.node.name in vm.memo(_template_methods, bases)


def _template_methods(lineage: tuple[nodes.Class, ...]) -> set[str]:
    """The names of a class's own methods, and of its ancestors' that call them through `self`."""
    methods = [[one for one in cls.body if isinstance(one, nodes.Function)] for cls in lineage]
    found = [one.name for one in methods[0] if one.name != "__init__"]
    for name in found:
        callers = (one.name for each in methods[1:] for one in each if f"self.{name}" in one.paths)
        found += [one for one in dict.fromkeys(callers) if one not in found and one != "__init__"]
    return set(found)


def is_remote(vm: Machine, function: Function, call: Call) -> bool:
    """Whether a call into another file can only show what those files, or the program's own run, do."""
    frame = vm.frame
    if vm.is_rerun and (frame.depth_elsewhere or not accelerator_among(call.values()).is_accelerator):
        return True
    if not frame.depth_elsewhere or not vm.facts.path:
        return False
    if frame.depth_elsewhere >= _DEEPEST_ELSEWHERE and not frame.in_setup and not vm.inlining_trackers:
        return True
    return not vm.is_script_run and _is_bookkeeping(vm, function, call)


def _is_bookkeeping(vm: Machine, function: Function, call: Call) -> bool:
    """As the settings, downloads and version checks are that a library's base class goes through."""
    path = function.scope.path
    if path == vm.frame.scope.path or vm.frame.in_loader or vm.index.role(vm.facts.path) is not Role.LIBRARY:
        return False
    is_given_much = any(
        isinstance(one, Tensor | DeviceValue | Function)
        or (isinstance(one, Instance) and one.is_module)
        or (isinstance(one, Opaque) and one.device.is_accelerator)
        for one in call.leaves()
    )
    definition = function.node.definition or TOP_LEVEL
    return not is_given_much and _TORCH_EFFECTS.isdisjoint(vm.index.own_effects(path, definition))


def steps_withheld(vm: Machine, in_loader: bool) -> int:
    """Code in another file has a smaller budget, where little but its result can matter.

    So it is for a dataset; and when only devices are followed, as faults far down there are its own file's.
    """
    if not vm.facts.path or (vm.inlining_trackers and not in_loader):
        return 0
    allowed = _STEPS_FOR_A_SAMPLE if vm.inlining_trackers else _STEPS_PER_CALL
    return max(vm.step_limit - vm.steps - allowed, 0)
