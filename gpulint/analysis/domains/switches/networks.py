"""Models from other libraries, whose kind of work is known though their source is not read."""

from __future__ import annotations

import re
from dataclasses import replace

from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, SymbolKind, symbolic
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.notes import without
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, External, Fact, Instance, Value, noted
from gpulint.analysis.torch import modules, transfers
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import Span

_SAME_MODEL = frozenset({"forward", "module", "features", "backbone", "encode", "decode", "forward_features"})
_MOVERS = frozenset({"to", "cuda", "cpu"})


@frozen
class Network(Fact):
    span: Span
    name: str
    switch: str  # "conv", or "matmul" if it may have no convolutions
    sizing: str  # what it does to its images: "resizing", "fixed_size" or ""


@frozen
class Placement(Fact):
    device: Device = UNKNOWN_DEVICE
    is_float32: bool = True


class Networks(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._calls: dict[Call, Value] = {}

    def callee(self, call: Call) -> Value | None:
        """In `called`: the library's or unknown value that was called."""
        return self._calls.get(call)

    def run_by(self, call: Call) -> Network | None:
        callee = self.callee(call)
        return callee.note(Network) if callee and callee.notes else None

    def placement(self, network: Network) -> Placement:
        placing: Placement = self.cells.get(network.span, Placement())
        return placing

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if callee.notes or (isinstance(callee, External) and callee.made_by):
            self._calls[call] = callee
        return None

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if owner.notes and name not in _SAME_MODEL and not isinstance(owner, Instance):
            return without(result, Network)
        return result

    def called(self, call: Call, result: Value) -> Value:
        receiver = call.receiver
        if receiver and receiver.notes and (network := receiver.note(Network)) and not self.run_by(call):
            return self._method(network, call, without(result, Network))
        for switch in ("conv", "matmul") if "(" not in call.name else ():
            if call.name in knowledge.names("switches", "networks", switch):
                return self._made(call, switch, result)
        first = call.get(0)
        network = first.note(Network) if first and first.notes else None
        if network and _wraps(call.name) and isinstance(result, External):
            return noted(result, network)
        if network and isinstance(result, Instance) and result.attributes.get("module") is first:
            self.remember(network.span, replace(self.placement(network), device=modules.device_of(result)))
        return result

    def _made(self, call: Call, switch: str, result: Value) -> Value:
        rows, name = table("switches")["networks"], call.last_name
        if re.search(rows["not_models"], name):
            return result
        if call.name == rows["by_name"]:
            name = str(usual_value(call.get(0, "name")) or name)
        sizing = next((kind for kind in ("resizing", "fixed_size") if re.search(rows[kind], name)), "")
        is_float32 = call.keywords.keys().isdisjoint({"dtype", "torch_dtype"})
        self.remember(call.span, Placement(is_float32=is_float32))
        name = call.name.split(".")[-2] if name.startswith("from_") else name
        return noted(
            result,
            Network(call.span, name, switch, "fixed_size" if "fixed_size" in call.keywords else sizing),
        )

    def _method(self, network: Network, call: Call, result: Value) -> Value:
        method = call.last_name
        if method == "children":  # as in `Sequential(*list(model.children())[:-2])`
            return noted(result, network)
        if method not in _MOVERS and method not in knowledge.names("layers", "methods", "chaining"):
            return result
        if change := transfers.conversion(self.vm, method, call.arguments, call):
            old = self.placement(network)
            is_cast = change.dtype is not None and not change.doubtful
            is_float32 = change.dtype.name == "float32" if change.dtype and is_cast else old.is_float32
            # The one argument of a model's `to` is a device far more often than a dtype.
            device = symbolic(SymbolKind.CHOSEN, "", call.span) if change.doubtful else change.device
            self.remember(network.span, Placement(device or old.device, is_float32))
        return noted(result, network)


def _wraps(name: str) -> bool:
    return name in knowledge.names("libraries", "wrappers", "same_device")
