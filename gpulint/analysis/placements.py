"""Says where each tensor and module of a file lives, and where data crosses to the host. For editors only."""

from __future__ import annotations

from typing import NamedTuple

from gpulint.analysis.evidence import costs, judge
from gpulint.analysis.facts import Facts
from gpulint.analysis.interpret import entries
from gpulint.analysis.interpret.interpreter import Interpreter
from gpulint.analysis.model.devices import Device, OriginKind, SymbolKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    External,
    Function,
    Instance,
    Opaque,
    Storage,
    Tensor,
    Value,
    leaves,
)
from gpulint.analysis.torch import modules
from gpulint.source.project import Project
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered
from gpulint.source.text import Span
from gpulint.target import Target

_STREAM_CONTEXTS = ("torch.cuda.stream()", "torch.cuda.StreamContext()")
_STREAMS = ("torch.cuda.Stream()", "torch.Stream()")


class Property(NamedTuple):
    name: str  # "device", "dtype" or "stream"
    value: str
    decided_at: Span | None = None


class Described(NamedTuple):
    """An event: one of the things that a name may stand for."""

    span: Span
    kind: str  # "tensor" or "module"
    properties: tuple[Property, ...]
    is_result: bool  # of calling what the name stands for


class Hint(NamedTuple):
    """An event: an operation that involves both the host and a GPU."""

    span: Span
    label: str


class Placements(Tracker):
    """It keeps what it knows beside the values: a note on one would change which calls are followed."""

    allows_summaries = True

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._typed_at: dict[tuple[Storage, str | None], Span] = {}
        self._made_on: dict[Storage, Property] = {}
        self._streams: list[Property] = []

    def context_entered(self, manager: Value, span: Span) -> bool:
        if not isinstance(manager, External) or manager.name not in (*_STREAM_CONTEXTS, *_STREAMS):
            return False
        node = manager.made_by.node if manager.made_by and manager.name in _STREAM_CONTEXTS else None
        given = node.arguments[0].value if isinstance(node, nodes.Call) and node.arguments else None
        self._streams.append(
            Property("stream", f"`{self.vm.spelling(given)}`" if given else "a side stream", span)
        )
        return True

    def context_left(self, manager: Value, span: Span) -> None:
        self._streams.pop()

    def operated(self, operation: Operation) -> None:
        span = operation.call.span
        for made in (one for one in leaves(operation.result) if isinstance(one, Tensor)):
            alike = (self._typed_at.get((one.storage, made.dtype)) for one in operation.inputs)
            self._typed_at.setdefault((made.storage, made.dtype), next(filter(None, alike), span))
            is_view = not operation.written and any(one.storage is made.storage for one in operation.inputs)
            if self._streams and not made.device.is_host and not is_view:
                self._made_on[made.storage] = self._streams[-1]
            elif not is_view:
                self._made_on.pop(made.storage, None)
        if span.path == self.vm.facts.path and (label := self._label(operation)):
            self.vm.facts.add(Hint(span, label))

    def function_entered(self, function: Function, call: Call) -> None:
        for parameter in function.node.parameters:
            self.describe(self.vm.span(parameter), self.vm.frame.scope.cells[parameter.name])

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        if new:
            self.describe(span, new)

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        self.describe(span, value)

    def describe(self, span: Span, value: Value, is_result: bool = False) -> None:
        if span.path != self.vm.facts.path:
            return
        value = value.tensor if isinstance(value, Opaque) and value.tensor else value
        if isinstance(value, Instance) and value.is_module:
            dtype = modules.dtype_of(value)
            kind, known = "module", [_device(modules.device_of(value)), dtype and Property("dtype", dtype)]
        elif isinstance(value, Tensor):
            typed_at = self._typed_at.get((value.storage, value.dtype), value.storage.made_at)
            typed = value.dtype and Property("dtype", value.dtype, typed_at)
            kind, known = "tensor", [_device(value.device), typed, self._made_on.get(value.storage)]
        elif isinstance(value, Opaque) and (value.likely_tensor or value.has_dtype or value.device.is_given):
            kind, known = "tensor" if value.likely_tensor else "tensor or module", [_device(value.device)]
        else:
            return
        self.vm.facts.add(Described(span, kind, tuple(one for one in known if one), is_result))

    def _label(self, operation: Operation) -> str:
        frame, result, target = self.vm.frame, operation.result, operation.target
        if operation.kind == "create" and isinstance(result, Tensor) and result.device.is_host:
            is_meant = any(one.made is OriginKind.ON_PURPOSE for one in result.device.origins)
            return "CPU" if frame.in_step and not (frame.in_loader or is_meant or result.rank == 0) else ""
        if not operation.inputs:
            return ""
        source = operation.inputs[0].device
        if source.is_host:
            return "CPU → GPU" if target and _is_likely_gpu(target) else ""
        if not _is_likely_gpu(source) or not costs.waits(operation):
            return ""
        if target and target.is_host:
            return "GPU → CPU" if "non_blocking" in operation.call.keywords else "GPU → CPU, waits"
        return "waits"


def _is_likely_gpu(device: Device) -> bool:
    return device.strength > SymbolKind.ARGUMENT


def _device(device: Device) -> Property:
    if device.is_host:
        where = "CPU" if device.guards is None else "CPU, on some paths"
        return Property("device", where, device.origins[0].span if device.origins else None)
    if symbol := device.symbol:
        if symbol.kind is SymbolKind.MODULE:
            return Property("device", f"that of the module `{symbol.name}`", symbol.span)
        where = f"that of `{symbol.name}`" if symbol.name else "one that is chosen at run time"
        return Property("device", where, symbol.span)
    return Property("device", "GPU" if device.is_accelerator else "unknown", device.chosen_at)


class _Observer(Interpreter):
    """No hook sees every expression, as an ordinary run would pay for it."""

    def evaluate(self, node: nodes.Expression) -> Value:
        value = super().evaluate(node)
        named = node.callee if isinstance(node, nodes.Call) else node
        if isinstance(named, nodes.Name | nodes.Attribute):
            last_name = Span(self.frame.scope.path, named.end - len(named.name), named.end)
            self.tracker(Placements).describe(last_name, value, is_result=named is not node)
        return value


def placements(project: Project, path: str, target: Target) -> tuple[list[Described], list[Hint]]:
    """A query for `Project.derived`. Raises `SourceError` when the file cannot be parsed."""
    facts = Facts(path, project, target)
    entries.run(_Observer(facts, project.derived(lowered, path), (*judge.TRACKERS, Placements)))
    return facts.of(Described), facts.of(Hint)
