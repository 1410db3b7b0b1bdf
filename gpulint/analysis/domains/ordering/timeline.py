"""The work that may still be queued, and which streams have waited for it.

Each piece of work is a cell, so it follows branches. Where paths meet, work queued on either is kept, and a
wait on either counts, as code often starts work and waits for it under the same condition; unless the
wait's condition plainly has nothing to do with the work.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum

from gpulint.analysis.domains.ordering.buffers import Buffer, held
from gpulint.analysis.domains.ordering.events import Access, AccessKind, CustomOp
from gpulint.analysis.domains.ordering.syntax import asks_about_a_tensor, variables_in
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, Guard
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.guards import guard_of
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import Fact, Storage
from gpulint.source.python import nodes
from gpulint.source.text import Span


@dataclass(eq=False)
class Queue:
    """Anything that runs work in order: a stream, the host, or one collective."""

    made_at: Span | None = None
    run: int = 0  # see `Timeline.run`
    is_collective: bool = False
    attribute: str = ""  # under which an object keeps the stream
    is_borrowed: bool = False  # the object did not make it, so others may order it too

    @property
    def identity(self) -> Hashable:
        """The same for the streams of all instances of a class."""
        return self.attribute or self.made_at or self


MAIN = Queue()  # the stream that is current when an entry begins, taken to be the default stream
HOST = Queue()
ANY_STREAM = Queue()  # a stream that could not be told from others: it matches any in a wait
OP_STREAM = Queue()  # the unknown stream of a custom op, which need not be the current one
Point = tuple[Queue, int]  # all that a queue was ordered after at some time


class Kind(Enum):
    KERNEL = "kernel"
    ALLOCATION = "allocation"
    COPY = "copy"  # non-blocking, from or to the host
    COLLECTIVE = "collective"
    EARLIER = "earlier"  # whatever the caller of an entry has queued
    UNFOLLOWED = "unfollowed"  # what a call of unknown code is taken to queue
    EVENT = "mark"  # the recording of an event


@dataclass(eq=False)
class Work:
    kind: Kind
    queue: Queue
    span: Span
    device: Device = UNKNOWN_DEVICE
    heavy: bool = False
    op: CustomOp | None = None
    optional: bool = False  # asynchronous only if a flag of unknown value is set
    # The timeline fills in the rest.
    time: int = 0
    step: int = 0
    run: int = 0
    via: tuple[Span, ...] = ()
    switch: Span | None = None
    guards: frozenset[Guard] = frozenset()
    in_setup: bool = False
    frames: tuple[Frame, ...] = ()
    passes: tuple[int, ...] = ()  # of the loops under way
    completed: bool = False  # on some path
    conditionally_awaited: bool = False  # its last wait was under an unrelated condition

    def access(self, act: AccessKind) -> Access:
        return Access(self.span, act, self.via, self.switch, self.op)


@frozen
class Queued(Fact):
    work: Work
    reached: frozenset[Point]  # the queues that are ordered after it, and since when

    def joined(self, other: Queued | None) -> Queued | None:
        if self.work.conditionally_awaited:
            return self if other is None or len(self.reached) <= len(other.reached) else other
        if other is None:
            return None if self.work.completed else self
        return Queued(self.work, self.reached | other.reached)

    def outline(self) -> object:
        """The timeline asks for the passes that it needs."""
        return None


@frozen
class Current(Fact):
    queue: Queue = MAIN
    switch: Span | None = None
    is_capture: bool = False

    def joined(self, other: Current | None) -> Current | None:
        """A stream that only some paths leave current, such as a first call's, is not followed."""
        return self if self == other else None


class Timeline(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.time = 0
        self.run = 0  # counts the entries, and the methods that are tried after one
        self.earlier: Work | None = None
        self.is_single_stream = True  # so far all work is in order on one stream
        self.awaited: set[tuple[Span, Hashable]] = set()  # where work began, and who has waited for it
        self.host_waits: list[
            tuple[int, bool, int]
        ] = []  # when, whether explicit, the step at which its loop began
        self.have_waited: set[Hashable] = set()  # the streams that wait for another, anywhere
        self.were_awaited: set[Hashable] = set()
        self.last_wait: dict[Queue, int] = {}  # by queue, the step of its latest wait
        self.joined: set[Span] = set()  # where work began whose stream the main one has waited for
        self.synchronised_at = 0  # when the host was last told to wait for the main stream
        self.last_completed = 0  # when the latest work that the host has waited for was queued
        self._assumed_waits: set[Point] = set()
        self._queued: dict[Work, Queued] = {}
        self._off_main: deque[Work] = deque(maxlen=32)  # the latest work that the main stream may race with
        self._uses: defaultdict[Storage, list[tuple[Work, Buffer, bool]]] = defaultdict(list)

    @property
    def current(self) -> Current:
        current: Current = self.cells.get(Current, _AT_ENTRY)
        return current

    def wants_detail(self) -> bool:
        if self.current is not _AT_ENTRY:
            return True
        pending = (work for work in reversed(self._off_main) if work in self._queued)
        return any(work.kind is Kind.COPY or not self.follows(MAIN, work) for work in pending)

    def needs_repeats(self) -> bool:
        is_pending = any(work.queue is not MAIN and work in self._queued for work in self._off_main)
        return is_pending or self.current is not _AT_ENTRY

    def tick(self) -> int:
        self.time += 1
        return self.time

    def entry_started(self, entry: Entry) -> None:
        for work in self.queued():
            if not (entry.instance and work.run > 1):  # all but what a constructor has left
                self.vm.store.write(self._queued, work, None)
        self._uses = defaultdict(
            list,
            {key: uses for key, uses in self._uses.items() if any(one in self._queued for one, *_ in uses)},
        )
        self.is_single_stream = all(
            work.queue is MAIN and work.kind is not Kind.COPY for work in self._queued
        )
        self.begin_run(entry)

    def begin_run(self, entry: Entry) -> None:
        self.run += 1
        self.remember(Current, None)
        self.earlier = None
        if function := entry.function:
            span = Span(function.scope.path, function.node.start, function.node.start)
            self.earlier = self.enqueue(self.stamp(Work(Kind.EARLIER, MAIN, span)), [], [])

    def stamp(self, work: Work) -> Work:
        """Records the time, the path and the calls under which work is about to be queued."""
        vm, current = self.vm, self.current
        work.time, work.step, work.run, work.via = self.tick(), vm.steps, self.run, vm.via()
        work.guards, work.in_setup = vm.guards, vm.frame.in_setup
        if work.queue is not MAIN or work.kind is Kind.COPY:
            work.frames, work.passes = tuple(vm.frame.stack()), tuple(loop.passes for loop in vm.loops)
        work.switch = current.switch if work.queue is current.queue or work.op else None
        return work

    def enqueue(self, work: Work, reads: Iterable[Buffer], writes: Iterable[Buffer]) -> Work:
        if work.in_setup and is_out_of_order(self.vm):
            return work
        if work.queue is not MAIN or work.kind is Kind.COPY:
            self.is_single_stream = False
            self.repeat_loops()
            if work.queue is not OP_STREAM:
                self._off_main.append(work)
        self.vm.store.write(self._queued, work, Queued(work, frozenset({(work.queue, work.time)})))
        self.add_uses(work, reads, writes)
        return work

    def repeat_loops(self) -> None:
        """What happens now may meet the work that an earlier pass has left."""
        for loop in self.vm.loops:
            loop.needs_second_pass |= not isinstance(loop.node, nodes.Comprehension)

    def add_uses(self, work: Work, reads: Iterable[Buffer], writes: Iterable[Buffer]) -> None:
        for buffers, is_write in (reads, False), (writes, True):
            for buffer in buffers:
                self._uses[buffer.storage].append((work, buffer, is_write))

    def queued(self) -> list[Work]:
        return list(self._queued)

    def uses(self, storage: Storage) -> Iterator[tuple[Work, Buffer, bool]]:
        """The queued work on a storage, the latest first, with what it touches and whether it writes."""
        return (use for use in reversed(self._uses.get(storage, ())) if use[0] in self._queued)

    def was_written(self, storage: Storage) -> bool:
        return any(writes and work.run == self.run for work, _, writes in self._uses.get(storage, ()))

    def is_unwritten(self, storage: Storage) -> bool:
        """Whether it has been allocated, and nothing has written it."""
        return {work.kind for work, _, writes in self.uses(storage) if writes} == {Kind.ALLOCATION}

    def follows(self, queue: Queue, work: Work) -> bool:
        """Whether what is queued on a queue from now on runs after some work."""
        queued = self._queued.get(work)
        if queued is None or queue is HOST:
            return queued is None
        if queue is ANY_STREAM:
            return any(other is not MAIN and not other.is_collective for other, _ in queued.reached)
        return any(
            other is queue or (other is ANY_STREAM and (queue is not MAIN or since != work.time))
            for other, since in queued.reached
        )

    def now(self, queue: Queue) -> list[Point]:
        return [(queue, self.tick())]

    def wait(
        self, waiter: Queue, points: Iterable[Point] | None, assumed: bool = False, incidental: bool = False
    ) -> None:
        """Orders a queue after some points; `None` is everything.

        An assumed wait stands for a fix. An incidental one is the side effect of reading a value.
        """
        time, points = self.tick(), None if points is None else list(points)
        if not assumed:
            self.have_waited.add(waiter.identity)
            self.last_wait[waiter] = self.vm.steps
            self.were_awaited.update(queue.identity for queue, _ in points or ())
        for work, queued in list(self._queued.items()):
            if points is not None and not any(_covers(point, queued) for point in points):
                continue
            if not assumed and self._is_real(points, queued):
                self.awaited.add((work.span, waiter.identity))
                work.conditionally_awaited = self._is_unrelated_condition(work, incidental)
                if waiter is MAIN and points:
                    self.joined.add(work.span)
            if waiter is HOST:
                work.completed = True
                self.last_completed = max(self.last_completed, work.time)
                self.vm.store.write(self._queued, work, None)
            elif not any(queue is waiter for queue, _ in queued.reached):
                self.vm.store.write(self._queued, work, Queued(work, queued.reached | {(waiter, time)}))

    def assume_wait(self, waiter: Queue, queue: Queue) -> None:
        """Goes on as if a missing wait were there."""
        self.wait(waiter, self.now(queue), assumed=True)
        self._assumed_waits.add((waiter, self.time))

    def _is_real(self, points: list[Point] | None, queued: Queued) -> bool:
        """Whether a wait covers some work without the help of `assume_wait`."""
        if points is None or self._assumed_waits.isdisjoint(queued.reached):
            return True
        return any(
            _covers(point, Queued(queued.work, queued.reached - self._assumed_waits)) for point in points
        )

    def _is_unrelated_condition(self, work: Work, incidental: bool) -> bool:
        """Whether a wait stands under conditions that say nothing of the work, such as whether to print."""
        vm = self.vm
        if vm.frame not in work.frames or work.optional or not work.guards < vm.guards:
            return False
        tests = [test for test, _ in vm.tests_passed(vm.guards - work.guards)]
        parts = list(nodes.walk(tests))
        if any(isinstance(one, nodes.Attribute | nodes.Call) for one in parts):
            return False
        is_periodic = any(isinstance(one, nodes.Binary) and one.operator == "%" for one in parts)
        is_same_pass = work.passes == tuple(loop.passes for loop in vm.loops)
        is_unrelated = incidental or all(asks_about_a_tensor(vm, test) for test in tests)
        if not (is_same_pass and is_unrelated) and not (is_periodic and work.kind is Kind.COPY):
            return False
        named = held(variables_in(vm, tests))
        return all(
            isinstance(note, Buffer) and note.storage not in self._uses for one in named for note in one.notes
        )

    def host_wait(self, points: list[Point] | None, explicit: bool = False) -> None:
        self.wait(HOST, points, incidental=not explicit and points is not None)
        if explicit and (points is None or any(queue is MAIN for queue, _ in points)):
            self.synchronised_at = self.time
        self.host_waits.append((self.time, explicit, self.vm.loops[-1].born if self.vm.loops else -1))

    def block(self) -> None:
        """The host waits for the current stream, as it does to read a value."""
        self.host_wait(self.now(self.current.queue))

    def asserted(self, test: nodes.Expression, span: Span) -> None:
        """Work that was queued under the opposite condition is not on this path."""
        if not self.is_single_stream:
            key, holds = guard_of(self.vm, test)
            for work in self.queued():
                if (key, not holds) in work.guards:
                    self.forget(work)

    def forget(self, work: Work) -> None:
        self.vm.store.write(self._queued, work, None)


_AT_ENTRY = Current()


def _covers(point: Point, queued: Queued) -> bool:
    queue, time = point
    for other, since in queued.reached:
        if since <= time and other is queue:
            return True
        if (
            since <= time
            and not other.is_collective
            and not queue.is_collective
            and (
                queue is ANY_STREAM
                or (other is ANY_STREAM and (queue is not MAIN or since != queued.work.time))
            )
        ):
            return True
    return False


def is_out_of_order(vm: Machine) -> bool:
    """Whether a module's name is being worked out on demand, rather than at its place in the program."""
    *_, first = vm.frame.stack()
    return first.on_demand and first.in_setup
