"""The state of each uninitialised allocation, and which reads of it are reported."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from gpulint.analysis.domains.memory.attributes import importers_read, reads_of
from gpulint.analysis.domains.memory.unwritten import coverage
from gpulint.analysis.domains.memory.unwritten.allocations import Allocation
from gpulint.analysis.domains.memory.unwritten.coverage import FILLED, Parts, Region, View, Write, Written
from gpulint.analysis.domains.memory.unwritten.events import UnwrittenRead
from gpulint.analysis.domains.ordering.buffers import held
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import Call, Fact, Function, Storage, Tensor, Value
from gpulint.knowledge import table
from gpulint.knowledge.torch import Names
from gpulint.source.python import nodes
from gpulint.source.text import Span

MOST_HELD = 400
UNLESS_DISCARDED = "unless what is computed from it is overwritten or ignored"


@frozen
class Taint(Fact):
    """As a note: on a value that is computed from memory of which only a part is written."""

    event: UnwrittenRead
    allocation: Allocation
    run: int
    region: Region | None = None  # of the written part; `None` if nothing is written
    pads_rows: bool = False  # rows at the end are left out, which most operations keep apart
    on_some_passes: bool = False  # an earlier pass of its loop may have taken another branch

    def joined(self, other: Taint | None) -> Taint | None:
        return other and self

    def doubted(self, doubt: str) -> Taint:
        return replace(self, event=replace(self.event, doubt=self.event.doubt or doubt))


class UnwrittenTracker(Tracker):
    @cached_property
    def memory(self) -> Allocations:
        return self.vm.tracker(Allocations)

    def can_skip(self, function: Function, call: Call) -> bool:
        given = call.leaves()
        return "unwritten" not in self.vm.effects(function) and not any(map(self.memory.written, given))


class Allocations(UnwrittenTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.allocations: dict[Storage, Allocation] = {}
        self.run = 0  # counts the entries
        self._filled: set[Span] = set()  # allocations that something, somewhere, may write whole
        self._partial: defaultdict[Span, list[Write]] = defaultdict(list)
        self._handed_over: set[Storage] = set()
        self._called: set[nodes.Function] = set()
        self._found: list[tuple[Taint, nodes.Function | None]] = []

    def entry_started(self, entry: Entry) -> None:
        self.run += 1
        for storage in list(self.cells) if not entry.instance else ():
            self.remember(storage, None)

    def function_entered(self, function: Function, call: Call) -> None:
        if call.node:
            self._called.add(function.node)

    def written(self, value: Value | None) -> Written | None:
        state: Written | None = self.cells.get(value.storage) if isinstance(value, Tensor) else None
        return state if state and state.writes is not None else None

    def is_untouched(self, value: Value | None) -> bool:
        if not isinstance(value, Tensor) or self.written(value) != Written():
            return False
        return not any(
            (test, not held) in self.vm.guards for test, held in self.allocations[value.storage].guards
        )

    def fill(self, values: Iterable[Value]) -> None:
        for value in values:
            if isinstance(value, Tensor) and self.written(value):
                self._filled.add(self.allocations[value.storage].span)
                self.remember(value.storage, FILLED)

    def hand_over(self, values: list[Value]) -> None:
        """To code that is not followed, which may overwrite all that it can reach."""
        tensors = [one for one in held(values, MOST_HELD) if isinstance(one, Tensor)]
        self._handed_over.update(one.storage for one in tensors)
        self.fill(tensors)

    def taint_on(self, tensor: Tensor) -> Taint | None:
        return None if tensor.storage in self._handed_over else tensor.note(Taint)

    def write(self, target: Tensor, parts: Parts | None, span: Span) -> None:
        """`parts` is `None` if it is not known what is written."""
        state = self.written(target)
        if not parts or all(one.region is Region.ALL for one in parts):
            self.fill([target])
        elif state and state.writes is not None:
            loops = tuple(loop for loop in self.vm.loops if loop.born > target.storage.born)
            is_certain = bool(self.vm.guards) and self.vm.guards <= self.allocations[target.storage].guards
            is_per_pass = bool(loops) and coverage.is_per_pass(self.vm, parts, loops)
            write = Write(span, parts, loops, is_certain=is_certain, is_per_pass=is_per_pass)
            self._partial[self.allocations[target.storage].span].append(write)
            if not any(one.span == span and one.loops == write.loops for one in state.writes):
                self.remember(target.storage, Written((*state.writes, write)))

    def taint(self, tensor: Tensor, span: Span) -> Taint:
        made = self.allocations[tensor.storage]
        # Outside a whole program, a checkpoint may have been loaded at any time.
        registered = tensor.registered or made.registered
        run = -1 if registered and not self._is_whole_program() else self.run
        via = (*made.via, *self.vm.via())
        event = UnwrittenRead(made.span, made.allocator, span, via, is_parameter=registered)
        return Taint(event, made, run)

    def _is_whole_program(self) -> bool:
        """Whether the module was made by the code that now calls it, rather than by another module."""
        first = next((frame for frame in self.vm.frame.stack() if frame.depth == 1), None)
        return self.vm.is_script_run or not (first and first.function and first.function.owner)

    def gap(self, tensor: Tensor, span: Span) -> Taint | None:
        """If the writes so far leave out some of what a tensor covers."""
        state, part = self.written(tensor), tensor.note(View)
        if not state or not state.writes or (part and part.parts is None):
            return None
        found = coverage.gap(state.writes, self.vm.loops, self.allocations[tensor.storage])
        selected = (part and part.parts) or ()
        restricted = [at for at, one in enumerate(selected) if one.region is not Region.ALL]
        first = state.writes[0]
        if not found or found[0] in restricted or (restricted and not first.parts[0].is_counted):
            return None
        taint = self.taint(tensor, span)
        if not coverage.is_plain(first, found[0], taint.allocation):
            taint = taint.doubted("unless the writes cover all of it")
        event = replace(taint.event, partly_written=first.span)
        return replace(taint, event=event, region=found[1], pads_rows=found == (0, Region.PREFIX))

    def read(self, tensor: Tensor, span: Span, accumulates: bool = False, kernel: Span | None = None) -> None:
        """Of memory to which nothing has been written."""
        taint = self.taint(tensor, span)
        in_loop = any(loop.born > tensor.storage.born for loop in self.vm.loops)
        taint = replace(taint, on_some_passes=in_loop and self.vm.guards > taint.allocation.guards)
        if not accumulates and not taint.event.is_parameter:
            taint = taint.doubted(UNLESS_DISCARDED)
        self.report(replace(taint, event=replace(taint.event, accumulates=accumulates, in_kernel=kernel)))
        self.remember(tensor.storage, FILLED)

    def report(self, taint: Taint, unless_called: nodes.Function | None = None) -> None:
        self._found.append((taint, unless_called))

    def finished(self) -> None:
        reported: set[Span] = set()
        for taint, unless_called in sorted(self._found, key=lambda one: bool(one[0].event.doubt)):
            site = taint.allocation.span
            files = {self.vm.facts.path, site.path, taint.event.read.path}
            if len(files) == 3 and taint.allocation.guards:
                continue  # the conditions in two other modules may exclude each other
            if taint.on_some_passes and (site in self._filled or self._partial[site]):
                continue
            event = taint.event if taint.allocation.run == taint.run else self._in_any_order(taint)
            if event and event.allocated not in reported and unless_called not in self._called:
                reported.add(event.allocated)
                self.vm.facts.add(event)

    def _in_any_order(self, taint: Taint) -> UnwrittenRead | None:
        """A method reads what the constructor left, and any other method may have run in between."""
        made, event = taint.allocation, taint.event
        if made.span in self._filled or not self._is_private(made):
            return None
        if writes := tuple(self._partial[made.span]):
            found = coverage.gap(writes, [], made)
            is_growing = found is not None and found[1] in (Region.POSITION, Region.WINDOW, Region.INDEXED)
            is_read_whole = taint.region is not None
            return replace(event, partly_written=writes[0].span) if is_growing and is_read_whole else None
        if event.is_parameter and self._may_be_loaded(made):
            return None
        if event.is_parameter and self._project_fills_by_name():
            return replace(event, doubt="unless the project's own loader fills it")
        return event

    def _project_fills_by_name(self) -> bool:
        index, rows = self.vm.index, table("unwritten")["loading"]
        if any(index.users_anywhere("." + name) for name in rows["by_name"].split()):
            return True
        return not set(index.users_anywhere(rows["listing"])).isdisjoint(
            index.users_anywhere(rows["storing"])
        )

    def _is_private(self, made: Allocation) -> bool:
        """Whether an attribute is assigned once, and only its own class names it."""
        vm, name = self.vm, made.attribute
        if not name.isidentifier() or made.span.path != vm.facts.path:
            return False
        if any(nodes.path_of(one.owner) != "self" for one in reads_of(vm.module.body, name)):
            return False
        every = list(nodes.walk(vm.module.body))
        calls = (one for one in every if isinstance(one, nodes.Call) and one.arguments)
        declared = {one.arguments[0].value for one in calls if vm.uses(one.callee, ".register_*")}
        if any(
            isinstance(one, nodes.Constant) and one.value == name and one not in declared for one in every
        ):
            return False
        owner = made.owner.of.node if made.owner and made.owner.of else None
        bases = {nodes.path_of(base) for one in every if isinstance(one, nodes.Class) for base in one.bases}
        assignments = sum(
            nodes.path_of(target).removesuffix(".data").endswith("." + name)
            for one in (nodes.walk(owner) if owner and owner.name not in bases else every)
            if isinstance(one, nodes.Assign) and getattr(one.value, "value", one) is not None
            for target in one.targets
        )
        return assignments <= 1 and not importers_read(vm, name)

    def _may_be_loaded(self, made: Allocation) -> bool:
        index, path, rows = self.vm.index, self.vm.facts.path, table("unwritten")["loading"]
        defined = (one for name in index.effects_in(path) for one in index.lineage(path, name))
        if index.users(path, rows["file"]) or any(
            "." + one.last_name in Names.of(rows["file"]) for one in defined
        ):
            return True
        if any(one.owner is made.owner and one.span in self._filled for one in self.allocations.values()):
            return False  # its class initialises its other parameters
        return any(index.users_anywhere("." + name) or index.named(name) for name in rows["project"].split())
