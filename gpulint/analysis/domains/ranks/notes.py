"""How a value differs between ranks.

What follows from the rank is worked out for each process of a model job, of two nodes with four GPUs each.
So `rank in (-1, 0)` is seen to part the ranks, and `rank != -1` is not.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Any

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.values import UNKNOWN, Fact, Value
from gpulint.knowledge import table
from gpulint.knowledge.torch import Names
from gpulint.source.text import Span

_WORLD, _NODE = 8, 4
RANKS = range(_WORLD)
JOB: dict[str, tuple[Any, ...]] = {
    "rank": tuple(RANKS),
    "local_rank": tuple(rank % _NODE for rank in RANKS),
    "node": tuple(rank // _NODE for rank in RANKS),
    "is_first": tuple(rank == 0 for rank in RANKS),
    "is_local_first": tuple(rank % _NODE == 0 for rank in RANKS),
    "world_size": (_WORLD,) * _WORLD,
    "node_size": (_NODE,) * _WORLD,
    "true": (True,) * _WORLD,
}


@frozen
class PerRank(Fact):
    """A value in each process of the model job. In a condition, `None` is an outcome that is not known."""

    values: tuple[Any, ...]
    span: Span  # where the rank was read
    is_guess: bool = False  # it was read from an object of unknown type, or mixed with an unknown number

    @property
    def varies(self) -> bool:
        return len(set(self.values)) > 1

    def joined(self, other: PerRank | None) -> PerRank | None:
        """A path without a rank is taken to be the one for a single process."""
        return self if other is None or other.values == self.values else None


class Form(Enum):
    LOADER = "gives each rank as many batches, but its own"
    SHARD = "as a loader, but its length may differ"
    DATA = "a batch, or what is computed from one; tests of it are mostly of its layout"
    SIZE = "of data; only whether it is zero is taken to differ"
    NUMBER = "any test of it may differ"
    FLAG = "set on only some ranks"


@dataclass(eq=False)
class Local(Fact):
    """A value that each rank has its own of."""

    form: Form
    source: str
    span: Span
    set_by: frozenset[int] | None = None  # the ranks that set a flag, where the rank alone decides
    is_shared: bool = False  # a collective has since made it the same everywhere, in place

    def joined(self, other: Local | None) -> Local | None:
        """Reduced on one path is reduced: the other is mostly for a single process."""
        if other is None:
            return self if self.form in (Form.FLAG, Form.LOADER) else None
        return other if other.is_shared else self

    def outline(self) -> object:
        return self.form, self.set_by, self.is_shared

    def derived(self, form: Form | None = None) -> Local:
        return Local(form or self.form, self.source, self.span)


def local_of(value: Value | None) -> Local | None:
    note = value.note(Local) if value else None
    return None if note is None or note.is_shared else note


def without(value: Value, kind: type[Fact]) -> Value:
    if value is UNKNOWN or not value.note(kind):
        return value
    value = copy(value)
    value.notes = tuple(note for note in value.notes if not isinstance(note, kind))
    return value


@cache
def column(section: str, name: str) -> tuple[Any, ...] | None:
    """What a name from one of the sections of `ranks.toml` gives on each rank."""
    return next((JOB[key] for key, words in table("ranks")[section].items() if name in Names.of(words)), None)
