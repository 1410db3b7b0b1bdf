"""Which accesses of a Triton kernel have lanes past the end at a launch, and what shows that they do."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from gpulint.analysis.domains.kernels.offsets import Overhang, Product
from gpulint.analysis.domains.kernels.reader import Access, Run
from gpulint.analysis.domains.sizes.terms import Shape, Size, Stride, outer_kind, size_of, sizes_of
from gpulint.analysis.model.kernel_events import UnguardedAccess
from gpulint.analysis.model.values import Value


class Checks(NamedTuple):
    """What the code before a launch has done about its sizes."""

    keys: frozenset[Hashable] = frozenset()  # of those that it has tested or divided
    divisors: frozenset[Size] = frozenset()
    widths: frozenset[Hashable] = frozenset()  # the keys of those that equal a tensor's inner size
    minds_limit: bool = False  # it has compared something with 2^31


def overhangs(run: Run, checked: Checks) -> Iterator[UnguardedAccess]:
    for access in () if run.asserts else run.accesses:
        tensor = run.arguments.get(access.address.pointer)
        if access.is_chosen or tensor is None or has_room(tensor) or _has_rounded_rows(access):
            continue
        for one in sorted(_ends(run, access), key=lambda one: (one.block, one.axis)):
            if _may_bound(run, access, one) or not _can_overhang(one, checked):
                continue
            masked = [each for each in run.accesses if one in _ends(run, each) and _may_bound(run, each, one)]
            if not any(_is_alternative(access, each) for each in masked) and (
                reason := _reason(run, checked, access, one, masked)
            ):
                yield UnguardedAccess(
                    access.span,
                    run.kernel,
                    access.writes,
                    one.kind,
                    one.rounding.span or run.via[0],
                    reason if _is_plain(run, checked, access, one, masked) else "unknown",
                    masked[0].span if masked else None,
                    one.rounding.parts[0].value,
                    one.width.value,
                    is_masked=access.mask is not None,
                    via=run.via,
                )


def _ends(run: Run, access: Access) -> frozenset[Overhang]:
    """With those of a row that one block spans, however the launch came by that block."""
    address = access.address
    blocks = address.plain & run.limits.keys() - {one.block for one in address.overhangs}
    limits = {block: run.limits[block] for block in blocks}
    return address.overhangs | {
        Overhang(block, Size(None, "<", parts, span=parts[1].span), "row") for block, parts in limits.items()
    }


def _reason(run: Run, checked: Checks, access: Access, overhang: Overhang, masked: list[Access]) -> str:
    size = overhang.rounding.parts[0]
    if overhang.kind == "row":
        offsets = access.address.lanes, access.address.axes
        is_alike = any((one.address.lanes, one.address.axes) == offsets for one in masked)
        is_whole = any(one.step and one.step.equals(overhang.width) for one in _products(access))
        return "" if is_whole or not is_alike else "admitted" if size.value is None else "size"
    if run.is_pruned and overhang.block in run.tuned:
        return "" if overhang.kind == "loop" else "width"
    if size.value is not None:
        return "size"
    if _is_count(run, checked, size) and (masked or overhang.kind != "loop"):
        return "count"
    # A width is chosen to be a multiple of any usual block, but not to be a power of two.
    matters = overhang.kind == "block" or access.writes
    is_width = any(isinstance(one.key, tuple) for one in size.walk())
    matters |= (
        not is_width and "dot" not in run.functions and any(_counts_rows(one, overhang) for one in masked)
    )
    if any(matters or one.address.pointer == access.address.pointer for one in masked):
        return "admitted"
    return {"block": "rounded", "grid": "width"}.get(overhang.kind, "")


def _is_plain(run: Run, checked: Checks, access: Access, overhang: Overhang, masked: list[Access]) -> bool:
    """Whether nothing that is not known stands between the launch's size and the access."""
    for gate in access.gates:  # one that only picks programs along other axes leaves the last block in
        if not (gate.index and gate.index.kind == "program") or overhang.axis in gate.axes:
            return False
    if overhang.kind in ("grid", "loop") and access.address.is_picked:
        return False  # a part that starts at a loaded place has a length of its own
    # One axis of the grid may count the blocks of several sizes, and any of them may be this one's.
    rivals = [one for one in access.address.overhangs if one._replace(rounding=overhang.rounding) == overhang]
    reasons = {_can_overhang(one, checked) and _reason(run, checked, access, one, masked) for one in rivals}
    return len(reasons) < 2 and not _is_longer(run.arguments[access.address.pointer], overhang)


def _is_longer(tensor: Value, overhang: Overhang) -> bool:
    """Whether it was made with more than the size: with a margin, or as a buffer of whole blocks."""
    size, block, sides = overhang.rounding.parts[0], overhang.width.value, sizes_of(tensor) or ()
    if any(one.equals(size) for one in sides):
        return False
    if any(one.sign in ("+", "max") and any(map(size.equals, one.walk())) for one in sides):
        return True
    fixed = [one.value for one in sides if one.value]
    is_comparable = size.value is not None or len(fixed) == len(sides)
    return is_comparable and any(block and one % block == 0 and one > (size.value or 0) for one in fixed)


def _is_count(run: Run, checked: Checks, size: Size) -> bool:
    """Whether the data decide it, as they do a batch or a length, and no choice of the model's does."""
    rows = [sizes[-1] for one in run.arguments.values() if len(sizes := sizes_of(one) or ()) > 1]
    widths = checked.widths | {one.key for row in rows for one in row.walk()}
    strides = [key for one in run.arguments.values() if isinstance(key := size_of(one).key, Stride)]
    for leaf in size.walk():
        later = [one.axis for one in strides if leaf.key in [(one.tensor, axis) for axis in range(one.axis)]]
        kind = leaf.kind or (outer_kind(max(later) + 1) if later else "")
        if kind in ("length", "vocabulary") or (kind == "count" and leaf.key not in widths):
            return True
    return False


def _counts_rows(access: Access, overhang: Overhang) -> bool:
    """Whether its lanes alone have a stride, and others run along each row."""
    strided = frozenset[str]().union(*(one.lanes for one in _products(access)))
    return {overhang.block} == strided != access.address.lanes


def _may_bound(run: Run, access: Access, overhang: Overhang) -> bool:
    mask = access.mask
    if mask is None or not mask.is_mask:
        return mask is not None
    if not mask.lanes:
        return overhang.axis in mask.axes  # it may leave out the last block
    limit = run.limits.get(overhang.block) if overhang.kind == "grid" and not mask.axes else None
    if limit and limit[0].equals(overhang.rounding.parts[0]):
        return False  # it leaves out where the block begins
    # Both sides of a square tile have the one block.
    sides = {one.axis for one in access.address.overhangs if one.block == overhang.block and one.axis >= 0}
    is_other_side = overhang.axis in sides - mask.axes and not sides.isdisjoint(mask.axes)
    return overhang.block in mask.lanes and not is_other_side


def _is_alternative(access: Access, masked: Access) -> bool:
    """A flag picks between the two, as a heuristic does for sizes that divide."""
    is_apart = bool(access.arms - masked.arms) and bool(masked.arms - access.arms)
    return is_apart and access.address.pointer == masked.address.pointer and access.writes == masked.writes


def _can_overhang(overhang: Overhang, checked: Checks) -> bool:
    size, block = overhang.rounding.parts[0], overhang.width
    if size.value == 0 or block.value == 1:
        return False
    if overhang.kind == "row" and block.value and (size.value or 0) >= block.value:
        return False
    if block.value and any(one.value and one.value % block.value == 0 for one in (size, *size.factors())):
        return False
    if size.value is not None and block.value:
        return True
    if any(one.equals(block) or _is_rounding(one) for one in size.walk()):
        return False
    if size.value is not None and size.value % 16 == 0:
        return False  # the block is tuned, and may well divide it
    if any(one.equals(block) or (one.value or 1) % (block.value or 16) == 0 for one in checked.divisors):
        return False
    return checked.keys.isdisjoint(leaf.key for leaf in size.walk())


def has_room(tensor: Value) -> bool:
    """Whether it was padded, or made with a size that is rounded up."""
    shape = tensor.note(Shape)
    if shape is None or shape.sizes is None:
        return shape is not None
    return any(_is_rounding(one) for size in shape.sizes for one in size.walk())


def _has_rounded_rows(access: Access) -> bool:
    steps = (one.step for one in _products(access) if not one.is_block)
    return any(_is_rounding(one) for step in steps if step for one in step.factors())


def _products(access: Access) -> frozenset[Product]:
    return access.address.products | access.address.wide


def _is_rounding(size: Size) -> bool:
    return size.sign in ("cdiv", "pow2", "%")
