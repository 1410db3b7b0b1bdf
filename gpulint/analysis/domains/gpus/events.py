"""What is reported about the choice of a GPU."""

from __future__ import annotations

from gpulint.analysis.frozen import frozen
from gpulint.grades import PROVED, Grade
from gpulint.source.text import Span


@frozen
class WrongGpu:
    # Two GPUs: "meets", "launch", "replica" or "thread".
    # One for every rank: "load", "bare", "early" or "fixed".
    # Or "global", for a rank that is no index on a second node.
    kind: str
    span: Span  # the place to change
    other: Span  # what shows another GPU, or that there are several ranks
    use: Span | None = None  # where it goes wrong, if that is elsewhere
    via: tuple[Span, ...] = ()
    grade: Grade = PROVED
    gpus: tuple[str, str] = ("", "")  # how a message names the two
    saved_at: Span | None = None  # where a checkpoint is written from a GPU
    insertion: int | None = None  # the offset at which `, map_location=…` can be added
