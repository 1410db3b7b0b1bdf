"""Where the axes that vary end up after indexing, transposing and reducing."""

from __future__ import annotations

from collections.abc import Sequence as Many

from gpulint.analysis.domains.shapes.notes import Axis, Shape, axis_at, integer
from gpulint.analysis.model.values import ELLIPSIS, Call, Sequence, Slice, Value, is_none, leaves, literal


def rearranged(name: str, shape: Shape, call: Call) -> Shape | None:
    """After an operation that only adds, removes or reorders axes. The tensor is the first argument."""
    given = [integer(leaf) for value in call.values()[1:] for leaf in leaves(value)]
    if name in ("unsqueeze", "expand_dims"):
        return shape.moved(lambda axis: axis.shifted(given[0] if given else None, 1))
    if name == "squeeze":
        return shape.moved(lambda axis: axis.shifted(given[0] if given else None, -1))
    if name in ("t", "T") or (name == "transpose" and not given):
        return shape.moved(lambda axis: _swapped(axis.with_rank(2), 0, 1))
    if name == "permute" or len(given) > 2:
        return shape.moved(lambda axis: _permuted(axis, given))
    return shape.moved(lambda axis: _swapped(axis, *given) if len(given) == 2 else Axis())


def _swapped(axis: Axis, one: int | None, other: int | None) -> Axis:
    answers = axis.is_at(one), axis.is_at(other)
    if True not in answers:
        return Axis() if None in answers else axis
    moved = axis_at(other if answers[0] else one)
    return moved.with_rank(axis.front - axis.back) if axis.front is not None and axis.back else moved


def _permuted(axis: Axis, order: Many[int | None]) -> Axis:
    axis = axis.with_rank(len(order))
    position = next((index for index, dimension in enumerate(order) if axis.is_at(dimension)), None)
    return axis_at(position).with_rank(len(order))


def reduced(shape: Shape, call: Call) -> Shape | None:
    dimensions = call.get(1, "dim") or call.get(None, "axis")
    if dimensions is None:
        return None
    keeps = literal(call.get(2, "keepdim")) is True
    gone = [integer(one) for one in leaves(dimensions)]

    def move(axis: Axis) -> Axis | None:
        if any(axis.is_at(dimension) is not False for dimension in gone):
            return None
        return axis if keeps else axis.shifted(gone[0], -1) if len(gone) == 1 else Axis()

    return shape.moved(move)


def positions(parts: Many[Value]) -> list[tuple[int, Value]]:
    """The dimension that each part of an index applies to."""
    taking = [part for part in parts if not is_none(part)]
    split = next((index for index, part in enumerate(taking) if part is ELLIPSIS), len(taking))
    return [
        (index if index < split else index - len(taking), part)
        for index, part in enumerate(taking)
        if index != split
    ]


def bounds_size(part: Value) -> bool:
    """Whether a part of an index decides the size of its axis. `[1:]` and `[:-1]` only shorten it."""
    if not isinstance(part, Slice):
        return True
    lower, upper, _ = part.bounds
    return not (is_none(lower) or (integer(lower) or 0) > 0 or integer(lower) == 0) or not (
        is_none(upper) or (integer(upper) or 0) < 0
    )


def indexed(shape: Shape, parts: Many[Value]) -> Shape | None:
    placed = positions(parts)

    def move(axis: Axis) -> Axis | None:
        for dimension, part in placed:
            is_there = axis.is_at(dimension)
            # The first axis of a batch is not that which varies, unless it is known to be.
            if bounds_size(part) and (is_there or (is_there is None and (dimension or axis == Axis()))):
                return None
        for dimension, part in sorted(placed, key=lambda pair: -abs(pair[0])):
            if not isinstance(part, Slice | Sequence):
                axis = axis.shifted(dimension, -1) if getattr(part, "rank", 0) == 0 else axis
        for position, part in enumerate(parts):
            if is_none(part):
                axis = axis.shifted(position - len(parts) if ELLIPSIS in parts[:position] else position, 1)
        return axis

    return shape.moved(move)
