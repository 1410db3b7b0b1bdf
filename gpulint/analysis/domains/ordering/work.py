"""Turns operations and calls into work on a stream, copies, waits, and uses by the host."""

from __future__ import annotations

from gpulint.analysis.domains.ordering.base import listed
from gpulint.analysis.domains.ordering.buffers import Buffer, attach, known_buffer, storages_held
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.ordering.lifetimes import Lifetimes
from gpulint.analysis.domains.ordering.syntax import written_with
from gpulint.analysis.domains.ordering.timeline import MAIN, Kind, Work
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, DeviceKind, OriginKind, SymbolKind
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Opaque,
    Tensor,
    Value,
    accelerator_among,
    leaves,
    literal,
)
from gpulint.knowledge.torch import METHOD
from gpulint.source.text import Span

_NO_WORK = ("record_stream", "register_hook", "register_post_accumulate_grad_hook", "retain_grad")
_UNWRITTEN = ("empty", "empty_like", "new_empty", "empty_strided")


class QueuedOperations(HazardTracker):
    def operated(self, operation: Operation) -> None:
        call, row, name = operation.call, operation.row, operation.call.last_name
        inputs: list[Value] = [*operation.inputs]
        if operation.kind == "move":
            self.move(call, inputs[0], operation.result, operation.target)
        elif operation.kind == "store" and operation.written:
            self._store(operation, operation.written)
        elif operation.kind == "read":
            if name not in ("numpy", "asarray") or not self.memory.is_host(inputs[0]):
                self.read(call.span, inputs)
        elif name in _NO_WORK or self._is_view(operation):
            return
        elif operation.kind == "create":
            self._create(operation)
        else:
            untyped = (one for one in call.leaves() if isinstance(one, Opaque))
            inputs += [one for one in untyped if one.notes and self.memory.is_computed(one)]
            heavy = operation.kind == "layer" or name in listed("calls", "heavy")
            written: list[Value] = [operation.written] if operation.written else []
            if operation.kind == "compute" and not self.timeline.is_single_stream:  # the host may read them
                self.hazards.on_host(
                    call.span, self.memory.buffers([*filter(self.memory.is_host, inputs)], call.span)
                )
            elif operation.kind == "layer":
                self.use_weights(call.span)
            on_gpu = self.compute(call.span, inputs, written, operation.result, heavy)
            selects = operation.kind == "index" and any(one.dtype == "bool" for one in operation.inputs[1:])
            if on_gpu and (selects or (row and row.waits)):
                self.timeline.block()

    def called(self, call: Call, result: Value) -> Value:
        """`backward` runs on the stream that made the loss."""
        if self.hazards.shared_models and call.name.startswith("torch.optim.") and call.last_name == "step":
            self._step(call)
        if not call.name.endswith(".backward") or not self.timeline.current.switch:
            return result
        queue, loss = self.timeline.current.queue, call.receiver and known_buffer(call.receiver)
        uses = self.timeline.uses(loss.storage) if loss else ()
        if any(work.queue is queue and writes for work, _, writes in uses):
            work = self.timeline.stamp(Work(Kind.KERNEL, queue, call.span))
            self.timeline.enqueue(work, [], [self.memory.backward])
        return result

    def _step(self, call: Call) -> None:
        """An optimizer writes the parameters that it was made with."""
        made = call.receiver.made_by if isinstance(call.receiver, External) else None
        given = storages_held([made.get(0, "params")]) if made else ()
        models = self.hazards.shared_models.intersection(map(self.memory.models.get, given))
        if models and self.timeline.current.queue is MAIN:
            self.hazards.submit(Work(Kind.KERNEL, MAIN, call.span), [], list(models))

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if name == "grad" and (gradient := known_buffer(result)):
            for work, *_ in list(self.timeline.uses(self.memory.backward.storage))[:1]:
                self.timeline.add_uses(work, [], [gradient])
        return result

    def _is_view(self, operation: Operation) -> bool:
        if operation.kind != "index" and not (operation.row and operation.row.view):
            return False
        source = known_buffer(operation.inputs[0]) if operation.inputs else None
        made = map(known_buffer, leaves(operation.result))
        return source is None or any(one and one.storage is source.storage for one in made)

    def compute(
        self,
        span: Span,
        inputs: list[Value],
        written: list[Value],
        result: Value | None = None,
        heavy: bool = False,
        kind: Kind = Kind.KERNEL,
        device: Device = UNKNOWN_DEVICE,
    ) -> bool:
        """Work wherever its operands are. Returns whether that may be a GPU."""
        memory = self.memory
        made = [one for one in leaves(result) if known_buffer(one) and one not in written] if result else []
        reads, writes = memory.buffers(inputs, span), memory.buffers(written + made, span)
        operands = [*filter(memory.is_host, written)] or inputs + written or made
        if all(map(memory.is_host, operands)) and not accelerator_among(made).is_accelerator:
            self.hazards.on_host(span, reads, writes)
            memory.on_host.update(buffer.storage for buffer in writes)
            return False
        device = max(device, accelerator_among(operands + made), key=lambda one: one.strength)
        work = Work(kind, self.timeline.current.queue, span, device, heavy)
        if work.queue is not MAIN:
            self.hazards.check_inputs(
                work, memory.buffers([*filter(self._is_activation, inputs + written)], span)
            )
        self.hazards.submit(work, reads, writes)
        self.vm.tracker(Lifetimes).note(
            work, reads + writes, writes if not written else memory.buffers(made, span)
        )
        return True

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if name == "data" and (buffer := known_buffer(value)):
            for work, *_ in list(self.timeline.uses(buffer.storage))[:1]:
                if work.queue is not MAIN and not self.memory.is_host(value):
                    self.timeline.add_uses(work, [], [self.memory.weights])

    def _is_activation(self, value: Value) -> bool:
        return self.memory.is_tensor(value) and not (isinstance(value, Tensor) and value.registered)

    def use_weights(self, span: Span) -> None:
        if not self.timeline.is_single_stream:
            work = self.timeline.stamp(Work(Kind.KERNEL, self.timeline.current.queue, span))
            self.hazards.check(work, [self.memory.weights], [])

    def read(self, span: Span, values: list[Value]) -> None:
        """The host takes values out of tensors."""
        if self.compute(span, values, []):
            self.timeline.block()

    def _create(self, operation: Operation) -> None:
        call, result = operation.call, operation.result
        if (
            call.name in listed("views", "wrappers")
            and "dtype" not in call.keywords
            and any(map(known_buffer, call.arguments))
        ):
            return
        sources = [one for value in call.arguments[:1] for one in leaves(value) if one.note(Buffer)]
        is_data = call.last_name in ("tensor", "as_tensor", "asarray", "new_tensor")
        if is_data and (arrays := [*filter(self.memory.is_host, [*operation.inputs, *sources])]):
            self.read(call.span, arrays)
        if self.memory.is_host(result):
            return
        kind = Kind.ALLOCATION if call.last_name in _UNWRITTEN else Kind.KERNEL
        self.compute(call.span, [], [], result, kind=kind)
        if is_data:
            self.timeline.block()

    def _store(self, operation: Operation, target: Tensor) -> None:
        call = operation.call
        if call.name == METHOD + "copy_":
            return self.copy(call, operation.inputs[0], target, call.get(2, "non_blocking"))
        part = attach(Opaque(target.device, likely_tensor=True), self._part(target, call.arguments[1]))
        value = call.arguments[2]
        self.assign(call, part, value, [*operation.inputs])
        indices = [
            one for one in operation.inputs if one is not target and one is not value and one.rank != 0
        ]
        masks = [one.dtype == "bool" for one in indices]
        # The host counts a mask's places, or uploads a number. One number through one mask needs neither.
        waits = any(masks) if self.memory.is_tensor(value) else masks not in ([], [True])
        if waits and not self.memory.is_host(target):
            self.timeline.block()
        return None

    def _part(self, target: Tensor, index: Value) -> Buffer:
        return self.memory.subscript(known_buffer(target) or Buffer(target.storage), index)

    def assign(self, call: Call, part: Value, value: Value, inputs: list[Value]) -> None:
        if self.memory.is_tensor(value):
            self.copy(call, value, part, None)
        else:
            self.compute(call.span, inputs, [part])

    def move(self, call: Call, source: Value, result: Value, target: Device | None) -> None:
        memory, buffer = self.memory, self.memory.buffer(source, call.span)
        if call.last_name == "pin_memory":  # only host memory can be pinned, whatever its source seemed
            self.hazards.on_host(call.span, [buffer] if buffer else [])
            return
        if target is None:
            if memory.is_host(source) or memory.is_tensor(source):
                self._cast(call, source, result)
            return
        stays_on_gpu = (
            target.where is DeviceKind.SYMBOLIC and not memory.is_host(source) and self._is_on_gpu(source)
        )
        if (target.is_host and memory.is_host(source)) or (stays_on_gpu and len(call.values()) <= 2):
            if buffer:
                attach(result, buffer)  # it is there already
            return
        if isinstance(result, Opaque):
            memory.fresh(result, call.span)
        flag, made = _non_blocking(call), known_buffer(result)
        if made and target.is_host:
            memory.on_host.add(made.storage)
            if literal(flag) is True:
                memory.pin(made.storage)
        self.copy(call, source, result, flag, is_new=True)

    def _cast(self, call: Call, source: Value, result: Value) -> None:
        """A cast to the dtype that a tensor has already does nothing."""
        buffer = known_buffer(source)
        before, after = (one.dtype if isinstance(one, Tensor) else None for one in (source, result))
        if buffer and before and before == after:
            attach(result, buffer)
            return
        if isinstance(result, Opaque) and not result.note(Buffer):
            self.memory.fresh(result, call.span)
        self.compute(call.span, [source], [], result)
        if buffer and not (before and after):
            self.vm.tracker(Lifetimes).may_alias(buffer, known_buffer(result))

    def copy(
        self, call: Call, source: Value, target: Value, flag: Value | None, is_new: bool = False
    ) -> None:
        memory, span = self.memory, call.span
        from_host, to_host = memory.is_host(source), memory.is_host(target)
        reads, writes = memory.buffers([source], span), memory.buffers([target], span)
        if from_host and to_host:
            return self.hazards.on_host(span, reads, writes)
        is_async = literal(flag) is True and not (to_host and not self._is_pinned(target))
        if to_host and not is_async and not is_new and not self._is_on_gpu(source):
            self.hazards.on_host(span, [], writes)  # what is staged for the GPU comes from the host
        if from_host and not self._is_pinned(source):
            self.hazards.on_host(span, reads)
            reads = []  # the driver stages pageable memory before the call returns
        stays = not from_host and not to_host and self._is_on_gpu(source)
        kind = Kind.COPY if is_async and (from_host or not is_new or to_host) else Kind.KERNEL
        work = Work(kind, self.timeline.current.queue, span, accelerator_among([source, target]))
        memory.tensors.update(buffer.storage for buffer in reads + writes)
        if to_host or stays or not (from_host or is_new or self._may_be_upload(source, is_async)):
            self.hazards.check_inputs(work, reads)
        self.hazards.submit(work, reads, writes)
        on_device = [buffer for buffer in reads + writes if buffer.storage not in memory.on_host]
        self.vm.tracker(Lifetimes).note(
            work, on_device, writes if is_new and not to_host and not stays else []
        )
        if not is_async and (from_host or to_host or (is_new and not stays)):
            self.timeline.block()
        return None

    def _may_be_upload(self, source: Value, is_async: bool) -> bool:
        return is_async or not (isinstance(source, Tensor) and source.device.strength >= SymbolKind.INPUT)

    def _is_pinned(self, value: Value) -> bool:
        buffer = known_buffer(value)
        if buffer and buffer.storage in self.memory.pinned:
            return True
        origins = value.device.origins if isinstance(value, Tensor) else ()
        return any(
            one.made is OriginKind.BATCH and written_with(self.vm, one.span, "pin_memory=True")
            for one in origins
        )

    def _is_on_gpu(self, value: Value) -> bool:
        if isinstance(value, Tensor | Opaque) and value.device.where is DeviceKind.GPU:
            return True
        buffer = known_buffer(value)
        return buffer is not None and self.timeline.was_written(buffer.storage)


def _non_blocking(call: Call) -> Value | None:
    """The flag of `to` and `cuda`, which may follow the device and the dtype without its name."""
    flags = (one for one in call.arguments if isinstance(one, Constant) and isinstance(one.value, bool))
    return call.keywords.get("non_blocking") or next(flags, None)
