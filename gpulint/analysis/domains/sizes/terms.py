"""A size, as the arithmetic that gave it; and a shape, as sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import field
from functools import reduce

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.values import UNKNOWN, Constant, Fact, Opaque, Scalar, Value, literal
from gpulint.source.text import Span

_DEEPEST = 8
_LARGEST = 1 << 80
FOLDS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "cdiv": lambda top, by: -(-top // by),
}


@frozen
class Size(Fact):
    """`sign` is an operator, or "cdiv" or "pow2" for a rounding, or "any" of a list; a leaf has none."""

    value: int | None = None
    sign: str = ""
    parts: tuple[Size, ...] = ()
    key: Hashable = None  # tells one unknown leaf from another
    # Of a leaf: "vocabulary"; "memory" for what a GPU has; or an `outer_kind`.
    kind: str = field(default="", compare=False)
    span: Span | None = field(default=None, compare=False)
    depth: int = field(default=0, compare=False)

    def joined(self, other: Size | None) -> Size | None:
        return self if self == other else None

    def walk(self) -> Iterator[Size]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def factors(self) -> list[Size]:
        return [one for part in self.parts for one in part.factors()] if self.sign == "*" else [self]

    @property
    def most(self) -> int | None:
        """An upper bound."""
        if self.value is not None or self.sign not in ("*", "//", "any"):
            return self.value
        bounds = [one.most or 0 for one in self.parts]
        if self.sign == "//":
            return bounds[0] // (self.parts[1].value or 1) or None
        return (math.prod(bounds) if self.sign == "*" else max(bounds)) or None

    def equals(self, other: Size) -> bool:
        return self == other or (self.value is not None and self.value == other.value)

    def outline(self) -> object:
        return None


ONE = Size(1)


@frozen
class Stride:
    """The key of a stride that is not known."""

    tensor: Hashable
    axis: int


@frozen
class Shape(Fact):
    sizes: tuple[Size, ...] | None  # `None`: it has been padded to sizes that are not known
    span: Span = field(compare=False)
    view_strides: tuple[Size, ...] | None = None

    def joined(self, other: Shape | None) -> Shape | None:
        return self if self == other or self.sizes is None else other if other and not other.sizes else None

    @property
    def strides(self) -> tuple[Size, ...]:
        sizes = self.sizes or ()
        return self.view_strides or tuple(product(sizes[axis + 1 :]) for axis in range(len(sizes)))

    @property
    def most(self) -> int | None:
        """An upper bound on the extent of a whole tensor."""
        return product(self.sizes).most if self.sizes and not self.view_strides else None

    @property
    def extent(self) -> int | None:
        """How many elements lie from its first to its last."""
        extent = 1
        for size, stride in zip(self.sizes or (), self.strides, strict=True):
            if size.value is None or stride.value is None:
                return None
            extent += (size.value - 1) * stride.value
        return extent if self.sizes else None

    def outline(self) -> object:
        return None


@frozen
class Row(Fact):
    """The last axis of a tensor whose others are not known."""

    size: Size

    def joined(self, other: Row | None) -> Row | None:
        return self if self == other else None


def outer_kind(rank: int) -> str:
    """Of any axis but the last. A weight has those too, but seldom four axes, as attention's inputs have."""
    return "length" if rank >= 4 else "count"


def is_number(value: Value) -> bool:
    """Whether it may be one."""
    if isinstance(value, Constant):
        return isinstance(value.value, int | float)
    is_plain = isinstance(value, Opaque) and not value.likely_tensor and not value.has_dtype
    return is_plain or value is UNKNOWN or isinstance(value, Scalar) or value.note(Size) is not None


def size_of(value: Value) -> Size:
    if known := value.note(Size):
        return known
    number = literal(value)
    if isinstance(number, int) or (isinstance(number, float) and math.isfinite(number) and number % 1 == 0):
        return Size(int(number))
    return Size(key=value)


def sizes_of(value: Value | None) -> tuple[Size, ...] | None:
    shape = value.note(Shape) if value else None
    return shape.sizes if shape else None


def product(sizes: Iterable[Size]) -> Size:
    factors = list(sizes)
    return reduce(lambda left, right: applied("*", left, right), factors) if factors else ONE


def applied(sign: str, left: Size, right: Size, span: Span | None = None) -> Size:
    if sign == "//" and (top := _rounded_up(left, right)):
        sign, left = "cdiv", top
    value = None
    if (
        left.value is not None
        and right.value is not None
        and sign in FOLDS
        and (right.value or sign in "+-*")
    ):
        value = FOLDS[sign](left.value, right.value)
        value = value if abs(value) < _LARGEST else None
    depth = max(left.depth, right.depth) + 1
    if depth > _DEEPEST:
        return Size(value, key=span)
    return Size(value, sign, (left, right), span=span, depth=depth)


def power_of_two(size: Size, span: Span) -> Size:
    value = None if size.value is None else 1 << max(size.value - 1, 0).bit_length()
    return Size(value, "pow2", (size,), span=span, depth=size.depth + 1)


def _rounded_up(top: Size, by: Size) -> Size | None:
    """The `n` of `(n + by - 1) // by`, however the sum is bracketed."""
    if top.sign == "-" and top.parts[1].value == 1 and top.parts[0].sign == "+":
        pair, addend = top.parts[0].parts, by
    elif top.sign == "+":
        pair, addend = top.parts, applied("-", by, ONE)
    else:
        return None
    return next((other for other, one in (pair, pair[::-1]) if one.equals(addend)), None)
