"""Switches that a context or a fixture holds past the call that enters it."""

from __future__ import annotations

from collections.abc import Callable

from gpulint.analysis.domains.switches.states import SwitchStates
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, Instance, Pending, Value


class OpenContexts(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._inside: list[SwitchStates] = []

    def pause(self, _: Value | None = None) -> bool:
        """Marks the point, within `run_until_paused`, at which the wrapped code would run."""
        self._inside.append(self.vm.tracker(Switches).states)
        return True

    def run_until_paused(self, run: Callable[[], object]) -> None:
        """Leaves the switches as they were at the pause, rather than after the clean-up."""
        outer, self._inside = self._inside, []
        run()
        inside, self._inside = self._inside, outer
        for index, states in enumerate(inside):
            switches = self.vm.tracker(Switches)
            switches.states = switches.states.joined(states) if index else states

    def called(self, call: Call, result: Value) -> Value:
        manager = call.get(0)
        if call.name.endswith((".enter_context", ".enterContext")) and isinstance(
            manager, Pending | Instance
        ):
            self.run_until_paused(lambda: self.vm.within(manager, call.span, self.pause))
        return result
