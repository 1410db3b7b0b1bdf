from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.gpus.events import WrongGpu
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, Rewrite, rule
from gpulint.source.text import Span

_SET_DEVICE = "call `torch.cuda.set_device(local_rank)` first"
# The message, the label of the other place, and the remedy.
_WORDING = {
    "meets": (
        "this is on {0}, but meets a tensor on {1}, which raises",
        "the other GPU is chosen here",
        "take the device from the other tensor, as in `.to(x.device)`",
    ),
    "launch": (
        "this Triton kernel is launched on the current GPU, but its tensors are on {1}",
        "their GPU is chosen here",
        "launch it under `with torch.cuda.device(x.device):`",
    ),
    "replica": (
        "this tensor stays on one GPU, but `DataParallel` runs a replica on each, which raises",
        "replicates the module",
        "register it as a buffer, or take its device from the input",
    ),
    "thread": (
        "this runs in a new thread, whose current device is GPU 0 and not the one that was set",
        "sets the device of this thread only",
        "name the device in full, or call `torch.cuda.set_device` in the thread too",
    ),
    "load": (
        "every rank loads this checkpoint onto the one GPU that it was saved from",
        "starts several ranks",
        'pass `map_location="cpu"`, or the rank\'s own device',
    ),
    "bare": (
        "no rank sets its device, so this lands on GPU 0 for all of them",
        "starts several ranks",
        _SET_DEVICE,
    ),
    "early": (
        "this runs before the rank's device is set, so it lands on GPU 0 for every rank",
        "sets the device, too late",
        _SET_DEVICE,
    ),
    "fixed": ("every rank uses {0} here", "starts several ranks", "use the local rank as the index"),
    "global": (
        "the global rank is used as the index of a GPU, which does not exist beyond the first node",
        "the global rank",
        "use the local rank, from `LOCAL_RANK`",
    ),
}


@rule("GPU601", "wrong-gpu", Severity.ERROR)
def wrong_gpu(facts: Facts) -> Iterator[Diagnostic]:
    reported: set[Span] = set()
    for event in sorted(facts.of(WrongGpu), key=lambda one: -one.grade.evidence):
        # One wrong rank, or one late `set_device`, is one fault however much lands on the wrong GPU.
        fault = {event.span, event.other} if event.kind in ("global", "early") else {event.span}
        if reported.isdisjoint(fault):
            reported |= fault
            yield _diagnostic(event)


def _diagnostic(event: WrongGpu) -> Diagnostic:
    message, other, remedy = _WORDING[event.kind]
    related = [Label(event.use, "used here")] if event.use else []
    related += [Label(event.saved_at, "saved from a GPU")] if event.saved_at else []
    related.append(Label(event.other, other))
    at = event.insertion
    insertion = (Label(Span(event.span.path, at, at), ', map_location="cpu"'),) if at else None
    return Diagnostic(
        message.format(*event.gpus),
        Label(event.span, "the wrong GPU"),
        tuple(one for one in related if one.span != event.span),
        remedy,
        event.via,
        Rewrite(insertion, safe=False) if insertion else None,
        Severity.WARNING if event.kind == "load" else None,
        event.grade,
    )
