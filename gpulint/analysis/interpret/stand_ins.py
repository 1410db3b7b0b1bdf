"""A call's arguments as a key, stand-ins made from that key, and the way back from those to real values."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, DeviceKind, DeviceSymbol
from gpulint.analysis.model.store import Store
from gpulint.analysis.model.values import (
    ELLIPSIS,
    UNKNOWN,
    Constant,
    DeviceValue,
    DType,
    Items,
    Opaque,
    Scalar,
    Sequence,
    Storage,
    Tensor,
    Value,
    sequence,
)
from gpulint.source.python import nodes
from gpulint.source.text import Span

_LONGEST = 8  # sequence in a key
_TENSOR_FIELDS = ("rank", "dtype", "registered", "optional", "guessed")
_OPAQUE_FIELDS = ("likely_tensor", "likely_number", "is_guess", "has_dtype")


class NotPlainError(Exception):
    """A value, or a run, has something in it that a summary cannot hold."""


class Abstraction:
    """Lists the tensors, unknown values and devices of a call, in the order in which its key has them."""

    def __init__(self) -> None:
        self.values: list[Tensor | Opaque] = []
        self.devices: list[Device] = []

    def key(self, value: Value) -> Hashable:
        if value.notes:
            raise NotPlainError
        if isinstance(value, Constant):
            return Constant, value.value, repr(value.value)
        if value is UNKNOWN or value is ELLIPSIS:
            return (value,)
        if isinstance(value, Scalar):
            return Scalar, value.kind, value.pattern
        if isinstance(value, Tensor | Opaque):
            return self._placed(value)
        if isinstance(value, DeviceValue):
            return DeviceValue, self._device(value.device)
        if isinstance(value, DType):
            return DType, value.name, value.of_accelerated
        if isinstance(value, Sequence) and len(value.cells) == 1 and len(value.items.members) <= _LONGEST:
            return Sequence, value.kind, value.items.exact, *map(self.key, value.items.members)
        raise NotPlainError

    def _placed(self, value: Tensor | Opaque) -> Hashable:
        if value in self.values:
            return int, self.values.index(value)
        self.values.append(value)
        device = self._device(value.device)
        if isinstance(value, Tensor):
            return Tensor, device, *(getattr(value, name) for name in _TENSOR_FIELDS)
        # Members that were merely read are made again when they are next asked for.
        if not all(
            isinstance(one, Opaque | DeviceValue) and not one.device.is_host for one in value.members.values()
        ):
            raise NotPlainError
        views = (one and self.key(one) for one in (value.tensor, value.members.get(DeviceValue)))
        return Opaque, device, *views, *(getattr(value, name) for name in _OPAQUE_FIELDS)

    def _device(self, device: Device) -> Hashable:
        if device.is_host:
            raise NotPlainError
        if device.where is DeviceKind.UNKNOWN:
            return None
        index = next((at for at, one in enumerate(self.devices) if one is device), len(self.devices))
        self.devices[index : index + 1] = [device]
        symbol = device.symbol
        return index, symbol and (symbol.kind, bool(symbol.name), bool(symbol.function), symbol.is_kept)


class StandIns(Abstraction):
    def __init__(self, function: nodes.Function, span: Span) -> None:
        super().__init__()
        self._function, self._span = function, span
        self._cells: set[int] = set()

    def make(self, key: Any) -> Any:
        kind, *parts = key
        if kind is int:
            return self.values[parts[0]]
        if kind is Tensor:
            self.values.append(Tensor(self._make_device(parts[0]), Storage(self._span, 0), *parts[1:]))
            return self.values[-1]
        if kind is Opaque:
            self.values.append(
                value := Opaque(
                    self._make_device(parts[0]), **dict(zip(_OPAQUE_FIELDS, parts[3:], strict=True))
                )
            )
            value.tensor = parts[1] and self.make(parts[1])
            value.members.update({DeviceValue: self.make(parts[2])} if parts[2] else {})
            self._cells.add(id(value.members))
            return value
        if kind is Sequence:
            made = sequence(parts[0], map(self.make, parts[2:]), parts[1])
            self._cells.add(id(made.cells))
            return made
        if kind is DeviceValue:
            return DeviceValue(self._make_device(parts[0]))
        return Constant(parts[0]) if kind is Constant else kind(*parts) if parts else kind

    def were_changed(self, store: Store) -> bool:
        return any(cells in self._cells for cells, _ in store.before(0))

    def _make_device(self, key: Any) -> Device:
        if key is None:
            return UNKNOWN_DEVICE
        index, symbol = int(key[0]), key[1]
        if index == len(self.devices) and symbol:
            kind, is_named, is_parameter, is_kept = symbol
            made = DeviceSymbol(
                kind, "?" * is_named, self._span, self._function if is_parameter else None, is_kept
            )
            self.devices.append(Device(DeviceKind.SYMBOLIC, made))
        elif index == len(self.devices):
            self.devices.append(Device(DeviceKind.GPU, chosen_at=self._span))
        return self.devices[index]


class Substitution:
    """Copies what a summary holds, with a real call's values in place of the stand-ins."""

    def __init__(self, stand_ins: Abstraction, actual: Abstraction, step: int) -> None:
        self._step = step
        self._pairs = list(zip(stand_ins.values, actual.values, strict=True))
        devices = list(zip(stand_ins.devices, actual.devices, strict=True))
        self.symbols = {one.symbol: real.symbol for one, real in devices if one.symbol and real.symbol}
        self._copies: dict[int, Any] = {id(one): real for one, real in (*self._pairs, *devices)}
        for one, real in self._pairs:
            if isinstance(one, Tensor) and isinstance(real, Tensor):
                self._copies[id(one.storage)] = real.storage

    def update_arguments(self) -> None:
        """A call shows which of its arguments are tensors or devices."""
        for one, real in self._pairs:
            if isinstance(one, Tensor) and isinstance(real, Tensor):
                real.rank, real.guessed = one.rank, one.guessed
            elif isinstance(one, Opaque) and isinstance(real, Opaque):
                real.tensor, real.has_dtype = one.tensor and self.value(one.tensor), one.has_dtype
                if DeviceValue in one.members:
                    real.members.setdefault(DeviceValue, self.value(one.members[DeviceValue]))

    def value(self, value: Value) -> Any:
        if id(value) not in self._copies:
            self._copies[id(value)] = self._copy(value)
        return self._copies[id(value)]

    def _copy(self, value: Value) -> Value:
        if isinstance(value, Tensor):
            born = value.storage.born and self._step
            storage = self._copies.setdefault(id(value.storage), Storage(value.storage.made_at, born))
            return Tensor(
                self._device(value.device), storage, *(getattr(value, name) for name in _TENSOR_FIELDS)
            )
        if isinstance(value, Opaque):
            fields = {name: getattr(value, name) for name in _OPAQUE_FIELDS}
            return Opaque(
                self._device(value.device), tensor=value.tensor and self.value(value.tensor), **fields
            )
        if isinstance(value, Sequence) and len(value.cells) == 1:
            items = Items(tuple(map(self.value, value.items.members)), value.items.exact)
            return Sequence(value.kind, {"items": items}, self._step)
        if isinstance(value, DeviceValue):
            return DeviceValue(self._device(value.device))
        if isinstance(value, DType):
            return DType(value.name, value.of_accelerated)
        if isinstance(value, Constant):
            return Constant(value.value)
        if value is UNKNOWN or isinstance(value, Scalar):
            return value
        raise NotPlainError

    def _device(self, device: Device) -> Device:
        if device.is_host:
            raise NotPlainError
        if id(device) not in self._copies:
            self._copies[id(device)] = (
                replace(device, symbol=replace(device.symbol)) if device.symbol else device
            )
        copied: Device = self._copies[id(device)]
        return copied
