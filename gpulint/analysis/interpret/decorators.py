"""Runs decorators. Most change nothing that matters here, and are passed over.

One that makes a wrapper is applied once. A context manager is entered around each run of the body.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace

from gpulint.analysis.model import classes, flow
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.values import (
    UNFOLLOWED_DECORATOR,
    UNKNOWN,
    Call,
    Class,
    External,
    Function,
    Instance,
    Partial,
    Pending,
    Scope,
    Value,
)
from gpulint.source.python import nodes

_SETTING_UP = frozenset({"move", "default_device", "switch", "compiler", "rank"})
_ORDERING = frozenset({"stream", "clock", "wait"})  # these say nothing of a function that has no caller
_CONTEXTS = ("torch.", "unittest.mock.patch", "mock.patch")  # decorators that are context managers too


def call_wrapper(vm: Machine, function: Function, call: Call) -> Value | None:
    """Calls a function through its wrappers. `None` if it has none, or if they did not lead to its body."""
    if function.wrapper is function or not function.node.decorators:
        return None
    if function.wrapper is None:
        function.wrapper = function  # what a cycle sees
        function.wrapper = _apply(vm, function, _SETTING_UP | _ORDERING if call.node else _SETTING_UP)
        return call_wrapper(vm, function, call)
    mark, runs = vm.store.mark(), vm.cache.get((run_body, function.node))
    result = None if function.wrapper is UNKNOWN else vm.call(function.wrapper, copy(call))
    if vm.cache.get((run_body, function.node)) != runs:
        return result
    vm.store.rewind(mark)
    vm.notify("escaped", Call(call.span, [function], node=call.node, name=UNFOLLOWED_DECORATOR))
    return None


def _apply(vm: Machine, function: Function, effects: frozenset[str]) -> Value:
    written = list(zip(function.node.decorators, decorators_of(vm, function), strict=True))
    result: Value = function
    bare, loops, vm.loops = copy(function), vm.loops, []
    bare.wrapper, bare.notes = bare, ()
    frame = Frame(function.scope, depth=vm.frame.depth, in_setup=True, on_demand=True)
    with vm.store.permanently(), vm.inside(frame):
        for node, name in reversed(written):
            if name == "functools.partial" or (
                not name and _matters(vm, vm.evaluate(nodes.callee_or_self(node)), effects)
            ):
                decorator = vm.evaluate(node)
                if _is_context(vm, decorator):
                    function.contexts = bare.contexts = (*bare.contexts, node)
                else:
                    given = bare if result is function or result is UNKNOWN else result
                    result = vm.call(decorator, Call(vm.span(node), [given], node=node))
                    if not isinstance(result, Function | Partial | Instance):
                        result = UNKNOWN if given is bare else given
    vm.loops = loops
    return result


def _matters(vm: Machine, head: Value | None, effects: frozenset[str]) -> bool:
    if isinstance(head, Partial | Instance):
        return _matters(vm, head.of if isinstance(head, Instance) else head.callee, effects)
    if isinstance(head, Function | Class):
        return not effects.isdisjoint(vm.effects(head))
    return isinstance(head, External) and head.name.startswith(_CONTEXTS)


def _is_context(vm: Machine, decorator: Value) -> bool:
    if isinstance(decorator, Instance):  # as one that derives from `ContextDecorator`
        return not classes.member_of(vm, decorator.of, "__call__")
    return isinstance(decorator, Pending | External)


def run_body(vm: Machine, function: Function) -> Value | None:
    """Runs the body inside those of its decorators that are context managers."""
    if not function.node.decorators:
        return flow.function_result(vm, function.node.body)
    vm.cache[run_body, function.node] = vm.cache.get((run_body, function.node), 0) + 1
    written = zip(function.node.decorators, decorators_of(vm, function), strict=True)
    contexts = [node for node, name in written if name.startswith(_CONTEXTS) or node in function.contexts]
    return _run_within(vm, function, contexts)


def _run_within(vm: Machine, function: Function, contexts: list[nodes.Expression]) -> Value | None:
    if not contexts:
        return flow.function_result(vm, function.node.body)
    results: list[Value | None] = []

    def body(_: Value) -> bool:
        results.append(_run_within(vm, function, contexts[1:]))
        return True

    # A decorator does not see the function's parameters.
    with vm.inside(replace(vm.frame, scope=Scope(function.scope.path, function.scope))):
        manager = vm.evaluate(contexts[0])
    vm.within(manager, vm.span(contexts[0]), body)
    return results[0]
