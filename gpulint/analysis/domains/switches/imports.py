"""Runs the top level of those imported modules that may set a switch, or import one that may."""

from __future__ import annotations

from functools import cached_property

from gpulint.analysis.domains.switches import table
from gpulint.analysis.model import names
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.index import Role
from gpulint.source.python import nodes
from gpulint.source.text import Span

_FREELY_RUN = 30  # modules; after these, only the shortest ways to a switch are taken


class Imports(Tracker):
    _count = 0

    def imported(self, statement: nodes.Import, span: Span) -> None:
        is_library = not statement.level and statement.module.partition(".")[0] in table.libraries("imports")
        if is_library or not self._distances or is_for_typing(self.vm):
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
        if self.vm.index.role(self.vm.facts.path) is Role.LIBRARY:
            return {}  # its switches are those of whichever program uses it
        words = table.features("tf32", "benchmark", "determinism", "jit") + " .automatic_dynamic_shapes="
        return self.vm.index.run_on_import(words, " ".join(table.libraries("imports")))


def is_for_typing(vm: Machine) -> bool:
    return any(holds and nodes.path_of(test).endswith("TYPE_CHECKING") for test, holds in vm.tests_passed())
