"""Which statements bind each name of a body."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpulint.source.python import nodes


class Binding(NamedTuple):
    statement: nodes.Statement
    conditional: bool


Bindings = dict[str, list[Binding]]  # the statements that bind each name, in order; star imports under "*"


def bindings_in(body: list[nodes.Statement]) -> Bindings:
    found = defaultdict(list)
    for statement, conditional in flattened(body):
        for name in bound_names(statement):
            found[name].append(Binding(statement, conditional))
    return dict(found)


def bindings_of(cls: nodes.Class) -> Bindings:
    return bindings_in(cls.body)


def is_main_guard(test: nodes.Expression) -> bool:
    if not isinstance(test, nodes.Comparison) or test.operator != "==":
        return False
    return "__name__" in (nodes.path_of(test.left), nodes.path_of(test.right))


def flattened(
    body: list[nodes.Statement], conditional: bool = False
) -> Iterator[tuple[nodes.Statement, bool]]:
    """The statements that run on import, those inside `if`, `try` and `with` too."""
    for statement in body:
        if isinstance(statement, nodes.If):
            if not is_main_guard(statement.test):
                yield from flattened(statement.then, True)
            yield from flattened(statement.otherwise, True)
        elif isinstance(statement, nodes.Try):
            for block in statement.body, *statement.handlers, statement.final:
                yield from flattened(block, True)
        elif isinstance(statement, nodes.With):
            yield from flattened(statement.body, conditional)
        else:
            yield statement, conditional


def bound_names(statement: nodes.Statement) -> list[str]:
    if isinstance(statement, (nodes.Function, nodes.Class)):
        return [statement.name]
    if isinstance(statement, nodes.Import):
        return [statement.binds]
    if isinstance(statement, nodes.Assign) and statement.value:
        return [name for target in statement.targets for name in target_names(target)]
    return []


def target_names(target: nodes.Expression) -> list[str]:
    if isinstance(target, nodes.Display):
        return [name for item in target.items for name in target_names(item)]
    if isinstance(target, nodes.Starred):
        return target_names(target.value)
    return [target.name] if isinstance(target, nodes.Name) else []
