"""Runs the top level of those imported modules that may set a switch, or import one that may."""

from __future__ import annotations

import re
from functools import cached_property
from itertools import count

from gpulint.analysis.domains.switches import table
from gpulint.analysis.domains.switches.relevance import SwitchTracker, names_a_setter, pattern, setter_names
from gpulint.analysis.model import names
from gpulint.source.index import called_names, run_on_import
from gpulint.source.project import Project
from gpulint.source.python import imports, nodes
from gpulint.source.search import matches
from gpulint.source.text import Span

_STRING = re.compile(r""""[^"\n]*"|'[^'\n]*'""")
_SETS_BY_NAME = r"environ\b|putenv|setattr"
_FREELY_RUN = 30  # modules; after these, only the shortest ways to a switch are taken


class Imports(SwitchTracker):
    _count = 0

    def imported(self, statement: nodes.Import, span: Span) -> None:
        is_library = not statement.level and statement.module.partition(".")[0] in table.libraries("imports")
        if (
            is_library
            or not self._distances
            or any(holds and "TYPE_CHECKING" in text for text, holds in self.vm.guards)
        ):
            return
        module = f"{statement.module}.{statement.name}" if statement.name else statement.module
        for file in names.resolver(self.vm, span.path).files(module, statement.level):
            self.run(file, span)

    def run(self, file: str, span: Span) -> None:
        distance = self._distances.get(file)
        if distance is None:
            return
        self._count += file not in self.vm.modules
        if self._count <= _FREELY_RUN or distance < self._distances.get(span.path, 0) or not distance:
            self.vm.run_module(file, span)

    @cached_property
    def _distances(self) -> dict[str, int]:
        return self.vm.project.derived(_distances, *self.vm.facts.target.source_roots)


def _distances(project: Project, *roots: str) -> dict[str, int]:
    """For each module whose import may set a switch, how many imports lie between it and the switch."""
    setters = project.mentioning(pattern(), ".py")
    fresh = {file for file in setters if project.kept(_acts_on_import, file)}
    callers = {file for name in setter_names(project) for file in project.calling(name)}
    fresh.update(
        file
        for file in callers
        for setter in project.derived(imports.imported_files, file, *roots).intersection(setters)
        if file in imports.possible_importers(project, setter)
    )
    for library in table.libraries("imports"):
        is_own = imports.child(project, project.root, library) or project.root.endswith(library)
        fresh.update(() if is_own else project.importing(library))
    return project.kept(_distances_to, "\0".join(sorted(fresh)), *roots)


def _distances_to(project: Project, files: str, *roots: str) -> dict[str, int]:
    """It rests on import lines alone, so it outlasts most edits."""
    fresh, found = set(filter(None, files.split("\0"))), dict[str, int]()
    for distance in count():
        if not fresh:
            break
        found.update(dict.fromkeys(fresh, distance))
        fresh = {
            user for file in fresh for user in project.derived(imports.importers, file, *roots)
        } - found.keys()
    return found


def _acts_on_import(project: Project, path: str) -> bool:
    text = run_on_import(project.text_or_empty(path))
    sets_one = matches(pattern(), text if matches(_SETS_BY_NAME, text) else _STRING.sub("", text))
    return sets_one or names_a_setter(project, called_names(text))
