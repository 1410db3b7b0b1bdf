"""The project index: what the analysis may ask about callers and other files, without interpreting them.

It is built lazily, from one parsed record a file. A cached result rests on the answers that it was given,
not on the files behind them, so an edit elsewhere seldom makes it stale.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from gpulint.index import extensions, options
from gpulint.index.callgraph import Caller, CallGraph
from gpulint.index.data import DataCode
from gpulint.index.effects import Effects
from gpulint.index.lost_imports import LostImport, lost_imports
from gpulint.index.modules import Modules, Symbol
from gpulint.index.packaging import Packaging
from gpulint.index.reach import Reach, Reachability
from gpulint.index.records import DECORATES, MAIN, TOP_LEVEL
from gpulint.index.roles import Role, is_test_name, role_of
from gpulint.knowledge.torch import Names
from gpulint.source.project import INDEX_QUERY, Lasting, Project, Query
from gpulint.source.python import imports
from gpulint.source.store import digest
from gpulint.target import Target

__all__ = [
    "MAIN",
    "TOP_LEVEL",
    "Caller",
    "Index",
    "Reach",
    "Role",
    "Symbol",
    "index_of",
    "is_test_name",
]

T = TypeVar("T")
P = ParamSpec("P")
_MOST_CLIMBED = 300  # definitions, from a feature towards the top levels that run it
_QUESTIONS: dict[str, Callable[..., Any]] = {}


def _question(work_out: Callable[Concatenate[Index, P], T]) -> Callable[Concatenate[Index, P], T]:
    """Its arguments are strings, given by position, and its answer has a `repr` that is always the same."""
    _QUESTIONS[work_out.__name__] = work_out

    @wraps(work_out)
    def ask(self: Index, /, *arguments: Any, **_: Any) -> Any:
        return self.answer(work_out.__name__, *arguments)

    return ask


class Index(Lasting):
    """Definitions are named as in `Symbol`. `words` are features, of which `*` ends a prefix."""

    def __init__(self, project: Project, target: Target) -> None:
        self._project, self._target = project, target
        self._key = _key(target)
        self._modules = project.derived(Modules, target.source_roots)
        self._graph = CallGraph(self._modules)
        self._effects = Effects(
            self._modules, target.default_stream_ops + target.own_stream_ops, self.built_extensions
        )
        self._data = DataCode(self._modules, self._graph, self.role)
        self._packaging = Packaging(self._modules, self._effects, self.role)
        self._reachability = Reachability(
            self._modules, self._graph, self._effects, self._packaging, self.role
        )
        self._answers: dict[tuple[str, ...], tuple[Any, str]] = {}

    def outlasts(self, edited: set[str]) -> bool:
        return False  # its answers are about the whole project; `Modules` keeps what is costly

    def answer(self, question: str, *arguments: str) -> Any:
        key = question, *arguments
        if key not in self._answers:
            with self._project.recording():
                found = _QUESTIONS[question](self, *arguments)
            self._answers[key] = found, digest(repr(found))[:12]
        found, fingerprint = self._answers[key]
        self._project.depend((INDEX_QUERY, self._key, *key), fingerprint, self._modules.unlisted)
        return found

    def confirms(self, evidence: Iterable[str]) -> bool:
        """Whether the questions among a result's evidence would be answered as they were."""
        for fingerprint, kind, *query in (item.split("\0") for item in evidence):
            if kind == INDEX_QUERY:
                if query[1] not in _QUESTIONS:
                    return False
                self.answer(*query[1:])
                if self._answers[tuple(query[1:])][1] != fingerprint:
                    return False
        return True

    @_question
    def is_parsed(self, path: str) -> bool:
        """Whether the Python that runs gpulint accepts the file."""
        return self._modules.record(path).is_parsed

    @_question
    def role(self, path: str) -> Role:
        return role_of(self._modules, path)

    @_question
    def effects(self, path: str, name: str) -> list[str]:
        """The rows of `effects.toml` that running a definition may involve, at any depth of calls."""
        return self._effects.of(Symbol(path, name))

    @_question
    def own_effects(self, path: str, name: str) -> list[str]:
        """Those that the code of its own file has."""
        return self._effects.own_file_of(Symbol(path, name))

    @_question
    def effects_in(self, path: str) -> dict[str, list[str]]:
        """The effects of each definition in a file, and which of them are its own, or far away."""
        return {one.name: self._effects.with_distances(one) for one in self._modules.symbols(path)}

    @_question
    def only_forwards(self, path: str, name: str) -> bool:
        return self._effects.only_forwards(Symbol(path, name))

    @_question
    def callers(self, path: str, name: str) -> list[Caller]:
        """Where a definition is called or passed on. A method is known by its name alone."""
        return self._graph.callers(Symbol(path, name))

    @_question
    def reached(self, path: str, name: str) -> Reach:
        return self._reachability.of(Symbol(path, name))

    @_question
    def is_spare(self, path: str, name: str) -> bool:
        return self._reachability.is_spare(Symbol(path, name))

    @_question
    def handles_items(self, path: str, name: str) -> bool:
        return self._reachability.handles_items(Symbol(path, name))

    @_question
    def has_leftover_main(self, path: str) -> bool:
        return self._packaging.has_leftover_main(path)

    @_question
    def stays_off(self, option: str) -> bool:
        return options.stays_off(self._modules, option)

    @_question
    def calling_files(self, path: str, name: str) -> list[str]:
        return self._reachability.calling_files(Symbol(path, name))

    @_question
    def runs_a_job(self, path: str) -> bool:
        return self._packaging.runs_a_job(path)

    @_question
    def is_dataset(self, path: str, name: str) -> bool:
        return self._data.is_dataset(Symbol(path, name))

    @_question
    def is_host_callback(self, path: str, name: str) -> bool:
        return self._data.is_host_callback(Symbol(path, name))

    @_question
    def serves_data(self, path: str, name: str) -> bool:
        return self._data.serves_data(Symbol(path, name))

    @_question
    def sets_default_device(self, path: str) -> bool:
        """Whether running a file may make a GPU the default device, in its own code or by an import."""
        starts = [Symbol(path, MAIN), Symbol(path, TOP_LEVEL)]
        starts += self._modules.symbols(path) if self.role(path) is Role.TEST else ()
        starts += (Symbol(file, TOP_LEVEL) for file in self._modules.imported(path))
        setting = (self._effects.of(one) for one in starts)
        return any(
            "default_device" in effects and ("gpu" in effects or "host_default" not in effects)
            for effects in setting
        )

    @_question
    def importers(self, path: str) -> tuple[str, ...]:
        return self._modules.importers(path)

    @_question
    def imported(self, path: str) -> tuple[str, ...]:
        """The project files that a file's imports run, wherever those stand in it."""
        return self._modules.imported(path)

    @_question
    def lost_imports(self, path: str) -> list[LostImport]:
        return list(lost_imports(self._modules, path))

    @_question
    def imports_any(self, libraries: str) -> bool:
        """Whether some file of the project imports one of the libraries."""
        return any(True for name in libraries.split() for _ in self._importing(name))

    @_question
    def entry_points(self, path: str) -> list[str]:
        """The files that lead to a file through imports and that nothing imports; or the file itself."""
        found = [path]
        for file in found:
            found += [one for one in self._modules.importers(file) if one not in found]
        return sorted(file for file in found if not self._modules.importers(file)) or [path]

    @_question
    def may_run_beside(self, path: str, words: str) -> bool:
        """Whether code with one of the features may be loaded in one process with a file.

        A module that nothing is seen to import may be used by any of the project's programs.
        """
        users = {one.path for one in self.users_anywhere(words)}
        found = list(self.entry_points(path)) if users else []
        if any(self.role(one) is Role.LIBRARY for one in found):
            return True
        for file in found:
            found += [one for one in self._modules.imported(file) if one not in found]
        return not users.isdisjoint(found)

    @_question
    def oldest_python(self) -> tuple[int, ...]:
        return self._packaging.oldest_python()

    @_question
    def run_on_import(self, words: str, libraries: str) -> dict[str, int]:
        """The files whose import may run code with one of the features, or import one of the libraries.

        With each, how many imports lie between it and that code.
        """
        modules, found = self._modules, list(self.users_anywhere(words))
        for symbol in found:
            if symbol.name not in (TOP_LEVEL, MAIN) and len(found) < _MOST_CLIMBED:
                users = [symbol.parent] if symbol.parent else [one[0] for one in self._graph.callers(symbol)]
                found += [one for one in dict.fromkeys(users) if one not in found]
        files = [one.path for one in found if one.name == TOP_LEVEL]
        for name in libraries.split():
            if not imports.child(self._project, self._project.root, name):
                files += self._importing(name)
        distances = dict.fromkeys(files, 0)
        for file in files:
            fresh = [one for one in modules.importers(file) if one not in distances]
            distances |= dict.fromkeys(fresh, distances[file] + 1)
            files += fresh
        return distances

    @_question
    def lineage(self, path: str, name: str) -> tuple[Symbol, ...]:
        """A class and its ancestors."""
        return self._modules.lineage(Symbol(path, name))

    @_question
    def users(self, path: str, words: str) -> list[str]:
        """The definitions in a file whose own code has one of the features."""
        return [one.name for one in self._users(path, Names.of(words))]

    @_question
    def users_anywhere(self, words: str) -> list[Symbol]:
        """The same over the whole project. Each word's last name nominates files, so it should be rare."""
        needles = (
            word.rstrip("*=").partition("=")[0].rpartition(".")[2].lstrip('"') for word in words.split()
        )
        files = sorted({file for needle in needles for file in self._modules.nominated(needle)})
        return [one for file in files for one in self._users(file, Names.of(words))]

    @_question
    def named(self, name: str) -> list[Symbol]:
        return self._modules.named(name)

    @_question
    def decorated(self, name: str) -> list[Symbol]:
        """The decorated functions and classes that have a name as their own, or as a string in their code."""
        modules, found = self._modules, []
        files = {file for quote in "\"'" for file in modules.nominated(quote + name + quote)}
        files.update(one.path for one in modules.named(name))
        for path in sorted(files.intersection(modules.nominated("@"))):
            for own, one in modules.record(path).definitions.items():
                is_named = "." not in own and (own == name or '"' + name in one.features)
                if is_named and any(reference.flags & DECORATES for reference in one.references):
                    found.append(Symbol(path, own))
        return found

    @_question
    def built_extensions(self) -> list[str]:
        """The dotted names in the code of a `setup.py` that makes extensions, which include theirs."""
        files = (path for path in self._project.files(".py") if os.path.basename(path) == "setup.py")
        features = (self._modules.features(one) for path in files for one in self._modules.symbols(path))
        building = (each for each in features if any("extension" in word.lower() for word in each))
        names = {word[1:] for each in building for word in each if word[0] == '"'}
        return sorted(name for name in names if all(map(str.isidentifier, name.split("."))))

    @_question
    def takers(self, name: str, *paths: str) -> list[Symbol]:
        """What may take a name from an extension, in some files or else in all. An import has no name."""
        files = (path for path in self._modules.nominated(name) if not paths or path in paths)
        return list(extensions.takers(self._modules, name, files))

    @_question
    def operator_takers(self, namespace: str, name: str) -> list[Symbol]:
        """The same for an operator. Where code spells out its namespace, other uses are of a namesake."""
        every = self.takers(name)
        return [one for one in every if extensions.spells(self._modules, one, f"{namespace}.{name}")] or every

    @_question
    def naming_file(self, name: str) -> list[str]:
        """The files whose code has a string with a file's name in it."""
        return [
            one for one in self._modules.nominated(name) if extensions.has_string(self._modules, one, name)
        ]

    def _importing(self, library: str) -> Iterator[str]:
        for path in self._modules.nominated(library):
            if any(one.module.partition(".")[0] == library for one in self._modules.record(path).imports):
                yield path

    def _users(self, path: str, words: Names) -> list[Symbol]:
        symbols = self._modules.symbols(path)
        return [one for one in symbols if words.meets(self._modules.features(one))]


def _key(target: Target) -> str:
    return digest(repr(target))[:8]


def ask_again(project: Project, targets: Iterable[Target], query: Query) -> None:
    """Repeats a recorded question, if it was put for one of the targets."""
    for target in targets:
        if _key(target) == query[1]:
            index_of(project, target).answer(*query[2:])


def index_of(project: Project, target: Target) -> Index:
    return project.derived(Index, target)
