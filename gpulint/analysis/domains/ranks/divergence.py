"""Finds the collectives that only some ranks reach, and that the others do not match."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from gpulint.analysis.domains.ranks.events import Diverged
from gpulint.analysis.domains.ranks.gates import (
    EVERYONE,
    Branch,
    Cause,
    Gate,
    Tests,
    branches_to,
    combined,
    recoveries,
    truth_of,
)
from gpulint.analysis.domains.ranks.notes import JOB, Form, Local, PerRank, local_of, without
from gpulint.analysis.model import names
from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.frames import Frame, Loop
from gpulint.analysis.model.guards import guard_of
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    Constant,
    Function,
    Instance,
    Scalar,
    Sequence,
    Tensor,
    Value,
    literal,
    noted,
)
from gpulint.grades import PROVED, Grade, latent
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes, syntax
from gpulint.source.text import Span

ANY = "any"  # the kind of a call that was not followed, and that may communicate


BUFFERS = "buffers"
_YIELD = "yield"  # it is gated as a collective is


class _Passed(NamedTuple):
    """A gate on the way to a collective."""

    gate: Gate
    test: Span
    call: Span
    via: tuple[Span, ...]
    grade: Grade


@dataclass(eq=False)
class _Collective:
    kind: str
    name: str
    span: Span
    grade: Grade
    guards: frozenset[Guard]
    gates: list[_Passed] = field(default_factory=list)

    @property
    def ranks(self) -> frozenset[int]:
        return EVERYONE.intersection(*(one.gate.ranks for one in self.gates if one.gate.ranks is not None))


class Divergence(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._tests: defaultdict[Frame, Tests] = defaultdict(Tests)
        self._reached: defaultdict[Frame, list[tuple[Span, _Collective]]] = defaultdict(list)
        self._state: dict[tuple[Instance, str], Value] = {}
        self._uneven: Local | None = None  # what the last generator's length depends on
        self._unmatched: list[tuple[_Collective, _Passed]] = []
        self._matched: set[tuple[Span, str]] = set()

    def reach(self, kind: str, name: str, span: Span, grade: Grade, guards: frozenset[Guard]) -> None:
        known = self._simple(self.vm.tests_passed(self.vm.guards | guards))
        self._reached[self.vm.frame].append((span, _Collective(kind, name, span, grade, known)))

    def has_parted(self) -> bool:
        """Whether some call under way has tested what differs between ranks."""
        tests = (self._tests[frame] for frame in self.vm.frame.stack() if frame in self._tests)
        return any(_parts(one) for each in tests for one in each.seen.values())

    def may_be_for_some_ranks(self, span: Span) -> bool:
        """Whether the rank keeps any process from the present place, or a test that was not followed may."""
        vm, gates = self.vm, self._all_gates(span)
        if gates is None or any(one.ranks is not None for one in gates) or vm.steps > vm.step_limit:
            return True
        return any(
            vm.uses(test, table("effects")["effects"]["rank"] + " .rank")
            and all(one.outcome(test) is None for one in self._tests.values())
            for test, _ in vm.tests_passed()
        )

    def _all_gates(self, span: Span) -> list[Gate] | None:
        found: list[Gate] = []
        for frame in self.vm.frame.stack():
            if (gates := self._gates(frame, span)) is None:
                return None
            found += gates
            span = frame.call.span if frame.call else span
        return found

    def tested(self, value: Value, node: nodes.Node) -> None:
        local = local_of(value)
        if (
            local
            and local.form is Form.DATA
            and isinstance(value, Tensor)
            and not (value.guessed or value.optional)
        ):
            local = local.derived(Form.NUMBER)
        seen = (
            bool(value.value)
            if isinstance(value, Constant) and not local
            else truth_of(value.note(PerRank), local)
        )
        if seen is not None or self.vm.frame in self._tests:
            self._tests[self.vm.frame].seen[node] = seen

    def assumed(self, test: nodes.Expression, outcome: bool) -> None:
        """In an arm for a run with one process, there is no other rank to differ from."""
        tests = self._tests.get(self.vm.frame)
        if tests and not tests.takers(test, outcome):
            for name, value in list(self.vm.frame.scope.cells.items()):
                if isinstance(value, Value) and (note := local_of(value)) and note.form is Form.FLAG:
                    names.bind(self.vm, name, without(value, Local))

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        tests = self._tests.get(self.vm.frame) or Tests()
        if isinstance(node, nodes.Logical):
            right = parts[1]
            last = bool(right.value) if isinstance(right, Constant) else None
            last_seen = truth_of(right.note(PerRank), local_of(right)) or last
            if (rank := parts[0].note(PerRank)) and not isinstance(rank.values[0], bool | None):
                return result  # a rank with a fallback
            outcome = combined(node.operator, tests.outcome(node.left), last_seen)
        elif isinstance(node, nodes.Unary):
            outcome = tests.outcome(node)
        else:
            return result
        result = without(without(result, PerRank), Local)
        if isinstance(result, Constant) or not isinstance(outcome, PerRank | Local):
            return result
        is_plain = isinstance(outcome, PerRank) or outcome.form is not Form.SIZE
        return noted(result, outcome) if is_plain or isinstance(node, nodes.Unary) else result

    def loop_entered(self, loop: Loop) -> None:
        source, self._uneven = loop.source, None
        columns = source.cells.get("columns") if isinstance(source, Sequence) else None
        for one in columns.members if columns else (source,):
            if (note := local_of(one)) and note.form is Form.SHARD:
                self._tests[self.vm.frame].seen[loop.node] = note

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        if new and _is_state(old, new) and self.vm.frame in self._tests:
            value = self._set_under(self._gates(self.vm.frame, span) or [], old, new, span)
            if value is not new:
                names.bind(self.vm, name, value)

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        """The hook comes after the write, so the state before it is kept here."""
        if isinstance(owner, Instance):
            old, self._state[owner, name] = self._state.get((owner, name)), value
            if _is_state(old, value) and not self.vm.frame.in_setup and self.has_parted():
                gates = [one for one in self._all_gates(span) or [] if one.ranks is not None]
                self._state[owner, name] = value = self._set_under(gates, old, value, span)
                self.vm.store.write(owner.attributes, name, value)

    def _set_under(self, gates: list[Gate], old: Value | None, new: Value, span: Span) -> Value:
        """A flag or a count that only some ranks set; one that the others have set too is not."""
        gate = next(
            (one for one in gates if one.how in ("branch", "decorator") or one.ranks is not None), None
        )
        earlier = local_of(old)
        if gate is None:
            return new
        if earlier and earlier.set_by and gate.ranks and gate.ranks - earlier.set_by:
            return noted(new, replace(earlier, is_shared=True))
        around = self.vm.enclosing(span)
        has_other_arm = any(
            isinstance(one, nodes.If) and one.test is gate.test and one.otherwise for one in around
        )
        if has_other_arm and not isinstance(new, Constant):
            return new
        return noted(new, Local(Form.FLAG, "a value that only some ranks update", span, gate.ranks))

    def yielded(self, value: Value, span: Span) -> None:
        self.reach(_YIELD, "", span, PROVED, frozenset())

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        """A generator that has just run gives the loop over it as many passes as it yields."""
        vm, loop = self.vm, self.vm.loops[-1] if self.vm.loops else None
        if self._uneven and loop and loop.frame is vm.frame:
            self._tests[vm.frame].seen[loop.node], self._uneven = self._uneven, None
        return element

    def _note_yields(self, function: Function, reached: list[_Collective]) -> None:
        yields = [one for one in reached if one.kind == _YIELD]
        endless = any(
            isinstance(one, nodes.While) and isinstance(one.test, nodes.Constant)
            for one in function.node.body
        )
        gates = [
            passed.gate
            for one in yields[:1]
            for passed in one.gates
            if len({one.span for one in yields}) == 1
        ]
        for gate in (one for one in gates if not endless or one.how in ("return", "break")):
            source = gate.cause.source if isinstance(gate.cause, Local) else "the rank"
            self._uneven = Local(
                Form.SHARD, source, Span(function.scope.path, gate.test.start, gate.test.end)
            )

    def function_left(self, function: Function, result: Value) -> Value:
        frame = self.vm.frame
        passed_on = self._close(frame)
        if function.node.is_generator:
            self._note_yields(function, passed_on)
        passed_on = [one for one in passed_on if one.kind != _YIELD]
        if passed_on and frame.caller and frame.call:
            self._reached[frame.caller] += [(frame.call.span, one) for one in passed_on]
        tests = self._tests.pop(frame, None)
        if tests and isinstance(result, Scalar) and not result.notes:
            return _answer(function.node, tests, result)
        return result

    def _close(self, frame: Frame) -> list[_Collective]:
        """Adds the gates of a call that has ended to the collectives below it."""
        alive = []
        for span, collective in self._reached.pop(frame, ()):
            gates = self._gates(frame, span)
            if gates is not None:
                alive.append(collective)
                collective.gates += [
                    _Passed(
                        gate,
                        Span(span.path, gate.test.start, gate.test.end),
                        span,
                        self.vm.via(),
                        collective.grade,
                    )
                    for gate in gates
                    if not self._excludes(frame, gate, collective)
                ]
                if self._is_optional(frame, span):
                    collective.grade = latent("if the callee's settings let it communicate")
        return alive

    def _is_optional(self, frame: Frame, span: Span) -> bool:
        """Whether a place is under a flag of unknown value, which a caller on one rank may well leave off."""
        tests = self._tests.get(frame) or Tests()
        branches = _operands(branches_to(self.vm.enclosing(span), span.start))
        return any(
            isinstance(test, nodes.Name | nodes.Attribute) and tests.outcome(test) is None
            for test, _ in branches
        )

    def _gates(self, frame: Frame, span: Span) -> list[Gate] | None:
        """`None` if a job with several processes never gets there."""
        root = frame.function.node if frame.function else self.vm.module
        if span.path != frame.scope.path or (not frame.function and frame.scope is not self.vm.top_level):
            return []
        found = list(self._decorator_gates(frame.function)) if frame.function else []
        if not root.start <= span.start < root.end:
            return found
        around, tests = (
            self.vm.memo(syntax.enclosing, root, span.start, span.end),
            self._tests.get(frame) or Tests(),
        )
        if tests.is_dead(around, span.start):
            return None
        found += recoveries(around, span)
        return (
            found + tests.gates(root, around, span.start) if any(map(_parts, tests.seen.values())) else found
        )

    def _decorator_gates(self, function: Function) -> Iterator[Gate]:
        for node, name in zip(function.node.decorators, names.decorators_of(self.vm, function), strict=True):
            last = name.rpartition(".")[2] if name else node.name if isinstance(node, nodes.Attribute) else ""
            is_library = bool(name) or last.startswith("on_")
            if is_library and last in knowledge.names("ranks", "launch", "decorators"):
                cause = PerRank(JOB["is_first"], Span(function.scope.path, node.start, node.end))
                yield Gate("decorator", node, True, cause, frozenset({0}))

    def _excludes(self, frame: Frame, gate: Gate, collective: _Collective) -> bool:
        """Whether the settings under which ranks leave are not those under which the collective runs."""
        tests = self._tests.get(frame) or Tests()
        settings = [one for one in _operands(gate.needs) if tests.outcome(one[0]) is None]
        return any((key, not holds) in collective.guards for key, holds in self._simple(settings))

    def _simple(self, branches: Iterable[Branch]) -> frozenset[Guard]:
        guards = ((guard_of(self.vm, test), side) for test, side in _operands(branches))
        return frozenset((key, holds == side) for (key, holds), side in guards)

    def entry_finished(self, entry: Entry, result: Value) -> None:
        reached = self._close(self.vm.frame)
        self._pair_buffers(reached)
        gated = [one for one in reached if one.gates and one.ranks]
        for one in (one for one in gated if one.kind != ANY):
            for passed in one.gates:
                if any(_matches(one, passed, other) for other in gated):
                    self._matched.add((passed.test, one.kind))
                else:
                    self._unmatched.append((one, passed))
        self._check_order(gated)
        self._tests.clear()
        self._reached.clear()

    def _pair_buffers(self, reached: list[_Collective]) -> None:
        """A rank that evaluates alone sends DDP's buffers early, and then not in its next training step.

        The others' next step takes them, unless another collective comes between.
        """
        for one, following in pairwise(reached):
            if one.kind == following.kind == BUFFERS and one.ranks < EVERYONE and not following.gates:
                self._matched.update((passed.test, BUFFERS) for passed in one.gates)

    def _check_order(self, gated: list[_Collective]) -> None:
        arms: defaultdict[tuple[Span, bool], dict[Span, _Collective]] = defaultdict(dict)
        for one in gated:
            if len(one.gates) == 1 and one.gates[0].gate.how == "branch":
                arms[one.gates[0].test, one.gates[0].gate.side].setdefault(one.gates[0].call, one)
        for (test, side), arm in arms.items():
            mine, others = (
                [one.kind for one in each.values()] for each in (arm, arms.get((test, False), {}))
            )
            if side and mine != others and sorted(mine) == sorted(others):
                first = next(one for one, kind in zip(arm.values(), others, strict=True) if one.kind != kind)
                self._report(first, first.gates[0], "order")

    def finished(self) -> None:
        """The halves of a pair may stand in two functions, as in a context manager."""
        left = [pair for pair in self._unmatched if (pair[1].test, pair[0].kind) not in self._matched]
        reported: set[Span] = set()
        for one, passed in sorted(left, key=lambda pair: -pair[1].grade.evidence):
            is_paired = any(other.kind == one.kind and _complements(one, other) for other, _ in left)
            if not is_paired and passed.test not in reported and passed.call not in reported:
                reported |= {passed.test, passed.call}
                self._report(one, passed, passed.gate.how)

    def _report(self, collective: _Collective, passed: _Passed, how: str) -> None:
        cause, exit = passed.gate.cause, passed.gate.exit
        self.vm.facts.add(
            Diverged(
                how,
                passed.test,
                Span(passed.test.path, exit.start, exit.end) if exit else None,
                cause.source if isinstance(cause, Local) else "the rank",
                cause.span,
                collective.name,
                collective.span,
                passed.call,
                passed.via,
                passed.grade,
            )
        )


def _is_state(old: Value | None, new: Value) -> bool:
    """Whether a flag or a number is given another value, which does not follow from the rank."""
    was_plain = isinstance(literal(old), int | float) or (isinstance(old, Scalar) and old.kind == "number")
    is_same = isinstance(new, Constant) and new.value == literal(old)
    return was_plain and not is_same and not isinstance(new, Instance | Function) and not new.note(PerRank)


def _parts(outcome: Cause | bool | None) -> bool:
    return isinstance(outcome, Local) or (isinstance(outcome, PerRank) and outcome.varies)


def _operands(branches: Iterable[Branch]) -> Iterator[Branch]:
    """What each operand must have been, where the outcome of the whole shows that."""
    for test, side in branches:
        if isinstance(test, nodes.Unary) and test.operator == "not":
            yield from _operands([(test.operand, not side)])
        elif isinstance(test, nodes.Logical) and side == (test.operator == "and"):
            yield from _operands([(test.left, side), (test.right, side)])
        else:
            yield test, side


def _complements(one: _Collective, other: _Collective) -> bool:
    return other.ranks < EVERYONE and bool(other.ranks - one.ranks)


def _matches(one: _Collective, passed: _Passed, other: _Collective) -> bool:
    """Whether the ranks that a gate keeps from one collective may call another in its place."""
    if other is one or other.kind not in (one.kind, ANY):
        return False
    sides = {each.gate.side for each in other.gates if each.test == passed.test}
    if sides:
        return passed.gate.side not in sides
    if passed.gate.ranks is not None:
        return _complements(one, other)
    return any(each.gate.cause.span == passed.gate.cause.span for each in other.gates)


def _answer(function: nodes.Function, tests: Tests, result: Value) -> Value:
    """The result of a function that returns `True` or `False` by a test of a local value."""
    for node in function.body:
        last = node.then[-1] if isinstance(node, nodes.If) and node.then else None
        answer = getattr(last.value, "value", None) if isinstance(last, nodes.Return) else None
        cause = tests.outcome(node.test) if isinstance(node, nodes.If) else None
        if isinstance(answer, bool) and isinstance(cause, Local):
            return noted(result, cause.derived(Form.FLAG))
    return result
