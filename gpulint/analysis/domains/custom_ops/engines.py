"""TensorRT and ONNX Runtime, which are given addresses first and run later."""

from __future__ import annotations

from gpulint.analysis.domains.custom_ops.launching import Launching, Ordering
from gpulint.analysis.domains.ordering.buffers import Buffer
from gpulint.analysis.domains.ordering.events import CustomOp
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.ordering.streams import Stream, queue_of
from gpulint.analysis.domains.ordering.timeline import MAIN, Kind, Queue
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import Call, Fact, Value, literal, noted

_BINDS = ("set_tensor_address", "bind_input", "bind_output", "bind_ortvalue_input", "bind_ortvalue_output")
# Streams made by these are implicitly ordered with stream 0.
_BLOCKING_STREAMS = ("pycuda.driver.Stream", "polygraphy.cuda.Stream")
_SHARES_A_STREAM = '"user_compute_stream user_compute_stream='
_RETURNS_EARLY = '"disable_synchronize_execution_providers'


@frozen
class _Bound(Fact):
    buffers: frozenset[Buffer]
    method: str


class Engines(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._onnx_queue = Queue()

    def entry_started(self, entry: Entry) -> None:
        for key in list(self.cells) if not entry.instance else ():
            self.remember(key, None)

    def called(self, call: Call, result: Value) -> Value:
        name = call.last_name
        if name in _BINDS:
            buffers = self.vm.tracker(Launching).operands(call.values(), call.span)
            self.remember(call.span, _Bound(frozenset(buffers), name))
        elif name.startswith("execute_async"):
            self._enqueue(call, name)
        elif name == "run_with_iobinding":
            self._run(call)
        elif call.name in _BLOCKING_STREAMS:
            return noted(result, Stream(MAIN))
        return result

    def _bound(self, *methods: str) -> list[Buffer]:
        buffers = (
            buffer for bound in self.cells.values() if bound.method in methods for buffer in bound.buffers
        )
        return sorted(buffers, key=lambda buffer: buffer.storage.made_at)

    def _enqueue(self, call: Call, name: str) -> None:
        handle = call.keywords.get("stream_handle") or (call.arguments[-1] if call.arguments else None)
        queue = MAIN if literal(handle) == 0 else queue_of(handle)
        launching = self.vm.tracker(Launching)
        operands = self._bound("set_tensor_address") + launching.operands(call.values(), call.span)
        reads = [buffer for buffer in operands if self._is_filled(buffer)]
        writes = [buffer for buffer in operands if buffer not in reads]
        op = CustomOp(name, "default" if queue is MAIN else "given", "TensorRT")
        launching.launch(op, queue, call.span, reads, writes, Ordering())

    def _is_filled(self, buffer: Buffer) -> bool:
        """Inputs and outputs are bound alike; an input is what other code has written."""
        uses = self.timeline.uses(buffer.storage)
        is_written = any(
            writes and not work.op and work.kind is not Kind.ALLOCATION for work, _, writes in uses
        )
        return buffer.storage in self.memory.given or (is_written and len(self.cells) > 1)

    def _run(self, call: Call) -> None:
        index = self.vm.index
        if index.users_anywhere(_SHARES_A_STREAM):
            queue, synchronises = self.timeline.current.queue, True
        else:
            queue, synchronises = self._onnx_queue, not index.users(call.span.path, _RETURNS_EARLY)
        reads, writes = (self._bound(f"bind_{side}", f"bind_ortvalue_{side}") for side in ("input", "output"))
        op = CustomOp("run_with_iobinding", "private", "ONNX Runtime")
        self.vm.tracker(Launching).launch(
            op, queue, call.span, reads, writes, Ordering(synchronises=synchronises)
        )
