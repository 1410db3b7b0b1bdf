"""Host tensors that libraries make: a tokenizer's batch, a decoded file, a transformed image."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.model.devices import UNKNOWN_DEVICE, OriginKind, on_host
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    UNKNOWN,
    Call,
    External,
    Opaque,
    Scalar,
    Value,
    is_none,
    leaves,
    literal,
    sequence,
)
from gpulint.analysis.torch import arguments, factories
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_ENCODING = "<encoding>"  # a key among the members of a tokenizer's result or a checkpoint
_COMPOSED = "torchvision.transforms.Compose()"


class LibraryBatches(Tracker):
    allows_summaries = True

    def called(self, call: Call, result: Value) -> Value:
        if isinstance(call.receiver, Opaque) and call.name.endswith((".to", ".cuda", ".update")):
            _forget(call.receiver)
        elif literal(call.keywords.get("return_tensors")) == "pt" and isinstance(result, External | Opaque):
            return self._on_host(call, result, is_encoding=True)
        elif call.name == "torch.load" and not is_none(place := call.get(1, "map_location")):
            return self._loaded(call, place or UNKNOWN, result)
        elif call.name.startswith(("torchvision.", "torchaudio.")) and isinstance(result, External):
            if call.name in _loaders("pairs"):
                return sequence("tuple", [self._on_host(call, result), Scalar()])
            if call.name in _loaders("tensors") or (call.name == _COMPOSED and _makes_a_tensor(result.owner)):
                return self._on_host(call, result)
        return result

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        _forget(owner)

    def escaped(self, call: Call) -> None:
        if call.name not in (".generate", ".forward") and "()" not in call.name:
            for value in call.arguments:
                _forget(value)

    def _loaded(self, call: Call, place: Value, result: Value) -> Value:
        """A tensor, or a dictionary or a model of them, on the device that `map_location` names."""
        device = arguments.named_device(place, call)
        if device and device.is_host:
            origin = replace(factories.host_origin(self.vm, call, OriginKind.BATCH), insertion=None)
            return Opaque(on_host(origin), members={_ENCODING: UNKNOWN}, notes=result.notes)
        return Opaque(device, notes=result.notes) if device and device.is_accelerator else result

    def _on_host(self, call: Call, result: Value, is_encoding: bool = False) -> Value:
        if "device" in call.keywords or "device" in self.vm.process:
            return result
        maker = self.vm.spelling(call.node.callee) if isinstance(call.node, nodes.Call) else call.name
        origin = replace(factories.host_origin(self.vm, call, OriginKind.BATCH), maker=maker, insertion=None)
        members = {_ENCODING: UNKNOWN} if is_encoding else {}
        return Opaque(on_host(origin), likely_tensor=True, members=members, notes=result.notes)


def _loaders(key: str) -> knowledge.Names:
    return knowledge.names("libraries", "host_loaders", key)


def _makes_a_tensor(composed: Value | None) -> bool:
    """Whether a pipeline turns an image into a tensor, and has no step that could move it."""
    made = composed.made_by if isinstance(composed, External) else None
    steps = [
        step.name if isinstance(step, External) else ""
        for value in (made.values() if made else ())
        for step in leaves(value)
    ]
    are_plain = all(step.startswith("torchvision.") and "Lambda" not in step for step in steps)
    return are_plain and any(step in _loaders("tensors") for step in steps)


def _forget(value: Value) -> None:
    """Such a dictionary moves in place, and can be filled with moved tensors."""
    if isinstance(value, Opaque) and _ENCODING in value.members:
        value.device, value.tensor = UNKNOWN_DEVICE, None
        value.members.clear()
