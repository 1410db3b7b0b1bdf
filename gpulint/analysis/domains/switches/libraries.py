"""Libraries that set switches for their user, when imported or called."""

from __future__ import annotations

import os
from dataclasses import replace

from gpulint.analysis.domains.switches import table
from gpulint.analysis.domains.switches.conditions import truths
from gpulint.analysis.domains.switches.events import Conditions, Setting
from gpulint.analysis.domains.switches.table import LibraryRow
from gpulint.analysis.domains.switches.writes import Switches, Variable, is_guess
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import FALSE, TRUE, Call, Constant, External, Mapping, Value, is_none
from gpulint.source.python import nodes
from gpulint.source.text import Span

_REQUIREMENTS = ("requirements.txt", "pyproject.toml", "setup.cfg", "environment.yml")


class Libraries(Tracker):
    def imported(self, statement: nodes.Import, span: Span) -> None:
        package = "" if statement.level else statement.module.partition(".")[0]
        rows = table.libraries("imports").get(package)
        if rows and package not in self.cells:
            self.remember(package, Variable(package))
            for row in rows:
                self._apply(row, TRUE, span, f"import {package}")
        if rows or package.startswith("torch"):
            self.vm.tracker(Switches).torch_is_imported = True

    def called(self, call: Call, result: Value) -> Value:
        for row in table.libraries("calls").get(call.name, ()):
            is_stopped = any(not is_none(call.keywords.get(keyword)) for keyword in row.unless.split())
            if not is_stopped and not is_none(value := _deciding_value(row, call)):
                self._apply(row, value or FALSE, call.span, call.name)
        return result

    def _apply(self, row: LibraryRow, value: Value, span: Span, spelling: str) -> None:
        switches = self.vm.tracker(Switches)
        if row.platform not in ("", self.vm.facts.target.platform) or (row.pinned and not self._pins(row)):
            return
        excluded = switches.variable(row.excluded_by[0]) if row.excluded_by else None
        if excluded and row.excluded_by and row.excluded_by[1] in (excluded.text or "").split(","):
            return
        is_sure = excluded is None or excluded.text is not None

        def written(answer: nodes.Literal, when: Conditions) -> dict[str, Setting | None]:
            implied = row.implied or bool(row.imports)
            setting = Setting(None, span, spelling, True, guessed=is_guess(when), is_implied=implied)
            return {
                slot: replace(setting, on=on if is_sure else None)
                for slot, on in (row.on if answer else row.off).items()
            }

        switches.change([(written(answer, when), when) for answer, when in truths(value)])

    def _pins(self, row: LibraryRow) -> bool:
        project = self.vm.project
        pinning = project.mentioning(row.pinned, *_REQUIREMENTS)
        return any(os.path.join(project.root, name) in pinning for name in _REQUIREMENTS)


def _deciding_value(row: LibraryRow, call: Call) -> Value | None:
    if not row.argument:
        return TRUE
    argument, *keys = row.argument.split(".")
    value = call.get(row.position, argument)
    for key in keys:
        holder = value.cells if isinstance(value, Mapping) else {}
        value = (value.attributes if isinstance(value, External) else holder).get(key)
    return value or Constant(row.default)
