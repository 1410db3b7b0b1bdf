"""The parts of torch, and the libraries beside it, that would look past the emulated device."""

from __future__ import annotations

from typing import Any

import torch

from .. import hooks, timeline
from ..hooks import Function
from ..state import UNKNOWN, block_of
from . import streams
from .api import answering
from .driver import refusing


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


def _scatter(tensor: Any, gpus: list[int], sizes: list[int] | None, dim: int, _streams: Any) -> list[Any]:
    parts = tensor.split(list(sizes), dim) if sizes else tensor.chunk(len(gpus), dim)
    return [part.to(gpu) for part, gpu in zip(parts, gpus, strict=False)]


def _gather(tensors: list[Any], dim: int, destination: int) -> Any:
    return torch.cat([tensor.to(streams.as_device(destination)) for tensor in tensors], dim)


def _broadcast(tensor: Any, gpus: list[int]) -> list[Any]:
    return [tensor.to(gpu) for gpu in gpus]


def install() -> None:
    hooks.wrap(torch.jit, "load", _load_script)
    for module in (torch, torch.utils.dlpack):
        hooks.wrap(module, "from_dlpack", _from_dlpack)
    hooks.wrap(torch.export, "export", _export)
    hooks.wrap(torch.nn.parallel._functions, "_get_stream", lambda _, device: streams.current_stream(device))
    # What DataParallel does in C++.
    for name, function in {"_scatter": _scatter, "_gather": _gather, "_broadcast": _broadcast}.items():
        setattr(torch._C, name, function)
    torch._C._broadcast_coalesced = lambda tensors, gpus, size: [
        [each.to(at) for each in tensors] for at in gpus
    ]
    torch.cuda.nccl.is_available = answering(False)
    hooks.after_import("torch.utils.checkpoint", _ignore_device)
    hooks.wrap(torch._C, "_group_tensors_by_device_and_dtype", _group_by_device)
    hooks.after_import("torch.utils.cpp_extension", _refuse_cuda_sources)
