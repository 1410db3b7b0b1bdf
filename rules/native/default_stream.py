from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.facts import Facts
from gpulint.analysis.native.events import OffStreamWork
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, rule

from ._labels import calls_to, grouped, occurrences, related, rewrite

_STREAMS = {
    "default": "the default stream",
    "private": "a stream of its own",
    "cached": "the stream that was current when it was saved",
}
_REMEDIES = {
    "launch": "launch on `{stream}`",
    "async": "pass `{stream}` as the stream",
    "argument": "pass `{stream}` in this call",
    "blocking": "use the `Async` form with `{stream}`, and synchronise that stream before the host reads",
    "thrust": "pass `thrust::cuda::par.on({stream})` as the first argument",
    "handle": "set the handle's stream to `{stream}` before each use",
}


@rule("GPU501", "native-default-stream", Severity.ERROR, once_per_file=True)
def native_default_stream(facts: Facts) -> Iterator[Diagnostic]:
    for group in grouped(facts.of(OffStreamWork), lambda event: event.stream):
        event = group[0]
        wanted = "PyTorch's current stream" if event.torch else "the caller's stream"
        when = " when that is a side stream" if event.stream == "default" and event.torch else ""
        stream = event.callers_stream or ("at::cuda::getCurrentCUDAStream()" if event.torch else "stream")
        remedy = _REMEDIES[event.form].format(stream=stream)
        yield Diagnostic(
            f"{event.what} runs on {_STREAMS[event.stream]}, not on {wanted}, "
            f"so it races with the caller's work{when}",
            Label(
                event.at.use,
                "no stream is passed on" if event.form == "argument" else "off the caller's stream",
            ),
            related(
                event.at,
                (event.work, "the work is queued here"),
                (event.origin, "the stream comes from here"),
                *((other.at, "so is this") for other in group[1:]),
                *((call, "reached through this call") for call in event.callers),
            ),
            remedy + (", or make each stream wait for the other" if event.stream == "private" else ""),
            via=calls_to(group),
            grade=latent("if a caller uses another stream") if event.harmless else PROVED,
            rewrite=rewrite([each.fix for each in group]),
            occurrences=occurrences(group),
        )
