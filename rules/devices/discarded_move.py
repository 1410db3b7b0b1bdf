from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.devices.events import DiscardedMove
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, Rewrite, rule


@rule("GPU105", "discarded-move", Severity.ERROR)
def discarded_move(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(DiscardedMove):
        name = facts.text(event.receiver)
        assignment = Label(event.span._replace(end=event.span.start), f"{name} = ")
        yield Diagnostic(
            f"`.{event.method}()` returns a new tensor, which is dropped: `{name}` stays as it was",
            Label(event.span, "this has no effect"),
            help=f"assign the result: `{name} = {facts.text(event.span)}`"
            if event.assignable
            else "keep the result, in place of the old tensor in whatever holds it",
            rewrite=Rewrite((assignment,), safe=False) if event.assignable else None,
            grade=event.grade,
        )
