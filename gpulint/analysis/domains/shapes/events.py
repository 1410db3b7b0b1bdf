"""Where variation begins, and the tuners that it reaches."""

from __future__ import annotations

from dataclasses import field
from enum import Enum

from gpulint.analysis.domains.switches.events import Conditions, Setting
from gpulint.analysis.frozen import frozen
from gpulint.source.text import Span


class Cause(Enum):
    LONGEST = "longest"
    PACKED = "packed"
    RANDOM = "random"
    COUNTER = "counter"
    GROWTH = "growth"
    FILE = "file"
    TOKENS = "tokens"
    SELECTION = "selection"
    DETECTOR = "detector"


@frozen
class Source:
    span: Span
    cause: Cause
    when: Conditions = field(default=frozenset(), compare=False)
    loop: Span | None = None  # the loop in each of whose passes it is drawn
    is_image: bool = False
    is_schedule: bool = field(
        default=False, compare=False
    )  # a counter rounded down to what may be few stages


@frozen
class Retuned:
    """Varying shapes reach a convolution while cuDNN benchmarks."""

    setting: Setting
    source: Source
    convolution: Span
    via: tuple[Span, ...]


@frozen
class Unproved:
    setting: Setting
    source: Source | None  # of shapes that vary, and go into code that was not followed


@frozen
class Recompiled:
    tuner: str  # "compile", "script", "autotune" or "constexpr"
    span: Span  # where it is set up
    call: Span
    source: Source
    argument: str  # the parameter's name, where it is known
    is_shape: bool
    via: tuple[Span, ...]
    raises: bool = False  # `fullgraph=True`
    literal: Span | None = None  # the `False` of `dynamic=False`
    may_be_few: bool = False  # static shapes were asked for, and it is not shown that many recur
