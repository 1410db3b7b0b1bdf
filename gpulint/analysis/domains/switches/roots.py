"""Holds events back until it is known whether their entry is where a run really starts.

A function that the file itself calls runs under its caller's switches, so what was seen when it was
entered by itself, with the switches as the top level left them, does not count.
"""

from __future__ import annotations

from collections.abc import Hashable

from gpulint.analysis.model.bindings import is_main_guard
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import Call, Function
from gpulint.index import is_test_name
from gpulint.source.python import nodes
from gpulint.source.text import Span

Start = nodes.Function | None  # `None` is the top level


def is_test(start: Start) -> bool:
    return start is not None and is_test_name(start.name)


def is_program(start: Start) -> bool:
    return start is None or is_test(start)


def is_under_main_guard(vm: Machine, span: Span) -> bool:
    return any(isinstance(one, nodes.If) and is_main_guard(one.test) for one in vm.enclosing(span))


class Roots(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.start: Start = None
        self._called: set[nodes.Function] = set()
        self._held: list[tuple[Start, Hashable]] = []

    def is_root(self, start: Start) -> bool:
        """Call it from `finished`."""
        return start not in self._called

    def is_entry_call(self, function: Function) -> bool:
        """In `function_entered`: whether this is the call with unknown arguments."""
        return function.node is self.start

    def report(self, event: Hashable) -> None:
        self._held.append((self.start, event))

    def entry_started(self, entry: Entry) -> None:
        self.start = entry.function.node if entry.function else None

    def function_entered(self, function: Function, call: Call) -> None:
        if function.node is not self.start:
            self._called.add(function.node)

    def finished(self) -> None:
        for start, event in self._held:
            if self.is_root(start):
                self.vm.facts.add(event)
