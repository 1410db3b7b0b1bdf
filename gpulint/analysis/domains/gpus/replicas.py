"""Finds the tensors that stay on one GPU while `DataParallel` runs a replica on each."""

from __future__ import annotations

from gpulint.analysis.domains.gpus.choices import Choices, Kind
from gpulint.analysis.domains.gpus.events import WrongGpu
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    Constant,
    Fact,
    Function,
    Instance,
    Mapping,
    Scalar,
    Sequence,
    Tensor,
    Value,
    leaves,
    mapped,
    noted,
)
from gpulint.grades import Evidence, Grade
from gpulint.source.python import nodes
from gpulint.source.text import Span

_WRAPPER = "torch.nn.DataParallel"
_CACHES = frozenset({"functools.lru_cache", "functools.cache"})
_SEVERAL = Grade(Evidence.CONTRACT, "if there are several GPUs")


@frozen
class _Stays(Fact):
    """On a tensor that is on the same GPU for every replica."""

    span: Span

    def joined(self, other: _Stays | None) -> _Stays | None:
        return other and self


class Replicas(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.wrapper: Instance | None = None  # whose call is under way
        self._began = 0

    def wants_detail(self) -> bool:
        return self.wrapper is not None

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if self.wrapper or not isinstance(callee, Instance) or callee.layer != _WRAPPER or callee.of:
            return None
        ids = callee.made_by.get(1, "device_ids")
        if isinstance(ids, Sequence) and ids.items.exact and len(ids.items.members) < 2:
            return None
        self.wrapper, self._began = callee, self.vm.steps
        result = self.vm.call(callee, call)
        self.wrapper = None
        return result

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        """Only parameters and buffers are copied to each replica."""
        if not self.wrapper or not isinstance(owner, Instance) or not owner.is_module:
            return result
        if not isinstance(result, Tensor) or result.registered or not result.device.is_given:
            return result
        is_old = result.storage.born < self._began and name in owner.assigned_at
        return noted(result, _Stays(owner.assigned_at[name])) if is_old else result

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        """The replicas share a dictionary, so the first to fill an entry decides its GPU."""
        if self.wrapper and isinstance(owner, Mapping) and owner not in self.vm.frame.scope.cells.values():
            self._cached([key], value, span)

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        if self.wrapper and new and name in self.vm.frame.scope.declared:
            self._cached([], new, span)

    def _cached(self, keys: list[Value], value: Value, span: Span) -> None:
        branches = [one for one in self.vm.enclosing(span) if isinstance(one, nodes.If)]
        is_lazy = bool(branches) and not self.vm.uses(branches[-1].test, ".device .get_device")
        if is_lazy and _are_plain(keys) and isinstance(value, Tensor) and value.device.is_accelerator:
            value.notes += (_Stays(span),)

    def function_left(self, function: Function, result: Value) -> Value:
        call = self.vm.frame.call
        if not (self.wrapper and call) or _CACHES.isdisjoint(decorators_of(self.vm, function)):
            return result
        if not _are_plain(call.values()):
            return result
        return mapped(
            result,
            lambda one: (
                noted(one, _Stays(one.storage.made_at))
                if isinstance(one, Tensor) and one.device.is_accelerator
                else one
            ),
        )

    def operated(self, operation: Operation) -> None:
        result = operation.result
        if not self.wrapper or not isinstance(result, Tensor) or not result.device.is_accelerator:
            return
        placed = [one for one in operation.inputs if one.device.is_accelerator]
        stays = next(filter(None, (one.note(_Stays) for one in placed)), None)
        is_mixed = operation.layer or not all(one.note(_Stays) for one in placed)
        if operation.kind == "create" or operation.target:
            stays = self._fixed(operation.call)
        elif stays and operation.kind in ("compute", "layer") and is_mixed:
            use, wrapped_at = operation.call.span, self.wrapper.made_by.span
            self.vm.facts.add(WrongGpu("replica", stays.span, wrapped_at, use, self.vm.via(), _SEVERAL))
            return
        if stays and not result.note(_Stays):
            result.notes += (stays,)

    def _fixed(self, call: Call) -> _Stays | None:
        """A GPU that the replica names by index, rather than takes from its input or its state."""
        given = call.keywords.get("device") or (call.get(1) if call.name.endswith((".to", ".cuda")) else None)
        node = call.node
        if given is None or isinstance(given, Tensor) or not isinstance(node, nodes.Call):
            return None
        if not isinstance(given, Constant | Scalar) and not self._is_kept(given):
            return None
        gpu = self.vm.tracker(Choices).named_by(given, call.span)
        return _Stays(call.span) if gpu and gpu.kind in (Kind.FIXED, Kind.INDEXED) else None

    def _is_kept(self, device: Value) -> bool:
        """Whether a global or an attribute holds this very device object; `x.device` is a new one."""
        frame = self.vm.frame
        receiver = frame.call.get(0) if frame.call else None
        held = [*receiver.attributes.values()] if isinstance(receiver, Instance) else []
        outer = frame.scope.parent
        while outer:
            held += outer.cells.values()
            outer = outer.parent
        return any(one is device for one in held)


def _are_plain(keys: list[Value]) -> bool:
    """Whether a cache's key is only numbers and constants, and so has no device in it."""
    parts = [leaf for key in keys for leaf in leaves(key)]
    return all(
        isinstance(one, Constant) or (isinstance(one, Scalar) and one.kind == "number") for one in parts
    )
