"""Faults in a kernel's addresses, the same for Triton and for CUDA."""

from __future__ import annotations

from typing import NamedTuple

from gpulint.analysis.frozen import frozen
from gpulint.source.text import Span

INT32_LIMIT = 1 << 31


@frozen
class NarrowOffset:
    """A product in 32 bits that ends up in an address."""

    span: Span
    kernel: Span
    index: Span  # where the factor that grows comes from
    reason: str  # one of those that the rule words
    evidence: Span
    reaches: int | None = None  # the largest offset, or the size of the buffer
    step: int | None = None  # the other factor
    limit: int = INT32_LIMIT
    is_cuda: bool = False
    via: tuple[Span, ...] = ()


@frozen
class UnguardedAccess:
    span: Span
    kernel: Span
    writes: bool
    rounding: str  # "grid", "block", "row" or "loop"
    rounded_at: Span
    reason: str  # why the size need not fill the block: one of those that the rule words
    masked_at: Span | None = None  # where the kernel bounds the same offsets
    size: int | None = None
    block: int | None = None
    is_masked: bool = False  # along other axes
    is_cuda: bool = False
    via: tuple[Span, ...] = ()


class Argument(NamedTuple):
    """A number, or a tensor or its memory, as far as it is known."""

    number: int | None = None
    sizes: tuple[int, ...] | None = None
    extent: int | None = None  # how many elements lie from its first to its last


@frozen
class LargeCall:
    """Large sizes are given to a function that may be an extension's."""

    function: str
    arguments: tuple[Argument, ...]
    made_at: Span  # the largest of them
    via: tuple[Span, ...]
