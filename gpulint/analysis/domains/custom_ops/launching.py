"""Queues the work of a custom op, whichever runtime launches it."""

from __future__ import annotations

from dataclasses import dataclass

from gpulint.analysis.domains.ordering.buffers import Buffer
from gpulint.analysis.domains.ordering.events import Act, CustomOp, UncapturedOp
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.ordering.lifetimes import Lifetimes
from gpulint.analysis.domains.ordering.timeline import HOST, MAIN, UNPROVED, UNSURE, Kind, Lane, Work
from gpulint.analysis.model.devices import on_gpu
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import Storage, Tensor, Value, accelerator_among, leaves
from gpulint.source.text import Span


@dataclass(frozen=True)
class Ordering:
    """What an op does by itself."""

    waits_before: bool = False
    ordered_after: bool = False
    synchronises: bool = False


class Launching(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.blank: set[Storage] = set()  # allocated or zeroed, as outputs are
        self._in_place: tuple[Work, list[Buffer]] | None = None

    def operated(self, operation: Operation) -> None:
        if (
            operation.kind == "create"
            and isinstance(operation.result, Tensor)
            and ("empty" in operation.call.name or "zeros" in operation.call.name)
        ):
            self.blank.add(operation.result.storage)

    def operands(self, values: list[Value], span: Span) -> list[Buffer]:
        """The memory on the GPU that an op is given."""
        memory = self.memory
        given = [leaf for value in values for leaf in leaves(value)]
        return memory.buffers(
            [one for one in given if memory.is_tensor(one) and not memory.is_host(one)], span
        )

    def call(
        self,
        op: CustomOp,
        lane: Lane,
        span: Span,
        arguments: list[Value],
        result: Value | None,
        order: Ordering,
    ) -> None:
        """An op's outputs are taken to be its result, and the blank tensors that it is given."""
        operands = self.operands(arguments, span)
        writes = [buffer for buffer in operands if buffer.storage in self.blank]
        reads = [buffer for buffer in operands if buffer not in writes]
        has_outputs = bool(writes)
        if result is not None and (operands or op.runtime != "extension"):
            writes.append(self.memory.fresh(result, span))
        if operands or writes:
            work = self.launch(op, lane, span, reads, writes, order, arguments)
            self._in_place = None if has_outputs else (work, reads)

    def discarded(self, value: Value, span: Span) -> None:
        """An op with no output works in place."""
        if self._in_place and self._in_place[0].span == span:
            self.timeline.add_uses(self._in_place[0], [], self._in_place[1])

    def launch(
        self,
        op: CustomOp,
        lane: Lane,
        span: Span,
        reads: list[Buffer],
        writes: list[Buffer],
        order: Ordering,
        arguments: list[Value] | None = None,
    ) -> Work:
        timeline, current = self.timeline, self.timeline.current
        if lane is UNSURE or lane is current.lane:
            lane = UNSURE if current.lane is UNSURE else current.lane
            op = CustomOp(op.name, "current", op.runtime, op.launch)
        device = accelerator_among(arguments or []) if op.runtime == "extension" else on_gpu(span)
        work = Work(Kind.KERNEL, lane, span, device, heavy=True, op=op)
        if lane is UNPROVED:
            self.hazards.submit(Work(Kind.KERNEL, current.lane, span, device, heavy=True), reads, [])
            return timeline.queue(timeline.stamp(work), [], writes)
        if order.waits_before:
            timeline.wait(lane, timeline.now(current.lane))
        if current.is_capture and current.switch and lane is MAIN:
            self.hazards.add(UncapturedOp(timeline.stamp(work).touch(Act.WRITES), current.switch), span)
            work.lane = current.lane
        self.hazards.check_inputs(work, reads)
        self.hazards.submit(work, reads, writes)
        if lane is current.lane:
            self.vm.tracker(Lifetimes).note(work, reads + writes, [])
        if order.synchronises:
            timeline.wait(HOST, timeline.now(lane))
        elif order.ordered_after:
            timeline.wait(current.lane, timeline.now(lane))
        return work
