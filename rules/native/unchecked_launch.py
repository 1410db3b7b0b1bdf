from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.facts import Facts
from gpulint.analysis.native.events import UncheckedLaunch
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, rule

from ._labels import calls_to, grouped, occurrences, related, rewrite


@rule("GPU502", "native-unchecked-launch", Severity.WARNING, once_per_file=True)
def native_unchecked_launch(facts: Facts) -> Iterator[Diagnostic]:
    for group in grouped(facts.of(UncheckedLaunch), lambda event: event.dropped is None):
        event = group[0]
        launch = f"the launch of `{event.kernel}`" if event.kernel else "this launch"
        if event.dropped:
            message = (
                f"the status of {launch} is fetched and thrown away, so a failed launch looks successful"
            )
            remedy = "test the value that is fetched: `cudaGetLastError()` clears the error as it returns it"
        else:
            message = (
                f"nothing checks {launch}, so if it fails the error is lost, or raised by some later call"
            )
            message += f": {event.excess}" if event.excess else ""
            check = "call `C10_CUDA_KERNEL_LAUNCH_CHECK()`" if event.torch else "test `cudaGetLastError()`"
            remedy = f"{check} after the launch"
            if event.synchronised:
                remedy += "; synchronising does not report a kernel that never started"
        yield Diagnostic(
            message,
            Label(event.at.use, event.excess or "may fail to start"),
            related(
                event.at,
                (event.dropped, "its status is dropped here"),
                *((other.at, "so may this") for other in group[1:]),
            ),
            remedy,
            via=calls_to(group),
            grade=latent("if the launch can fail") if event.harmless else PROVED,
            rewrite=rewrite([each.fix for each in group]),
            occurrences=occurrences(group),
        )
