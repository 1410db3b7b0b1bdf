"""Whether anything that a project ships runs a definition, and how often."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from gpulint.grades import Rate
from gpulint.index.callgraph import Caller, CallGraph
from gpulint.index.effects import Effects
from gpulint.index.modules import Modules, Symbol
from gpulint.index.packaging import Packaging
from gpulint.index.records import CALLED, DECORATES, IN_LOOP, IN_TRAINING_LOOP, MAIN, TOP_LEVEL, Reference
from gpulint.index.roles import Role, in_package
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import CONFIGURATION_SUFFIXES

_MOST_VISITED = 300  # definitions above the one that is asked about
_MOST_CALLING_FILES = 6
_PLAIN_DECORATORS = ("torch.", "functools.", "builtins.", "contextlib.", "dataclasses.")
_PLAIN_BASES = ("builtins.", "abc.", "typing.", "torch.nn.", "torch.autograd.")  # they call no hooks by name


class Reach(NamedTuple):
    rate: Rate
    in_library: bool = False
    repeated_by: Caller | None = None  # the call that gives it that rate, unless it is a step itself
    is_aside: bool = False  # a training program calls it, but not in its step
    guessed_name: str = ""  # of a method on the way from that call, which other classes have too

    @property
    def is_shipped(self) -> bool:
        """Whether a program, or a library's public API, leads to it. Tests alone do not count."""
        return self.rate > Rate.UNREACHED


class Reachability:
    def __init__(
        self,
        modules: Modules,
        graph: CallGraph,
        effects: Effects,
        packaging: Packaging,
        role: Callable[[str], Role],
    ) -> None:
        self._modules, self._graph, self._effects = modules, graph, effects
        self._packaging, self._role = packaging, role
        self.is_shipped = cache(self._is_shipped)
        self._may_be_built = cache(partial(self._is_shipped, needs_instances=False))
        self._configured = cache(self._is_named_in_data)

    def of(self, symbol: Symbol) -> Reach:
        reach = self._repetition(symbol) if self.is_shipped(symbol) else Reach(Rate.UNREACHED)
        return reach._replace(in_library=self._packaging.in_library(symbol.path))

    def is_spare(self, symbol: Symbol) -> bool:
        """Whether a library has it, but neither offers nor uses it."""
        top = Symbol(symbol.path, symbol.name.partition(".")[0])
        if top.name in (TOP_LEVEL, MAIN) or not self._packaging.is_internal(top):
            return False
        is_used = any(one.symbol.parent != top for one in self._graph.callers(top))
        return not is_used and not self._is_built_by_name(top)

    def calling_files(self, start: Symbol) -> list[str]:
        """The nearest few other files whose code, tests apart, leads to a definition."""
        found, files = [start], [start.path]
        for symbol in found:
            if len(found) > _MOST_VISITED or len(files) > _MOST_CALLING_FILES:
                break
            users = [
                one for one in dict.fromkeys(self._users(symbol)) if self._role(one.path) is not Role.TEST
            ]
            files += [path for path in dict.fromkeys(one.path for one in users) if path not in files]
            found += [one for one in users if one not in found and not self._is_step(one)]
        return files[1 : _MOST_CALLING_FILES + 1]

    def handles_items(self, symbol: Symbol) -> bool:
        """Whether a definition's loops fetch results, or read or write files, as one over images does."""
        fetches, files = (
            knowledge.names("effects", "methods", "fetching"),
            knowledge.names("effects", "effects", "input_output"),
        )
        for one in (one for one in self._references(symbol) if one.flags & IN_LOOP and one.flags & CALLED):
            callees = [] if one.name[0] == "." else self._modules.resolve(symbol.path, one.name)
            if one.name.rpartition(".")[2] in fetches or any(
                "input_output" in self._effects.of(each) if each.path else each.name in files
                for each in callees
            ):
                return True
        return False

    def _is_shipped(self, start: Symbol, *, needs_instances: bool = True) -> bool:
        found = [start]
        for symbol in found:
            if self._role(symbol.path) is Role.TEST:
                continue
            if len(found) > _MOST_VISITED or self._is_root(symbol):
                return True
            users = list(dict.fromkeys(self._users(symbol)))
            if not (users and needs_instances and symbol.parent) or self._may_be_built(symbol.parent):
                found += [one for one in users if one not in found]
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
        return any(not base.startswith(_PLAIN_BASES) for base in outside)

    def _is_root(self, symbol: Symbol) -> bool:
        if symbol.name in (TOP_LEVEL, MAIN):
            return symbol.name == TOP_LEVEL or not self._packaging.has_leftover_main(symbol.path)
        return self._packaging.is_public(symbol) or (not symbol.parent and self._is_built_by_name(symbol))

    def _is_built_by_name(self, symbol: Symbol) -> bool:
        """By a registry's decorator, from a configuration file, or from a string in the code."""
        definition = self._modules.definition(symbol)
        if definition is None or definition.kind == "variable":
            return False
        decorators = (one for one in definition.references if one.flags & DECORATES)
        heads = (
            each for one in decorators for each in self._modules.resolve(symbol.path, one.name) or [symbol]
        )
        is_registered = any(one.path or not one.name.startswith(_PLAIN_DECORATORS) for one in heads)
        return is_registered or self._configured(symbol.name)

    def _is_named_in_data(self, name: str) -> bool:
        modules, word = self._modules, re.compile(rf"^[^#\n]*\b{name}\b", re.MULTILINE)
        project = modules.project
        if any(
            word.search(project.text_or_empty(path))
            for path in project.words(*CONFIGURATION_SUFFIXES).files_with(name)
        ):
            return True
        files = (path for path in modules.may_refer_to(name) if self._role(path) is not Role.TEST)
        definitions = (
            one for path in files for key, one in modules.record(path).definitions.items() if key != "__all__"
        )
        strings = (feature for one in definitions for feature in one.features if feature[0] == '"')
        return any(one.endswith(name) and one[-len(name) - 1] in '".:' for one in strings)

    def _repetition(self, start: Symbol) -> Reach:
        if self._is_step(start):
            return Reach(Rate.STEP)
        if self._is_aside(start):
            return Reach(Rate.ONCE, is_aside=True)
        found, best, is_aside = [start], Reach(Rate.ONCE), False
        guesses = {start: ""}
        for symbol in found:
            if len(found) > _MOST_VISITED:
                break
            if (
                best.rate < Rate.API
                and self._packaging.is_exported(symbol)
                and symbol.last_name != "__init__"
            ):
                best = Reach(Rate.API)
            cls = symbol.parent if symbol.last_name in ("__init__", "__call__") else None
            for caller in sorted(self._graph.callers(cls or symbol), key=lambda one: one.is_by_name):
                if not self._may_repeat(caller, symbol) or not self.is_shipped(caller.symbol):
                    continue
                if self._is_aside(caller.symbol):
                    is_aside = True
                    continue
                is_guess = caller.is_by_name and not self._graph.must_mean(caller, symbol)
                guess = guesses[symbol] or symbol.last_name * is_guess
                # A callable object is made in one place, and called in the steps of whatever keeps it.
                if self._is_in_step(caller) or (
                    symbol.last_name == "__call__" and self._has_steps(caller.symbol)
                ):
                    return Reach(Rate.STEP, repeated_by=caller, guessed_name=guess)
                if self._trains(caller.symbol) and not self._trains(start):
                    is_aside = True
                    continue
                if caller.in_loop and best.rate < Rate.LOOP:
                    best = Reach(Rate.LOOP, repeated_by=caller, guessed_name=guess)
                found += [caller.symbol] * (caller.symbol not in guesses)
                guesses.setdefault(caller.symbol, guess)
        # A loop counts if an API or a real program leads to it, and not just a check at the foot of a module.
        if best.rate is Rate.LOOP and len(found) <= _MOST_VISITED and not any(map(self._has_users, found)):
            best = Reach(Rate.ONCE)
        return best._replace(is_aside=is_aside and best.rate is Rate.ONCE)

    def _may_repeat(self, caller: Caller, callee: Symbol) -> bool:
        if caller.inherits or caller.is_rare:
            return False
        if not caller.is_by_name:
            return True
        if callee.last_name in knowledge.names("effects", "methods", "common"):
            return self._graph.knows_class(caller, callee)
        # An attribute that is only read is some object's data, unless the method may be a property.
        is_decorated = any(one.flags & DECORATES for one in self._references(callee))
        return caller.calls or is_decorated

    def _is_aside(self, symbol: Symbol) -> bool:
        """Validation, or a benchmark."""
        if symbol.parent and symbol.last_name in knowledge.names("effects", "methods", "evaluating"):
            return True
        return knowledge.names("effects", "timing", "harnesses").meets(self._modules.features(symbol))

    def _has_users(self, symbol: Symbol) -> bool:
        if symbol.name in (TOP_LEVEL, MAIN):
            return self._packaging.runs_a_job(symbol.path) or not in_package(self._modules, symbol.path)
        return self._packaging.is_exported(symbol) or not self._packaging.in_library(symbol.path)

    def _trains(self, symbol: Symbol) -> bool:
        return "training" in self._effects.of(symbol)

    def _is_in_step(self, caller: Caller) -> bool:
        if caller.in_training_loop or self._is_step(caller.symbol):
            return True
        repeated = (
            one for one in self._references(caller.symbol) if one.flags & IN_LOOP and one.name[0] != "."
        )
        callees = (each for one in repeated for each in self._modules.resolve(caller.symbol.path, one.name))
        return caller.in_loop and any(map(self._is_step, callees))

    def _is_step(self, symbol: Symbol) -> bool:
        """A module's step, or a function that runs one backward pass."""
        if self._is_aside(symbol):
            return False
        if symbol.parent and symbol.last_name in knowledge.names("effects", "methods", "implicit"):
            return True
        passes = [one for one in self._references(symbol) if one.name.endswith(".backward")]
        return bool(passes) and symbol.name[0] != "<" and not any(one.flags & IN_LOOP for one in passes)

    def _has_steps(self, maker: Symbol) -> bool:
        if any(one.flags & IN_TRAINING_LOOP for one in self._references(maker)):
            return True
        return maker.parent is not None and "forward" in self._modules.members(maker.parent)

    def _references(self, symbol: Symbol) -> list[Reference]:
        definition = self._modules.definition(symbol)
        return definition.references if definition else []
