"""Finds the imports of a file that should lead to the project's own code, and do not."""

from __future__ import annotations

from gpulint.analysis.facts import Facts, Unfollowed
from gpulint.findings import Obstacle
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered
from gpulint.source.text import SourceError, Span


def note_lost_imports(facts: Facts) -> None:
    lost = facts.index.lost_imports(facts.path)
    if not lost or _is_broken(facts, facts.path):
        return
    pending: list[nodes.Node] = [facts.project.derived(lowered, facts.path)]
    for node in pending:
        pending += (child for child in nodes.children(node) if isinstance(child, nodes.Statement))
        if isinstance(node, nodes.Import):
            span = Span(facts.path, node.start, node.end)
            for one in lost:
                if (node.module, node.level, node.name) == one.statement:
                    if not one.unparsed:
                        facts.add(Unfollowed(span, Obstacle.IMPORT, one.module, one.folder))
                    elif _is_broken(facts, one.unparsed):
                        facts.add(Unfollowed(span, Obstacle.UNREADABLE, one.unparsed))


def _is_broken(facts: Facts, path: str) -> bool:
    """LibCST decides, as a file's syntax may only be newer than this Python."""
    try:
        facts.project.derived(lowered, path)
    except SourceError:
        return True
    return False
