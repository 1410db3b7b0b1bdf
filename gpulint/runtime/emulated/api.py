"""`torch.cuda` and `torch.accelerator`, answering as one Ampere GPU for each local process would."""

from __future__ import annotations

import collections
import os
import sys
from abc import ABCMeta
from types import SimpleNamespace
from typing import Any

import torch

from .. import journal, timeline
from ..hooks import Function
from ..probes import ordering
from ..state import block_of
from . import streams

_RUNTIME = __name__.rsplit(".", 2)[0]
# These parts of torch, told that there is a GPU, would go on to call the real driver.
_NEED_A_DRIVER = ("torch._dynamo", "torch._inductor", "torch._native", "torch.autograd.profiler")
_NAME = "gpulint emulated GPU"
_MEMORY = 40 << 30
_DO_NOTHING = (
    "init _lazy_init empty_cache ipc_collect manual_seed manual_seed_all seed seed_all _sleep "
    "reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached "
    "reset_accumulated_memory_stats set_per_process_memory_fraction set_sync_debug_mode "
    "_record_memory_history _dump_snapshot"
)
_ANSWER_ZERO = (
    "memory_allocated max_memory_allocated memory_reserved max_memory_reserved memory_cached "
    "max_memory_cached utilization get_sync_debug_mode"
)


def answering(value: Any) -> Function:
    return lambda *args, **kwargs: value


def refusing(what: str) -> Function:
    def refuse(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        journal.write("unsupported", reason=f"the emulator cannot run {what}")
        raise NotImplementedError(f"gpulint's emulated GPU cannot run {what}")

    return refuse


def _is_available() -> bool:
    caller = sys._getframe(1)
    while caller.f_back and caller.f_globals.get("__name__", "").startswith(_RUNTIME):
        caller = caller.f_back
    return _device_count() > 0 and not caller.f_globals.get("__name__", "").startswith(_NEED_A_DRIVER)


def _device_count() -> int:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return len([entry for entry in visible.split(",") if entry.strip() and not entry.startswith("-")])


def _properties(device: Any = None) -> SimpleNamespace:
    return SimpleNamespace(
        name=_NAME,
        major=8,
        minor=0,
        total_memory=_MEMORY,
        multi_processor_count=108,
        max_threads_per_multi_processor=2048,
        warp_size=32,
        is_integrated=0,
        L2_cache_size=40 << 20,
        uuid="00000000-0000-0000-0000-000000000000",
    )


def _shared() -> dict[str, Any]:
    """What `torch.cuda` and `torch.accelerator` have in common."""
    return {
        **dict.fromkeys(_DO_NOTHING.split(), answering(None)),
        **dict.fromkeys(_ANSWER_ZERO.split(), answering(0)),
        "is_available": _is_available,
        "device_count": _device_count,
        "current_stream": streams.current_stream,
        "set_stream": streams.set_stream,
        "synchronize": streams.synchronize,
        "memory_stats": lambda device=None: collections.defaultdict(int),
    }


def _cuda() -> dict[str, Any]:
    graphs = refusing("CUDA graphs")
    return {
        "is_initialized": lambda: timeline.used,
        "current_device": lambda: streams.current.device,
        "set_device": streams.set_device,
        "device": streams.DeviceGuard,
        "device_of": streams.DeviceGuard,
        "Stream": streams.Stream,
        "ExternalStream": streams.ExternalStream,
        "Event": streams.Event,
        "StreamContext": streams.StreamGuard,
        "stream": streams.StreamGuard,
        "default_stream": streams.default_stream,
        "is_current_stream_capturing": answering(False),
        "get_device_name": answering(_NAME),
        "get_device_capability": answering((8, 0)),
        "get_device_properties": _properties,
        "is_bf16_supported": answering(True),
        "is_tf32_supported": answering(True),
        "mem_get_info": answering((_MEMORY, _MEMORY)),
        "get_arch_list": lambda: ["sm_80"],
        "can_device_access_peer": lambda device, peer_device: device != peer_device,
        "memory_snapshot": lambda *args, **kwargs: [],
        "memory_summary": answering(""),
        # One generator serves both devices, so that a seeded program gives the CPU's results.
        "initial_seed": torch.initial_seed,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "get_rng_state_all": lambda: [torch.get_rng_state()],
        "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
        "set_rng_state_all": lambda new_states: torch.set_rng_state(next(iter(new_states))),
        "make_graphed_callables": graphs,
    }


def _accelerator() -> dict[str, Any]:
    return {
        "current_accelerator": answering(torch.device("cuda")),
        **dict.fromkeys(("current_device_index", "current_device_idx"), lambda: streams.current.device),
        **dict.fromkeys(("set_device_index", "set_device_idx"), streams.set_device),
        "device_index": streams.DeviceGuard,
    }


def _replace(modules: list[Any], replacements: dict[str, Any]) -> None:
    for module in modules:
        for name, value in replacements.items():
            if hasattr(module, name):
                setattr(module, name, _distinct(value))


def _distinct(value: Any) -> Any:
    """Dynamo keeps tables of torch's functions, and refuses one that is there under two names."""
    return value if isinstance(value, type) else lambda *args, **kwargs: value(*args, **kwargs)


def _record_stream(tensor: Any, stream: streams.Stream) -> None:
    """Torch checks the stream's type before any mode sees the call."""
    ordering.recorded(block_of(tensor), stream.cuda_stream)


def _pass_for(real: Any, emulated: type) -> None:
    """Before 2.6, Dynamo checks on import that streams and events have certain abstract bases."""
    for base in real.__bases__:
        if isinstance(base, ABCMeta):
            base.register(emulated)


def install() -> None:
    cuda = torch.cuda
    _pass_for(cuda.Stream, streams.Stream)
    _pass_for(cuda.Event, streams.Event)
    _replace([cuda, cuda.memory, cuda.random, cuda.streams], {**_shared(), **_cuda()})
    _replace([cuda.nvtx], dict.fromkeys(("range_push", "range_pop", "mark"), answering(0)))
    _replace([cuda.profiler], dict.fromkeys(("start", "stop"), answering(None)))
    cuda.default_generators = (torch.default_generator,) * _device_count()
    torch.Tensor.record_stream = _record_stream
    cuda.CUDAGraph.__new__ = refusing("CUDA graphs")
    if hasattr(torch, "accelerator"):
        _replace([torch.accelerator], {**_shared(), **_accelerator()})
    cudnn = torch.backends.cudnn  # A proxy: the functions behind it go on seeing the truth.
    # `is_acceptable` would have an RNN repack its weights with a cuDNN call.
    _replace([cudnn], {"is_available": answering(True), "is_acceptable": answering(False)})
    _replace([cudnn], {"version": answering(90100)})
