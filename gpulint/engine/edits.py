"""Applies edits to a file's bytes, leaving its encoding, line ends and all else as they were."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from gpulint.findings import Edit, Fix, Position
from gpulint.source.files import encoding_of
from gpulint.source.notebook import cell_texts, with_cells
from gpulint.source.text import NOTEBOOK_SUFFIX, SourceError

_LINE_END = re.compile(r"\r\n|\r|\n")


def compatible_edits(chosen: set[Edit], fix: Fix) -> bool:
    """Two fixes may share an edit, such as an import, but their other edits must not touch."""
    return not any(
        edit.cell == other.cell and edit.start <= other.end and other.start <= edit.end
        for edit in fix.edits
        if edit not in chosen
        for other in chosen
    )


def edited(path: str, content: bytes, edits: Iterable[Edit]) -> bytes:
    """Raises `SourceError` when the file's encoding cannot carry the result."""
    encoding = encoding_of(path, content)
    text = content.decode(encoding, "surrogateescape")
    by_cell = defaultdict(list)
    for edit in edits:
        by_cell[edit.cell].append(edit)
    if path.endswith(NOTEBOOK_SUFFIX):
        cells = cell_texts(text)
        result = with_cells(text, {cell: _applied(cells[cell], within) for cell, within in by_cell.items()})
    else:
        result = _applied(text, by_cell[0])
    try:
        if text.encode(encoding, "surrogateescape") == content:
            return result.encode(encoding, "surrogateescape")
    except UnicodeError:
        pass
    raise SourceError(f"the change cannot be written in the file's encoding, {encoding}")


def _applied(text: str, edits: list[Edit]) -> str:
    line_ends = list(_LINE_END.finditer(text))
    starts = [int(text.startswith("\ufeff")), *(line_end.end() for line_end in line_ends)]

    def offset(position: Position) -> int:
        return starts[position.row - 1] + position.column - 1 if position.row <= len(starts) else len(text)

    parts: list[str] = []
    done = 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end, edit.text)):
        newline = line_ends[min(edit.start.row, len(line_ends)) - 1][0] if line_ends else "\n"
        parts += text[done : offset(edit.start)], edit.text.replace("\n", newline)
        done = offset(edit.end)
    return "".join(parts) + text[done:]
