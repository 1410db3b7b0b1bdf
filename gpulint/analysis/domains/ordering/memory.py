"""Follows which memory each value stands for, and what is known of that memory."""

from __future__ import annotations

from collections.abc import Hashable
from copy import copy
from dataclasses import replace
from typing import cast

from gpulint.analysis.domains.ordering.base import listed
from gpulint.analysis.domains.ordering.buffers import (
    PREFIX,
    WHOLE,
    Buffer,
    Each,
    attach,
    known_buffer,
    storages_held,
)
from gpulint.analysis.domains.ordering.syntax import shown_on_host
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.notes import without
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.store import Cells
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    ELLIPSIS,
    OTHER_KEYS,
    Call,
    Constant,
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Opaque,
    Scalar,
    Sequence,
    Slice,
    Storage,
    Tensor,
    Value,
    is_none,
    leaves,
    literal,
    noted,
    sequence,
)
from gpulint.analysis.torch.indexing import parts_of
from gpulint.analysis.torch.parameters import LISTING_METHODS
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import METHOD
from gpulint.source.python import nodes
from gpulint.source.text import Span

_FOREVER = 1 << 62


class _OnHost(Fact):
    """A test on this path has shown that a storage is the host's."""

    def joined(self, other: _OnHost | None) -> _OnHost | None:
        return other and self


class Memory(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.pinned: set[Storage] = set()
        self.on_host: set[Storage] = set()  # beside tensors whose device says so
        self.tensors: set[Storage] = set()  # of values of unknown type that GPU work has made or used
        self.given: dict[Storage, Span] = {}  # the arguments of an entry, and its parameters
        self.gradients: set[Storage] = set()
        self.moved: set[Storage] = set()  # by a `to` whose argument is most likely a device
        self.weights = Buffer(Storage(Span("", 0, 0), 0))  # any that a model has been given through `.data`
        self.backward = Buffer(Storage(Span("", 0, 0), 0))  # all the gradients that `backward` writes
        self.ambiguous = {self.weights.storage}  # each may stand for another member of its container
        self.models: dict[Storage, Buffer] = {}  # for a listed parameter, all those of its model
        self._parameters: dict[Value, Buffer] = {}
        self._stored_under: dict[Storage, Hashable] = {}
        self.rebound_at: dict[Storage, int] = {}  # the step from which it stands for another object's memory
        self._attributes: dict[tuple[Storage, str], Storage] = {}
        self._expressions: dict[Value, Hashable] = {}
        self._pinned_attributes: dict[tuple[Value, str], Buffer] = {}
        self._picked_by: dict[Value, Hashable] = {}
        self._last_binding: tuple[Cells, str, Value | None, int] = ({}, "", None, 0)

    def needs_repeats(self) -> bool:
        return bool(self.pinned)

    def buffer(self, value: Value, span: Span) -> Buffer | None:
        """The memory of anything that may be a tensor."""
        buffer = known_buffer(value)
        if buffer is None and isinstance(value, Opaque):
            attach(value, buffer := Buffer(Storage(span, 0)))
        return buffer

    def buffers(self, values: list[Value], span: Span) -> list[Buffer]:
        return [buffer for value in values for leaf in leaves(value) if (buffer := self.buffer(leaf, span))]

    def fresh(self, value: Value, span: Span) -> Buffer:
        """Gives a result that is not known to be a tensor memory of its own."""
        attach(value, buffer := Buffer(self.vm.storage(span)))
        self.tensors.add(buffer.storage)
        return buffer

    def is_host(self, value: Value) -> bool:
        if isinstance(value, Tensor | Opaque) and value.device.is_host:
            return True
        buffer = known_buffer(value) if self.on_host or self.cells else None
        return buffer is not None and (
            buffer.storage in self.on_host or (_OnHost, buffer.storage) in self.cells
        )

    def assumed(self, test: nodes.Expression, outcome: bool) -> None:
        for name in shown_on_host(test, outcome):
            value = self.vm.frame.scope.cells.get(name)
            if value and (buffer := self.buffer(value, self.vm.span(test))):
                self.remember((_OnHost, buffer.storage), _OnHost())

    def is_tensor(self, value: Value) -> bool:
        if isinstance(value, Tensor) or (isinstance(value, Opaque) and (value.likely_tensor or value.tensor)):
            return True
        buffer = value.note(Buffer)
        return buffer is not None and (buffer.storage in self.tensors or buffer.storage in self.on_host)

    def is_computed(self, value: Value) -> bool:
        """Whether it is a tensor, or came from an operation that may have been a tensor's."""
        buffer = value.note(Buffer)
        return self.is_tensor(value) or (buffer is not None and buffer.storage.born > 0)

    def pin(self, storage: Storage) -> None:
        self.pinned.add(storage)
        self.on_host.add(storage)

    def subscript(self, buffer: Buffer, index: Value) -> Buffer:
        return buffer.part(*map(self._key, parts_of(index)))

    def _key(self, index: Value) -> Hashable:
        """Equal for two indices only if they are known to be equal."""
        if isinstance(index, Slice):
            lower, upper, step = index.bounds
            if is_none(step) and (is_none(lower) or literal(lower) == 0):
                return WHOLE if is_none(upper) else PREFIX
            return Slice, *map(self._key, index.bounds)
        if index is ELLIPSIS or is_none(index):
            return WHOLE
        return index.value if isinstance(index, Constant) else self._expressions.get(index, index)

    def function_entered(self, function: Function, call: Call) -> None:
        if call.node is None and self.vm.frame.depth == 1:
            for parameter in function.node.parameters:
                span = self.vm.span(parameter)
                for buffer in self.buffers([self.vm.frame.scope.cells[parameter.name]], span):
                    self.given[buffer.storage] = span

    def operated(self, operation: Operation) -> None:
        call, result = operation.call, operation.result
        if operation.kind == "index" and isinstance(result, Tensor):
            if result.storage is operation.inputs[0].storage and (
                buffer := known_buffer(operation.inputs[0])
            ):
                attach(result, self.subscript(buffer, call.arguments[1]))
        elif operation.row and operation.row.view and operation.inputs and not operation.written:
            for view in leaves(result):
                self._view(operation.inputs[0], call.last_name, view, call)
        elif isinstance(result, Tensor) and _pins(call):
            self.pin(result.storage)

    def _view(self, source: Value, name: str, result: Value, call: Call) -> None:
        buffer = self.buffer(source, call.span)
        if buffer is None:
            return
        if buffer.reordered and name in listed("views", "compacting"):
            self.fresh(result, call.span)
        elif name in listed("views", "parts"):
            attach(result, buffer.part((name, *map(self._key, call.arguments[-2:]))))
        elif name in listed("views", "reordering"):
            attach(result, replace(buffer, reordered=True))
        elif isinstance(result, Tensor) and buffer == Buffer(result.storage):
            return
        else:
            attach(result, buffer)

    def called(self, call: Call, result: Value) -> Value:
        receiver, name = call.receiver, call.last_name
        if name in ("numpy", "data_ptr") and receiver and (buffer := self.buffer(receiver, call.span)):
            self.tensors.add(buffer.storage)
            return noted(result, buffer)
        if name in LISTING_METHODS and isinstance(receiver, Instance):
            whole = self._parameters.setdefault(receiver, Buffer(Storage(call.span, 0)))
            self.models.update(dict.fromkeys(storages_held([result]), whole))
        if call.name in listed("views", "wrappers") or call.name == "builtins.int":
            return self._wrapped(call, result)
        if (
            isinstance(receiver, External)
            and name in listed("views", "arrays")
            and (viewed := receiver.note(Buffer))
        ):
            return noted(result, viewed)
        if isinstance(receiver, Opaque) and isinstance(result, Opaque) and call.name == f".{name}":
            self._method_of_unknown(receiver, name, result, call)
        elif isinstance(receiver, Mapping) and name in ("get", "pop") and call.arguments:
            return self._picked(receiver, call.arguments[0], result, call.span)
        elif isinstance(receiver, Sequence) and name in ("pop", "popleft"):
            self.ambiguous |= storages_held([result])
            return self._member(result, Scalar())
        return result

    def _wrapped(self, call: Call, result: Value) -> Value:
        source = call.keywords.get("memptr") or next(filter(known_buffer, call.values()), None)
        if source is None or isinstance(source, Sequence):
            return result
        converts = "dtype" in call.keywords and call.name != "cupy.ndarray"
        uploads = self.is_host(source) and (call.name.startswith("cupy.") or "device" in call.keywords)
        if converts or uploads or (call.name == "builtins.int" and not isinstance(source, Scalar)):
            return result
        buffer = known_buffer(source)
        if buffer and self.is_tensor(source):
            self.tensors.add(buffer.storage)
        return noted(result, buffer) if buffer else result

    def _method_of_unknown(self, receiver: Opaque, name: str, result: Opaque, call: Call) -> None:
        row = knowledge.operations().get(METHOD + name)
        if name in ("values", "items", "get") or (row and row.view):
            self._view(receiver, name, result, call)
        elif name == "pin_memory":
            self.pin(self.fresh(result, call.span).storage)
        else:
            without(result, Buffer)

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if isinstance(owner, Instance):
            # The interpreter forgets a host tensor that a method assigns into; it is still the same memory.
            if isinstance(result, Opaque) and (buffer := self._pinned_attributes.get((owner, name))):
                attach(result, known_buffer(result) or buffer)
        elif isinstance(owner, External):
            if result.notes is owner.notes and owner.notes and name not in listed("views", "arrays"):
                without(result, Buffer)
        elif isinstance(result, Tensor | Opaque) and isinstance(owner, Tensor | Opaque):
            is_own = isinstance(owner, Tensor) or (isinstance(result, Opaque) and result.owner is not None)
            if is_own and (buffer := self.buffer(owner, span) if name == "grad" else known_buffer(owner)):
                attach(result, self._attribute(buffer, name, span))
        return result

    def _attribute(self, owner: Buffer, name: str, span: Span) -> Buffer:
        if name == "data" and (assigned := self.cells.get(owner.storage)):
            return cast(Buffer, assigned)
        if name == "data" or name in listed("views", "reordering"):
            return replace(owner, reordered=name != "data")
        describes = name in ("shape", "ndim", "layout", "nbytes", "itemsize") or name.startswith(
            ("is_", "requires_")
        )
        if owner.storage.born and name != "grad" and not describes:
            return owner.part(name)  # of what a model has returned
        storage = self._attributes.setdefault((owner.storage, name), Storage(span, 0))
        if name == "grad":
            self.gradients.add(storage)
            self.tensors.add(storage)
            if owner.storage in self.given:
                self.given[storage] = self.given[owner.storage]
        return Buffer(storage, owner.region)

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if name == "grad" and (given := known_buffer(value)) and (buffer := self.buffer(owner, span)):
            self.gradients.add(given.storage)
            if given.storage in self.pinned:
                self.pin(self._attribute(buffer, name, span).storage)
        if name == "data" and isinstance(owner, Tensor):
            self.remember(owner.storage, known_buffer(value))
        if not isinstance(owner, Instance) or not isinstance(value, Tensor):
            return
        if value.storage in self.pinned:
            before = self._pinned_attributes.get((owner, name))
            is_lazy = any(self.vm.uses(test, f'.{name} "{name}') for test, _ in self.vm.tests_passed())
            if before and is_lazy and before.storage.made_at == value.storage.made_at:
                attach(value, before)  # made on first use, and kept
            else:
                self._pinned_attributes[owner, name] = known_buffer(value) or Buffer(value.storage)
        self._tell_apart(owner.attributes, name, value, steps_between=1)

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if isinstance(owner, Sequence | Mapping):
            self._stored_under.update(dict.fromkeys(storages_held([value]), self._key(key)))

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        if isinstance(new, Tensor):
            self._tell_apart(self.vm.frame.scope.cells, name, new, steps_between=0)
        elif isinstance(new, Opaque) and (buffer := new.note(Buffer)) and buffer.holder is not new.members:
            attach(new, buffer.part(name))  # unpacked from a value whose note it has inherited

    def _tell_apart(self, cells: Cells, name: str, value: Tensor, steps_between: int) -> None:
        """Unpacking a sequence of unknown length gives each target the same value, for different memory."""
        last_cells, last, last_value, steps = self._last_binding
        self._last_binding = cells, name, value, self.vm.steps
        if last_cells is cells and last_value is value and self.vm.steps - steps == steps_between:
            buffer = known_buffer(value) or Buffer(value.storage)
            for target in last, name:
                self.vm.store.write(cells, target, noted(value, buffer.part(target)))

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator == "[]":
            return self._picked(operands[0], operands[1], result, span)
        if isinstance(result, Scalar | Opaque) and operator != "f":
            self._expressions[result] = (operator, *map(self._key, operands))
        return result

    def _picked(self, owner: Value, index: Value, result: Value, span: Span) -> Value:
        if isinstance(owner, Opaque) and isinstance(result, Opaque):
            inherited = result.note(Buffer) in (None, owner.note(Buffer)) or not isinstance(index, Constant)
            if inherited and (buffer := self.buffer(owner, span)):
                item = result if isinstance(index, Constant) else _another(result)
                return attach(item, self.subscript(buffer, index))
        elif isinstance(owner, External) and (buffer := owner.note(Buffer)):
            return noted(result, self.subscript(buffer, index))
        elif isinstance(owner, Sequence | Mapping) and not isinstance(index, Slice):
            if isinstance(index, Constant) and (isinstance(owner, Mapping) or owner.items.exact):
                return result
            if known_buffer(result) is None and isinstance(owner, Mapping):
                kept = owner.cells.get(
                    OTHER_KEYS
                )  # the interpreter gives up on one whose device it does not know
                result = kept if isinstance(kept, Tensor) and not kept.device.is_host else result
            return self._member(result, self._key(index))
        return result

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        loop = self.vm.loops[-1] if self.vm.loops else None
        node = loop.node if loop else None
        sources = [one.source for one in node.clauses] if isinstance(node, nodes.Comprehension) else []
        sources += [node.source] if isinstance(node, nodes.For) else []
        turn = loop.passes if loop and any(one.start == span.start for one in sources) else 0
        if isinstance(element, Scalar):
            return copy(element) if turn > 1 else element
        if isinstance(source, Opaque) and isinstance(element, Opaque):
            buffer = self.buffer(source, span) or Buffer(Storage(span, 0))
            item = element if turn == 1 else _another(element)
            return attach(item, buffer.part(Each(turn) if turn else item))
        if isinstance(source, Sequence) and turn and "columns" not in source.cells:
            return self._member(element, Each(turn))
        return element

    def _member(self, member: Value, key: Hashable) -> Value:
        """One value stands for all members of a container; the key tells them apart."""
        if isinstance(member, Sequence) and member.kind == "tuple" and member.items.exact:
            return sequence("tuple", [self._member(one, key) for one in member.items.members])
        if isinstance(member, Instance | Mapping) and not (isinstance(member, Instance) and member.is_module):
            is_confused = not isinstance(key, Each) and self._picked_by.setdefault(member, key) != key
            if is_confused or key == Each(2):
                since = _FOREVER if is_confused else self.vm.steps
                self.rebound_at.update(dict.fromkeys(storages_held([member]), since))
        elif not isinstance(member, Scalar) and (buffer := known_buffer(member)):
            stored_under = self._stored_under.get(buffer.storage, key)
            if stored_under != key and not isinstance(key, Each):
                self.ambiguous.add(buffer.storage)
                return member
            return attach(copy(member), buffer.part(key)) if isinstance(member, Tensor | External) else member
        return member


def _pins(call: Call) -> bool:
    flag = call.keywords.get("pin_memory")
    return call.name == METHOD + "pin_memory" or not (is_none(flag) or literal(flag) is False)


def _another(item: Opaque) -> Opaque:
    return Opaque(item.device, item.likely_tensor, notes=item.notes)
