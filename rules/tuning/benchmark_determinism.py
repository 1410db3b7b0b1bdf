from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.switches.events import BothOn
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule

from .._labels import distinct, setting_labels
from . import _wording


@rule("GPU402", "benchmark-determinism", Severity.WARNING)
def benchmark_determinism(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(BothOn):
        benchmark, related = event.benchmark, setting_labels(event.determinism, "asks for determinism")
        at = Label(benchmark.span, "turns benchmarking on") if benchmark.span else related[0]
        how = "" if benchmark.span else " (the default on ROCm before PyTorch 2.7)"
        yield Diagnostic(
            f"cuDNN benchmarking{how} is on together with determinism: timing picks the algorithm, "
            "so runs can still silently differ",
            at,
            distinct(at, related),
            "set `torch.backends.cudnn.benchmark = False` wherever determinism is asked for, and leave it so",
            benchmark.via if benchmark.span else event.determinism.via,
            None if event.determinism.when - benchmark.when else _wording.turned_off(benchmark),
        )
