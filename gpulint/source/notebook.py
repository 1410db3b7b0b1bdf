"""A Jupyter notebook as one Python text, with the way back to its cells."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpulint.findings import Place, Position
from gpulint.source.notebook_magics import as_python
from gpulint.source.text import LimitError, SourceError, SourceText, Span, normal_form

_PUNCTUATION = re.compile(r"[\s,:]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_FIRST_INDENT = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]+[^\s#]")
_DECODER = json.JSONDecoder()


class Cell(NamedTuple):
    number: int  # from 1, counting cells of every kind
    text: str  # as the user wrote it
    rows_before: int  # in the joined text
    file_row: int  # of its first line in the JSON
    file_rows: int  # that its source takes there


@dataclass(frozen=True)
class NotebookText(SourceText):
    cells: tuple[Cell, ...]

    def place(self, start: int, end: int, label: str = "") -> Place:
        whole = super().place(start, end, label)
        if not self.cells:
            return whole
        index = bisect_right(self.cells, whole.start.row, key=lambda cell: cell.rows_before)
        cell = self.cells[max(index - 1, 0)]
        return replace(_moved(whole, -cell.rows_before), cell=cell.number)

    def span(self, place: Place) -> Span:
        cell = self._cell(place)
        return super().span(_moved(place, cell.rows_before) if cell else place)

    def first_line(self, place: Place) -> str:
        cell = self._cell(place)
        return SourceText(self.path, cell.text).first_line(place) if cell else ""

    def in_file(self, place: Place) -> Place:
        cell = self._cell(place)
        if not cell:
            return place
        at = Position(cell.file_row + min(place.start.row, cell.file_rows) - 1, 1)
        return replace(place, start=at, end=at)

    def _cell(self, place: Place) -> Cell | None:
        return next((cell for cell in self.cells if cell.number == place.cell), None)


def _moved(place: Place, rows: int) -> Place:
    start, end = (Position(max(at.row + rows, 1), at.column) for at in (place.start, place.end))
    return replace(place, start=start, end=end)


def notebook_text(path: str, document: str) -> NotebookText:
    """A notebook in another language gives an empty text. Raises `SourceError` when it is broken."""
    cells, parts, rows, file_row, counted = [], [], 0, 1, 0
    for number, start, end, source in _code_cells(document):
        text = _SURROGATE.sub("\ufffd", normal_form("".join(source))).replace("\0", "\ufffd")
        python = as_python(text)
        # IPython runs a cell that is indented as a whole.
        parts.append(("if True:\n" if _FIRST_INDENT.match(python) else "\n") + python + "\n")
        first_line = max(document.find('"', start, end), start)
        file_row, counted = file_row + document.count("\n", counted, first_line), first_line
        cells.append(Cell(number, text, rows + 1, file_row, max(document.count("\n", first_line, end), 1)))
        rows += parts[-1].count("\n")
    return NotebookText(path, "".join(parts), tuple(cells))


def cell_texts(document: str) -> dict[int, str]:
    """The code cells by number, with their own line ends."""
    return {number: "".join(source) for number, _, _, source in _code_cells(document)}


def with_cells(document: str, texts: Mapping[int, str]) -> str:
    """The notebook with new texts for some cells, laid out as before and otherwise untouched."""
    for number, start, end, source in reversed(list(_code_cells(document))):
        if number in texts:
            document = (
                document[:start] + _laid_out_like(document[start:end], source, texts[number]) + document[end:]
            )
    return document


def _laid_out_like(old: str, source: str | list[str], text: str) -> str:
    escapes = "\\u" in old and old.isascii()
    if isinstance(source, str):
        return json.dumps(text, ensure_ascii=escapes)
    inner = old[1:-1]
    lead, trail = inner[: len(inner) - len(inner.lstrip())], inner[len(inner.rstrip()) :]
    spelling = {_DECODER.raw_decode(old, start)[0]: old[start:end] for _, start, end in _children(old, 0)}
    lines = (
        spelling.get(line) or json.dumps(line, ensure_ascii=escapes) for line in re.findall(r".*\n|.+", text)
    )
    return f"[{lead}{(',' + (lead or ' ')).join(lines)}{trail}]"


def _code_cells(document: str) -> Iterator[tuple[int, int, int, Any]]:
    """Each Python cell's number, and the offsets and value of its source."""
    notebook = _load(document)
    if not _is_python(notebook.get("metadata")):
        return
    cells_start, _ = _member(document, document.index("{"), "cells")
    for number, ((_, start, _), cell) in enumerate(
        zip(_children(document, cells_start), notebook["cells"], strict=True), 1
    ):
        if not isinstance(cell, dict):
            raise SourceError(f"the notebook is broken: cell {number} is not an object")
        if cell.get("cell_type") != "code":
            continue
        source = cell.get("source")
        if not isinstance(source, str | list) or not all(isinstance(line, str) for line in source):
            raise SourceError(f"the notebook is broken: the source of cell {number} is not text")
        if _dig(cell, "metadata", "vscode", "languageId") in (None, "python"):
            yield number, *_member(document, start, "source"), source


def _load(document: str) -> dict[str, Any]:
    if not document.strip():
        raise SourceError("the notebook is empty")
    try:
        notebook = json.loads(document)
    except json.JSONDecodeError as error:
        raise SourceError(
            f"the notebook is not valid JSON: {error.msg}", error.lineno, error.colno
        ) from error
    except (RecursionError, ValueError) as error:
        raise LimitError("the notebook's JSON is nested too deeply, or holds an enormous number") from error
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise SourceError("the notebook has no list of cells: gpulint reads nbformat 4")
    return notebook


def _is_python(metadata: object) -> bool:
    language = _dig(metadata, "kernelspec", "language") or _dig(metadata, "language_info", "name")
    return not isinstance(language, str) or "python" in language.lower()


def _dig(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _member(document: str, start: int, wanted: str) -> tuple[int, int]:
    return [(begin, end) for key, begin, end in _children(document, start) if key == wanted][-1]


def _children(document: str, start: int) -> Iterator[tuple[str, int, int]]:
    """The keys and offsets of the values in the valid JSON object or array at `start`."""

    def after(offset: int) -> int:
        gap = _PUNCTUATION.match(document, offset)
        return gap.end() if gap else offset

    offset, key = after(start + 1), ""
    while document[offset] not in "]}":
        if document[start] == "{":
            key, offset = _DECODER.raw_decode(document, offset)
            offset = after(offset)
        _, end = _DECODER.raw_decode(document, offset)
        yield key, offset, end
        offset = after(end)
