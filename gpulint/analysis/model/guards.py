"""The outcomes of tests, as values and as conditions on a path."""

from __future__ import annotations

from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    FALSE,
    TRUE,
    Scalar,
    Value,
)
from gpulint.source.python import nodes


def as_value(outcome: bool | None, negated: bool = False) -> Value:
    return Scalar() if outcome is None else TRUE if outcome != negated else FALSE


def guard_of(vm: Machine, test: nodes.Expression) -> Guard:
    """A test in a form that its negation shares."""
    holds = True
    while isinstance(test, nodes.Unary) and test.operator == "not":
        test, holds = test.operand, not holds
    if isinstance(test, nodes.Comparison) and test.operator in ("is", "is not", "==", "!="):
        key, agrees = f"{vm.spelling(test.left)} == {vm.spelling(test.right)}", test.operator in ("is", "==")
    else:
        key, agrees = vm.spelling(test), True
    vm.tests.setdefault(key, (test, agrees))
    return key, holds == agrees


def tested_types(test: nodes.Call) -> set[str]:
    """The last names of the types that `isinstance` or `torch.is_tensor` asks for."""
    callee = nodes.path_of(test.callee)
    if callee.endswith("is_tensor") and test.arguments:
        return {"Tensor"}
    if callee != "isinstance" or len(test.arguments) != 2:
        return set()
    kinds = test.arguments[1].value
    return {nodes.path_of(kind).rpartition(".")[2] for kind in getattr(kinds, "items", [kinds])}
