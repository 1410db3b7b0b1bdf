"""Parses Python with LibCST."""

from __future__ import annotations

import ast
import re
import warnings
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from gpulint.source.outline import Stretch, python_outline
from gpulint.source.python.limits import check_limits
from gpulint.source.text import LimitError, SourceError, SourceText

if TYPE_CHECKING:
    import libcst

_MIXED_INDENT = re.compile(r" \t|\t ")
_PARSER_PROSE = re.compile(r"^(?:parser|tokenizer) error: (?:error at \d+:\d+: )?| at byte range \d+\.\.\d+")


def parse(source: SourceText) -> libcst.Module:
    """Raises `SourceError` when the text is not Python, or is past a limit."""
    import libcst  # slow to import, and a cached run never parses

    check_limits(source.text)
    try:
        return libcst.parse_module(_indented_with_spaces(source.text))
    except libcst.CSTValidationError as error:
        raise _syntax_error(source, str(error), 1, 1) from error
    except libcst.ParserSyntaxError as error:
        message = _PARSER_PROSE.sub("", error.message)
        if "too many indent" in message:
            raise LimitError("blocks nest past Python's limit of 100 levels") from error
        raise _syntax_error(source, message, error.raw_line, error.raw_column + 1) from error


def _indented_with_spaces(text: str) -> str:
    """LibCST refuses some mixtures of tabs and spaces that Python accepts. Lowering reads no white space."""
    if "\t" not in text or not _MIXED_INDENT.search(text) or python_tree(text) is None:
        return text
    pieces, done = list[str](), 0
    for start, _ in python_outline(text, Stretch(0, len(text))).statements:
        line = text.rfind("\n", 0, start) + 1
        pieces += text[done:line], text[line:start].expandtabs()
        done = start
    return "".join(pieces) + text[done:]


def parse_in_parts(source: SourceText, known: dict[str, libcst.Module]) -> libcst.Module:
    """Parses only the top-level definitions whose text is not in `known`, and leaves this text's there."""
    import libcst

    text, earlier = source.text, dict(known)
    check_limits(text)
    starts = [statement.start for statement in python_outline(text, Stretch(0, len(text))).statements]
    cuts = [
        start
        for before, start in pairwise(starts)
        if text.startswith(("\ndef ", "\nclass ", "\n@"), start - 1) and text[before] != "@"
    ]
    parts = [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
    known.clear()
    try:
        known.update((part, earlier.get(part) or libcst.parse_module(part)) for part in parts)
    except (libcst.CSTValidationError, libcst.ParserSyntaxError):
        return parse(source)  # for the error's true place
    return libcst.Module([statement for part in parts for statement in known[part].body])


@lru_cache(1)  # an editor asks whether a text parses just before the index reads it
def python_tree(text: str) -> ast.Module | None:
    """The tree of Python's own parser, which is five times as fast; `None` if it refuses the text."""
    try:
        return _compile(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _compile(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def _syntax_error(source: SourceText, message: str, row: int, column: int) -> SourceError:
    """Prefers Python's own words and position, which LibCST's older releases do not match."""
    try:
        _compile(source.text)
    except SyntaxError as error:
        # An earlier complaint may only be about syntax newer than this Python.
        if error.lineno and (row == 1 or error.lineno >= row - 1):
            message, row, column = error.msg, error.lineno, error.offset or 1
    except (ValueError, RecursionError, MemoryError):
        pass
    else:
        return LimitError(f"this is valid Python, but LibCST cannot parse it: {message}", row, column)
    return SourceError(f"syntax error: {message}", row, column)
