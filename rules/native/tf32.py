from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.facts import Facts
from gpulint.analysis.native.events import Tf32Work
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule

from ._labels import calls_to, grouped, occurrences, related

_CAUSES = {
    "unset": ("this descriptor is never given a math type", "left with `CUDNN_DEFAULT_MATH`"),
    "tf32": ("`{math}` permits TF32", "permits TF32"),
    "search": ("the math type is taken from an algorithm search", "may permit TF32"),
}


@rule("GPU504", "native-tf32", Severity.WARNING, once_per_file=True)
def native_tf32(facts: Facts) -> Iterator[Diagnostic]:
    for group in grouped(facts.of(Tf32Work), lambda event: event.level):
        event = max(group, key=lambda each: bool(each.what))
        work = f"`{event.what}`" if event.what else "work"
        fault, label = _CAUSES[event.level]
        exact = "CUBLAS_DEFAULT_MATH" if event.math.startswith("CUBLAS") else "CUDNN_FMA_MATH"
        verb = "keep" if event.level == "search" else "set"
        yield Diagnostic(
            fault.format(math=event.math)
            + f", so on Ampere and later float32 {work} may silently keep only 10 mantissa bits",
            Label(event.at.use, label),
            related(
                event.at,
                *((each.work, "float32 work uses it here") for each in group if each.what),
                *((other.at, "the same here") for other in group),
            ),
            f"{verb} `{exact}` for float32, or put TF32 behind an option",
            via=calls_to(group),
            occurrences=occurrences(group),
        )
