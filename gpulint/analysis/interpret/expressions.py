"""Evaluates expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpulint.analysis.interpret import conditions, operators, subscripts
from gpulint.analysis.model import containers, flow, guards, names, strings
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.guards import tested_types
from gpulint.analysis.model.join import join, join_all
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    ELLIPSIS,
    NONE,
    OTHER_KEYS,
    UNKNOWN,
    Call,
    Constant,
    Function,
    Imported,
    Mapping,
    Scalar,
    Scope,
    Slice,
    Tensor,
    Value,
    literal,
    sequence,
)
from gpulint.analysis.torch import host_reads
from gpulint.analysis.torch.type_inference import promoted
from gpulint.source.python import nodes


def _name(vm: Machine, node: nodes.Name) -> Value:
    frame = vm.frame
    value: Value | None = frame.scope.cells.get(node.name)
    if value is None or type(value) is Imported:
        value = names.lookup(vm, frame.scope, node.name)
    evidence = frame.evidence.get(node.name)
    return promoted(vm, value, evidence, node) if evidence else value


def _attribute(vm: Machine, node: nodes.Attribute) -> Value:
    value = vm.attribute(vm.evaluate(node.owner), node.name, vm.span(node))
    evidence = vm.frame.evidence.get(node.path)
    return promoted(vm, value, evidence, node) if evidence else value


def _subscript(vm: Machine, node: nodes.Subscript) -> Value:
    value = subscripts.item(vm, vm.evaluate(node.owner), vm.evaluate(node.index), node)
    evidence = vm.frame.evidence.get(node.path)
    return promoted(vm, value, evidence, node) if evidence else value


def _slice(vm: Machine, node: nodes.Slice) -> Value:
    lower, upper, step = (vm.evaluate(part) if part else NONE for part in (node.lower, node.upper, node.step))
    return Slice((lower, upper, step))


def _call(vm: Machine, node: nodes.Call) -> Value:
    callee = vm.evaluate(node.callee)
    call = Call(vm.span(node), [], node=node)
    for argument in node.arguments:
        value = vm.evaluate(argument.value)
        if argument.keyword == "**":
            containers.spread_keywords(call, value)
        elif argument.keyword and argument.keyword != "*":
            call.keywords[argument.keyword] = value
        elif argument.keyword or call.spread:
            containers.spread_arguments(vm, call, value if argument.keyword else sequence("tuple", [value]))
        else:
            call.arguments.append(value)
    return vm.call(callee, call)


def _unary(vm: Machine, node: nodes.Unary) -> Value:
    if node.operator == "not":
        return vm.decided(node, (), guards.as_value(conditions.decide(vm, node)))
    operand = vm.evaluate(node.operand)
    return operand if node.operator == "await" else operators.unary(vm, node, operand)


def _binary(vm: Machine, node: nodes.Binary) -> Value:
    return operators.binary(vm, node.operator, vm.evaluate(node.left), vm.evaluate(node.right), node)


def _comparison(vm: Machine, node: nodes.Comparison) -> Value:
    sides = vm.evaluate(node.left), vm.evaluate(node.right)
    return vm.decided(node, sides, operators.compare(vm, node, *sides))


def _logical(vm: Machine, node: nodes.Logical) -> Value:
    left = vm.evaluate(node.left)
    outcome = conditions.truth(vm, left, node.left)
    if outcome is (node.operator == "or"):
        return left
    right = vm.evaluate(node.right)
    return vm.decided(node, (left, right), join(left, right)) if outcome is None else right


def _conditional(vm: Machine, node: nodes.Conditional) -> Value:
    results: list[Value] = []

    def arm(part: nodes.Expression) -> flow.Block:
        def block() -> bool:
            results.append(vm.evaluate(part))
            return True

        return block

    conditions.choose(vm, node.test, arm(node.then), arm(node.otherwise))
    return vm.decided(node, tuple(results), join(results[0], results[-1], guards.guard_of(vm, node.test)))


def _display(vm: Machine, node: nodes.Display) -> Value:
    members: list[Value] = []
    exact = node.kind != "set"
    for item in node.items:
        if isinstance(item, nodes.Starred):
            inner = containers.items_of(vm, vm.evaluate(item.value), vm.span(item))
            members += inner.members
            exact &= inner.exact
        else:
            members.append(vm.evaluate(item))
    return containers.new_sequence(vm, node.kind, members, exact)


def _dictionary(vm: Machine, node: nodes.Dictionary) -> Value:
    result = Mapping({})
    for key_node, value_node in zip(node.keys, node.values, strict=True):
        key, value = key_node and vm.evaluate(key_node), vm.evaluate(value_node)
        if key:
            containers.set_entry(vm, result, key, value)
        else:
            containers.update_mapping(vm, result, value)
    return result


def _comprehension(vm: Machine, node: nodes.Comprehension) -> Value:
    made: list[tuple[Value | None, Value]] = []
    exact, is_filled = True, False
    ended: list[Loop] = []

    def run_clause(index: int) -> None:
        nonlocal exact, is_filled
        if index == len(node.clauses):
            made.append((vm.evaluate(node.key) if node.key else None, vm.evaluate(node.element)))
            return
        clause = node.clauses[index]
        source = vm.evaluate(clause.source)
        members = containers.unrolled(source)
        if members is None:
            exact = False
            vm.loops.append(loop := Loop(node, vm.span(node), vm.frame, vm.steps, source, passes=1))
            vm.notify("loop_entered", loop)
        for member in (vm.element(source, vm.span(clause.source)),) if members is None else members:
            vm.assign(clause.target, member)
            outcomes = [conditions.decide(vm, test) for test in clause.tests]
            exact &= None not in outcomes
            is_filled |= isinstance(member, Tensor) and [{"Tensor"}] == [
                tested_types(test) if isinstance(test, nodes.Call) else None for test in clause.tests
            ]
            if False not in outcomes:
                run_clause(index + 1)
        if members is None:
            if loop.needs_second_pass and index == len(node.clauses) - 1:
                loop.passes += 1
                vm.notify("loop_entered", loop)
                vm.evaluate(node.element)
            vm.notify("loop_left", loop)
            ended.append(vm.loops.pop())

    frame, outer = vm.frame, vm.frame.scope
    frame.scope = Scope(outer.path, outer)
    run_clause(0)
    frame.scope = outer
    if node.key is None:
        members = containers.new_sequence(vm, "list", [value for _, value in made], exact)
        if is_filled:
            members.cells["filled"] = members.items
        if len(ended) == 1:
            vm.notify("collected", ended[0], members)
        return members
    result = Mapping({key.value: value for key, value in made if isinstance(key, Constant)})
    if others := [value for key, value in made if not isinstance(key, Constant)]:
        result.cells[OTHER_KEYS] = join_all(others)
    return result


def _template(vm: Machine, node: nodes.Template) -> Value:
    parts = tuple(vm.evaluate(part) for part in node.parts)
    host_reads.show(vm, list(parts), node)
    if all(isinstance(part, Constant) for part in parts):
        return Constant("".join(str(literal(part)) for part in parts))
    pattern = "".join(map(strings.text_pattern, parts))
    return vm.computed("f", parts, Scalar("text", pattern), vm.span(node))


def _walrus(vm: Machine, node: nodes.Walrus) -> Value:
    value = vm.evaluate(node.value)
    vm.assign(node.target, value)
    return value


def _yield(vm: Machine, node: nodes.Yield) -> Value:
    value = vm.evaluate(node.value) if node.value else NONE
    if node.delegates:
        value = vm.element(value, vm.span(node))
    if vm.frame.on_yield:
        vm.frame.on_yield(value, vm.span(node))
    return UNKNOWN


EVALUATORS: dict[type, Callable[[Machine, Any], Value]] = {
    nodes.Attribute: _attribute,
    nodes.Binary: _binary,
    nodes.Call: _call,
    nodes.Comparison: _comparison,
    nodes.Comprehension: _comprehension,
    nodes.Conditional: _conditional,
    nodes.Constant: lambda vm, node: Constant(node.value),
    nodes.Dictionary: _dictionary,
    nodes.Display: _display,
    nodes.Dots: lambda vm, node: ELLIPSIS,
    nodes.Lambda: lambda vm, node: Function(node.function, vm.frame.scope),
    nodes.Logical: _logical,
    nodes.Name: _name,
    nodes.Other: lambda vm, node: UNKNOWN,
    nodes.Slice: _slice,
    nodes.Starred: lambda vm, node: vm.evaluate(node.value),
    nodes.Subscript: _subscript,
    nodes.Template: _template,
    nodes.Unary: _unary,
    nodes.Walrus: _walrus,
    nodes.Yield: _yield,
}
