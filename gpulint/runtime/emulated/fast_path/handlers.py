"""One handler for each kind of call. It declines with `NotImplemented`, before it has had any effect."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch
from torch._C import (
    _len_torch_function_stack,
)

from ... import blame, journal, sites, timeline
from ...hooks import Function
from ...probes import comparisons, devices, environment, switches, syncs, tf32
from ...state import HOST, UNKNOWN, Call, block_of, thread
from .. import driver, legacy, streams
from .guards import SEQUENCES, TENSORS, plain_operands, run_unwatched
from .records import READ_ALL, READ_SOME, WRITE, new_blocks, record_uses

_UNUSUAL_OPTIONS = ("out", "inplace", "device", "pin_memory", "max_norm", "layout")

_indices: dict[Any, int | None] = {}  # of devices as programs name them; None for the current GPU
_device_object = functools.cache(streams.as_device)


def view(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    found = plain_operands(args, kwargs)
    return run_unwatched(func, args, kwargs) if found and len(found[0]) == 1 else NotImplemented


def compute(use: int, switch: str | None, func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    found = plain_operands(args, kwargs)
    if not found or not found[0] or (kwargs and not _is_usual(kwargs)):
        return NotImplemented
    tensors, blocks = found
    device = blocks[0].device
    if device == UNKNOWN or (switch and device >= 0 and _may_differ(switch, tensors[0], args, kwargs)):
        return NotImplemented
    result = run_unwatched(func, args, kwargs)
    if result is not NotImplemented:
        written = 0 if use != WRITE else len(args[0]) if args and type(args[0]) in SEQUENCES else 1
        record_uses(use, tensors, blocks, result, written)
    return result


def _is_usual(kwargs: dict[str, Any]) -> bool:
    return all(kwargs.get(name) is None or kwargs[name] is False for name in _UNUSUAL_OPTIONS)


def _may_differ(switch: str, first: Any, args: Any, kwargs: Any) -> bool:
    """Whether a GPU may round a product, tune it, or have no kernel for it."""
    if not first.is_floating_point():
        return True
    if switch == "conv" and (torch._C._get_cudnn_benchmark() or not torch._C._get_cudnn_enabled()):
        return True
    if switch == "conv" and journal.settings.tests and len(args) > 1:
        groups = args[6] if len(args) > 6 else (kwargs or {}).get("groups", 1)
        if groups > 0 and args[1].dim() and not tf32.has_enough_channels(args[1], groups):
            return False
    return switch != "pool" and switches.allows_tf32(switch)


def on_gpu_only(use: int, func: Function, args: Any, kwargs: Any) -> Any:
    """On the host, these change the account of why a tensor is there."""
    __tracebackhide__ = True
    if args and type(args[0]) in TENSORS and block_of(args[0]).device >= 0:
        return compute(use, None, func, args, kwargs)
    return NotImplemented


def cast(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    site = sites.innermost(sys._getframe(2))
    return NotImplemented if site and site.drops_result() else compute(READ_ALL, None, func, args, kwargs)


def _index_of(device: Any) -> int:
    if device not in _indices:
        parsed = torch.device(device)
        _indices[device] = {"cpu": HOST, "cuda": parsed.index}.get(parsed.type, UNKNOWN)
    index = _indices[device]
    return streams.current.device if index is None else index


def to(func: Function, args: Any, kwargs: Any) -> Any:
    """Where it changes at most the dtype, or is part of `Module.to`."""
    __tracebackhide__ = True
    tensor = args[0]
    if type(tensor) not in TENSORS or not tensor.is_cpu or (kwargs and kwargs.keys() - {"device", "dtype"}):
        return NotImplemented
    device = target = block_of(tensor).device
    dtype = tensor.dtype
    for value in (*args[1:], *kwargs.values()) if kwargs else args[1:]:
        kind = type(value)
        if kind is torch.dtype:
            dtype = value
        elif kind in TENSORS and value.is_cpu and block_of(value).device == device:
            dtype = value.dtype
        elif kind in (torch.device, str):
            target = _index_of(value)
        elif value is not None and value is not False:
            return NotImplemented
    if UNKNOWN in (device, target) or (device != target and device != HOST):
        return NotImplemented
    if device != target:
        return _upload(tensor, dtype, target)
    return tensor if dtype is tensor.dtype else cast(torch.Tensor.to, (tensor, dtype), None)


def _upload(tensor: Any, dtype: Any, gpu: int) -> Any:
    __tracebackhide__ = True
    site, direct, _ = sites.locate()
    if direct or thread.forward or torch.is_grad_enabled() or not plain_operands((tensor,), None):
        return NotImplemented  # It may be a needless copy, or have a gradient to send back.
    driver.use(gpu)
    if (result := run_unwatched(torch.Tensor.to, (tensor, dtype), {"copy": True})) is not NotImplemented:
        (block,) = new_blocks(result, gpu)
        block.stream, block.made = streams.default_number(gpu), site
        block.written_at = block.depends_on = timeline.tick
        timeline.host_waits(timeline.snapshot(block.stream))
        environment.note_gpu_use()
    return result


def get_grad(func: Function, args: Any, kwargs: Any) -> Any:
    """Once it has been given its tensor's device."""
    gradient = func(*args)
    if gradient is None:
        return None
    block = block_of(gradient)
    settled = block.device == block_of(args[0]).device and (block.device == HOST or block.stream is not None)
    return gradient if settled else NotImplemented


def _is_basic(index: Any) -> bool:
    """Whether it has no list or bool, of which torch would make a tensor."""
    return all(
        type(each) not in (list, tuple, bool) for each in (index if type(index) is tuple else (index,))
    )


def get_item(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    found = plain_operands(args, None) if _is_basic(args[1]) else None
    if found and len(found[0]) == 1:
        return run_unwatched(func, args, None)
    if found and all(each.dtype is torch.int64 and each.dim() for each in found[0][1:]):
        return on_gpu_only(READ_SOME, func, args, None)
    return NotImplemented


def set_item(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    target, index, value = args
    found = plain_operands(args, None) if _is_basic(index) and type(value) not in SEQUENCES else None
    if not found or len(found[0]) != 1 + (type(value) in TENSORS):
        return NotImplemented
    tensors, blocks = found
    if blocks[0].device == UNKNOWN:
        return NotImplemented
    if run_unwatched(func, args, None) is NotImplemented:
        return NotImplemented
    record_uses(
        WRITE, [run_unwatched(torch.Tensor.__getitem__, (target, index), None), *tensors[1:]], blocks, None, 1
    )
    blocks[0].from_sizes = False
    return None


def factory(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    options = dict(kwargs or ())
    asked = options.pop("device", None)
    found = plain_operands(args, options)
    if (
        not found
        or found[0]
        or not _is_usual(options)
        or _len_torch_function_stack()
        or legacy.default_is_cuda
    ):
        return NotImplemented
    device = HOST if asked is None else _index_of(asked) if type(asked) in (torch.device, str) else UNKNOWN
    site, direct, frame = sites.locate()
    if func is torch.empty and (direct or thread.emptying):  # It is to be filled, and followed.
        return NotImplemented
    if device == UNKNOWN or (result := run_unwatched(func, args, options)) is NotImplemented:
        return NotImplemented
    lifted = blame.lifting and asked is None and direct and site is not None and site.in_test
    device = streams.current.device if lifted else device
    (block,) = new_blocks(result, device)
    block.made, block.lifted = site, lifted
    if site and site.coverage <= (device >= 0):
        journal.covered(site, device >= 0)
    from_data = func.__name__ == "tensor"
    if device == HOST:
        kind = "chosen" if asked is not None else "data" if from_data else "sizes"
        block.roots = devices.new_root(
            kind, func.__name__, frame, asked is None and "device" in (kwargs or ())
        )
        block.from_sizes = kind == "sizes"
        return result
    driver.use(device)
    block.stream = stream = streams.default_number(device)
    if from_data and not lifted:  # a blocking copy
        timeline.host_waits(timeline.snapshot(stream))
    elif not lifted:
        block.last_write = stream, timeline.launch(stream, True), site
    block.written_at = block.depends_on = timeline.tick
    environment.note_gpu_use()
    return result


def get_device(func: Function, args: Any, kwargs: Any) -> Any:
    if type(args[0]) not in TENSORS or not args[0].is_cpu or (block := block_of(args[0])).device == UNKNOWN:
        return NotImplemented
    if block.device == HOST and block.roots:
        thread.asked = block.roots, sites.locate()
    return _device_object(block.device)


def read(func: Function, args: Any, kwargs: Any) -> Any:
    """A number or a truth value, for which the host waits."""
    __tracebackhide__ = True
    found = plain_operands(args, kwargs) if args and type(args[0]) in TENSORS else None
    if (
        not found
        or found[1][0].device == UNKNOWN
        or (result := run_unwatched(func, args, kwargs)) is NotImplemented
    ):
        return NotImplemented
    block = found[1][0]
    if block.device >= 0:
        stream = streams.default_number(block.device)
        timeline.launch(stream, True)
        timeline.host_waits(timeline.snapshot(stream))
        syncs.waited(Call(func.__name__, False), args[0], True)
    else:
        block.host_reads += 1
    return comparisons.scalar(args[0], result, func.__name__)


def embedding(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if len(args) != 2:
        return NotImplemented
    return on_gpu_only(
        READ_SOME, lambda table, rows, **options: func(rows, table, **options), args[::-1], kwargs
    )
