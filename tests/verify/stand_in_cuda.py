"""A stand-in for `torch.cuda` with two GPUs, under the real CUDA backend. It records what reaches the driver.

Tensors stay on the CPU, and are tagged with their GPU. It fires torch's trace hooks as the C++ does, with
the stream's GPU current, and gives each GPU's default stream the handle 0.
"""

import contextlib
import functools
import itertools
import os
import sys
from types import SimpleNamespace

import torch
from torch.cuda import _gpu_trace as trace

from gpulint.runtime import cuda, state

calls = []
now = SimpleNamespace(device=0, streams={}, capturing=False)
_handles = itertools.count(0x1000, 0x10)


def record(*call):
    calls.append(call)


def recorded(name):
    return [call[1:] for call in calls if call[0] == name]


@contextlib.contextmanager
def device(index):
    before = now.device
    now.device = index if isinstance(index, int) else before
    yield
    now.device = before


class Stream:
    def __init__(self, device=0, handle=None):
        self.device_index, self.cuda_stream = device, next(_handles) if handle is None else handle

    def synchronize(self):
        record("wait", "stream")
        with device(self.device_index):
            trace.StreamSynchronizationCallbacks.fire_callbacks(self.cuda_stream)

    def wait_stream(self, other):
        event = next(_handles)
        with device(other.device_index):
            trace.EventRecordCallbacks.fire_callbacks(event, other.cuda_stream)
        with device(self.device_index):
            trace.EventWaitCallbacks.fire_callbacks(event, self.cuda_stream)


def current_stream(index=None):
    index = index if isinstance(index, int) else now.device
    return now.streams.get(index) or Stream(index, 0)


@contextlib.contextmanager
def stream(chosen):
    before, now.streams = now.streams, {**now.streams, chosen.device_index: chosen}
    yield
    now.streams = before


def synchronize(index=None):
    record("wait", "device")
    with device(index):
        trace.DeviceSynchronizationCallbacks.fire_callbacks()


class CUDAGraph:
    def capture_begin(self):
        now.capturing = True

    def capture_end(self):
        now.capturing = False

    def replay(self):
        record("replay")


class JITFunction:
    def run(self, *args, grid, warmup):
        record("triton")


def _is_cuda(tensor):
    return state.block_of(tensor).device >= 0


def _reading(function):
    @functools.wraps(function)
    def read(tensor, *args, **kwargs):
        if _is_cuda(tensor) or state.thread.probing:  # A probe's results have no tag.
            record("wait", function.__name__)
        return function(tensor, *args, **kwargs)

    return read


def _is_pinned(tensor):
    record("is_pinned")
    return hasattr(tensor.untyped_storage(), "pinned")


def _on_device(op, step):
    """Runs an op as a GPU would, where a failed check is an assertion in the kernel."""

    def run(*args, **kwargs):
        pin = kwargs.pop("pin_memory", False)
        if kwargs.get("device"):
            kwargs["device"] = torch.device("cpu")
        try:
            result = op(*args, **kwargs)
        except (RuntimeError, IndexError):
            record("assertion", step.op.name)
            raise
        for tensor in state.tensors_in(result):
            state.block_of(tensor).device = step.device
            if pin:
                tensor.untyped_storage().pinned = True
        return result

    return run


def install():
    parent = os.getpid()
    replacements = {
        "_lazy_init": lambda: None,
        "is_initialized": lambda: os.getpid() == parent,
        "device_count": lambda: 2,
        "current_device": lambda: now.device,
        "get_device_capability": lambda index: (8, 0),
        "is_current_stream_capturing": lambda: now.capturing,
        "get_rng_state": lambda index: record("wait", "get_rng_state"),
        "set_rng_state": lambda saved, index: None,
        "_sleep": lambda cycles: record("sleep", now.device, current_stream().cuda_stream, cycles),
        **{each.__name__: each for each in (device, Stream, current_stream, stream, synchronize, CUDAGraph)},
    }
    vars(torch.cuda).update(replacements)
    torch.backends.cuda.is_built = lambda: True
    torch._C._activate_gpu_trace = lambda: None
    sys.modules["triton.runtime.jit"] = sys.modules[__name__]
    torch.Tensor.is_cuda = property(_is_cuda)
    torch.Tensor.is_pinned = _is_pinned
    for name in ("__bool__", "__float__", "tolist"):
        setattr(torch.Tensor, name, _reading(getattr(torch.Tensor, name)))
    torch.equal = _reading(torch.equal)
    real_run = cuda.Cuda.run

    def run(backend, step, switch):
        op = step.func
        step.func = _on_device(op, step)
        try:
            return real_run(backend, step, switch)
        finally:
            step.func = op

    cuda.Cuda.run = run
