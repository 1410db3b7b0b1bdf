"""How often a place in a function runs, as far as the syntax around it shows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import dropwhile
from typing import NamedTuple

from gpulint.analysis.model.frames import DEEPEST_CALL
from gpulint.analysis.model.machine import Machine
from gpulint.source.python import nodes, syntax
from gpulint.source.python.features import is_long_period
from gpulint.source.text import Span

_MANY_CALLS = 35  # among more than these, one small copy is lost


class Site(NamedTuple):
    """A place, and the function that it is directly in."""

    holder: nodes.Function
    span: Span

    def _is_in(self, block: list[nodes.Statement]) -> bool:
        return bool(block) and block[0].start <= self.span.start < block[-1].end

    def _around(self) -> list[nodes.Node]:
        return _around(self.holder, self.span.start)

    def _arms(self) -> set[nodes.Node]:
        """The first statement of each arm of an `if` around it."""
        branches = (node for node in self._around() if isinstance(node, nodes.If))
        return {arm[0] for node in branches for arm in (node.then, node.otherwise) if self._is_in(arm)}

    def _loops(self) -> set[nodes.Node]:
        return {node for node in self._around() if isinstance(node, syntax.LOOPS)}

    def is_conditional(self) -> bool:
        return bool(self._arms())

    def is_doubly_conditional(self) -> bool:
        return len(self._arms()) > 1

    def accompanies(self, other: Site) -> bool:
        """Whether it runs whenever another place in the same function does, and as often."""
        return self._arms() <= other._arms() and self._loops() >= other._loops()

    def _repeated_block(self) -> list[nodes.Statement]:
        """The body of the innermost loop around it, or else of its function."""
        loops = [node for node in self._around() if isinstance(node, nodes.For | nodes.While)]
        return loops[-1].body if loops else self.holder.body

    def is_in_loop(self) -> bool:
        return bool(self._loops())

    def is_in_long_block(self) -> bool:
        return sum(isinstance(node, nodes.Call) for node in nodes.walk(self._repeated_block())) > _MANY_CALLS

    def precedes_a_loop(self) -> bool:
        return any(
            isinstance(node, nodes.For | nodes.While) and node.start > self.span.end
            for node in _statements(self._repeated_block())
        )

    def _tests_passed(self) -> list[nodes.If]:
        return [node for node in self._around() if isinstance(node, nodes.If) and self._is_in(node.then)]

    def options(self) -> list[str]:
        """The parameters, and attributes of `self`, that have to be true for it to run."""
        known = {one.name for one in self.holder.parameters}
        paths = (_path(node.test).split(".") for node in self._tests_passed())
        return [".".join(path) for path in paths if path[0] in known and path[:-1] in ([], ["self"])]

    def is_lazy_setup(self) -> bool:
        """Whether it runs only until its function has stored something, as under `if not self.ready`."""
        for node in _statements(self.holder.body):
            if not isinstance(node, nodes.If):
                continue
            if self._is_in(node.then):
                guarded = node.then
            elif node.end < self.span.start and any(isinstance(one, nodes.Return) for one in node.then):
                guarded = [one for one in self.holder.body if one.start > node.end]
            else:
                continue
            if not _lasting_stores(guarded).isdisjoint(map(_path, nodes.walk(node.test))):
                return True
            if _fills_a_memo(self.holder, node.test, guarded, is_missing=guarded is node.then):
                return True
        return False


@lru_cache(256)  # each wait in a function is compared with each other place in it
def _around(holder: nodes.Function, offset: int) -> list[nodes.Node]:
    return syntax.enclosing(holder, offset, offset + 1)


def is_periodic(around: list[nodes.Node], place: Span) -> bool:
    """Whether a place in a loop is under a test such as `step % 100 == 0`. `around` is outermost first."""
    for node in dropwhile(lambda one: not isinstance(one, syntax.LOOPS), around):
        match node:
            case nodes.If(
                test=nodes.Comparison(operator="==", left=nodes.Binary(operator="%", right=period))
            ):
                methods = (one.name for one in nodes.walk(node.then) if isinstance(one, nodes.Attribute))
                is_inside = bool(node.then) and node.then[0].start <= place.start < node.then[-1].end
                if is_inside and is_long_period(getattr(period, "value", None), methods):
                    return True
    return False


def is_named_only_in_lazy_setup(module: nodes.Module, name: str) -> bool:
    """Whether a file has a name or an attribute, and only in code that runs until its result is stored."""
    uses = [
        one
        for one in nodes.walk(module.body)
        if isinstance(one, nodes.Name | nodes.Attribute) and one.name == name
    ]
    return bool(uses) and all(
        any(
            isinstance(holder, nodes.Function) and Site(holder, Span("", one.start, one.end)).is_lazy_setup()
            for holder in syntax.enclosing(module, one.start, one.end)
        )
        for one in uses
    )


def sites_of(vm: Machine, span: Span, most: int = DEEPEST_CALL + 1) -> tuple[Site, ...]:
    """The present place, then each call in a function that led to it."""
    found: list[Site] = []
    for frame in vm.frame.stack():
        if frame.function:
            found.append(Site(frame.function.node, span))
        if not (frame.function and frame.call and frame.call.node) or len(found) == most:
            break
        span = frame.call.span
    return tuple(found)


def _statements(block: list[nodes.Statement]) -> Iterator[nodes.Node]:
    return nodes.walk(block, only=nodes.Statement)


def _path(node: nodes.Node) -> str:
    return nodes.path_of(node) if isinstance(node, nodes.Name | nodes.Attribute) else ""


def _fills_a_memo(
    holder: nodes.Function, test: nodes.Expression, block: list[nodes.Statement], *, is_missing: bool
) -> bool:
    """Whether a block adds the entry that it found missing, to a table that outlasts the call."""
    if not isinstance(test, nodes.Comparison) or test.operator != ("not in" if is_missing else "in"):
        return False
    targets = (one for node in _statements(block) if isinstance(node, nodes.Assign) for one in node.targets)
    tables = {_path(one.owner) for one in targets if isinstance(one, nodes.Subscript)}
    table = _path(test.right)
    return table in tables and ("." in table or any(one.name == table for one in holder.parameters))


def _lasting_stores(block: list[nodes.Statement]) -> set[str]:
    """The attributes that a block assigns, and the dictionaries to which it adds a named entry."""
    stores = set()
    for statement in _statements(block):
        for target in statement.targets if isinstance(statement, nodes.Assign) else ():
            if isinstance(target, nodes.Attribute):
                stores.add(target.path)
            elif isinstance(target, nodes.Subscript) and isinstance(target.index, nodes.Constant):
                stores.add(_path(target.owner) if isinstance(target.index.value, str) else "")
    return stores - {""}
