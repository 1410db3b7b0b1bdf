"""What a value in a Triton kernel is, as far as addresses go, and the arithmetic on it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from gpulint.analysis.domains.sizes.terms import Size, applied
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
    widened_at: Span | None = None


class Overhang(NamedTuple):
    """Lanes that can lie past the end of the data."""

    block: str  # the parameter that counts them, or the number
    rounding: Size  # the "cdiv" or "pow2" that lets them
    kind: str  # "grid", "block" or "loop"

    @property
    def width(self) -> Size:
        return self.rounding if self.kind == "block" else self.rounding.parts[1]


@dataclass(frozen=True)
class Term:
    bits: int | None = None  # `None`: not known, or no integer
    size: Size | None = None  # of a value that is the same in every program
    name: str = ""  # the parameter that it is
    peak: int | None = None  # the largest value that it takes
    index: Index | None = None
    pointer: str = ""  # the parameter that it is an address in
    products: frozenset[Product] = frozenset()
    roundings: frozenset[Size] = frozenset()  # those of the grid's axis, for a program's number
    starts: frozenset[Overhang] = frozenset()  # it is where a block begins
    lanes: frozenset[str] = frozenset()  # the blocks whose `arange` went into it
    overhangs: frozenset[Overhang] = frozenset()
    is_mask: bool = False  # made of comparisons alone, so that `lanes` is all that it bounds
    is_picked: bool = False  # it is a loaded number, or one has been added to it with no stride
    has_wide_product: bool = False  # its author has widened the part that can be large
    items: tuple[Term, ...] = ()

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
        lanes=first.lanes | second.lanes,
        overhangs=first.overhangs & second.overhangs,
    )


def bounded(*terms: Term) -> Term:
    """The result of a remainder, a minimum or a choice, which may be what keeps an offset in range."""
    widths = {one.bits for one in terms}
    return Term(
        64 if 64 in widths else None if None in widths else 32,
        index=next((one.index for one in terms if one.index), None),
        lanes=frozenset[str]().union(*(one.lanes for one in terms)),
        roundings=frozenset[Size]().union(*(one.roundings for one in terms)),
    )


def computed(sign: str, left: Term, right: Term, span: Span) -> Term:
    if left.size and right.size:
        size = applied(sign, left.size, right.size)
        return replace(uniform(size), bits=max(left.bits or 0, right.bits or 0) or None)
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
    return result if sign in ("//", "%") else Term(lanes=result.lanes)


def _rank(term: Term) -> int:
    return 0 if term.index is None else 1 if term.index.kind == "lane" else 2


def _sum(sign: str, left: Term, right: Term, result: Term, span: Span) -> Term:
    peak = None if left.peak is None or right.peak is None else left.peak + right.peak * (sign == "+")
    starts, products = left.starts | right.starts, left.products | right.products
    index = max(left, right, key=_rank).index
    if index and result.bits == 32 and (peak or 0) >= INT32_LIMIT > max(left.peak or 0, right.peak or 0):
        products |= {Product(span, index, None, peak, True)}
    overhangs = left.overhangs | right.overhangs | {one for one in starts if one.block in result.lanes}
    if sign == "-":
        starts, overhangs = frozenset(), frozenset()
    return replace(
        result,
        peak=peak,
        index=index,
        pointer=left.pointer or right.pointer,
        products=products,
        is_picked=left.is_picked or right.is_picked,
        has_wide_product=left.has_wide_product or right.has_wide_product,
        starts=starts,
        overhangs=overhangs,
    )


def _product(left: Term, right: Term, result: Term, span: Span) -> Term:
    """`left` is the factor that grows, if one does."""
    peak = None if left.peak is None or right.peak is None else left.peak * right.peak
    products, step = left.products | right.products, right.size
    if result.bits == 64:  # a cast before this product was made for this product
        products = frozenset(one._replace(widened_at=None) for one in products)
    is_loaded = left.index is not None and left.index.kind == "loaded"
    if left.index and right.bits == 32 and (left.bits == 32 or (left.bits is None and is_loaded)):
        earlier = next(
            (one for one in left.products if one.span.start >= span.start and one.span.path == span.path),
            None,
        )
        if earlier and earlier.step and step and earlier.span.start == span.start:  # `index * rows * columns`
            products, step = products - {earlier}, applied("*", earlier.step, step)
        products |= {Product(span, left.index, step, peak, left.bits == 32)}
    starts = frozenset(
        Overhang(right.block, one, "grid" if left.index and left.index.kind == "program" else "loop")
        for one in left.roundings
        if right.size and one.parts[1].equals(right.size)
    )
    return replace(
        result,
        peak=peak,
        index=left.index,
        products=products,
        roundings=frozenset(),
        has_wide_product=result.bits == 64 and left.index is not None,
        starts=starts,
        overhangs=left.overhangs | right.overhangs,
    )
