from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.graphs.events import (
    DroppedGradients,
    OverwrittenOutput,
    ReboundInput,
    UnreplayedOutput,
)
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule


@rule("GPU211", "stale-graph-buffer", Severity.ERROR)
def stale_graph_buffer(facts: Facts) -> Iterator[Diagnostic]:
    for rebound in {one.span: one for one in facts.of(ReboundInput)}.values():
        name = facts.text(rebound.span)
        yield Diagnostic(
            f"`{name}` is bound to another tensor, but the graph still reads the one that it captured",
            Label(rebound.span, "the graph does not see this"),
            (
                Label(rebound.read_at, "its address is recorded here"),
                Label(rebound.replay, "reads the old data"),
            ),
            f"copy into the captured tensor: `{name}.copy_(new)`",
            rebound.via,
        )
    for dropped in {one.span: one for one in facts.of(DroppedGradients)}.values():
        yield Diagnostic(
            "this sets to `None` the gradients that a CUDA graph writes, so later steps change nothing",
            Label(dropped.span, "drops the gradients"),
            (Label(dropped.backward, "their addresses are recorded here"), Label(dropped.step, "finds none")),
            "pass `set_to_none=False`, or call it only before the capture",
            dropped.via,
        )
    for early in {one.capture: one for one in reversed(facts.of(UnreplayedOutput))}.values():
        yield Diagnostic(
            "a CUDA graph's output is read before any replay; a capture only records the work",
            Label(early.span, "read here"),
            (Label(early.capture, "the capture"), Label(early.made_at, "the graph's own memory")),
            "call `replay()` after the capture too",
            early.via,
        )
    # Where it is collected says more than where the collection is read.
    outputs = sorted(facts.of(OverwrittenOutput), key=lambda one: one.used_at is not None)[::-1]
    for kept in {(one.made_at, one.replay): one for one in outputs}.values():
        outcome = "reading it then raises" if kept.raises else "it then holds the later result"
        related = {kept.made_at: "the graph's own memory", kept.replay: "overwrites it"}
        related |= {kept.used_at: "read here, too late"} if kept.used_at else {}
        related.pop(kept.span, None)
        yield Diagnostic(
            f"a CUDA graph's output is kept with no copy until the next replay overwrites it; {outcome}",
            Label(kept.span, "kept here"),
            tuple(Label(*one) for one in related.items()),
            "keep a `.clone()` of it, made outside the captured or compiled code",
            kept.via,
        )
