"""Models that a library builds, called with inputs from another device."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.domains.devices.events import Outcome
from gpulint.analysis.domains.devices.mixing import Mixing
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import Device, OriginKind, on_host
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import Call, External, Fact, Opaque, Tensor, Value, leaves
from gpulint.analysis.torch import factories
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import Span

_MOVES = ("to", "cuda", "cpu")
_BUILT_BY = "<built by>"  # a key among the members of a model that has been moved


@frozen
class _Placed(Fact):
    device: Device

    def joined(self, other: _Placed | None) -> _Placed | None:
        return self if other and other.device.where is self.device.where else None


class LibraryModels(Tracker):
    """`cells` holds where each model is, by the call that built it."""

    allows_summaries = True

    def entry_started(self, entry: Entry) -> None:
        for built in list(self.cells):  # another function may move a global
            self._lose_if_unmoved(built)

    def called(self, call: Call, result: Value) -> Value:
        if isinstance(result, External) and _builds_on_host(call) and "device" not in self.vm.process:
            origin = replace(factories.host_origin(self.vm, call, OriginKind.LAYER), insertion=None)
            self.remember(call, _Placed(on_host(origin)))
        self.escaped(call)
        method, receiver = call.name.rpartition(".")[2], call.receiver
        if method.endswith(")") and isinstance(result, External):
            method, receiver = "__call__", result.owner
        if not (built := _built_by(receiver)):
            return result
        if method in _MOVES and isinstance(result, Opaque):
            self.remember(built, _Placed(result.device))
        elif method in _listed("runs") and (placed := self.cells.get(built)):
            return self._run(call, placed.device, result)
        if isinstance(result, Opaque) and _keeps_the_model(method):
            result.members[_BUILT_BY] = built
        return result

    def escaped(self, call: Call) -> None:
        for value in call.values() if self.cells else ():
            self._hand_over(value)

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if (
            self.cells
            and not _keeps_the_model(name)
            and name not in _listed("runs")
            and name not in _listed("looks")
        ):
            self._hand_over(owner)
        return result

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if self.cells:
            self._hand_over(value)

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        self.attribute_set(owner, "", value, span)

    def _hand_over(self, value: Value) -> None:
        """Whatever gets a model, or a part of one, may move it."""
        for leaf in leaves(value):
            if built := _built_by(leaf):
                self._lose_if_unmoved(built)

    def _lose_if_unmoved(self, built: Call) -> None:
        if built in self.cells and self.cells[built].device.is_host:
            self.remember(built, None)

    def _run(self, call: Call, device: Device, result: Value) -> Value:
        named = [value for name, value in call.keywords.items() if name in _listed("inputs")]
        given = (
            leaf for value in (*call.arguments[:1], *named, call.mapping) if value for leaf in leaves(value)
        )
        for other in (value.device for value in given if isinstance(value, Tensor | Opaque)):
            host, gpu = (device, other) if device.is_host else (other, device)
            self.vm.tracker(Mixing).record_device(Outcome.RAISES, host, gpu, replace(call, name="the model"))
        is_known = device.is_accelerator and isinstance(result, External)
        return Opaque(device, notes=result.notes) if is_known else result


def _listed(key: str) -> knowledge.Names:
    return knowledge.names("libraries", "models", key)


def _builds(name: str) -> bool:
    return name in _listed("builders") or name in _listed("stateful")


def _builds_on_host(call: Call) -> bool:
    name = call.name
    if "(" in name or not _builds(name) or call.open_keywords:
        return False
    if name.startswith("transformers."):
        return "AutoModel" in name and all(key in _listed("plain_arguments") for key in call.keywords)
    return "device" not in call.keywords


def _keeps_the_model(method: str) -> bool:
    return method in _MOVES or method in knowledge.names("layers", "methods", "chaining")


def _built_by(value: Value | None) -> Call | None:
    """The call that built a library's model, if that is what the value is."""
    if isinstance(value, Opaque):
        built: Call | None = value.members.get(_BUILT_BY)
        return built
    while isinstance(value, External) and value.made_by and value.name.endswith(")"):
        maker = value.made_by
        if "(" not in maker.name:
            return maker if _builds(maker.name) else None
        value = maker.receiver if _keeps_the_model(maker.name.rpartition(".")[2]) else None
    return None
