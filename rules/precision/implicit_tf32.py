from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.precision.events import Undecided
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, rule

from .._labels import distinct
from . import _wording


@rule("GPU305", "implicit-tf32", Severity.NOTE)
def implicit_tf32(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(Undecided):
        work = event.work
        own = next(span for span in (work.span, *work.via) if span.path == facts.path)
        at = Label(own, "runs in TF32 on Ampere and later GPUs")
        yield Diagnostic(
            f"float32 {_wording.KINDS[work.switch]} run in TF32 by default: nothing here decides on it",
            at,
            distinct(at, [Label(work.span, "the first such operation")]),
            f"that suits most training; `{_wording.turning_off(facts, work)}` keeps all of float32's digits",
            grade=PROVED if event.is_compared else latent("if all its digits are needed"),
        )
