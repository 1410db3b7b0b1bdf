"""The note on `kernel[grid]`, and the tracker that puts it there."""

from __future__ import annotations

from dataclasses import dataclass

from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, External, Fact, Function, Value, noted
from gpulint.source.text import Span

_RUNTIMES = {"triton.jit": "Triton", "numba.cuda.jit": "Numba"}


@dataclass(frozen=True, eq=False)
class Launch(Fact):
    kernel: Function
    runtime: str
    grid: Value  # for Numba, with the block and the stream

    def arguments(self, call: Call) -> dict[str, Value]:
        names = (parameter.name for parameter in self.kernel.node.parameters)
        return dict(zip(names, call.arguments, strict=False)) | call.keywords


def triton_launch(callee: Value) -> Launch | None:
    launch = callee.note(Launch) if callee.notes else None
    return launch if launch and launch.runtime == "Triton" else None


class Launches(Tracker):
    allows_summaries = True

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        kernel = operands[0] if operator == "[]" else None
        if isinstance(kernel, External) and kernel.name.endswith(("wrap_triton()", "capture_triton()")):
            kernel = kernel.made_by.get(0) if kernel.made_by else None
        if isinstance(kernel, Function):
            for name in _RUNTIMES.keys() & decorators_of(self.vm, kernel):
                return noted(result, Launch(kernel, _RUNTIMES[name], operands[1]))
        return result


TRACKERS = (Launches,)
