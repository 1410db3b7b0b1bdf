"""Whether code that the analysis of a launcher does not run may have seen to its sizes."""

from __future__ import annotations

from gpulint.analysis.model.machine import Machine
from gpulint.index import Role, Symbol
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered

_DEEPEST, _MOST = 3, 12


def may_round(vm: Machine, definition: str) -> bool:
    """Whether a caller in another file pads or takes a remainder."""
    level = [Symbol(vm.facts.path, definition)]
    for _ in range(_DEEPEST):
        # An autograd function is called by way of its class.
        level = [
            one.parent if one.parent and one.last_name in ("forward", "backward") else one for one in level
        ]
        callers = {caller.symbol for one in level if one.name for caller in vm.index.callers(*one)}
        level = sorted(one for one in callers if vm.index.role(one.path) is not Role.TEST)[:_MOST]
        if any(_rounds(vm, one) for one in level if one.path != vm.facts.path):
            return True
    return False


def _rounds(vm: Machine, symbol: Symbol) -> bool:
    for function in nodes.walk(vm.project.derived(lowered, symbol.path).body):
        if isinstance(function, nodes.Function) and function.definition == symbol.name:
            return vm.uses(function, ".pad") or any(map(_tests_a_remainder, nodes.walk(function.body)))
    return False


def _tests_a_remainder(node: nodes.Node) -> bool:
    is_check = isinstance(node, nodes.Assert) or (
        isinstance(node, nodes.If) and any(isinstance(one, nodes.Raise) for one in node.then)
    )
    return is_check and any(getattr(one, "operator", "") == "%" for one in nodes.walk(node))
