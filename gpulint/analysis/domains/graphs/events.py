"""What the analysis of CUDA graphs tells the rules."""

from __future__ import annotations

from gpulint.analysis.frozen import frozen
from gpulint.source.text import Span


@frozen
class BrokenCapture:
    kind: str  # wait, branch, upload, optimizer, drawn, changed, scalar, turned, advanced or schedule
    span: Span
    capture: Span
    others: tuple[Span, ...] = ()  # where a frozen value changes, and the replay that ignores it
    doubt: str = ""  # what has to hold for it to happen
    via: tuple[Span, ...] = ()


@frozen
class ReboundInput:
    span: Span
    read_at: Span
    replay: Span
    via: tuple[Span, ...] = ()


@frozen
class DroppedGradients:
    span: Span  # `zero_grad`
    backward: Span
    step: Span
    via: tuple[Span, ...] = ()


@frozen
class UnreplayedOutput:
    span: Span
    made_at: Span
    capture: Span
    via: tuple[Span, ...] = ()


@frozen
class OverwrittenOutput:
    span: Span  # where it is kept
    made_at: Span
    replay: Span
    used_at: Span | None
    raises: bool  # `torch.compile` knows that the memory has been reused
    via: tuple[Span, ...] = ()
