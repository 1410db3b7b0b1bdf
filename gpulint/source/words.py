"""Finds the files whose bytes hold a word, in time that does not grow with the project."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

_SCANS = 80  # of every file; they cost about as much as listing each file's identifiers
_MOST_WORDS_KEPT = 500  # over an edit, as each half-typed name leaves one
_DEFINITIONS = [re.compile(keyword + rb"[\s\\]+(?=(\w+))") for keyword in (b"def", b"class")]
_SEPARATORS = bytes(byte if re.match(rb"\w", bytes([byte])) else ord(" ") for byte in range(256))


class WordSearch:
    def __init__(self, contents: dict[str, bytes]) -> None:
        self.contents = contents
        self._found: dict[bytes, tuple[str, ...]] = {}
        self._vocabulary: _Vocabulary | None = None
        self._edited: set[str] = set()
        self._defined: dict[str, frozenset[bytes]] = {}

    def files_with(self, word: str) -> tuple[str, ...]:
        """In sorted order, if `contents` is."""
        if not word.isascii():  # a file may be in any encoding
            return tuple(self.contents)
        needle = word.encode()
        if needle not in self._found:
            files = self._candidates(needle)
            self._found[needle] = tuple(path for path in files if needle in self.contents[path])
        return self._found[needle]

    def files_naming(self, name: str, *, as_attribute: bool = False) -> tuple[str, ...]:
        """Those in which a name is a whole identifier."""
        files, word = self.files_with(name), re.escape(name)
        if not name.isascii():
            return files
        # With the name first, the search is as fast as one for a plain word.
        before = rf"(?<=\.{word})" if as_attribute else rf"(?<!\w{word})"
        pattern = re.compile(rf"{word}{before}(?!\w)".encode())
        return tuple(path for path in files if pattern.search(self.contents[path]))

    def files_defining(self, name: str) -> tuple[str, ...]:
        """Those in which a name follows `def` or `class`. One pass over the project serves every name."""
        if not name.isascii():
            return tuple(self.contents)
        self._defined = self._defined or {path: _defined_in(text) for path, text in self.contents.items()}
        needle = name.encode()
        return tuple(path for path, names in self._defined.items() if needle in names)

    def replace(self, path: str, content: bytes) -> None:
        old, self.contents[path] = self.contents[path], content
        self._edited.add(path)
        if self._defined:
            self._defined[path] = _defined_in(content)
        kept = list(self._found.items())[-_MOST_WORDS_KEPT:]
        self._found = {needle: files for needle, files in kept if (needle in old) == (needle in content)}

    def _candidates(self, needle: bytes) -> Iterable[str]:
        identifier = max(needle.translate(_SEPARATORS).split(), key=len, default=b"")
        if len(identifier) < 4 or (not self._vocabulary and len(self._found) < _SCANS):
            return self.contents
        self._vocabulary = self._vocabulary or _Vocabulary(self.contents)
        return sorted(self._vocabulary.files_with(identifier) | self._edited)


def _defined_in(content: bytes) -> frozenset[bytes]:
    return frozenset(name for pattern in _DEFINITIONS for name in pattern.findall(content))


class _Vocabulary:
    """The distinct identifiers of a project take a thirtieth of the room of its text."""

    def __init__(self, contents: dict[str, bytes]) -> None:
        holders: defaultdict[bytes, list[str]] = defaultdict(list)
        for path, content in contents.items():
            for identifier in set(content.translate(_SEPARATORS).split()):
                holders[identifier].append(path)
        self._text = b" ".join(holders)
        self._ends = list(accumulate(len(identifier) + 1 for identifier in holders))
        self._holders = list(holders.values())

    def files_with(self, part: bytes) -> set[str]:
        found = (bisect_right(self._ends, match.start()) for match in re.finditer(part, self._text))
        return set[str]().union(*(self._holders[number] for number in found))
