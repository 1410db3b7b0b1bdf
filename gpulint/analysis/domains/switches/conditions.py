"""Relates the tests of a program to each other, so that `not x` here and `if x` there exclude each other."""

from __future__ import annotations

from operator import gt, lt
from typing import Any

from gpulint.analysis.domains.switches.events import Conditions, Predicate
from gpulint.analysis.domains.switches.options import Option, subject, usual_value
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.notes import MustFact
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    UNKNOWN,
    Constant,
    External,
    Opaque,
    Scalar,
    Value,
    leaves,
    literal,
    noted,
)
from gpulint.source.python import nodes

Cases = tuple[tuple[nodes.Literal, Conditions], ...]
ALWAYS: Conditions = frozenset()
_MOST_CASES = 8
_ORDERS: dict[str, tuple[Any, bool]] = {
    "<": (lt, False),
    ">=": (lt, True),
    ">": (gt, False),
    "<=": (gt, True),
}


@frozen
class Choice(MustFact):
    """The constants that a value can be, and when it is each."""

    cases: Cases


def agree(first: Conditions, second: Conditions) -> bool:
    for predicate, answer in second:
        if (predicate, not answer) in first:
            return False
        if answer and predicate.equals:
            rivals = (other for other, holds in first if holds and other.subject == predicate.subject)
            if any(other.equals not in (None, predicate.equals) for other in rivals):
                return False
    return True


def is_unusual(conditions: Conditions) -> bool:
    """Whether it takes an option that is not at its default."""
    return any(predicate.usually is (not answer) for predicate, answer in conditions)


def constants(value: Value) -> Cases | None:
    if isinstance(value, Constant):
        return ((value.value, ALWAYS),)
    choice = value.note(Choice)
    return choice.cases if choice else None


def truths(value: Value) -> Cases:
    """When a value is true, and when it is false."""
    if (cases := constants(value)) is not None:
        return tuple((bool(constant), conditions) for constant, conditions in cases)
    option = value.note(Option)
    return _either_way(Predicate(subject(value), None, bool(option.default) if option else None))


def _either_way(predicate: Predicate) -> Cases:
    return tuple((answer, frozenset({(predicate, answer)})) for answer in (True, False))


class PathConditions(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._tested: dict[nodes.Node, Value] = {}

    def tested(self, value: Value, node: nodes.Node) -> None:
        self._tested[node] = value

    def outcomes(self, test: nodes.Expression) -> Cases:
        """Of a test that has just been evaluated."""
        if isinstance(test, nodes.Unary) and test.operator == "not":
            return _negated(self.outcomes(test.operand))
        if isinstance(test, nodes.Logical):
            return _combined(test.operator, self.outcomes(test.left), self.outcomes(test.right))
        return truths(self._tested.get(test, UNKNOWN))

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        is_open = result is UNKNOWN or isinstance(result, Scalar | Opaque | External)
        if not is_open or self.vm.frame.in_step:
            return result
        if isinstance(node, nodes.Comparison):
            cases = _compared(node.operator, *parts)
        elif isinstance(node, nodes.Conditional):
            cases = _picked(self.outcomes(node.test), parts) if len(parts) == 2 else None
        elif isinstance(node, nodes.Logical):
            is_truth = all(_is_truth_value(part) for part in parts)
            cases = _combined(node.operator, *map(truths, parts)) if is_truth else None
        else:
            cases = self.outcomes(node)
        return noted(result, Choice(cases)) if cases and len(cases) <= _MOST_CASES else result


def _is_truth_value(value: Value) -> bool:
    """Not so in `name or "highest"`, whose result is wanted for more than its truth."""
    return all(isinstance(constant, bool) for constant, _ in constants(value) or ())


def _combined(operator: str, left: Cases, right: Cases) -> Cases:
    decisive = operator == "or"
    cases = [case for case in left if case[0] is decisive]
    for answer, first in left:
        if answer is not decisive:
            cases += [(other, first | second) for other, second in right if agree(first, second)]
    # The whole is a predicate too, as the cases of one outcome may share no condition.
    usual = {bool(answer) for answer, conditions in cases if not is_unusual(conditions)}
    whole = Predicate((operator, hash(left), hash(right)), None, usual.pop() if len(usual) == 1 else None)
    if len(cases) > _MOST_CASES:
        return _either_way(whole)
    return tuple((answer, conditions | {(whole, bool(answer))}) for answer, conditions in cases)


def _picked(outcomes: Cases, arms: tuple[Value, ...]) -> Cases | None:
    then, otherwise = map(constants, arms)
    # `not deterministic if benchmark is None else benchmark`: the option is a truth value, as its rival is.
    if then is None and otherwise and _is_truth_value(arms[1]) and arms[0].note(Option):
        then = truths(arms[0])
    elif otherwise is None and then and _is_truth_value(arms[0]) and arms[1].note(Option):
        otherwise = truths(arms[1])
    if then is None or otherwise is None:
        return None
    return tuple(
        (constant, first | second)
        for answer, first in outcomes
        for constant, second in (then if answer else otherwise)
        if agree(first, second)
    )


def _compared(operator: str, left: Value, right: Value) -> Cases | None:
    if operator in ("in", "not in"):
        return _negated(_contained(left, right), operator == "not in")
    if operator in _ORDERS and isinstance(right, Constant):
        order, is_opposite = _ORDERS[operator]
        usual = usual_value(left)
        is_known = isinstance(usual, int | float) and isinstance(right.value, int | float)
        usually = order(usual, right.value) if is_known else None
        return _negated(
            _either_way(Predicate((subject(left), order, right.value), None, usually)), is_opposite
        )
    if isinstance(left, Constant):
        left, right = right, left
    if operator not in ("==", "is", "!=", "is not") or not isinstance(right, Constant):
        return None
    if (cases := constants(left)) is not None:
        equal: Cases = tuple((constant == right.value, conditions) for constant, conditions in cases)
    elif isinstance(right.value, bool):
        equal = tuple((answer == right.value, conditions) for answer, conditions in truths(left))
    else:
        option = left.note(Option)
        usually = option.default == right.value if option else None
        equal = _either_way(Predicate(subject(left), (right.value,), usually))
    return _negated(equal, operator in ("!=", "is not"))


def _negated(cases: Cases, is_wanted: bool = True) -> Cases:
    return tuple((bool(answer) != is_wanted, conditions) for answer, conditions in cases)


def _contained(member: Value, container: Value) -> Cases:
    if isinstance(container, External) and container.name == "os.environ":
        return _either_way(Predicate(("os.environ", literal(member)), None, False))
    words = tuple(map(literal, leaves(container)))
    if None in words or not words:
        return _either_way(Predicate((subject(container), literal(member) or subject(member))))
    usually = usual_value(member) in words if member.note(Option) else None
    return _either_way(Predicate((subject(member), words), None, usually))
