"""Calls that need not be followed, so that time grows with the file and not with the project.

Every class and function is an entry of its own file, so a call is followed only for what its caller brings
to it or gets from it. Each decision rests on the call and on the index, never on what has run before.
"""

from __future__ import annotations

from itertools import islice

from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import Call, DeviceValue, Function, Instance, Opaque, Tensor, Value, leaves
from gpulint.analysis.torch import modules
from gpulint.source.python import nodes

_PLAIN_EFFECTS = frozenset({"loop", "input_output"})
_HOST_EFFECTS = _PLAIN_EFFECTS | {"host_read", "random", "clock"}  # plain, if nothing given is on a GPU
_STEPS_FOR_A_SAMPLE = 2_500
_DEEPEST_ELSEWHERE = 3  # calls in a row


def _wants_detail(vm: Machine) -> bool:
    return vm.is_script_run or any(hook() for hook in vm.hooks["wants_detail"])


def _given(call: Call) -> list[Value]:
    return [leaf for value in call.values() for leaf in leaves(value)]


def can_build_later(vm: Machine, module: Instance, call: Call) -> bool:
    """Whether a module's constructor can wait until something looks inside the module."""
    if not module.is_module or _wants_detail(vm) or "device" in vm.process or "device" in call.keywords:
        return False
    return not any(isinstance(one, (Tensor, DeviceValue, Instance)) or one.notes for one in _given(call))


def submodule_result(vm: Machine, module: Instance, call: Call) -> Value | None:
    """A module that is called from another's `forward`, with nothing of note, answers on its own device."""
    device = modules.device_of(module)
    if not vm.frame.in_step or not device.is_accelerator or _wants_detail(vm):
        return None
    if any(one.notes or (isinstance(one, (Tensor, Opaque)) and one.device.is_host) for one in _given(call)):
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
    given = _given(call)
    if any(isinstance(one, (Tensor, DeviceValue, Function)) or one.notes for one in given):
        return False
    if vm.is_script_run and any(isinstance(one, Instance) and one.is_module for one in given[1:]):
        return False  # it may keep the model, and call it later
    classes = (
        one.of for one in given if isinstance(one, Instance) and one.of and function.node.name != "__init__"
    )
    needs_more = vm.inlining_trackers or any(
        type(one) is Opaque and one.device.is_accelerator for one in given
    )
    plain = _PLAIN_EFFECTS if needs_more else _HOST_EFFECTS
    return plain.issuperset(vm.effects(function)) and all(
        plain.issuperset(vm.effects(one)) for one in classes
    )


def is_remote(vm: Machine, function: Function) -> bool:
    """Whether only devices are followed, and a call is so deep in other files that its faults are theirs."""
    if vm.inlining_trackers or vm.frame.in_setup or vm.frame.depth < _DEEPEST_ELSEWHERE or not vm.facts.path:
        return False
    callers = islice(vm.frame.stack(), _DEEPEST_ELSEWHERE)
    return vm.facts.path not in (function.scope.path, *(one.scope.path for one in callers))


def steps_withheld(vm: Machine, function: Function, in_loader: bool) -> int:
    """Code in another file has a smaller budget, where little but its result can matter.

    So it is for a dataset; and when only devices are followed, as faults far down there are its own file's.
    A call back into the checked file gets all that was withheld again.
    """
    if function.scope.path == vm.facts.path:
        return -vm.steps_withheld
    if not vm.facts.path or (vm.inlining_trackers and not in_loader):
        return 0
    return max(
        vm.step_limit - vm.steps - (_STEPS_FOR_A_SAMPLE if vm.inlining_trackers else vm.call_budget), 0
    )
