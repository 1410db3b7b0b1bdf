"""A file's text in one normal form, and stretches of it."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpulint.findings import Place, Position

HEADER_SUFFIXES = (".cuh", ".h", ".hpp")
NATIVE_SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".cxx", ".h", ".hpp", ".hip")
NOTEBOOK_SUFFIX = ".ipynb"
CONFIGURATION_SUFFIXES = (".yaml", ".yml", ".toml", ".gin", ".cfg")


class Span(NamedTuple):
    """Character offsets into the `SourceText` of an absolute path."""

    path: str
    start: int
    end: int

    def contains(self, other: Span) -> bool:
        return self.path == other.path and self.start <= other.start and other.end <= self.end


class SourceError(Exception):
    """A file cannot be read or parsed."""

    def __init__(self, message: str, row: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.position = Position(row, column)


class LimitError(SourceError):
    """A file is past one of the stated limits."""


@dataclass(frozen=True)
class SourceText:
    """Decoded, without a byte order mark, and with every line end a line feed.

    Positions count through the whole text. Places are what the user sees, which differs in a notebook.
    """

    path: str
    text: str

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def position(self, offset: int) -> Position:
        row = bisect_right(self.line_starts, offset)
        return Position(row, offset - self.line_starts[row - 1] + 1)

    def offset(self, position: Position) -> int:
        """The nearest offset that lies within the text."""
        if position.row > len(self.line_starts):
            return len(self.text)
        return min(self.line_starts[max(position.row, 1) - 1] + max(position.column, 1) - 1, len(self.text))

    def place(self, start: int, end: int, label: str = "") -> Place:
        return Place(self.path, self.position(start), self.position(end), label)

    def span(self, place: Place) -> Span:
        return Span(self.path, self.offset(place.start), self.offset(place.end))

    def first_line(self, place: Place) -> str:
        """The line on which a place starts, as the user wrote it."""
        start = self.offset(Position(place.start.row, 1))
        end = self.text.find("\n", start)
        return self.text[start : end if end >= 0 else None]

    def in_file(self, place: Place) -> Place:
        """The place for tools that know only the file's own rows."""
        return place


def normal_form(text: str) -> str:
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
