"""What the pairing tracker reports."""

from __future__ import annotations

from dataclasses import dataclass

from gpulint.source.text import Span


@dataclass(frozen=True)
class NeverAwaited:
    origin: Span
    is_given: bool  # it comes from a caller or a callee, rather than being made at `origin`


class IgnoredEvent(NeverAwaited):
    pass


class IgnoredHandle(NeverAwaited):
    pass
