"""NCCL between processes, run by Gloo."""

from __future__ import annotations

import inspect
import os
import weakref
from typing import Any

import torch

from .. import hooks, journal, sites
from ..hooks import Function
from ..ops import names
from ..probes import devices, processes
from ..state import HOST, block_of, tensors_in
from . import driver, placement
from .api import answering

_COLLECTIVES = names(
    "all_reduce reduce broadcast all_gather all_gather_into_tensor all_gather_single reduce_scatter "
    "reduce_scatter_tensor reduce_scatter_single all_to_all all_to_all_single gather scatter send recv"
)
_asked_for: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # each group's backend
_claimed: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()  # this rank's GPUs


def _backend(group: Any) -> str:
    group = group or torch.distributed.group.WORLD
    return _asked_for.get(group, "") if isinstance(group, torch.distributed.ProcessGroup) else ""


def stands_for_nccl(group: Any) -> bool:
    return _backend(group) != "gloo"


def _with_gloo(original: Function, *args: Any, **kwargs: Any) -> None:
    kwargs.pop("device_id", None)
    kwargs.pop("pg_options", None)
    asked = args[0] if args else kwargs.pop("backend", None)
    original("gloo", *args[1:], **kwargs)
    _asked_for[torch.distributed.group.WORLD] = str(asked).lower()


def _group_with_gloo(original: Function, *args: Any, **kwargs: Any) -> Any:
    asked = args[2] if len(args) > 2 else kwargs.get("backend")
    for name in ("backend", "pg_options", "device_id"):
        kwargs.pop(name, None)
    group = original(*args[:2], **kwargs)
    if isinstance(group, torch.distributed.ProcessGroup):
        _asked_for[group] = str(asked).lower() if asked else _backend(None)
    return group


def _barrier(original: Function, *args: Any, **kwargs: Any) -> Any:
    kwargs.pop("device_ids", None)
    with torch._C.DisableTorchFunction():
        return original(*args[:2], **kwargs)


def _get_backend(original: Function, group: Any = None) -> Any:
    """Torch's own code must go on seeing Gloo."""
    return "nccl" if _backend(group) == "nccl" and sites.locate().direct else original(group)


def _collective(original: Function, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if sites.locate().direct:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        tensors = list(tensors_in(dict(given)))
        if tensors and _backend(given.get("group")) == "nccl":
            if on_host := [tensor for tensor in tensors if block_of(tensor).device == HOST]:
                problem = "No backend type associated with device type cpu"
                devices.mixed(on_host, f"`{original.__name__}`", problem)
                placement.fail(RuntimeError(problem))
            elif given.get("group") is None:
                _claim(tensors[0])
    return original(*args, **kwargs)


def _claim(tensor: Any) -> None:
    """NCCL refuses two ranks on one GPU, which is what a forgotten `set_device` comes to."""
    __tracebackhide__ = True
    distributed, settings, gpu = torch.distributed, journal.settings, block_of(tensor).device
    mine = _claimed.setdefault(distributed.group.WORLD, set())
    if gpu in mine or gpu < 0 or not (settings.gpus or settings.tests) or settings.synthesised:
        return
    mine.add(gpu)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    physical = visible[gpu].strip() if gpu < len(visible) and visible[gpu] else str(gpu)
    store, rank = distributed.distributed_c10d._get_default_store(), str(distributed.get_rank())
    owner = store.compare_set(f"gpulint/gpu/{physical}", "", rank).decode()
    if owner != rank:
        if not settings.gpus and driver.device_count() < (ranks := distributed.get_world_size()):
            journal.write("inexact", reason=f"it needs {ranks} GPUs: pass --gpulint-gpus {ranks}")
        problem = f"Duplicate GPU detected : rank {rank} and rank {owner} both on CUDA device {physical}"
        processes.shared_a_gpu(tensor, problem)
        raise distributed.DistBackendError(problem)


def install() -> None:
    distributed = torch.distributed
    if not distributed.is_available():
        return
    inner = distributed.distributed_c10d
    for module in (distributed, inner):
        hooks.wrap(module, "init_process_group", _with_gloo)
        hooks.wrap(module, "new_group", _group_with_gloo)
        hooks.wrap(module, "barrier", _barrier)
    for name in _COLLECTIVES & vars(inner).keys():
        hooks.wrap(inner, name, _collective)
        setattr(distributed, name, getattr(inner, name))
    hooks.wrap(distributed, "get_backend", _get_backend)
    distributed.is_nccl_available = answering(True)
