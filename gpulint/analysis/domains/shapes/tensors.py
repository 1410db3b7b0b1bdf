"""Follows shapes that vary through tensor operations, to those that fix a size again."""

from __future__ import annotations

from collections.abc import Sequence as Many
from dataclasses import replace

from gpulint.analysis.domains.precision.magnitudes import Magnitude
from gpulint.analysis.domains.precision.table import short
from gpulint.analysis.domains.shapes import axes
from gpulint.analysis.domains.shapes.events import Cause
from gpulint.analysis.domains.shapes.notes import (
    Axis,
    DynamicSize,
    LoadedField,
    Mask,
    Shape,
    Sum,
    axis_at,
    integer,
    nested,
    shape_of,
    varying_shape,
    varying_size,
    words,
)
from gpulint.analysis.domains.shapes.steps import ShapeTracker
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.notes import set_note
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import (
    Call,
    Constant,
    Instance,
    Sequence,
    Slice,
    Storage,
    Tensor,
    Value,
    is_none,
    leaves,
    literal,
    noted,
)
from gpulint.analysis.torch.indexing import parts_of
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import Span

REARRANGING = frozenset({"unsqueeze", "expand_dims", "squeeze", "transpose", "swapaxes", "permute", "t", "T"})
_RESHAPING = frozenset({"view", "reshape", "expand", "repeat", "resize", "broadcast_to"})
_JOINING = frozenset({"cat", "concat", "concatenate", "stack", "vstack", "hstack"})


class TensorShapes(ShapeTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._unsqueezed: set[Storage] = set()

    def operated(self, operation: Operation) -> None:
        call, result = operation.call, operation.result
        if operation.kind in ("store", "read") or (
            result is operation.written and short(call.name) != "resize"
        ):
            return
        parts = parts_of(call.arguments[1]) if operation.kind == "index" else ()
        if isinstance(result, Tensor) and (call.name.endswith("unsqueeze") or any(map(is_none, parts))):
            self._unsqueezed.add(result.storage)
        if operation.kind == "create":
            shape = self._created(call)
        elif operation.kind == "index":
            shape = self.indexed(operation.inputs[0], call.arguments[1], call.span)
        elif operation.kind == "layer":
            shape = _after_layer(operation)
            result = result.items.members[0] if isinstance(result, Sequence) else result
        elif operation.kind == "move":
            shape = shape_of(operation.inputs[0])
        else:
            shape = self._computed(operation)
        for tensor in leaves(result):
            if isinstance(tensor, Tensor):
                set_note(tensor, Shape, shape)

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if name in ("T", "mT") and (shape := shape_of(owner)):
            return noted(result, shape.moved(lambda _: Axis()) or shape)
        return result

    def _created(self, call: Call) -> Shape | None:
        row, name = knowledge.factories().get(call.name), short(call.name)
        given = call.arguments[1:] if name.startswith("new") else call.arguments
        first = given[0] if given else call.keywords.get("size")
        is_legacy_data = row is None and len(given) == 1 and getattr(first, "kind", "size") != "size"
        if first is None:
            return None
        if (
            name.endswith("_like")
            or (row and row.contents == "data")
            or (is_legacy_data and not first.note(DynamicSize))
        ):
            return self.of_data(first)
        if row is None and len(given) == 1 and (shape := shape_of(first)):
            return shape
        if name in ("arange", "linspace", "randperm"):
            extents = [varying_size(one) for one in (given[2:] if name == "linspace" else given[:2])]
            found = list(filter(None, extents))
            return self.steps.sized_by(found[0], [Axis(0, -1)]) if len(found) == 1 else None
        sizes = call.keywords.get("size") or next((one for one in given if isinstance(one, Sequence)), None)
        spread = call.spread.items.members if call.spread else ()
        if isinstance(sizes, Sequence):
            return self.sized(sizes.items.members, sizes.items.exact)
        return self.sized([*given, *spread], not spread) if name not in ("randint", "full") else None

    def of_data(self, data: Value) -> Shape | None:
        for inner, depth in nested(data):
            shape = shape_of(inner)
            is_text = shape and shape.source and shape.source.cause is Cause.TOKENS
            if is_text and isinstance(inner, Sequence) and len(inner.items.members) > 1:
                return None  # it has been added to since, perhaps up to a fixed length
            if shape and depth and shape.per_sample:
                return None
            if shape:
                for _ in range(depth):
                    shape = shape and shape.moved(lambda axis: axis.shifted(0, 1))
                return shape
        return None

    def sized(self, sizes: Many[Value], is_whole: bool, are_last: bool = False) -> Shape | None:
        """The shape that has these sizes; they may be all of them, or the last."""
        found = [(index, one) for index, size in enumerate(sizes) if (one := varying_size(size))]
        found = found or _coarse_pair(sizes)
        if found:
            rank = len(sizes)
            placed = [
                Axis(None, index - rank) if are_last else Axis(index, index - rank) if is_whole else Axis()
                for index, _ in found
            ]
            return self.steps.sized_by(found[0][1], placed)
        is_fixed = bool(sizes) and all(isinstance(usual_value(size), int) for size in sizes)
        return self.steps.fixed() if is_fixed else None

    def resized(self, size: Value) -> Shape | None:
        """An image or a sequence that is scaled or cropped to `size`."""
        sizes = size.items.members if isinstance(size, Sequence) else (size,)
        shape = self.sized(sizes, False, are_last=True)
        if shape and shape.source:
            return shape
        self.steps.has_fixed_a_size = True
        return replace(self.steps.fixed(), is_proved=not any(one.note(DynamicSize) for one in sizes))

    def indexed(self, owner: Value, index: Value, span: Span) -> Shape | None:
        parts, shape = parts_of(index), shape_of(owner)
        for dimension, part in axes.positions(parts):
            if isinstance(part, Slice) and (extent := _one_end_moves(part)):
                cut = self.steps.sized_by(extent, [axis_at(dimension)])
                return replace(cut, fills=True) if is_none(part.bounds[1]) else cut  # the rest of the axis
            if isinstance(part, Slice) and _is_cut_by_data(part) and self.steps.is_repeated(span):
                source = self.steps.source(span, Cause.SELECTION)
                return self.steps.varying(source, [axis_at(dimension)], self.steps.is_per_sample())
            is_mask = part.dtype == "bool" if isinstance(part, Tensor) else part.note(Mask)
            if is_mask and self.steps.outer_loops():
                return self.steps.varying(self.steps.source(span, Cause.SELECTION), [axis_at(dimension)])
            if isinstance(part, Tensor) and (rows := varying_shape([part])):
                return (
                    rows.moved(lambda axis: Axis(axis.front))
                    if dimension == 0
                    else rows.moved(lambda _: Axis())
                )
        kept = shape and axes.indexed(shape, parts)
        is_array = shape is not None or isinstance(owner, Tensor)  # and not a list of samples
        return kept or (self.steps.fixed() if any(map(_width, parts[1:] or parts * is_array)) else None)

    def _computed(self, operation: Operation) -> Shape | None:
        call, row, name = operation.call, operation.row, short(operation.call.name)
        is_selecting = name in words("operations", "selecting") or (
            name == "where" and len(call.values()) == 1
        )
        if is_selecting and self.steps.outer_loops():
            return self.steps.varying(self.steps.source(call.span, Cause.SELECTION), [Axis(0)])
        shape = shape_of(operation.inputs[0]) if operation.inputs else None
        if row and row.mixing == "elementwise" and row.rank == "broadcast":
            shapes = [shape_of(one) for one in operation.inputs]
            return next((one for one in shapes if one and one.source), shape)
        if name == "repeat_interleave" and self._repeats_by_data(call):
            axis = axis_at(integer(call.get(2, "dim") or Constant(0)))
            return self.steps.varying(self.steps.source(call.span, Cause.SELECTION), [axis])
        if name == "unbind" and shape:
            gone = integer(call.get(1, "dim") or Constant(0))
            return shape.moved(lambda axis: axis.shifted(gone, -1) if axis.is_at(gone) is False else None)
        if name in ("split", "chunk") and shape:
            dimension = integer(call.get(2, "dim") or Constant(0))
            return shape.moved(lambda axis: axis if axis.is_at(dimension) is False else None)
        return self.after(name, call)

    def _repeats_by_data(self, call: Call) -> bool:
        counts = call.get(1, "repeats")
        is_computed = (
            isinstance(counts, Tensor) and counts.device.is_accelerator and not counts.note(Magnitude)
        )
        return is_computed and "output_size" not in call.keywords and bool(self.steps.outer_loops())

    def after(self, name: str, call: Call) -> Shape | None:
        """Of the result of an operation of torch or NumPy, whose first argument is the data."""
        first = call.get(0, "input") or call.get(None, "y")
        shape = shape_of(first)
        if name == "pad_sequence" or name in _JOINING:
            return self._joined(name, call)
        if name == "pad":
            return self._padded(shape, call.get(1, "pad") or call.get(None, "pad_width"), call)
        if name in ("interpolate", "upsample") or name.startswith("adaptive_"):
            size = call.get(1, "size") or call.get(None, "output_size")
            if size and not is_none(size):
                batch = shape.moved(_if_batch) if shape and shape.source else None
                return batch or self.resized(size)
            scale = varying_size(call.get(2, "scale_factor"))
            return self.steps.sized_by(scale, [Axis(None, -1)]) if scale else shape
        if name == "narrow":
            return self._narrowed(shape, integer(call.get(1, "dim")), call.get(3, "length"))
        if name in words("operations", "pooling_boxes"):
            boxes = varying_shape(call.arguments[1:2])
            return boxes and boxes.moved(lambda _: Axis(0, -4))
        if name in _RESHAPING:
            return self._reshaped(name, shape, call)
        if shape is None:
            return None
        if name in REARRANGING:
            return axes.rearranged(name, shape, call)
        if name in ("embedding", "one_hot"):
            return shape.moved(lambda axis: axis.shifted(-1, 1))
        if name in ("linear", "matmul", "bmm", "mm"):
            return shape.moved(lambda axis: None if axis.back == -1 else axis)
        if name in words("operations", "scrambling"):
            return shape.moved(lambda _: Axis())
        row = knowledge.operations().get(knowledge.METHOD + name) or knowledge.operations().get(call.name)
        if row and row.rank == "reduce":
            return axes.reduced(shape, call)
        is_elementwise = row and row.mixing == "elementwise" and row.rank == "broadcast"
        return shape if is_elementwise or name in words("operations", "keeping") else None

    def _narrowed(self, shape: Shape | None, dimension: int | None, length: Value | None) -> Shape | None:
        if extent := varying_size(length):
            return self.steps.sized_by(extent, [axis_at(dimension)])
        return shape and shape.moved(lambda axis: axis if axis.is_at(dimension) is False else None)

    def _reshaped(self, name: str, shape: Shape | None, call: Call) -> Shape | None:
        sizes = [leaf for value in call.values()[1:] for leaf in leaves(value)]
        is_whole = not call.spread and all(
            one.items.exact for one in call.arguments[1:] if isinstance(one, Sequence)
        )
        given = self.sized(sizes, is_whole)
        if given and given.source:
            return given
        free = [index for index, size in enumerate(sizes) if integer(size) == -1]
        if shape and shape.source and name in ("expand", "repeat"):
            return shape.moved(lambda axis: Axis(None, axis.back))
        if shape and shape.source and free:
            return shape.moved(lambda _: Axis(free[0], free[0] - len(sizes)) if is_whole else Axis())
        return shape if shape and not shape.source else None if free else given

    def _padded(self, shape: Shape | None, amounts: Value | None, call: Call) -> Shape | None:
        members = leaves(amounts) if amounts else []
        found = [(index, extent) for index, one in enumerate(members) if (extent := one.note(DynamicSize))]
        growing = [(index, one) for index, one in found if one.varies and not one.is_subtracted]
        growing = growing or _coarse_pair(members)
        if not growing and any(one.is_coarse for _, one in found):
            return None
        if any(
            one.is_subtracted and (index ^ 1, replace(one, is_subtracted=False)) in growing
            for index, one in found
        ):
            return shape  # a set amount, shared out between the two ends
        if any(one.fills_bucket for _, one in found):
            return None
        if growing:
            is_torch = call.name.startswith("torch.")
            placed = [Axis(None, -1 - index // 2) if is_torch else Axis(index // 2) for index, _ in growing]
            # A remainder keeps the data's own variation; anything else replaces it.
            is_own = shape and shape.source == growing[0][1].source
            return shape if is_own else self.steps.sized_by(growing[0][1], placed)
        if any(one.is_subtracted and not one.is_remainder for _, one in found):
            self.steps.has_fixed_a_size = True
            return self.steps.fixed()
        is_slight = all(
            isinstance(one, Constant) or (one.note(DynamicSize) or DynamicSize(None)).is_remainder
            for one in members
        )
        return shape if is_slight else None

    def _joined(self, name: str, call: Call) -> Shape | None:
        data, steps = call.get(0, "sequences") or call.get(None, "tensors"), self.steps
        members = data.items.members if isinstance(data, Sequence) else [data] if data else []
        shapes = [shape_of(one) for one in members]
        shape = next((one for one in shapes if one and one.source), None)
        if shapes and all(one and not one.source for one in shapes):
            return shapes[0]
        is_batch = not (isinstance(data, Sequence) and data.items.exact)
        if name == "pad_sequence":
            if not (
                steps.is_repeated(call.span) or (self.vm.frame.in_step and (shape or steps.outer_loops()))
            ):
                return None
            axis = Axis(1 if literal(call.get(1, "batch_first")) else 0)
            return steps.varying(steps.source(call.span, Cause.LONGEST), [axis])
        dimension = integer(call.get(1, "dim") or call.get(None, "axis") or Constant(0))
        if name == "stack":
            if shape and shape.per_sample and is_batch:
                return steps.fixed()  # or it would raise
            return shape and shape.moved(lambda axis: axis.shifted(dimension, 1))
        if any(one and one.fills for one in shapes):
            return steps.fixed()
        # A sample and the padding that takes it to the longest of its batch.
        shape = next(
            (one for one in shapes if one and one.source and one.source.cause is Cause.LONGEST), shape
        )
        if shape and shape.per_sample and is_batch:
            is_along = any(axis.is_at(dimension) for axis in shape.axes)
            return replace(shape, per_sample=False) if is_along and steps.is_repeated(call.span) else None
        # Samples that were given an axis of their own to be joined along are stacked, not packed.
        is_stacked = any(isinstance(one, Tensor) and one.storage in self._unsqueezed for one in members)
        if shape is None and is_batch and steps.is_collating(call.span) and not is_stacked:
            return steps.varying(steps.source(call.span, Cause.PACKED), [axis_at(dimension)])
        return shape


def _if_batch(axis: Axis) -> Axis | None:
    return axis if axis.front == 0 and (axis.back or -4) <= -4 else None


def _coarse_pair(sizes: Many[Value]) -> list[tuple[int, DynamicSize]]:
    """A height and a width that are each rounded up still make many shapes."""
    extents = ((index, size.note(DynamicSize)) for index, size in enumerate(sizes))
    coarse = [
        (index, one)
        for index, one in extents
        if one and one.is_coarse and one.source and not one.is_drawn_once
    ]
    return coarse if len(coarse) > 1 else []


def _is_cut_by_data(part: Slice) -> bool:
    """`[:length]` or `[start:end]`, with bounds that came with the sample."""
    lower, upper, _ = part.bounds
    is_data = [
        bound.note(LoadedField) is not None and bound.note(DynamicSize) is None for bound in (lower, upper)
    ]
    return is_data[1] and (is_data[0] or isinstance(lower, Constant)) and upper.note(Sum) is None


def _one_end_moves(part: Slice) -> DynamicSize | None:
    lower, upper, _ = part.bounds
    if width := _width(part):
        return varying_size(width)
    for moving, other in (upper, lower), (lower, upper):
        extent = moving.note(DynamicSize)
        if extent and extent.varies and isinstance(other, Constant) and not extent.is_subtracted:
            return extent
    return None


def _width(part: Value) -> Value | None:
    """Of `[start : start + width]`, as a crop is written."""
    if not isinstance(part, Slice) or not (total := part.bounds[1].note(Sum)):
        return None
    start = part.bounds[0]
    return total.right if total.left is start else total.left if total.right is start else None


def _after_layer(operation: Operation) -> Shape | None:
    layer, name = operation.layer, short(operation.call.name)
    shape = shape_of(operation.inputs[0]) if operation.inputs else None
    assert isinstance(layer, Instance)
    if shape is None or not shape.source:
        return shape
    is_sized = name.startswith("Upsampl") and not is_none(layer.made_by.get(0, "size"))
    if is_sized or name in words("operations", "ending_layers") or name.endswith("Loss"):
        return shape.moved(
            lambda axis: axis if axis.front == 0 and axis.back != -1 and "Loss" not in name else None
        )
    if name == "Embedding":
        return shape.moved(lambda axis: axis.shifted(-1, 1))
    if name in ("Flatten", "Unflatten", "Unfold"):
        return shape.moved(lambda axis: Axis(0) if axis.front == 0 else Axis())
    if name == "Linear":
        return shape.moved(lambda axis: None if axis.back == -1 else axis)
    return shape
