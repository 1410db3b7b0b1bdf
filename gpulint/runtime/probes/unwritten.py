"""GPU206: fills fresh allocations with a value that data never has, and follows it when it is read.

Reading it is not yet a fault: the program may mask the result, or overwrite it. Its twin holds NaN there,
and the fault is shown when a value still differs from its twin where the program uses it.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from .. import graphs, journal, shadow, sites
from ..journal import ALONE, IF_FAILED, SUPPORT, WITHDRAWN, Mark
from ..ops import ALLOCATIONS, OVERWRITES, Operand, Step
from ..sites import Site
from ..state import block_of, thread, unwatched

# Small enough to act as zero, where the type has room for a value so unlikely.
_FILLS = {
    **dict.fromkeys((torch.float32, torch.float64, torch.bfloat16), -1.2345e-30),
    **dict.fromkeys((torch.int32, torch.int64), -0x5A5A5A5A),
    torch.float16: -61472.0,
}
_SECOND_FILL = 7919
_LARGEST = 1 << 28  # bytes; filling a huge reserve would make the system find memory for all of it
_shown: set[Site] = set()
_masked: set[Site] = set()
journal.before_each_test(_shown.clear, _masked.clear)


class Allocation:
    def __init__(self, stack: tuple[Site, ...], dtype: Any) -> None:
        self.stack, self.dtype = stack, dtype
        self.fill = _SECOND_FILL if journal.settings.variant == "refilled" else _FILLS[dtype]
        self.first_read: Site | None = None

    def _observe(self, evidence: str, weight: str, last: Mark = (None, "")) -> None:
        marks = [(self.stack[0], "not initialised"), (self.first_read, "read before it is written"), last]
        journal.observe("GPU206", marks, evidence, weight, (*sites.stack(), *self.stack))

    def judge(self, step: Step, pairs: list[tuple[Any, Any]], rehearsal: Any) -> Allocation | None:
        """The cause for the results' twins, or None if they need none."""
        differs = not all(shadow.same(real, other) for real, other in pairs)
        if differs and rehearsal.computed and self.first_read is None:
            self.first_read = step.where.site
            if self.stack[0] not in _masked | _shown and journal.count("garbage", self.stack[0]) == 1:
                evidence = f"the result of {step.title} depends on memory that was never written"
                self._observe(evidence, ALONE if self._was_meant_to_hold_data(step) else SUPPORT)
        elif not differs:
            self.harmless()
        return self if differs else None

    def _was_meant_to_hold_data(self, step: Step) -> bool:
        """A warm-up may well run on an empty tensor, and throw the result away."""
        if self.stack[0].code.co_name == "__init__":
            return True
        raw = [each for each in step.operands if each.block.blank is self]
        return any(
            each.written or each.tensor.requires_grad or not _is_fill(_whole(each.tensor), self).all()
            for each in raw
        )

    def harmless(self) -> None:
        if self.first_read and self.stack[0] not in _masked | _shown:
            _masked.add(self.stack[0])
            self._observe("", WITHDRAWN)

    def changed_value(self, step: Step, _value: Any) -> None:
        self.used("used to decide a shape" if step.fresh else "read by the host")

    def used(self, how: str) -> None:
        if self.stack[0] not in _shown:
            _shown.add(self.stack[0])
            evidence = f"a value that depends on memory that was never written was {how}"
            self._observe(evidence, ALONE, (sites.locate().site, "the result is used here"))


def _whole(tensor: Any) -> Any:
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def _is_fill(tensor: Any, allocation: Allocation) -> Any:
    return tensor == torch.tensor(allocation.fill, dtype=allocation.dtype)


def _holds_fill(tensor: Any, allocation: Allocation) -> bool:
    return tensor.dtype == allocation.dtype and bool(_is_fill(tensor, allocation).any())


def _only_copies(step: Step) -> bool:
    same_type = step.kwargs.get("dtype") in (None, step.operands[0].tensor.dtype)
    return step.op.name in ("_to_copy", "clone") and same_type


def is_read(step: Step, operand: Operand) -> bool:
    """Whether the op gets any of the fill."""
    tensor, allocation = operand.tensor, operand.block.blank
    if _only_copies(step):
        return False
    if not _holds_fill(tensor, allocation):
        if tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes():
            operand.block.blank = None
        return False
    if operand.name in ("index", "indices", "target") and journal.count("index", allocation.stack[0]) == 1:
        allocation.first_read = step.where.site  # The op is about to raise.
        allocation._observe(f"{step.title} got indices that were never written", IF_FAILED)
    return True


def poison(storage: Any, allocation: Allocation) -> None:
    values = torch.empty(0, dtype=allocation.dtype, device=storage.device).set_(storage)
    values.masked_fill_(_is_fill(values, allocation), math.nan if values.is_floating_point() else 0)


def after(step: Step) -> None:
    if step.op.name in ALLOCATIONS:
        # Torch's own code allocates and fills all the time, and is not what is being checked.
        asked = step.call is None or step.call.name in ALLOCATIONS or step.call.name == "new"
        if asked and (step.where.direct or thread.emptying):
            for each in step.fresh:
                fill(each.tensor)
    elif step.operands and (block := step.operands[0].block).blank:
        tensor = step.operands[0].tensor
        if _only_copies(step):
            for each in step.fresh:
                each.block.blank = block.blank
        elif step.op.name in OVERWRITES and tensor.nbytes == tensor.untyped_storage().nbytes():
            block.blank = None


def fill(tensor: Any) -> None:
    plain = tensor.dtype in _FILLS and tensor.layout == torch.strided and not tensor.is_nested
    if plain and 0 < tensor.nbytes <= _LARGEST:
        block_of(tensor).blank = allocation = Allocation(sites.stack(), tensor.dtype)
        _whole(tensor).fill_(allocation.fill)
        if tensor.is_cuda:  # The fill is ours, and must not race with the program's first write.
            torch.cuda.current_stream(tensor.device).synchronize()


def read(tensor: Any, how: str) -> None:
    """The program uses all of a tensor's values, in a way that the dispatcher does not see."""
    twin = shadow.twin_of(tensor, Allocation)
    allocation = block_of(tensor).blank if isinstance(tensor, torch.Tensor) else None
    if not (twin or allocation) or graphs.capturing():
        return
    with unwatched():
        if twin and shadow.same(tensor, shadow.view(twin.storage, tensor)):
            twin.cause.harmless()
        elif twin:
            twin.cause.used(how)
        elif allocation and _holds_fill(tensor, allocation):
            allocation.used(how)


def exported(tensor: Any) -> None:
    """NumPy may be about to fill a raw buffer, but a computed one is there to be read."""
    twin = shadow.twin_of(tensor, Allocation)
    if twin and twin.computed:
        read(tensor, "handed to NumPy")
    elif twin:
        block_of(tensor).twin = None
