"""gpulint inside flake8. flake8 chooses the files; gpulint's configuration holds as on the command line."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterator
from typing import ClassVar

from gpulint import __version__
from gpulint.engine.linter import Linter
from gpulint.engine.pages import all_pages
from gpulint.engine.settings import Options, UsageError
from gpulint.findings import Finding, Severity
from gpulint.report.context import printable
from gpulint.source.files import encoding_of
from gpulint.source.text import SourceError, normal_form

Report = tuple[int, int, str, type]


class Plugin:
    name = "gpulint"
    version = __version__

    # One linter serves a whole flake8 run, so that a module which many files import is lowered once.
    _current: ClassVar[tuple[Namespace, Linter] | None] = None

    def __init__(self, tree: object, filename: str, lines: list[str], options: Namespace) -> None:
        """flake8 runs a plugin once a file only if it takes `tree`."""
        self._path = os.path.abspath(filename)
        self._text = normal_form("".join(lines))
        self._options = options

    def run(self) -> Iterator[Report]:
        try:
            reports = [
                (finding.place.start.row, finding.place.start.column - 1, f"{finding.code} {finding.message}")
                for finding in self._findings()
            ]
        except UsageError as error:
            reports = [(1, 0, f"GPU002 gpulint is misconfigured: {error}")]
        except Exception as error:  # it would end the user's whole run
            reports = [(1, 0, f"GPU002 internal failure in gpulint: {type(error).__name__}: {error}")]
        return ((row, column, printable(text), Plugin) for row, column, text in reports)

    def _findings(self) -> list[Finding]:
        linter = self._linter()
        if linter.configurations.excludes(self._path):
            return []
        source = linter.source(self._path)
        if "-" in self._options.filenames or (source and source.text != self._text):
            linter = linter.seeing({self._path: self._content()})
        settings = linter.settings(self._path)
        return [
            finding
            for finding in linter.faults([self._path])  # flake8 shows no related places
            if finding.severity is not Severity.NOTE or settings.strict or settings.names(finding.code)
        ]

    def _content(self) -> bytes:
        """flake8's text, back in the encoding that it declares."""
        plain = self._text.encode(errors="replace")
        try:
            return self._text.encode(encoding_of(self._path, plain), "replace")
        except SourceError:  # the check reports it
            return plain

    def _linter(self) -> Linter:
        flags = self._options
        if Plugin._current is None or Plugin._current[0] is not flags:
            asked = {*(flags.select or ()), *(flags.extend_select or ())}
            named = tuple(code for code in all_pages() if code in asked)
            Plugin._current = (
                flags,
                Linter(Options(({"extend-select": named},), ignore_noqa=flags.disable_noqa)),
            )
        return Plugin._current[1]
