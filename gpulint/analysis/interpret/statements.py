"""Executes statements. An executor returns `False` when control does not reach the next statement."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from gpulint.analysis.interpret import conditions, contexts, operators, subscripts
from gpulint.analysis.model import containers, flow, names
from gpulint.analysis.model.bindings import bindings_of, is_main_guard
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    NONE,
    UNKNOWN,
    Class,
    Function,
    Imported,
    Instance,
    LazyScope,
    Opaque,
    Sequence,
    Value,
    children,
)
from gpulint.analysis.torch import modules
from gpulint.analysis.torch.type_inference import annotated
from gpulint.source.python import nodes


def assign(vm: Machine, target: nodes.Expression, value: Value) -> None:
    if isinstance(target, nodes.Name):
        value = Opaque() if value is UNKNOWN else value  # so that it is the same value at each read
        old = names.bind(vm, target.name, value)
        if hooks := vm.hooks["variable_set"]:
            span = vm.span(target)
            for hook in hooks:
                hook(target.name, old, value, span)
    elif isinstance(target, nodes.Attribute):
        if target.name == "data" and isinstance(target.owner, nodes.Attribute):
            modules.replace_state(vm, vm.evaluate(target.owner.owner), value)
        vm.set_attribute(vm.evaluate(target.owner), target.name, value, vm.span(target))
    elif isinstance(target, nodes.Subscript):
        subscripts.set_item(vm, vm.evaluate(target.owner), vm.evaluate(target.index), value, target)
    elif isinstance(target, nodes.Display):
        for item, part in zip(target.items, subscripts.unpacked(vm, value, target), strict=True):
            assign(vm, item.value if isinstance(item, nodes.Starred) else item, part)


def _assign(vm: Machine, node: nodes.Assign) -> None:
    if node.value:
        value = vm.evaluate(node.value)
        if node.annotation and (value is UNKNOWN or isinstance(value, Opaque)):
            value = annotated(vm, value if isinstance(value, Opaque) else Opaque(), node.annotation)
        for target in node.targets:
            assign(vm, target, value)


def _update(vm: Machine, node: nodes.Update) -> None:
    current, operand = vm.evaluate(node.target), vm.evaluate(node.value)
    members = children(current) if isinstance(current, Instance) else current
    if isinstance(members, Sequence) and members.kind == "list" and node.operator == "+":
        containers.extend(vm, members, containers.items_of(vm, operand, vm.span(node)))
        vm.computed("+=", (members, operand), members, vm.span(node))
        return
    result = operators.binary(vm, node.operator, current, operand, node)
    if result is not current:
        assign(vm, node.target, result)


def _evaluate(vm: Machine, node: nodes.Evaluate) -> None:
    for part in node.value.items if isinstance(node.value, nodes.Display) else (node.value,):
        value = vm.evaluate(part)
        vm.notify(
            "discarded", value, vm.span(part.element if isinstance(part, nodes.Comprehension) else part)
        )


def _delete(vm: Machine, node: nodes.Delete) -> None:
    for target in node.target.items if isinstance(node.target, nodes.Display) else [node.target]:
        if isinstance(target, nodes.Name):
            vm.notify("variable_set", target.name, names.bind(vm, target.name, UNKNOWN), None, vm.span(node))
        elif isinstance(target, nodes.Attribute):
            assign(vm, target, NONE)


def _assert(vm: Machine, node: nodes.Assert) -> bool:
    vm.notify("asserted", node.test, vm.span(node))
    is_negated = isinstance(node.test, nodes.Unary)
    if conditions.decide(vm, node.test) is False and vm.uses(
        node.test, '"cpu .is_cpu' + " .is_cuda" * is_negated
    ):
        return False
    conditions.narrow(vm, node.test, True)
    return True


def _declare(vm: Machine, node: nodes.Declare) -> None:
    vm.frame.scope.declared |= set(node.names)


def _import(vm: Machine, node: nodes.Import) -> None:
    if node.name != "*":
        names.bind(vm, node.binds, Imported(node, vm.frame.scope.path))
    if not vm.frame.on_demand:
        vm.notify("imported", node, vm.span(node))


def _function(vm: Machine, node: nodes.Function) -> None:
    scope = vm.frame.scope
    function = Function(node, scope, scope.owner if isinstance(scope, LazyScope) else None)
    is_setter = any(nodes.path_of(decorator).startswith(node.name + ".") for decorator in node.decorators)
    if is_setter and node.name in scope.cells:
        return  # reads of the property still go to its getter
    names.bind(vm, node.name, function)
    if not isinstance(scope, LazyScope) and scope.path == vm.facts.path:
        vm.defined.append(function)


def _class(vm: Machine, node: nodes.Class) -> None:
    body = LazyScope(vm.frame.scope.path, vm.frame.scope, node.body, vm.memo(bindings_of, node))
    body.owner = Class(node, body)
    names.bind(vm, node.name, body.owner)
    if body.path == vm.facts.path and vm.frame.function:
        vm.defined.append(body.owner)


def _if(vm: Machine, node: nodes.If) -> bool:
    if is_main_guard(node.test):
        return vm.run(node.then if vm.frame.scope is vm.top_level else node.otherwise)
    return conditions.choose(vm, node.test, partial(vm.run, node.then), partial(vm.run, node.otherwise))


def _for(vm: Machine, node: nodes.For) -> bool:
    source = vm.evaluate(node.source)

    def run_with(member: Value | None) -> bool:
        assign(vm, node.target, member or vm.element(source, vm.span(node.source)))
        return vm.run(node.body)

    members = containers.unrolled(source) if vm.steps < vm.step_limit else None
    if members is None:
        flow.repeat(vm, Loop(node, vm.span(node), vm.frame, vm.steps, source), partial(run_with, None))
    elif not all(flow.run_pass(vm, partial(run_with, member)) for member in members):
        return False
    return _loop_else(vm, node.otherwise)


def _while(vm: Machine, node: nodes.While) -> bool:
    def body() -> bool:
        conditions.decide(vm, node.test)
        return vm.run(node.body)

    flow.repeat(vm, Loop(node, vm.span(node), vm.frame, vm.steps), body)
    return _loop_else(vm, node.otherwise)


def _loop_else(vm: Machine, block: list[nodes.Statement]) -> bool:
    return not block or flow.branch(vm, [partial(vm.run, block), lambda: True])


def _with(vm: Machine, node: nodes.With) -> bool:
    def body(entered: Value) -> bool:
        if node.target:
            assign(vm, node.target, entered)
        return vm.run(node.body)

    return contexts.within(vm, vm.evaluate(node.manager), vm.span(node.manager), body)


def _return(vm: Machine, node: nodes.Return) -> bool:
    value = vm.evaluate(node.value) if node.value else NONE
    for hook in vm.hooks["returned_early"]:
        hook(value, vm.span(node))
    return flow.leave(vm, "return", value)


def _try(vm: Machine, node: nodes.Try) -> bool:
    """A handler is run as if the exception came before the body did anything."""
    attempt = partial(flow.branch, vm, [partial(vm.run, block) for block in (node.body, *node.handlers)])
    if not node.final:
        return attempt()
    resume = flow.protected(vm, attempt)
    return vm.run(node.final) and resume()


EXECUTORS: dict[type, Callable[[Machine, Any], bool | None]] = {
    nodes.Assert: _assert,
    nodes.Assign: _assign,
    nodes.Break: lambda vm, node: flow.leave(vm, "break"),
    nodes.Class: _class,
    nodes.Continue: lambda vm, node: flow.leave(vm, "continue"),
    nodes.Declare: _declare,
    nodes.Delete: _delete,
    nodes.Evaluate: _evaluate,
    nodes.For: _for,
    nodes.Function: _function,
    nodes.If: _if,
    nodes.Import: _import,
    nodes.Raise: lambda vm, node: False,
    nodes.Return: _return,
    nodes.Try: _try,
    nodes.Update: _update,
    nodes.While: _while,
    nodes.With: _with,
}
