"""Devices, streams and events. Work runs at once; what is kept is the order that a GPU would promise."""

from __future__ import annotations

import itertools
import threading
import time
from typing import Any

import torch

from .. import timeline
from ..probes import collectives
from ..state import HOST

_numbers = itertools.count(1)


class _Current(threading.local):
    device = 0
    stream: Stream | None = None


current = _Current()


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
        current.device = index


class DeviceGuard:
    def __init__(self, device: Any) -> None:
        self.wanted = device.device if isinstance(device, torch.Tensor) else device

    def __enter__(self) -> None:
        self.before = current.device
        set_device(self.wanted)

    def __exit__(self, *error: Any) -> None:
        current.device = self.before


class Stream:
    def __init__(self, device: Any = None, priority: int = 0, **options: Any) -> None:
        self.device_index = parse("cuda" if device is None else device) or 0
        self.priority = priority
        self.cuda_stream = self.stream_id = next(_numbers)
        self._outer: list[Stream | None] = []

    @property
    def device(self) -> Any:
        return as_device(self.device_index)

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        timeline.stream_waits(self.cuda_stream, timeline.snapshot(stream.cuda_stream))

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        timeline.host_waits(timeline.snapshot(self.cuda_stream))

    def query(self) -> bool:
        self.synchronize()
        return True

    def is_capturing(self) -> bool:
        return False

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def __enter__(self) -> Stream:
        self._outer.append(current.stream)
        current.stream = self
        return self

    def __exit__(self, *error: Any) -> None:
        current.stream = self._outer.pop()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.cuda_stream == self.cuda_stream

    def __hash__(self) -> int:
        return self.cuda_stream

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, device: Any = None, **options: Any) -> None:
        super().__init__(device)
        self.cuda_stream = self.stream_id = stream_ptr


class Event:
    def __init__(self, enable_timing: bool = False, *flags: bool, **options: bool) -> None:
        self._timed = enable_timing
        self._clock: timeline.Clock = {}
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        self._clock = timeline.snapshot((stream or current_stream()).cuda_stream)
        self._time = time.process_time()  # the one clock that the timing probe leaves alone

    def wait(self, stream: Stream | None = None) -> None:
        timeline.stream_waits((stream or current_stream()).cuda_stream, self._clock)

    def synchronize(self) -> None:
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


_default = Stream(0)
_default.cuda_stream = _default.stream_id = 0


def default_stream(device: Any = None) -> Stream:
    return _default


def current_stream(device: Any = None) -> Stream:
    return current.stream or _default


def set_stream(stream: Stream | None) -> None:
    current.stream = stream or current.stream


class StreamGuard:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self.before = current.stream
        set_stream(self.stream)

    def __exit__(self, *error: Any) -> None:
        current.stream = self.before


def synchronize(device: Any = None) -> None:
    timeline.host_waits(timeline.latest)
    collectives.finish_all()
