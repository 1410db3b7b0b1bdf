"""Finds the checkpoints that every rank loads onto the one GPU from which they were saved."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpulint.analysis.domains.gpus.crowding import Crowding, may_be_several
from gpulint.analysis.domains.gpus.events import WrongGpu
from gpulint.analysis.domains.ranks.identity import rank_in
from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    External,
    Fact,
    Value,
    accelerator_among,
    is_none,
    leaves,
    literal,
    noted,
)
from gpulint.analysis.torch.arguments import insertion_point
from gpulint.grades import Evidence, Grade
from gpulint.index import TOP_LEVEL
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_JOB = "job"


@dataclass(frozen=True)
class _Job(Fact):
    """Several processes run this."""

    span: Span
    guards: frozenset[Guard]


@dataclass(frozen=True)
class _Loaded(Fact):
    """On what was loaded with no `map_location`, and on its parts."""

    event: WrongGpu


class Checkpoints(Tracker):
    """A file is known for a checkpoint by `load_state_dict`, or by the name under which one was saved."""

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._loads: list[tuple[Value | None, WrongGpu]] = []
        self._saved: list[Value | None] = []
        self._restored: set[WrongGpu] = set()

    def called(self, call: Call, result: Value) -> Value:
        name = call.name
        if name in knowledge.names("ranks", "gpus", "jobs") and may_be_several(self.vm, call):
            self.remember(_JOB, _Job(call.span, self.vm.guards))
        elif name == "torch.load" and _JOB in self.cells:
            return self._load(call, self.cells[_JOB], result)
        elif name == "torch.save" and self._saves_state(call):
            self._saved.append(call.get(1, "f"))
        elif name.endswith(".load_state_dict"):
            parts = (leaf for one in call.values() for leaf in leaves(one))
            self._restored.update(note.event for one in parts if (note := one.note(_Loaded)))
        elif isinstance(call.receiver, External) and (loaded := call.receiver.note(_Loaded)):
            return noted(result, loaded) if name.endswith((".get", ".pop", ".items", ".values")) else result
        return result

    def _saves_state(self, call: Call) -> bool:
        if call.node and self.vm.uses(call.node, ".cpu"):
            return False
        is_placed = accelerator_among(call.arguments[:1]).is_given
        return is_placed or (call.node is not None and self.vm.uses(call.node, ".state_dict"))

    def _load(self, call: Call, job: _Job, result: Value) -> Value:
        vm, where, file = self.vm, call.get(1, "map_location"), call.get(0, "f")
        if call.open_keywords or not is_none(where) or rank_in(file):
            return result
        is_for_one_process = any((key, not holds) in vm.guards for key, holds in job.guards)
        if is_for_one_process or not vm.tracker(Crowding).is_for_all(call.span):
            return result
        branches = [one for one in vm.enclosing(call.span) if isinstance(one, nodes.If) and one.otherwise]
        if branches and vm.uses(branches[-1], "map_location="):
            return result  # the other arm is the one for a process with a GPU of its own
        evidence = Evidence.CONTRACT if self._may_be_own(literal(file)) else Evidence.LATENT
        grade = Grade(evidence, "if it was saved from a GPU, and the job has several processes")
        insertion = insertion_point(vm, call) if where is None else None
        event = WrongGpu("load", call.span, job.span, None, vm.via(), grade, insertion=insertion)
        self._loads.append((file, event))
        return noted(result, _Loaded(event))

    def _may_be_own(self, name: object) -> bool:
        """Whether the project may have saved a file from a GPU. Downloaded weights are mostly for the CPU."""
        index, path = self.vm.index, self.vm.facts.path
        savers = index.users_anywhere("torch.save")
        if any(one.path == path and one.name in index.users(path, ".cpu;") for one in savers):
            return False
        if not isinstance(name, str):
            return bool(savers)
        frame = self.vm.frame
        loader = frame.scope.path, frame.function.node.definition if frame.function else TOP_LEVEL
        return any(one != loader and one.name in index.users(one.path, f'"{name}') for one in savers)

    def finished(self) -> None:
        for file, event in self._loads:
            if any(one is file or (literal(file) and literal(one) == literal(file)) for one in self._saved):
                self.vm.facts.add(replace(event, grade=event.grade._replace(evidence=Evidence.CONTRACT)))
            elif event in self._restored:
                self.vm.facts.add(event)
