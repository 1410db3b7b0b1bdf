from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.facts import Facts
from gpulint.analysis.native.events import UnguardedWork
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, rule

from ._labels import calls_to, grouped, occurrences, related

# For each cause: what is wrong, the label, and where the guard belongs.
_CAUSES = {
    "missing": ("`{function}` never selects the device of its tensors", "no device guard", "at its start"),
    "lapsed": (
        "this device guard ends before the GPU work starts",
        "ends with its scope",
        "in the outer scope",
    ),
    "temporary": ("this device guard has no name, so it ends at once", "a temporary", "instead"),
    "fixed": (
        "the device selected here is not that of the tensors",
        "whatever the tensors' device",
        "instead",
    ),
    "early": (
        "this is obtained before the tensors' device is selected",
        "from the current device",
        "before it",
    ),
}


@rule("GPU503", "native-device-guard", Severity.ERROR, once_per_file=True)
def native_device_guard(facts: Facts) -> Iterator[Diagnostic]:
    for group in grouped(facts.of(UnguardedWork), lambda event: event.cause):
        event = group[0]
        fault, label, where = _CAUSES[event.cause]
        yield Diagnostic(
            fault.format(function=event.at.function_name)
            + ": for tensors on another GPU than the current one, the work faults or gives wrong results",
            Label(event.at.use, label),
            related(event.at, (event.work, "GPU work starts here"), (event.entry, "the entry point")),
            f"write `const c10::cuda::CUDAGuard guard({event.tensor or 'input'}.device());` {where}",
            via=calls_to(group),
            grade=latent("if a caller uses another GPU") if event.harmless else PROVED,
            occurrences=occurrences(group),
        )
