"""`torch.cuda` and `torch.accelerator`, answering as one Ampere GPU for each local process would."""

from __future__ import annotations

import collections
import os
import sys
from abc import ABCMeta
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from .. import journal, sites, timeline
from ..hooks import Function
from ..probes import ordering
from ..state import HOST, block_of
from . import capture, driver, streams

_RUNTIME = __name__.rsplit(".", 2)[0]
# These parts of torch, told that there is a GPU, would go on to call the real driver.
_NEED_A_DRIVER = ("torch._dynamo", "torch._inductor", "torch._native", "torch.autograd.profiler")
_NAME = "gpulint emulated GPU"
_CUDA_VERSION = "12.8"
_MEMORY = 40 << 30
_DO_NOTHING = (
    "empty_cache empty_host_cache ipc_collect seed seed_all _sleep "
    "reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached "
    "reset_accumulated_memory_stats set_per_process_memory_fraction set_sync_debug_mode "
    "_record_memory_history _dump_snapshot"
)
_MEASURES = [f"{peak}memory_{kind}" for peak in ("", "max_") for kind in ("allocated", "reserved", "cached")]


def answering(value: Any) -> Function:
    return lambda *args, **kwargs: value


def _asker() -> str:
    """The name of the module that is calling."""
    caller = sys._getframe(1)
    while caller.f_back and caller.f_globals.get("__name__", "").startswith(_RUNTIME):
        caller = caller.f_back
    return str(caller.f_globals.get("__name__", ""))


def _is_available() -> bool:
    asker = _asker()
    if not asker.startswith("torch.") and os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") != "1":
        driver.started = True
    return driver.device_count() > 0 and not asker.startswith(_NEED_A_DRIVER)


def _memory(answer: Function) -> Function:
    def measure(*args: Any, **kwargs: Any) -> Any:
        site, direct, _ = sites.locate()
        # A library may only log the number. A test asks in order to check it.
        kind = "unsupported" if site and site.in_test and direct else "inexact"
        if journal.settings.tests:
            journal.write(kind, reason="the emulator does not measure GPU memory")
        return answer()

    return measure


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))


class _Version(ModuleType):
    """Code that has found a GPU goes on to parse CUDA's version. Torch itself must not look for a toolkit."""

    @property
    def cuda(self) -> str | None:
        built: str | None = vars(self)["cuda"]
        return built if built or _asker().startswith(("torch.", "triton.")) else _CUDA_VERSION

    @cuda.setter
    def cuda(self, value: str | None) -> None:
        vars(self)["cuda"] = value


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
        **dict.fromkeys(_MEASURES, _memory(int)),
        **dict.fromkeys(("utilization", "get_sync_debug_mode"), answering(0)),
        **dict.fromkeys(("init", "_lazy_init"), driver.use),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), answering((_MEMORY, _MEMORY))),
        "is_available": _is_available,
        "device_count": driver.device_count,
        "current_stream": streams.current_stream,
        "set_stream": streams.set_stream,
        "synchronize": streams.synchronize,
        "memory_stats": _memory(lambda: collections.defaultdict(int)),
    }


def _cuda() -> dict[str, Any]:
    return {
        "is_initialized": lambda: timeline.used and not driver.forked,
        "_is_in_bad_fork": lambda: driver.forked,
        "current_device": streams.current_device,
        "set_device": streams.set_device,
        "device": streams.DeviceGuard,
        "device_of": streams.DeviceGuard,
        "Stream": streams.Stream,
        "ExternalStream": streams.ExternalStream,
        "Event": streams.Event,
        "StreamContext": streams.StreamGuard,
        "stream": streams.StreamGuard,
        "default_stream": streams.default_stream,
        "is_current_stream_capturing": lambda: (
            streams.current_number(streams.current.device) in streams.capturing
        ),
        "CUDAGraph": capture.CUDAGraph,
        "graph": capture.Capture,
        "graph_pool_handle": capture.new_pool,
        "get_device_name": answering(_NAME),
        "get_device_capability": answering((8, 0)),
        "get_device_properties": _properties,
        "is_bf16_supported": answering(True),
        "is_tf32_supported": answering(True),
        "get_arch_list": lambda: ["sm_80"],
        "can_device_access_peer": lambda device, peer_device: device != peer_device,
        "memory_snapshot": lambda *args, **kwargs: [],
        "memory_summary": answering(""),
        # One generator serves both devices, so that a seeded program gives the CPU's results.
        **dict.fromkeys(("manual_seed", "manual_seed_all"), _seed),
        "initial_seed": torch.initial_seed,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "get_rng_state_all": lambda: [torch.get_rng_state()],
        "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
        "set_rng_state_all": lambda new_states: torch.set_rng_state(next(iter(new_states))),
    }


def _accelerator() -> dict[str, Any]:
    return {
        "current_accelerator": answering(torch.device("cuda")),
        **dict.fromkeys(("current_device_index", "current_device_idx"), streams.current_device),
        **dict.fromkeys(("set_device_index", "set_device_idx"), streams.set_device),
        "device_index": streams.DeviceGuard,
        "Graph": capture.Graph,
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
    ordering.recorded(block_of(tensor), stream.number)


def _pass_for(real: Any, emulated: type) -> None:
    """Before 2.6, Dynamo checks on import that streams and events have certain abstract bases."""
    for base in real.__bases__:
        if isinstance(base, ABCMeta):
            base.register(emulated)


def _generic(real: Any, emulated: Any, build: Function) -> type:
    """Stands for `torch.Stream` or `torch.Event`, which serve the accelerator unless told otherwise."""

    class Either(type(real)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            device = args[0] if args and not isinstance(args[0], int) else kwargs.get("device")
            if cls is not stand_in:
                return super().__call__(*args, **kwargs)
            is_gpu = device is None or streams.parse(device) not in (None, HOST)
            return (build if is_gpu else real)(*args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return (
                isinstance(value, (real, emulated)) if cls is stand_in else super().__instancecheck__(value)
            )

    stand_in: type = Either(real.__name__, (real,), {"__module__": "torch"})
    return stand_in


def _event(device: Any = None, *, enable_timing: bool = False, **options: bool) -> streams.Event:
    return streams.Event(enable_timing)


def install() -> None:
    cuda = torch.cuda
    _pass_for(cuda.Stream, streams.Stream)
    _pass_for(cuda.Event, streams.Event)
    _replace([cuda, cuda.memory, cuda.random, cuda.streams, cuda.graphs], {**_shared(), **_cuda()})
    _replace([cuda.nvtx], dict.fromkeys(("range_push", "range_pop", "mark"), answering(0)))
    _replace([cuda.profiler], dict.fromkeys(("start", "stop"), answering(None)))
    cuda.default_generators = (torch.default_generator,) * driver.device_count()
    torch.Tensor.record_stream = _record_stream
    torch.Stream = _generic(torch.Stream, streams.Stream, streams.Stream)
    torch.Event = _generic(torch.Event, streams.Event, _event)
    torch.version.__class__ = _Version
    if hasattr(torch, "accelerator"):
        _replace(
            [torch.accelerator, getattr(torch.accelerator, "memory", None)], {**_shared(), **_accelerator()}
        )
    cudnn = torch.backends.cudnn  # A proxy: the functions behind it go on seeing the truth.
    # `is_acceptable` would have an RNN repack its weights with a cuDNN call.
    _replace([cudnn], {"is_available": answering(True), "is_acceptable": answering(False)})
    _replace([cudnn], {"version": answering(90100)})
