"""The values in a configuration file, each with its place."""

from __future__ import annotations

from types import EllipsisType
from typing import NamedTuple

from gpulint.source.python import nodes
from gpulint.source.text import Span

MOST_ENTRIES = 20_000  # in one configuration, with what is shared counted at each use
DEEPEST = 40
_CLASS_KEYS = ("name", "type", "target", "_target_", "class_path")


class Entry(NamedTuple):
    """With `content` as `...`, the value is not known."""

    span: Span
    content: dict[str, Entry] | list[Entry] | nodes.Literal | EllipsisType

    @property
    def keys(self) -> dict[str, Entry]:
        return self.content if isinstance(self.content, dict) else {}

    @property
    def members(self) -> list[Entry]:
        """Those of a list; any other entry stands for itself."""
        return self.content if isinstance(self.content, list) else [self]


class ConfigurationError(Exception):
    def __init__(self, span: Span, cause: str) -> None:
        super().__init__(cause)
        self.span = span


def overlaid(base: Entry, top: Entry) -> Entry:
    """Sections are merged key by key, and anything else is replaced."""
    if not (isinstance(base.content, dict) and isinstance(top.content, dict)):
        return top
    shared = {key: overlaid(base.keys[key], one) for key, one in top.keys.items() if key in base.keys}
    return Entry(top.span, base.keys | top.keys | shared)


def agreed(entries: list[Entry], is_section: bool = False) -> Entry:
    """What holds in each of several files that has the key at all.

    Sections that describe different classes have nothing to agree on, so the first stands for them.
    """
    first = entries[0]
    kinds = {repr(one.keys[key].content) for one in entries for key in _CLASS_KEYS if key in one.keys}
    if len(entries) == 1 or (len(kinds) > 1 and is_section):
        return first
    if all(isinstance(one.content, dict) for one in entries):
        keys = dict.fromkeys(key for one in entries for key in one.keys)
        return Entry(
            first.span,
            {key: agreed([one.keys[key] for one in entries if key in one.keys], True) for key in keys},
        )
    is_same = all(one.content == first.content for one in entries)
    return first if is_same else Entry(first.span, ...)


def check_size(root: Entry) -> None:
    """What is shared may make a small file stand for a huge tree."""
    found = [(root, 0)]
    for entry, depth in found:
        if len(found) > MOST_ENTRIES or depth > DEEPEST:
            raise ConfigurationError(root.span, "it stands for too many values")
        inner = entry.content if isinstance(entry.content, list) else entry.keys.values()
        found += ((one, depth + 1) for one in inner)
