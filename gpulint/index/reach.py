"""Whether anything that a project ships runs a definition, and how often."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cache, cached_property
from typing import NamedTuple

from gpulint.index.callgraph import Caller, CallGraph
from gpulint.index.modules import SUFFIXES, Modules, Symbol
from gpulint.index.records import DECORATES, MAIN, TOP_LEVEL
from gpulint.index.roles import Role, in_package
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import CONFIGURATION_SUFFIXES

_MOST_VISITED = 300  # definitions above the one that is asked about
_PLAIN_BASES = ("builtins.", "abc.", "typing.", "torch.nn.", "torch.autograd.")  # they call no hooks by name


class Rate(IntEnum):
    ONCE = 0  # or unknown
    LOOP = 1  # some caller repeats it
    STEP = 2  # in a training loop, or in a module's `forward` or step


class Reach(NamedTuple):
    is_shipped: bool  # a program, or a library's public API, leads to it; tests alone do not count
    is_public: bool  # it is itself part of a library's API
    rate: Rate = Rate.ONCE
    repeated_by: Caller | None = None  # the call that gives it that rate, unless it is a step itself


class Reachability:
    def __init__(self, modules: Modules, graph: CallGraph, role: Callable[[str], Role]) -> None:
        self._modules, self._graph, self._role = modules, graph, role
        self.is_shipped = cache(self._is_shipped)
        self._is_library = cache(self._belongs_to_a_library)
        self._configured = cache(self._is_named_in_data)

    def of(self, symbol: Symbol) -> Reach:
        if not self.is_shipped(symbol):
            return Reach(False, False)
        return Reach(True, self._is_public(symbol), *self._rate(symbol))

    def _is_shipped(self, start: Symbol) -> bool:
        found = [start]
        for symbol in found:
            if self._role(symbol.path) is Role.TEST:
                continue
            if len(found) > _MOST_VISITED or self._is_root(symbol):
                return True
            found += [one for one in dict.fromkeys(self._users(symbol)) if one not in found]
        return False

    def _users(self, symbol: Symbol) -> Iterator[Symbol]:
        cls = symbol.parent
        if cls and self._is_hook(symbol, cls):
            yield cls
        elif not cls or self._is_named(cls):
            yield from (one.symbol for one in self._graph.callers(symbol))

    def _is_named(self, cls: Symbol) -> bool:
        """A method goes by its name, which says nothing if no code can have an instance of its class."""
        users = (one.symbol for one in self._graph.callers(cls) if one.symbol.parent != cls)
        return self._is_root(cls) or any(self._role(one.path) is not Role.TEST for one in users)

    def _is_hook(self, method: Symbol, cls: Symbol) -> bool:
        """Whether Python, torch or a base from another library may call it without the project naming it."""
        name = method.last_name
        if name.startswith("__") or name in knowledge.names("effects", "methods", "implicit"):
            return True
        outside = (base.name for base in self._modules.lineage(cls) if not base.path)
        return name[0] != "_" and any(not base.startswith(_PLAIN_BASES) for base in outside)

    def _is_root(self, symbol: Symbol) -> bool:
        if symbol.name in (TOP_LEVEL, MAIN):
            return True
        return self._is_public(symbol) or (not symbol.parent and self._is_built_by_name(symbol))

    def _is_public(self, symbol: Symbol) -> bool:
        is_private = any(part[0] == "_" and not part.endswith("__") for part in symbol.name.split("."))
        return not is_private and self._is_library(symbol.path)

    def _is_built_by_name(self, symbol: Symbol) -> bool:
        """By a registry's decorator, from a configuration file, or from a string in the code."""
        definition = self._modules.definition(symbol)
        if definition is None or definition.kind == "variable":
            return False
        decorators = (one for one in definition.references if one.flags & DECORATES)
        heads = (
            each for one in decorators for each in self._modules.resolve(symbol.path, one.name) or [symbol]
        )
        is_registered = any(
            one.path
            or not one.name.startswith(("torch.", "functools.", "builtins.", "contextlib.", "dataclasses."))
            for one in heads
        )
        return is_registered or self._configured(symbol.name)

    def _is_named_in_data(self, name: str) -> bool:
        modules, word = self._modules, re.compile(rf"^[^#\n]*\b{name}\b", re.MULTILINE)
        project = modules.project
        if any(
            word.search(project.text_or_empty(path))
            for path in project.containing(name, *CONFIGURATION_SUFFIXES)
        ):
            return True
        files = (path for path in modules.nominated(name) if self._role(path) is not Role.TEST)
        definitions = (
            one for path in files for key, one in modules.record(path).definitions.items() if key != "__all__"
        )
        strings = (feature for one in definitions for feature in one.features if feature[0] == '"')
        return any(one.endswith(name) and one[-len(name) - 1] in '".:' for one in strings)

    def _belongs_to_a_library(self, path: str) -> bool:
        """Whether code outside the project is meant to import the file."""
        if self._role(path) is Role.TEST:
            return False
        if not self._is_application:
            return True
        folder, project = os.path.dirname(path), self._modules.project
        while folder != project.root and project.is_file(os.path.join(folder, "__init__.py")):
            folder = os.path.dirname(folder)
        tops = (
            (folder, os.path.dirname(folder)) if os.path.basename(folder) in ("src", "python") else (folder,)
        )
        return in_package(self._modules, path) and any(map(self._is_distributed, tops))

    def _is_distributed(self, folder: str) -> bool:
        project = self._modules.project
        settings = project.text_or_empty(os.path.join(folder, "pyproject.toml"))
        is_declared = re.search(r"^\[(?:project|tool\.poetry|build-system)\]", settings, re.MULTILINE)
        return bool(is_declared) or project.is_file(os.path.join(folder, "setup.py"))

    @cached_property
    def _is_application(self) -> bool:
        """Whether the project has a program of its own, outside its packages, that uses its modules."""
        modules = self._modules
        scripts = (path for path in modules.project.files(*SUFFIXES) if not in_package(modules, path))
        return any(
            os.path.basename(path) != "setup.py"
            and modules.imported(path)
            and self._role(path) is Role.PROGRAM
            for path in scripts
        )

    def _rate(self, start: Symbol) -> tuple[Rate, Caller | None]:
        if self._is_step(start):
            return Rate.STEP, None
        found = [start]
        best: tuple[Rate, Caller | None] = Rate.ONCE, None
        for symbol in found:
            if len(found) > _MOST_VISITED:
                break
            cls = symbol.parent if symbol.last_name in ("__init__", "__call__") else None
            for caller in self._graph.callers(cls or symbol):
                if caller.inherits or not self.is_shipped(caller.symbol):
                    continue
                is_kept = symbol.last_name == "__call__"  # it is made in one place, and called in another
                if (
                    caller.in_training_loop
                    or self._is_step(caller.symbol)
                    or (is_kept and self._holds_a_step(caller.symbol))
                ):
                    return Rate.STEP, caller
                if caller.in_loop and not best[0]:
                    best = Rate.LOOP, caller
                found += [caller.symbol] * (caller.symbol not in found)
        return best

    def _is_step(self, symbol: Symbol) -> bool:
        return symbol.parent is not None and symbol.last_name in knowledge.names(
            "effects", "methods", "implicit"
        )

    def _holds_a_step(self, maker: Symbol) -> bool:
        definition = self._modules.definition(maker)
        if definition and any(Caller(maker, *one[1:]).in_training_loop for one in definition.references):
            return True
        return maker.parent is not None and "forward" in self._modules.members(maker.parent)
