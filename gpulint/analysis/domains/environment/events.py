"""What is reported about the environment."""

from __future__ import annotations

from gpulint.analysis.frozen import frozen
from gpulint.source.text import Span


@frozen
class LateVariable:
    name: str
    span: Span
    via: tuple[Span, ...]
    stage: str  # at which it is read
    read_at: Span
    read_via: tuple[Span, ...]
    picks_first_gpu: bool  # which is the one that is used anyway
