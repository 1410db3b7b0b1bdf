from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.shapes.events import Unproved
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, rule

from . import _wording


@rule("GPU404", "benchmark-unproved", Severity.NOTE)
def benchmark_unproved(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(Unproved):
        assert event.setting.span
        yield Diagnostic(
            "cuDNN benchmarking is on, and the shapes that reach convolutions are not proved fixed",
            Label(event.setting.span, "turns benchmarking on"),
            (_wording.source_label(event.source),) if event.source else (),
            "it pays only if a few shapes recur; `--verify --run` counts them",
            grade=PROVED if event.source else latent("if they vary"),
        )
