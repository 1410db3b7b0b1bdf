"""The parts of torch, and the libraries beside it, that would look past the emulated device."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from .. import hooks, timeline
from ..hooks import Function
from ..state import UNKNOWN, block_of
from . import streams
from .api import answering, refusing

_meant_for_gloo: weakref.WeakSet[Any] = weakref.WeakSet()


def _group_by_device(original: Function, lists: list[list[Any]], *args: Any, **kwargs: Any) -> Any:
    """Optimizers and gradient clipping have C++ sort their tensors, and use the device that it reports."""
    devices = [tensor.device for tensor in lists[0]]
    groups = {}
    for device in dict.fromkeys(devices):
        chosen = [index for index, each in enumerate(devices) if each == device]
        part = [[tensors[index] for index in chosen] if tensors else [] for tensors in lists]
        for (_, dtype), (grouped, indices) in original(part, *args, **kwargs).items():
            groups[device, dtype] = grouped, [chosen[index] for index in indices]
    return groups


def stands_for_nccl(group: Any) -> bool:
    return (group or torch.distributed.group.WORLD) not in _meant_for_gloo


def _with_gloo(original: Function, *args: Any, **kwargs: Any) -> None:
    kwargs.pop("device_id", None)
    kwargs.pop("pg_options", None)
    asked = args[0] if args else kwargs.pop("backend", None)
    original("gloo", *args[1:], **kwargs)
    if str(asked).lower() == "gloo":
        _meant_for_gloo.add(torch.distributed.group.WORLD)


def _group_with_gloo(original: Function, *args: Any, **kwargs: Any) -> Any:
    asked = args[2] if len(args) > 2 else kwargs.get("backend")
    for name in ("backend", "pg_options", "device_id"):
        kwargs.pop(name, None)
    group = original(*args[:2], **kwargs)
    is_gloo = str(asked).lower() == "gloo" if asked else not stands_for_nccl(None)
    if is_gloo and isinstance(group, torch.distributed.ProcessGroup):
        _meant_for_gloo.add(group)
    return group


def _barrier(original: Function, *args: Any, **kwargs: Any) -> Any:
    kwargs.pop("device_ids", None)
    with torch._C.DisableTorchFunction():
        return original(*args[:2], **kwargs)


def _emulate_nccl(distributed: Any) -> None:
    for module in (distributed, distributed.distributed_c10d):
        hooks.wrap(module, "init_process_group", _with_gloo)
        hooks.wrap(module, "new_group", _group_with_gloo)
        hooks.wrap(module, "barrier", _barrier)
    distributed.is_nccl_available = answering(True)


def _refuse_triton(jit: Any) -> None:
    jit.JITFunction.run = refusing("Triton kernels")


def _refuse_cuda_sources(extension: Any) -> None:
    def load(original: Function, *args: Any, **kwargs: Any) -> Any:
        sources = kwargs.get("sources", args[1] if len(args) > 1 else ())
        if kwargs.get("cuda_sources") or any(str(source).endswith(".cu") for source in sources):
            refusing("compiled CUDA kernels")()
        return original(*args, **kwargs)

    hooks.wrap(extension, "load", load)
    hooks.wrap(extension, "load_inline", load)


def _load_script(original: Function, file: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    module = original(file, "cpu", *args, **kwargs)
    if map_location is not None:
        return module.to(map_location)
    # The file cannot say which of its tensors were on the emulated GPU.
    for tensor in module.state_dict().values():
        block_of(tensor).device = UNKNOWN
    return module


def _from_dlpack(original: Function, source: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        tensor = original(source, *args, **kwargs)
    if isinstance(source, torch.Tensor):
        block_of(tensor).device = block_of(source).device
    elif not hasattr(source, "__dlpack__"):  # A capsule cannot say that it is on the emulated GPU.
        block_of(tensor).device = UNKNOWN
    return tensor


def _export(original: Function, *args: Any, **kwargs: Any) -> Any:
    """It would make fake CUDA tensors, which abort a build without CUDA."""
    return (refusing("torch.export") if timeline.used else original)(*args, **kwargs)


def _ignore_device(checkpoint: Any) -> None:
    """It compares a tensor in the middle of a call, whose device may not be settled, with one after it."""
    checks = checkpoint._allowed_determinism_checks_to_fns
    describe = checks["default"]
    checks["default"] = lambda tensor: {**describe(tensor), "device": None}


def install() -> None:
    hooks.wrap(torch.jit, "load", _load_script)
    for module in (torch, torch.utils.dlpack):
        hooks.wrap(module, "from_dlpack", _from_dlpack)
    hooks.wrap(torch.export, "export", _export)
    hooks.wrap(torch.nn.parallel._functions, "_get_stream", lambda _, device: streams.current_stream())
    # DataParallel's scatter is written in C++, and one GPU gets the whole batch anyway.
    hooks.wrap(torch.nn.parallel.comm, "scatter", lambda _, tensor, devices, *rest: (tensor.to(devices[0]),))
    hooks.after_import("torch.utils.checkpoint", _ignore_device)
    hooks.wrap(torch._C, "_group_tensors_by_device_and_dtype", _group_by_device)
    if torch.distributed.is_available():
        _emulate_nccl(torch.distributed)
    hooks.after_import("triton.runtime.jit", _refuse_triton)
    hooks.after_import("torch.utils.cpp_extension", _refuse_cuda_sources)
