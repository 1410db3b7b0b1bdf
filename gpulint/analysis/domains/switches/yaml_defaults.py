"""The values that a project's YAML files give to keys that are named for switches.

They stand in where the way from the file to the code cannot be followed.
"""

from __future__ import annotations

import re
from functools import cache

from gpulint.source.configuration import yaml_files
from gpulint.source.configuration.tree import ConfigurationError, Entry
from gpulint.source.project import Project
from gpulint.source.text import Span

_KEY = r"\w*(?i:benchmark|tf32|deterministic|matmul_precision)\w*"
_WORDS = ("highest", "high", "medium")
_MOST_FILES = 200


@cache
def names_a_switch(key: str) -> bool:
    return re.fullmatch(_KEY, key) is not None


def agreed_values(project: Project) -> dict[str, tuple[bool | str, Span]]:
    """Without the keys on which the files differ: which of them a run reads is not known."""
    paths = project.mentioning(_KEY + ":", *yaml_files.SUFFIXES)
    try:
        entries = [yaml_files.read(project, path) for path in paths] if len(paths) <= _MOST_FILES else []
    except ConfigurationError:
        return {}
    found: dict[str, list[Entry]] = {}
    for entry in entries:
        entries += entry.content if isinstance(entry.content, list) else entry.keys.values()
        for key in filter(names_a_switch, entry.keys):
            found.setdefault(key, []).append(entry.keys[key])
    return {
        key: (value, first.span)
        for key, (first, *others) in found.items()
        if isinstance(value := first.content, bool | str)
        and (isinstance(value, bool) or value in _WORDS)
        and all(one.content == value for one in others)
    }
