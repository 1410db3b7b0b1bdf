from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.environment.events import LateVariable
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.grades import PROVED, slight
from gpulint.rule import Diagnostic, Label, rule

_STAGES = {
    "import": ("torch has been imported", "imports torch"),
    "driver": ("the CUDA driver has started", "starts the driver"),
    "context": ("CUDA has been initialised", "initialises CUDA"),
    "math": ("cuBLAS has been used", "first uses cuBLAS"),
}


@rule("GPU208", "late-env", Severity.ERROR)
def late_env(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(LateVariable):
        moment, action = _STAGES[event.stage]
        related = [Label(event.read_at, action)]
        related += [Label(span, f"{action} from here") for span in event.read_via[-1:]]
        related += [Label(span, "set from here") for span in event.via[-1:]]
        yield Diagnostic(
            f"`{event.name}` is set after {moment}, so it is silently ignored",
            Label(event.span, "too late"),
            tuple(related),
            f"set it before the line that {action}, where it will override the shell's value; "
            "or delete this line, and set it in the shell that starts the program",
            event.via,
            grade=slight("the first GPU is used either way") if event.picks_first_gpu else PROVED,
        )
