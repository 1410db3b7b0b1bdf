"""Expands macros, and remembers where each stretch of the result was written."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from gpulint.source.native.directives import Directives, Macro
from gpulint.source.native.nodes import only_words
from gpulint.source.text import Span

_BODY_WORD = re.compile(r'"[^"\n]*"|(?<!\s)\s*##\s*|#\s*\w+|\w+')
_PASTE = re.compile(r"\s*##")
_OPENING = re.compile(r"\s*\(")
_BRACKET_OR_COMMA = re.compile(r"[(),]")
_DEVICE_CODE = re.compile(r"__(?:global|device)__[^;{}]{0,4000}\{")
_BRACE = re.compile(r"[{}]")
_MAX_DEPTH = 40
_MAX_GROWTH = 300_000  # characters that expansion may write for one file, beyond ten times its length
# Dispatch macros repeat a block for each type, and nest. One copy of a long block says it all.
_LONG_BLOCK = 300


@dataclass(slots=True)
class Piece:
    text: str
    path: str
    offset: int
    use: Span | None = None  # for a macro's body: the outermost invocation


class Expanded:
    """Text made of pieces."""

    def __init__(self, pieces: list[Piece]) -> None:
        self.pieces = pieces
        self.text = "".join([piece.text for piece in pieces])
        self._starts = [0, *accumulate([len(piece.text) for piece in pieces])]

    def cut(self, start: int, end: int) -> list[Piece]:
        result = []
        index = bisect_right(self._starts, start) - 1
        while start < end:
            piece, skip = self.pieces[index], start - self._starts[index]
            if part := piece.text[skip : skip + end - start]:
                result.append(Piece(part, piece.path, piece.offset + skip, piece.use))
            start += len(part)
            index += 1
        return result

    def _at(self, position: int) -> Piece:
        index = min(bisect_right(self._starts, position), len(self.pieces)) - 1
        piece = self.pieces[index]
        return Piece("", piece.path, piece.offset + position - self._starts[index], piece.use)

    def use(self, start: int, end: int) -> Span:
        """The second of the spans that `locate` gives."""
        return self._at(start).use or self.locate(start, end)[1]

    def locate(self, start: int, end: int) -> tuple[Span, Span]:
        """Where a stretch was written, and where it is used: these differ inside a macro's body."""
        first, last = self._at(start), self._at(max(start, end - 1))
        if (first.path, first.use) == (last.path, last.use) and first.offset <= last.offset:
            written = Span(first.path, first.offset, last.offset + 1)
        else:
            written = Span(first.path, first.offset, first.offset + len(self.cut(start, end)[0].text))
        use = first.use or written
        return written if written.path else use, use


def expand(path: str, own: Directives, inherited: Mapping[str, Macro], kept: frozenset[str]) -> Expanded:
    """A file's code with its own and its headers' macros expanded, except those named in `kept`."""
    return Expanded(_Expander(own, inherited, kept).expand([Piece(own.code, path, 0)], frozenset(), 0))


class _Expander:
    def __init__(self, own: Directives, inherited: Mapping[str, Macro], kept: frozenset[str]) -> None:
        self.own = own.macros
        self.inherited = inherited
        self.names = (inherited.keys() | own.macros.keys()) - kept
        self.allowance = _MAX_GROWTH + 10 * len(own.code)

    def expand(self, pieces: list[Piece], hidden: frozenset[str], depth: int) -> list[Piece]:
        text = "".join([piece.text for piece in pieces])
        words = only_words(text if depth else without_device_code(text))
        wanted = self.names.intersection(words.split()) - hidden
        if not wanted or depth > _MAX_DEPTH:
            return pieces
        source = Expanded(pieces)
        result: list[Piece] = []
        done = 0
        for start, name in _occurrences(wanted, words):
            if start < done or self.allowance < 0 or _is_quoted(text, start):
                continue
            end = start + len(name)
            macro = self._definition(name, source.use(start, end).start)
            if not macro:
                continue
            bounds = [] if macro.parameters is None else _argument_bounds(text, end)
            if bounds is None:
                continue
            end = bounds[-1][1] + 1 if bounds else end
            use = source.use(start, end)
            body = self._substitute(macro, _bind(macro, bounds, source), use, hidden, depth)
            self.allowance -= sum([len(piece.text) + 1 for piece in body])
            result += source.cut(done, start)
            result += self.expand(body, hidden | {name}, depth + 1)
            done = end
        return result + source.cut(done, len(source.text))

    def _definition(self, name: str, offset: int) -> Macro | None:
        for start, macro in reversed(self.own.get(name, ())):
            if start <= offset:
                return macro
        return self.inherited.get(name)

    def _substitute(
        self, macro: Macro, arguments: dict[str, list[Piece]], use: Span, hidden: frozenset[str], depth: int
    ) -> list[Piece]:
        body, done, pasted = macro.body, 0, -1
        result: list[Piece] = []
        expanded: dict[str, list[Piece]] = {}
        for name, start, end in _slots(body, macro.parameters or ()):
            before = body[done:start]
            if name.strip() == "##" and not arguments.get("__VA_ARGS__"):
                before = before.removesuffix(",")
            result.append(Piece(before, macro.path, macro.offset + done, use))
            done = end
            if name not in arguments:
                pasted = done if "##" in name else -1
                quoted = "".join([piece.text for piece in arguments.get(name.lstrip("# \t"), ())])
                string = f'"{quoted}"' if quoted.isidentifier() else '""'
                result.append(Piece("" if "##" in name else string, "", 0, use))
            elif _PASTE.match(body, done) or start == pasted:
                result += arguments[name]
            elif name in expanded:
                result += _repeated(expanded[name], use)
            else:
                expanded[name] = self.expand(arguments[name], hidden, depth + 1)
                result += expanded[name]
        result.append(Piece(body[done:], macro.path, macro.offset + done, use))
        return [piece for piece in result if piece.text]


def _occurrences(names: set[str], words: str) -> list[tuple[int, str]]:
    found, padded = [], f" {words} "
    for name in names:
        start = -1
        while (start := padded.find(f" {name} ", start + 1)) >= 0:
            found.append((start, name))
    return sorted(found)


def _is_quoted(text: str, position: int) -> bool:
    return text.count('"', text.rfind("\n", 0, position) + 1, position) % 2 == 1


@lru_cache(maxsize=1024)
def _slots(body: str, parameters: tuple[str, ...]) -> list[tuple[str, int, int]]:
    """Where a macro's body names a parameter, pastes or makes a string."""
    words = _BODY_WORD.finditer(body)
    return [(word[0], *word.span()) for word in words if word[0] in parameters or "#" in word[0]]


def _repeated(argument: list[Piece], use: Span) -> list[Piece]:
    text = "".join([piece.text for piece in argument])
    if len(text) < _LONG_BLOCK or not (";" in text or "<<<" in text):
        return argument
    stand_in = "[]{}" if text.lstrip("( \n").startswith("[") else ";" if text.endswith((";", "}")) else "0"
    return [Piece(stand_in, "", 0, use)]


def _argument_bounds(text: str, position: int) -> list[tuple[int, int]] | None:
    opening = _OPENING.match(text, position)
    if not opening:
        return None
    bounds, start, depth = [], opening.end(), 0
    for mark in _BRACKET_OR_COMMA.finditer(text, start):
        if mark[0] == "(":
            depth += 1
        elif depth:
            depth -= mark[0] == ")"
        else:
            bounds.append((start, mark.start()))
            start = mark.end()
            if mark[0] == ")":
                return bounds
    return None


def _bind(macro: Macro, bounds: list[tuple[int, int]], source: Expanded) -> dict[str, list[Piece]]:
    names = macro.parameters or ()
    if macro.variadic and len(bounds) > len(names) > 0:
        bounds = [*bounds[: len(names) - 1], (bounds[len(names) - 1][0], bounds[-1][1])]
    arguments: dict[str, list[Piece]] = {name: [] for name in names}
    for name, (start, end) in zip(names, bounds, strict=False):
        text = source.text[start:end]
        start += len(text) - len(text.lstrip())
        arguments[name] = source.cut(start, start + len(text.strip()))
    return arguments


def without_device_code(text: str) -> str:
    """Empties the bodies that run on the GPU. They trouble the grammar most, so each is parsed apart."""
    parts, done = [], 0
    for head in _DEVICE_CODE.finditer(text):
        if (
            head.start() < done
            or "__host__" in text[max(0, head.start() - 30) : head.end()]
            or "(" not in head[0]
        ):
            continue
        if head[0].count("(") != head[0].count(")"):
            continue
        depth = 0
        for brace in _BRACE.finditer(text, head.end() - 1):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                parts += [text[done : head.end()], " " * (brace.start() - head.end())]
                done = brace.start()
                break
        else:
            break
    return "".join([*parts, text[done:]])
