"""Benchmarking and determinism that are on together when work is done, or when a set-up ends."""

from __future__ import annotations

from gpulint.analysis.domains.switches.conditions import is_unusual
from gpulint.analysis.domains.switches.events import BothOn
from gpulint.analysis.domains.switches.roots import Roots
from gpulint.analysis.domains.switches.states import SwitchStates
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import Call, Value, accelerator_among
from gpulint.source.text import Span


class Conflicts(Tracker):
    _checked: SwitchStates | None = None

    def operated(self, operation: Operation) -> None:
        if operation.kind == "layer" or "conv" in operation.call.name:
            self._check()

    def escaped(self, call: Call) -> None:
        if self.vm.tracker(Switches).cells and accelerator_among(call.arguments).is_accelerator:
            self._check()

    def entry_finished(self, entry: Entry, result: Value) -> None:
        self._check()

    def _check(self) -> None:
        states, target = self.vm.tracker(Switches).states, self.vm.facts.target
        if states is self._checked:
            return
        self._checked = states
        for state in states.members:
            benchmark = state.setting("benchmark", target)
            requests = (state.stored(slot) for slot in ("deterministic", "algorithms"))
            determinism = next((request for request in requests if request.on), None)
            if not (benchmark.on and determinism):
                continue
            # Whoever turns one on in a configuration file finds the other there too.
            entries = frozenset(one for one in state.conditions if isinstance(one[0].subject, Span))
            if is_unusual(entries) and entries & benchmark.when:
                continue
            # Whoever asks for benchmarking by an option of its own can leave that option off.
            own = benchmark.when - determinism.when
            is_tied = benchmark.guessed and determinism.guessed and benchmark.when == determinism.when
            if is_tied or not (benchmark.guessed or is_unusual(own - states.path)):
                self._report(BothOn(benchmark, determinism))

    def _report(self, event: BothOn) -> None:
        """A set-up function that benchmarks whatever it is asked is wrong, whatever its callers ask today."""
        roots, benchmark = self.vm.tracker(Roots), event.benchmark
        start, places = roots.start, (benchmark.span, event.determinism.span)
        is_own = start and all(
            one and one.path == self.vm.facts.path and start.start <= one.start < start.end for one in places
        )
        is_fresh = not (benchmark.via or event.determinism.via)  # and not left by the top level's own call
        if is_own and is_fresh and not benchmark.when and not benchmark.is_option:
            self.vm.facts.add(event)
        else:
            roots.report(event)
