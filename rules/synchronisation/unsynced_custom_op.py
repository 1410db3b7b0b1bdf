from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.ordering.events import CustomOp, CustomOpRace, UncapturedOp
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule

from . import _wording

_STREAMS = {"default": "the default stream", "private": "a stream of its own", "given": "another stream"}
_REMEDIES = {
    "extension": "launch on `at::cuda::getCurrentCUDAStream()`, or synchronise before and after the call",
    "CuPy": "run it under `cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream)`",
    "Numba": "launch on `numba.cuda.external_stream(torch.cuda.current_stream().cuda_stream)`",
    "TensorRT": "pass `torch.cuda.current_stream().cuda_stream`, or call `wait_stream` before and after",
    "ONNX Runtime": "call `synchronize_inputs()` before the run, or set the `user_compute_stream` option",
}


@rule("GPU201", "unsynced-custom-op", Severity.ERROR)
def unsynced_custom_op(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(CustomOpRace):
        earlier, later = event.earlier, event.later
        if later.op and later.op.stream != "current":
            call, other, op = later, earlier, later.op
            fault = "does not wait for the work queued on its operands"
        elif earlier.op:
            call, other, op = earlier, later, earlier.op
            fault = "nothing waits for it before its operands are used again"
        else:
            continue
        yield _wording.diagnostic(
            event,
            f"{_subject(op)}, and {fault}: results can be silently wrong",
            Label(call.span, f"runs on {_STREAMS[op.stream]}"),
            Label(other.span, f"{_wording.DONE[other.act]} on the caller's stream"),
            _REMEDIES[op.runtime],
        )
    for uncaptured in facts.of(UncapturedOp):
        access = uncaptured.access
        if access.op:
            launches = [Label(access.op.launch, "launched here")] if access.op.launch else []
            yield Diagnostic(
                f"{_subject(access.op)} during a graph capture: the capture fails, or replays leave it out",
                Label(access.span, "not on the capturing stream"),
                (Label(uncaptured.capture, "captures on a side stream"), *launches),
                _REMEDIES[access.op.runtime],
                access.via,
            )


def _subject(op: CustomOp) -> str:
    runtime = "" if op.runtime == "extension" else f" ({op.runtime})"
    return f"`{op.name}`{runtime} runs on {_STREAMS[op.stream]}"
