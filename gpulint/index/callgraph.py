"""Who refers to a definition. A function or class is resolved through imports; a method goes by its name."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from sys import intern
from typing import NamedTuple

from gpulint.index.modules import Modules, Symbol, record_in
from gpulint.index.records import CALLED, DECORATES, IN_LOOP, IN_TRAINING_LOOP, ON_SELF, RARE, Reference
from gpulint.source.project import Project

_INHERITS = 1 << 10
_BY_NAME = 1 << 11  # nothing is known of the object whose attribute it is


class Caller(NamedTuple):
    symbol: Symbol
    flags: int
    passed_as: str  # the keyword under which it is an argument, or else the last name of the callee
    row: int

    @property
    def calls(self) -> bool:
        return bool(self.flags & (CALLED | DECORATES))

    @property
    def inherits(self) -> bool:
        return bool(self.flags & _INHERITS)

    @property
    def is_rare(self) -> bool:
        return bool(self.flags & RARE)

    @property
    def is_by_name(self) -> bool:
        return bool(self.flags & _BY_NAME)

    @property
    def in_loop(self) -> bool:
        return bool(self.flags & IN_LOOP)

    @property
    def in_training_loop(self) -> bool:
        return bool(self.flags & IN_TRAINING_LOOP)


class CallGraph:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self.callers = cache(self._callers)
        self._by_name = cache(self._references)

    def knows_class(self, caller: Caller, method: Symbol) -> bool:
        """Whether the caller's file defines or imports the method's class, or an ancestor of it."""
        modules, path = self._modules, caller.symbol.path
        named = (one for name in modules.record(path).names for one in modules.resolve(path, name))
        return not self._family(method).isdisjoint((*modules.symbols(path), *named))

    def must_mean(self, caller: Caller, method: Symbol) -> bool:
        """Whether a call by name alone can hardly be of an unrelated class's method."""
        family = self._family(method)
        return self.knows_class(caller, method) and not any(
            one.parent and family.isdisjoint(self._family(one))
            for one in self._modules.named(method.last_name)
        )

    def _family(self, method: Symbol) -> set[Symbol]:
        return {one for one in self._modules.lineage(method.parent) if one.path}

    def _callers(self, symbol: Symbol) -> list[Caller]:
        found = self._of_method(symbol, symbol.parent) if symbol.parent else self._of_global(symbol)
        callers = {Caller(user, *reference[1:]) for user, reference in found if user != symbol}
        return sorted(callers, key=lambda one: (one.symbol.path != symbol.path, one))

    def _of_global(self, symbol: Symbol) -> Iterator[tuple[Symbol, Reference]]:
        modules, names = self._modules, [symbol.name]
        for name in names:
            for path in modules.may_refer_to(name):
                record = modules.record(path)
                aliases = [
                    bound for bound, each in record.names.items() if any(one.name == name for one in each)
                ]
                for user, reference in self._by_name(path).get(name, ()):
                    if reference.name[0] != "." and symbol in modules.resolve(path, reference.name):
                        yield user, reference
                        aliases += [user.name] * (
                            reference.name in record.definitions[user.name].bases and not reference.flags
                        )
                names += [
                    one
                    for one in dict.fromkeys(aliases)
                    if one not in names and symbol in modules.resolve(path, one)
                ]

    def _of_method(self, method: Symbol, cls: Symbol) -> Iterator[tuple[Symbol, Reference]]:
        modules, name = self._modules, method.last_name
        for path in modules.may_refer_to(name, as_attribute=True):
            for user, reference in self._by_name(path).get(name, ()):
                if reference.flags & ON_SELF:
                    owner = user.parent
                    matches = owner is not None and (
                        cls in modules.lineage(owner) or owner in modules.lineage(cls)
                    )
                elif reference.name[0] == ".":
                    matches, reference = True, reference._replace(flags=reference.flags | _BY_NAME)
                else:
                    found = modules.resolve(path, reference.name)
                    matches = not found or any(one.path and self._may_hold(one, cls) for one in found)
                    if method not in found:
                        reference = reference._replace(flags=reference.flags | _BY_NAME)
                if matches:
                    yield user, reference

    def _references(self, path: str) -> dict[str, list[tuple[Symbol, Reference]]]:
        return self._modules.project.derived(_references_by_name, path)

    def _may_hold(self, owner: Symbol, cls: Symbol) -> bool:
        definition = self._modules.definition(owner)
        return definition is not None and (
            definition.kind == "variable" or cls in self._modules.lineage(owner)
        )


def _references_by_name(project: Project, path: str) -> dict[str, list[tuple[Symbol, Reference]]]:
    found: dict[str, list[tuple[Symbol, Reference]]] = {}
    for name, definition in project.derived(record_in, path).definitions.items():
        bases = (Reference(base, _INHERITS, "", 0) for base in definition.bases if definition.kind == "class")
        user = Symbol(path, name)
        for reference in (*definition.references, *bases):
            use = user, reference
            for part in filter(None, reference.name.split(".")):
                found.setdefault(intern(part), []).append(use)
    return found
