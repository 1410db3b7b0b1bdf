"""Reads a YAML file. Only its plain values are built, and a tag of any other kind is an unknown value."""

from __future__ import annotations

import json
from typing import Any

from gpulint.source.configuration.tree import DEEPEST, MOST_ENTRIES, ConfigurationError, Entry
from gpulint.source.project import Project
from gpulint.source.text import SourceError, Span

SUFFIXES = (".yaml", ".yml")
_LONGEST = 200_000  # characters; a longer file holds data
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = frozenset(_TAG + name for name in ("null", "bool", "int", "float", "str"))


def read(project: Project, path: str) -> Entry:
    """Raises `ConfigurationError`."""
    found = project.derived(_read, path)
    if isinstance(found, Entry):
        return found
    raise ConfigurationError(*found)


def _read(project: Project, path: str) -> Entry | tuple[Span, str]:
    import yaml

    start = Span(path, 0, 0)
    loader_class = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader  # ten times as fast
    try:
        text = project.text(path).text
        if len(text) > _LONGEST:
            return start, f"it is longer than {_LONGEST:,} characters"
        depth = 0
        for event in yaml.parse(text, loader_class):  # composing recurses, and parsing does not
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > DEEPEST:
                return start, "it is nested too deeply"
        loader = loader_class(text)
        root = loader.get_single_node()
        return _Builder(path, loader).entry(root, 0) if root else Entry(start, {})
    except yaml.MarkedYAMLError as error:
        offset = error.problem_mark.index if error.problem_mark else 0
        return Span(path, offset, offset), f"it is not valid YAML: {error.problem}"
    except (yaml.YAMLError, SourceError, ConfigurationError) as error:
        return start, str(error).partition("\n")[0]


class _Builder:
    def __init__(self, path: str, loader: Any) -> None:
        self._path, self._loader, self._count = path, loader, 0
        self._scalars: dict[tuple[str, str], Any] = {}

    def entry(self, node: Any, depth: int) -> Entry:
        span = Span(self._path, node.start_mark.index, node.end_mark.index)
        self._count += 1
        if self._count > MOST_ENTRIES or depth > DEEPEST:
            raise ConfigurationError(span, "it stands for too many values")
        if (node.id, node.tag) == ("sequence", _TAG + "seq"):
            return Entry(span, [self.entry(one, depth + 1) for one in node.value])
        if (node.id, node.tag) == ("mapping", _TAG + "map"):
            return Entry(span, self._keys(node, depth + 1))
        try:
            if node.id == "scalar" and not node.style and self._path.endswith(".json"):
                return Entry(span, json.loads(node.value))  # to YAML, `1e-05` is a word
            is_plain = node.id == "scalar" and node.tag in _PLAIN_TAGS
            if is_plain and (node.tag, node.value) not in self._scalars:
                self._scalars[node.tag, node.value] = self._loader.construct_object(node)
            return Entry(span, self._scalars[node.tag, node.value] if is_plain else ...)
        except (ValueError, LookupError):  # as for `!!int word`
            return Entry(span, ...)

    def _keys(self, node: Any, depth: int) -> dict[str, Entry]:
        own: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        for key, value in node.value:
            if key.tag == _TAG + "merge":
                for base in self.entry(value, depth).members:
                    merged = base.keys | merged
            elif key.id == "scalar":
                own[key.value] = self.entry(value, depth)
        return merged | own
