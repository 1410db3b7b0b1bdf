"""Recognises `kernel[grid](…)`, whose precision and tuning Triton decides by switches of its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, External, Fact, Function, Value, noted
from gpulint.source.text import Span


@dataclass(frozen=True)
class BoundToGrid(Fact):
    kernel: Function


class Launch(NamedTuple):
    kernel: Function
    arguments: dict[str, Value]


class Launches(Tracker):
    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        kernel = operands[0] if operator == "[]" else None
        if isinstance(kernel, External) and kernel.name.endswith(("wrap_triton()", "capture_triton()")):
            kernel = kernel.made_by.get(0) if kernel.made_by else None
        if isinstance(kernel, Function) and "triton.jit" in decorators_of(self.vm, kernel):
            return noted(result, BoundToGrid(kernel))
        return result

    def launch(self, callee: Value, call: Call) -> Launch | None:
        gridded = callee.note(BoundToGrid) if callee.notes else None
        if gridded is None:
            return None
        kernel = gridded.kernel
        names = (parameter.name for parameter in kernel.node.parameters)
        return Launch(kernel, dict(zip(names, call.arguments, strict=False)) | call.keywords)
