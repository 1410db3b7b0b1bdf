"""What is known of a shape or a size, and how the axes that vary move about."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import field, replace
from functools import cache
from typing import NamedTuple

from gpulint.analysis.domains.shapes.events import Source
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.values import Fact, Mapping, Sequence, Tensor, Value, literal
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge


class Axis(NamedTuple):
    """Ranks are seldom known, so an axis is counted from the front, from the back, from both or neither."""

    front: int | None = None
    back: int | None = None

    def is_at(self, dimension: int | None) -> bool | None:
        own = None if dimension is None else self.front if dimension >= 0 else self.back
        return None if own is None else own == dimension

    def with_rank(self, rank: int | None) -> Axis:
        if rank is None or rank <= 0 or self == Axis():
            return self
        front = self.front if self.front is not None else rank + (self.back or 0)
        return Axis(front, front - rank) if 0 <= front < rank else Axis()

    def shifted(self, dimension: int | None, by: int) -> Axis:
        """After another axis is added (1) or taken away (-1) at `dimension`."""
        if dimension is None:
            return Axis()
        front, back = self
        if dimension >= 0 and front is not None:
            is_before = dimension <= front
        elif dimension < 0 and back is not None:
            is_before = dimension < back
        elif dimension in (0, -1):
            is_before = dimension == 0
        else:
            return Axis()
        if is_before:
            return Axis(None if front is None else front + by, back)
        return Axis(front, None if back is None else back - by)


def axis_at(dimension: int | None) -> Axis:
    return Axis() if dimension is None else Axis(dimension) if dimension >= 0 else Axis(None, dimension)


@frozen
class Shape(Fact):
    """Of a tensor, an array, an image or a list. Without a source, it is the same at every step."""

    source: Source | None
    axes: frozenset[Axis] = frozenset()
    per_sample: bool = False  # it differs within a batch too, so such samples cannot be stacked
    is_proved: bool = True  # if not, a size was set anew, to one of which nothing is known
    fills: bool = False  # it is what some data lacks of a fixed length
    born: int = field(default=0, compare=False)

    def joined(self, other: Shape | None) -> Shape | None:
        """The later wins: "pad it if it is short" ends variation, and "rescale it if asked" begins it."""
        if other is None:
            return self if self.source else None
        return max(self, other, key=lambda shape: shape.born)

    def moved(self, move: Callable[[Axis], Axis | None]) -> Shape | None:
        """`move` gives `None` for an axis that is gone, or may be."""
        axes = frozenset(axis for axis in map(move, self.axes) if axis is not None)
        if not self.source or (axes and axes == self.axes):
            return self
        return replace(self, axes=axes) if axes else None


@frozen
class DynamicSize(Fact):
    """Of a number, or the numbers in a tensor, that may become a size.

    Without a source, it is the size of some data of which it is not known whether that varies.
    """

    source: Source | None
    per_sample: bool = False
    is_subtracted: bool = False  # from a fixed number: padding by it fills up to that number
    is_divided: bool = False
    is_remainder: bool = False
    fills_bucket: bool = False  # a remainder: adding it rounds up to a few recurring sizes
    is_coarse: bool = False  # rounded so that few values recur, though not few pairs of them
    is_drawn_once: bool = False  # drawn once, so it varies only from element to element

    @property
    def varies(self) -> bool:
        return self.source is not None and not self.is_drawn_once and not self.is_coarse


@frozen
class Sum(Fact):
    """The terms of an addition, which may be the end of a slice."""

    left: Value
    right: Value

    def joined(self, other: Sum | None) -> None:
        return None

    def outline(self) -> object:
        return None


@frozen
class LoadedField(Fact):
    """Part of a record that a loop has loaded: a length, a time or a corner, if it bounds a slice."""

    def joined(self, other: LoadedField | None) -> LoadedField | None:
        return other


@frozen
class Mask(Fact):
    """The comparison of data on a GPU, whose type is not known."""


@cache
def words(section: str, key: str) -> knowledge.Names:
    return knowledge.names("shapes", section, key)


def limit(name: str) -> int:
    return int(table("shapes")["limits"][name])


def integer(value: Value | None) -> int | None:
    constant = literal(value)
    return constant if isinstance(constant, int) else None


def shape_of(value: Value | None) -> Shape | None:
    shape = value.note(Shape) if value and value.notes else None
    if shape and shape.source and isinstance(value, Tensor):
        rank = value.rank
        return shape.moved(lambda axis: axis.with_rank(rank))
    return shape


def nested(value: Value, depth: int = 0) -> Iterable[tuple[Value, int]]:
    """A value and all that it contains, each with how deep it lies."""
    yield value, depth
    if depth < 3 and isinstance(value, Sequence | Mapping):
        for member in value.items.members if isinstance(value, Sequence) else value.cells.values():
            yield from nested(member, depth + 1)


def varying_shape(values: Iterable[Value]) -> Shape | None:
    shapes = (shape_of(inner) for value in values for inner, _ in nested(value))
    return next((shape for shape in shapes if shape and shape.source), None)


def varying_size(value: Value | None) -> DynamicSize | None:
    extents = (inner.note(DynamicSize) for inner, _ in nested(value)) if value else ()
    return next((extent for extent in extents if extent and extent.varies), None)
