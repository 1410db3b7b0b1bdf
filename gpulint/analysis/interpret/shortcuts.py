"""Work that the interpreter leaves out, so that its time grows with the file and not with the project.

Every class and function is analysed as an entry of its own file, so a call needs to be followed only
for what its caller brings to it or gets from it.
"""

from __future__ import annotations

from dataclasses import dataclass

from gpulint.analysis.model.devices import UNKNOWN_DEVICE
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    UNKNOWN,
    Call,
    Constant,
    DeviceValue,
    Function,
    Instance,
    Opaque,
    Scalar,
    Tensor,
    Value,
    accelerator_among,
    leaves,
)
from gpulint.analysis.torch import modules
from gpulint.source.project import Project
from gpulint.source.search import matches

IDLE_STEPS = 300  # in other files, without touching torch
REPEATED_STEPS = 2_500  # in one function, over all its calls; five times as many for calls that matter
_GPU_WORDS = r"torch|Tensor|cuda|CUDA|triton|cupy|ctypes|time|random|numpy|\.to\(|\.item\(|\.grad\b"


def _wants_detail(vm: Machine) -> bool:
    return vm.is_script_run or any(hook() for hook in vm.hooks["wants_detail"])


def _given(call: Call) -> list[Value]:
    return [leaf for value in call.values() for leaf in leaves(value)]


def can_put_off(vm: Machine, module: Instance, call: Call) -> bool:
    """Whether a module's constructor can wait until something looks inside the module."""
    if not module.is_module or _wants_detail(vm) or "device" in vm.process:
        return False
    return not any(isinstance(one, (Tensor, DeviceValue, Instance)) or one.notes for one in _given(call))


def submodule_result(vm: Machine, module: Instance, call: Call) -> Value | None:
    """The result of a module called from another's `forward`, if the call brings nothing of note."""
    device = modules.device_of(module)
    if not vm.frame.in_step or not device.is_accelerator or _wants_detail(vm):
        return None
    if any(one.notes or (isinstance(one, (Tensor, Opaque)) and one.device.is_host) for one in _given(call)):
        return None
    return Opaque(device, likely_tensor=True)


def adds_to_forward(vm: Machine, module: Instance, inherited: Function) -> bool:
    """Whether a class, whose own methods have just run, can bring a fault into a `forward` from its base."""
    if vm.host_work or inherited.scope.path == vm.facts.path:
        return True
    own = (module.attributes.get(name) for name, at in module.assigned_at.items() if at.path == vm.facts.path)
    held = (leaf for value in own if value for leaf in leaves(value))
    return any(
        (one.device if isinstance(one, Tensor) else modules.device_of(one)).is_host
        for one in held
        if isinstance(one, Tensor | Instance)
    )


def is_idle(vm: Machine, function: Function, call: Call) -> bool:
    """Whether a call goes further into code, such as configuration or logging, that has no use for torch."""
    if function.scope.path == vm.facts.path:
        return False
    has_wandered = vm.steps - vm.last_effect > IDLE_STEPS and vm.frame.scope.path != vm.facts.path
    is_unrelated = not vm.is_script_run and not vm.project.derived(_has_gpu_words, function.scope.path)
    if not has_wandered and not is_unrelated and _idle_key(function, call) not in vm.cache:
        return False
    return not _brings_something(call)


@dataclass(slots=True)
class _Record:
    """What the calls of one function have cost and given, over the checked file."""

    steps: int = 0
    gave_host: bool = False
    kept_device: bool = True  # given something on an accelerator, it answered on one


def worn_out_result(vm: Machine, function: Function, call: Call) -> Value | None:
    """The result of one more costly call, as in a file of a hundred model variants; `None` to follow it."""
    record: _Record | None = vm.cache.get((_Record, function.node))
    if record is None or record.steps < REPEATED_STEPS or call.node is None:
        return None
    brings_news = any(one.notes or (isinstance(one, Tensor) and one.device.is_host) for one in _given(call))
    matters = record.gave_host or brings_news or vm.frame.in_setup or _wants_detail(vm)
    if matters and record.steps < 5 * REPEATED_STEPS:
        return None
    return Opaque(accelerator_among(call.values()) if record.kept_device else UNKNOWN_DEVICE)


def _brings_something(call: Call) -> bool:
    return any(isinstance(one, (Tensor, DeviceValue)) or one.notes for one in _given(call))


def _has_gpu_words(project: Project, path: str) -> bool:
    return matches(_GPU_WORDS, project.text(path).text)


def learn(vm: Machine, function: Function, call: Call, result: Value, began: int) -> None:
    """Remembers what a call cost, and whether it did nothing of note."""
    cost = vm.steps - began
    if cost > IDLE_STEPS // 4 and call.node:
        record = vm.cache.setdefault((_Record, function.node), _Record())
        record.steps += cost
        record.gave_host |= any(isinstance(one, Tensor) and one.device.is_host for one in leaves(result))
        record.kept_device &= isinstance(result, Tensor) and result.device.is_accelerator
    if vm.last_effect < began and isinstance(result, (Constant, Scalar, Opaque)) and not result.notes:
        given = _given(call)[function.owner is not None :]
        if cost > IDLE_STEPS // 4 and all(
            isinstance(one, (Constant, Scalar, Opaque)) or one is UNKNOWN for one in given
        ):
            vm.cache[_idle_key(function, call)] = True


def _idle_key(function: Function, call: Call) -> tuple[object, ...]:
    return (
        is_idle,
        function.node,
        *(one.value if isinstance(one, Constant) else type(one) for one in call.values()),
    )
