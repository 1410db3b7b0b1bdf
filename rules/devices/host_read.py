from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.devices.events import HostRead
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, Rewrite, rule

from . import _wording as wording


@rule("GPU106", "host-read", Severity.ERROR)
def host_read(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(HostRead):
        device, operand = event.device, event.operand
        placed_at = device.symbol.span if device.symbol else device.chosen_at
        reader, where = wording.operation(event.reader), wording.whereabouts(device)
        yield Diagnostic(
            f"{reader} needs a tensor on the CPU, and raises when this one is on a GPU",
            Label(event.span, f"given a tensor on {where}"),
            (Label(placed_at, "its device comes from here"),) if placed_at else (),
            "call `.cpu()` on it first",
            event.via,
            # `.cpu()` gives back the tensor itself wherever the call worked before.
            Rewrite((Label(operand._replace(start=operand.end), ".cpu()"),), safe=True) if operand else None,
            is_minor=event.is_minor,
        )
