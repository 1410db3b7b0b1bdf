"""Which memory a value stands for: tensors, their views, arrays that alias them, and raw pointers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import field

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.store import Cells
from gpulint.analysis.model.values import (
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Opaque,
    Partial,
    Sequence,
    Storage,
    Tensor,
    Value,
    other_notes,
)
from gpulint.source.python import nodes
from gpulint.source.text import Span

WHOLE, PREFIX = "whole", "prefix"  # of one dimension
Key = tuple[Hashable, ...]  # a subscript: what it selects in each dimension


@frozen
class Each:
    """The member that a loop takes on one of its passes. Sooner or later a loop takes them all."""

    turn: int


@frozen
class Buffer(Fact):
    storage: Storage
    region: tuple[Key, ...] = ()
    reordered: bool = False
    holder: Cells | None = field(default=None, compare=False)  # the `members` of the `Opaque` it was made for

    def joined(self, other: Buffer | None) -> Buffer:
        """Work is more likely to be queued on memory that the entry made than on what it found."""
        return other if other and other.storage.born and not self.storage.born else self

    def part(self, *key: Hashable) -> Buffer:
        if all(one is WHOLE for one in key):
            return self
        return Buffer(self.storage, (*self.region, key), self.reordered, self.holder)

    def overlaps(self, other: Buffer) -> bool:
        """Whether two parts of one storage are known to share memory."""
        keys = zip(self.region, other.region, strict=False)
        return all(_meet(*pair) for first, second in keys for pair in zip(first, second, strict=False))

    def outline(self) -> object:
        return None


def _meet(first: Hashable, second: Hashable) -> bool:
    if first == second or first is WHOLE or second is WHOLE:
        return True
    return isinstance(first, Each) != isinstance(second, Each) or {first, second} == {PREFIX, 0}


def attach(value: Value, fact: Fact) -> Value:
    """Puts a note on the value itself, so that all who hold it see the note."""
    if isinstance(value, Opaque):
        if isinstance(fact, Buffer):
            fact = Buffer(fact.storage, fact.region, fact.reordered, value.members)
        if value.tensor:
            attach(value.tensor, fact)
    value.notes = (*other_notes(value, type(fact)), fact)
    return value


def known_buffer(value: Value) -> Buffer | None:
    if value.notes and (buffer := value.note(Buffer)):
        return buffer
    tensor = value.tensor if isinstance(value, Opaque) else value
    return Buffer(tensor.storage) if isinstance(tensor, Tensor) else None


def held(roots: Iterable[object], limit: int = 2000) -> Iterator[Value]:
    """The values that can be reached from some, through containers, attributes and closures."""
    pending, seen = list(roots), set[int]()
    while pending and len(seen) < limit:
        value = pending.pop()
        if not isinstance(value, Value) or id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, Sequence):
            pending += value.items.members
        elif isinstance(value, Mapping):
            pending += value.cells.values()
        elif isinstance(value, Instance | External):
            pending += value.attributes.values()
        elif isinstance(value, Opaque):
            pending += value.members.values()
        elif isinstance(value, Partial):
            pending += (value.callee, *value.arguments, *value.keywords.values())
        elif isinstance(value, Function) and value.scope.parent and not value.owner:
            pending += value.scope.cells.values()


def storages_held(roots: Iterable[object]) -> set[Storage]:
    return {buffer.storage for value in held(roots) if (buffer := known_buffer(value))}


def end_of(function: Function) -> Span:
    """Its last `return` with a value, else its last statement."""
    node = function.node
    returns = [one for one in nodes.walk(node.body) if isinstance(one, nodes.Return) and one.value]
    last: nodes.Node = max(returns, key=lambda one: one.start) if returns else (node.body or [node])[-1]
    return Span(function.scope.path, last.start, last.end if isinstance(last, nodes.Return) else last.start)
