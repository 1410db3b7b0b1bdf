"""What a loop does with a number that it reads, and how long it runs, as far as its syntax shows."""

from __future__ import annotations

from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.values import Sequence
from gpulint.source.python import nodes, syntax
from gpulint.source.text import Span

_FEW_PASSES = 8


def is_slight(loop: nodes.Node) -> bool:
    """Whether the loop has a few passes by its own count, or does nothing but print."""
    if not isinstance(loop, nodes.For):
        return False
    source = loop.source
    if isinstance(source, nodes.Call) and nodes.path_of(source.callee) == "range" and source.arguments:
        bounds = [argument.value for argument in source.arguments]
        if all(
            isinstance(one, nodes.Constant) and isinstance(one.value, int) and one.value <= _FEW_PASSES
            for one in bounds
        ):
            return True
    return all(map(_is_print, loop.body))


def prints(loop: nodes.Node) -> bool:
    """Whether the loop prints on every pass."""
    return isinstance(loop, nodes.For) and any(map(_is_print, loop.body))


def _is_print(statement: nodes.Statement) -> bool:
    call = statement.value if isinstance(statement, nodes.Evaluate) else None
    return isinstance(call, nodes.Call) and nodes.path_of(call.callee) == "print"


def walks_a_list(loop: Loop) -> bool:
    """Whether the loop goes through a Python list, or counts up to the length of something."""
    if isinstance(loop.source, Sequence) and loop.source.kind in ("list", "tuple"):
        return True
    source = loop.node.source if isinstance(loop.node, nodes.For) else None
    called = [nodes.path_of(node.callee) for node in nodes.walk([source]) if isinstance(node, nodes.Call)]
    return {"range", "len"} <= set(called)


def conditions_of_use(
    loop: nodes.Node, read: nodes.Node, to_meter: bool = False
) -> list[nodes.Expression] | None:
    """The periodic tests under which alone the loop uses a value that it reads on every pass.

    Empty if the loop only collects the value; `None` if it may need it on any pass.
    """
    if not isinstance(loop, (nodes.For, nodes.While)):
        return None
    statement = next((one for one in loop.body if one.start <= read.start < one.end), None)
    name = _receiver(statement, to_meter) if statement else ""
    if not statement or not name.isidentifier() or _feeds_an_operation(statement, read):
        return None
    conditions = []
    for use in nodes.walk(loop.body if isinstance(loop, nodes.For) else [loop.test, loop.body]):
        if (
            isinstance(use, nodes.Name)
            and use.name == name
            and not statement.start <= use.start < statement.end
        ):
            condition = _periodic_test_around(loop, use)
            if condition is None:
                return None
            conditions.append(condition)
    return conditions if conditions or _accumulates(statement, name) else None


def _feeds_an_operation(statement: nodes.Statement, read: nodes.Node) -> bool:
    """Whether the number goes into more than arithmetic, such as an index or a tensor's method."""
    outermost = statement.value if isinstance(statement, nodes.Evaluate) else None
    return isinstance(read, nodes.Subscript) or any(
        node is not read and node is not outermost and node.start <= read.start and read.end <= node.end
        for node in nodes.walk(statement)
        if isinstance(node, nodes.Subscript)
        or (isinstance(node, nodes.Call) and isinstance(node.callee, nodes.Attribute))
    )


def _accumulates(statement: nodes.Statement, name: str) -> bool:
    """Whether the statement adds to `name`, or takes its maximum, and computes nothing else from it."""
    uses = sum(
        nodes.path_of(node) == name
        for node in nodes.walk(statement)
        if isinstance(node, nodes.Name | nodes.Attribute)
    )
    if not isinstance(statement, nodes.Assign):
        return uses == 1
    value = statement.value
    if isinstance(value, nodes.Call) and nodes.path_of(value.callee) in ("max", "min"):
        return uses == 2 and any(nodes.path_of(argument.value) == name for argument in value.arguments)
    return (
        uses == 2
        and isinstance(value, nodes.Binary)
        and name in map(nodes.path_of, (value.left, value.right))
    )


def only_collects(method: nodes.Function, read: Span) -> bool:
    """Whether a straight-line method adds what it reads to an attribute, and does not look at that again."""
    statement = next((one for one in method.body if one.start <= read.start < one.end), None)
    name = _receiver(statement) if statement else ""
    others = nodes.walk([one for one in method.body if one is not statement])
    is_straight = all(isinstance(one, nodes.Assign | nodes.Update | nodes.Evaluate) for one in method.body)
    return bool(
        statement
        and "." in name
        and is_straight
        and _accumulates(statement, name)
        and not any(nodes.path_of(one) == name for one in others if isinstance(one, nodes.Attribute))
    )


def _receiver(statement: nodes.Statement, any_method: bool = False) -> str:
    """The variable or attribute that a statement assigns, adds to or appends to."""
    target = None
    if isinstance(statement, nodes.Assign) and len(statement.targets) == 1:
        target = statement.targets[0]
    elif isinstance(statement, nodes.Update):
        target = statement.target
    elif isinstance(statement, nodes.Evaluate) and isinstance(statement.value, nodes.Call):
        callee = statement.value.callee
        target = (
            callee.owner
            if isinstance(callee, nodes.Attribute) and (any_method or callee.name == "append")
            else None
        )
    return nodes.path_of(target) if isinstance(target, nodes.Name | nodes.Attribute) else ""


def is_occasional(loop: nodes.Node, read: nodes.Node | None) -> bool:
    return read is not None and _periodic_test_around(loop, read) is not None


def _periodic_test_around(loop: nodes.Node, inner: nodes.Node) -> nodes.Expression | None:
    for node in syntax.enclosing(loop, inner.start, inner.end):
        is_around = (
            isinstance(node, nodes.If) and node.then and node.then[0].start <= inner.start < node.then[-1].end
        )
        if isinstance(node, nodes.If) and is_around and is_periodic(node.test):
            return node.test
    return None


def is_periodic(test: nodes.Expression) -> bool:
    return any(isinstance(node, nodes.Binary) and node.operator == "%" for node in nodes.walk(test))
