"""Which queued GPU work is known to be finished before which other: a vector clock for each stream."""

from __future__ import annotations

Clock = dict[int, int]  # for each stream, the tick up to which its work is known to be done

tick = 0  # counts the launches on all streams
kernels = 0  # those that are not copies
backward_passes = 0
used = False  # whether anything has been on the GPU
concurrent = False  # whether a side stream, a queued copy of host memory or a collective has been used
latest: Clock = {}
host: Clock = {}
_waited: dict[int, Clock] = {}


def launch(stream: int, kernel: bool) -> int:
    global tick, kernels
    tick += 1
    kernels += kernel
    latest[stream] = tick
    return tick


def snapshot(stream: int) -> Clock:
    """What an event recorded on the stream now stands for."""
    return {**_waited.get(stream, {}), stream: latest.get(stream, 0)}


def stream_waits(stream: int, clock: Clock) -> None:
    _merge(_waited.setdefault(stream, {}), clock)


def host_waits(clock: Clock) -> None:
    _merge(host, clock)


def finished(stream: int, at: int, seen_from: int | None) -> bool:
    """Whether launch `at` of a stream precedes what comes next on another, or on the host (None)."""
    if stream == seen_from or at <= host.get(stream, 0):
        return True
    return seen_from in _waited and at <= _waited[seen_from].get(stream, 0)


def queued() -> list[tuple[int, int]]:
    """For each busy stream: the last launch that the host has waited for, and the last launch."""
    return [(host.get(stream, 0), at) for stream, at in list(latest.items()) if at > host.get(stream, 0)]


def _merge(into: Clock, other: Clock) -> None:
    for stream, at in list(other.items()):
        if at > into.get(stream, 0):
            into[stream] = at
