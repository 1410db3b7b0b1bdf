"""The records of a project's files, and what the names in them stand for."""

from __future__ import annotations

import builtins
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from sys import intern
from typing import NamedTuple

from gpulint.index import records
from gpulint.index.nomination import imported_words
from gpulint.index.records import Definition, Import, Record
from gpulint.knowledge import torch as knowledge
from gpulint.source.project import Lasting, Project
from gpulint.source.python import imports
from gpulint.source.python.imports import Location
from gpulint.source.text import NOTEBOOK_SUFFIX

SUFFIXES = (".py", NOTEBOOK_SUFFIX)
_BUILTINS = frozenset(dir(builtins))
_FILES_WITH_FEATURES = 200  # that are kept; they take more room than the records
_SEARCHES = 40  # for importers; after these, it is cheaper to know the words of every file's imports


class Symbol(NamedTuple):
    """A definition in the project; or, with no path, a name from another library."""

    path: str
    name: str

    @property
    def parent(self) -> Symbol | None:
        """The class of a method."""
        return Symbol(self.path, self.name.rpartition(".")[0]) if "." in self.name else None

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]


class Modules(Lasting):
    """Each answer depends on the project alone, never on what was asked before."""

    def __init__(self, project: Project, source_roots: tuple[str, ...]) -> None:
        self.project = project
        self.unlisted: set[str] = set()  # files that were read, but that a walk of the project does not find
        self._records: dict[str, Record] = {}
        self._features_by_file: dict[str, dict[str, frozenset[str]]] = {}
        self.resolve = cache(self._resolve)
        self.lineage = cache(self._lineage)
        self.members = cache(self._members)
        self.importers = cache(self._importers)
        self.imported = cache(self._imported)
        self.resolver = cache(lambda path: imports.Resolver(project, path, source_roots))
        self._locate = cache(self._location)
        self._methods = cache(self._methods_by_class)
        self._imported_words: dict[str, frozenset[str]] = {}
        self._listed = cache(lambda: frozenset(project.files(*SUFFIXES)))

    def outlasts(self, edited: set[str]) -> bool:
        """Names resolve as they did while each edited file imports and defines what it did."""
        for path in edited:
            self._features_by_file.pop(path, None)
            if path.endswith(SUFFIXES) or path in self._records:
                self._imported_words.pop(path, None)
                old = self._records.pop(path, None)
                if not old or _interface(old) != _interface(self.record(path)):
                    return False
        return True

    def record(self, path: str) -> Record:
        if path not in self._records:
            self._records[path] = self.project.derived(record_in, path)
            if self.project.store and path not in self._listed():
                self.unlisted.add(path)
        return self._records[path]

    def features(self, symbol: Symbol) -> frozenset[str]:
        if symbol.path not in self._features_by_file and len(self._features_by_file) >= _FILES_WITH_FEATURES:
            del self._features_by_file[next(iter(self._features_by_file))]
        known = self._features_by_file.setdefault(symbol.path, {})
        if symbol.name not in known:
            known[symbol.name] = self._features(symbol)
        return known[symbol.name]

    def definition(self, symbol: Symbol) -> Definition | None:
        return self.record(symbol.path).definitions.get(symbol.name) if symbol.path else None

    def symbols(self, path: str) -> list[Symbol]:
        return [Symbol(path, name) for name in self.record(path).definitions]

    def nominated(self, word: str) -> tuple[str, ...]:
        """The files that are worth parsing for a word. Only a record is evidence."""
        return self.project.words(*SUFFIXES).files_with(word)

    def may_refer_to(self, name: str, *, as_attribute: bool = False) -> tuple[str, ...]:
        return self.project.words(*SUFFIXES).files_naming(name, as_attribute=as_attribute)

    def named(self, name: str) -> list[Symbol]:
        """The functions, methods and classes with this last name."""
        files = self.project.words(*SUFFIXES).files_defining(name)
        return [one for file in files for one in self.symbols(file) if one.last_name == name]

    def _imported(self, path: str) -> tuple[str, ...]:
        """The project files that a file's imports run, wherever those stand in it."""
        files = self.resolver(path).files
        found = (
            files(one.module, one.level, [one.name] * bool(one.name)) for one in self.record(path).imports
        )
        return tuple(sorted({file for each in found for file in each} - {path}))

    def _importers(self, path: str) -> tuple[str, ...]:
        stem = os.path.basename(path.removesuffix("__init__.py").rstrip(os.sep)).removesuffix(".py")
        is_rare = self.importers.cache_info().misses < _SEARCHES
        files = self.nominated(stem) if is_rare else self.project.files(*SUFFIXES)
        candidates = (file for file in files if stem in self._words(file))
        return tuple(file for file in candidates if path in self.imported(file))

    def _words(self, path: str) -> frozenset[str]:
        if path not in self._imported_words:
            self._imported_words[path] = frozenset(
                map(intern, imported_words(self.project.text_or_empty(path)))
            )
        return self._imported_words[path]

    def _resolve(self, path: str, dotted: str) -> tuple[Symbol, ...]:
        """What a name that starts at one of the file's globals may be."""
        first, *rest = dotted.split(".")
        found = tuple(dict.fromkeys(self._in_module(path, first, rest, frozenset())))
        return found or (Symbol("", f"builtins.{dotted}"),) * (first in _BUILTINS)

    def _in_module(self, path: str, name: str, rest: list[str], seen: frozenset[Symbol]) -> Iterator[Symbol]:
        symbol, record = Symbol(path, name), self.record(path)
        if symbol in seen:
            return
        seen |= {symbol}
        if definition := record.definitions.get(name):
            if definition.kind == "variable" and all(definition.bases):
                for first, *middle in (alias.split(".") for alias in definition.bases):
                    yield from self._in_module(path, first, middle + rest, seen)
            else:
                yield symbol
                if rest and f"{name}.{rest[0]}" in record.definitions:
                    yield Symbol(path, f"{name}.{rest[0]}")
        for one in record.names.get(name, ()):
            yield from self._through(path, one, [one.name] * bool(one.name) + rest, seen)
        if not definition and name not in record.names and name not in _BUILTINS:
            for one in record.names.get("*", ()):
                yield from self._through(path, one, [name, *rest], seen)

    def _through(self, path: str, one: Import, names: list[str], seen: frozenset[Symbol]) -> Iterator[Symbol]:
        location = self._locate(path, one.module, one.level)
        for index, name in enumerate(names):
            if location and location.file:
                found = list(self._in_module(location.file, name, names[index + 1 :], seen))
                if found:
                    yield from found
                    return
            location = self._child(location, name)
        if not location:  # another library's, or compiled
            yield Symbol("", knowledge.canonical(".".join(filter(None, (one.module, *names)))))
        elif location.file:
            yield Symbol(location.file, records.TOP_LEVEL)

    def _location(self, path: str, module: str, level: int) -> Location | None:
        resolver, parts = self.resolver(path), [part for part in module.split(".") if part]
        location = resolver.relative(level) if level else resolver.top_level(parts.pop(0))
        for part in parts:
            location = self._child(location, part)
        return location

    def _child(self, location: Location | None, name: str) -> Location | None:
        return imports.child(self.project, location.folder, name) if location and location.folder else None

    def _lineage(self, cls: Symbol) -> tuple[Symbol, ...]:
        """A class and its ancestors. One that cannot be found is called "?"."""
        found = [cls]
        for one in found:
            definition = self.definition(one)
            for base in definition.bases if definition and definition.kind == "class" else ():
                found += [
                    each for each in self.resolve(one.path, base) or [Symbol("", "?")] if each not in found
                ]
        return tuple(found)

    def _members(self, cls: Symbol) -> dict[str, list[Symbol]]:
        """For each name, the methods that the class and its ancestors define."""
        found: dict[str, list[Symbol]] = {}
        for base in self.lineage(cls):
            for method in self._methods(base.path).get(base, ()) if base.path else ():
                found.setdefault(method.last_name, []).append(method)
        return found

    def _methods_by_class(self, path: str) -> dict[Symbol | None, list[Symbol]]:
        found: dict[Symbol | None, list[Symbol]] = {}
        for symbol in self.symbols(path):
            found.setdefault(symbol.parent, []).append(symbol)
        return found

    def _features(self, symbol: Symbol) -> frozenset[str]:
        """A definition's own features, with the full spelling of each name from another library."""
        definition = self.definition(symbol)
        if not definition:
            return frozenset()
        written = [one.name for one in definition.references if one.name[0] != "."] + definition.bases
        outside = {
            one.name for name in written if name for one in self.resolve(symbol.path, name) if not one.path
        }
        return frozenset((*definition.features, *outside, *(name[name.rfind(".") :] for name in outside)))


def record_in(project: Project, path: str) -> Record:
    """A query for `Project.derived`."""
    if project.store is None:
        return records.record_of(project.text_or_empty(path))
    key, content = f"record {path}", project.text_fingerprint(path)
    with suppress(ValueError, TypeError, AttributeError):  # no entry, or a damaged one
        return records.from_plain(project.store.load(key, content))
    record = records.record_of(project.text_or_empty(path))
    if project.store.writes:
        project.store.save(key, record, content)
    return record


def _interface(record: Record) -> object:
    return [(name, one.kind, one.bases) for name, one in record.definitions.items()], *record[1:]
