"""Changes the notes of a value in place, and so for all who hold it. `values.noted` makes a copy instead."""

from __future__ import annotations

from typing import TypeVar

from gpulint.analysis.model.values import External, Fact, Scalar, Tensor, Value, leaves, other_notes

F = TypeVar("F", bound=Fact)


class MustFact(Fact):
    """Where paths meet, it holds only if it is the same on both."""

    def joined(self: F, other: F | None) -> F | None:
        return self if self == other else None


def without(value: Value, *kinds: type[Fact]) -> Value:
    """For a new value, such as one that has just inherited the notes of its owner."""
    for note in value.notes:
        if isinstance(note, kinds):
            value.notes = tuple(one for one in value.notes if not isinstance(one, kinds))
            break
    return value


def set_note(value: Value, kind: type[Fact], fact: Fact | None) -> None:
    """On the new result of an operation, or on the tensors in it. `None` removes the note."""
    for leaf in (value,) if type(value) is Tensor else leaves(value):
        if (fact or leaf.notes) and isinstance(leaf, (Tensor, Scalar, External)):
            others = other_notes(leaf, kind)
            leaf.notes = (*others, fact) if fact else others


def set_notes(value: Value, kinds: tuple[type[Fact], ...], facts: tuple[Fact, ...]) -> None:
    """The same for several kinds at once."""
    for leaf in leaves(value):
        if isinstance(leaf, (Tensor, Scalar, External)):
            leaf.notes = without(leaf, *kinds).notes + facts
