"""Decorators. Most change nothing that matters here, and are passed over without being run."""

from __future__ import annotations

from copy import copy

from gpulint.analysis.model import flow
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.values import Call, Function, Partial, Value
from gpulint.source.python import nodes

_PLACING = ("torch.device", "set_default_device", ".to", ".cuda", ".cpu")


def wrapped(vm: Machine, function: Function) -> Value:
    """The function as those of the project's decorators leave it that place tensors."""
    if function.wrapper is None:
        function.wrapper = function
        if "" in decorators_of(vm, function):
            function.wrapper = _apply(vm, function)
    return function.wrapper


def _apply(vm: Machine, function: Function) -> Value:
    result: Value = function
    bare = copy(function)
    bare.wrapper = bare
    with vm.store.permanently(), vm.inside(Frame(function.scope, depth=vm.frame.depth, on_demand=True)):
        for node, name in reversed(
            list(zip(function.node.decorators, decorators_of(vm, function), strict=True))
        ):
            head = None if name else vm.evaluate(nodes.callee_or_self(node))
            if isinstance(head, Function) and any(path.endswith(_PLACING) for path in head.node.paths):
                given = bare if result is function else result
                outcome = vm.call(vm.evaluate(node), Call(vm.span(node), [given], node=node))
                result = outcome if isinstance(outcome, (Function, Partial)) else result
    return result


def run_body(vm: Machine, function: Function, index: int = 0) -> Value | None:
    """Runs the body inside those of its decorators that come from torch, which are context managers too."""
    written = decorators_of(vm, function)
    position = next((at for at in range(index, len(written)) if written[at].startswith("torch.")), None)
    if position is None:
        return flow.function_result(vm, function.node.body)
    results: list[Value | None] = []

    def body(_: Value) -> bool:
        results.append(run_body(vm, function, position + 1))
        return True

    decorator = function.node.decorators[position]
    vm.within(vm.evaluate(decorator), vm.span(decorator), body)
    return results[0]
