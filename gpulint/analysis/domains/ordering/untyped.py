"""Work on values that are not known to be tensors: arrays, and what unknown code takes and gives."""

from __future__ import annotations

from functools import cached_property

from gpulint.analysis.domains.ordering.base import listed, runs_a_model
from gpulint.analysis.domains.ordering.buffers import Buffer, attach, known_buffer
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.ordering.syntax import is_a_statement, is_in_place, statement_at, written_with
from gpulint.analysis.domains.ordering.timeline import Kind, Work
from gpulint.analysis.domains.ordering.work import QueuedOperations
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, SymbolKind, symbolic
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Instance,
    Opaque,
    Scalar,
    Slice,
    Tensor,
    Value,
    accelerator_among,
    literal,
)
from gpulint.analysis.torch import transfers
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import METHOD
from gpulint.source.python import nodes
from gpulint.source.text import Span

_SHOWING = (".", "builtins.", "logging.", "loguru.", "math.", "wandb.", "tqdm.", "torch.testing.", "numpy.")


def as_unknown(result: Value, call: Call) -> Opaque:
    """What library code gives for tensors, in a form whose methods are taken for a tensor's."""
    if isinstance(result, Opaque):
        return result
    return Opaque(
        accelerator_among([one for one in call.values() if isinstance(one, Tensor)]), notes=result.notes
    )


def _is_vector(array: Value) -> bool:
    source = array.made_by.get(0) if isinstance(array, External) and array.made_by else None
    return isinstance(source, Tensor) and source.rank == 1


class UntypedOperations(HazardTracker):
    @cached_property
    def operations(self) -> QueuedOperations:
        return self.vm.tracker(QueuedOperations)

    def called(self, call: Call, result: Value) -> Value:
        receiver, name = call.receiver, call.last_name
        if call.name.startswith((METHOD, "cupy.", "numba.")) or name == "save_for_backward":
            return result
        if call.name in knowledge.operations() or call.name in knowledge.factories():
            return result
        if receiver and self._is_array(receiver) and isinstance(receiver, External):
            self._array_method(receiver, name, call)
        elif isinstance(receiver, Opaque) and knowledge.is_tensor_method(name):
            self._tensor_method(receiver, name, call, result)
        elif isinstance(receiver, Instance) and name in ("to", "cuda"):
            self._module_moved(call)
        elif call.name in listed("views", "splitting") and (
            whole := known_buffer(call.get(0, "flat") or result)
        ):
            return attach(Opaque(), whole)
        elif self._uses_gradients(call):
            self._gradient_work(call)
        elif runs_a_model(call):
            is_bucket = call.name in listed("views", "flattening")
            is_followed = isinstance(result, External) and (is_bucket or not self.timeline.is_single_stream)
            result = as_unknown(result, call) if is_followed or self.timeline.current.switch else result
            self._model(call, result)
        elif name == "replay" and not call.values():
            self.operations.compute(call.span, [Opaque()], [], heavy=True)
        elif name in listed("calls", "filling") and call.arguments:
            self.hazards.on_host(call.span, [], self.memory.buffers(call.arguments[:1], call.span))
        elif self._reads(call):
            self._read_by_library(call)
        return result

    def _is_array(self, value: Value) -> bool:
        """Whether it is a NumPy alias of a tensor."""
        return isinstance(value, External) and value.name.startswith("numpy.") and bool(value.note(Buffer))

    def _array_method(self, array: Value, name: str, call: Call) -> None:
        if name not in listed("views", "arrays"):
            buffers = self.memory.buffers([array], call.span)
            self.hazards.on_host(
                call.span, buffers, buffers if name in listed("views", "array_writers") else ()
            )

    def _tensor_method(self, receiver: Opaque, name: str, call: Call, result: Value) -> None:
        row = knowledge.operations().get(METHOD + name)
        if change := transfers.conversion(self.vm, name, call.arguments, call):
            moves_data = self.memory.is_tensor(receiver) or "non_blocking" in call.keywords or name == "cpu"
            if change.device and is_a_statement(self.vm, call):
                self._module_moved(call)  # only a module's move is of any use without its result
            elif moves_data and name != "pin_memory":
                self.operations.move(call, receiver, result, change.device)
            elif change.device or change.doubtful:
                self.timeline.block()  # a batch or a model that is copied to the GPU
                self.memory.moved.add(self.memory.fresh(result, call.span).storage)
            elif isinstance(result, Opaque) and name != "pin_memory":
                self._tentative([receiver], result, call.span)
        elif row and row.view:
            made, source = known_buffer(result), known_buffer(receiver)
            if made and source and made.storage is not source.storage:
                self.operations.compute(call.span, [receiver], [], result)
        elif name.endswith("_") or name == "backward" or (row and self.memory.is_tensor(receiver)):
            if isinstance(result, Opaque):
                self.memory.fresh(result, call.span)
            inputs = [receiver, *filter(self.memory.is_tensor, call.values())]
            written: list[Value] = [receiver] if name.endswith("_") else []
            heavy = name in listed("calls", "heavy")
            if self.operations.compute(call.span, inputs, written, result, heavy) and row and row.waits:
                self.timeline.block()
        elif row and row.waits:
            self.operations.read(call.span, [receiver])
        elif row and isinstance(result, Opaque):
            self._tentative([receiver], result, call.span)

    def _module_moved(self, call: Call) -> None:
        change = transfers.conversion(self.vm, call.last_name, call.arguments, call)
        to_host = bool(change and change.device and change.device.is_host)
        if literal(call.keywords.get("non_blocking")) is True and (to_host or self.timeline.current.switch):
            work = Work(Kind.COPY if to_host else Kind.KERNEL, self.timeline.current.queue, call.span)
            self.timeline.enqueue(self.timeline.stamp(work), [], [self.memory.weights])

    def _uses_gradients(self, call: Call) -> bool:
        is_optimiser = call.name.startswith(("torch.optim.", "torch.amp.", "torch.cuda.amp.", "."))
        steps = call.last_name == "step" and is_optimiser and "lr_scheduler" not in call.name
        return (steps and (call.name != ".step" or not call.values())) or call.name in listed(
            "calls", "gradients"
        )

    def _gradient_work(self, call: Call) -> None:
        work = Work(Kind.KERNEL, self.timeline.current.queue, call.span)
        gradients = sorted(self.memory.gradients, key=lambda storage: storage.made_at)
        self.hazards.on_host(call.span, [Buffer(one) for one in gradients if one in self.memory.on_host])
        on_gpu = [Buffer(one) for one in gradients if one not in self.memory.on_host]
        self.hazards.submit(work, [*on_gpu, self.memory.backward], [])
        if call.name.startswith(("torch.amp.", "torch.cuda.amp.")):
            self.timeline.block()  # a scaler reads whether the gradients are finite

    def _model(self, call: Call, result: Value) -> None:
        memory = self.memory
        given = call.leaves()
        inputs = [one for one in given if memory.is_tensor(one) or self._is_array(one)]
        if self.timeline.current.switch and not inputs:  # a model's first argument is its input
            inputs = [one for one in given[:1] if isinstance(one, Opaque)]
            memory.tensors.update(buffer.storage for buffer in memory.buffers(inputs, call.span))
        callee = [call.receiver] if isinstance(call.receiver, Opaque) else []
        is_placed = accelerator_among([*callee]).strength > SymbolKind.ARGUMENT
        if call.values() or call.open_keywords:  # with no input, it is no model
            self.operations.use_weights(call.span)
        switch = self.timeline.current.switch
        is_the_blocks_work = (
            call.name == ".__call__" and switch and switch.path == call.span.path
        )  # of the block
        if not inputs and not is_the_blocks_work and (not is_placed or self._is_transform(call)):
            return
        if inputs and all(map(memory.is_host, inputs)):
            self.operations.compute(call.span, inputs, [])
            return
        if isinstance(result, Opaque | External):
            memory.fresh(result, call.span)
        was_moved = any(one.storage in memory.moved for one in memory.buffers([*inputs, *callee], call.span))
        device = symbolic(SymbolKind.CHOSEN, "", call.span) if was_moved else UNKNOWN_DEVICE
        self.operations.compute(call.span, [*inputs, *callee], [], result, heavy=True, device=device)

    def _is_transform(self, call: Call) -> bool:
        """Whether the result replaces the only argument, as when a batch is prepared."""
        given = call.node.arguments if isinstance(call.node, nodes.Call) else []
        name = nodes.path_of(given[0].value) if len(given) == 1 else ""
        statement = statement_at(self.vm, call.span)
        if not isinstance(statement, nodes.Assign) or statement.value is not call.node:
            return False
        return bool(name) and name in map(nodes.path_of, statement.targets)

    def _reads(self, call: Call) -> bool:
        if call.name in listed("calls", "reading") or call.name == ".format":
            return True
        if call.name.startswith("."):
            return call.last_name in ("write", "send", "add_scalar", "add_image", "log", "info", "debug")
        is_collective = call.name.rpartition(".")[0] in listed("distributed", "modules")
        return not (
            is_collective or call.name in listed("calls", "blind") or call.name in listed("views", "wrappers")
        )

    def _read_by_library(self, call: Call) -> None:
        if call.name in ("builtins.list", "builtins.tuple", "builtins.sum", "builtins.sorted"):
            given = call.arguments[:1]  # these look into a container, but not at its members' values
        else:
            given = call.leaves()
        if call.name in listed("calls", "saving") and written_with(self.vm, call.span, ".state_dict"):
            self.hazards.on_host(call.span, [self.memory.weights])
        on_host = [one for one in given if self._is_array(one) or self.memory.is_host(one)]
        if on_host:
            written = [call.keywords.get("out"), call.get(0) if call.name == "numpy.copyto" else None]
            writes = self.memory.buffers([one for one in written if one], call.span)
            self.hazards.on_host(call.span, self.memory.buffers(on_host, call.span), writes)
        others = [one for one in given if one not in on_host and not isinstance(one, Scalar | External)]
        if tensors := [*filter(self.memory.is_tensor, others)]:
            if call.name in ("builtins.print", "builtins.float", "builtins.int", "torch.save"):
                self.operations.read(call.span, tensors)
            elif call.name.startswith(_SHOWING):
                self.timeline.block()

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator == "[]":
            return self._element(operands, result, span)
        memory = self.memory
        if not any(operand.notes or isinstance(operand, Opaque) for operand in operands):
            return result
        if arrays := [*filter(self._is_array, operands)]:
            in_place = operands[0] in arrays and is_in_place(self.vm, span)
            writes = memory.buffers([operands[0]], span) if in_place else []
            self.hazards.on_host(span, memory.buffers(arrays, span), writes)
        elif tensors := [
            one for one in operands if isinstance(one, Opaque) and (operator == "@" or memory.is_tensor(one))
        ]:
            if operator == "f":
                self.operations.read(span, [*tensors])
            elif isinstance(result, Opaque):
                memory.fresh(result, span)
                self.operations.compute(span, [*tensors], [], result, heavy=operator == "@")
        elif isinstance(result, Opaque):
            self._tentative([one for one in operands if isinstance(one, Opaque)], result, span)
        return result

    def _tentative(self, operands: list[Value], result: Opaque, span: Span) -> None:
        """On a side stream, what may be a tensor's operation matters if its result is used as a tensor."""
        if self.timeline.current.switch:
            attach(result, made := Buffer(self.vm.storage(span)))
            work = Work(Kind.KERNEL, self.timeline.current.queue, span)
            self.timeline.enqueue(self.timeline.stamp(work), self.memory.buffers(operands, span), [made])

    def tested(self, value: Value, node: nodes.Node) -> None:
        if isinstance(value, Opaque) and value.notes and self.memory.is_tensor(value):
            if value.likely_tensor or value.tensor or self.memory.is_host(value):
                self.operations.read(self.vm.span(node), [value])
            else:
                self.timeline.block()  # what a model returns may as well be a tuple or `None`

    def _element(self, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        """A number in the subscript of an array may give a copy of one element, or a view of a row."""
        owner, index = operands
        if isinstance(index, Tensor) and index.dtype == "bool" and not self.memory.is_host(index):
            self.operations.read(span, [index])  # the host has to learn how many are selected
        elif self._is_array(index):
            self.hazards.on_host(span, self.memory.buffers([index], span))
        elif self._is_array(owner) and _is_vector(owner) and isinstance(index, Constant | Scalar):
            self.hazards.on_host(span, self.memory.buffers([result], span))
            return Scalar()
        return result

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        if not self._is_array(source):
            return element
        if not _is_vector(source):
            return External("numpy.ndarray()", notes=source.notes)  # its rows are views
        self.hazards.on_host(span, self.memory.buffers([source], span))
        return element

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        buffer = known_buffer(owner)
        if buffer and self._is_array(owner):
            reads = self.memory.buffers([value], span)
            self.hazards.on_host(span, reads, [self.memory.subscript(buffer, key)])
        elif buffer and isinstance(owner, Opaque) and buffer.storage in self.memory.on_host:
            part = attach(Opaque(), self.memory.subscript(buffer, key))
            self.operations.assign(Call(span, []), part, value, [])
        elif isinstance(owner, Opaque) and isinstance(key, Tensor | Slice) and isinstance(value, Tensor):
            self.operations.compute(span, [value], [owner])
        elif isinstance(owner, External) and owner.name.startswith("numpy.") and known_buffer(value):
            self.hazards.on_host(span, self.memory.buffers([value], span))
