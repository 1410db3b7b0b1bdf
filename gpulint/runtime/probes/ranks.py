"""GPU602: the ranks of a group disagree on their next collective.

Each rank posts what it is about to call in a file of its own, and then reads what the others have posted for
the same turn. So whichever comes last sees a disagreement at once, and none has to wait for a timeout.
"""

from __future__ import annotations

import atexit
import functools
import inspect
import json
import os
import sys
import threading
import uuid
import weakref
from typing import Any

import torch

from .. import hooks, journal, sites
from ..hooks import Function
from ..ops import names

_COLLECTIVES = names(
    "all_gather all_gather_into_tensor all_gather_object all_gather_single all_reduce all_to_all "
    "all_to_all_single barrier broadcast broadcast_object_list gather gather_object monitored_barrier reduce "
    "reduce_scatter reduce_scatter_single reduce_scatter_tensor scatter scatter_object_list"
)
_END = "has finished"
_RECORD, _SLOTS = 8192, 256  # bytes, and records in a file before the oldest is overwritten

_job = ""  # empty while nothing is compared
_owner = 0  # the process that joined it
_jobs = 0
_has_failed = False
_turns: dict[Any, int] = {}
_last_site: sites.Site | None = None
_reducing: weakref.WeakSet[Any] = weakref.WeakSet()  # DDP models whose next backward pass communicates
# Once, after its first backward pass, DDP broadcasts a new order for its gradients.
_regroups: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_inside = threading.local()


def _path(group: Any, rank: int) -> str:
    return os.path.join(journal.settings.journal, f"{_job}-{group.group_name}-{rank}.turns")


def _post(group: Any, action: str, site: sites.Site | None) -> str:
    """Says how the ranks disagree, if they do."""
    distributed = torch.distributed
    turn = _turns[group] = _turns.get(group, 0) + 1
    rank, offset = distributed.get_rank(), turn % _SLOTS * _RECORD
    own = {"turn": turn, "rank": rank, "action": action, "span": site and site.span()}
    posts = []
    for member in (rank, *(one for one in distributed.get_process_group_ranks(group) if one != rank)):
        file = os.open(_path(group, member), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if member == rank:
                os.pwrite(file, json.dumps(own).encode().ljust(_RECORD), offset)
            posts.append(json.loads(os.pread(file, _RECORD, offset)))
        except ValueError:
            pass  # It has not come so far, or is writing; it will compare for itself.
        finally:
            os.close(file)
    posts = sorted((one for one in posts if one["turn"] == turn), key=lambda one: one["rank"])
    if all(one["action"] == action for one in posts):
        return ""
    evidence = "; ".join(f"rank {one['rank']} {one['action']}{_place(one['span'])}" for one in posts)
    posts.sort(key=lambda one: one["action"] == _END)
    marks = [[*one["span"], f"rank {one['rank']} {one['action']}"] for one in posts if one["span"]]
    if marks:
        fields = {"marks": marks, "callers": [], "evidence": evidence, "weight": journal.ALONE, "facts": {}}
        journal.write("fault", code="GPU602", **fields)
    return evidence


def _place(span: list[Any] | None) -> str:
    return f" ({os.path.basename(span[0])}:{span[1]})" if span else ""


def _announce(group: Any, action: str) -> None:
    __tracebackhide__ = True
    global _has_failed, _last_site
    group = group or torch.distributed.group.WORLD
    if not _job or _owner != os.getpid() or not isinstance(group, torch.distributed.ProcessGroup):
        return
    _last_site = sites.locate().site or _last_site
    if problem := _post(group, action, _last_site):
        _has_failed = True
        raise RuntimeError(f"gpulint: the ranks disagree on a collective, and would hang: {problem}")


def _as_one(group: Any, action: str, function: Function, *args: Any, **kwargs: Any) -> Any:
    """The collectives that one is made of are not posted again."""
    __tracebackhide__ = True
    if getattr(_inside, "collective", False):
        return function(*args, **kwargs)
    _announce(group, action)
    _inside.collective = True
    try:
        return function(*args, **kwargs)
    finally:
        _inside.collective = False


def _collective(name: str, function: Function, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    action = f"calls `{name.removesuffix('_into_tensor').removesuffix('_tensor').removesuffix('_single')}`"
    if name in ("all_reduce", "broadcast") and isinstance(given["tensor"], torch.Tensor):
        action += f" on a tensor of size {given['tensor'].numel()}"
    return _as_one(given.get("group"), action, functools.partial(function, *args, **kwargs))


def _broadcast_buffers(method: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return _as_one(model.process_group, "broadcasts DDP's buffers", method, model, *args, **kwargs)


def _forward(method: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if torch.is_grad_enabled() and _regroups.get(model):
        _regroups[model] = False
        _announce(model.process_group, "runs DDP's second step")
    if torch.is_grad_enabled() and model.require_backward_grad_sync:
        _reducing.add(model)
    return method(model, *args, **kwargs)


def _backward(function: Function, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    groups = {model.process_group.group_name: model.process_group for model in _reducing}
    for model in _reducing:
        _regroups.setdefault(model, not model.find_unused_parameters)
    _reducing.clear()
    for name in sorted(groups):
        _announce(groups[name], "runs DDP's backward pass")
    return function(*args, **kwargs)


def _join(function: Function, join: Any) -> Any:
    """From here on, a rank that has run out of data shadows the others in ways of its own."""
    global _job
    if getattr(join, "_enable", True):
        _job = ""
    return function(join)


def _start(function: Function, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    global _job, _owner, _jobs, _has_failed
    _job = ""
    function(*args, **kwargs)
    distributed = torch.distributed
    _turns.clear()
    _jobs, _owner, _has_failed = _jobs + 1, os.getpid(), False
    if distributed.get_world_size() > 1 and distributed.get_backend() != "fake":
        key = f"gpulint/job/{_jobs}/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        _job = (
            distributed.distributed_c10d._get_default_store().compare_set(key, "", uuid.uuid4().hex).decode()
        )


def _finish(site: sites.Site | None = None) -> None:
    """A rank that fails leaves the others waiting too, but its own error is the cause."""
    global _job
    has_failed = _has_failed or sys.exc_info()[0] is not None or hasattr(sys, "last_value")
    if _job and _owner == os.getpid() and not has_failed and os.path.isdir(journal.settings.journal):
        for group in dict.fromkeys([torch.distributed.group.WORLD, *_turns]):
            _post(group, _END, site)
    _job = ""
    _turns.clear()


def _destroy(function: Function, group: Any = None) -> None:
    if group is None or group is torch.distributed.group.WORLD:
        _finish(sites.locate().site)
    _turns.pop(group, None)
    function(group)


def _exit(function: Function, status: object = None) -> None:
    global _has_failed
    _has_failed |= bool(status)
    function(status)


def _watch_ddp(module: Any) -> None:
    hooks.wrap(module.DistributedDataParallel, "forward", _forward)
    hooks.wrap(module.DistributedDataParallel, "_distributed_broadcast_coalesced", _broadcast_buffers)


def install() -> None:
    distributed = torch.distributed
    if not distributed.is_available():
        return
    inner = distributed.distributed_c10d
    for name in _COLLECTIVES & vars(inner).keys():
        for module in (distributed, inner):
            hooks.wrap(module, name, functools.partial(_collective, name))
    for module in (distributed, inner):
        hooks.wrap(module, "init_process_group", _start)
        hooks.wrap(module, "destroy_process_group", _destroy)
    hooks.wrap(torch.autograd, "backward", _backward)
    hooks.wrap(sys, "exit", _exit)
    hooks.after_import("torch.nn.parallel.distributed", _watch_ddp)
    hooks.after_import(
        "torch.distributed.algorithms.join", lambda it: hooks.wrap(it.Join, "__enter__", _join)
    )
    atexit.register(_finish)
