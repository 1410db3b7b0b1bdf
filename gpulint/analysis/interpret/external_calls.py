"""Calls of anything that is not project code: torch, builtins, other libraries, and the unknown."""

from __future__ import annotations

import sys
from functools import cache

from gpulint.analysis.facts import Unfollowed
from gpulint.analysis.interpret import stdlib
from gpulint.analysis.model import classes, container_methods
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, SymbolKind, symbolic
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import resolver
from gpulint.analysis.model.values import (
    UNKNOWN,
    Call,
    Class,
    Constant,
    DeviceValue,
    External,
    Instance,
    Mapping,
    Method,
    Opaque,
    Partial,
    Scalar,
    Sequence,
    Tensor,
    Value,
    accelerator_among,
)
from gpulint.analysis.torch import (
    factories,
    host_reads,
    library,
    metadata,
    modules,
    ops,
    parameters,
    transfers,
)
from gpulint.analysis.torch.type_inference import (
    USES_NUMPY,
    as_tensor,
    attribute_evidence,
    library_tensor,
    may_redirect,
)
from gpulint.findings import Obstacle
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import METHOD
from gpulint.source.python.imports import ALWAYS_FOREIGN

_CONTAINER_METHODS = frozenset({"get", "pop", "values", "items", "copy", "buffers", "float", "half"})
_CASTS = frozenset({"float", "half", "double", "bfloat16"})
_TENSOR_MODELS = (ops.compute, factories.create, transfers.move, host_reads.read_by_call, metadata.describe)


def call(vm: Machine, callee: Value, call: Call) -> Value:
    if isinstance(callee, External):
        call.name, call.receiver = callee.name, callee.owner
        result = _named(vm, callee, call)
    elif isinstance(callee, Method):
        result = _method(vm, callee.receiver, callee.name, call)
    elif isinstance(callee, Opaque) and callee.owner:
        result = _method_of_unknown(vm, callee, *callee.owner, call)
    else:
        call.name, call.receiver = ".__call__", callee
        result = unknown(vm, callee, call)
    if call.name.endswith(_placing_contexts()):
        result = DeviceValue(symbolic(SymbolKind.CHOSEN, "", call.span))
    for hook in vm.hooks["called"]:
        result = hook(call, result)
    return result


@cache
def _placing_contexts() -> tuple[str, ...]:
    return tuple(knowledge.names("libraries", "contexts", "placing"))


def _named(vm: Machine, callee: External, call: Call) -> Value:
    if isinstance(callee.owner, External) and callee.owner.made_by:
        method = call.name.rpartition(".")[2]
        evidence = attribute_evidence(USES_NUMPY in vm.frame.evidence).get(method)
        if evidence and (tensor := library_tensor(vm, callee.owner, evidence, call.span)):
            return _method(vm, tensor, method, call)
    if call.name in knowledge.names("libraries", "wrappers", "namespaces"):
        return unknown(vm, UNKNOWN, call)
    result = stdlib.call(vm, call) or _tensor_model(vm, call) or library.call(vm, call)
    if result is None and callee.owner:
        modules.escape(vm, [callee.owner])
        result = transfers.move_unknown(vm, callee.owner, call.name.rpartition(".")[2], call)
    if result is None:
        modules.escape(vm, call.values())
        vm.notify("escaped", call)
        _note_library(vm, call)
    return result or External(f"{call.name}()", callee, call)


def _note_library(vm: Machine, call: Call) -> None:
    name = call.name.partition(".")[0].rstrip("()")
    if name in sys.stdlib_module_names or name in ALWAYS_FOREIGN:
        return
    given = call.leaves()
    path = call.span.path
    if not any(map(_is_tensor_or_module, given)) or resolver(vm, path).top_level(name):
        return
    if not any(one.module == name for one in vm.index.lost_imports(path)):
        vm.facts.add(Unfollowed(call.span, Obstacle.LIBRARY, name))


def _is_tensor_or_module(value: Value) -> bool:
    if isinstance(value, Opaque):
        return value.likely_tensor
    return isinstance(value, Tensor) or (isinstance(value, Instance) and value.is_module)


def _tensor_model(vm: Machine, call: Call) -> Value | None:
    for model in _TENSOR_MODELS:
        if (result := model(vm, call)) is not None:
            return result
    return None


def _method(vm: Machine, receiver: Value, name: str, call: Call) -> Value:
    call.name, call.receiver = f".{name}", receiver
    if isinstance(receiver, Tensor):
        call.name, call.arguments = METHOD + name, [receiver, *call.arguments]
        return _tensor_model(vm, call) or unknown(vm, UNKNOWN, call)
    if isinstance(receiver, Sequence):
        return container_methods.of_sequence(vm, receiver, name, call)
    if isinstance(receiver, Mapping):
        return container_methods.of_mapping(vm, receiver, name, call)
    if isinstance(receiver, (Constant, Scalar)):
        return container_methods.of_text(receiver, name, call)
    if isinstance(receiver, Instance) and receiver.is_module:
        return library.module_method(vm, receiver, name, call) or _unknown_method(vm, receiver, call)
    if (
        isinstance(receiver, Class)
        and name == "apply"
        and (forward := classes.member_of(vm, receiver, "forward"))
    ):
        has_context = not classes.member_of(vm, receiver, "setup_context")
        return vm.call(Partial(forward, (Opaque(),) * has_context), call)
    return unknown(vm, UNKNOWN, call)


def _unknown_method(vm: Machine, receiver: Instance, call: Call) -> Value:
    if call.name != ".__init__":
        modules.escape(vm, [receiver])
    return unknown(vm, UNKNOWN, call)


def _method_of_unknown(vm: Machine, callee: Opaque, owner: Value, name: str, call: Call) -> Value:
    call.name, call.receiver = f".{name}", owner
    if not isinstance(owner, Opaque):
        if isinstance(owner, Instance) and owner.is_module and not vm.frame.in_setup and not vm.frame.in_step:
            modules.escape(vm, [owner])
        is_inherited = isinstance(owner, Instance) and name not in owner.attributes
        return unknown(vm, UNKNOWN if is_inherited else callee, call)
    is_tensor_method = METHOD + name in knowledge.operations() and name not in _CONTAINER_METHODS
    evident = name in attribute_evidence(USES_NUMPY in vm.frame.evidence) or name in (
        "item",
        "tolist",
        "numpy",
    )
    evident |= not call.values() and name in knowledge.names("operations", "evidence", "bare")
    evident |= is_tensor_method and "dim" in call.keywords
    was_moved = owner.device.is_given and owner.owner is None and not _is_ambiguous(name)
    if evident or (is_tensor_method and (owner.likely_tensor or owner.tensor or was_moved)):
        return _method(vm, as_tensor(vm, owner, call.span, proved=False), name, call)
    if moved := transfers.move_unknown(vm, owner, name, call):
        modules.forget_host_tensors(vm, owner.members)
        return moved
    if name in parameters.LISTING_METHODS:
        return parameters.of_unknown(vm, owner, name, call.span)
    if name in ("append", "extend", "insert") and _holds_host_tensor(call):
        owner.device = UNKNOWN_DEVICE  # a list that is filled from the host does not follow its owner
    library.run_hook(vm, owner, owner.device, name, call)
    is_cast = name in _CASTS and not call.values()
    if is_tensor_method or is_cast or name in _CONTAINER_METHODS:
        return Opaque(owner.device, owner.likely_tensor, notes=owner.notes, has_dtype=is_cast)
    return unknown(vm, owner, call)


def _holds_host_tensor(call: Call) -> bool:
    return any(isinstance(one, Tensor) and one.device.is_host for one in call.leaves())


def _is_ambiguous(method: str) -> bool:
    """Whether text, a module or a sampler may have a tensor's method too."""
    return hasattr(str, method) or modules.is_own_method(method) or method in ("backward", "log", "size")


def unknown(vm: Machine, callee: Value, call: Call) -> Value:
    """A call that cannot be followed."""
    modules.escape(vm, call.values())
    vm.notify("escaped", call)
    return guess(vm, callee, call)


def guess(vm: Machine, callee: Value, call: Call) -> Value:
    """Code that is given tensors on a device is taken to answer on that device."""
    given = call.leaves()
    if any(may_redirect(vm, one) for one in given):
        return Opaque()
    tensors = [
        one
        for one in given
        if isinstance(one, Tensor) or (isinstance(one, Opaque) and (one.likely_tensor or _was_placed(one)))
    ]
    device = accelerator_among([*tensors])
    if device.is_accelerator:
        # In a step, a value that is called is a layer; a method of an unknown object may give anything.
        is_layer = vm.frame.in_step and callee is not UNKNOWN and callee is not call.receiver
        is_layer |= _runs_a_model(vm, callee, call, tensors)
        return Opaque(
            device, likely_tensor=is_layer or (vm.frame.in_step and call.name == ".__call__"), is_guess=True
        )
    if isinstance(callee, Opaque) and _was_placed(callee):
        return Opaque(callee.device, is_guess=True)
    return Opaque(accelerator_among(given) if vm.frame.in_step and not tensors else UNKNOWN_DEVICE)


def _runs_a_model(vm: Machine, callee: Value, call: Call, tensors: list[Tensor | Opaque]) -> bool:
    """In a function that trains, an object that is called with nothing but the batch that was just moved."""
    function = vm.frame.function
    if not (function and isinstance(callee, Opaque) and len(tensors) == len(call.values()) == 1):
        return False
    is_object = call.name == ".__call__" or isinstance(call.receiver, Instance)
    is_batch = tensors[0].device.is_given and not getattr(tensors[0], "is_guess", False)
    return is_object and is_batch and vm.uses(function.node, ".backward")


def _was_placed(value: Opaque) -> bool:
    """Whether its device comes from the code, rather than from being a parameter."""
    return value.device.strength not in (0, SymbolKind.ARGUMENT, SymbolKind.INPUT)
