"""Arithmetic and comparisons."""

from __future__ import annotations

import operator as python
from typing import Any

from gpulint.analysis.model import containers
from gpulint.analysis.model.devices import UNKNOWN_DEVICE
from gpulint.analysis.model.guards import as_value
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.strings import formatted, text_pattern
from gpulint.analysis.model.values import (
    POSITIVE,
    UNKNOWN,
    Call,
    Class,
    Constant,
    DeviceValue,
    External,
    Function,
    Instance,
    Mapping,
    Opaque,
    Partial,
    Scalar,
    Sequence,
    Tensor,
    Value,
    children,
    is_none,
    literal,
)
from gpulint.analysis.torch import arrays, modules, ops
from gpulint.knowledge.torch import METHOD
from gpulint.source.python import nodes

_METHODS = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floor_divide", "%": "remainder", "**": "pow",
    "@": "matmul", "&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor", "<<": "bitwise_left_shift",
    ">>": "bitwise_right_shift", "<": "lt", ">": "gt", "<=": "le", ">=": "ge", "==": "eq", "!=": "ne",
}  # fmt: skip
_UNARY_METHODS = {"-": "neg", "+": "positive", "~": "bitwise_not"}
_FOLDED: dict[str, Any] = {
    "+": python.add, "-": python.sub, "*": python.mul, "/": python.truediv, "//": python.floordiv,
    "%": python.mod, "**": python.pow, "<<": python.lshift, "<": python.lt, ">": python.gt, "<=": python.le,
    ">=": python.ge,
}  # fmt: skip
_LARGEST_FOLDED = 1 << 40


def unary(vm: Machine, node: nodes.Unary, operand: Value) -> Value:
    if isinstance(operand, Tensor):
        return _on_tensors(vm, _UNARY_METHODS[node.operator], [operand], node)
    result = _numeric(operand, operand)
    return vm.computed(node.operator, (operand,), result, vm.span(node))


def binary(vm: Machine, operator: str, left: Value, right: Value, node: nodes.Node) -> Value:
    if operator == "+" and isinstance(left, Instance) and isinstance(children(left), Sequence):
        return _joined_modules(vm, left, right, node)
    if isinstance(left, Sequence) or isinstance(right, Sequence):
        result = containers.combined(vm, operator, left, right)
    elif _is_text(left) or _is_text(right):
        result = _text_operation(operator, left, right)
    elif isinstance(left, Tensor) or isinstance(right, Tensor):
        suffix = (
            "_" if isinstance(node, nodes.Update) and isinstance(left, Tensor) and operator != "@" else ""
        )
        return _on_tensors(vm, _METHODS[operator] + suffix, [left, right], node)
    else:
        result = _folded(operator, left, right) or _numeric(left, right)
    return vm.computed(operator, (left, right), result, vm.span(node))


def _joined_modules(vm: Machine, left: Instance, right: Value, node: nodes.Node) -> Value:
    """A `ModuleList` or `Sequential` plus more layers is one of the same kind."""
    call = Call(vm.span(node), [], node=node)
    first, second = (containers.items_of(vm, side, call.span) for side in (left, right))
    joined = Instance(None, left.layer, True, call, dict(left.attributes))
    members = first.members + second.members
    joined.attributes[modules.CHILDREN] = containers.new_sequence(
        vm, "list", members, first.exact and second.exact
    )
    return joined


def compare(vm: Machine, node: nodes.Comparison, left: Value, right: Value) -> Value:
    operator = node.operator
    if operator in ("is", "is not"):
        return as_value(_is(left, right), operator == "is not")
    if operator in ("in", "not in"):
        return as_value(_contains(right, left), operator == "not in")
    if operator in ("==", "!=") and (outcome := _equal(left, right)) is not None:
        return as_value(outcome, operator == "!=")
    if isinstance(left, Tensor) or isinstance(right, Tensor):
        return _on_tensors(vm, _METHODS[operator], [left, right], node)
    result = _folded(operator, left, right) or _numeric(left, right)
    return vm.computed(operator, (left, right), result, vm.span(node))


def _on_tensors(vm: Machine, method: str, operands: list[Value], node: nodes.Node) -> Value:
    return ops.compute(vm, Call(vm.span(node), operands, node=node, name=METHOD + method)) or UNKNOWN


def _is_text(value: Value) -> bool:
    return isinstance(literal(value), str) or (isinstance(value, Scalar) and value.kind == "text")


def _text_operation(operator: str, left: Value, right: Value) -> Value:
    if operator == "%" and isinstance(template := literal(left), str):
        return formatted(template, [right])
    text = text_pattern(left) + text_pattern(right)
    if operator != "+" or len(text) > 100_000:
        return Scalar("text")
    return (
        Constant(text) if isinstance(left, Constant) and isinstance(right, Constant) else Scalar("text", text)
    )


def _folded(operator: str, left: Value, right: Value) -> Value | None:
    one, other = literal(left), literal(right)
    if not (isinstance(one, (int, float)) and isinstance(other, (int, float)) and operator in _FOLDED):
        return None
    if max(abs(one), abs(other)) > _LARGEST_FOLDED or (operator in ("**", "<<") and abs(other) > 64):
        return None
    try:
        result = _FOLDED[operator](one, other)
    except (ArithmeticError, TypeError, ValueError):
        return None
    return Constant(result) if isinstance(result, (int, float)) else None


def _numeric(left: Value, right: Value) -> Value:
    """Arithmetic in which neither side is known to be a tensor."""
    opaque = [value for value in (left, right) if isinstance(value, Opaque)]
    if opaque:
        best = max(opaque, key=lambda value: (value.likely_tensor, value.device.strength))
        return Opaque(
            UNKNOWN_DEVICE if best.device.is_host else best.device,
            best.likely_tensor,
            not best.likely_tensor,
            has_dtype=best.has_dtype,
        )
    for value in left, right:
        if isinstance(value, External) and value.name.startswith("numpy.") and value.made_by:
            is_array = arrays.has_dimensions(left) or arrays.has_dimensions(right)
            return External("numpy.ndarray()" if is_array else "numpy.generic()", made_by=value.made_by)
    return (
        Scalar()
        if isinstance(left, (Scalar, Constant)) and isinstance(right, (Scalar, Constant))
        else UNKNOWN
    )


def _is(left: Value, right: Value) -> bool | None:
    if isinstance(left, Constant) and isinstance(right, Constant):
        return left.value == right.value and type(left.value) is type(right.value)
    if is_none(right) and isinstance(left, Tensor):
        return None if left.optional else False
    if (same := _same_library(left, right)) is not None:
        return same
    # A container may have been joined with `None`, and the other branch is worth a look.
    if is_none(right) and isinstance(left, (Instance, Function, Partial, Class, DeviceValue)):
        return False
    return None


def _same_library(left: Value, right: Value) -> bool | None:
    """For code that serves both kinds of array through one variable."""
    if isinstance(left, External) and isinstance(right, External):
        return left.name == right.name if {left.name, right.name} <= {"torch", "numpy"} else None
    return None


def _equal(left: Value, right: Value) -> bool | None:
    """Tests of a device are answered for a run on a GPU, so branches for other hardware are left out."""
    if isinstance(left, Constant) and isinstance(right, Constant):
        return left.value == right.value
    if (same := _same_library(left, right)) is not None:
        return same
    if left is POSITIVE and literal(right) == 0:
        return False
    left, right = (
        one.members.get(DeviceValue, one) if isinstance(one, Opaque) else one for one in (left, right)
    )
    if isinstance(right, DeviceValue) and not isinstance(left, DeviceValue):
        left, right = right, left
    if not isinstance(left, DeviceValue):
        return None
    device = left.device
    if isinstance(right, DeviceValue):
        hosts = [one for one in (device, right.device) if one.is_host]
        return False if len(hosts) == 1 and (device.is_accelerator or right.device.is_accelerator) else None
    name = literal(right)
    if isinstance(name, str) and (device.is_accelerator or (device.is_host and device.guards is None)):
        return name.startswith("cuda" if device.is_accelerator else "cpu")
    return None


def _contains(container: Value, member: Value) -> bool | None:
    if isinstance(container, DeviceValue):
        return _equal(container, member)
    if isinstance(container, Sequence) and container.kind != "list" and container.items.exact:
        outcomes = {_equal(member, candidate) for candidate in container.items.members}
        return True if True in outcomes else None if None in outcomes else False
    if isinstance(container, Sequence) and isinstance(member, DeviceValue):
        return any(_equal(member, candidate) for candidate in container.items.members) or None
    if isinstance(container, Mapping) and isinstance(member, Constant) and member.value in container.cells:
        return None if member.value is None else True
    return None
