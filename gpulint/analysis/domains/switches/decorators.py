"""Decorators that hold a switch while their function runs. The interpreter itself passes over them."""

from __future__ import annotations

from collections.abc import Callable

from gpulint.analysis.domains.switches.relevance import SwitchTracker, sets_switches
from gpulint.analysis.domains.switches.worlds import Worlds
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.model import classes
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.values import Call, Class, External, Function, Instance, Pending, Scope, Value
from gpulint.source.python import nodes
from gpulint.source.text import Span

_STAND_IN = External("<the decorated function>")


class Decorators(SwitchTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._before: dict[Frame, Worlds] = {}
        self._inside: list[Worlds] = []

    def pause(self) -> None:
        """Marks the point, within `run_until_paused`, at which the wrapped code would run."""
        self._inside.append(self.vm.tracker(Switches).worlds)

    def run_until_paused(self, run: Callable[[], object]) -> bool:
        """Leaves the switches as they were at the pause, rather than after the clean-up."""
        outer, self._inside = self._inside, []
        run()
        inside, self._inside = self._inside, outer
        for index, worlds in enumerate(inside):
            switches = self.vm.tracker(Switches)
            switches.worlds = switches.worlds.joined(worlds) if index else worlds
        return bool(inside)

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if callee is _STAND_IN:
            self.pause()
        return None

    def called(self, call: Call, result: Value) -> Value:
        manager = call.get(0)
        if call.name.endswith((".enter_context", ".enterContext")) and isinstance(
            manager, Pending | Instance
        ):
            self.run_until_paused(lambda: self._pause_within(manager, call.span))
        return result

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if name == "__enter__" and isinstance(owner, Pending):
            self.run_until_paused(lambda: self._pause_within(owner, span))
        return result

    def _pause_within(self, manager: Value, span: Span) -> None:
        self.vm.within(manager, span, lambda _: bool(self.vm.call(_STAND_IN, Call(span, []))))

    def function_entered(self, function: Function, call: Call) -> None:
        owner, vm = function.owner, self.vm
        if not function.node.decorators and not (owner and owner.node.decorators):
            return
        before = vm.tracker(Switches).worlds
        for decorator in owner.node.decorators if owner else ():
            if "tf32" in vm.text(decorator).lower():
                vm.tracker(Switches).lose_track(vm.span(decorator), vm.text(decorator))
        for decorator, name in zip(function.node.decorators, decorators_of(vm, function), strict=True):
            # A decorator does not see the function's parameters.
            with vm.inside(
                Frame(Scope(function.scope.path, function.scope), None, vm.frame, None, vm.frame.depth)
            ):
                self._apply(decorator, name)
        if vm.tracker(Switches).worlds != before:
            self._before[vm.frame] = before

    def function_left(self, function: Function, result: Value) -> Value:
        if before := self._before.pop(self.vm.frame, None):
            self.vm.tracker(Switches).worlds = before
        return result

    def _apply(self, decorator: nodes.Expression, name: str) -> None:
        vm, span = self.vm, self.vm.span(decorator)
        head = decorator.callee if isinstance(decorator, nodes.Call) else decorator
        if ".patch" in name:
            vm.evaluate(decorator)
            return
        maker = None if name else vm.evaluate(head)
        may_set = isinstance(maker, Function | Class) and vm.project.derived(sets_switches, maker.scope.path)
        if may_set and self.run_until_paused(lambda: self._wrap(vm.evaluate(decorator), decorator)):
            return
        if "tf32" in vm.text(head).lower():
            vm.tracker(Switches).lose_track(span, vm.text(head))

    def _wrap(self, decorator: Value, node: nodes.Node) -> None:
        vm, span = self.vm, self.vm.span(node)
        is_context = isinstance(decorator, Instance) and not classes.member_of(vm, decorator.of, "__call__")
        if is_context or isinstance(decorator, Pending):
            self._pause_within(decorator, span)
        else:
            wrapper = vm.call(decorator, Call(span, [_STAND_IN], node=node))
            vm.call(wrapper, Call(span, [], node=node, open_keywords=True))
