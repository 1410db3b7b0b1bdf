"""Sizes that are read from data: `len`, `shape`, `size` and `numel`."""

from __future__ import annotations

from gpulint.analysis.domains.precision.table import short
from gpulint.analysis.domains.shapes.notes import DynamicSize, Shape, integer, shape_of, varying_size
from gpulint.analysis.domains.shapes.steps import ShapeTracker
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.notes import without
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Fact,
    Instance,
    Method,
    Opaque,
    Scalar,
    Sequence,
    Slice,
    Tensor,
    Value,
    is_none,
    leaves,
    noted,
    sequence,
)
from gpulint.source.python import nodes
from gpulint.source.text import Span


@frozen
class Sizes(Fact):
    """On the `shape` of data that varies."""

    shape: Shape


class SizeReads(ShapeTracker):
    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if isinstance(result, Method) or isinstance(owner, Instance):
            return result
        if name == "shape":
            return self._sizes(owner, result, span)
        if (
            name in ("size", "width", "height")
            and isinstance(owner, External | Opaque)
            and not self._is_called(span)
        ):
            return self._size(owner, None, without(result, Shape), is_total=True)
        return result

    def _is_called(self, span: Span) -> bool:
        return any(isinstance(one, nodes.Call) for one in self.vm.enclosing(span)[-2:-1])

    def called(self, call: Call, result: Value) -> Value:
        name = short(call.name)
        if name not in ("len", "size", "numel") or isinstance(result, Constant):
            return result
        is_unbound = call.name.startswith(("torch.", "builtins.")) and "(" not in call.name
        owner, given = (
            (call.get(0, "input"), call.values()[1:]) if is_unbound else (call.receiver, call.values())
        )
        if owner is None:
            return result
        result = without(result, Shape)
        if name == "size" and not given:
            return self._sizes(owner, result, call.span)
        return self._size(owner, integer(given[0]) if given else 0, result, is_total=name == "numel")

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        sizes = operands[0].note(Sizes) if operator == "[]" else None
        if sizes is None:
            return result
        index = operands[1]
        if not isinstance(index, Slice):
            return _measured(sizes.shape, integer(index), Scalar())
        lower, upper = (integer(bound) for bound in index.bounds[:2])
        if is_none(index.bounds[1]) and lower is not None:
            dimensions = range(lower, 0) if lower < 0 else range(lower, lower + 2)
        else:
            dimensions = range(lower or 0, upper or 0)
        members = [_measured(sizes.shape, dimension, Scalar()) for dimension in dimensions[:8]]
        is_exact = bool(members) and (upper is not None or (lower or 0) < 0 or self._unpacked(span) == 2)
        return sequence("size", members or [Scalar()], is_exact)

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        """Data that is turned away unless it has a set size does not vary."""
        if not (isinstance(node, nodes.Comparison) and node.operator in ("==", "!=")):
            return result
        sizes, extent = parts[0].note(Sizes), varying_size(parts[0])
        source = sizes.shape.source if sizes else extent and extent.source
        if source and all(isinstance(usual_value(size), int) for size in leaves(parts[1])):
            match self.vm.enclosing(self.vm.span(node))[-2], node.operator:
                case (nodes.Assert(), "==") | (nodes.If(then=[nodes.Continue() | nodes.Raise(), *_]), "!="):
                    self.steps.unconfirmed.add(source)
        return result

    def _size(self, owner: Value, dimension: int | None, result: Value, is_total: bool = False) -> Value:
        shape = shape_of(owner)
        if shape and shape.source and is_total:
            return noted(result, DynamicSize(shape.source, shape.per_sample))
        return _measured(shape, dimension, result) if shape or self._is_about_samples() else result

    def _is_about_samples(self) -> bool:
        return bool(self.steps.loops) and not self.vm.frame.in_step

    def _sizes(self, owner: Value, result: Value, span: Span) -> Value:
        shape = shape_of(owner)
        if shape is None:
            if not self._is_about_samples():
                return result
            if isinstance(result, Sequence):
                members = [noted(one, DynamicSize(None)) for one in result.items.members]
                return sequence("size", members, result.items.exact)
            return noted(result, DynamicSize(None))
        if not shape.source:
            return without(result, Shape)
        known = owner.rank if isinstance(owner, Tensor) and owner.rank and owner.rank > 0 else None
        rank = known or self._unpacked(span)
        shape = shape.moved(lambda axis: axis.with_rank(rank)) or shape
        members = [_measured(shape, dimension, Scalar()) for dimension in range(rank or 0)]
        return noted(sequence("size", members or [Scalar()], bool(rank)), Sizes(shape))

    def _unpacked(self, span: Span) -> int | None:
        """How many names the expression at `span` is unpacked into: `b, t, c = x.shape` shows the rank."""
        match self.vm.enclosing(span)[-2:]:
            case [nodes.Assign(targets=[nodes.Display(items=items), *_]), _]:
                return None if any(isinstance(item, nodes.Starred) for item in items) else len(items)
        return None


def _measured(shape: Shape | None, dimension: int | None, result: Value) -> Value:
    if shape is None:
        return noted(result, DynamicSize(None))
    answers = {axis.is_at(dimension) for axis in shape.axes}
    if True in answers:
        return noted(result, DynamicSize(shape.source, shape.per_sample))
    return noted(result, DynamicSize(None)) if None in answers else result
