from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.ordering.events import UncheckedOp
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule


@rule("GPU209", "unchecked-custom-op", Severity.NOTE)
def unchecked_custom_op(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(UncheckedOp):
        call, name = event.earlier, event.earlier.op.name if event.earlier.op else ""
        yield Diagnostic(
            f"the output of `{name}` is used with no sync: right only if it runs on the current stream",
            Label(call.span, "its stream could not be learned"),
            (Label(event.later.span, "its output is used here"),),
            "configure it under `current-stream-ops`, `default-stream-ops` or `own-stream-ops`",
            call.via,
        )
