"""What is reported about collectives."""

from __future__ import annotations

from gpulint.analysis.frozen import frozen
from gpulint.grades import Grade
from gpulint.source.text import Span


@frozen
class Diverged:
    how: str  # "branch", "decorator", "return", "continue", "break", "loop" or "order"
    test: Span  # where the ranks part
    exit: Span | None
    source: str  # what the test depends on, such as "the rank"
    source_span: Span
    collective: str  # as a message names it
    collective_span: Span
    call: Span  # that leads to the collective, in the function of the test
    via: tuple[Span, ...]
    grade: Grade
