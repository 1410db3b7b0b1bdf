"""Reads MMEngine's configuration files, which are Python: their literals, their names and their `_base_`."""

from __future__ import annotations

import os

from gpulint.source.configuration.tree import ConfigurationError, Entry, check_size, overlaid
from gpulint.source.project import Project
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered
from gpulint.source.text import SourceError, Span

_MOST_FILES = 50


def read(project: Project, path: str, seen: list[str] | None = None) -> Entry:
    """Raises `ConfigurationError`."""
    start, seen = Span(path, 0, 0), [] if seen is None else seen
    seen.append(path)
    if len(seen) > _MOST_FILES:
        raise ConfigurationError(start, "its bases have no end")
    try:
        body = project.derived(lowered, path).body
    except SourceError as error:
        raise ConfigurationError(start, str(error)) from None
    own: dict[str, Entry] = {}
    for statement in body:
        match statement:
            case nodes.Assign(targets=[nodes.Name(name=name)], value=value) if value:
                own[name] = _entry(path, value, own)
            case _:  # it may change whatever it names
                for node in nodes.walk(statement):
                    if isinstance(node, nodes.Name) and node.name != "_base_":
                        own[node.name] = Entry(Span(path, node.start, node.end), ...)
    result = Entry(start, {})
    for base in own.pop("_base_", Entry(start, [])).members:
        file = os.path.normpath(os.path.join(os.path.dirname(path), str(base.content)))
        if not isinstance(base.content, str) or not project.is_file(file):
            raise ConfigurationError(base.span, "a base is not in the project")
        result = overlaid(result, read(project, file, seen))
    check_size(Entry(start, own))
    return overlaid(_without_deleted(result, Entry(start, own)), _without_marks(Entry(start, own)))


def _entry(path: str, node: nodes.Expression, known: dict[str, Entry]) -> Entry:
    span = Span(path, node.start, node.end)
    match node:
        case nodes.Constant():
            return Entry(span, node.value)
        case nodes.Name() if node.name in known:
            return known[node.name]
        case nodes.Display():
            return Entry(span, [_entry(path, one, known) for one in node.items])
        case nodes.Call(callee=nodes.Name(name="dict")) if all(
            (one.keyword or "").isidentifier() for one in node.arguments
        ):
            return Entry(span, {str(one.keyword): _entry(path, one.value, known) for one in node.arguments})
        case nodes.Dictionary() if all(isinstance(key, nodes.Constant) for key in node.keys):
            pairs = zip(node.keys, node.values, strict=True)
            return Entry(
                span, {str(getattr(key, "value", "")): _entry(path, one, known) for key, one in pairs}
            )
    return Entry(span, ...)


def _without_deleted(base: Entry, top: Entry) -> Entry:
    """A section with `_delete_=True` inherits nothing."""
    if not isinstance(base.content, dict):
        return base
    kept = {
        key: _without_deleted(one, top.keys[key]) if key in top.keys else one
        for key, one in base.keys.items()
    }
    return Entry(base.span, {} if "_delete_" in top.keys and top.keys["_delete_"].content else kept)


def _without_marks(entry: Entry) -> Entry:
    kept = {key: _without_marks(one) for key, one in entry.keys.items() if key != "_delete_"}
    return Entry(entry.span, kept) if isinstance(entry.content, dict) else entry
