from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.facts import Facts
from gpulint.analysis.native.events import EarlyHostAccess
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule

from ._labels import calls_to, grouped, occurrences, related

_SOURCES = {
    "download": "an asynchronous copy may still be writing, so the data can be stale",
    "upload": "queued GPU work may still be reading, so the GPU can get the new data",
    "kernel": "queued GPU work may still be writing, so the two race",
}


@rule("GPU505", "native-async-read", Severity.ERROR, once_per_file=True)
def native_async_read(facts: Facts) -> Iterator[Diagnostic]:
    for group in grouped(facts.of(EarlyHostAccess), lambda event: event.source):
        event = group[0]
        yield Diagnostic(
            f"the host {event.access} memory that {_SOURCES[event.source]}",
            Label(event.at.use, "nothing has waited for that work"),
            related(
                event.at,
                *((each.work, "queued here") for each in group),
                (event.wrong_wait, "this waits for something else"),
                *((other.at, "the same here") for other in group[1:]),
                *((call, "reached through this call") for call in event.callers),
            ),
            "first call `cudaStreamSynchronize` on its stream, or wait for an event recorded behind it",
            via=calls_to(group),
            # A copy to pageable memory is usually complete on return, though CUDA does not promise it.
            severity=None if any(each.pinned for each in group) else Severity.WARNING,
            occurrences=occurrences(group),
        )
