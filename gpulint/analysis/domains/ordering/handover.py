"""Work that is still queued when code returns, yields or passes a buffer on, and who may use it next."""

from __future__ import annotations

from collections.abc import Hashable

from gpulint.analysis.domains.ordering.base import listed
from gpulint.analysis.domains.ordering.buffers import Buffer, end_of, held, known_buffer, storages_held
from gpulint.analysis.domains.ordering.collectives import Handle
from gpulint.analysis.domains.ordering.events import Access, AccessKind, StreamRace
from gpulint.analysis.domains.ordering.hazards import Assumption, HazardTracker
from gpulint.analysis.domains.ordering.lifetimes import Lifetimes
from gpulint.analysis.domains.ordering.streams import Event, Stream
from gpulint.analysis.domains.ordering.syntax import uses_of_attribute
from gpulint.analysis.domains.ordering.timeline import ANY_STREAM, HOST, MAIN, OP_STREAM, Kind, Work
from gpulint.analysis.model import classes, names
from gpulint.analysis.model.aside import rewound
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import Call, Class, External, Function, Instance, Storage, Value, leaves
from gpulint.source.python import nodes
from gpulint.source.text import Span

_MOST_METHODS = 30
_ITEM = "<item>"
_NEVER_NEXT = ("__init__", "__post_init__", "__new__", "__del__", "__repr__", "__str__")


def methods_of(vm: Machine, instance: Instance) -> dict[str, Function]:
    found: dict[str, Function] = {}
    for base in classes.lineage_of(vm, instance.of) if instance.of else ():
        for name, bindings in base.scope.bindings.items() if isinstance(base, Class) else ():
            if isinstance(bindings[-1].statement, nodes.Function) and name not in _NEVER_NEXT:
                assert isinstance(base, Class)
                if isinstance(method := names.member(vm, base.scope, name), Function):
                    found.setdefault(name, method)
    return found


def call_with_unknowns(vm: Machine, callee: Value, arguments: list[Value], span: Span) -> Value:
    vm.refresh_budget()
    return vm.call(callee, Call(span, arguments, open_keywords=True))


class Handover(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._unjoined: list[tuple[Work, Function]] = []  # still queued on a side stream when an entry ended
        self._joined: set[Hashable] = set()  # the streams that something has the means to wait for
        self._yielded: dict[Storage, int] = {}  # and when

    def entry_finished(self, entry: Entry, result: Value) -> None:
        if entry.function is None or self.timeline.is_single_stream:
            return
        self._returned(entry.function, result)
        self._note_unjoined(entry.function)
        if _carries_wait_handle(result):
            return
        if entry.instance and entry.function.node.name != "__init__" and self._leaves_work(entry.instance):
            self._try_methods(entry, entry.instance)

    def _note_unjoined(self, function: Function) -> None:
        for work in self.timeline.queued():
            if work.run == self.timeline.run and work.queue.made_at and not work.queue.is_collective:
                if work.kind is Kind.EVENT:
                    self._joined.add(work.queue.identity)
                elif (
                    work.switch and work.kind is not Kind.ALLOCATION and not self.timeline.follows(MAIN, work)
                ):
                    self._unjoined.append((work, function))

    def escaped(self, call: Call) -> None:
        """Whoever is given a stream may wait for it."""
        if not self.timeline.is_single_stream and not call.name.endswith(("stream", "StreamContext")):
            self._joined |= {
                stream.queue.identity for one in held(call.values(), 50) if (stream := one.note(Stream))
            }

    def finished(self) -> None:
        """Whatever a stream is for, something has to wait for it in the end."""
        vm, awaited = self.vm, {span for span, _ in self.timeline.awaited}
        joined = (
            self._joined
            | self.hazards.racing
            | {work.queue.identity for work, _ in self._unjoined if work.span in awaited}
        )
        for work, function in self._unjoined:
            name = work.queue.attribute
            is_unowned = not name or work.queue.is_borrowed
            if work.queue.identity in joined or is_unowned or work.span.path != vm.facts.path:
                continue
            uses = uses_of_attribute(vm, name, vm.facts.path)
            if uses and all(use.kind in listed("streams", "not_joining") for use in uses):
                event = StreamRace(
                    work.access(AccessKind.WRITES), Access(end_of(function), AccessKind.HANDS_OVER)
                )
                assumption = Assumption("wait_on_device", within=function.node, queue=work.queue)
                self.hazards.add(event, work.switch, assumption)
                joined.add(work.queue.identity)

    def _returned(self, function: Function, result: Value) -> None:
        if not function.node.is_generator:
            self._hand_over(result, end_of(function))

    def _leaves_work(self, instance: Instance) -> bool:
        timeline = self.timeline
        return any(
            work.run == timeline.run and (work.kind is Kind.COPY or not timeline.follows(MAIN, work))
            for storage in storages_held([instance]) | self.memory.pinned
            for work, *_ in timeline.uses(storage)
            if work.queue is not OP_STREAM
        )

    def _try_methods(self, entry: Entry, instance: Instance) -> None:
        """Any method may be the next that is called."""
        vm = self.vm
        methods = sorted(methods_of(vm, instance).values(), key=lambda one: one.node.name.startswith("_"))
        for method in methods[:_MOST_METHODS]:
            with rewound(vm):
                vm.guards = frozenset()
                self.hazards.entry = Entry(method, instance)
                self.timeline.begin_run(self.hazards.entry)
                span = Span(method.scope.path, method.node.start, method.node.start)
                self._returned(method, call_with_unknowns(vm, method, [instance], span))
        self.hazards.entry = entry

    def _hand_over(self, value: Value, span: Span) -> None:
        """A caller that gets a buffer with no event, stream or handle cannot wait for it."""
        if _carries_wait_handle(value):
            return
        for leaf in leaves(value):
            if buffer := known_buffer(leaf):
                is_host = self.memory.is_host(leaf) or (isinstance(leaf, External) and "numpy" in leaf.name)
                later = self.timeline.stamp(Work(Kind.KERNEL, HOST if is_host else MAIN, span))
                conflict = self.hazards.conflict(later, buffer, writes=False)
                if conflict and self._is_private(conflict[0], leaf, is_host):
                    self.hazards.report(
                        *conflict, later, later.access(AccessKind.HANDS_OVER), is_assumed=True
                    )

    def _is_private(self, work: Work, value: Value, is_host: bool) -> bool:
        """Whether nothing suggests that the receiver is meant to wait."""
        if work.queue in (ANY_STREAM, OP_STREAM) or work.kind is Kind.COLLECTIVE:
            return False
        if any(one.kind is Kind.EVENT and one.time > work.time for one in self.timeline.queued()):
            return not is_host and work.run != self.timeline.run
        # A helper that only moves a tensor is as asynchronous as the move; an array is there to be read.
        return not is_host or isinstance(value, External) or work.run != self.timeline.run

    def called(self, call: Call, result: Value) -> Value:
        if isinstance(call.receiver, External) and call.receiver.name.endswith("Queue()"):
            return self._through_queue(call, call.receiver, result)
        return result

    def _through_queue(self, call: Call, fifo: External, result: Value) -> Value:
        """What is taken from a queue is what was last put in."""
        if call.last_name in listed("calls", "sending") and call.arguments:
            item = call.arguments[0]
            self.vm.store.write(fifo.attributes, _ITEM, item)
            if not self.timeline.is_single_stream and not _carries_wait_handle(item):
                self._use(call.span, item, [*filter(self.memory.is_host, leaves(item))])
        elif call.last_name in ("get", "get_nowait") and not self.timeline.is_single_stream:
            taken: Value = fifo.attributes.get(_ITEM, result)
            self.memory.ambiguous |= storages_held([taken])
            return taken
        return result

    def yielded(self, value: Value, span: Span) -> None:
        if not self.timeline.is_single_stream and not _carries_wait_handle(value):
            self._use(span, value, [])
        self._yielded.update(dict.fromkeys(storages_held([value]), self.timeline.tick()))

    def _use(self, span: Span, value: Value, on_host: list[Value]) -> None:
        """The consumer's use, where it gets the value."""
        on_gpu = [one for one in leaves(value) if self.memory.is_tensor(one) and not self.memory.is_host(one)]
        for queue, values in (HOST, on_host), (self.timeline.current.queue, on_gpu):
            later = self.timeline.stamp(Work(Kind.KERNEL, queue, span))
            buffers: list[Buffer] = self.memory.buffers(values, span)
            for buffer in buffers:
                if conflict := self.hazards.conflict(later, buffer, writes=False):
                    self.hazards.report(
                        *conflict, later, later.access(AccessKind.HANDS_OVER), is_assumed=True
                    )
            if buffers and queue is not HOST:
                self.vm.tracker(Lifetimes).note(self.timeline.enqueue(later, buffers, []), buffers, [])

    def function_left(self, function: Function, result: Value) -> Value:
        """A generator has run to its end, but its consumer sees each value as it was when yielded."""
        if function.node.is_generator:
            for storage, time in self._yielded.items():
                for work, *_ in list(self.timeline.uses(storage)):
                    if work.time > time or work.queue is not MAIN:
                        self.timeline.forget(work)
            self._yielded = {}
        return result


def _carries_wait_handle(value: Value) -> bool:
    return any(one.note(Event) or one.note(Stream) or one.note(Handle) for one in held([value], 100))
