"""Tests: when they are decided, and what each outcome tells."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.model import flow, names
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, DeviceKind, SymbolKind
from gpulint.analysis.model.guards import guard_of, tested_types
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    POSITIVE,
    UNKNOWN,
    Class,
    Constant,
    DeviceValue,
    External,
    Function,
    Instance,
    Items,
    Opaque,
    Partial,
    Scalar,
    Sequence,
    Tensor,
    Value,
    literal,
)
from gpulint.analysis.torch import host_reads
from gpulint.analysis.torch.type_inference import as_tensor
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes

_PLAIN_TYPES = frozenset({"int", "float", "bool", "str", "ndarray", "Number"})


def truth(vm: Machine, value: Value, node: nodes.Node) -> bool | None:
    vm.notify("tested", value, node)
    if isinstance(value, Constant):
        return bool(value.value)
    if isinstance(value, Tensor):
        host_reads.read(vm, value, "__bool__", node)
    if value is POSITIVE or (isinstance(value, Sequence) and value.is_filled):
        return True
    return True if isinstance(value, (Function, Partial, Class, DeviceValue)) else None


def decide(vm: Machine, test: nodes.Expression) -> bool | None:
    """Evaluates a test. Returns its outcome if that is known."""
    if isinstance(test, nodes.Unary) and test.operator == "not":
        outcome = decide(vm, test.operand)
        return None if outcome is None else not outcome
    if isinstance(test, nodes.Logical):
        decisive = test.operator == "or"
        if (left := decide(vm, test.left)) is decisive:
            return decisive
        right = decide(vm, test.right)
        return right if right is decisive or left is not None else None
    return truth(vm, vm.evaluate(test), test)


def choose(vm: Machine, test: nodes.Expression, then: flow.Block, otherwise: flow.Block) -> bool:
    """Runs the arms that a test can lead to."""
    outcome = decide(vm, test)
    if outcome is not None:
        vm.frame.decided += 1
        return then() if outcome else otherwise()
    arms = [lambda: _assume(vm, test, True) and then(), lambda: _assume(vm, test, False) and otherwise()]
    cells = vm.frame.scope.cells
    asked = {name: cells[name] for name in _asked_if_on_gpu(test) if name in cells}
    goes_on = flow.branch(vm, arms, guard_of(vm, test))
    for name, before in asked.items():
        after = cells.get(name)
        # "If it is a GPU, take this one" makes a GPU of nothing that was none.
        if goes_on and isinstance(after, DeviceValue) and after.device.where is DeviceKind.GPU:
            was_placed = isinstance(before, DeviceValue) and before.device.is_accelerator
            if not was_placed and not isinstance(before, Constant | Scalar):
                vm.store.write(cells, name, before)
    return goes_on


def _asked_if_on_gpu(test: nodes.Expression) -> list[str]:
    """The variables that are a GPU, or are on one, if a test holds."""
    if isinstance(test, nodes.Logical) and test.operator == "and":
        return _asked_if_on_gpu(test.left) + _asked_if_on_gpu(test.right)
    if isinstance(test, nodes.Comparison) and test.operator == "==":
        name, _, rest = nodes.path_of(test.left).partition(".")
        is_cuda = isinstance(test.right, nodes.Constant) and test.right.value == "cuda"
        return [name] if is_cuda and rest in ("type", "device.type") else []
    return [nodes.path_of(test.owner)] if isinstance(test, nodes.Attribute) and test.name == "is_cuda" else []


def _assume(vm: Machine, test: nodes.Expression, outcome: bool) -> bool:
    vm.notify("assumed", test, outcome)
    return narrow(vm, test, outcome)


def narrow(vm: Machine, test: nodes.Expression, outcome: bool) -> bool:
    """Learns from a test of its type or device what a value is; false if the outcome cannot be."""
    if isinstance(test, nodes.Unary) and test.operator == "not":
        return narrow(vm, test.operand, not outcome)
    if isinstance(test, nodes.Logical) and outcome == (test.operator == "and"):
        return narrow(vm, test.left, outcome) and narrow(vm, test.right, outcome)
    if isinstance(test, nodes.Comparison) and test.operator == ("is not" if outcome else "is"):
        _make_certain(vm, test.left)
    if isinstance(test, nodes.Comparison) and test.operator == ("==" if outcome else "!="):
        _narrow_device(vm, test)
    for name in _asked_if_on_gpu(test) if outcome else ():
        if isinstance(value := vm.frame.scope.cells.get(name), Tensor) and value.device.is_host:
            names.bind(vm, name, replace(value, device=UNKNOWN_DEVICE))
    tested = vm.frame.scope.cells.get(test.name) if isinstance(test, nodes.Name) and not outcome else None
    if isinstance(tested, Sequence) and tested.kind == "list" and not tested.items.exact:
        vm.store.write(tested.cells, "items", Items((), False))
    if not isinstance(test, nodes.Call) or not (types := tested_types(test)):
        return True
    return _narrow_type(vm, test, types, outcome)


def _narrow_type(vm: Machine, test: nodes.Call, types: set[str], outcome: bool) -> bool:
    subject, cells = test.arguments[0].value, vm.frame.scope.cells
    plain = Scalar("number" if types <= {"int", "float"} else "object")
    if isinstance(subject, nodes.Attribute) and types <= _PLAIN_TYPES and outcome:
        owner = cells.get(nodes.path_of(subject.owner))
        if isinstance(owner, Instance) and isinstance(owner.attributes.get(subject.name), Opaque):
            vm.store.write(owner.attributes, subject.name, plain)
    elif isinstance(subject, nodes.Name):
        value = cells.get(subject.name, UNKNOWN)
        is_other = (
            (types <= _PLAIN_TYPES | {"list", "tuple"} or _asks_for_host_objects(vm, test))
            if outcome
            else "Tensor" in types
        )
        if is_other and _was_passed_as_tensor(vm, value):
            return False
        if outcome and types == {"PackedSequence"}:
            packed = External("torch.nn.utils.rnn.PackedSequence()", notes=value.notes)
            names.bind(vm, subject.name, packed)  # some of its parts are on the host
        elif isinstance(value, Opaque) or (isinstance(value, Tensor) and value.optional):
            if types == {"Tensor"} and outcome:
                names.bind(vm, subject.name, as_tensor(vm, value, vm.span(test)))
            elif types <= _PLAIN_TYPES if outcome else "Tensor" in types:
                names.bind(vm, subject.name, plain)
            elif is_other and isinstance(value, Tensor):
                names.bind(vm, subject.name, Opaque(notes=value.notes))
    return True


def _asks_for_host_objects(vm: Machine, test: nodes.Call) -> bool:
    """Whether `isinstance` names only classes of libraries for the host, such as an image or a table."""
    kinds = test.arguments[-1].value
    asked = (names.external_name(vm, vm.frame.scope, one) for one in getattr(kinds, "items", [kinds]))
    groups = [knowledge.names("libraries", "host_readers", key) for key in ("names", "libraries")]
    return all(any(name in group for group in groups) for name in asked)


def _narrow_device(vm: Machine, test: nodes.Comparison) -> None:
    """An unknown value that equals the host is no GPU, whatever it is then used for."""
    sides = [_variable(vm, side) for side in (test.left, test.right)]
    is_host = vm.uses(test, '"cpu') or any(
        literal(one) == "cpu" or (isinstance(one, DeviceValue) and one.device.is_host) for one in sides
    )
    for one in sides if is_host else ():
        if isinstance(one, Opaque):
            vm.store.write(one.members, DeviceValue, DeviceValue(UNKNOWN_DEVICE))


def _variable(vm: Machine, node: nodes.Expression) -> Value | None:
    """What a name or an attribute holds, with no code run to learn it. A device stands for its `type`."""
    if not isinstance(node, nodes.Attribute):
        return names.lookup(vm, vm.frame.scope, node.name) if isinstance(node, nodes.Name) else None
    owner = _variable(vm, node.owner)
    if node.name == "type":
        return owner
    cells = (
        owner.attributes
        if isinstance(owner, Instance)
        else owner.members
        if isinstance(owner, Opaque)
        else {}
    )
    return cells.get(node.name)


def _make_certain(vm: Machine, subject: nodes.Expression) -> None:
    """A buffer that has been tested against `None` is a tensor for the code that it is passed to."""
    if isinstance(subject, nodes.Attribute):
        owner = vm.frame.scope.cells.get(nodes.path_of(subject.owner))
        value = owner.attributes.get(subject.name) if isinstance(owner, Instance) else None
        if isinstance(owner, Instance) and isinstance(value, Tensor) and value.optional and value.registered:
            vm.store.write(owner.attributes, subject.name, replace(value, optional=False))


def _was_passed_as_tensor(vm: Machine, value: Value) -> bool:
    """A helper that converts lists and arrays has nothing to convert when its caller gives a GPU's tensor."""
    call = vm.frame.call
    is_tensor = isinstance(value, Tensor) and not value.guessed and value.device.is_accelerator
    is_tensor |= (
        isinstance(value, Opaque)
        and (value.likely_tensor or value.device.strength >= SymbolKind.MODULE)
        and value.device.is_accelerator
    )
    return is_tensor and call is not None and call.node is not None and value in call.values()
