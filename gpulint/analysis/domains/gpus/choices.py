"""Which GPU each choice of a device names, and whether the current device has been set."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum
from functools import cache, cached_property

from gpulint.analysis.domains.ranks.identity import rank_in
from gpulint.analysis.domains.ranks.notes import PerRank
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import classes
from gpulint.analysis.model.devices import Device, Guard
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    DeviceValue,
    External,
    Fact,
    Function,
    Instance,
    Opaque,
    Scalar,
    Tensor,
    Value,
    literal,
)
from gpulint.analysis.torch import modules
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_SELECTED = "selected"


class Kind(Enum):
    CURRENT = "the current GPU"
    FIXED = "a fixed GPU"
    RANK = "the rank's GPU"
    INDEXED = "a GPU that is chosen by index"


@frozen
class Gpu:
    kind: Kind
    span: Span  # where it is named
    guards: frozenset[Guard]
    index: int = 0  # when it is fixed; the current one starts as 0
    rank: PerRank | None = None
    is_resolved: bool = (
        False  # the current GPU as it was before any was set, which a later choice does not move
    )

    @property
    def name(self) -> str:
        return f"GPU {self.index}" if self.kind is Kind.FIXED else self.kind.value


@frozen
class _Selected(Fact):
    gpu: Gpu | None  # `None` if it is not known which

    def joined(self, other: _Selected | None) -> _Selected:
        return self if self == other else _Selected(None)


class Choices(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        # A device keeps the very span of the call that chose it, which is new each time that the call runs.
        self._named: dict[int, Gpu | None] = {}
        self._spans: list[Span] = []
        self._guarded: list[Gpu | None] = []

    def gpu_of(self, value: Value | None) -> Gpu | None:
        """`None` too if it was chosen on a path that need not be the present one."""
        span = _chosen_at(device_in(value))
        gpu = self._named.get(id(span)) if span else None
        return gpu if gpu and gpu.guards <= self.vm.guards else None

    def named_by(self, argument: Value | None, span: Span) -> Gpu | None:
        """The GPU that an argument which must be a device stands for."""
        if isinstance(argument, DeviceValue | Tensor):
            return self.gpu_of(argument)
        guards, value = self.vm.guards, literal(argument)
        if rank := rank_in(argument):
            return Gpu(Kind.RANK, span, guards, rank=rank)
        if value == "cuda":
            return Gpu(Kind.CURRENT, span, guards)
        index = value.removeprefix("cuda:") if isinstance(value, str) and value[:5] == "cuda:" else value
        if str(index).isdigit() and (index is not value or isinstance(value, int)):
            return Gpu(Kind.FIXED, span, guards, int(str(index)))
        is_indexed = isinstance(argument, Scalar) and argument.pattern == "cuda:{}"
        return Gpu(Kind.INDEXED, span, guards) if is_indexed else None

    @property
    def is_selected(self) -> bool:
        """Whether something on the present path may have changed the current device."""
        return _SELECTED in self.cells or bool(self._guarded)

    @property
    def selected(self) -> Gpu | None:
        """The current device, if it has been set and is known."""
        return self._guarded[-1] if self._guarded else getattr(self.cells.get(_SELECTED), "gpu", None)

    @contextmanager
    def in_a_new_thread(self) -> Iterator[None]:
        guarded, self._guarded = self._guarded, []
        self.remember(_SELECTED, None)
        yield
        self._guarded = guarded

    @cached_property
    def is_never_selected(self) -> bool:
        """Whether nothing that the file may be run with changes it."""
        return not self.vm.index.may_run_beside(self.vm.facts.path, table("ranks")["gpus"]["choosers"])

    def operated(self, operation: Operation) -> None:
        if operation.kind in ("move", "create"):
            self._register(operation.call, operation.result)

    def called(self, call: Call, result: Value) -> Value:
        if is_selection(call):
            self.remember(_SELECTED, _Selected(self.named_by(call.get(0, "device"), call.span)))
        elif _may_choose(call.name):
            self.remember(_SELECTED, _Selected(None))
        self._register(call, result)
        return result

    def _register(self, call: Call, result: Value) -> None:
        if _chosen_at(device_in(result)) is call.span and id(call.span) not in self._named:
            self._spans.append(call.span)
            gpu = self._chosen_by(call)
            if gpu and gpu.kind is Kind.CURRENT and not gpu.is_resolved and call.name != "torch.device":
                gpu = self.selected if self.is_selected else replace(gpu, is_resolved=True)
            self._named[id(call.span)] = gpu

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        """The core does not run a property `device`; here it may show which GPU is meant."""
        cls = owner.of if name == "device" and isinstance(owner, Instance) and not owner.is_module else None
        getter = cls and self.gpu_of(result) is None and classes.member_of(self.vm, cls, name)
        if isinstance(getter, Function) and "builtins.property" in decorators_of(self.vm, getter):
            found = self.vm.call(getter, Call(span, [owner], node=nodes.Node(span.start, span.end)))
            return found if isinstance(found, DeviceValue) and self.gpu_of(found) else result
        return result

    def _chosen_by(self, call: Call) -> Gpu | None:
        given = call.arguments[1:] if call.name.startswith(knowledge.METHOD) else call.arguments
        first, last = (
            call.keywords.get("device") or (given[0] if given else None),
            call.name.rpartition(".")[2],
        )
        if call.open_keywords or call.spread:
            return None
        if last in ("cuda", "current_device"):
            return self._by_index(first, call.span) if first else Gpu(Kind.CURRENT, call.span, self.vm.guards)
        if call.name == "torch.device" and (index := call.get(1, "index")):
            return self._by_index(index, call.span) if literal(first) == "cuda" else None
        is_placing = last in ("to", "device") or "device" in call.keywords
        return self.named_by(first, call.span) if is_placing else None

    def _by_index(self, index: Value, span: Span) -> Gpu | None:
        is_option = isinstance(index, External) and ".parse_args()." in index.name
        is_option |= isinstance(index, Scalar) and index.kind == "number"
        return self.named_by(index, span) or (Gpu(Kind.INDEXED, span, self.vm.guards) if is_option else None)

    def context_entered(self, manager: Value, span: Span) -> bool:
        guards = isinstance(manager, External) and manager.name in knowledge.names("ranks", "gpus", "guards")
        if guards and isinstance(manager, External):
            made = manager.made_by
            self._guarded.append(self.named_by(made.get(0, "device"), made.span) if made else None)
        return guards

    def context_left(self, manager: Value, span: Span) -> None:
        self._guarded.pop()


@cache
def _may_choose(name: str) -> bool:
    return knowledge.names("ranks", "gpus", "choosers").meets([name, "." + name.rpartition(".")[2]])


def is_selection(call: Call) -> bool:
    return call.name in knowledge.names("ranks", "gpus", "selectors")


def device_in(value: Value | None) -> Device | None:
    if isinstance(value, Instance):
        return modules.device_of(value)
    return value.device if isinstance(value, Tensor | Opaque | DeviceValue) else None


def _chosen_at(device: Device | None) -> Span | None:
    if device is None:
        return None
    return device.symbol.span if device.symbol else device.chosen_at
