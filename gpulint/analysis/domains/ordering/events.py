"""What the ordering trackers report."""

from __future__ import annotations

from enum import Enum

from gpulint.analysis.frozen import frozen
from gpulint.grades import PROVED, Grade
from gpulint.source.text import Span


class AccessKind(Enum):
    READS = "reads"
    WRITES = "writes"
    HANDS_OVER = "hands over"  # to a caller or another thread
    ALLOCATES = "allocates"
    CALLS = "calls"  # the caller of the function, who made its arguments


@frozen
class CustomOp:
    name: str
    stream: str  # "current", "default", "private", "given" or "unknown"
    runtime: str = "extension"  # or the library that launches it
    launch: Span | None = None  # in native code


@frozen
class Access:
    """One use of a buffer."""

    span: Span
    act: AccessKind
    via: tuple[Span, ...] = ()
    switch: Span | None = None  # where its side stream was made current
    op: CustomOp | None = None


@frozen
class Hazard:
    """Two uses of the same memory, one of them a write, that nothing orders."""

    earlier: Access
    later: Access


@frozen
class StreamRace(Hazard):
    is_in_closure: bool = False  # `later` is, so it races only through the closure's call


class CustomOpRace(Hazard):
    pass


class UncheckedOp(Hazard):
    """`earlier` is a custom op whose stream is not known."""


class CopyInFlight(Hazard):
    """`later` is by the host."""


class BusyBuffer(Hazard):
    """`earlier` is an asynchronous collective or send."""


@frozen
class UncapturedOp:
    """A custom op that leaves the stream of a graph capture."""

    access: Access
    capture: Span


@frozen
class FreedInUse:
    allocated: Span
    used: Access  # on another stream
    freed: Span
    names_own_stream: bool = False  # `used` is a `record_stream` that names the allocating stream


@frozen
class Mistimed:
    """`fault` is "stop" (work is queued at the stop), "start" (at the start), "timer" or "event"."""

    fault: str
    reading: Span  # the one to wait before
    other: Span | None  # the other end of the interval
    work: Span
    via: tuple[Span, ...]
    grade: Grade = PROVED


@frozen
class NeverAwaited:
    origin: Span
    is_given: bool  # it comes from a caller or a callee, rather than being made at `origin`


class IgnoredEvent(NeverAwaited):
    pass


class IgnoredHandle(NeverAwaited):
    pass
