"""Runs a project's entry points, each once, and says what they show about a file."""

from __future__ import annotations

import gc
import re
from dataclasses import dataclass, field, replace
from functools import cache

from gpulint.analysis.native.context import Context
from gpulint.analysis.native.events import EarlyHostAccess, Event, NativeEvent, Site, Tf32Work
from gpulint.analysis.native.exports import exports_of, is_header_helper
from gpulint.analysis.native.interpreter import interpret
from gpulint.analysis.native.kernel_offsets import kernel_events
from gpulint.analysis.native.members import Members
from gpulint.analysis.native.relevance import Relevance
from gpulint.analysis.native.streams import Work
from gpulint.analysis.native.symbols import Symbols
from gpulint.analysis.native.values import Value
from gpulint.source.native.codebase import Codebase
from gpulint.source.native.inline import InlineExtension, inline_text
from gpulint.source.native.unit import Function, Unit
from gpulint.source.project import Project
from gpulint.source.text import Span

_HELD_CHARACTERS = 6_000_000
_CHECKS = re.compile(r"Last\w*Error|(?:LAUNCH|KERNEL)_CHECK|CHECK_(?:LAUNCH|KERNEL)")
_SELECTS = re.compile(r"Guard(?!\.h)|GUARD|[sS]et_?[dD]evice|ExchangeDevice|AutogradContext")


@dataclass
class Outcome:
    events: list[NativeEvent] = field(default_factory=list)
    visited: set[Function] = field(default_factory=set)
    works: list[Work] = field(default_factory=list)
    arguments: list[Value] = field(default_factory=list)  # what stood for those of the entry point


class Program:
    """Use through `project.derived(Program)`."""

    def __init__(self, project: Project) -> None:
        self.codebase = Codebase(project)
        self._start_afresh()

    def make_room(self) -> None:
        """Call it while no native code is being analysed. All that is forgotten can be worked out again."""
        if self.codebase.parsed_characters > _HELD_CHARACTERS:
            self.codebase.forget_units()
            self._start_afresh()
            gc.collect()  # units and their functions refer to each other

    def _start_afresh(self) -> None:
        self.symbols = Symbols(self.codebase)
        self.relevance = Relevance(self.symbols)
        self.outcome = cache(self._outcome)
        self._events_from = cache(self._run_entry_points)
        self.members = Members(self.relevance)
        self._inline: dict[InlineExtension, Unit] = {}

    def inline_unit(self, python: str, extension: InlineExtension) -> Unit:
        text = inline_text(python, extension.strings)
        if extension not in self._inline or self._inline[extension].source != text:
            self._inline[extension] = self.codebase.outside_unit(extension.call.path, text)
        return self._inline[extension]

    def events_in(self, unit: Unit) -> list[Event]:
        """The faults that lie in a file, and those elsewhere that its code leads to."""
        events: list[Event] = list(kernel_events(self.symbols, unit))
        reached: dict[tuple[type, Span], tuple[Site, ...]] = {}
        for event in self._events_from(unit):
            used_here = isinstance(event, Tf32Work | EarlyHostAccess) and event.work.use.path == unit.path
            if event.at.use.path == unit.path or used_here:
                events.append(event)
            elif any(call.use.path == unit.path for call in event.callers):
                reached.setdefault((type(event), event.at.function), event.callers)
        # As their own file sees them, so that the engine can tell that it reports them already.
        for home in sorted({function.path for _, function in reached} & self.codebase.texts.keys()):
            events += [
                replace(event, callers=reached[key])
                for event in self._events_from(self.codebase.unit(home))
                if (key := (type(event), event.at.function)) in reached
            ]
        return events

    def _run_entry_points(self, unit: Unit) -> list[NativeEvent]:
        functions = [
            each for each in self.symbols.host_functions(unit) if self.relevance.may_be_at_fault(each)
        ]
        outcomes = [
            self.outcome(entry, self.symbols.has_hidden_callers(entry))
            for entry in self.symbols.entry_points(functions)
        ]
        visited = {function for outcome in outcomes for function in outcome.visited}
        # Callers come after their callees in a file, and should have the first turn.
        for function in reversed(functions):
            if function not in visited:
                outcomes.append(self.outcome(function, True))
                visited |= outcomes[-1].visited
        return [event for outcome in outcomes for event in outcome.events]

    def _left_to_callers(self, safeguard: re.Pattern[str], entry: Function, callers_unknown: bool) -> bool:
        """Whether a caller that is not followed may well check the launch, or select the device."""
        if callers_unknown:
            return self.symbols.project_mentions(safeguard)
        return any(
            safeguard.search(function.text)
            for caller in self.symbols.virtual_callers(entry)
            for function in (caller, *self.relevance.callees(caller))
            if function is caller or "<<<" not in function.text
        )

    def _outcome(self, entry: Function, callers_unknown: bool) -> Outcome:
        interpreter = interpret(Context(self.relevance, entry, self.members.lookup_member))
        if interpreter is None:
            return Outcome()
        library = interpreter.library
        library.streams.finish()
        library.precision.finish()
        if library.launches.all and not self._left_to_callers(_CHECKS, entry, callers_unknown):
            library.launches.finish()
        if (
            library.devices.found
            and not self._left_to_callers(_SELECTS, entry, callers_unknown)
            and (callers_unknown or not is_header_helper(self.symbols, entry))
        ):
            library.devices.finish()
        events = interpreter.context.events
        # Python's use of a `load_inline` extension is not followed.
        if events and entry.unit.path in self.codebase.texts:
            exports = exports_of(self.symbols, entry)
            events = [replace(event, exports=exports) for event in events]
        return Outcome(events, interpreter.visited, library.streams.works, interpreter.arguments)
