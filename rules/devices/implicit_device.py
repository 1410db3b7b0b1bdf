from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.devices.events import BareFactory, Misplaced
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule


@rule("GPU108", "implicit-device", Severity.WARNING, strict_only=True)
def implicit_device(facts: Facts) -> Iterator[Diagnostic]:
    faults = {event.origin.span for event in facts.of(Misplaced) if not event.host.stored_as}
    for event in facts.of(BareFactory):
        if event.span.path == facts.path and event.span not in faults:
            yield Diagnostic(
                f"`{event.maker}` names no device, so its result lands on the default one",
                Label(event.span, "no `device=`"),
                help='pass `device=`; `device="cpu"` says that the host is meant',
            )
