"""The values that a project's YAML files give to keys that are named for switches."""

from __future__ import annotations

import re
from functools import cache

from gpulint.source.project import Project

_KEY = r"\w*(?i:benchmark|tf32|deterministic|matmul_precision)\w*"
_ENTRY = re.compile(rf"^[ \t]*({_KEY}):[ \t]*[\"']?([^\s\"'#]+)", re.MULTILINE)
_WORDS: dict[str, bool | str] = {"true": True, "false": False} | {w: w for w in ("highest", "high", "medium")}


@cache
def names_a_switch(key: str) -> bool:
    return re.fullmatch(_KEY, key) is not None


def agreed_values(project: Project) -> dict[str, bool | str]:
    """Without the keys on which the files differ: which of them a run reads is not known."""
    found: dict[str, set[str]] = {}
    for text in project.mentioning(_KEY + ":", ".yaml", ".yml").values():
        for key, word in _ENTRY.findall(text):
            found.setdefault(key, set()).add(word.lower())
    return {
        key: _WORDS[min(words)] for key, words in found.items() if len(words) == 1 and words <= _WORDS.keys()
    }
