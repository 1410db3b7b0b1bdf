"""The labels that the rules about ordering share."""

from __future__ import annotations

from gpulint.analysis.domains.ordering.events import Act, Hazard, Touch
from gpulint.analysis.facts import Facts
from gpulint.rule import Diagnostic, Label, Rewrite
from gpulint.source.text import Span

DONE = {
    Act.READS: "read",
    Act.WRITES: "written",
    Act.HANDS_OVER: "handed over",
    Act.ALLOCATES: "allocated",
    Act.CALLS: "made by the caller",
}


def callee(facts: Facts, span: Span) -> str:
    return facts.text(span).partition("(")[0]


def stream(touch: Touch) -> str:
    return "a side stream" if touch.switch else "the main stream"


def diagnostic(
    event: Hazard, message: str, at: Label, other: Label, advice: str, rewrite: Rewrite | None = None
) -> Diagnostic:
    """Adds the places that lead to each use, and those that chose its stream."""
    related = {other.span: other}
    for touch, peer in (event.earlier, event.later), (event.later, event.earlier):
        own_calls = [span for span in touch.via if span not in peer.via]
        if own_calls:
            related.setdefault(own_calls[-1], Label(own_calls[-1], f"{DONE[touch.act]} in this call"))
        if touch.switch:
            related.setdefault(touch.switch, Label(touch.switch, "the side stream becomes current"))
        if touch.op and touch.op.launch and touch.op.stream != "current":
            related.setdefault(touch.op.launch, Label(touch.op.launch, "launched here"))
    related.pop(at.span, None)
    via = (*event.later.via, *event.earlier.via)
    return Diagnostic(message, at, tuple(related.values()), advice, via, rewrite)


def line_before(facts: Facts, span: Span, statement: str, opening: str = "") -> Rewrite | None:
    """Inserts a statement above the line of `span`, if that line starts with `opening` and is all its own."""
    text = facts.project.text(span.path).text
    start = text.rfind("\n", 0, span.start) + 1
    before = text[start : span.start]
    indent = before[: len(before) - len(before.lstrip())]
    continues = text[:start].rstrip().endswith((",", "(", "[", "{", "\\"))
    if (
        continues
        or not text.startswith(opening, start + len(indent))
        or "\nimport torch\n" not in f"\n{text}"
    ):
        return None
    return Rewrite((Label(Span(span.path, start, start), f"{indent}{statement}\n"),), safe=False)
