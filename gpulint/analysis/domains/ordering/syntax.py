"""What the code around a place says: its statement, its conditions, and the other uses of a name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from gpulint.analysis.domains.ordering.base import listed
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import external_name
from gpulint.analysis.model.values import Call, Opaque, Tensor, Value
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered
from gpulint.source.text import Span


def statement_at(vm: Machine, span: Span) -> nodes.Statement | None:
    return next((one for one in reversed(vm.enclosing(span)) if isinstance(one, nodes.Statement)), None)


def function_at(vm: Machine, span: Span) -> nodes.Function | None:
    """The outermost, which holds all the closures that share its variables."""
    return next((one for one in vm.enclosing(span) if isinstance(one, nodes.Function)), None)


def is_a_statement(vm: Machine, call: Call) -> bool:
    """Whether a call's result is dropped."""
    statement = statement_at(vm, call.span)
    return isinstance(statement, nodes.Evaluate) and statement.value is call.node


def is_in_place(vm: Machine, operation: Span) -> bool:
    return any(isinstance(node, nodes.Update) for node in vm.enclosing(operation)[-1:])


def written_with(vm: Machine, span: Span, words: str) -> bool:
    """Whether the expression at `span` has one of the features."""
    return any(vm.uses(node, words) for node in vm.enclosing(span)[-1:])


def variables_in(vm: Machine, tests: Iterable[nodes.Expression]) -> list[Value]:
    """The present values of the local variables that some tests name."""
    cells = vm.frame.scope.cells
    found = (one.name for one in nodes.walk([*tests]) if isinstance(one, nodes.Name))
    return [cells[name] for name in found if name in cells]


def asks_about_a_tensor(vm: Machine, test: nodes.Expression) -> bool:
    """Any other test may be how the program chooses whether to wait: by a flag, a rank or a device."""
    if any(feature in listed("conditions", "on_tensors") for feature in vm.features(test)):
        return True
    subject = test.left if isinstance(test, nodes.Comparison) and test.operator.startswith("is") else None
    value = vm.frame.scope.cells.get(subject.name) if isinstance(subject, nodes.Name) else None
    return isinstance(value, Tensor) or (isinstance(value, Opaque) and value.has_dtype)


def shown_on_host(test: nodes.Expression, outcome: bool) -> list[str]:
    """The variables whose tensors an outcome of a test places on the host."""
    if isinstance(test, nodes.Unary) and test.operator == "not":
        return shown_on_host(test.operand, not outcome)
    if isinstance(test, nodes.Logical) and outcome == (test.operator == "and"):
        return shown_on_host(test.left, outcome) + shown_on_host(test.right, outcome)
    name, _, asked = nodes.path_of(test).partition(".")
    if isinstance(test, nodes.Comparison) and test.operator in ("==", "!="):
        name, _, rest = nodes.path_of(test.left).partition(".")
        kind = next((one.value for one in nodes.walk(test.right) if isinstance(one, nodes.Constant)), "")
        asked = f"is_{kind}" if rest == "device.type" or (rest, kind) == ("device", "cpu") else ""
        outcome = outcome == (test.operator == "==")
    return [name] if asked == ("is_cpu" if outcome else "is_cuda") else []


def is_polling(vm: Machine, span: Span) -> bool:
    """Whether a place is in the test of a loop that does nothing until its test changes."""
    loop = next(
        (one for one in reversed(vm.enclosing(span)) if isinstance(one, nodes.For | nodes.While)), None
    )
    if not isinstance(loop, nodes.While):
        return False
    tests = [loop.test, *(one.test for one in loop.body if isinstance(one, nodes.If))]
    asked = set(nodes.walk(tests))
    named = {one.name for one in asked if isinstance(one, nodes.Name)}
    body = [one for one in nodes.walk(loop.body) if one not in asked]
    calls = (external_name(vm, vm.frame.scope, one.callee) for one in body if isinstance(one, nodes.Call))
    return (
        any(test.start <= span.start < test.end for test in tests)
        and all(name in ("time.sleep", "asyncio.sleep", "os.sched_yield") for name in calls)
        and not any(isinstance(one, nodes.Name) and one.name in named for one in body)
    )


class Use(NamedTuple):
    """`kind` is "=", "test", "with", ".name" for its attribute, "(name" for a call's argument, or ""."""

    kind: str
    span: Span


def uses_of_variable(vm: Machine, name: str, span: Span) -> list[Use] | None:
    """In written order. `None` unless the variable at `span` is local to a function."""
    function = function_at(vm, span)
    if function is None or vm.uses(function, ".locals"):
        return None
    if any(isinstance(one, nodes.Declare) and name in one.names for one in nodes.walk(function)):
        return None
    return _uses(vm, function, nodes.Name, name, span.path)


def uses_of_attribute(vm: Machine, name: str, path: str) -> list[Use] | None:
    """On any object in a file. `None` if a string there may stand for it."""
    module = vm.project.derived(lowered, path)
    return None if f'"{name}' in vm.features(module) else _uses(vm, module, nodes.Attribute, name, path)


def _uses(
    vm: Machine, root: nodes.Node, kind: type[nodes.Name | nodes.Attribute], name: str, path: str
) -> list[Use]:
    found = (one for one in nodes.walk(root) if isinstance(one, kind) and one.name == name)
    spans = sorted(Span(path, one.start, one.end) for one in found)
    return [Use(_kind_of_use(vm.enclosing(span)), span) for span in spans]


def _kind_of_use(around: list[nodes.Node]) -> str:
    *above, parent, node = around
    if isinstance(parent, nodes.Attribute):
        return "." + parent.name
    if isinstance(parent, nodes.Argument):
        return "(" + getattr(getattr(above[-1], "callee", None), "name", "")
    if isinstance(parent, nodes.If | nodes.Assert | nodes.Comparison):
        return "test"
    if isinstance(parent, nodes.With):
        return "with"
    if isinstance(parent, nodes.Display):
        node, parent = parent, above[-1]
    return "=" if isinstance(parent, nodes.Assign) and node in parent.targets else ""
