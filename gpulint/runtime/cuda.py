"""The real device. Torch does the work; this passes its errors and its waits on to the probes."""

from __future__ import annotations

import re
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.cuda import _gpu_trace

from . import blame, graphs, hooks, journal, sites, timeline
from .hooks import Function
from .ops import COPIES, Step
from .probes import collectives, devices, ordering, switches
from .state import HOST, Call, block_of, tensors_in, thread, unwatched

_MIXED = re.compile(r"same device|should be the same|device type for generator")
_NEEDS_HOST = re.compile(r"can't convert cuda|should be a 1D CPU|to be on cpu|cannot pin", re.IGNORECASE)
_DELAY_CYCLES = 20_000_000  # about ten milliseconds


class Cuda:
    name = "cuda"

    def __init__(self) -> None:
        timeline.concurrent = True  # Streams may be made in C++, unseen.
        self._events: dict[int, timeline.Clock] = {}
        self._delayed = journal.settings.variant == "delayed"
        self._running = threading.local()
        self._previous_stream: int | None = None
        self._devices: dict[int, int] = {}  # of each stream
        # The hooks that `torch.cuda._sanitizer` uses. They also see the waits made in C++.
        torch._C._activate_gpu_trace()
        _gpu_trace.register_callback_for_event_record(self._event_recorded)
        _gpu_trace.register_callback_for_event_wait(self._event_awaited)
        _gpu_trace.register_callback_for_event_synchronization(self._event_finished)
        _gpu_trace.register_callback_for_event_deletion(lambda event: self._events.pop(event, None))
        _gpu_trace.register_callback_for_stream_synchronization(self._stream_finished)
        _gpu_trace.register_callback_for_device_synchronization(self._device_finished)
        hooks.wrap(torch.cuda.Event, "query", self._event_queried)
        hooks.wrap(torch.cuda.Stream, "query", self._stream_queried)
        graphs.install()
        # Launches that pass the dispatcher by.
        hooks.wrap(torch.cuda.CUDAGraph, "replay", self._replay)
        hooks.after_import("triton.runtime.jit", lambda jit: hooks.wrap(jit.JITFunction, "run", self._triton))

    def call(self, call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        try:
            return func(*args, **kwargs)
        except (RuntimeError, TypeError) as error:
            self._failed(call, str(error).partition("\n")[0], list(tensors_in([args, kwargs])))
            raise

    def _failed(self, call: Call, message: str, tensors: list[Any]) -> None:
        on_host = [tensor for tensor in tensors if block_of(tensor).device == HOST]
        on_gpu = [tensor for tensor in tensors if block_of(tensor).device >= 0]
        if blame.lifting and "generator" in message:
            return  # Lifting leaves the test's generators on the host.
        if on_gpu and _NEEDS_HOST.search(message):
            devices.needs_host(on_gpu[0], message)
        elif _MIXED.search(message) and ((on_host and on_gpu) or "generator" in message):
            devices.mixed(on_host, f"`{call.name.strip('_')}`", message)
        elif _MIXED.search(message) and on_gpu:
            devices.two_gpus(on_gpu, f"`{call.name.strip('_')}`", message)
        elif "CUDA error" in message:
            journal.write("cuda-error", message=message, stack=[site.span() for site in sites.stack()])

    def fast_path(self, func: Function) -> Function | None:
        return None

    def backward(self, outputs: Any) -> AbstractContextManager[object]:
        return nullcontext()

    def python_kernel(self, step: Step) -> Function | None:
        return None

    def place(self, step: Step) -> int:
        asked = step.kwargs.get("device")
        if asked is not None:
            if asked.type != "cuda":
                return HOST
            return int(torch.cuda.current_device() if asked.index is None else asked.index)
        if step.op.name == "lift_fresh":
            return block_of(step.args[0]).device
        written = [each.block.device for each in step.operands if each.written]
        return max(written or [each.block.device for each in step.operands] or [HOST])

    def run(self, step: Step, switch: str | None) -> Any:
        __tracebackhide__ = True
        if step.on_gpu:
            for each in step.operands:
                if each.block.device == HOST:
                    each.block.pinned = self.is_pinned(each.tensor)
            if self._delayed and not graphs.capturing():
                self._delay(step)
        self._running.op = True
        try:
            return step.func(*step.args, **step.kwargs)
        finally:
            self._running.op = False

    def _delay(self, step: Step) -> None:
        """Holds work back, so that what comes later and does not wait for it overtakes it."""
        stream = self.current_stream(step.gpu)
        may_race = not step.op.builtin or (step.op.name in COPIES and step.argument("non_blocking"))
        if stream != self._previous_stream or may_race:
            # Equal delays would keep two streams in step, so this is halved for each that it could overtake.
            ahead = sum(not timeline.finished(*last, stream) for last in list(timeline.latest.items()))
            with torch.cuda.device(step.gpu):
                torch.cuda._sleep(_DELAY_CYCLES >> ahead)
        self._previous_stream = stream

    def _replay(self, replay: Function, graph: Any) -> None:
        __tracebackhide__ = True
        replay(graph)
        graphs.replayed(graph)
        self._launched()

    def _triton(self, run: Function, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        kernel = run(*args, **kwargs)
        if not kwargs.get("warmup"):  # That only compiles.
            for tensor in tensors_in([args, kwargs]):
                block_of(tensor).twin = None  # It may have written any of them.
            self._launched()
        return kernel

    def _launched(self) -> None:
        if not graphs.capturing():
            timeline.launch(self.current_stream(torch.cuda.current_device()), kernel=True)

    def run_exactly(self, func: Function, args: Any, kwargs: dict[str, Any], switch: str) -> Any:
        with switches.full_float32(switch):
            return func(*args, **kwargs)

    def relocate(self, tensor: Any, device: int) -> None:
        blank = block_of(tensor).blank
        with unwatched():
            tensor.data = tensor.data.to("cpu" if device == HOST else device)
        block_of(tensor).blank = blank

    def has_tf32(self, device: int) -> bool:
        return bool(torch.cuda.get_device_capability(device)[0] >= 8 and not torch.version.hip)

    def current_stream(self, device: int) -> int:
        return self.stream_number(torch.cuda.current_stream(device))

    def stream_number(self, stream: Any) -> int:
        if not hasattr(stream, "cuda_stream"):
            return ordering.ANY_STREAM
        return self._number(stream.cuda_stream, stream.device_index)

    def _number(self, handle: int, device: int | None = None) -> int:
        """Each GPU's default stream has the handle 0. The trace hooks run with the stream's GPU current."""
        device = torch.cuda.current_device() if device is None else device
        number = handle or ordering.ANY_STREAM - 1 - device
        self._devices.setdefault(number, device)
        return number

    def is_pinned(self, tensor: Any) -> bool:
        # Asking calls the driver, which fails in a forked child. There `is_initialized` is false.
        return bool(torch.cuda.is_initialized() and tensor.is_pinned())

    def uses_nccl(self, group: Any) -> bool:
        return str(torch.distributed.get_backend(group)) != "gloo"

    def _event_recorded(self, event: int, stream: int) -> None:
        self._events[event] = timeline.snapshot(self._number(stream))

    def _event_awaited(self, event: int, stream: int) -> None:
        timeline.stream_waits(self._number(stream), self._events.get(event, {}))

    def _event_finished(self, event: int) -> None:
        timeline.host_waits(self._events.get(event, {}))

    def _is_probing(self) -> bool:
        """The probes read values too, and their waits must not excuse the program."""
        return (thread.call is not None or thread.probing) and not getattr(self._running, "op", False)

    def _stream_finished(self, stream: int, device: int | None = None) -> None:
        if not self._is_probing():
            timeline.host_waits(timeline.snapshot(self._number(stream, device)))

    def _device_finished(self) -> None:
        if not self._is_probing():
            current = torch.cuda.current_device()
            for stream, device in list(self._devices.items()):
                if device == current:
                    timeline.host_waits(timeline.snapshot(stream))
            collectives.finish_all(current)

    def _event_queried(self, query: Function, event: Any) -> Any:
        if done := query(event):
            self._event_finished(event.cuda_event)
        return done

    def _stream_queried(self, query: Function, stream: Any) -> Any:
        if done := query(stream):
            self._stream_finished(stream.cuda_stream, stream.device_index)
        return done
