"""Tensors that are freed while a stream other than the one that allocated them still uses them."""

from __future__ import annotations

from collections.abc import Iterable

from gpulint.analysis.domains.ordering.base import listed, runs_a_model
from gpulint.analysis.domains.ordering.buffers import Buffer, end_of, storages_held
from gpulint.analysis.domains.ordering.events import Access, AccessKind, FreedInUse
from gpulint.analysis.domains.ordering.hazards import Assumption, HazardTracker
from gpulint.analysis.domains.ordering.streams import queue_of
from gpulint.analysis.domains.ordering.syntax import written_with
from gpulint.analysis.domains.ordering.timeline import ANY_STREAM, HOST, MAIN, Kind, Queue, Work
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import Call, Fact, Function, Instance, Storage, Value, literal, noted
from gpulint.source.text import Span


@frozen
class Freed(Fact):
    use: Work
    span: Span
    step: int


@frozen
class Backing(Fact):
    """On a tensor's storage object."""

    storages: frozenset[Storage]


class Lifetimes(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._allocated: dict[Storage, Work] = {}
        self._borrowed: dict[Storage, Work] = {}  # the last use on another stream
        self._protected: set[Storage] = set()  # recorded on a stream, or kept where it is not followed
        self._recorded_sites: set[tuple[Span, Span]] = set()  # where a tensor is made, and recorded
        self._recycled: set[Storage] = set()  # allocated once, for all passes of a loop
        self._unguarded: dict[Queue, int] = {}  # the last step at which it allocated without waiting first
        self._attributes: dict[tuple[Value, str], Value] = {}
        self._found: list[tuple[FreedInUse, Assumption | None]] = []

    def entry_started(self, entry: Entry) -> None:
        self._borrowed, self._unguarded = {}, {}
        for storage in list(self.cells):
            self.remember(storage, None)

    def note(self, work: Work, used: Iterable[Buffer], made: Iterable[Buffer]) -> None:
        """Work has touched some memory on the GPU, and allocated some."""
        for buffer in made:
            self._allocated[buffer.storage] = work
            if self.cells:
                self._reuse(work.queue)
            if work.queue is not MAIN and not self._is_behind_main(work.queue):
                self._unguarded[work.queue] = work.step
        for buffer in used:
            allocation = self._allocated.get(buffer.storage)
            if allocation and allocation.queue is not work.queue and work.kind is not Kind.ALLOCATION:
                self._borrowed[buffer.storage] = work
                if any(loop.born > allocation.step for loop in self.vm.loops):
                    self._recycled.add(buffer.storage)

    def may_alias(self, source: Buffer, result: Buffer | None) -> None:
        """A cast that may have returned its input: one allocation, or two."""
        allocation = self._allocated.get(source.storage)
        if result and (allocation is None or allocation.queue is not self.timeline.current.queue):
            self._allocated.pop(result.storage, None)
            self._protected.add(source.storage)

    def _is_behind_main(self, queue: Queue) -> bool:
        return all(
            self.timeline.follows(queue, work) for work in self.timeline.queued() if work.queue is MAIN
        )

    def called(self, call: Call, result: Value) -> Value:
        name = call.last_name
        if name == "record_stream" and call.receiver:
            # Naming the stream that allocated a tensor tells the allocator nothing new.
            queue, made = queue_of(call.values()[-1] if call.values() else None), self._allocated
            storages = {
                one
                for one in storages_held([call.receiver])
                if queue is ANY_STREAM or one not in made or made[one].queue is not queue
            }
            for storage in storages_held([call.receiver]) - storages:
                self._recorded_on_own_stream(storage, queue, call)
            self._protected |= storages
            self._recorded_sites |= {(storage.made_at, call.span) for storage in storages}
        elif name in listed("calls", "keeping") and self._allocated:
            self._protected |= storages_held(call.values())
        elif name in ("untyped_storage", "storage") and call.receiver:
            return noted(result, Backing(frozenset(storages_held([call.receiver]))))
        elif call.name.endswith(".resize_") and call.receiver and literal(call.get(0)) == 0:
            self._free(call.receiver.note(Backing), call.span)
        return result

    def _free(self, backing: Backing | None, span: Span) -> None:
        """Emptying a storage frees its block, whoever holds the tensor."""
        recorded = {made for made, _ in self._recorded_sites}
        for storage in backing.storages & self._borrowed.keys() if backing else ():
            if storage.made_at not in recorded and self._is_exposed(storage, self._borrowed[storage]):
                self._protected.discard(storage)
                self._recycled.discard(storage)
                self.remember(storage, Freed(self._borrowed[storage], span, self.vm.steps))

    def _recorded_on_own_stream(self, storage: Storage, queue: Queue, call: Call) -> None:
        """Inside the block, `current_stream()` is the side stream, and no longer the consumer."""
        if queue in self._unguarded and written_with(self.vm, call.span, ".current_stream"):
            used = Access(call.span, AccessKind.HANDS_OVER, self.vm.via())
            self._found.append((FreedInUse(storage.made_at, used, call.span, names_own_stream=True), None))

    def escaped(self, call: Call) -> None:
        """Code that is not followed may keep a tensor, or record it on a stream."""
        if (
            self._allocated
            and not self.timeline.is_single_stream
            and not runs_a_model(call)
            and not call.name.startswith(("torch.", "builtins."))
        ):
            self._protected |= storages_held(call.values())

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if self._allocated:
            self._protected |= storages_held([value])

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        function = self.vm.frame.function
        # An object that is made with a tensor keeps it, wherever the object goes.
        if not isinstance(owner, Instance) or (function and function.node.name == "__init__"):
            self._protected |= storages_held([value])
        elif (old := self._attributes.get((owner, name))) and self._borrowed:
            self._release([old], span, [])
        self._attributes[owner, name] = value

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        if old and self._borrowed:
            self._release([old], span, [])

    def function_left(self, function: Function, result: Value) -> Value:
        frame = self.vm.frame
        if self._borrowed and frame.caller:
            with self.vm.inside(frame.caller):
                receiver = frame.call.arguments[:1] if frame.call and function.owner else []
                self._release(frame.scope.cells.values(), function, [result, *receiver])
        return result

    def _release(self, dropped: Iterable[Value], at: Span | Function, kept: list[Value]) -> None:
        unprotected = self._borrowed.keys() - self._protected
        exposed = {one for one in unprotected if self._is_exposed(one, self._borrowed[one])}
        if candidates := exposed and exposed & storages_held(dropped):
            span = end_of(at) if isinstance(at, Function) else at
            roots: list[object] = [*self.vm.top_level.cells.values(), self.hazards.entry.instance, *kept]
            for frame in self.vm.frame.stack():
                roots += frame.scope.cells.values()
                roots += frame.scope.parent.cells.values() if frame.scope.parent else ()
            for storage in sorted(candidates - storages_held(roots), key=lambda one: one.born):
                self.remember(storage, Freed(self._borrowed[storage], span, self.vm.steps))

    def _is_exposed(self, storage: Storage, use: Work) -> bool:
        queue = self._allocated[storage].queue if storage in self._allocated else ANY_STREAM
        return queue is not ANY_STREAM and not self.timeline.follows(queue, use)

    def _reuse(self, queue: Queue, assumption: Assumption | None = None, since: int = 0) -> None:
        """The allocator may now give the queue any block that was freed on it."""
        for storage, freed in list(self.cells.items()):
            if self._allocated[storage].queue is queue and freed.step >= since:
                self.remember(storage, None)
                if self._is_exposed(storage, freed.use) and storage not in self._protected:
                    event = FreedInUse(storage.made_at, freed.use.access(AccessKind.READS), freed.span)
                    # A pipeline's last pass seems to start work that no pass waits for; most skip it.
                    never_awaited = Assumption("wait_on_device", unawaited=(freed.use.span, queue))
                    self._found.append((event, never_awaited if storage in self._recycled else assumption))

    def loop_left(self, loop: Loop) -> None:
        """A stream that allocated in a loop does so again on the next pass."""
        if not self.cells or loop.passes == 1:
            return
        waits = self.timeline.last_wait
        for storage in list(self.cells):
            queue = self._allocated[storage].queue
            never_waits = all(waits.get(one, 0) < loop.born for one in (queue, HOST, ANY_STREAM))
            runs_ahead = queue is not MAIN and storage.born >= loop.born and never_waits
            if runs_ahead or self._unguarded.get(queue, 0) >= loop.born:
                self._reuse(queue, since=loop.born)

    def entry_finished(self, entry: Entry, result: Value) -> None:
        if entry.function is None:
            return
        node = entry.function.node
        self._reuse(MAIN, Assumption("wait_on_device", node))
        # What is returned will be used on the caller's stream, and dropped before a later call allocates.
        for storage in storages_held([result]) - storages_held([entry.instance]) - self._protected:
            allocation = self._allocated.get(storage)
            queue = allocation.queue if allocation else MAIN
            is_lasting = (
                queue in self._unguarded and queue.run < self.timeline.run and queue is not ANY_STREAM
            )
            if (
                allocation
                and is_lasting
                and queue not in self.hazards.unforked
                and self.timeline.follows(MAIN, allocation)
                and not allocation.completed
            ):
                end = end_of(entry.function)
                event = FreedInUse(storage.made_at, Access(end, AccessKind.HANDS_OVER), end)
                self._found.append((event, Assumption("protect_memory", node)))

    def finished(self) -> None:
        for event, assumption in self._found:
            # A helper's `record_stream` that protects nothing here still counts, even if it does elsewhere.
            useless = event.freed if event.names_own_stream else None
            if not any(made == event.allocated and at != useless for made, at in self._recorded_sites):
                self.hazards.add(event, event.allocated, assumption)
