"""Runs an op a second time on its operands' twins, so that one run shows what a suspect difference does.

For unwritten memory the twin holds NaN. For TF32 it holds the result in full float32.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from .. import journal, shadow
from ..backend import Backend
from ..ops import OVERWRITES, PLACEMENTS, Operand, Step, names
from ..shadow import Twin
from ..state import Block, block_of, tensors_in, thread
from . import tf32, unwritten

_MOVES = (
    OVERWRITES
    | PLACEMENTS
    | names("_to_copy clone cat stack index index_select gather embedding repeat roll flip constant_pad_nd")
    | names("where masked_fill index_put scatter index_copy tril triu tril_ triu_ slice_scatter")
)
# Beside the random ops, their kernels assert that floats are in range.
_CHECK_FLOATS = names("binary_cross_entropy _assert_async")
# Twins may take this many elements of work, and then a tenth as many as the program itself.
_ALLOWANCE = 60_000_000
_SHARE = 0.1
_ALLOWANCE_OF_A_TEST = 4_000_000
_allowance = _credit = float(_ALLOWANCE)


def _renew() -> None:
    global _allowance, _credit
    _allowance = _credit = _ALLOWANCE_OF_A_TEST


journal.before_each_test(_renew)


class Rehearsal(NamedTuple):
    cause: Any
    computed: bool
    written: dict[Block, Any]  # the twin storage of each operand that the op writes
    result: Any
    args: Any
    seeded: bool


def rehearse(step: Step, switch: str | None, backend: Backend) -> Rehearsal | None:
    """Runs before the real op, which may overwrite its operands."""
    global _credit
    size = max((each.tensor.numel() for each in step.operands), default=0)
    _credit = min(_credit + _SHARE * size, _allowance)
    if not switch and not any(each.block.twin or each.block.blank for each in step.operands):
        return None
    cause = _cause(step, switch) if _can_repeat(step) else None
    rehearsal = None
    if cause is not None:
        _credit -= size
        try:
            rehearsal = _run(step, cause, switch, backend)
        except (RuntimeError, IndexError):
            rehearsal = None  # The real op may fail in the same way, and that is for the program to see.
    if rehearsal is None:
        for each in step.operands:
            if each.written or not step.op.builtin:
                each.block.twin = None
    return rehearsal


def _can_repeat(step: Step) -> bool:
    plain = all(each.tensor.layout == torch.strided and not each.tensor.is_nested for each in step.operands)
    seeded = step.kwargs.get("generator") is not None
    return plain and step.op.builtin and not thread.in_backward and not seeded and _credit > 0


def _cause(step: Step, switch: str | None) -> Any:
    causes = []
    for each in step.operands:
        if each.block.blank and each.read and unwritten.is_read(step, each):
            return each.block.blank
        if each.block.twin and (each.read or each.written) and not _is_replaced(step, each):
            causes.append(each.block.twin.cause)
    for cause in causes:
        if isinstance(cause, unwritten.Allocation):
            return cause
    # A chain of twins that is cut short shows nothing, so start one only with credit to spare.
    if switch and (causes or _credit > _allowance / 2):
        return tf32.Rounding.of(step, causes)
    return tf32.Rounding.merged(causes) if causes else None


def _is_replaced(step: Step, operand: Operand) -> bool:
    tensor = operand.tensor
    whole = tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()
    return whole and not operand.read and step.op.name not in PLACEMENTS


def _run(step: Step, cause: Any, switch: str | None, backend: Backend) -> Rehearsal:
    global _credit
    storages: dict[Block, Any] = {}
    computed = step.op.name not in _MOVES
    for each in step.operands:
        twin = shadow.twin_of(each.tensor, type(cause))
        computed = computed or bool(twin and twin.computed)
        poisoned = each.block.blank and isinstance(cause, unwritten.Allocation)
        if each.block in storages:
            continue
        if twin:
            storages[each.block] = twin.storage
        elif poisoned or each.written or each.name.startswith("running_"):
            # Batch norm updates its running statistics without its schema saying so.
            storages[each.block] = each.tensor.untyped_storage().clone()
            _credit -= storages[each.block].nbytes() / each.tensor.element_size()
            if poisoned:
                unwritten.poison(storages[each.block], each.block.blank)

    def swap(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [swap(item) for item in value]
        if isinstance(value, torch.Tensor) and block_of(value) in storages:
            return shadow.view(storages[block_of(value)], value)
        return value

    other = copy.copy(step)
    other.args, other.kwargs = swap(step.args), {name: swap(value) for name, value in step.kwargs.items()}
    other.kwargs.pop("non_blocking", None)
    seeded = bool(switch) and isinstance(cause, tf32.Rounding)
    if _may_assert(step, storages):
        _try_on_host(other)
    with _same_random_numbers(step):
        if switch and seeded:
            result = backend.run_exactly(other.func, other.args, other.kwargs, switch)
        else:
            result = backend.run(other, switch)
    written = {each.block: storages[each.block] for each in step.operands if each.written}
    return Rehearsal(cause, computed, written, result, other.args, seeded)


def _may_assert(step: Step, storages: dict[Block, Any]) -> bool:
    """Whether a twin's NaN, or an index made from one, could fail an assertion in a real kernel."""
    swapped = [each.tensor for each in step.operands if each.block in storages and each.read]
    if not any(each.tensor.is_cuda for each in step.operands) or not swapped:
        return False
    indexes = torch.Tag.pointwise not in step.func.tags and not all(map(torch.is_floating_point, swapped))
    return step.op.random or step.op.name in _CHECK_FLOATS or indexes


def _try_on_host(step: Step) -> None:
    """There a bad value raises. On the GPU it would make every later CUDA call of the program fail."""
    given = step.args, {name: value for name, value in step.kwargs.items() if name != "device"}
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to("cpu", copy=True), given)
    with _same_random_numbers(step):
        step.func(*args, **kwargs)


@contextmanager
def _same_random_numbers(step: Step) -> Iterator[None]:
    if not step.op.random:
        yield
        return
    real_gpus = {each.tensor.device.index for each in step.operands if each.tensor.is_cuda}
    state, gpu_states = torch.get_rng_state(), {gpu: torch.cuda.get_rng_state(gpu) for gpu in real_gpus}
    try:
        yield
    finally:
        torch.set_rng_state(state)
        for gpu, gpu_state in gpu_states.items():
            torch.cuda.set_rng_state(gpu_state, gpu)


def compare(step: Step, rehearsal: Rehearsal, result: Any) -> None:
    """Gives the op's results their twins, and lets the cause judge what it sees."""
    fresh = {each.block for each in step.fresh}
    pairs = [
        (real, other)
        for real, other in zip(tensors_in(result), tensors_in(rehearsal.result), strict=False)
        if block_of(real) in fresh and real.layout == torch.strided and not real.is_nested
    ]
    if isinstance(result, (bool, int, float)):
        if result != rehearsal.result and (result == result or rehearsal.result == rehearsal.result):
            rehearsal.cause.changed_value(step, result)
        return
    if any(real.shape != other.shape for real, other in pairs):
        rehearsal.cause.changed_value(step, None)
        return
    pairs = [(real, other) for real, other in pairs if real.stride() == other.stride()]
    for each in step.operands:
        if (
            each.written
            and each.tensor.numel() * each.tensor.element_size() <= rehearsal.written[each.block].nbytes()
        ):
            pairs.append((each.tensor, shadow.view(rehearsal.written[each.block], each.tensor)))
    cause = rehearsal.cause.judge(step, pairs, rehearsal)
    for real, other in pairs:
        block = block_of(real)
        # An op that leaves its part of a storage the same says nothing about the rest.
        partial = (
            block in rehearsal.written
            and real.numel() * real.element_size() < other.untyped_storage().nbytes()
        )
        if cause is not None or (partial and block.twin):
            block.twin = Twin(other.untyped_storage(), cause or rehearsal.cause, rehearsal.computed)
            block.blank = None if isinstance(block.twin.cause, unwritten.Allocation) else block.blank
        else:
            block.twin = None
