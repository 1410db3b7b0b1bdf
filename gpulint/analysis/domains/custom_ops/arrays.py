"""CuPy and Numba, which have streams of their own, and Triton, which uses PyTorch's."""

from __future__ import annotations

from gpulint.analysis.domains.custom_ops import kernels
from gpulint.analysis.domains.custom_ops.launching import Launching, Ordering
from gpulint.analysis.domains.launches.trackers import Launch
from gpulint.analysis.domains.ordering.base import listed
from gpulint.analysis.domains.ordering.buffers import Buffer, known_buffer
from gpulint.analysis.domains.ordering.events import CustomOp
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.ordering.streams import Stream, queue_of
from gpulint.analysis.domains.ordering.syntax import is_in_place
from gpulint.analysis.domains.ordering.timeline import MAIN, Queue
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    Call,
    External,
    Fact,
    Opaque,
    Sequence,
    Tensor,
    Value,
    is_none,
    literal,
    noted,
)
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_CUPY = ("cupy.", "cupyx.")
_WRAPPING_A_HANDLE = ("ExternalStream", "from_external", "external_stream")


@frozen
class _CupyStream(Fact):
    queue: Queue


class Cupy(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._outer: list[_CupyStream | None] = []

    @property
    def queue(self) -> Queue:
        current: _CupyStream | None = self.cells.get(_CupyStream)
        return current.queue if current else MAIN

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        is_null = name == "null" and isinstance(result, External) and result.name.startswith("cupy.cuda.")
        return noted(result, Stream(MAIN)) if is_null else result

    def context_entered(self, manager: Value, span: Span) -> bool:
        if not (isinstance(manager, External) and manager.name.startswith(_CUPY) and manager.note(Stream)):
            return False
        self._outer.append(self.cells.get(_CupyStream))
        self.remember(_CupyStream, _CupyStream(queue_of(manager)))
        return True

    def context_left(self, manager: Value, span: Span) -> None:
        self.remember(_CupyStream, self._outer.pop())

    def called(self, call: Call, result: Value) -> Value:
        name = call.last_name
        if name == "from_dlpack" and call.arguments:
            self._exchange(call.name.startswith(_CUPY), call.arguments[0])
        if not call.name.startswith(_CUPY):
            return result
        if name in _WRAPPING_A_HANDLE:
            return noted(result, Stream(queue_of(call.get(0, "ptr"))))
        if name == "Stream":
            # Without this flag a stream is implicitly ordered with stream 0.
            is_apart = literal(call.get(1, "non_blocking")) is True
            return noted(result, Stream(Queue(call.span, self.timeline.run) if is_apart else MAIN))
        if name == "get_current_stream":
            return noted(result, Stream(self.queue))
        if name == "use":
            self.remember(_CupyStream, _CupyStream(queue_of(call.receiver)))
        elif self._queues(call, name):
            self._launch(call, name, result)
        return result

    def _exchange(self, to_cupy: bool, source: Value) -> None:
        """`__dlpack__` makes the consumer's stream wait; a capsule cannot."""
        ours, torchs = self.queue, self.timeline.current.queue
        if to_cupy and isinstance(source, Tensor | Opaque):
            self.timeline.wait(ours, self.timeline.now(torchs))
        elif _is_array(source) and isinstance(source, External) and "lpack()" not in source.name[-8:]:
            self.timeline.wait(torchs, self.timeline.now(ours))

    def _queues(self, call: Call, name: str) -> bool:
        is_view = call.name in listed("views", "wrappers") or name in listed("views", "arrays")
        is_kernel = call.name.startswith("cupy.cuda.compile_with_cache().get_function()")
        return is_kernel or not (is_view or call.name in knowledge.names("custom_ops", "cupy", "idle"))

    def _launch(self, call: Call, name: str, result: Value) -> None:
        given = call.keywords.get("stream")
        queue = self.queue if is_none(given) else queue_of(given)
        arguments = [*call.values(), *([call.receiver] if call.receiver and _is_array(call.receiver) else [])]
        waits, is_kernel = name in knowledge.names("custom_ops", "cupy", "waiting"), call.name.endswith(")")
        op = self._op((isinstance(call.node, nodes.Call) and nodes.path_of(call.node.callee)) or name, queue)
        made = None if waits or (is_kernel and "Raw" in call.name) else result
        launching = self.vm.tracker(Launching)
        if is_kernel or waits:
            launching.call(op, queue, call.span, arguments, made, Ordering(synchronises=waits))
        else:
            writes = launching.operands([call.keywords["out"]], call.span) if "out" in call.keywords else []
            writes = writes or [self.memory.fresh(result, call.span)]
            launching.launch(
                op, queue, call.span, launching.operands(arguments, call.span), writes, Ordering()
            )

    def _op(self, name: str, queue: Queue) -> CustomOp:
        return CustomOp(name, "default" if queue is MAIN else "given", "CuPy")

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator in ("[]", "f") or not any(map(_is_array, operands)):
            return result
        launching = self.vm.tracker(Launching)
        made: Value = External("cupy.ndarray()")
        reads = launching.operands([*operands], span)
        if _is_array(operands[0]) and is_in_place(self.vm, span):
            made, writes = operands[0], reads[:1]
        else:
            writes = [self.memory.fresh(made, span)]
        launching.launch(self._op(operator, self.queue), self.queue, span, reads, writes, Ordering())
        return made

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if _is_array(owner) and (buffer := known_buffer(owner)):
            launching, op = self.vm.tracker(Launching), self._op("__setitem__", self.queue)
            writes = [self.memory.subscript(buffer, key)]
            launching.launch(op, self.queue, span, launching.operands([value], span), writes, Ordering())


def _is_array(value: Value) -> bool:
    return isinstance(value, External) and value.name.startswith(_CUPY) and value.note(Buffer) is not None


class KernelLaunches(HazardTracker):
    """Launches of the form `kernel[grid](…)`."""

    def called(self, call: Call, result: Value) -> Value:
        if call.name.startswith("numba.cuda."):
            name = call.last_name
            if name in _WRAPPING_A_HANDLE:
                return noted(result, Stream(queue_of(call.get(0, "ptr"))))
            # Numba's own streams are implicitly ordered with stream 0.
            return noted(result, Stream(MAIN)) if name in ("stream", "default_stream") else result
        launch = call.receiver.note(Launch) if call.receiver and call.name == ".__call__" else None
        if launch:
            self._launch(launch, call)
        return result

    def _launch(self, launch: Launch, call: Call) -> None:
        queue, stream = self.timeline.current.queue, "current"
        if launch.runtime == "Numba":
            parts = launch.grid.items.members if isinstance(launch.grid, Sequence) else ()
            is_default = len(parts) < 3 or literal(parts[2]) == 0
            queue, stream = (MAIN, "default") if is_default else (queue_of(parts[2]), "given")
        launching, reads, writes = self.vm.tracker(Launching), list[Buffer](), list[Buffer]()
        for value, use in kernels.uses(self.vm, launch, call):
            for buffer in self.memory.buffers([value], call.span) if use != kernels.Use() else ():
                is_output = use.changes or (use.stores and buffer.storage in launching.blank)
                (writes if is_output else reads).append(buffer)
        op = CustomOp(launch.kernel.node.name, stream, launch.runtime)
        launching.launch(op, queue, call.span, reads, writes, Ordering())
