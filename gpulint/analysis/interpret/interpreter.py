"""Ties the parts of the interpreter to the `Machine` through which they call each other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from collections.abc import Sequence as Many
from contextlib import contextmanager
from typing import Any

from gpulint.analysis.facts import Facts
from gpulint.analysis.interpret import attributes, calls, contexts, expressions, statements, subscripts
from gpulint.analysis.model import names
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.store import Cells
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import UNKNOWN, Call, Function, LazyScope, Value
from gpulint.analysis.torch import modules
from gpulint.source.python import nodes
from gpulint.source.text import Span


class Hooks(dict[str, list[Callable[..., Any]]]):
    """For each hook of `Tracker`, the methods that override it."""

    def __init__(self, trackers: Many[Tracker]) -> None:
        self.trackers = trackers

    def __missing__(self, name: str) -> list[Callable[..., Any]]:
        self[name] = [getattr(one, name) for one in self.trackers if name in one.hook_names]
        return self[name]


class Interpreter(Machine):
    def __init__(
        self, facts: Facts, module: nodes.Module, trackers: Many[Callable[[Machine], Tracker]]
    ) -> None:
        super().__init__(facts, module)
        self._modules_run: Cells = {}
        self.trackers = [make(self) for make in trackers]
        self._hooks_of: dict[Many[type] | None, Hooks] = {None: Hooks(self.trackers)}
        self.activate(None)

    def activate(self, kinds: tuple[type, ...] | None) -> None:
        """Only these trackers are told what happens from now on; with `None`, all."""
        if kinds not in self._hooks_of:
            self._hooks_of[kinds] = Hooks([one for one in self.trackers if type(one) in (kinds or ())])
        self.hooks = hooks = self._hooks_of[kinds]
        self.active = kinds
        self.summary_trackers = tuple(type(one) for one in hooks.trackers if one.allows_summaries)
        self.inlining_trackers = tuple(one for one in hooks.trackers if not one.allows_summaries)

    @contextmanager
    def without(self, kinds: frozenset[type], call: Call) -> Iterator[None]:
        outer, hooks = self.active, self.hooks
        if not isinstance(hooks, Hooks):  # only some hooks see this code anyway
            yield
            return
        for tracker in (one for one in hooks.trackers if type(one) in kinds):
            tracker.escaped(call)
        self.activate(tuple(type(one) for one in hooks.trackers if type(one) not in kinds))
        yield
        self.activate(outer)

    def evaluate(self, node: nodes.Expression) -> Value:
        self.steps += 1
        return expressions.EVALUATORS[type(node)](self, node)

    def run(self, body: list[nodes.Statement]) -> bool:
        for statement in body:  # noqa: SIM110 - the hottest loop there is
            if statements.EXECUTORS[type(statement)](self, statement) is False:
                return False
        return True

    def run_module(self, path: str, span: Span) -> None:
        scope = names.module_scope(self, path)
        if scope and scope is not self.top_level and path not in self._modules_run:
            self.store.write(self._modules_run, path, UNKNOWN)
            call = Call(span, [], node=nodes.Node(span.start, span.end))
            with self.inside(Frame(LazyScope(path, None, scope.body), caller=self.frame, call=call)):
                self.run(scope.body)

    def call(self, callee: Value, call: Call) -> Value:
        return calls.call_value(self, callee, call)

    def attribute(self, owner: Value, name: str, span: Span) -> Value:
        result = attributes.read(self, owner, name, span)
        for hook in self.hooks["attribute_read"]:
            result = hook(owner, name, result, span)
        return result

    def set_attribute(self, owner: Value, name: str, value: Value, span: Span) -> None:
        attributes.write(self, owner, name, value, span)
        self.notify("attribute_set", owner, name, value, span)

    def assign(self, target: nodes.Expression, value: Value) -> None:
        statements.assign(self, target, value)

    def element(self, source: Value, span: Span) -> Value:
        result = subscripts.element_of(self, source, span)
        for hook in self.hooks["iterated"]:
            result = hook(source, result, span)
        return result

    def run_function(
        self, function: Function, call: Call, on_yield: Callable[[Value, Span], None] | None = None
    ) -> Value:
        return calls.run_function(self, function, call, on_yield)

    def within(self, manager: Value, span: Span, body: Callable[[Value], bool]) -> bool:
        return contexts.within(self, manager, span, body)

    def escape(self, values: list[Value]) -> None:
        modules.escape(self, values)
