"""Where variation begins, and the tuners that it reaches."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from gpulint.analysis.domains.switches.events import Conditions, Setting
from gpulint.source.text import Span


class Why(Enum):
    LONGEST = "longest"
    PACKED = "packed"
    RANDOM = "random"
    COUNTER = "counter"
    GROWTH = "growth"
    FILE = "file"
    TOKENS = "tokens"
    SELECTION = "selection"
    DETECTOR = "detector"


@dataclass(frozen=True)
class Source:
    span: Span
    why: Why
    when: Conditions = field(default=frozenset(), compare=False)
    loop: Span | None = None  # the loop in each of whose passes it is drawn
    is_image: bool = False


@dataclass(frozen=True)
class Retuned:
    """Varying shapes reach a convolution while cuDNN benchmarks."""

    setting: Setting
    source: Source
    convolution: Span
    via: tuple[Span, ...]


@dataclass(frozen=True)
class Unproved:
    setting: Setting


@dataclass(frozen=True)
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
