"""CUDA graph capture: ops are recorded and not run, and any wait for the device ends it with an error."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import torch

from . import hooks
from .hooks import Function
from .ops import Step
from .state import Block

_open: list[Any] = []
_written: weakref.WeakKeyDictionary[Any, set[Block]] = weakref.WeakKeyDictionary()


def capturing() -> bool:
    """By default a wait in any thread ends a capture, so one that torch began counts for all of them."""
    return bool(_open or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()))


def recorded(step: Step) -> None:
    may_write(each.block for each in (*step.operands, *step.fresh) if each.written)


def may_write(written: Iterable[Block]) -> None:
    blocks = list(written)
    _overwrite(blocks)
    for graph in _open:
        _written.setdefault(graph, set()).update(blocks)


def replayed(graph: Any) -> None:
    _overwrite(_written.get(graph, ()))


def _overwrite(blocks: Any) -> None:
    for block in blocks:
        block.twin = block.blank = None


def _begin(original: Function, graph: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    _open.append(graph)  # Beginning runs ops of its own, on the generators' states.
    try:
        original(graph, *args, **kwargs)
    except BaseException:
        _open.remove(graph)
        raise


def _end(original: Function, graph: Any) -> None:
    __tracebackhide__ = True
    try:
        original(graph)
    finally:
        if graph in _open:
            _open.remove(graph)


def install() -> None:
    hooks.wrap(torch.cuda.CUDAGraph, "capture_begin", _begin)
    hooks.wrap(torch.cuda.CUDAGraph, "capture_end", _end)
