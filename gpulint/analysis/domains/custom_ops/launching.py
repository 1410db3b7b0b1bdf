"""Queues the work of a custom op, whichever runtime launches it."""

from __future__ import annotations

from gpulint.analysis.domains.ordering.buffers import Buffer
from gpulint.analysis.domains.ordering.events import AccessKind, CustomOp, UncapturedOp
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.ordering.lifetimes import Lifetimes
from gpulint.analysis.domains.ordering.timeline import ANY_STREAM, HOST, MAIN, OP_STREAM, Kind, Queue, Work
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import on_gpu
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import Storage, Tensor, Value, accelerator_among, leaves
from gpulint.source.text import Span


@frozen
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
        queue: Queue,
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
            work = self.launch(op, queue, span, reads, writes, order, arguments)
            self._in_place = None if has_outputs else (work, reads)

    def discarded(self, value: Value, span: Span) -> None:
        """An op with no output works in place."""
        if self._in_place and self._in_place[0].span == span:
            self.timeline.add_uses(self._in_place[0], [], self._in_place[1])

    def launch(
        self,
        op: CustomOp,
        queue: Queue,
        span: Span,
        reads: list[Buffer],
        writes: list[Buffer],
        order: Ordering,
        arguments: list[Value] | None = None,
    ) -> Work:
        timeline, current = self.timeline, self.timeline.current
        if queue is ANY_STREAM or queue is current.queue:
            queue = ANY_STREAM if current.queue is ANY_STREAM else current.queue
            op = CustomOp(op.name, "current", op.runtime, op.launch)
        device = accelerator_among(arguments or []) if op.runtime == "extension" else on_gpu(span)
        work = Work(Kind.KERNEL, queue, span, device, heavy=True, op=op)
        if queue is OP_STREAM:
            self.hazards.submit(Work(Kind.KERNEL, current.queue, span, device, heavy=True), reads, [])
            return timeline.enqueue(timeline.stamp(work), [], writes)
        if order.waits_before:
            timeline.wait(queue, timeline.now(current.queue))
        if current.is_capture and current.switch and queue is MAIN:
            self.hazards.add(
                UncapturedOp(timeline.stamp(work).access(AccessKind.WRITES), current.switch), span
            )
            work.queue = current.queue
        self.hazards.check_inputs(work, reads)
        self.hazards.submit(work, reads, writes)
        if queue is current.queue:
            self.vm.tracker(Lifetimes).note(work, reads + writes, [])
        if order.synchronises:
            timeline.wait(HOST, timeline.now(queue))
        elif order.ordered_after:
            timeline.wait(current.queue, timeline.now(queue))
        return work
