"""Whether a call may take the fast path, and how it then runs."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _len_torch_dispatch_stack,
    _pop_torch_dispatch_stack,
    _push_on_torch_dispatch_stack,
)

from ... import hooks, journal, timeline
from ...hooks import Function
from ...probes import devices
from ...state import Block, thread

TENSORS = frozenset((torch.Tensor, torch.nn.Parameter))
_SIMPLE = frozenset(
    (int, float, bool, str, type(None), type(...), torch.dtype, torch.Size, torch.memory_format)
)
SEQUENCES = frozenset((tuple, list))
_LONGEST = 256  # arguments and their items

_suspended = 0


def is_allowed() -> bool:
    """`--verify` needs to know what each op did at a flagged line."""
    settings = journal.settings
    return not (settings.flagged or settings.synthesised or settings.variant)


def plain_operands(args: Any, kwargs: Any) -> tuple[list[Any], list[Block]] | None:
    """A call's tensors and their blocks, if all are plain and on one device, and nothing else is odd."""
    if timeline.concurrent or devices.dropped or _suspended:
        return None
    if _is_any_autocast_enabled() or _are_functorch_transforms_active():
        return None
    values = [*args, *kwargs.values()] if kwargs else [*args]
    tensors: list[Any] = []
    blocks: list[Block] = []
    for value in values:
        kind = type(value)
        if kind in TENSORS:
            try:
                block = value.untyped_storage()._gpulint
            except (AttributeError, RuntimeError):
                return None
            if block.twin or block.blank or value.is_nested or (blocks and block.device != blocks[0].device):
                return None
            tensors.append(value)
            blocks.append(block)
        elif kind in _SIMPLE:
            pass
        elif kind in SEQUENCES and len(values) + len(value) < _LONGEST:
            values += value
        elif kind is slice:
            values += value.start, value.stop, value.step
        else:
            return None
    return tensors, blocks


def run_unwatched(func: Function, args: Any, kwargs: Any) -> Any:
    """Another dispatch mode, above ours or below, must see the ops."""
    __tracebackhide__ = True
    if (modes := _len_torch_dispatch_stack()) != 1:
        return NotImplemented if modes or thread.paused_mode is None else func(*args, **kwargs or {})
    mode = _pop_torch_dispatch_stack(None)
    try:
        if not hasattr(mode, "is_gpulints"):
            return NotImplemented
        return func(*args, **kwargs) if kwargs else func(*args)
    finally:
        _push_on_torch_dispatch_stack(mode)


def _suspend(change: int, function: Function, *args: Any, **kwargs: Any) -> Any:
    global _suspended
    result = function(*args, **kwargs)
    _suspended += change
    return result


def install() -> None:
    """Hooks on saved tensors, and forward-mode AD, hand the program tensors from the middle of a call."""
    for owner, begin, end in (
        (torch._C._autograd, "_push_saved_tensors_default_hooks", "_pop_saved_tensors_default_hooks"),
        (torch._C, "_enter_dual_level", "_exit_dual_level"),
    ):
        hooks.wrap(owner, begin, functools.partial(_suspend, 1))
        hooks.wrap(owner, end, functools.partial(_suspend, -1))
