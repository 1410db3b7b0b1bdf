"""Code that prepares data on the host: datasets, collate functions, transforms, and their helpers."""

from __future__ import annotations

from collections.abc import Callable

from gpulint.index.callgraph import Caller, CallGraph
from gpulint.index.modules import Modules, Symbol
from gpulint.index.roles import Role
from gpulint.knowledge import torch as knowledge

_DEEPEST_HELPER = 5
_DEVICE_FEATURES = frozenset({".device", ".cuda", ".to", "device="})


class DataCode:
    def __init__(self, modules: Modules, graph: CallGraph, role: Callable[[str], Role]) -> None:
        self._modules, self._graph, self._role = modules, graph, role

    def is_dataset(self, cls: Symbol) -> bool:
        """By its base; or by its protocol, unless it minds devices, as a container of tensors does."""
        modules = self._modules
        outside = [base.name for base in modules.lineage(cls) if not base.path]
        if any(name in knowledge.names("libraries", "bases", "host_side") for name in outside):
            return True
        members = modules.members(cls)
        if not members.keys() >= {"__getitem__", "__len__"} or "forward" in members:
            return False
        return all(
            _DEVICE_FEATURES.isdisjoint(modules.features(one)) for each in members.values() for one in each
        )

    def is_host_callback(self, symbol: Symbol) -> bool:
        """Whether some code passes it, or an instance of its class, as a collate function or a transform."""
        keywords = knowledge.names("libraries", "host_callbacks", "keywords")
        return any(one.passed_as in keywords or one.passed_as == "Compose" for one in self._callers(symbol))

    def serves_data(self, symbol: Symbol, depth: int = 0) -> bool:
        """Whether it has callers outside the tests, and all of them prepare data."""
        if (symbol.parent and self.is_dataset(symbol.parent)) or self.is_host_callback(symbol):
            return True
        callers = {one.symbol for one in self._callers(symbol)}
        shipped = sorted(one for one in callers if self._role(one.path) is not Role.TEST)
        return (
            bool(shipped)
            and depth < _DEEPEST_HELPER
            and all(self.serves_data(one, depth + 1) for one in shipped)
        )

    def _callers(self, symbol: Symbol) -> list[Caller]:
        cls = symbol.parent if symbol.last_name in ("__init__", "__call__", "forward") else None
        return self._graph.callers(cls or symbol)
