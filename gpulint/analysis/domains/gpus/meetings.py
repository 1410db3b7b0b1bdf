"""Finds the operations and kernel launches in which two GPUs meet."""

from __future__ import annotations

from itertools import combinations

from gpulint.analysis.domains.gpus.checkpoints import Checkpoints
from gpulint.analysis.domains.gpus.choices import Choices, Gpu, Kind
from gpulint.analysis.domains.gpus.events import WrongGpu
from gpulint.analysis.domains.gpus.replicas import Replicas
from gpulint.analysis.domains.launches.trackers import triton_launch
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, Value
from gpulint.grades import PROVED, Evidence, Grade, latent
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import Span

_BLAME = (Kind.CURRENT, Kind.FIXED, Kind.INDEXED, Kind.RANK)  # the likelier to be the mistake, the earlier


class Meetings(Tracker):
    def operated(self, operation: Operation) -> None:
        operands: list[Value] = [*operation.inputs]
        row = knowledge.layers().get(operation.layer.layer) if operation.layer else None
        if operation.layer and row and row.state == "always":
            operands.append(operation.layer)
        if operation.kind not in ("compute", "layer") or len(operands) < 2:
            return
        choices = self.vm.tracker(Choices)
        gpus = [gpu for one in operands if (gpu := choices.gpu_of(one))]
        for pair in combinations(gpus, 2):
            blamed, other = sorted(pair, key=lambda one: (_BLAME.index(one.kind), one.index))
            if grade := self._apart(blamed, other):
                self._report("meets", blamed.span, blamed, other, operation.call.span, grade)
                return

    def intercept(self, callee: Value, call: Call) -> Value | None:
        """Triton launches on the current device, wherever its pointers are."""
        if triton_launch(callee):
            choices = self.vm.tracker(Choices)
            current = choices.selected or Gpu(Kind.CURRENT, call.span, frozenset())
            for gpu in filter(None, map(choices.gpu_of, call.values())):
                if grade := self._apart(current, gpu):
                    self._report("launch", call.span, current, gpu, None, grade)
                    break
        return None

    def _apart(self, blamed: Gpu, other: Gpu) -> Grade | None:
        choices = self.vm.tracker(Choices)
        if blamed.kind is Kind.CURRENT:
            is_known = self.vm.is_script_run or choices.is_never_selected
            if (
                (choices.is_selected and not blamed.is_resolved)
                or not is_known
                or self.vm.tracker(Replicas).wrapper
            ):
                return None
        if other.kind in (Kind.CURRENT, Kind.FIXED) and blamed.kind in (Kind.CURRENT, Kind.FIXED):
            return PROVED if blamed.index != other.index else None
        if blamed.kind in (Kind.INDEXED, Kind.RANK):
            return None
        if other.rank:
            is_one_of_several = not other.rank.is_guess or self.vm.tracker(Checkpoints).is_in_a_job
            return PROVED if is_one_of_several else latent("if several processes run it")
        return Grade(Evidence.CONTRACT, f"unless the index is {blamed.index}")

    def _report(self, kind: str, span: Span, blamed: Gpu, other: Gpu, use: Span | None, grade: Grade) -> None:
        self.vm.facts.add(
            WrongGpu(kind, span, other.span, use, self.vm.via(), grade, (blamed.name, other.name))
        )
