from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.ranks.events import Diverged
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule
from gpulint.source.text import Span

_AGREE = "make the ranks agree first: `all_reduce` or `broadcast` the condition"
_EVERY_RANK = "call it on every rank, and keep only the logging or saving for one"


@rule("GPU602", "rank-divergence", Severity.ERROR)
def rank_divergence(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(Diverged):
        test = Label(event.test, f"depends on {event.source}")
        call = Label(event.call, "not reached by every rank")
        labels = [call, test] if event.how in ("branch", "decorator", "order") else [test, call]
        labels += [Label(event.exit, "some ranks leave here")] if event.exit else []
        labels += [Label(event.collective_span, "waits for every rank")]
        if not event.test.contains(event.source_span):
            labels += [Label(event.source_span, "differs between ranks")]
        distinct: dict[Span, Label] = {}
        for label in labels:
            distinct.setdefault(label.span, label)
        at, *related = distinct.values()
        yield Diagnostic(
            _message(event, facts.text(event.test)),
            at,
            tuple(related),
            _remedy(event),
            event.via,
            grade=event.grade,
        )


def _message(event: Diverged, test: str) -> str:
    shown = f"`{test}`" if len(test) <= 60 else "the test"
    if event.how == "order":
        return f"{event.collective} comes in another order on the ranks where {shown} is false, so they hang"
    if event.how == "loop":
        cause = f"the length of its loop depends on {event.source}"
    elif event.how == "decorator":
        cause = f"{shown} runs its function on one rank"
    elif event.exit:
        cause = f"the `{event.how}` under {shown} depends on {event.source}"
    else:
        cause = f"{shown} depends on {event.source}"
    return f"{event.collective} needs every rank, but {cause}, so the job can hang"


def _remedy(event: Diverged) -> str:
    if event.how == "order":
        return "call the collectives in one order on every rank"
    if event.how == "loop":
        return "give every rank as many passes, or use `join()` for DDP's own collectives"
    if event.source != "the rank" or event.how in ("break", "continue"):
        return _AGREE
    return "call `model.module` on the one rank" if event.collective.startswith("DDP's f") else _EVERY_RANK
