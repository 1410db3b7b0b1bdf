"""The state of each uninitialised allocation, and which reads of it are reported."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from gpulint.analysis.domains import nearby
from gpulint.analysis.domains.unwritten import coverage
from gpulint.analysis.domains.unwritten.allocations import Allocation
from gpulint.analysis.domains.unwritten.coverage import FILLED, Blank, Part, Parts, Shape, Write
from gpulint.analysis.domains.unwritten.events import UnwrittenRead
from gpulint.analysis.facts import Facts
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import Call, Fact, Function, Storage, Tensor, Value
from gpulint.knowledge import table
from gpulint.source.python import nodes
from gpulint.source.text import Span


@dataclass(frozen=True)
class Suspicion(Fact):
    """As a note: on a value that is computed from memory of which only a part is written."""

    event: UnwrittenRead
    allocation: Allocation
    run: int
    shape: Shape | None = None  # of the written part; `None` if nothing is written
    pads_rows: bool = False  # rows at the end are left out, which most operations keep apart
    on_some_passes: bool = False  # an earlier pass of its loop may have taken another branch

    def joined(self, other: Suspicion | None) -> Suspicion | None:
        return other and self


class UnwrittenTracker(Tracker):
    @classmethod
    def applies(cls, facts: Facts) -> bool:
        text, words = facts.project.text_or_empty(facts.path), table("unwritten")["topic"]
        return nearby.mentions(text, words) or ("__main__" in text and nearby.concerns(facts, words))

    @cached_property
    def ledger(self) -> Ledger:
        return self.vm.tracker(Ledger)


class Ledger(UnwrittenTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.allocations: dict[Storage, Allocation] = {}
        self.run = 0  # counts the entries
        self._filled: set[Span] = set()  # allocations that something, somewhere, may write whole
        self._partial: defaultdict[Span, list[Write]] = defaultdict(list)
        self._called: set[nodes.Function] = set()
        self._found: list[tuple[Suspicion, nodes.Function | None]] = []

    def entry_started(self, entry: Entry) -> None:
        self.run += 1
        for storage in list(self.cells) if not entry.instance else ():
            self.remember(storage, None)

    def function_entered(self, function: Function, call: Call) -> None:
        if call.node:
            self._called.add(function.node)

    def blank(self, value: Value | None) -> Blank | None:
        state: Blank | None = self.cells.get(value.storage) if isinstance(value, Tensor) else None
        return state if state and state.writes is not None else None

    def is_untouched(self, value: Value | None) -> bool:
        if not isinstance(value, Tensor) or self.blank(value) != Blank():
            return False
        return not any(
            (test, not held) in self.vm.guards for test, held in self.allocations[value.storage].guards
        )

    def fill(self, values: Iterable[Value]) -> None:
        for value in values:
            if isinstance(value, Tensor) and self.blank(value):
                self._filled.add(self.allocations[value.storage].span)
                self.remember(value.storage, FILLED)

    def write(self, target: Tensor, parts: Parts | None, span: Span) -> None:
        """`parts` is `None` if it is not known what is written."""
        state = self.blank(target)
        if not parts or all(shape is Shape.ALL for shape, _ in parts):
            self.fill([target])
        elif state and state.writes is not None:
            loops = tuple(loop for loop in self.vm.loops if loop.born > target.storage.born)
            is_certain = bool(self.vm.guards) and self.vm.guards <= self.allocations[target.storage].guards
            write = Write(span, parts, loops, is_certain=is_certain)
            self._partial[self.allocations[target.storage].span].append(write)
            if not any(one.span == span and one.loops == write.loops for one in state.writes):
                self.remember(target.storage, Blank((*state.writes, write)))

    def suspect(self, tensor: Tensor, span: Span) -> Suspicion:
        made = self.allocations[tensor.storage]
        # Outside a whole program, a checkpoint may have been loaded at any time.
        registered = tensor.registered or made.registered
        run = -1 if registered and not self._is_whole_program() else self.run
        via = (*made.via, *self.vm.via())
        event = UnwrittenRead(made.span, made.allocator, span, via, is_parameter=registered)
        return Suspicion(event, made, run)

    def _is_whole_program(self) -> bool:
        """Whether the module was made by the code that now calls it, rather than by another module."""
        first = next((frame for frame in self.vm.frame.stack() if frame.depth == 1), None)
        return self.vm.is_script_run or not (first and first.function and first.function.owner)

    def gap(self, tensor: Tensor, span: Span) -> Suspicion | None:
        """If the writes so far leave out some of what a tensor covers."""
        state, part = self.blank(tensor), tensor.note(Part)
        if not state or not state.writes or (part and part.parts is None):
            return None
        found = coverage.gap(state.writes, self.vm.loops, self.allocations[tensor.storage])
        restricted = (
            [at for at, (shape, _) in enumerate(part.parts or ()) if shape is not Shape.ALL] if part else []
        )
        first = state.writes[0]
        if not found or found[0] in restricted or (restricted and "..." in self.vm.facts.text(first.span)):
            return None
        suspicion = self.suspect(tensor, span)
        event = replace(suspicion.event, partly_written=first.span)
        return replace(suspicion, event=event, shape=found[1], pads_rows=found == (0, Shape.PREFIX))

    def read(self, tensor: Tensor, span: Span, accumulates: bool = False, kernel: Span | None = None) -> None:
        """Of memory to which nothing has been written."""
        suspicion = self.suspect(tensor, span)
        in_loop = any(loop.born > tensor.storage.born for loop in self.vm.loops)
        suspicion = replace(
            suspicion, on_some_passes=in_loop and self.vm.guards > suspicion.allocation.guards
        )
        self.report(
            replace(suspicion, event=replace(suspicion.event, accumulates=accumulates, in_kernel=kernel))
        )
        self.remember(tensor.storage, FILLED)

    def report(self, suspicion: Suspicion, unless_called: nodes.Function | None = None) -> None:
        self._found.append((suspicion, unless_called))

    def finished(self) -> None:
        reported: set[Span] = set()
        for suspicion, unless_called in self._found:
            site = suspicion.allocation.span
            files = {self.vm.facts.path, site.path, suspicion.event.read.path}
            if len(files) == 3 and suspicion.allocation.guards:
                continue  # the conditions in two other modules may exclude each other
            if suspicion.on_some_passes and (site in self._filled or self._partial[site]):
                continue
            event = (
                suspicion.event
                if suspicion.allocation.run == suspicion.run
                else self._in_any_order(suspicion)
            )
            if event and event.allocated not in reported and unless_called not in self._called:
                reported.add(event.allocated)
                self.vm.facts.add(event)

    def _in_any_order(self, suspicion: Suspicion) -> UnwrittenRead | None:
        """A method reads what the constructor left, and any other method may have run in between."""
        made, event = suspicion.allocation, suspicion.event
        if made.span in self._filled or not self._is_private(made):
            return None
        if writes := tuple(self._partial[made.span]):
            found = coverage.gap(writes, [], made)
            is_growing = found is not None and found[1] in (Shape.POSITION, Shape.WINDOW, Shape.INDEXED)
            is_read_whole = suspicion.shape is not None
            return replace(event, partly_written=writes[0].span) if is_growing and is_read_whole else None
        return None if event.is_parameter and self._may_be_loaded(made) else event

    def _is_private(self, made: Allocation) -> bool:
        """Whether an attribute is assigned once, and only its own class names it."""
        facts, name = self.vm.facts, made.attribute
        if not name.isidentifier() or made.span.path != facts.path:
            return False
        text = self.vm.text_of(facts.path)
        is_named_elsewhere = re.search(rf"""(?<!self)\.{name}\b(?!\()|["']{name}["'](?!,)""", text)
        owner = made.owner.of.node if made.owner and made.owner.of else None
        if owner and not re.search(rf"[(,] *{owner.name}[,)]", text):  # no class derives from it
            text = text[owner.start : owner.end]
        assignments = re.findall(rf"\.{name}(?:\.data)? *=(?!=| None)", text)
        return not (is_named_elsewhere or len(assignments) > 1 or nearby.importers_read(facts, name))

    def _may_be_loaded(self, made: Allocation) -> bool:
        facts, rows = self.vm.facts, table("unwritten")
        if nearby.mentions(self.vm.text_of(facts.path), rows["filling"]):
            return True
        siblings = (one for one in self.allocations.values() if one.owner is made.owner)
        initialises_others = any(one.span in self._filled for one in siblings)
        return not initialises_others and bool(facts.project.mentioning(rows["loading"], ".py"))
