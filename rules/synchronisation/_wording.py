"""The labels that the rules about ordering share."""

from __future__ import annotations

from gpulint.analysis.domains.ordering.events import Access, AccessKind, Hazard
from gpulint.analysis.facts import Facts
from gpulint.rule import Diagnostic, Label, Rewrite
from gpulint.source.python import nodes, syntax
from gpulint.source.python.modules import lowered
from gpulint.source.text import Span

DONE = {
    AccessKind.READS: "read",
    AccessKind.WRITES: "written",
    AccessKind.HANDS_OVER: "handed over",
    AccessKind.ALLOCATES: "allocated",
    AccessKind.CALLS: "made by the caller",
}


def callee(facts: Facts, span: Span) -> str:
    return facts.text(span).partition("(")[0]


def stream(access: Access) -> str:
    return "a side stream" if access.switch else "the main stream"


def diagnostic(
    event: Hazard, message: str, at: Label, other: Label, advice: str, rewrite: Rewrite | None = None
) -> Diagnostic:
    """Adds the places that lead to each use, and those that chose its stream."""
    related = {other.span: other}
    for access, peer in (event.earlier, event.later), (event.later, event.earlier):
        own_calls = [span for span in access.via if span not in peer.via]
        if own_calls:
            related.setdefault(own_calls[-1], Label(own_calls[-1], f"{DONE[access.act]} in this call"))
        if access.switch:
            related.setdefault(access.switch, Label(access.switch, "the side stream becomes current"))
        if access.op and access.op.launch and access.op.stream != "current":
            related.setdefault(access.op.launch, Label(access.op.launch, "launched here"))
    related.pop(at.span, None)
    via = (*event.later.via, *event.earlier.via)
    return Diagnostic(message, at, tuple(related.values()), advice, via, rewrite)


def enclosing(facts: Facts, span: Span) -> list[nodes.Node]:
    return syntax.enclosing(facts.project.derived(lowered, span.path), span.start, span.end)


def line_before(facts: Facts, span: Span, line: str, kinds: tuple[type, ...]) -> Rewrite | None:
    """Inserts a line that names `torch` above the statement at `span`, if that is of one of the kinds."""
    around, body = enclosing(facts, span), facts.project.derived(lowered, span.path).body
    statement = [one for one in around if isinstance(one, nodes.Statement)][-1]
    imports = (one for one in body if isinstance(one, nodes.Import))
    has_torch = any(one.binds == "torch" and not one.name for one in imports)
    is_repeated = any(isinstance(one, nodes.Lambda | nodes.Comprehension) for one in around)
    indent = facts.project.text(span.path).text[: statement.start].rpartition("\n")[2]
    if not has_torch or is_repeated or indent.strip() or not isinstance(statement, kinds):
        return None
    start = statement.start - len(indent)
    return Rewrite((Label(Span(span.path, start, start), f"{indent}{line}\n"),), safe=False)
