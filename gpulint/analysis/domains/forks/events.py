"""What is reported about forks."""

from __future__ import annotations

from gpulint.analysis.frozen import frozen
from gpulint.grades import Grade
from gpulint.source.text import Span


@frozen
class ForkedAfterCuda:
    child: str  # "DataLoader worker", "pool's worker" or "process"
    span: Span  # the call that chooses how it is started
    use: Span  # of CUDA, in the child
    started_at: Span  # in the parent
    started_via: tuple[Span, ...]
    via: tuple[Span, ...]
    grade: Grade
    insertion: int | None = None  # the offset at which a loader's `, multiprocessing_context=…` can be added
