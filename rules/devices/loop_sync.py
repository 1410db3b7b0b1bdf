from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.devices.events import LoopRead, Waste
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.grades import Rate, Threshold
from gpulint.rule import Diagnostic, Label, rule

_READERS = {
    "item": "`.item()`",
    "__bool__": "this test",
    "__float__": "this conversion",
    "__index__": "this index",
}
_WORDS = {
    Waste.ELEMENTS: (
        "for one element at a time",
        "read the whole tensor once before the loop, with `.tolist()`",
    ),
    Waste.COLLECTED: (
        "only to collect the value",
        "collect the tensors (with `.detach()`), and read them once after the loop",
    ),
    Waste.PARAMETERS: (
        "once for each parameter",
        "`torch.stack` the values and read once after the loop; in place of a test, use `torch.where`",
    ),
    Waste.RARELY_USED: (
        "though the value is used only now and then",
        "keep the tensor (with `.detach()`), and read it only where the value is used",
    ),
}


@rule("GPU107", "loop-sync", Severity.WARNING, Threshold(rate=Rate.API))
def loop_sync(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(LoopRead):
        related = [Label(event.loop, "on every pass of this loop")]
        why, advice = _WORDS[event.waste]
        if event.condition:
            related.append(Label(event.condition, "the value is used only when this holds"))
        related += (Label(span, "this waits too") for span in event.others)
        reader = _READERS[event.reader.rpartition(".")[2]]
        message = f"{reader} waits for the GPU on every pass of the loop, {why}"
        at = Label(event.span, "blocks the host")
        yield Diagnostic(message, at, tuple(related), advice, event.via, grade=event.grade)
