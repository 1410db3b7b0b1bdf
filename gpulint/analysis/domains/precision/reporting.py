"""Decides which uses of TF32 to report, once the whole file is known."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.domains.precision.events import (
    Exposed,
    Float32Op,
    LeftOn,
    Need,
    TurnedBackOn,
    Undecided,
)
from gpulint.analysis.domains.precision.rounding import Rounded, Rounding
from gpulint.analysis.domains.precision.work import Tf32Ops
from gpulint.analysis.domains.switches import table
from gpulint.analysis.domains.switches.roots import Roots, Start, is_program
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.evidence.judge import Judge
from gpulint.analysis.model.devices import SymbolKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.index import Role
from gpulint.source.text import Span

LIMIT = "a limit of"  # begins the detail of a comparison by order
_OVERRIDE = r"NVIDIA_TF32_OVERRIDE\W{1,6}0"  # TF32 is turned off outside the program
_LAUNCH_FILES = (".toml", ".ini", ".cfg", ".sh", ".yml", ".yaml", ".env")


class Tf32Events(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.accepted: set[Span] = set()  # work whose result is compared with room for TF32
        self.is_compared = False  # to a tolerance that is not known
        self._exposed: list[tuple[Start, Exposed]] = []
        self.useful: set[Span | None] = set()  # settings that keep TF32 from something that needs float32

    def needs(self, rounded: Rounded, need: Need, span: Span, detail: str = "") -> None:
        if not self.vm.tracker(Switches).states.members:
            return  # under a test of the switch that keeps TF32 out
        if rounded.work.setting.on:
            event = Exposed(rounded.work, need, span, self.vm.via(), detail)
            self._exposed.append((self.vm.tracker(Roots).start, event))
        else:
            self.useful.add(rounded.work.setting.span)

    def finished(self) -> None:
        vm = self.vm
        seen = [(start, work) for start, work in vm.tracker(Tf32Ops).seen if self._counts(start, work)]
        if not seen or vm.project.mentioning(_OVERRIDE, *_LAUNCH_FILES):
            return
        counted = (event for start, event in self._exposed if self._counts(start, event.work))
        exposed = self._distinct([event for event in counted if not self._stops_training(event)])
        for event in exposed:
            vm.facts.add(replace(event, grade=vm.tracker(Judge).grade_of_device(event.work.device)))
        self._unmet_requests([work for _, work in seen], [event.work for event in exposed])
        if not exposed and not vm.tracker(Switches).sets_tf32:
            work = next((work for start, work in seen if start is None and work.setting.span is None), None)
            if work and vm.index.role(vm.facts.path) is Role.PROGRAM:
                vm.facts.add(Undecided(work, self.is_compared))

    def _stops_training(self, event: Exposed) -> bool:
        """A limit on the loss says when to stop, and checks nothing."""
        return event.detail.startswith(LIMIT) and event.work.span in self.vm.tracker(Rounding).losses

    def _counts(self, start: Start, work: Float32Op) -> bool:
        vm = self.vm
        if (
            not vm.tracker(Roots).is_root(start)
            or vm.tracker(Judge).strength(work.device) < SymbolKind.CHOSEN
        ):
            return False
        is_decided = work.setting.span is not None or work.partly_off is not None
        return is_program(start) or is_decided or self._is_left_alone(start)

    def _is_left_alone(self, start: Start) -> bool:
        """Whether nothing that may run before a function says anything about TF32."""
        index, path = self.vm.index, self.vm.facts.path
        if self.vm.tracker(Switches).tf32_setters - {start}:
            return False
        setters = {one.path for one in index.users_anywhere(table.features("tf32"))} - {path}
        programs = set(index.entry_points(path)) if setters else set()
        return all(
            not one.endswith("conftest.py") and programs.isdisjoint(index.entry_points(one))
            for one in setters
        )

    def _distinct(self, events: list[Exposed]) -> list[Exposed]:
        """One for each comparison, and one for each other piece of work: that which says the most."""
        compared = {event.work.span for event in events if event.need is Need.COMPARISON}
        found: dict[object, Exposed] = {}
        for event in sorted(events, key=lambda event: event.need is Need.LARGE_VALUES):
            if event.need is Need.COMPARISON:
                found.setdefault((event.span, event.via), event)
            elif event.work.span not in compared and event.work.span not in self.accepted:
                found.setdefault(event.work.span, event)
        return list(found.values())

    def _unmet_requests(self, seen: list[Float32Op], reported: list[Float32Op]) -> None:
        vm = self.vm
        settled = self.useful | {work.partly_off.span for work in reported if work.partly_off}
        settled |= {work.setting.undoes.span for work in reported if work.setting.undoes}
        in_force = vm.tracker(Tf32Ops).in_force
        for work in seen:
            request, undone = work.partly_off, work.setting.undoes
            if request and request.span not in settled and work.span not in self.accepted:
                settled.add(request.span)
                vm.facts.add(LeftOn(request, work))
            elif (
                undone and settled.isdisjoint({undone.span, work.setting.span}) and _is_hidden(work, in_force)
            ):
                settled |= {undone.span, work.setting.span}
                vm.facts.add(TurnedBackOn(undone, work))


def _is_hidden(work: Float32Op, in_force: set[Span | None]) -> bool:
    """Whether TF32 came back on, whatever the options, by a line that its author may not connect with it."""
    on, off = work.setting, work.setting.undoes
    if not (off and off.span and on.span and on.on and off.on is False and on.when <= off.when):
        return False
    if on.is_implied:
        return True
    if off.span in in_force or (off.span.path.endswith("conftest.py") and not on.by_library):
        return False
    return on.by_library or len(on.via) > len(off.via) or (on.via == off.via and on.spelling != off.spelling)
