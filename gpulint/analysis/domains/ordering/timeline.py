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
from gpulint.analysis.domains.ordering.events import Act, CustomOp, Touch
from gpulint.analysis.domains.ordering.syntax import asks_about_a_tensor, variables_in
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, Guard
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.guards import guard_of
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import Fact, Storage
from gpulint.source.python import nodes
from gpulint.source.text import Span


@dataclass(eq=False)
class Lane:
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


MAIN = Lane()  # the stream that is current when an entry begins, taken to be the default stream
HOST = Lane()
UNSURE = Lane()  # a stream that could not be told from others: it matches any in a wait
UNPROVED = Lane()  # of custom ops that may not use the current stream
Point = tuple[Lane, int]  # all that a lane was ordered after at some time


class Kind(Enum):
    KERNEL = "kernel"
    ALLOCATION = "allocation"
    COPY = "copy"  # non-blocking, from or to the host
    COLLECTIVE = "collective"
    EARLIER = "earlier"  # whatever the caller of an entry has queued
    UNFOLLOWED = "unfollowed"  # what a call of unknown code is taken to queue
    MARK = "mark"  # the recording of an event


@dataclass(eq=False)
class Work:
    kind: Kind
    lane: Lane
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
    awaited_by_chance: bool = False  # last under a condition that has nothing to do with it

    def touch(self, act: Act) -> Touch:
        return Touch(self.span, act, self.via, self.switch, self.op)


@dataclass(frozen=True)
class Queued(Fact):
    work: Work
    reached: frozenset[Point]  # the lanes that are ordered after it, and since when

    def joined(self, other: Queued | None) -> Queued | None:
        if self.work.awaited_by_chance:
            return self if other is None or len(self.reached) <= len(other.reached) else other
        if other is None:
            return None if self.work.completed else self
        return Queued(self.work, self.reached | other.reached)


@dataclass(frozen=True)
class Current(Fact):
    lane: Lane = MAIN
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
        self.is_plain = True  # so far all work is in order on one stream
        self.awaited: set[tuple[Span, Hashable]] = set()  # where work began, and who has waited for it
        self.host_waits: list[tuple[int, bool, int]] = []  # when, whether explicit, and its loop's birth
        self.have_waited: set[Hashable] = set()  # the streams that wait for another, anywhere
        self.were_awaited: set[Hashable] = set()
        self.last_wait: dict[Lane, int] = {}  # the step of each lane's
        self.joined: set[Span] = set()  # where work began whose stream the main one has waited for
        self.drained = 0  # when the host was last told to wait for the main stream
        self.last_completed = 0  # when the latest work that the host has waited for was queued
        self._mended: set[Point] = set()
        self._queued: dict[Work, Queued] = {}
        self._apart: deque[Work] = deque(maxlen=32)  # the latest work that the main stream may race with
        self._uses: defaultdict[Storage, list[tuple[Work, Buffer, bool]]] = defaultdict(list)

    @property
    def current(self) -> Current:
        current: Current = self.cells.get(Current, _AT_ENTRY)
        return current

    def wants_detail(self) -> bool:
        if self.current is not _AT_ENTRY:
            return True
        pending = (work for work in reversed(self._apart) if work in self._queued)
        return any(work.kind is Kind.COPY or not self.follows(MAIN, work) for work in pending)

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
        self.is_plain = all(work.lane is MAIN and work.kind is not Kind.COPY for work in self._queued)
        self.begin_run(entry)

    def begin_run(self, entry: Entry) -> None:
        self.run += 1
        self.remember(Current, None)
        self.earlier = None
        if function := entry.function:
            span = Span(function.scope.path, function.node.start, function.node.start)
            self.earlier = self.queue(self.stamp(Work(Kind.EARLIER, MAIN, span)), [], [])

    def stamp(self, work: Work) -> Work:
        """Notes the circumstances in which work is about to be queued."""
        vm, current = self.vm, self.current
        work.time, work.step, work.run, work.via = self.tick(), vm.steps, self.run, vm.via()
        work.guards, work.in_setup = vm.guards, vm.frame.in_setup
        if work.lane is not MAIN or work.kind is Kind.COPY:
            work.frames, work.passes = tuple(vm.frame.stack()), tuple(loop.passes for loop in vm.loops)
        work.switch = current.switch if work.lane is current.lane or work.op else None
        return work

    def queue(self, work: Work, reads: Iterable[Buffer], writes: Iterable[Buffer]) -> Work:
        if work.in_setup and is_out_of_order(self.vm):
            return work
        if work.lane is not MAIN or work.kind is Kind.COPY:
            self.is_plain = False
            if work.lane is not UNPROVED:
                self._apart.append(work)
        self.vm.store.write(self._queued, work, Queued(work, frozenset({(work.lane, work.time)})))
        self.add_uses(work, reads, writes)
        return work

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

    def is_blank(self, storage: Storage) -> bool:
        """Whether it has been allocated, and nothing has written it."""
        return {work.kind for work, _, writes in self.uses(storage) if writes} == {Kind.ALLOCATION}

    def follows(self, lane: Lane, work: Work) -> bool:
        """Whether what is queued on a lane from now on runs after some work."""
        queued = self._queued.get(work)
        if queued is None or lane is HOST:
            return queued is None
        if lane is UNSURE:
            return any(other is not MAIN and not other.is_collective for other, _ in queued.reached)
        return any(
            other is lane or (other is UNSURE and (lane is not MAIN or since != work.time))
            for other, since in queued.reached
        )

    def now(self, lane: Lane) -> list[Point]:
        return [(lane, self.tick())]

    def wait(
        self, waiter: Lane, points: Iterable[Point] | None, imagined: bool = False, incidental: bool = False
    ) -> None:
        """Orders a lane after some points; `None` is everything.

        An imagined wait stands for a fix. An incidental one is the side effect of reading a value.
        """
        time, points = self.tick(), None if points is None else list(points)
        if not imagined:
            self.have_waited.add(waiter.identity)
            self.last_wait[waiter] = self.vm.steps
            self.were_awaited.update(lane.identity for lane, _ in points or ())
        for work, queued in list(self._queued.items()):
            if points is not None and not any(_covers(point, queued) for point in points):
                continue
            if not imagined and self._is_real(points, queued):
                self.awaited.add((work.span, waiter.identity))
                work.awaited_by_chance = self._is_by_chance(work, incidental)
                if waiter is MAIN and points:
                    self.joined.add(work.span)
            if waiter is HOST:
                work.completed = True
                self.last_completed = max(self.last_completed, work.time)
                self.vm.store.write(self._queued, work, None)
            elif not any(lane is waiter for lane, _ in queued.reached):
                self.vm.store.write(self._queued, work, Queued(work, queued.reached | {(waiter, time)}))

    def mend(self, waiter: Lane, lane: Lane) -> None:
        """Goes on as if a missing wait were there."""
        self.wait(waiter, self.now(lane), imagined=True)
        self._mended.add((waiter, self.time))

    def _is_real(self, points: list[Point] | None, queued: Queued) -> bool:
        """Whether a wait covers some work without the help of `mend`."""
        if points is None or self._mended.isdisjoint(queued.reached):
            return True
        return any(_covers(point, Queued(queued.work, queued.reached - self._mended)) for point in points)

    def _is_by_chance(self, work: Work, incidental: bool) -> bool:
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
        if explicit and (points is None or any(lane is MAIN for lane, _ in points)):
            self.drained = self.time
        self.host_waits.append((self.time, explicit, self.vm.loops[-1].born if self.vm.loops else -1))

    def block(self) -> None:
        """The host waits for the current stream, as it does to read a value."""
        self.host_wait(self.now(self.current.lane))

    def asserted(self, test: nodes.Expression, span: Span) -> None:
        """Work that was queued under the opposite condition is not on this path."""
        if not self.is_plain:
            key, holds = guard_of(self.vm, test)
            for work in self.queued():
                if (key, not holds) in work.guards:
                    self.forget(work)

    def forget(self, work: Work) -> None:
        self.vm.store.write(self._queued, work, None)


_AT_ENTRY = Current()


def _covers(point: Point, queued: Queued) -> bool:
    lane, time = point
    for other, since in queued.reached:
        if since <= time and other is lane:
            return True
        if (
            since <= time
            and not other.is_collective
            and not lane.is_collective
            and (lane is UNSURE or (other is UNSURE and (lane is not MAIN or since != queued.work.time)))
        ):
            return True
    return False


def is_out_of_order(vm: Machine) -> bool:
    """Whether a module's name is being worked out on demand, rather than at its place in the program."""
    *_, first = vm.frame.stack()
    return first.on_demand and first.in_setup
