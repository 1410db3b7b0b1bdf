"""Follows lines from one version of a text to another."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import SequenceMatcher


def kept_rows(lines: Sequence[str], other: Sequence[str]) -> dict[int, int]:
    """For each line that both versions have, its row in `other`. Rows count from 1."""
    blocks = (
        [(0, 0, len(lines))] if lines == other else SequenceMatcher(None, lines, other).get_matching_blocks()
    )
    return {here + 1 + row: there + 1 + row for here, there, size in blocks for row in range(size)}
