"""The text that an editor holds, and positions in the editor's units."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from lsprotocol import types

from gpulint.findings import Position
from gpulint.source.files import encoding_of
from gpulint.source.text import SourceError

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]*\Z")
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


@dataclass(frozen=True)
class Buffer:
    """A file's text, or one cell's. Only CR and LF end a line."""

    uri: str
    text: str
    units: str  # of a column: "utf-8", "utf-16" or "utf-32"
    version: int | None = None

    @cached_property
    def lines(self) -> list[str]:
        """With their ends. The last has none, and may be empty."""
        lines = _LINE.findall(self.text)
        return lines[:-1] if self.text and self.text[-1] not in "\r\n" else lines

    @property
    def line_end(self) -> str:
        return self.lines[0][len(self.lines[0].rstrip("\r\n")) :] or "\n"

    def to_editor(self, position: Position) -> types.Position:
        row = min(position.row, len(self.lines)) - 1
        codec, width = _CODECS[self.units]
        before = self.lines[row].rstrip("\r\n")[: position.column - 1 + self._mark(row)]
        return types.Position(row, len(before.encode(codec, "surrogatepass")) // width)

    def from_editor(self, position: types.Position) -> Position:
        return Position(position.line + 1, max(self._column(position) - self._mark(position.line), 0) + 1)

    def changed(self, change: types.TextDocumentContentChangeEvent, version: int) -> Buffer:
        text = change.text
        if isinstance(change, types.TextDocumentContentChangePartial):
            start, end = (
                sum(map(len, self.lines[: at.line])) + self._column(at)
                for at in (change.range.start, change.range.end)
            )
            text = self.text[:start] + text + self.text[end:]
        return Buffer(self.uri, text, self.units, version)

    def _column(self, position: types.Position) -> int:
        codec, width = _CODECS[self.units]
        line = self.lines[position.line].rstrip("\r\n") if position.line < len(self.lines) else ""
        return len(line.encode(codec, "replace")[: position.character * width].decode(codec, "ignore"))

    def _mark(self, row: int) -> int:
        """The engine's columns leave out a byte order mark."""
        return int(row == 0 and self.text.startswith("\ufeff"))


@dataclass(frozen=True)
class Document:
    """An open file. `buffers` has a notebook's Python cells by number from 1, or any other text under 0."""

    path: str
    buffers: Mapping[int, Buffer]
    is_python: bool = False  # by the editor's word, whatever its name

    @cached_property
    def content(self) -> bytes:
        """As the file would be saved."""
        if 0 not in self.buffers:
            cells = [
                {"cell_type": "code", "source": self.buffers[number].text}
                if number in self.buffers
                else {"cell_type": "markdown"}
                for number in range(1, max(self.buffers, default=0) + 1)
            ]
            return json.dumps({"cells": cells}).encode()
        text = self.buffers[0].text
        content = text.encode(errors="replace")
        with suppress(SourceError, LookupError):  # the engine reports a bad `coding:` comment
            content = text.removeprefix("\ufeff").encode(encoding_of(self.path, content), "replace")
        return content
