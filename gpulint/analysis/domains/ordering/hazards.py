"""Checks each use of a buffer against the work that is still queued on it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from gpulint.analysis.domains.ordering.buffers import Buffer, storages_held
from gpulint.analysis.domains.ordering.events import (
    Access,
    AccessKind,
    BusyBuffer,
    CopyInFlight,
    CustomOpRace,
    Hazard,
    StreamRace,
    UncheckedOp,
)
from gpulint.analysis.domains.ordering.memory import Memory
from gpulint.analysis.domains.ordering.syntax import is_polling
from gpulint.analysis.domains.ordering.timeline import (
    ANY_STREAM,
    HOST,
    MAIN,
    OP_STREAM,
    Kind,
    Queue,
    Timeline,
    Work,
)
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import Call, Function, Storage
from gpulint.knowledge import table
from gpulint.source.python import nodes
from gpulint.source.text import Span


@frozen
class Assumption:
    """What a hazard takes for granted about unseen callers. The rest of the file may refute it."""

    callers: str  # that no importer has the features under this key of `[callers]` in the table
    function: nodes.Function | None = None  # that nothing in the file calls it
    within: nodes.Function | None = None  # only importers that call it count
    queue: Queue | None = None  # that no importer names the attribute that holds this stream
    never_waits: bool = False  # that this stream nowhere waits for another
    unawaited: tuple[Span, Queue] | None = None  # that the queue nowhere waits for the work begun there
    joined: Span | None = None  # that the work begun there is joined, and no function only forks or joins


class HazardTracker(Tracker):
    """A tracker that queues work or waits for it."""

    @cached_property
    def hazards(self) -> Hazards:
        return self.vm.tracker(Hazards)

    @cached_property
    def timeline(self) -> Timeline:
        return self.vm.tracker(Timeline)

    @cached_property
    def memory(self) -> Memory:
        return self.vm.tracker(Memory)


class Hazards(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.entry = Entry(None)
        self._found: list[tuple[Hashable, Hashable, Assumption | None]] = []
        self.racing: set[Hashable] = set()  # the streams whose work something uses too early
        self.unforked: set[Queue] = set()  # and those that start too early
        self.places: set[Span] = set()  # of the hazards that stand, with the calls that lead there
        self.shared_models: set[Buffer] = set()  # those whose parameters a side stream uses
        self._called: set[nodes.Function] = set()

    def entry_started(self, entry: Entry) -> None:
        self.entry = entry

    def function_entered(self, function: Function, call: Call) -> None:
        if call.node:
            self._called.add(function.node)

    def submit(self, work: Work, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> Work:
        """Queues work on its queue, after checking that the queue is ordered after what it depends on."""
        self.timeline.stamp(work)
        if work.queue is not MAIN and work.kind is not Kind.UNFOLLOWED and (models := self.memory.models):
            wholes = [models[one.storage] for one in (*reads, *writes) if one.storage in models]
            self.shared_models.update(wholes)
            reads = [*reads, *wholes]
        if work.queue is not MAIN or not self.timeline.is_single_stream:
            self.check(work, reads, writes)
        return self.timeline.enqueue(work, reads, writes)

    def on_host(self, span: Span, reads: Sequence[Buffer], writes: Sequence[Buffer] = ()) -> None:
        if not self.timeline.is_single_stream:
            self.check(self.timeline.stamp(Work(Kind.KERNEL, HOST, span)), reads, writes)

    def check(self, later: Work, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> None:
        for buffers, act in (writes, AccessKind.WRITES), (reads, AccessKind.READS):
            for buffer in buffers:
                if conflict := self.conflict(later, buffer, act is AccessKind.WRITES):
                    work, earlier = conflict
                    if later.queue is HOST and self._is_polled(work, buffer, later.span):
                        self.timeline.host_wait([(work.queue, work.time)], explicit=True)
                        continue
                    is_assumed = work.run != later.run or buffer.storage in self.memory.ambiguous
                    # Of a list of lists, a loop may well take other members than those that were picked.
                    is_assumed |= len(buffer.region) > 1 and buffer.storage in self.memory.gradients
                    self.report(work, earlier, later, later.access(act), is_assumed)

    def _is_polled(self, work: Work, buffer: Buffer, span: Span) -> bool:
        """Whether the host spins until a copy changes memory whose old contents it knows."""
        return work.kind is Kind.COPY and buffer.storage.made_at != work.span and is_polling(self.vm, span)

    def conflict(self, later: Work, buffer: Buffer, writes: bool) -> tuple[Work, AccessKind] | None:
        since = self.memory.rebound_at.get(buffer.storage, 0)
        for work, other, wrote in self.timeline.uses(buffer.storage):
            if (
                (wrote or writes)
                and work.queue is not later.queue
                and work.step >= since
                and other.overlaps(buffer)
                and self._can_race(work, later, wrote)
            ):
                allocates = work.kind is Kind.ALLOCATION
                return (
                    work,
                    AccessKind.ALLOCATES if allocates else AccessKind.WRITES if wrote else AccessKind.READS,
                )
        return None

    def _can_race(self, work: Work, later: Work, wrote: bool) -> bool:
        if self.timeline.follows(later.queue, work) or later.queue is OP_STREAM:
            return False
        if any((test, not outcome) in later.guards for test, outcome in work.guards):
            return False
        if (work.optional or work.conditionally_awaited) and not later.guards <= work.guards:
            return False
        if work.optional and work.completed:
            return False
        if work.queue is OP_STREAM:
            return wrote and work.run == later.run
        if later.queue is HOST:
            return work.kind in (Kind.COPY, Kind.COLLECTIVE)
        if work.kind is Kind.COLLECTIVE:  # a process group runs its own work in order
            return later.kind not in (Kind.COLLECTIVE, Kind.UNFOLLOWED)
        if work.queue is MAIN and (work.run != later.run or (work.in_setup and not later.in_setup)):
            return False  # it has long finished
        return work.kind is not Kind.ALLOCATION or self._may_be_in_use(work, later)

    def _may_be_in_use(self, allocation: Work, later: Work) -> bool:
        """A block that was just allocated may have been freed by work that is still queued."""
        if any(loop.born > allocation.step for loop in self.vm.loops) or allocation.queue is not MAIN:
            return False
        return any(
            work.heavy and work.queue is MAIN and not self.timeline.follows(later.queue, work)
            for work in self.timeline.queued()
            if work.time < allocation.time and work.run == later.run
        )

    def check_inputs(self, later: Work, inputs: Sequence[Buffer]) -> None:
        """An entry's arguments, and the state that it finds, were made on its caller's stream."""
        timeline, function = self.timeline, self.entry.function
        earlier = timeline.earlier
        if later.queue in (MAIN, OP_STREAM) or not earlier or not function:
            return
        for storage in (buffer.storage for buffer in inputs):
            parameter = self.memory.given.get(storage)
            if parameter and not function.node.start <= parameter.start < function.node.end:
                continue  # a closure's variable: it was checked in the function around it
            if (
                (parameter or (not storage.born and self._is_state(storage)))
                and not timeline.was_written(storage)
                and not timeline.follows(later.queue, earlier)
            ):
                made = Access(parameter or storage.made_at, AccessKind.CALLS)
                kind = CustomOpRace if later.op else StreamRace
                access = timeline.stamp(later).access(AccessKind.READS)
                # State may be long settled, so it counts only on a stream that waits nowhere at all.
                assumption = Assumption("", function.node, queue=later.queue, never_waits=not parameter)
                if later.queue is ANY_STREAM:  # only a join shows that it is a side stream
                    assumption = replace(assumption, callers="order_streams", joined=later.span)
                self.add(kind(made, access), _key(access), assumption)
                self.unforked.add(later.queue)

    def _is_state(self, storage: Storage) -> bool:
        """Whether the entry's object or module holds it, rather than that unknown code has just made it."""
        instance = self.entry.instance
        kept = [*instance.unknown.values(), instance] if instance else []
        return storage in storages_held([*self.vm.top_level.cells.values(), *kept])

    def report(self, work: Work, act: AccessKind, later: Work, access: Access, is_assumed: bool) -> None:
        kind: type[Hazard] = StreamRace
        callers, key = "wait_on_device", _key(access) if work.queue is MAIN else work.switch or work.span
        if work.queue is OP_STREAM and work.op:
            if work.span.path == self.vm.facts.path:
                self.add(UncheckedOp(work.access(act), access), work.op.name)
            return None
        if work.kind is Kind.COLLECTIVE:
            kind, callers, key = BusyBuffer, "wait_for_handles", work.span
        elif later.queue is HOST:
            kind, callers, key = CopyInFlight, "wait_on_host", work.span
        elif ops := [one for one in (work, later) if one.op and one.op.stream != "current"]:
            kind, key = CustomOpRace, ops[0].span
        function = (
            self.entry.function.node if self.entry.function and access.act is AccessKind.HANDS_OVER else None
        )
        assumption = Assumption(callers, function, queue=work.queue, unawaited=(work.span, later.queue))
        self.add(kind(work.access(act), access), key, assumption if is_assumed else None)
        self.racing.add(work.queue.identity)
        # One missing wait is one fault.
        return self.timeline.assume_wait(later.queue, work.queue)

    def add(self, event: Hashable, key: Hashable, assumption: Assumption | None = None) -> None:
        """Of the events of one class with one key, only one is reported."""
        self._found.append((event, key, assumption))

    def finished(self) -> None:
        reported: set[Hashable] = set()
        for event, key, assumption in sorted(self._found, key=lambda found: found[2] is not None):
            if isinstance(event, Hazard) and self._belongs_to_a_callee(event):
                continue
            if (type(event), key) not in reported and (assumption is None or self._holds(assumption)):
                reported.add((type(event), key))
                if isinstance(event, StreamRace):
                    functions = sum(
                        isinstance(one, nodes.Function) for one in self.vm.enclosing(event.later.span)
                    )
                    event = replace(event, is_in_closure=functions > 1)
                self.vm.facts.add(event)
                for access in (event.earlier, event.later) if isinstance(event, Hazard) else ():
                    self.places.update((access.span, *access.via))

    def _belongs_to_a_callee(self, event: Hazard) -> bool:
        """Whether a function in another file makes both uses, and one of them by a call into a third."""
        path, chains = self.vm.facts.path, [(one.span, *one.via) for one in (event.earlier, event.later)]
        earlier, later = ([span for span in chain if span.path == path] for chain in chains)
        return earlier == later and len({span.path for chain in chains for span in chain} - {path}) > 1

    def _holds(self, assumption: Assumption) -> bool:
        if assumption.function in self._called:
            return False
        if assumption.unawaited:
            span, waiter = assumption.unawaited
            waiters = (HOST,) if waiter is HOST else (HOST, ANY_STREAM, waiter.identity)
            if any((span, one) in self.timeline.awaited for one in waiters):
                return False
        if assumption.joined and (
            assumption.joined not in self.timeline.joined or self._waits_in_another_function()
        ):
            return False
        queue = assumption.queue
        if queue and assumption.never_waits and self.timeline.have_waited & {queue.identity, ANY_STREAM}:
            return False
        if assumption.never_waits and self.timeline.synchronised_at:
            return False
        # Others may order a borrowed stream: only half of a fork and join shows that the rest is missing.
        if queue and queue.is_borrowed and queue.identity not in self._ordered_here(assumption):
            return False
        if queue and queue.attribute and self.importers_use(f".{queue.attribute}"):
            return False
        words = assumption.callers and table("ordering")["callers"][assumption.callers]
        return not (words and self.importers_use(words, assumption.function or assumption.within))

    def importers_use(self, words: str, callee: nodes.Function | None = None) -> bool:
        """Whether a file that imports this one, and names `callee`, has one of the features."""
        index, path = self.vm.index, self.vm.facts.path
        files = {file for file in index.importers(path) if index.users(file, words)}
        if files and callee and callee.name != "forward" and not callee.name.startswith("__"):
            files &= {caller.symbol.path for caller in index.callers(path, callee.definition)}
        return bool(files)

    def _waits_in_another_function(self) -> bool:
        """Whether the file makes a stream wait in one function, and gives it work in another."""
        users, path, rows = self.vm.index.users, self.vm.facts.path, table("ordering")["streams"]
        return not set(users(path, rows["waiting"])) <= set(users(path, rows["switching"]))

    def _ordered_here(self, assumption: Assumption) -> set[Hashable]:
        return self.timeline.have_waited if assumption.unawaited else self.timeline.were_awaited


def _key(access: Access) -> Span:
    return access.span if access.op and access.op.stream != "current" else access.switch or access.span
