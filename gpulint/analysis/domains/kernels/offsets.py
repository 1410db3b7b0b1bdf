"""What a value in a Triton kernel is, as far as addresses go, and the arithmetic on it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from gpulint.analysis.domains.sizes.terms import Size, applied
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.kernel_events import INT32_LIMIT
from gpulint.source.text import Span


class Index(NamedTuple):
    """Something that grows with the data."""

    kind: str  # "program", "loop", "lane" or "loaded"
    span: Span


class Product(NamedTuple):
    span: Span
    factor: Index
    step: Size | None
    peak: int | None
    is_certain: bool  # both factors are known to have 32 bits
    widened_at: Span | None = None  # the cast that follows it
    is_block: bool = False  # it is where a block of the grid or of a loop begins
    lanes: frozenset[str] = frozenset()  # those of its factor


class Overhang(NamedTuple):
    """Lanes that can lie past the end of the data."""

    block: str  # the parameter that counts them, or the number
    rounding: Size  # the "cdiv" or "pow2" that lets them, or the "<" by which the kernel admits them
    kind: str  # "grid", "block", "loop" or "row"
    axis: int = -1  # of the grid

    @property
    def width(self) -> Size:
        return self.rounding if self.kind == "block" else self.rounding.parts[1]


@frozen
class Term:
    bits: int | None = None  # `None`: not known, or no integer
    size: Size | None = None  # of a value that is the same in every program
    name: str = ""  # the parameter that it is
    peak: int | None = None  # the largest value that it takes
    index: Index | None = None
    pointer: str = ""  # the parameter that it is an address in
    products: frozenset[Product] = frozenset()
    wide: frozenset[Product] = frozenset()  # those that its author has made in 64 bits
    is_widened: bool = False  # by a cast or an annotation
    axes: frozenset[int] = frozenset()  # those of the grid that went into it
    roundings: frozenset[Size] = frozenset()  # those of the grid's axis, for a program's number
    starts: frozenset[Overhang] = frozenset()  # it is where a block begins
    lanes: frozenset[str] = frozenset()  # the blocks whose `arange` went into it
    plain: frozenset[str] = frozenset()  # those of them that have only been added and multiplied
    count: Size | None = None  # of the lanes, if it is an `arange` itself
    overhangs: frozenset[Overhang] = frozenset()
    is_mask: bool = False  # made of comparisons alone, so that `lanes` is all that it bounds
    is_picked: bool = False  # it is a loaded number, or one has been added to it with no stride
    items: tuple[Term, ...] = ()
    sides: tuple[Term, ...] = ()  # of a block pointer: its offsets along each axis

    @property
    def block(self) -> str:
        return self.name or str(self.size and self.size.value)


OTHER = Term()


def uniform(size: Size, name: str = "") -> Term:
    """Triton gives a Python integer 32 bits if it fits them."""
    return Term(64 if (size.value or 0) >= INT32_LIMIT else 32, size, name, size.value)


def joined(first: Term, second: Term) -> Term:
    if first == second:
        return first
    return Term(
        first.bits if first.bits == second.bits else 64 if 64 in (first.bits, second.bits) else None,
        index=first.index and second.index,
        pointer=first.pointer if first.pointer == second.pointer else "",
        products=first.products & second.products
        if 64 in (first.bits, second.bits)
        else first.products | second.products,
        wide=first.wide | second.wide,
        axes=first.axes | second.axes,
        lanes=first.lanes | second.lanes,
        plain=first.plain & second.plain,
        overhangs=first.overhangs & second.overhangs,
    )


def bounded(*terms: Term) -> Term:
    """The result of a remainder, a minimum or a choice, which may be what keeps an offset in range."""
    widths = {one.bits for one in terms}
    return Term(
        64 if 64 in widths else None if None in widths else 32,
        index=next((one.index for one in terms if one.index), None),
        lanes=frozenset[str]().union(*(one.lanes for one in terms)),
        is_widened=any(one.is_widened for one in terms),
        axes=frozenset[int]().union(*(one.axes for one in terms)),
        roundings=frozenset[Size]().union(*(one.roundings for one in terms)),
    )


def computed(sign: str, left: Term, right: Term, span: Span) -> Term:
    if left.size and right.size:
        size = applied(sign, left.size, right.size)
        bits = max(left.bits or 0, right.bits or 0) or None
        return replace(uniform(size), bits=bits, is_widened=left.is_widened or right.is_widened)
    result = bounded(left, right)
    if sign in ("&", "|"):
        return replace(result, is_mask=left.is_mask and right.is_mask)
    if sign in ("+", "-"):
        return _sum(sign, left, right, result, span)
    if sign == "*":
        return _product(*((left, right) if _rank(left) >= _rank(right) else (right, left)), result, span)
    if sign == "//" and left.peak is not None and right.size and right.size.value:
        return replace(result, peak=left.peak // right.size.value)
    if sign == "%" and right.size and right.size.value:
        return replace(
            result, peak=min(right.size.value - 1, INT32_LIMIT if left.peak is None else left.peak)
        )
    return result if sign in ("//", "%") else Term(lanes=result.lanes, axes=result.axes)


def _rank(term: Term) -> int:
    return 0 if term.index is None else 1 if term.index.kind == "lane" else 2


def _sum(sign: str, left: Term, right: Term, result: Term, span: Span) -> Term:
    peak = None if left.peak is None or right.peak is None else left.peak + right.peak * (sign == "+")
    starts, products = left.starts | right.starts, left.products | right.products
    index = max(left, right, key=_rank).index
    if index and result.bits == 32 and (peak or 0) >= INT32_LIMIT > max(left.peak or 0, right.peak or 0):
        products |= {Product(span, index, None, peak, True)}
    plain = left.plain | right.plain
    overhangs = left.overhangs | right.overhangs | {one for one in starts if one.block in plain}
    starts = frozenset(one for one in starts if one.block not in result.lanes - plain)
    if sign == "-":
        starts, overhangs, plain = frozenset(), frozenset(), frozenset()
    return replace(
        result,
        peak=peak,
        index=index,
        pointer=left.pointer or right.pointer,
        products=products,
        is_picked=left.is_picked or right.is_picked,
        wide=left.wide | right.wide,
        starts=starts,
        plain=plain,
        overhangs=overhangs,
    )


def _product(left: Term, right: Term, result: Term, span: Span) -> Term:
    """`left` is the factor that grows, if one does."""
    is_scaled = not right.lanes
    peak = None if left.peak is None or right.peak is None else left.peak * right.peak
    products, wide, step = left.products | right.products, left.wide | right.wide, right.size
    kind, axis = ("grid", min(left.axes)) if left.axes else ("loop", -1)
    starts = frozenset(
        Overhang(right.block, one, kind, axis) for one in left.roundings if step and one.parts[1].equals(step)
    )
    if peak is None:  # however the block is tuned, the last one begins before the end
        peak = next((size - 1 for one in starts if (size := one.rounding.parts[0].value)), None)
    if left.index:
        chain = (one for one in left.products | left.wide if one.span[:2] == span[:2])
        earlier = max(chain, key=lambda one: one.span, default=None)
        if earlier and earlier.step and step:  # `index * rows * columns`
            products, wide, step = products - {earlier}, wide - {earlier}, applied("*", earlier.step, step)
        made = Product(span, left.index, step, peak, left.bits == 32, None, bool(starts), left.lanes)
        if result.bits == 64 and result.is_widened:
            wide |= {made}
        elif right.bits == 32 and (left.bits == 32 or (left.bits is None and left.index.kind == "loaded")):
            products |= {made}
        else:
            products = left.products | right.products
    return replace(
        result,
        peak=peak,
        index=left.index,
        products=products,
        wide=wide,
        roundings=frozenset(),
        starts=starts,
        # A factor with lanes may be a mask, which sends the spare lanes to the first element.
        plain=left.plain if is_scaled else frozenset(),
        overhangs=left.overhangs if is_scaled else frozenset(),
    )
