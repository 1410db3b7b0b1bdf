"""GPU207: the `cu_seqlens` of variable-length attention, checked before the kernel gets them."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch

from .. import graphs, hooks, journal, sites
from ..hooks import Function
from ..journal import ALONE, SUPPORT
from ..ops import OFFSETS, Step
from ..state import HOST, block_of, unwatched

_LIBRARIES = (
    "flash_attn",
    "flash_attn.flash_attn_interface",
    "flash_attn_interface",
    "torch.nn.attention.varlen",
)


def _problem(offsets: Any, rows: int | None) -> tuple[str, str] | None:
    if block_of(offsets).device == HOST:
        return "is on the CPU", ALONE
    if offsets.dtype != torch.int32:
        return f"is {offsets.dtype}, not int32", ALONE
    with unwatched():
        values = offsets.flatten().tolist()
    shown = str(values) if len(values) <= 6 else f"[{values[0]}, {values[1]}, ..., {values[-1]}]"
    if len(values) < 2:
        return None
    if values[0] == values[-1] and rows != 0:
        return f"is {shown}: every sequence is empty, so the output is never written", ALONE
    if values[0] != 0 or values != sorted(values):
        return f"is {shown}, which is not cumulative from 0", ALONE
    if rows is not None and values[-1] != rows:
        # Rows past the last offset may be padding that the program ignores.
        return f"is {shown}, but there are {rows} rows", ALONE if values[-1] > rows else SUPPORT
    return None


def _check(given: dict[str, Any]) -> None:
    site = sites.locate().site
    first = next(iter(given.values()), None)
    for name, value in given.items():
        if not name.startswith(OFFSETS) or not isinstance(value, torch.Tensor) or not value.numel():
            continue
        rows = len(first) if isinstance(first, torch.Tensor) and not name.endswith("k") else None
        problem = _problem(value, rows)
        if problem is None:
            journal.reached(site, "offsets", f"`{name}` was int32, on the GPU and cumulative from 0")
        elif journal.count("offsets", site, name) == 1:
            marks = [(block_of(value).made, "the offsets are made here"), (site, "and used here")]
            journal.observe("GPU207", marks, f"`{name}` {problem[0]}", problem[1], sites.stack())


def check_op(step: Step) -> None:
    if step.on_gpu and "backward" not in step.op.name:
        _check({name: step.argument(name) for name in step.op.parameters})


def _call(signature: inspect.Signature, function: Function, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not graphs.capturing():
        _check({**dict(zip(signature.parameters, args, strict=False)), **kwargs})
    return function(*args, **kwargs)


def _watch(module: Any) -> None:
    for name, value in list(vars(module).items()):
        if inspect.isfunction(value) and "varlen" in name and not name.startswith("_"):
            hooks.wrap(module, name, functools.partial(_call, inspect.signature(value)))


def install() -> None:
    for name in _LIBRARIES:
        hooks.after_import(name, _watch)
