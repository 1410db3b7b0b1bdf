"""Devices, streams and events. Work runs at once; what is kept is the order that a GPU would promise."""

from __future__ import annotations

import itertools
import threading
import time
from typing import Any

import torch

from .. import journal, timeline
from ..probes import collectives, replays
from ..state import HOST
from . import driver

_numbers = itertools.count(1)
_homes: dict[int, int] = {}  # the GPU of each side stream


class _Current(threading.local):
    device = 0

    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}  # of the GPUs where it is not the default one


current = _Current()
capturing: set[int] = set()  # the streams whose work goes into a graph


def parse(device: Any) -> int | None:
    """None for a device that is not emulated, such as `meta`."""
    if isinstance(device, int):
        return device
    parsed = torch.device(device)
    if parsed.type == "cuda":
        return current.device if parsed.index is None else int(parsed.index)
    return HOST if parsed.type == "cpu" else None


def as_device(device: int) -> Any:
    return torch.device("cpu") if device == HOST else torch.device("cuda", device)


def set_device(device: Any) -> None:
    index = None if device is None else parse(device)
    if index is not None and index >= 0:
        driver.use(index)
        current.device = index


def current_device() -> int:
    driver.use()
    return current.device


def _gpu(device: Any) -> int:
    index = None if device is None else parse(device)
    return current.device if index is None or index < 0 else index


def refuse_in_capture(what: str = "operation") -> None:
    __tracebackhide__ = True
    if capturing:
        replays.refused(problem := f"CUDA error: {what} not permitted when stream is capturing")
        raise RuntimeError(problem)


class DeviceGuard:
    def __init__(self, device: Any) -> None:
        self.wanted = device.device if isinstance(device, torch.Tensor) else device

    def __enter__(self) -> None:
        self.before = current.device
        set_device(self.wanted)

    def __exit__(self, *error: Any) -> None:
        current.device = self.before


def default_number(device: int) -> int:
    return -2 - device


class Stream:
    device_type = 1  # CUDA's

    def __init__(self, device: Any = None, priority: int = 0, **options: Any) -> None:
        self.device_index = _gpu(options.get("device_index", device))
        driver.use(self.device_index)
        self.priority = priority
        self.cuda_stream = self.stream_id = options["stream_id"] if "stream_id" in options else next(_numbers)
        _homes[self.cuda_stream] = self.device_index
        self._guards: list[StreamGuard] = []

    @property
    def number(self) -> int:
        """Each GPU's default stream has the handle 0."""
        return self.cuda_stream or default_number(self.device_index)

    @property
    def native_handle(self) -> int:
        return self.cuda_stream

    @property
    def device(self) -> Any:
        return as_device(self.device_index)

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        if self.number in capturing:
            refuse_in_capture()
        timeline.host_waits(timeline.snapshot(self.number))

    def query(self) -> bool:
        self.synchronize()
        return True

    def is_capturing(self) -> bool:
        return self.number in capturing

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def __enter__(self) -> Stream:
        self._guards.append(StreamGuard(self))
        self._guards[-1].__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._guards.pop().__exit__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.number == self.number

    def __hash__(self) -> int:
        return self.number

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, device: Any = None, **options: Any) -> None:
        super().__init__(device, stream_id=stream_ptr)


class Event:
    def __init__(self, enable_timing: bool = False, *flags: bool, **options: bool) -> None:
        self._timed = enable_timing
        self._clock: timeline.Clock = {}
        self._time: float | None = None
        self._captured = False
        self.device: Any = None

    def record(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        self._clock, self.device = timeline.snapshot(stream.number), stream.device
        self._captured = stream.number in capturing
        self._time = time.process_time()  # the one clock that the timing probe leaves alone

    def wait(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        timeline.stream_waits(stream.number, self._clock)
        if self._captured and capturing:
            capturing.add(stream.number)

    def synchronize(self) -> None:
        if self._captured:
            refuse_in_capture()
        timeline.host_waits(self._clock)

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end_event: Event) -> float:
        if not (self._timed and end_event._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._time is None or end_event._time is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return max(end_event._time - self._time, 1e-6) * 1000


def default_stream(device: Any = None) -> Stream:
    return Stream(device, stream_id=0)


def current_stream(device: Any = None) -> Stream:
    return current.streams.get(_gpu(device)) or default_stream(device)


def current_number(device: int) -> int:
    stream = current.streams.get(device)
    return stream.number if stream else default_number(device)


def _choose(stream: Stream) -> None:
    if stream.cuda_stream:
        current.streams[stream.device_index] = stream
        timeline.concurrent = True
    else:
        current.streams.pop(stream.device_index, None)


def set_stream(stream: Stream | None) -> None:
    """It makes the stream's GPU the current one too."""
    if stream is not None:
        _choose(stream)
        current.device = stream.device_index


class StreamGuard:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        if self.stream is not None:
            self.before = current_stream(self.stream.device_index), current.device
            set_stream(self.stream)

    def __exit__(self, *error: Any) -> None:
        if self.stream is not None:
            _choose(self.before[0])
            current.device = self.before[1]


def synchronize(device: Any = None) -> None:
    __tracebackhide__ = True
    gpu = _gpu(device)
    driver.use(gpu)
    refuse_in_capture()
    for number in list(timeline.latest):
        if (_homes.get(number, gpu) if number > 0 else -2 - number) == gpu:
            timeline.host_waits(timeline.snapshot(number))
    collectives.finish_all(gpu)


def _begin_test() -> None:
    timeline.concurrent = bool(current.streams) or driver.forked


journal.before_each_test(_begin_test)
