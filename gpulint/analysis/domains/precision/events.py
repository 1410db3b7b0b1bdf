"""Where TF32 meets something that it harms, or a request that it were off."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from gpulint.analysis.domains.switches.events import Setting
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import Device
from gpulint.grades import PROVED, Grade
from gpulint.source.text import Span


@dataclass(frozen=True, eq=False)
class Float32Op:
    """One run of a float32 operation on what may be a GPU."""

    span: Span
    name: str
    switch: str  # "matmul", "conv" or "rnn"; or "onnxruntime"
    setting: Setting  # off only where the program has said so
    device: Device
    via: tuple[Span, ...]
    is_learned: bool = False  # a layer or a whole model
    partly_off: Setting | None = None  # turns TF32 off for other work, and leaves this


class Need(Enum):
    COMPARISON = "comparison"
    LARGE_VALUES = "large values"
    ANGLES = "angles"
    INTEGERS = "integers"
    COORDINATES = "coordinates"
    OFFSETS = "offsets"
    CANCELLATION = "cancellation"
    SOLVER = "solver"


@frozen
class Exposed:
    work: Float32Op
    need: Need
    span: Span  # of what needs float32
    via: tuple[Span, ...]
    detail: str = ""  # the tolerance, or the size of the values
    grade: Grade = PROVED


@frozen
class LeftOn:
    """A switch was set to turn TF32 off, and this work still uses it."""

    switch: Setting
    work: Float32Op


@frozen
class TurnedBackOn:
    """TF32 was turned off, and on again by a line that does not say so, or before anything had run."""

    switch: Setting
    work: Float32Op


@frozen
class Undecided:
    work: Float32Op
    is_compared: bool  # a result in TF32 is checked, to a tolerance that is not known


@frozen
class ImpreciseDot:
    span: Span
    insertion: int
    evidence: Span
    reason: str  # "cast", "launch" or "unchecked"
    via: tuple[Span, ...] = ()
    is_only_possible: bool = False  # float32 is allowed, and nothing shows that its digits are needed
