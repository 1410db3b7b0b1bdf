"""Which 32-bit products of a Triton kernel can pass 2^31 at a launch, and what shows it."""

from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.kernels.offsets import Product
from gpulint.analysis.domains.kernels.reader import Access, Run
from gpulint.analysis.domains.sizes.terms import Shape, Size, Stride
from gpulint.analysis.model.kernel_events import INT32_LIMIT, NarrowOffset
from gpulint.analysis.model.values import UNKNOWN
from gpulint.knowledge import table
from gpulint.source.text import Span

Evidence = tuple[str, Span, int | None]  # why a product may pass 2^31, where that shows, and how far it goes


def overflows(run: Run, forward: Span | None) -> Iterator[NarrowOffset]:
    """`forward` is where the forward pass widens its rows, if this is a backward pass that widens none."""
    for access in run.accesses:
        shape = run.arguments.get(access.address.pointer, UNKNOWN).note(Shape)
        if shape and (most := shape.extent or shape.most) and most <= INT32_LIMIT:
            continue
        for product in sorted(access.address.products, key=lambda one: one.span):
            found: Evidence | None
            if product.peak is not None:
                place = shape.span if shape else run.via[0]
                found = ("launch", place, product.peak) if product.peak >= INT32_LIMIT else None
            elif product.factor.kind == "lane":
                continue
            else:
                found = _by_size(run, access, product, shape) or _admitted(run, access, product, forward)
            if found:
                step = product.step.value if product.step else None
                yield NarrowOffset(product.span, run.kernel, product.factor.span, *found, step, via=run.via)


def widened_row(run: Run) -> Span | None:
    """Where a kernel takes care that the start of a program's row has 64 bits."""
    rows = (one for access in run.accesses for one in access.address.wide if _starts_a_row(access, one))
    return min((one.span for one in rows if one.factor.kind == "program"), default=None)


def _by_size(run: Run, access: Access, product: Product, shape: Shape | None) -> Evidence | None:
    step, kind = product.step or Size(), product.factor.kind
    if not product.is_certain or step.value == 1:
        return None
    if shape and (count := shape.extent):
        reaches = count - (step.value or 0) >= INT32_LIMIT and _is_outermost(access, product)
        return ("buffer", shape.span, count) if reaches and (kind != "loop" or step.value) else None
    sizes = (one for size in (shape and shape.sizes) or () for one in size.walk())
    if kind == "loaded" and (memory := next((one.span for one in sizes if one.kind == "memory"), None)):
        return "memory", memory, None
    if kind == "loaded" and _picks_a_matrix(run, access, product):
        return "pool", product.factor.span, None
    if kind != "program" or product.is_block:
        return None
    if vocabulary := next((one.span for one in step.factors() if one.kind == "vocabulary"), None):
        return "vocabulary", vocabulary, None
    row = max(one.value or 0 for one in step.factors())  # images and states come in small batches
    if row >= table("kernels")["limits"]["wide_row"] and _is_outermost(access, product):
        return "row", step.span or (shape.span if shape else run.via[0]), row
    label = _picks_a_class(run, access.address.pointer) if step.value is None else None
    return label and ("classes", label, None)


def _admitted(run: Run, access: Access, product: Product, forward: Span | None) -> Evidence | None:
    """What the author's own casts say of the sizes."""
    if access.address.wide:
        return None  # the part that can be large has been seen to
    is_table = any(one.address.lanes > access.address.lanes for one in run.accesses)  # a number for each row
    if product.widened_at and product.widened_at not in run.serving and not is_table:
        return "cast", product.widened_at, None
    if not product.is_certain:
        return None
    if _starts_a_row(access, product) and product.factor.kind != "loop" and not is_table:
        if twin := min(filter(None, (_twin(one, access, product) for one in run.accesses)), default=None):
            return "twin", twin, None
        if forward and product.factor.kind == "program":
            return "forward", forward, None
    is_open = product.factor.kind == "loaded" and not (product.step and product.step.value)
    return ("loaded", product.factor.span, None) if is_open else None


def _starts_a_row(access: Access, product: Product) -> bool:
    """Other lanes run along the row, so it is no table with a number or two for each."""
    is_open = product.step is not None and product.step.value is None
    return is_open and not product.is_block and bool(access.address.lanes - product.lanes)


def _twin(other: Access, access: Access, product: Product) -> Span | None:
    """Where another address has the same offset in 64 bits, and no further factor that makes it larger."""
    wide, narrow = other.address.wide, access.address.products
    if other.address.lanes != access.address.lanes or not all(
        any(_has_same_step(one, each) for each in narrow) for one in wide
    ):
        return None
    rows = (one for one in wide if one.factor == product.factor and _starts_a_row(other, one))
    return min((one.span for one in rows if _has_same_step(one, product)), default=None)


def _has_same_step(first: Product, second: Product) -> bool:
    axes = [one.step.key.axis for one in (first, second) if one.step and isinstance(one.step.key, Stride)]
    return first.step == second.step or (len(axes) == 2 and axes[0] == axes[1])


def _is_outermost(access: Access, product: Product) -> bool:
    steps = [one.step.value or 0 for one in access.address.products if one.step]
    return not access.address.wide and product.step is not None and (product.step.value or 0) >= max(steps)


def _picks_a_matrix(run: Run, access: Access, product: Product) -> bool:
    """As an expert's number or a page's does. The start of a sequence has the stride of its tokens."""
    key, address = product.step and product.step.key, access.address
    is_outermost = isinstance(key, Stride) and key.axis == 0 and not address.wide
    return (
        is_outermost and not product.lanes and len(address.lanes) > 1 and product.step not in run.lane_steps
    )


def _picks_a_class(run: Run, pointer: str) -> Span | None:
    """A cross-entropy: it takes a row's log-sum-exp, and reads the one element that a loaded label names."""
    if not {"exp", "log"} <= run.functions:
        return None
    for one in run.accesses:
        address = one.address
        is_picked = address.is_picked and not address.lanes
        if address.pointer == pointer and is_picked and not one.writes:
            return one.span
    return None
