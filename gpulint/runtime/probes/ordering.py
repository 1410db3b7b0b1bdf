"""GPU202 to GPU204: two uses of the same bytes, one of them a write, with nothing to order them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch

from .. import journal, sites, timeline
from ..backend import Backend
from ..journal import ALONE, SUPPORT, Mark
from ..ops import ALLOCATIONS, COPIES, COPY_OPERANDS, INDEXED_WRITES, SELECTIVE, Operand, Step
from ..sites import Site, Where
from ..state import HOST, Block, block_of, thread, unwatched

ANY_STREAM = -1
_REMEMBERED = 24
_LARGEST_MAP = 1 << 26


class Extent(NamedTuple):
    """The bytes of a storage that a view covers."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in units of `step` bytes
    item: int
    step: int

    @property
    def end(self) -> int:
        return (
            self.start
            + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=False)) * self.step
            + self.item
        )


class Transfer:
    """A collective or a send in flight. It takes the place of a stream."""

    done = False

    def __init__(self, name: str, device: int) -> None:
        self.name, self.device = name, device


class Use(NamedTuple):
    by: Any  # a stream's number, a Transfer, or None for the host
    written: bool
    extent: Extent
    exact: bool  # it touches all of its extent


class _Loan:
    """A block's uses on other streams than its own. It is dropped when the block is freed."""

    def __init__(self, block: Block, size: int) -> None:
        self.stream, self.made, self.size = block.stream, block.made, size
        self.uses: dict[int, tuple[int, Site | None]] = {}
        self.recorded: set[int] = set()
        self.freed = _freed

    def __del__(self) -> None:
        for stream, (tick, site) in self.uses.items():
            if stream not in self.recorded and ANY_STREAM not in self.recorded:
                self.freed.append(_Freed(self.stream, self.size, self.made, stream, tick, site))
        del self.freed[:-_REMEMBERED]


class _Freed(NamedTuple):
    stream: int | None
    size: int
    made: Site | None
    used_on: int
    tick: int
    site: Site | None


_freed: list[_Freed] = []
journal.before_each_test(_freed.clear, lambda: timeline.host_waits(timeline.latest))


def extent_of(tensor: Any) -> Extent | None:
    if tensor.layout != torch.strided or tensor.is_nested or not tensor.numel():
        return None
    item = tensor.element_size()
    return Extent(tensor.storage_offset() * item, tensor.shape, tensor.stride(), item, item)


def _overlap(first: Extent, second: Extent) -> bool:
    start, end = min(first.start, second.start), max(first.end, second.end)
    if first.end <= second.start or second.end <= first.start:
        return False
    if first == second or end - start > _LARGEST_MAP:
        return first.start == second.start
    with unwatched():  # Columns of one matrix interleave, and share nothing.
        taken = torch.zeros(end - start, dtype=torch.bool, device="cpu")
        views = [
            taken.as_strided(
                (*each.shape, each.item), (*(s * each.step for s in each.strides), 1), each.start - start
            )
            for each in (first, second)
        ]
        views[0].fill_(True)
        return bool(views[1].any())


def _catch_up(block: Block) -> None:
    """Spells out the uses that the fast path only noted, now that something may race with them."""
    whole = Extent(0, (block.size,), (1,), 1, 1)
    read = Extent(*block.part_read) if block.part_read else whole
    for noted, written, extent in ((block.last_write, True, whole), (block.last_read, False, read)):
        if noted and 0 not in extent.shape:
            block.accesses = {Use(noted[0], written, extent, True): noted[1:], **(block.accesses or {})}
    block.last_read = block.last_write = None


def check(block: Block, use: Use, site: Site | None) -> None:
    if block.last_write or block.last_read:
        _catch_up(block)
    for earlier, (tick, earlier_site) in list((block.accesses or {}).items()):
        if earlier.by == use.by or not (earlier.written or use.written):
            continue
        in_flight = isinstance(earlier.by, Transfer)
        if earlier.by.done if in_flight else timeline.finished(earlier.by, tick, use.by):
            continue
        if site and earlier_site and _overlap(earlier.extent, use.extent):
            _report(block, earlier, earlier_site, use, site)


def _report(block: Block, earlier: Use, earlier_site: Site, use: Use, site: Site) -> None:
    if journal.count("race", earlier_site, site) > 1:
        return
    did, doing = "wrote" if use.written else "read", "writing" if earlier.written else "reading"
    if isinstance(earlier.by, Transfer):
        code, evidence = "GPU204", f"the program {did} a buffer that `{earlier.by.name}` may still be {doing}"
    elif use.by is None:
        code, evidence = "GPU203", f"the host {did} memory that a queued copy may still be {doing}"
    else:
        code, evidence = "GPU202", f"one stream {did} memory that another may still be {doing}"
    marks: list[Mark] = [(site, f"{did} it with no wait"), (earlier_site, f"may still be {doing} it")]
    marks.append((block.made, "made here"))
    weight = ALONE if earlier.exact and use.exact else SUPPORT
    journal.observe(code, marks, f"{evidence}: no wait orders the two", weight, sites.stack())


def remember(block: Block, use: Use, site: Site | None) -> None:
    if block.accesses is None:
        block.accesses = {}
    block.accesses.pop(use, None)
    block.accesses[use] = timeline.tick, site
    if len(block.accesses) > _REMEMBERED:
        block.accesses.pop(next(iter(block.accesses)), None)


def _use(step: Step, operand: Operand, by: int | None) -> Use | None:
    extent = extent_of(operand.tensor) if operand.read or operand.written else None
    exact = not (step.op.name in SELECTIVE and operand is step.operands[0])
    return Use(by, operand.written, extent, exact) if extent else None


def waits(step: Step, backend: Backend) -> bool:
    """Whether the host waits for this op, and so for all that is before it on its stream."""
    if step.op.name in COPIES:
        on_host = [each for each in (*step.operands, *step.fresh) if each.block.device == HOST]
        if not on_host or not step.argument("non_blocking"):
            return bool(on_host)
        return step.device == HOST and not backend.is_pinned(on_host[0].tensor)
    if step.op.name == "repeat_interleave":
        return step.argument("output_size") is None
    if step.op.name == "normal":  # It checks that no deviation is negative.
        return any(each.name == "std" for each in step.operands)
    if step.is_masked_fill:
        return False
    copied = step.operands[1:] if step.op.name in COPY_OPERANDS else []
    if step.op.name in INDEXED_WRITES:
        copied = step.operands[-1:]
    if any((each.block.device < 0) != (step.device < 0) for each in copied):
        return not step.argument("non_blocking")
    indices = [each for each in step.operands if each.name == "indices"] if step.op.name in SELECTIVE else ()
    return step.op.waits or any(
        (each.block.device == HOST) != (each.tensor.dtype == torch.bool) for each in indices
    )


def after(step: Step, backend: Backend) -> None:
    site = step.where.site
    if step.op.namespace == "c10d":
        return
    if not step.on_gpu:
        for each in step.operands:
            if each.block.accesses and (use := _use(step, each, None)):
                check(each.block, use, site)
        return
    stream = backend.current_stream(step.gpu)
    # A copy between two GPUs is ordered, both ways, with the current stream of each.
    gpus = {each.block.device for each in step.operands if each.block.device >= 0} - {step.gpu}
    peers = [backend.current_stream(gpu) for gpu in gpus]
    for peer in peers:
        timeline.stream_waits(stream, timeline.snapshot(peer))
    if thread.in_backward:  # Autograd adds the waits that its own ops need.
        timeline.stream_waits(stream, timeline.latest)
    for each in step.fresh:
        each.block.stream, each.block.made = stream, site
        if _freed and each.block.device >= 0 and each.tensor.layout == torch.strided:
            _check_reuse(stream, each.tensor.numel() * each.tensor.element_size(), site)
    if step.op.name in ALLOCATIONS:
        return
    copy = step.op.name in COPIES
    step.blocks = waits(step, backend)
    if not (copy and step.blocks):
        timeline.launch(stream, kernel=not copy)
    for peer in peers:
        timeline.stream_waits(peer, timeline.snapshot(stream))
    for each in (*step.operands, *step.fresh):
        queued = each.block.device != HOST or (copy and backend.is_pinned(each.tensor))
        if use := _use(step, each, stream if queued else None):
            _touch(each, use, site)
    if step.blocks:
        timeline.host_waits(timeline.snapshot(stream))


def _touch(operand: Operand, use: Use, site: Site | None) -> None:
    block = operand.block
    if block.device == HOST and use.by is not None:
        timeline.concurrent = True
    if timeline.concurrent or block.device == HOST:
        check(block, use, site)
    if use.by is None:
        return
    remember(block, use, site)
    if block.device >= 0 and block.stream not in (None, use.by) and not thread.in_backward:
        block.loan = block.loan or _Loan(block, 0)
        block.loan.size = operand.tensor.untyped_storage().nbytes()
        block.loan.uses[use.by] = timeline.tick, site


def recorded(block: Block, stream: int) -> None:
    block.loan = block.loan or _Loan(block, 0)
    block.loan.recorded.add(stream)


def resized(storage: Any, old_size: int, backend: Backend) -> None:
    """A storage that changes its size gives its block back to the allocator, and takes another."""
    block: Block | None = getattr(storage, "_gpulint", None)
    if block is None or block.device < 0 or storage.nbytes() == old_size:
        return
    block.loan = block.accesses = block.last_read = block.last_write = None
    block.stream, block.size = backend.current_stream(block.device), storage.nbytes()
    _check_reuse(block.stream, block.size, sites.locate().site)


def _check_reuse(stream: int, size: int, site: Site | None) -> None:
    """The caching allocator may hand out at once a block that was freed on the same stream."""
    for freed in list(_freed):
        finished = timeline.finished(freed.used_on, freed.tick, freed.stream)
        reused = freed.stream == stream and 0 < size <= freed.size
        if (finished or reused) and freed in _freed:
            _freed.remove(freed)
        if reused and not finished and journal.count("reuse", freed.site, freed.made) == 1:
            evidence = (
                "a tensor was freed, without `record_stream`, while another stream may still be using it, "
                "and its own stream then allocated a block that fits in its place"
            )
            marks = [(freed.site, "used on another stream"), (freed.made, "made here")]
            journal.observe(
                "GPU202", [*marks, (site, "may get the same memory")], evidence, ALONE, sites.stack()
            )


def aliased(tensor: Any, site: Site | None) -> None:
    """NumPy has been given pinned memory. If a download into it is never waited for, any use is a fault."""
    for use, (tick, copied_at) in list((block_of(tensor).accesses or {}).items()):
        extent = extent_of(tensor)
        pending = use.written and isinstance(use.by, int) and not timeline.finished(use.by, tick, None)
        if pending and extent and _overlap(use.extent, extent) and journal.count("aliased", site) == 1:
            marks = [(site, "handed to NumPy with no wait"), (copied_at, "may still be writing it")]
            journal.defer(functools.partial(_report_if_never_finished, use.by, tick, marks))


def _report_if_never_finished(stream: int, tick: int, marks: list[Mark]) -> None:
    if not timeline.finished(stream, tick, None):
        evidence = "NumPy got the target of a queued copy, and the program never waited for that copy"
        journal.observe("GPU203", marks, evidence, ALONE)


def host_read(tensor: Any, where: Where, backend: Backend) -> None:
    """A read that the dispatcher does not see. For a GPU tensor it is a blocking copy."""
    block = block_of(tensor)
    stream = backend.current_stream(block.device) if block.device >= 0 else None
    if (block.accesses or block.last_write) and (extent := extent_of(tensor)):
        check(block, Use(stream, False, extent, True), where.site)
    if stream is not None:
        timeline.host_waits(timeline.snapshot(stream))
