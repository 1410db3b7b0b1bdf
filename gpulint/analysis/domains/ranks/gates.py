"""Which tests in one call of a function keep some ranks from a place in it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpulint.analysis.domains.ranks.notes import RANKS, Form, Local, PerRank
from gpulint.source.python import nodes, syntax
from gpulint.source.text import Span

EVERYONE = frozenset(RANKS)
Cause = PerRank | Local
Branch = tuple[nodes.Expression, bool]  # a test and its outcome
_EXITS = {nodes.Return: "return", nodes.Break: "break", nodes.Continue: "continue"}
_UNKNOWN = (None,) * len(RANKS)


class Gate(NamedTuple):
    how: str
    test: nodes.Node
    side: bool  # the outcome for the ranks that get through
    cause: Cause
    ranks: frozenset[int] | None  # those, where the rank alone decides
    exit: nodes.Node | None = None
    needs: tuple[Branch, ...] = ()  # the branches that lead to the exit


class _Exit(NamedTuple):
    node: nodes.Node
    loop: nodes.Node | None  # the innermost around it
    branches: tuple[Branch, ...]


@dataclass
class Tests:
    """What one call has seen of the operands of its tests, and of the sources of its loops."""

    seen: dict[nodes.Node, Cause | bool | None] = field(default_factory=dict)

    def outcome(self, test: nodes.Node) -> Cause | bool | None:
        """A `bool` is the same everywhere, and `None` is not known to differ."""
        if isinstance(test, nodes.Unary) and test.operator == "not":
            inner = self.outcome(test.operand)
            if isinstance(inner, PerRank):
                return PerRank(tuple(one if one is None else not one for one in inner.values), inner.span)
            return not inner if isinstance(inner, bool) else inner
        if isinstance(test, nodes.Logical):
            return combined(test.operator, self.outcome(test.left), self.outcome(test.right))
        return self.seen.get(test)

    def takers(self, test: nodes.Node, side: bool) -> frozenset[int]:
        """The ranks on which a test may have an outcome."""
        if (outcome := self.outcome(test)) is None:
            return EVERYONE
        values = _values(outcome)
        return frozenset(rank for rank in RANKS if values[rank] in (None, side))

    def is_dead(self, around: list[nodes.Node], start: int) -> bool:
        """Whether a place is only for a run with one process."""
        return any(not self.takers(*branch) for branch in branches_to(around, start))

    def gates(self, root: nodes.Function | nodes.Module, around: list[nodes.Node], start: int) -> list[Gate]:
        inside = branches_to(around, start)
        found = [gate for test, side in inside if (gate := self._gate("branch", test, side))]
        loops = [one for one in around if _repeats(one, start)]
        for loop in (one for one in loops if not _is_bounded(one)):
            if isinstance(loop, nodes.While) and (gate := self._gate("loop", loop.test, True)):
                found.append(gate)
            elif isinstance(cause := self.seen.get(loop), Local):
                source = loop.source if isinstance(loop, nodes.For) else loop
                found.append(Gate("loop", source, True, cause, None))
        exits = list(self._exits(root.body, None, ()))
        for one in (one for one in exits if _cuts_off(one, loops, start)):
            found += self._exit_gates(one, exits, {test for test, _ in inside})
        return found

    def _gate(self, how: str, test: nodes.Node, side: bool) -> Gate | None:
        cause, ranks = self.outcome(test), self.takers(test, side)
        if isinstance(cause, Local):
            return Gate(how, test, side, cause, None)
        return (
            Gate(how, test, side, cause, ranks) if isinstance(cause, PerRank) and ranks < EVERYONE else None
        )

    def _exit_gates(self, exit: _Exit, exits: list[_Exit], shared: set[nodes.Expression]) -> Iterator[Gate]:
        how = _EXITS[type(exit.node)]
        for position, (test, side) in enumerate(exit.branches):
            is_mirrored = any(
                (test, not side) in one.branches and type(one.node) is type(exit.node) for one in exits
            )
            if test in shared or is_mirrored:
                continue
            is_direct = position == len(exit.branches) - 1
            gate = self._gate(how, test, not side)
            leavers, cause = self.takers(test, side), self.outcome(test)
            if gate and gate.ranks is not None and leavers == EVERYONE and not is_direct:
                continue
            if gate is None and isinstance(cause, PerRank) and leavers < EVERYONE and exit.loop:
                gate = Gate(how, test, not side, cause, EVERYONE - leavers)
            if gate:
                yield gate._replace(exit=exit.node, needs=exit.branches)

    def _exits(
        self, block: list[nodes.Statement], loop: nodes.Node | None, branches: tuple[Branch, ...]
    ) -> Iterator[_Exit]:
        for node in block:
            if type(node) in _EXITS:
                yield _Exit(node, loop, branches)
            elif isinstance(node, nodes.If):
                for side, arm in (True, node.then), (False, node.otherwise):
                    if self.takers(node.test, side):
                        yield from self._exits(arm, loop, (*branches, (node.test, side)))
            elif isinstance(node, nodes.For | nodes.While):
                yield from self._exits(node.body, node, branches)
            elif isinstance(node, nodes.With | nodes.Try):
                yield from self._exits(node.body, loop, branches)


def combined(operator: str, left: Cause | bool | None, right: Cause | bool | None) -> Cause | bool | None:
    """The outcome of `and` or `or`."""
    if left is None and right is None:
        return None
    decisive = operator == "or"
    values = tuple(
        decisive if decisive in pair else None if None in pair else not decisive
        for pair in zip(_values(left), _values(right), strict=True)
    )
    ranks = [one for one in (left, right) if isinstance(one, PerRank) and one.varies]
    if len(set(values)) > 1:
        return PerRank(values, ranks[0].span)
    local = next((one for one in (left, right) if isinstance(one, Local)), None)
    return local if values[0] is None else values[0]


def truth_of(rank: PerRank | None, local: Local | None) -> Cause | None:
    if rank:
        return PerRank(tuple(one if one is None else bool(one) for one in rank.values), rank.span)
    return local.derived() if local and local.form in (Form.NUMBER, Form.FLAG, Form.SIZE) else None


def branches_to(around: list[nodes.Node], start: int) -> list[Branch]:
    """The outcomes that lead into the arms which hold a place."""
    found: list[Branch] = []
    for node in around:
        if isinstance(node, nodes.If) and start >= node.test.end:
            found.append((node.test, bool(node.then) and start < node.then[-1].end))
        elif isinstance(node, nodes.Conditional) and not node.test.start <= start < node.test.end:
            found.append((node.test, start < node.then.end))
        elif isinstance(node, nodes.Logical) and start >= node.right.start:
            found.append((node.left, node.operator == "and"))
    return found


def _values(outcome: Cause | bool | None) -> tuple[bool | None, ...]:
    if isinstance(outcome, PerRank):
        return outcome.values
    return (outcome,) * len(RANKS) if isinstance(outcome, bool) else _UNKNOWN


def _is_bounded(loop: nodes.Node) -> bool:
    """A loop over a shard that has a `break` of its own mostly runs for a set number of steps."""
    return isinstance(loop, nodes.For) and any(
        isinstance(one, nodes.Break) for one in nodes.walk(loop.body, nodes.Statement)
    )


def recoveries(around: list[nodes.Node], span: Span) -> Iterator[Gate]:
    """A rank that runs out of memory and goes on has left out the rest of the `try`."""
    for node in (one for one in around if isinstance(one, nodes.Try)):
        for caught, handler in zip(node.caught, node.handlers, strict=True):
            is_memory = caught is not None and ".OutOfMemoryError" in syntax.features(caught)
            if caught and is_memory and handler and isinstance(handler[-1], nodes.Continue):
                cause = Local(
                    Form.NUMBER,
                    "whether a rank runs out of memory",
                    Span(span.path, caught.start, caught.end),
                )
                yield Gate("continue", caught, span.start < caught.start, cause, None, handler[-1])


def _repeats(node: nodes.Node, start: int) -> bool:
    if isinstance(node, nodes.For | nodes.While):
        return bool(node.body) and (start >= node.body[0].start) and start < node.body[-1].end
    return isinstance(node, syntax.LOOPS)


def _cuts_off(exit: _Exit, loops: list[nodes.Node], start: int) -> bool:
    """Whether a rank that takes an exit passes a place less often for it."""
    if isinstance(exit.node, nodes.Return):
        return exit.node.end <= start or any(one.start < exit.node.start < one.end for one in loops)
    return exit.loop in loops and (isinstance(exit.node, nodes.Break) or exit.node.end <= start)
