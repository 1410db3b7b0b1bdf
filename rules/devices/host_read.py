from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.devices.events import HostRead
from gpulint.analysis.facts import Facts
from gpulint.analysis.fix_safety import ArrayWrite, array_write, can_copy_to_host
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, Rewrite, rule

from . import _wording as wording


@rule("GPU106", "host-read", Severity.ERROR)
def host_read(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(HostRead):
        device = event.device
        placed_at = device.symbol.span if device.symbol else device.chosen_at
        reader, where = wording.operation(event.reader), wording.whereabouts(device)
        advice, rewrite = _remedy(facts, event)
        yield Diagnostic(
            f"{reader} needs a tensor on the CPU, and raises when this one is on a GPU",
            Label(event.span, f"given a tensor on {where}"),
            (Label(placed_at, "its device comes from here"),) if placed_at else (),
            advice,
            event.via,
            rewrite,
            grade=event.grade,
            group=event.cause,
        )


def _remedy(facts: Facts, event: HostRead) -> tuple[str, Rewrite | None]:
    operand, advice = event.operand, "call `.cpu()` on it first"
    if operand is None:
        return advice, None
    if write := array_write(facts.project, operand):
        advice = "assign into the tensor itself; after `.cpu()`, the write would be lost"
        return advice, _into_tensor(facts, write)
    safe = can_copy_to_host(facts.project, operand, event.reader)
    return advice, Rewrite((Label(operand._replace(start=operand.end), ".cpu()"),), safe)


def _into_tensor(facts: Facts, write: ArrayWrite) -> Rewrite:
    data, statement = Label(write.conversion, ".data"), write.statement
    text = facts.project.text(statement.path).text
    indent, rest = text[: statement.start].rpartition("\n")[2], text[statement.end :].partition("\n")[0]
    if not write.is_proved or indent.strip() or ";" in rest:
        return Rewrite((data,), safe=False)
    header = "with torch.inference_mode():\n" + indent + ("\t" if "\t" in indent else "    ")
    return Rewrite((Label(statement._replace(end=statement.start), header), data), safe=True)
