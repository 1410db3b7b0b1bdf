"""What is reported about unwritten memory."""

from __future__ import annotations

from gpulint.analysis.frozen import frozen
from gpulint.source.text import Span


@frozen
class UnwrittenRead:
    allocated: Span
    allocator: str
    read: Span
    via: tuple[Span, ...]
    partly_written: Span | None = None
    in_kernel: Span | None = None  # where a kernel that `read` launches needs the old values
    accumulates: bool = False
    is_parameter: bool = False
    doubt: str = ""  # what may make it harmless, unless it is one of the plain kinds
