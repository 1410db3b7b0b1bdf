"""Refuses text that would exhaust LibCST's stack, time or memory, before LibCST sees it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from gpulint.source.outline import PYTHON_STRING
from gpulint.source.text import LimitError

MAX_DEPTH = 3_000
MAX_TOKENS = 400_000

_NOT_CODE = re.compile(rf"#[^\n]*|{PYTHON_STRING}|\\\n")
_FIELD = re.compile(r"\{[^{}]*\}|[{}]")
_TOKEN = re.compile(
    r"""[-+&|^~<>()\[\]{},;:=\n"]|\.(?!\d)|[*/%@](?:[\s+~-]*[-+])?"""
    r"|\b(?:and|or|not|if|in|for|await|lambda|yield)\b"
)
_BRANCH = re.compile(r"^([ \t\f]*)(el)?if\b", re.MULTILINE)
_ONE_KIND_OF_BRACKET = str.maketrans("[{]}", "(())")
_CONTINUED = "\v"  # stands for a line end that does not end the statement


@lru_cache(1)  # the analysis asks, and then the parser
def check_limits(text: str) -> None:
    """Raises `LimitError` at the row where a limit is passed."""
    if len(text) <= MAX_DEPTH:
        return
    code = _NOT_CODE.sub(_without_prose, text)
    if len(code) > MAX_TOKENS and len(_TOKEN.findall(code)) > MAX_TOKENS:
        raise LimitError(f"the file has more than the limit of {MAX_TOKENS:,} operators, brackets and lines")
    for start, end in _long_statements(code):
        if (index := _too_deep(_TOKEN.findall(code, start, end))) is not None:
            offset = next(islice(_TOKEN.finditer(code, start, end), index, None)).start()
            raise LimitError(
                f"an expression nests or chains past the limit of {MAX_DEPTH:,} levels", _row(code, offset)
            )
    if code.count("elif") > MAX_DEPTH and (branch := _too_many_branches(code)) is not None:
        raise LimitError(
            f"an `if` has more than the limit of {MAX_DEPTH:,} `elif` branches", _row(code, branch)
        )


def _without_prose(token: re.Match[str]) -> str:
    text = token[0]
    if text[0] == "#":
        return ""
    line_ends = _CONTINUED * text.count("\n")
    if text[0] == "\\":
        return line_ends
    if len(text) > MAX_DEPTH and re.search(
        "[ft]r?$", token.string[max(token.start() - 2, 0) : token.start()].lower()
    ):
        return (
            '"[' + ",".join(_FIELD.findall(text.replace("\n", " "))) + "]" + line_ends
        )  # its fields are code
    return '"' + line_ends


def _row(code: str, offset: int) -> int:
    return code.count("\n", 0, offset) + code.count(_CONTINUED, 0, offset) + 1


def _long_statements(code: str) -> Iterator[tuple[int, int]]:
    """Those that could be too deep: a character adds two levels at most."""
    start = end = depth = 0
    for line in code.translate(_ONE_KIND_OF_BRACKET).split("\n"):
        end += len(line) + 1
        depth += line.count("(") - line.count(")")
        if depth <= 0:
            if end - start > MAX_DEPTH // 2:
                yield start, end
            start, depth = end, 0
    yield start, end


def _too_deep(tokens: list[str]) -> int | None:
    """The token at which the syntax tree would get too deep.

    An item, such as an argument, is a chain of terms joined by loose operators such as `+`. A term is a
    chain of products, attributes, strings and brackets. Each link of either chain is a level.
    """
    outer: list[tuple[int, int, int, int, int]] = []
    items = terms = brackets = 0  # the deepest so far: in this bracket, in this item, in this term
    loose = tight = 0  # links in this item, and in this term
    in_header = False  # between `lambda` and `:`, or `for` and `in`, where a comma ends no item
    for index, token in enumerate(tokens):
        if token in "([{":
            outer.append((items, terms, brackets, loose, tight + 1))
            items = terms = brackets = loose = tight = 0
        elif token in ")]}":
            inside = max(items, loose + max(terms, tight + brackets))
            items, terms, brackets, loose, tight = outer.pop() if outer else (0, 0, 0, 0, 0)
            brackets = max(brackets, inside)
        elif token in ",;\n":
            if not in_header if token == "," else not outer:
                items = max(items, loose + max(terms, tight + brackets)) if outer else 0
                terms = brackets = loose = tight = 0
            continue
        elif token[0] in '."*/%@':
            tight += len(token)
        elif token in ("=", ":", "in"):
            in_header = in_header and token == "="
        else:
            terms, loose = max(terms, tight + brackets), loose + 1
            brackets = tight = 0
            in_header = in_header or token in ("lambda", "for")
        if loose + max(terms, tight + brackets) + len(outer) > MAX_DEPTH:
            return index
    return None


def _too_many_branches(code: str) -> int | None:
    """The offset of the `elif` that makes too many, counting those of the `if`s around it."""
    chains: dict[int, int] = {}
    for branch in _BRANCH.finditer(code):
        indent = len(branch[1])
        chains = {level: count for level, count in chains.items() if level < indent + bool(branch[2])}
        chains[indent] = chains.get(indent, 0) + bool(branch[2])
        if sum(chains.values()) > MAX_DEPTH:
            return branch.start()
    return None
