"""Switches that importing the checked file changes, when it is a module that others import."""

from __future__ import annotations

import os

from gpulint.analysis.domains.switches import table
from gpulint.analysis.domains.switches.conditions import is_unusual
from gpulint.analysis.domains.switches.events import SetOnImport
from gpulint.analysis.domains.switches.roots import is_under_main_guard
from gpulint.analysis.domains.switches.table import SwitchRow
from gpulint.analysis.domains.switches.writes import Saved, Switches
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import module_scope, resolver
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import Call, External, LazyScope, Value, literal
from gpulint.index import MAIN, TOP_LEVEL, Role, Symbol
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span


class ImportEffects(Tracker):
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
        if not self._at_top_level or is_unusual(vm.tracker(Switches).states.path):
            return
        *inner, _ = vm.frame.stack()
        if any(frame.function is None and frame.scope.path != vm.facts.path for frame in inner):
            return  # another module's top level, which is reported there
        statement = (span, *vm.via())[-1]
        if restores:
            self._writes = [write for write in self._writes if write[0] != slot]
        elif statement.path == vm.facts.path and statement.end and not is_under_main_guard(vm, statement):
            self._writes.append((slot, statement, span, spelling))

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
        setters = vm.index.users(vm.facts.path, table.features("switch", "process_wide"))
        for cls in (one for one in vm.module.body if isinstance(one, nodes.Class) and one.name in setters):
            with vm.inside(Frame(LazyScope(vm.facts.path, vm.top_level, []))):
                vm.run([one for one in cls.body if isinstance(one, nodes.Assign | nodes.Evaluate)])

    def _library_users(self) -> list[str] | None:
        """The files that import this one; `None` if it is not a library's module."""
        vm, index, path = self.vm, self.vm.index, self.vm.facts.path
        if index.role(path) is Role.TEST:
            return None
        users = [file for file in index.importers(path) if index.role(file) is not Role.TEST]
        defines = any(isinstance(one, nodes.Function | nodes.Class) for one in vm.module.body)
        folder, name = os.path.split(path)
        if users and all(map(self._is_launcher, users)):
            return None
        if users:
            # A module of settings alone is imported by a program for just this effect.
            is_deliberate = not defines and name != "__init__.py" and not any(map(index.importers, users))
            return None if is_deliberate else users
        names = vm.project.importable(folder)
        siblings = (os.path.join(folder, one) for one in names if one.endswith(".py") and "test" in one)
        if any(index.role(one) is Role.TEST for one in siblings):
            return None  # it is there for the tests
        is_module = "__init__.py" in names and defines and index.role(path) is Role.LIBRARY
        return [] if is_module or name == "__init__.py" or "__all__" in vm.top_level.bindings else None

    def _is_launcher(self, file: str) -> bool:
        """Whether another file only starts this program under a second name."""
        index, path = self.vm.index, self.vm.facts.path
        if index.role(path) is not Role.PROGRAM or not index.effects_in(file).keys() <= {TOP_LEVEL, MAIN}:
            return False
        mains = {Symbol(file, MAIN), Symbol(path, MAIN)}
        functions = (one.name for one in self.vm.module.body if isinstance(one, nodes.Function))
        return any(mains <= {one.symbol for one in index.callers(path, name)} for name in functions)

    def _import_in(self, file: str) -> Span | None:
        scope, files = module_scope(self.vm, file), resolver(self.vm, file).files
        for one in nodes.walk(scope.body if scope else [], nodes.Statement):
            if isinstance(one, nodes.Import) and self.vm.facts.path in files(
                one.module, one.level, [one.name]
            ):
                return Span(file, one.start, one.end)
        return None
