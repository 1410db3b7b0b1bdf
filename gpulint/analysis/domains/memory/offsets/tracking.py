"""Follows vectors of integers to the attention kernels that take them as offsets."""

from __future__ import annotations

from gpulint.analysis.domains.memory.attributes import importers_read
from gpulint.analysis.domains.memory.offsets import contents
from gpulint.analysis.domains.memory.offsets.contents import Contents, NotInt32
from gpulint.analysis.domains.memory.offsets.events import BadOffsets, Flaw
from gpulint.analysis.evidence.judge import Judge
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.notes import set_note, without
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    External,
    Fact,
    Instance,
    Opaque,
    Sequence,
    Slice,
    Storage,
    Tensor,
    Value,
    is_none,
    literal,
    noted,
)
from gpulint.knowledge import table
from gpulint.knowledge.torch import Names
from gpulint.source.text import Span

_WIDENING = ("cumsum", "sum", "prod", "cumprod")
_WIDE_FACTORIES = ("arange", "tensor", "full", "zeros", "ones", "linspace")


class Offsets(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._table = table("offsets")
        self._libraries, self._keywords_only = (
            Names.of(self._table[key]) for key in ("libraries", "keywords_only")
        )
        self._changed: set[Span] = set()  # where tensors were made whose values are changed in place later
        self._kept_as: dict[Span, str] = {}  # the attribute that holds a tensor made there
        self._arithmetic: dict[Value, tuple[str, tuple[Value, ...]]] = {}  # how numbers were computed
        self._found: list[tuple[BadOffsets, Storage]] = []

    def operated(self, operation: Operation) -> None:
        call, result, inputs = operation.call, operation.result, operation.inputs
        if operation.written:
            self._store(operation, operation.written)
            return
        if not isinstance(result, Tensor):
            return
        name = call.last_name
        stale = any(tensor.storage.made_at in self._changed for tensor in inputs)
        found: list[Fact | None] = [
            None if stale else self._contents(operation, name),
            _width(operation, name),
        ]
        result.notes += tuple(fact for fact in found if fact and not result.note(type(fact)))

    def _store(self, operation: Operation, target: Tensor) -> None:
        site, stored = target.storage.made_at, contents.contents_of(operation.call.get(2))
        is_lengths = operation.call.name.endswith("__setitem__") and stored and stored.flaw is Flaw.LENGTHS
        if stored and is_lengths and _is_blank(target) and isinstance(operation.call.arguments[1], Slice):
            set_note(target, Contents, Contents(Flaw.LENGTHS, stored.span, is_zero=True))
        else:
            self._changed.add(site)

    def _contents(self, operation: Operation, name: str) -> Contents | None:
        call, inputs = operation.call, operation.inputs
        if operation.kind == "create":
            is_short = name == "arange" and self._stops_short(call)
            return Contents(Flaw.NO_TOTAL, call.span) if is_short else contents.created(name, call)
        if operation.kind == "move":
            return inputs[0].note(Contents)
        if operation.kind == "index":
            return contents.sliced(inputs[0].note(Contents), call.arguments[1], call.span)
        return contents.computed(name, call, inputs) if operation.kind == "compute" else None

    def _stops_short(self, call: Call) -> bool:
        """`arange(0, count * step, step)` leaves out `count * step` itself."""
        step = call.get(2, "step")
        operator, factors = (
            self._arithmetic.get(call.get(1, "end") or call.arguments[0], ("", ()))
            if step and call.arguments
            else ("", ())
        )
        counts = [
            factor
            for factor in factors
            if factor is not step and not (literal(factor) and literal(factor) == literal(step))
        ]
        return operator == "*" and len(counts) == 1 and counts[0] not in self._arithmetic

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator in "+*" and not isinstance(result, Sequence):
            self._arithmetic[result] = operator, operands
        return without(result, Contents) if isinstance(result, External) else result

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if isinstance(value, Tensor) and value.notes and isinstance(owner, Instance):
            self._kept_as[value.storage.made_at] = name

    def escaped(self, call: Call) -> None:
        if not self._is_attention(call):
            given = call.leaves()
            self._changed.update(
                one.storage.made_at for one in given if isinstance(one, Tensor) and _is_blank(one)
            )

    def called(self, call: Call, result: Value) -> Value:
        if self._is_attention(call):
            for value, are_keys in self._offsets(call):
                if isinstance(value, Tensor):
                    self._check(call, value, are_keys)
        elif call.name[:1] == "." and isinstance(call.receiver, Opaque) and call.name != ".append":
            self.escaped(call)  # an extension's function may have the name of a tensor's method
        elif call.name == "builtins.len":
            return noted(result, Contents(Flaw.LENGTHS, call.span))
        elif call.name in ("itertools.accumulate", "numpy.cumsum") and call.arguments:
            given = call.arguments[0]
            lengths = contents.of_data(given, call.span)
            is_lengths = isinstance(given, Opaque) or (lengths and lengths.flaw and not lengths.is_zero)
            if isinstance(given, Sequence) and not given.items.exact and len(given.items.members) == 1:
                is_lengths = literal(given.items.members[0]) != 0
            if call.name == "numpy.cumsum" and "dtype" not in call.keywords:
                result = noted(result, NotInt32(call.span))
            if is_lengths and "initial" not in call.keywords:
                return noted(result, Contents(Flaw.NO_ZERO, call.span))
        return result

    def _is_attention(self, call: Call) -> bool:
        return call.name in self._libraries or call.name in self._keywords_only

    def _offsets(self, call: Call) -> list[tuple[Value | None, bool]]:
        name = call.name.removesuffix(".default").rpartition(".")[2]
        positions = [] if call.name in self._keywords_only else self._table["positions"].get(name, [])
        found = [(call.get(position), index == 1) for index, position in enumerate(positions)]
        if positions or name.endswith("kvcache") or "varlen" in name:
            for side in "query", "key":
                found += [
                    (call.keywords.get(key), side == "key") for key in self._table[f"{side}_keywords"].split()
                ]
        return found

    def _check(self, call: Call, offsets: Tensor, are_keys: bool) -> None:
        known, wide, device = offsets.note(Contents), offsets.note(NotInt32), offsets.device
        bounds = (call.keywords.get(key) for key in self._table["other_key_bounds"].split())
        is_unused = are_keys and not all(map(is_none, bounds))
        flaws: list[tuple[Flaw, Span]] = []
        if known and known.flaw and not is_unused:
            flaws.append((known.flaw, known.span))
        if wide or offsets.dtype not in (None, "int32"):
            flaws.append((Flaw.DTYPE, wide.span if wide else offsets.storage.made_at))
        if device.is_host and device.guards is None and not self.vm.tracker(Judge).default_device_is_set:
            flaws.append((Flaw.HOST, device.origins[0].span if device.origins else offsets.storage.made_at))
        for flaw, origin in flaws:
            event = BadOffsets(flaw, origin, offsets.storage.made_at, call.span, self.vm.via(), are_keys)
            self._found.append((event, offsets.storage))

    def finished(self) -> None:
        reported: set[tuple[Span, Flaw]] = set()
        for event, storage in self._found:
            is_about_values = event.flaw not in (Flaw.DTYPE, Flaw.HOST)
            if (event.call, event.flaw) not in reported and not (
                is_about_values and self._may_change(storage)
            ):
                reported.add((event.call, event.flaw))
                self.vm.facts.add(event)

    def _may_change(self, storage: Storage) -> bool:
        """A buffer that is kept may be filled anywhere, as those of a CUDA graph are."""
        attribute = self._kept_as.get(storage.made_at)
        return storage.made_at in self._changed or bool(attribute and importers_read(self.vm, attribute))


def _is_blank(tensor: Tensor) -> bool:
    return contents.flaw_of(tensor) is Flaw.CONSTANT


def _width(operation: Operation, name: str) -> NotInt32 | None:
    """Sums and most factories give int64 or floats unless told otherwise, whatever they are given."""
    call, result = operation.call, operation.result
    if "dtype" in call.keywords or call.open_keywords or getattr(result, "dtype", None) == "int32":
        return None
    if operation.kind == "create":
        data = call.get(0)
        if isinstance(data, External) and name in ("tensor", "as_tensor", "from_numpy"):
            return data.note(NotInt32)
        is_plain = name != "tensor" or isinstance(data, Sequence)
        return NotInt32(call.span) if name in _WIDE_FACTORIES and is_plain else None
    is_inherited = any(one.note(NotInt32) for one in operation.inputs)
    if name in _WIDENING or (getattr(result, "dtype", None) == "int64" and not is_inherited):
        return NotInt32(call.span)
    if operation.kind == "move" and (
        operation.target is None or len(call.arguments) > 2 or name == "type_as"
    ):
        return None
    if operation.kind == "move" and isinstance(call.get(1), Tensor):
        return None
    promotes = operation.row is not None and operation.row.mixing != "first" and "gather" not in name
    inputs = (
        operation.inputs
        if promotes and not name.startswith(("index_", "scatter", "where"))
        else operation.inputs[:1]
    )
    return next((wide for one in inputs if one.rank != 0 and (wide := one.note(NotInt32))), None)
