"""The engine, kept alive between edits. One thread uses it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from lsprotocol import types
from pygls.uris import from_fs_path

from gpulint.engine.discovery import ONLY_WHEN_NAMED, SUFFIXES
from gpulint.engine.fixer import plan_fixes
from gpulint.engine.linter import Linter
from gpulint.engine.settings import Options
from gpulint.engine.stack import with_deep_stack
from gpulint.findings import Finding, Place, Position
from gpulint.lsp.documents import Buffer, Document
from gpulint.source.files import decode
from gpulint.source.notebook import cell_texts
from gpulint.source.python.limits import check_limits
from gpulint.source.python.parse import parse, python_tree
from gpulint.source.rows import kept_rows
from gpulint.source.text import NATIVE_SUFFIXES, LimitError, SourceError


class Session:
    """While a file does not parse, its last text that did stands in for it, and places are carried over."""

    def __init__(self, units: str, poll: Callable[[], None]) -> None:
        """`poll` is called often during any work, and may raise to end it."""
        self.units = units
        self.documents: Mapping[str, Document] = {}
        self.linter = Linter(Options())
        self._poll = poll
        self._analysed: dict[str, Document] = {}
        self._parsing: set[str] = set()  # the paths whose analysed text parses
        self._findings: dict[str, list[Finding]] = {}
        self._fixed: dict[str, dict[int, str]] = {}
        self._rows: dict[str, dict[int, int]] = {}

    def update(self, documents: Mapping[str, Document], folders: tuple[str, ...], *, relist: bool) -> None:
        self._analysed = {path: one for path, one in self._analysed.items() if path in documents}
        self._parsing &= documents.keys()
        for path, document in documents.items():
            if document == self.documents.get(path) and path in self._analysed:
                continue
            if with_deep_stack(partial(_parses, document)):
                self._parsing.add(path)
            elif path in self._parsing:
                continue
            self._analysed[path] = document
        self.documents, self._findings, self._fixed, self._rows = documents, {}, {}, {}
        overlays = {path: one.content for path, one in self._analysed.items()}
        options = Options(write_cache=False, folders=folders)
        self.linter = self.linter.after_edit(options, overlays, self._poll, relist=relist)

    def is_checked(self, path: str) -> bool:
        return _is_source(self.documents[path]) and not self.linter.configurations.excludes(path)

    def is_current(self, path: str) -> bool:
        """Whether the text that was analysed is the editor's."""
        return self._analysed[path].content == self.documents[path].content

    def findings(self, path: str) -> list[Finding]:
        """Raises `UsageError` for a broken configuration or baseline."""
        if path not in self._findings:
            self._findings[path] = self.linter.check([path]) if self.is_checked(path) else []
        return self._findings[path]

    def safely_fixed(self, path: str) -> dict[int, str]:
        """The texts that `--fix` would give the document's buffers; none if it changes nothing."""
        if path not in self._fixed:
            change = plan_fixes(self.linter, [path], unsafe=False).changes.get(path)
            if not change or 0 in self.documents[path].buffers:
                self._fixed[path] = {0: decode(path, change.after).text} if change else {}
            else:
                self._fixed[path] = cell_texts(change.after.decode())
        return self._fixed[path]

    def location(self, place: Place) -> types.Location | None:
        """`None` if its lines have been touched since they were analysed."""
        path, source = place.filename, self.linter.source(place.filename)
        analysed = self._analysed.get(path)
        if source and place.cell and (not analysed or 0 in analysed.buffers):
            place = replace(source.in_file(place), cell=0)  # a notebook as JSON
        if not analysed:
            on_disk = Buffer(from_fs_path(path) or "", source.text if source else "", self.units)
            if source and path.endswith(".ipynb"):
                at = types.Position(place.start.row - 1, 0)
                return types.Location(on_disk.uri, types.Range(at, at))
            return types.Location(on_disk.uri, types.Range(*map(on_disk.to_editor, (place.start, place.end))))
        old = analysed.buffers.get(place.cell) or next(iter(analysed.buffers.values()), None)
        now = next((one for one in self.documents[path].buffers.values() if old and one.uri == old.uri), None)
        if not old or not now:
            return None
        ends = [place.start, place.end]
        if old.text != now.text:
            rows = self._kept_rows(old, now)
            if any(row not in rows for row in range(place.start.row, place.end.row + 1)):
                return None
            ends = [Position(rows[end.row], end.column) for end in ends]
        return types.Location(now.uri, types.Range(*map(now.to_editor, ends)))

    def offset(self, path: str, uri: str, position: types.Position) -> int | None:
        """In the analysed text; `None` on a line that has been touched since."""
        source = self.linter.source(path)
        now = next(one for one in self.documents[path].buffers.values() if one.uri == uri)
        at = now.from_editor(position)
        for cell, old in self._analysed[path].buffers.items():
            for row, kept in self._kept_rows(old, now).items() if old.uri == uri else ():
                if kept == at.row and source:
                    start = Position(row, at.column)
                    return source.span(Place(path, start, start, cell=cell)).start
        return None

    def _kept_rows(self, old: Buffer, now: Buffer) -> dict[int, int]:
        if now.uri not in self._rows:
            self._rows[now.uri] = kept_rows(
                *([line.rstrip("\r\n") for line in one.lines] for one in (old, now))
            )
        return self._rows[now.uri]


def _is_source(document: Document) -> bool:
    return document.is_python or document.path.endswith((*SUFFIXES, *ONLY_WHEN_NAMED))


def _parses(document: Document) -> bool:
    """C++ always does: its parser recovers from errors. A file past a limit is reported as such."""
    if not _is_source(document) or document.path.endswith(NATIVE_SUFFIXES):
        return True
    try:
        with suppress(LimitError):
            source = decode(document.path, document.content)
            check_limits(source.text)
            if not python_tree(source.text):
                parse(source)  # its syntax may only be newer than this Python
    except SourceError:
        return False
    return True
