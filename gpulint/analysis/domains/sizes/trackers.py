"""Notes on each number how it was computed, and on each tensor the shape that it was made with."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.domains.sizes.defaults import Defaults
from gpulint.analysis.domains.sizes.shapes import row_of, shape_of, weight_shape
from gpulint.analysis.domains.sizes.terms import (
    ONE,
    Row,
    Shape,
    Size,
    Stride,
    applied,
    is_number,
    outer_kind,
    power_of_two,
    product,
    size_of,
    sizes_of,
)
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Function,
    Instance,
    Opaque,
    Scalar,
    Sequence,
    Tensor,
    Value,
    leaves,
    literal,
    noted,
    sequence,
)
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_SIGNS = frozenset({"+", "-", "*", "//", "/", "%", "&"})


def _is(name: str, group: str) -> bool:
    return name in knowledge.names("kernels", "sizes", group)


def _number(size: Size) -> Value:
    return Scalar(notes=(size,))


class Sizes(Tracker):
    def function_entered(self, function: Function, call: Call) -> None:
        """Where nothing is known of the caller, a default is a size that the function is meant for."""
        cells = self.vm.frame.scope.cells
        for parameter in function.node.parameters if call.node is None else ():
            default = getattr(parameter.default, "value", None)
            if type(default) is int and default > 1 and isinstance(cells[parameter.name], Scalar):
                cells[parameter.name] = _number(Size(default, span=self.vm.span(parameter)))

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator == "[]" and isinstance(operands[0], Sequence) and operands[0].kind == "size":
            axis = literal(operands[1])
            tensor = getattr(operands[0].note(Size), "key", None)
            return (
                _number(_axis(tensor, axis))
                if isinstance(tensor, Value) and isinstance(axis, int)
                else result
            )
        if not all(map(is_number, operands)) or operator not in (*_SIGNS, "<<", "**"):
            return result
        sizes = [size_of(one) for one in operands]
        if operator == "-" and len(sizes) == 1:
            left, right = sizes[0].parts if sizes[0].sign == "//" else (ONE, ONE)
            if left.sign == "-" and left.parts[0].value == 0:  # `-(-n // block)`
                return noted(result, applied("cdiv", left.parts[1], right, span))
            sizes.insert(0, Size(0))
        if len(sizes) != 2:
            return result
        if operator in _SIGNS:
            return noted(result, applied(operator, sizes[0], sizes[1], span))
        if sizes[1].sign == "bits" and sizes[0].value == (1 if operator == "<<" else 2):
            return noted(result, power_of_two(sizes[1].parts[0], span))
        return result

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        members = source.items.members if isinstance(source, Sequence) and source.items.exact else ()
        if members and isinstance(element, Scalar) and all(type(literal(one)) is int for one in members):
            return noted(element, Size(None, "any", tuple(map(size_of, members)), key=element))
        return element

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if name == "shape" and isinstance(owner, Tensor | Opaque):
            return self._shape(owner, span)
        if name == "weight" and isinstance(owner, Instance) and (weight := weight_shape(owner)):
            return result if name in owner.attributes else noted(result, weight)
        for kind in ("vocabulary", "memory"):
            if _is(name, kind) and isinstance(result, Opaque | Scalar | External) and not result.notes:
                return noted(result, Size(key=result, kind=kind, span=span))
        if name in ("T", "mT") and (shape := owner.note(Shape)) and shape.sizes:
            return (
                noted(result, Shape(shape.sizes[::-1], shape.span, shape.strides[::-1]))
                if len(shape.sizes) == 2
                else _without_sizes(result)
            )
        if result.notes and result.notes is owner.notes and name != "data" and not _is_method(result, name):
            return _without_sizes(result)  # the interpreter hands an unknown value's notes to its parts
        return result

    def _shape(self, tensor: Value, span: Span) -> Value:
        sizes = sizes_of(tensor)
        if sizes is None and (count := self._unpacked_into(span)):
            sizes = tuple(_axis(tensor, axis, count) for axis in range(count))
        if sizes is not None:
            return sequence("size", map(_number, sizes))
        rank = tensor.rank if isinstance(tensor, Tensor) and tensor.rank and tensor.rank > 0 else 0
        shape = sequence("size", [Scalar() for _ in range(rank or 1)], exact=bool(rank))
        return noted(shape, Size(key=tensor))

    def _unpacked_into(self, span: Span) -> int:
        around = self.vm.enclosing(span)
        statement = next((one for one in reversed(around) if isinstance(one, nodes.Assign)), None)
        if not statement or not statement.value or statement.value.end != span.end:
            return 0
        items = getattr(statement.targets[0], "items", ())
        is_whole = statement.value.start == span.start
        return len(items) if is_whole and not any(isinstance(one, nodes.Starred) for one in items) else 0

    def called(self, call: Call, result: Value) -> Value:
        name, given = call.name.rpartition(".")[2], call.arguments
        if call.name == "torch.cuda.mem_get_info":
            return sequence("tuple", [_number(Size(key=one, kind="memory", span=call.span)) for one in "ft"])
        if call.name == "builtins.len" and given and isinstance(given[0], Tensor | Opaque):
            return self._measure(given[0], "size", Constant(0), call.span) or result
        if name in ("size", "stride", "numel", "nelement") and isinstance(call.receiver, Tensor | Opaque):
            axis = call.get(isinstance(call.receiver, Tensor) or call.name.startswith("torch."), "dim")
            return self._measure(call.receiver, name, axis, call.span) or result
        if call.name in ("math.prod", "numpy.prod") and given and isinstance(given[0], Sequence):
            return noted(result, product(map(size_of, leaves(given[0])))) if given[0].items.exact else result
        size = _rounding(call, name, [size_of(one) for one in given]) if all(map(is_number, given)) else None
        return noted(result, size) if size else result

    def _measure(self, tensor: Value, name: str, axis: Value | None, span: Span) -> Value | None:
        shape, sizes, position = tensor.note(Shape), sizes_of(tensor), literal(axis)
        if name in ("numel", "nelement"):
            return _number(_axis(tensor, None) if sizes is None else product(sizes))
        if name == "size" and axis is None:
            return self._shape(tensor, span)
        if sizes is None:
            if name == "stride" and isinstance(position, int):
                stride, row = Size(key=Stride(tensor, position)), tensor.note(Row)
                if row and position in (0, -2):
                    stride = row.size if position else applied("*", stride, row.size)
                return _number(stride)
            return _number(_axis(tensor, position)) if name == "size" and isinstance(position, int) else None
        found = sizes if name == "size" or shape is None else shape.strides
        if axis is None:
            return sequence("tuple", map(_number, found))
        return (
            _number(found[position])
            if isinstance(position, int) and -len(found) <= position < len(found)
            else None
        )

    def operated(self, operation: Operation) -> None:
        results = [one for one in leaves(operation.result) if isinstance(one, Tensor)]
        if (
            results
            and results[0] is not operation.written
            and (shape := shape_of(operation) or row_of(operation))
        ):
            for result in results if operation.call.name.endswith((".chunk", ".unbind")) else results[:1]:
                result.notes += (shape,)


def _axis(tensor: Value, axis: int | None, rank: int | None = None) -> Size:
    """One size of a tensor whose shape is not known; with no axis, the number of its elements."""
    is_last = axis == -1 or (rank is not None and axis == rank - 1)
    if is_last and (row := tensor.note(Row)):
        return row.size
    leads = axis is None or axis == 0 or axis < -1 or (rank is not None and not is_last)
    is_weight = isinstance(tensor, Tensor) and tensor.registered
    return Size(key=(tensor, axis), kind=outer_kind(rank or 0) if leads and not is_weight else "")


def _is_method(value: Value, name: str) -> bool:
    return isinstance(value, Opaque) and knowledge.is_tensor_method(name)


def _without_sizes(value: Value) -> Value:
    if not any(isinstance(one, Size | Shape | Row) for one in value.notes):
        return value
    return replace(value, notes=tuple(one for one in value.notes if not isinstance(one, Size | Shape | Row)))


def _rounding(call: Call, name: str, sizes: list[Size]) -> Size | None:
    if len(sizes) == 2 and (call.name == "triton.cdiv" or call.name in ("builtins.min", "builtins.max")):
        return applied(name, sizes[0], sizes[1], call.span)
    if name == "bit_length" and call.receiver and (less := size_of(call.receiver)).sign == "-":
        return Size(None, "bits", less.parts[:1])
    if len(sizes) != 1:
        return None
    size = sizes[0]
    if call.name == "triton.next_power_of_2":
        return power_of_two(size, call.span)
    if call.name == "math.ceil" and size.sign == "/":
        return applied("cdiv", size.parts[0], size.parts[1], call.span)
    if call.name == "math.log2" or (call.name == "math.ceil" and size.sign == "log2"):
        return Size(None, "log2", (size,)) if name == "log2" else Size(None, "bits", size.parts)
    return size if call.name == "builtins.int" else None


TRACKERS = (Defaults, Sizes)
