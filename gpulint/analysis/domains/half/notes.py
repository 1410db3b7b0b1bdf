"""What is known of a tensor's type and values, and the event that the rule words."""

from __future__ import annotations

from dataclasses import field, replace
from functools import cache

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.values import Fact, Opaque, Value
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import Span


@frozen
class Half(Fact):
    """On a tensor, a dtype or a library's model: on some path it has this type."""

    dtype: str
    origin: Span = field(compare=False)
    how: str = field(default="chosen", compare=False)  # or "autocast"
    guards: frozenset[Guard] = field(default=frozenset(), compare=False)

    def joined(self, other: Half | None) -> Half:
        return other if other and other.dtype == "float16" else self

    def limit(self, name: str) -> float:
        return float(table("half")[self.dtype][name])


@frozen
class Peak(Fact):
    """The value of largest magnitude that a tensor or a number is known to take."""

    value: float | None  # `None`: it grows with a size that is not known
    span: Span = field(compare=False)
    # A "filler" of some elements, the "limit" of a half type, the last of distinct "counts", the value of a
    # "uniform" tensor, the top of values that are "spread" down to 0, are "signed" or are "squares", the 1
    # among "flags" or of "unit" vectors, a "causal" mask's filler, the number of distinct "fractions", or a
    # factor by which values of unknown size have been "scaled".
    kind: str = "filler"

    def joined(self, other: Peak | None) -> Peak | None:
        return self if self == other else None


@frozen
class Blank(Fact):
    """A whole row of the tensor may be zero, as after padding, masking or a difference."""


@frozen
class Misfit:
    kind: str  # raises, infinite, epsilon, one, sum, square, positions, counter or optimizer
    span: Span
    dtype: str
    origin: Span
    how: str
    number: float | None = None
    other: Span | None = None  # where the number comes from, or where the harm is done
    via: tuple[Span, ...] = ()
    doubt: str = ""  # what has to hold of the values for it to do harm


@frozen
class Suspect(Fact):
    """Misfits that do harm only if the value goes on to certain operations. A `-` in a kind marks a stage."""

    events: tuple[Misfit, ...]


Note = Half | Peak | Blank | Suspect


@cache
def is_in(name: str, section: str, group: str) -> bool:
    return name in knowledge.names("half", section, group)


def plain(value: Value) -> Value:
    """Without what this family knows of it."""
    notes = tuple(one for one in value.notes if not isinstance(one, Note))
    if len(notes) == len(value.notes):
        return value
    return (
        replace(value, notes=notes, tensor=None) if isinstance(value, Opaque) else replace(value, notes=notes)
    )
