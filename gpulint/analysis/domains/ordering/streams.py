"""PyTorch's streams and events."""

from __future__ import annotations

from collections.abc import Callable

from gpulint.analysis.domains.ordering.base import listed
from gpulint.analysis.domains.ordering.buffers import Buffer, attach, held
from gpulint.analysis.domains.ordering.events import Mistimed
from gpulint.analysis.domains.ordering.hazards import Assumption, HazardTracker
from gpulint.analysis.domains.ordering.syntax import function_at, is_a_statement
from gpulint.analysis.domains.ordering.timeline import (
    ANY_STREAM,
    HOST,
    MAIN,
    Current,
    Kind,
    Point,
    Queue,
    Work,
)
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.frames import DEEPEST_CALL
from gpulint.analysis.model.guards import guard_of
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.notes import without
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Opaque,
    Sequence,
    Value,
    is_none,
    noted,
)
from gpulint.knowledge import table
from gpulint.source.python import imports, nodes
from gpulint.source.python.modules import lowered
from gpulint.source.text import Span
from gpulint.target import covers


@frozen
class Stream(Fact):
    """On a stream, and so on its raw handle."""

    queue: Queue

    def joined(self, other: Stream | None) -> Stream:
        """Where a side stream is optional, the run that has one is followed."""
        queues = {self.queue, other.queue if other else ANY_STREAM if self.queue is MAIN else self.queue}
        sides = queues - {MAIN} or queues
        return Stream(sides.pop() if len(sides) == 1 else ANY_STREAM)


@frozen
class Switch(Fact):
    """On a context manager that makes a stream current."""

    to: Current


@frozen
class Event(Fact):
    """On an event: the calls that may have made it."""

    made_by: frozenset[Call]

    def joined(self, other: Event | None) -> Event:
        return Event(self.made_by | other.made_by) if other else self


@frozen
class Recorded(Fact):
    marks: frozenset[Work]

    def joined(self, other: Recorded | None) -> Recorded:
        return Recorded(self.marks | other.marks) if other else self


def queue_of(value: Value | None) -> Queue:
    stream = value.note(Stream) if value else None
    return stream.queue if stream else ANY_STREAM


class Streams(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._switches: list[tuple[Current, Current]] = []  # from which, and to which
        self._installed = MAIN  # what a constructor or the top level has left current
        self._kept: dict[str, Queue] = {}
        self._attributes: dict[str, set[str]] = {}  # by file, those that are assigned a new stream
        self._functions: dict[str, Callable[[Call, Value], Value]] = {
            "Stream": self._new_stream,
            "ExternalStream": lambda call, result: noted(result, Stream(queue_of(call.get(0, "stream_ptr")))),
            "current_stream": lambda call, result: noted(result, Stream(self.timeline.current.queue)),
            "default_stream": lambda call, result: noted(result, Stream(MAIN)),
            "stream": self._switch,
            "StreamContext": self._switch,
            "Event": lambda call, result: noted(result, Event(frozenset({call}))),
        }
        self._methods: dict[str, Callable[[Value, Call], None]] = {
            "set_stream": self._set_stream,
            "wait_stream": self._wait_stream,
            "wait_event": lambda stream, call: self._wait_event(queue_of(stream), call.get(0, "event")),
            "wait": self._wait,
            "record": lambda event, call: self._record(event, self._given_queue(call), call),
            "synchronize": self._synchronize,
            "query": self._synchronize,  # code that asks is taken to act on the answer
            "elapsed_time": self._elapsed_time,
        }

    def intercept(self, callee: Value, call: Call) -> Value | None:
        helpers = self.vm.facts.target.sync_helpers
        if helpers and covers(helpers, dotted_name(self.vm, callee)):
            self.timeline.host_wait(None, explicit=True)
        return None

    def called(self, call: Call, result: Value) -> Value:
        name, receiver = call.last_name, call.receiver
        if name in self._functions and self._is_stream_module(call):
            return self._functions[name](call, result)
        if name == "record_event":
            result = noted(result, Event(frozenset({call})))
            without(result, Stream)
            for event in result, *call.values():
                self._record(event, queue_of(receiver), call)
        elif name in self._methods and not call.name.startswith(_OTHER_HARDWARE):
            self._methods[name](receiver or result, call)
        elif call.name in listed("streams", "capture"):
            return noted(result, Switch(Current(Queue(call.span), call.span, is_capture=True)))
        return result

    def escaped(self, call: Call) -> None:
        """Code that is not followed may wait, if it is given the means or its name says so."""
        name = call.last_name
        if name in self._methods or name in self._functions or name in _NEVER_WAIT:
            return
        if name in listed("calls", "keeping") or call.name.startswith(("builtins.", "ctypes.", "asyncio.")):
            return
        owner = call.receiver
        is_method_of_self = isinstance(owner, Instance) and name not in owner.attributes and not call.values()
        is_cut_short = self.vm.steps > self.vm.step_limit or self.vm.frame.depth >= DEEPEST_CALL
        is_opaque = (is_method_of_self and name != "__init__") if call.name else is_cut_short
        is_named_so = any(part in name.lower() for part in table("ordering")["streams"]["may_wait"].split())
        if name.endswith("barrier"):
            self.timeline.block()
        elif is_opaque or (is_named_so and not _is_harmless(call, name)):
            self.timeline.host_wait(None)
        elif (
            not self.timeline.is_single_stream
            and not call.name.startswith(_MODELLED)
            and "execute" not in name
        ):
            means = (one for one in held(call.values(), 50) if one.note(Stream) or one.note(Event))
            if not all(map(_is_handle, means)):
                self.timeline.host_wait(None)

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        """One value stands for all the streams of a pool, and for all the events in a dictionary."""
        if operator == "[]" and result.notes and not isinstance(operands[1], Constant):
            if isinstance(operands[0], Mapping) and (result.note(Event) or result.note(Stream)):
                return Opaque()
            if isinstance(operands[0], Sequence) and result.note(Stream):
                return noted(result, Stream(ANY_STREAM))
        return result

    def assumed(self, test: nodes.Expression, outcome: bool) -> None:
        """Where a variable turns out to hold no event, the work that it would have marked was not queued."""
        if not self.timeline.is_single_stream:
            test, holds = self.vm.tests_passed([guard_of(self.vm, test)])[0]
            is_none_here = holds != outcome
            if isinstance(test, nodes.Comparison) and getattr(test.right, "value", test) is None:
                is_none_here, test = (holds == outcome) == (test.operator in ("is", "==")), test.left
            value = self.vm.frame.scope.cells.get(test.name) if isinstance(test, nodes.Name) else None
            if is_none_here and (points := self._points(value)):
                self.timeline.wait(self.timeline.current.queue, points, assumed=True)

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        """An attribute that another method makes a stream."""
        if (
            isinstance(owner, Instance)
            and isinstance(result, Opaque)
            and not result.note(Stream)
            and name in self._stream_attributes(span.path)
        ):
            attach(result, Stream(self._kept.setdefault(name, Queue(span, attribute=name))))
        return result

    def _stream_attributes(self, path: str) -> set[str]:
        if path not in self._attributes:
            vm = self.vm
            body = vm.project.derived(lowered, path).body if vm.index.users(path, ".Stream") else []
            self._attributes[path] = {
                target.name
                for node in nodes.walk(body, nodes.Statement)
                if isinstance(node, nodes.Assign) and isinstance(node.value, nodes.Call)
                if nodes.last_name(node.value.callee) == "Stream"
                for target in node.targets
                if isinstance(target, nodes.Attribute)
            }
        return self._attributes[path]

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        stream = value.note(Stream)
        if stream and stream.queue.made_at and not stream.queue.attribute:
            stream.queue.attribute = name
            if name in self._kept:  # made on first use
                attach(value, Stream(self._kept[name]))

    def context_entered(self, manager: Value, span: Span) -> bool:
        switch = manager.note(Switch)
        if switch is None and not (isinstance(manager, External) and manager.name in _STREAMS):
            return False
        current = switch.to if switch else Current(queue_of(manager), span)
        if current.is_capture:
            self.timeline.host_wait(None)
        self._switches.append((self.timeline.current, current))
        self.timeline.remember(Current, current)
        return True

    def context_left(self, manager: Value, span: Span) -> None:
        outer, inner = self._switches.pop()
        if inner.is_capture:
            self.timeline.wait(HOST, None)  # captured work does not run
        self.timeline.remember(Current, outer if outer.switch else None)

    def _is_stream_module(self, call: Call) -> bool:
        if call.name.startswith("."):
            return isinstance(call.receiver, Opaque | Instance)
        return call.name.rpartition(".")[0] in listed("streams", "modules")

    def _new_stream(self, call: Call, result: Value) -> Value:
        queue = ANY_STREAM if "stream_id" in call.keywords else Queue(call.span, self.timeline.run)
        return noted(result, Stream(queue))

    def _switch(self, call: Call, result: Value) -> Value:
        stream = call.get(0, "stream")
        if stream is None or isinstance(stream, Constant) or len(call.values()) != 1:
            return result
        return noted(result, Switch(self._made_current(call)))

    def _made_current(self, call: Call) -> Current:
        stream = call.get(0, "stream")
        if self._may_be_current(queue_of(stream), call):
            return self.timeline.current
        if isinstance(stream, Opaque) and not stream.note(Stream):
            name = self._attribute_of(call)
            borrowed = Queue(call.span, attribute=name, is_borrowed=True)
            attach(stream, Stream(self._kept.setdefault(name, borrowed) if name else ANY_STREAM))
        queue = queue_of(stream)
        return Current(queue, None if queue is MAIN else call.span)

    def _may_be_current(self, queue: Queue, call: Call) -> bool:
        """Where `set_stream` leaves streams current, only a wait shows that one from elsewhere is another."""
        if self.timeline.current.queue is not MAIN or queue is MAIN:
            return False
        function = function_at(self.vm, call.span)
        if function is None or self.vm.uses(function, table("ordering")["streams"]["waiting"]):
            return False
        if queue is ANY_STREAM or queue.is_borrowed:
            return bool(self.vm.index.users_anywhere(".set_stream"))
        return queue is self._installed and queue.run < self.timeline.run

    def _set_stream(self, _: Value, call: Call) -> None:
        current = self._made_current(call)
        self.timeline.remember(Current, current if current.switch else None)
        if self.vm.frame.in_setup or self.vm.is_script_run:
            self._installed = current.queue

    def _attribute_of(self, call: Call) -> str:
        """The name under which the present method's object keeps a stream that it was given."""
        node = call.node.arguments[0].value if isinstance(call.node, nodes.Call) else None
        owner = self.vm.frame.scope.cells.get(nodes.path_of(node).rpartition(".")[0])
        return node.name if isinstance(node, nodes.Attribute) and isinstance(owner, Instance) else ""

    def _given_queue(self, call: Call) -> Queue:
        stream = call.get(0, "stream")
        return self.timeline.current.queue if is_none(stream) else queue_of(stream)

    def _wait_stream(self, waiter: Value, call: Call) -> None:
        callee = call.node.callee if isinstance(call.node, nodes.Call) else None
        if isinstance(callee, nodes.Attribute) and isinstance(callee.owner, nodes.Attribute):
            self.timeline.have_waited.add(callee.owner.name)  # it may not have been made current yet
        self.timeline.wait(queue_of(waiter), self.timeline.now(queue_of(call.get(0, "stream"))))

    def _record(self, event: Value, queue: Queue, call: Call) -> None:
        if known := event.note(Event):
            mark = self.timeline.enqueue(self.timeline.stamp(Work(Kind.EVENT, queue, call.span)), [], [])
            for made_by in known.made_by:
                before = self.cells.get(made_by)
                self.remember(made_by, Recorded(frozenset({mark})).joined(before))
        elif queue.is_borrowed:  # whoever lent the stream and the event waits for them
            self.timeline.awaited.update(
                (one.span, ANY_STREAM) for one in self.timeline.queued() if one.queue is queue
            )

    def _marks(self, event: Value | None) -> list[Work] | None:
        """`None` if the event is not known."""
        known = event.note(Event) if event else None
        if known is None:
            return None
        return [
            mark for made_by in known.made_by if made_by in self.cells for mark in self.cells[made_by].marks
        ]

    def _points(self, event: Value | None) -> list[Point] | None:
        marks = self._marks(event)
        return None if marks is None else [(mark.queue, mark.time) for mark in marks]

    def _wait_event(self, waiter: Queue, event: Value | None) -> None:
        self.timeline.wait(waiter, self._points(event))

    def _wait(self, event: Value, call: Call) -> None:
        is_unknown = isinstance(event, Opaque) and all(isinstance(note, Buffer) for note in event.notes)
        if event.note(Event) or is_unknown:
            self._wait_event(self._given_queue(call), event)

    def _synchronize(self, owner: Value, call: Call) -> None:
        stream = owner.note(Stream)
        if call.last_name == "query" and is_a_statement(self.vm, call):
            return
        if call.last_name == "synchronize" or stream or isinstance(owner, Opaque) or owner.note(Event):
            points = self.timeline.now(stream.queue) if stream else self._points(owner)
            self.timeline.host_wait(points, explicit=True)

    def _elapsed_time(self, start: Value, call: Call) -> None:
        mark = max(self._marks(call.get(0, "end_event")) or (), key=lambda work: work.time, default=None)
        if mark and not self.timeline.follows(HOST, mark):
            is_assumed = mark.run != self.timeline.run
            assumption = Assumption("wait_on_host", unawaited=(mark.span, HOST)) if is_assumed else None
            self.hazards.add(
                Mistimed("event", call.span, None, mark.span, self.vm.via()), call.span, assumption
            )


_OTHER_HARDWARE = ("torch.mps.", "torch.cpu.")
_STREAMS = ("torch.Stream()", "torch.cuda.Stream()")
_MODELLED = ("cupy.", "numba.", "torch.cuda.", "onnxruntime.")
_NEVER_WAIT = ("record_event", "record_stream", "execute_async", "execute_async_v2", "execute_async_v3")


def _is_handle(value: Value) -> bool:
    """A raw stream handle is given to native code to launch on, not to wait for."""
    return isinstance(value, External) and value.name.endswith((".cuda_stream", "c_void_p()"))


def _is_harmless(call: Call, name: str) -> bool:
    return "async" in name.lower() or call.name.startswith(("sys.", "torch.mps.", "torch.cuda.set_sync"))


def dotted_name(vm: Machine, callee: Value) -> str:
    """The name by which a project's configuration knows a function."""
    if isinstance(callee, Function):
        owner = [callee.owner.node.name] if callee.owner else []
        return ".".join([imports.dotted_name(vm.project, callee.scope.path), *owner, callee.node.name])
    return callee.name if isinstance(callee, External) else ""
