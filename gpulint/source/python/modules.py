"""Lowered modules, as a query: `project.derived(lowered, path)`."""

from __future__ import annotations

from gpulint.source.project import Project
from gpulint.source.python import nodes
from gpulint.source.python.lower import lower
from gpulint.source.python.plain import node_from_plain, node_to_plain


def lowered(project: Project, path: str) -> nodes.Module:
    """Raises `SourceError` when the file cannot be read or parsed."""
    source = project.text(path)
    project.holding_code()
    if project.code_store is None or path in project.parsed_parts:
        return lower(source, project.parsed_parts.get(path))
    key, content = f"lowered {path}", project.fingerprint(("text", path))
    module = project.code_store.load(key, content, node_from_plain)
    if not isinstance(module, nodes.Module):
        module = lower(source)
        project.code_store.save(key, module, content, node_to_plain)
    return module
