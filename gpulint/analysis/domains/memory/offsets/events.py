"""What is reported about offsets."""

from __future__ import annotations

from enum import Enum

from gpulint.analysis.frozen import frozen
from gpulint.source.text import Span


class Flaw(Enum):
    CONSTANT = "constant"
    LENGTHS = "lengths"  # not summed up
    NO_ZERO = "no zero"
    NO_TOTAL = "no total"
    DTYPE = "dtype"
    HOST = "host"


@frozen
class BadOffsets:
    flaw: Flaw
    origin: Span  # where the flaw came in
    made: Span  # the last step in making the offsets
    call: Span
    via: tuple[Span, ...]
    are_keys: bool
