"""Switches that importing the checked file changes, when it is a module that others import."""

from __future__ import annotations

import os
import re

from gpulint.analysis.domains.switches import relevance
from gpulint.analysis.domains.switches.choices import is_unusual
from gpulint.analysis.domains.switches.events import SetOnImport
from gpulint.analysis.domains.switches.table import SwitchRow
from gpulint.analysis.domains.switches.writes import Saved, Switches
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import Call, External, LazyScope, Value, literal
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import imports, nodes
from gpulint.source.text import Span

_STARTERS = ("__main__.py", "setup.py", "sitecustomize.py", ".ipynb")
_SCRIPT_FOLDERS = frozenset({"scripts", "examples", "benchmarks", "tools", "bin", "demos", "recipes"})


class ImportEffects(relevance.SwitchTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._writes: list[tuple[str, Span, Span, str]] = []  # the slot, the statement, the write, its name
        self._at_top_level = True

    def entry_started(self, entry: Entry) -> None:
        if entry.function is None:
            self.vm.tracker(Switches).listeners.append(self._written)

    def _written(self, row: SwitchRow, value: Value, span: Span) -> None:
        self._note(row.slots[0], row.name, span, restores=value.note(Saved) is not None)

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        spelling = f"{owner.name}.{name}" if isinstance(owner, External) else ""
        if spelling in knowledge.names("switches", "process_wide", "attributes"):
            self._note(spelling, spelling, span, isinstance(value, External) and value.name == spelling)

    def called(self, call: Call, result: Value) -> Value:
        if self._at_top_level and call.name in knowledge.names("switches", "process_wide", "calls"):
            self._note(call.name, call.name, call.span, any(one[0] == call.name for one in self._writes))
        return result

    def discarded(self, value: Value, span: Span) -> None:
        call = value.made_by if isinstance(value, External) else None
        if call and call.name in knowledge.names("switches", "process_wide", "statements"):
            self._note(call.name, call.name, span, any(one[0] == call.name for one in self._writes))

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        name = str(literal(key))
        if name in knowledge.names("switches", "process_wide", "variables"):
            self._note(name, name, span, restores=False)

    def _note(self, slot: str, spelling: str, span: Span, restores: bool) -> None:
        vm = self.vm
        if not self._at_top_level or is_unusual(vm.tracker(Switches).worlds.path):
            return
        *inner, _ = vm.frame.stack()
        if any(frame.function is None and frame.scope.path != vm.facts.path for frame in inner):
            return  # another module's top level, which is reported there
        statement = (span, *vm.via())[-1]
        if restores:
            self._writes = [write for write in self._writes if write[0] != slot]
        elif statement.path == vm.facts.path and statement.end and not self._is_under_main_guard(statement):
            self._writes.append((slot, statement, span, spelling))

    def _is_under_main_guard(self, span: Span) -> bool:
        return any(guard.start <= span.start < guard.end for guard in relevance.main_guards(self.vm.module))

    def entry_finished(self, entry: Entry, result: Value) -> None:
        if entry.function:
            return
        self._run_class_bodies()
        self._at_top_level = False
        users = self._library_users() if self._writes else None
        for _, statement, write, spelling in self._writes if users is not None else ():
            importer = next(filter(None, map(self._import_in, users or ())), None)
            self.vm.facts.add(SetOnImport(statement, write, spelling, importer))

    def _run_class_bodies(self) -> None:
        """The interpreter works out a class's members on demand, and so passes over other statements."""
        vm = self.vm
        for cls in (one for one in vm.module.body if isinstance(one, nodes.Class)):
            for statement in cls.body:
                is_write = isinstance(statement, nodes.Assign | nodes.Evaluate) and re.match(
                    rf"[\w.]*(?:{relevance.pattern()})", vm.text(statement)
                )
                if is_write:
                    with vm.inside(Frame(LazyScope(vm.facts.path, vm.top_level, []))):
                        vm.run([statement])

    def _library_users(self) -> list[str] | None:
        """The files that import this one; `None` if it is not a library's module."""
        vm, project, path = self.vm, self.vm.project, self.vm.facts.path
        if path.endswith(_STARTERS) or relevance.supports_tests(project, path):
            return None
        importers = imports.importers(project, path, *vm.facts.target.source_roots)
        users = [file for file in importers if not relevance.supports_tests(project, file)]
        in_package = project.is_file(os.path.join(os.path.dirname(path), "__init__.py"))
        defines = any(isinstance(one, nodes.Function | nodes.Class) for one in vm.module.body)
        if relevance.main_guards(vm.module):  # a program, unless others take it for a library
            return users or None
        if path.endswith("__init__.py"):
            return users
        if users:
            # A module of settings alone is imported by a program for just this effect.
            is_deliberate = not defines and all(project.derived(relevance.is_script, file) for file in users)
            return None if is_deliberate else users
        folders = os.path.relpath(path, project.root).split(os.sep)[:-1]
        is_offered = in_package or "__all__" in vm.top_level.bindings
        return (
            []
            if is_offered and defines and _SCRIPT_FOLDERS.isdisjoint(folders) and not self._runs()
            else None
        )

    def _runs(self) -> bool:
        """Whether the top level does a program's work: loops, trains, or reads the command line."""
        body = [one for one in self.vm.module.body if not isinstance(one, nodes.Function | nodes.Class)]
        if any(isinstance(one, nodes.For | nodes.While | nodes.With) for one in body):
            return True
        paths = (nodes.path_of(node.callee) for node in nodes.walk(body) if isinstance(node, nodes.Call))
        return any(path == "main" or path.endswith((".parse_args", ".backward", ".fit")) for path in paths)

    def _import_in(self, file: str) -> Span | None:
        stem = os.path.basename(self.vm.facts.path.removesuffix(os.sep + "__init__.py")).removesuffix(".py")
        line = rf"^[ \t]*((?:from|import) .*\b{re.escape(stem)}\b.*)"
        found = re.search(line, self.vm.project.text_or_empty(file), re.MULTILINE)
        return Span(file, *found.span(1)) if found else None
