"""GPU204: marks the buffers of an asynchronous collective or send as busy until it is waited for."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch

from .. import hooks, journal, sites, timeline
from ..backend import Backend
from ..hooks import Function
from ..state import HOST, block_of, tensors_in
from .ordering import Transfer, Use, extent_of, remember

# For each function, whether it writes its first argument. A second buffer is only ever read.
_WRITES_FIRST = {
    **dict.fromkeys(("all_reduce", "reduce", "broadcast", "irecv", "scatter"), True),
    **dict.fromkeys(("all_gather", "all_gather_into_tensor", "all_to_all", "all_to_all_single"), True),
    **dict.fromkeys(("reduce_scatter", "reduce_scatter_tensor"), True),
    **dict.fromkeys(("all_gather_single", "reduce_scatter_single"), True),  # from 2.13
    **dict.fromkeys(("isend", "gather"), False),
}
_MOST_IN_FLIGHT = 1024
_in_flight: dict[int, tuple[Any, Transfer]] = {}  # by the handle's id; holding the handle keeps that valid


def _launch(name: str, function: Function, *args: Any, **kwargs: Any) -> Any:
    work = function(*args, **kwargs)
    if work is None:
        finish_all()  # Collectives run in order, so waiting for one waits for those before it.
        return None
    if id(work) in _in_flight:
        return work
    timeline.concurrent = True
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    is_source = name == "broadcast" and given.get("src") == torch.distributed.get_rank()
    device = max((block_of(tensor).device for tensor in tensors_in(dict(given))), default=HOST)
    transfer, site = Transfer(name, device), sites.locate().site
    for index, (parameter, value) in enumerate(given.items()):
        written = parameter == "gather_list" or (index == 0 and _WRITES_FIRST[name] and not is_source)
        for tensor in tensors_in(value):
            if extent := extent_of(tensor):
                remember(block_of(tensor), Use(transfer, written, extent, True), site)
    if len(_in_flight) >= _MOST_IN_FLIGHT:
        _in_flight.pop(next(iter(_in_flight)))[1].done = True
    _in_flight[id(work)] = work, transfer
    return work


def _wait(method: Function, work: Any, *args: Any, **kwargs: Any) -> Any:
    _finish(work)  # First, because Gloo may copy the result into place as it waits.
    return method(work, *args, **kwargs)


def _is_completed(method: Function, work: Any) -> Any:
    if done := method(work):
        _finish(work)
    return done


def _finish(work: Any) -> None:
    if id(work) not in _in_flight:
        return
    point_to_point = ("isend", "irecv")
    transfer = _in_flight[id(work)][1]
    for key, (_, other) in list(_in_flight.items()):
        if other is transfer or not (other.name in point_to_point or transfer.name in point_to_point):
            other.done = True
            del _in_flight[key]
        if other is transfer:
            break


def finish_all(gpu: int | None = None) -> None:
    """Given a GPU, it leaves out those on the others."""
    for key, (_, transfer) in list(_in_flight.items()):
        if gpu is None or transfer.device in (gpu, HOST):
            transfer.done = True
            del _in_flight[key]


def _barrier(backend: Backend, function: Function, *args: Any, **kwargs: Any) -> Any:
    """NCCL's makes the host wait for the current stream. Asking for a handle counts as waiting on it."""
    __tracebackhide__ = True
    finish_all()
    work = function(*args, **kwargs)
    given = {**dict(zip(("group", "async_op", "device_ids"), args, strict=False)), **kwargs}
    group = given.get("group")
    if timeline.used and torch.distributed.get_rank(group) >= 0 and backend.uses_nccl(group):
        gpu = (given.get("device_ids") or [torch.cuda.current_device()])[0]
        timeline.host_waits(timeline.snapshot(backend.current_stream(gpu)))
    return work


def install(backend: Backend) -> None:
    distributed = torch.distributed
    journal.before_each_test(finish_all)
    if not distributed.is_available():
        return
    for name in _WRITES_FIRST.keys() & vars(distributed.distributed_c10d).keys():
        hooks.wrap(distributed.distributed_c10d, name, functools.partial(_launch, name))
        # `P2POp` compares the function that it is given with its own module's.
        setattr(distributed, name, getattr(distributed.distributed_c10d, name))
    hooks.wrap(distributed, "barrier", functools.partial(_barrier, backend))
    # What a future's callback or its reader does cannot be followed, so asking for one counts as waiting.
    for name in ("wait", "get_future"):
        hooks.wrap(distributed.Work, name, _wait)
    hooks.wrap(distributed.Work, "is_completed", _is_completed)
