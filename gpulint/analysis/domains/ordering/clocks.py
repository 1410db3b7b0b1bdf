"""Intervals of a host clock that begin or end while GPU work is queued."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpulint.analysis.domains.ordering.base import listed, runs_a_model
from gpulint.analysis.domains.ordering.buffers import held
from gpulint.analysis.domains.ordering.events import Mistimed
from gpulint.analysis.domains.ordering.handover import call_with_unknowns, methods_of
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.ordering.syntax import function_at, statement_at, uses_of_variable, written_with
from gpulint.analysis.domains.ordering.timeline import Kind, Work
from gpulint.analysis.evidence.judge import Judge
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import classes
from gpulint.analysis.model.aside import rewound
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, DeviceKind, SymbolKind, on_gpu
from gpulint.analysis.model.frames import Frame, Loop
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import (
    Call,
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Opaque,
    Partial,
    Scalar,
    Value,
    accelerator_among,
    literal,
    noted,
)
from gpulint.analysis.torch import transfers
from gpulint.knowledge import table
from gpulint.knowledge.torch import METHOD
from gpulint.source.python import nodes
from gpulint.source.text import Span


@dataclass(frozen=True, eq=False)
class Reading(Fact):
    """On the value that a clock gave."""

    span: Span
    via: tuple[Span, ...]
    time: int
    step: int
    run: int
    passes: tuple[tuple[Loop, int], ...]
    queued: tuple[Work, ...]


@frozen
class Subtracted(Fact):
    """On a total from which a start has been taken, and to which the stop is yet to be added."""

    reading: Reading


@frozen
class Interval(Fact):
    """On the difference of two readings."""

    stop: Span


class Clocks(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._is_timing = False
        self._launches_block = False
        self._maybe_waited_at = 0  # when unknown code last had the chance to wait
        self._unseen_at = 0  # the step at which a function last ran that could not be followed
        self._collectives: set[Span] = set()
        self._began = 0
        self._found: list[tuple[Mistimed, Device, Span]] = []
        self._ignored: set[Span] = set()  # stops that measure no GPU work, such as deadlines
        self._stored: set[Span] = set()  # stops whose time goes into a dictionary for known callers
        self._used: set[Span] = set()  # and of those, the ones that something is seen to use
        self._pre_hook: Value | None = None
        self._began_synchronised = False  # a sync came before the last reading
        self._timed_from: set[Frame] = set()  # the calls under way at the last reading

    def wants_detail(self) -> bool:
        return self._is_timing

    def entry_started(self, entry: Entry) -> None:
        self._is_timing, self._pre_hook, self._began = False, None, self.timeline.tick()

    def called(self, call: Call, result: Value) -> Value:
        self._use(call.values())
        if call.name.startswith("torch.distributed."):
            self._collectives.add(call.span)
        if call.name in listed("clocks", "names"):
            self._is_timing = True
            return noted(result, self._reading(call.span))
        if call.name in listed("clocks", "timers"):
            self._time_function(call, call)
        elif call.name.startswith("timeit.Timer().") and isinstance(call.receiver, External):
            self._time_function(call, call.receiver.made_by or call)
        elif call.name.endswith("register_forward_pre_hook"):
            self._pre_hook = call.get(0, "hook")
        elif call.name.endswith("register_forward_hook") and self._pre_hook and call.arguments:
            self._time_hooks(self._pre_hook, call.arguments[0], call.span)
        elif self._is_timing and call.last_name == "to" and self._may_fetch(call):
            self._maybe_waited_at = self.timeline.tick()
        elif call.name.endswith(".total_seconds") and call.receiver:
            interval = call.receiver.note(Interval)
            return noted(result, interval) if interval else result
        return result

    def _may_fetch(self, call: Call) -> bool:
        """Whether `to` is given something that may be the host's device."""
        change = transfers.conversion(self.vm, "to", call.arguments[call.name.startswith(METHOD) :], call)
        return change is not None and change.doubtful and not written_with(self.vm, call.span, ".dtype")

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        self._launches_block |= (literal(key), literal(value)) == ("CUDA_LAUNCH_BLOCKING", "1")

    def escaped(self, call: Call) -> None:
        if not self._is_timing or call.last_name in listed("calls", "keeping"):
            return
        given = [*call.values(), *([call.receiver] if call.receiver else [])]
        if call.name[:1] in ("", ".") and any(isinstance(one, Opaque) for one in call.values()):
            self._unseen_at = self.vm.steps
        if runs_a_model(call):
            if (
                call.name == ".__call__"
                and not isinstance(getattr(call.node, "callee", None), nodes.Attribute)
                and self._began_synchronised
                and not self._timed_from.isdisjoint((self.vm.frame, self.vm.frame.caller))
                and not any(self.memory.is_host(one) or _is_no_input(one) for one in given)
            ):
                self._queue_step(call.span, UNKNOWN_DEVICE)
        elif call.name == "time.sleep" or self._may_wait(call, given):
            self._maybe_waited_at = self.timeline.tick()

    def _may_wait(self, call: Call, given: list[Value]) -> bool:
        if call.name.startswith(("torch.", "builtins.", "cupy.", "numba.")):
            return call.name.startswith(("torch.distributed.", "torch.cuda.empty_cache", "torch.onnx."))
        if call.last_name in ("step", "zero_grad", "backward", "eval", "train") and not call.values():
            return False
        return accelerator_among(given).is_accelerator or any(
            self.memory.is_tensor(one) or isinstance(one, Instance) for one in given
        )

    def _has_synchronised(self) -> bool:
        """Code that waits for the GPU by name expects to run on one."""
        return any(explicit and time > self._began for time, explicit, _ in self.timeline.host_waits[-20:])

    def _queue_step(self, span: Span, device: Device) -> None:
        work = Work(Kind.KERNEL, self.timeline.current.queue, span, device, heavy=True)
        self.hazards.submit(work, [], [])

    def _reading(self, span: Span) -> Reading:
        vm, timeline = self.vm, self.timeline
        timeline.repeat_loops()
        queued = tuple(
            work
            for work in timeline.queued()
            if not work.conditionally_awaited
            and work.kind in (Kind.KERNEL, Kind.COPY, Kind.COLLECTIVE)
            and work.time > max(self._maybe_waited_at, self._began)
        )
        self._timed_from, self._began_synchronised = set(vm.frame.stack()), self._has_synchronised()
        passes = tuple((loop, loop.passes) for loop in vm.loops)
        return Reading(span, vm.via(), timeline.tick(), vm.steps, timeline.run, passes, queued)

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        self._use([result] if operator == "[]" else operands)
        if not any(operand.notes for operand in operands) or operator in ("[]", "f"):
            return result
        interval = next(filter(None, (operand.note(Interval) for operand in operands)), None)
        if interval and operator in ("<", ">", "<=", ">="):
            self._ignored.add(interval.stop)
        elif operator in ("-", "+"):
            stop, start = operands[0].note(Reading), operands[-1].note(Reading)
            if operator == "-" and start and (len(operands) == 1 or not stop):
                return noted(result, Subtracted(start))
            if operator == "+":
                subtracted = operands[0].note(Subtracted)
                stop, start = start, subtracted.reading if subtracted else None
            if start and stop and start.time < stop.time and start.run == stop.run:
                if not self._is_dropped(span, stop):
                    self._measure(start, stop)
                interval = Interval(stop.span)
        return noted(result, interval) if interval and operator in "+-*/" else result

    def _is_dropped(self, difference: Span, stop: Reading) -> bool:
        """A time that nothing reads misleads nobody."""
        vm, statement = self.vm, statement_at(self.vm, difference)
        if not isinstance(statement, nodes.Assign) or len(statement.targets) > 1:
            return False
        if any(isinstance(one, nodes.Call) for one in vm.enclosing(difference)):
            return False
        target, function = statement.targets[0], function_at(vm, difference)
        if isinstance(target, nodes.Name):
            uses = uses_of_variable(vm, target.name, difference)
            return uses is not None and all(use.kind == "=" for use in uses)
        if function and isinstance(target, nodes.Subscript) and isinstance(target.index, nodes.Constant):
            owner = vm.frame.scope.cells.get(nodes.path_of(target.owner))
            if isinstance(owner, Mapping) and vm.index.callers(difference.path, function.definition):
                self._stored.add(stop.span)
        return False

    def _use(self, values: Iterable[Value]) -> None:
        if self._stored:
            self._used.update(interval.stop for one in held(values, 100) if (interval := one.note(Interval)))

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        self._use([value])

    def _measure(self, start: Reading, stop: Reading) -> None:
        if not set(stop.passes) <= set(start.passes):
            return  # a running total, or the time from one pass to the next: the queue's lag evens out
        waits = [wait for wait in self.timeline.host_waits if start.time < wait[0] < stop.time]
        if any(loop_born >= start.step for *_, loop_born in waits):
            return  # a loop that waits on each pass leaves only its last one out
        marks = [one for one in self.timeline.queued() if one.kind is Kind.EVENT and one.time > start.time]
        if len(marks) > 1 or any(mark.switch for mark in marks):
            return  # events time the GPU's share, or the work is meant to go on in the background
        if self.vm.frame.in_setup:
            self._ignored.add(stop.span)  # what a constructor times is loading or compiling
        inside = [work for work in stop.queued if work.time > start.time]
        if self._unseen_at > start.step:  # that is what is timed; the rest only gathers its result
            inside = [work for work in inside if work.heavy and work.span not in self._collectives]
        waited_for_nothing = not waits or self.timeline.last_completed < start.time
        if work := _heaviest(
            [one for one in inside if one.heavy or (waited_for_nothing and self._is_deliberate(one))]
        ):
            self._add(Mistimed("stop", stop.span, start.span, work.span, stop.via), work, stop)
        elif any(explicit for _, explicit, _ in waits) and (
            work := _heaviest([one for one in start.queued if one.heavy and not one.in_setup])
        ):
            self._add(Mistimed("start", start.span, stop.span, work.span, start.via), work, stop)

    def _is_deliberate(self, work: Work) -> bool:
        """Whether light work is what the clock is there for, rather than a part of loading something."""
        is_on_gpu = work.device.where is DeviceKind.GPU or self._has_synchronised()
        return is_on_gpu and not work.in_setup

    def _add(self, event: Mistimed, work: Work, stop: Reading) -> None:
        self._found.append((event, on_gpu(work.span) if self._has_synchronised() else work.device, stop.span))

    def _time_function(self, call: Call, setup: Call) -> None:
        timed = setup.get(0, "stmt")
        if isinstance(timed, Function | Partial):
            self._is_timing, start = True, self._reading(call.span)
            self.vm.call(timed, Call(call.span, [], node=call.node))
            stop = self._reading(call.span)
            waits = any(time > start.time for time, *_ in self.timeline.host_waits[-1:])
            if not waits and (work := _heaviest([one for one in stop.queued if one.time > start.time])):
                self._add(Mistimed("timer", call.span, None, work.span, stop.via), work, stop)

    def _time_hooks(self, before: Value, after: Value, span: Span) -> None:
        if isinstance(before, Function | Partial) and isinstance(after, Function | Partial):
            module = Opaque()
            with rewound(self.vm):
                call_with_unknowns(self.vm, before, [module, Opaque()], span)
                self._queue_step(span, self._device_of_project(span))
                call_with_unknowns(self.vm, after, [module, Opaque(), Opaque()], span)

    def entry_finished(self, entry: Entry, result: Value) -> None:
        """A clock that one method starts and another stops, with a model's work between the two."""
        function, instance = entry.function, entry.instance
        if not self._is_timing or not function or not instance or not instance.of:
            return
        readings = (value.note(Reading) for value in held([instance]))
        started = max((reading.time for reading in readings if reading), default=0)
        if started <= self._began:
            return
        methods = methods_of(self.vm, instance)
        stopping = methods.get(table("ordering")["clocks"]["hooks"].get(function.node.name, ""))
        bases = classes.external_bases(self.vm, instance.of)
        if stopping and any(base in listed("clocks", "frameworks") for base in bases):
            if not self._step_may_wait(function.node.name):
                self._stop_with(stopping, instance)
        elif self._has_synchronised() and function.node.name != "__init__" and self._only_starts(started):
            # A stopwatch that waits before it starts is meant for GPU work.
            others = [one.node for one in methods.values() if one.node is not function.node]
            can_wait = any(self.vm.uses(one, ".synchronize") for one in others)
            for method in () if can_wait else methods.values():
                self._stop_with(method, instance)

    def _only_starts(self, started: int) -> bool:
        """Whether the method leaves the timed work to its caller."""
        return self.timeline.time == started

    def _step_may_wait(self, hook: str) -> bool:
        """Whether the step after a hook reads its results. No backward pass follows an evaluation's."""
        index, rows = self.vm.index, table("ordering")["clocks"]
        step, waits = rows["steps"].get(hook), table("ordering")["callers"]["wait_on_host"]
        return any(
            index.users(path, rows["metrics"]) or name in index.users(path, waits)
            for path, name in (index.named(step) if step else ())
        )

    def _stop_with(self, method: Function, instance: Instance) -> None:
        span = Span(method.scope.path, method.node.start, method.node.start)
        with rewound(self.vm):
            self._queue_step(span, self._device_of_project(span))
            call_with_unknowns(self.vm, method, [instance], span)

    def _device_of_project(self, span: Span) -> Device:
        words = table("effects")["effects"]["gpu"]
        is_named = self.vm.index.users(self.vm.facts.path, words) or self.hazards.importers_use(words)
        return on_gpu(span) if is_named else UNKNOWN_DEVICE

    def finished(self) -> None:
        judge = self.vm.tracker(Judge)
        stops = {event.other for event, *_ in self._found if event.fault == "stop"}
        late = {event.reading for event, *_ in self._found if event.fault == "stop"}
        self._ignored |= self._stored - self._used
        for event, device, stop in () if self._launches_block else self._found:
            repeats = event.fault == "start" and (event.reading in stops or event.reading in late)
            if stop not in self._ignored and not repeats and judge.strength(device) >= SymbolKind.CHOSEN:
                self.hazards.add(replace(event, grade=judge.grade_of_device(device)), event.reading)


def _is_no_input(value: Value) -> bool:
    """Whether an argument suggests that the callee loads or builds something."""
    if isinstance(value, Instance):
        return not value.is_module
    return isinstance(literal(value), str) or (isinstance(value, Scalar) and value.kind == "text")


def _heaviest(works: list[Work]) -> Work | None:
    return max(works, key=lambda work: (work.device.strength, work.heavy), default=None)
