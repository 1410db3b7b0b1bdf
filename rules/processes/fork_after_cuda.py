from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.forks.events import ForkedAfterCuda
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, Rewrite, rule
from gpulint.source.text import Span

_LOADER = (
    'keep the workers on the CPU and move each batch in the loop, or pass `multiprocessing_context="spawn"`'
)
_OTHER = 'start it from `multiprocessing.get_context("spawn")`, or before anything touches CUDA'


@rule("GPU603", "fork-after-cuda", Severity.ERROR)
def fork_after_cuda(facts: Facts) -> Iterator[Diagnostic]:
    reported: set[Span] = set()
    for event in sorted(facts.of(ForkedAfterCuda), key=lambda one: -one.grade.evidence):
        if event.span in reported:
            continue
        reported.add(event.span)
        related = [Label(event.use, "the child uses CUDA"), Label(event.started_at, "the parent starts CUDA")]
        related += [Label(span, "starts CUDA from here") for span in event.started_via[-1:]]
        at = event.insertion
        spawn = (Label(Span(event.span.path, at, at), ', multiprocessing_context="spawn"'),) if at else None
        yield Diagnostic(
            f"this {event.child} is forked after CUDA has started, and raises when it uses CUDA",
            Label(event.span, "forks"),
            tuple(related),
            _LOADER if event.child.startswith("DataLoader") else _OTHER,
            event.via,
            Rewrite(spawn, safe=False) if spawn else None,
            grade=event.grade,
        )
