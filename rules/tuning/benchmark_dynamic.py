from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.shapes.events import Retuned
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule

from .._labels import distinct, outermost
from . import _wording


@rule("GPU401", "benchmark-dynamic", Severity.WARNING)
def benchmark_dynamic(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(Retuned):
        setting, convolution = event.setting, Label(event.convolution, "is tuned again for each new shape")
        at = Label(setting.span, "turns benchmarking on") if setting.span else convolution
        related = [
            _wording.source_label(event.source),
            convolution,
            *outermost(event.via, "the data goes in here"),
        ]
        how = "is on" if setting.span else "is on by default on ROCm before PyTorch 2.7"
        yield Diagnostic(
            f"cuDNN benchmarking {how} while input shapes vary, so convolutions search for an algorithm "
            "again at most steps, which is slow",
            at,
            distinct(at, related),
            "set `torch.backends.cudnn.benchmark = False`, or pad, crop or resize to a few fixed shapes",
            setting.via if setting.span else event.via,
            _wording.turned_off(setting),
        )
