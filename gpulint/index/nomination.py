"""Nominates the files that may import a name, so that few are parsed. Only their records are evidence."""

from __future__ import annotations

import re

_NAME = r"(?!import\b)\w+"
_IMPORT = re.compile(rf"import\b(?:[ \t\\\n]*\((?:[\s,\\]+|#.*|{_NAME})*|(?:[ \t,.]+|\\\n|{_NAME})*)")
_FROM = re.compile(r"from\b([\w. \t\\\n]{0,500})\Z")
_WORD = re.compile(r"\w+")


def imported_words(text: str) -> set[str]:
    """The identifiers in a text's import statements, and in prose that looks like one."""
    words: set[str] = set()
    for statement in _IMPORT.finditer(text):
        start = statement.start()
        words.update(_WORD.findall(statement[0]))
        if origin := _FROM.search(text, max(start - 500, 0), start):
            words.update(_WORD.findall(origin[1]))
    return words
