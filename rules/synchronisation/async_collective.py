from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.ordering.events import AccessKind, BusyBuffer, IgnoredHandle
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule

from . import _wording


@rule("GPU204", "async-collective", Severity.ERROR)
def async_collective(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(BusyBuffer):
        earlier, later = event.earlier, event.later
        name, done = _wording.callee(facts, earlier.span), _wording.DONE[later.act]
        started = Label(earlier.span, "returns before it is done")
        if later.act is AccessKind.HANDS_OVER:
            message = f"nothing waits for `{name}`: its output can silently be used before it has arrived"
            advice = "call `wait()` on its handle, or return the handle too"
            yield _wording.diagnostic(
                event, message, started, Label(later.span, "no wait up to here"), advice
            )
            continue
        role = "input" if earlier.act is AccessKind.READS else "output"
        yield _wording.diagnostic(
            event,
            f"the {role} of `{name}` is {done} before `wait()`: results can be silently wrong",
            Label(later.span, f"{done} too early"),
            started,
            "call `wait()` on its handle before this, with the stream that uses the tensor current",
        )
    for ignored in facts.of(IgnoredHandle):
        name = _wording.callee(facts, ignored.origin)
        yield Diagnostic(
            f"nothing waits for `{name}`: its output can silently be used before it has arrived",
            Label(ignored.origin, "its handle is never used"),
            (),
            "call `wait()` on its handle before the output is used",
        )
