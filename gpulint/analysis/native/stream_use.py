"""What the Python rules learn about a bound function, apart from the analysis that works it out."""

from __future__ import annotations

from typing import Literal

from gpulint.analysis.frozen import frozen
from gpulint.source.text import Span

Stream = Literal["current", "default", "private", "argument", "unknown"]


@frozen
class StreamUse:
    """Where a function uses several streams, this describes the work that is least safe."""

    stream: Stream
    launch: Span | None = None  # None if no GPU work was found
    waits_before: bool = False  # that work waits for what the caller has queued
    ordered_after: bool = False  # what the caller queues next waits for that work
    synchronises: bool = False  # the host waits for that work before the function returns
    argument: int | None = None  # for "argument": the position of the parameter that is the stream
