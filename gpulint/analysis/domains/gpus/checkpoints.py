"""Finds the checkpoints that every rank loads onto the one GPU from which they were saved."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gpulint.analysis.domains.gpus.crowding import Crowding, may_be_several
from gpulint.analysis.domains.gpus.events import WrongGpu
from gpulint.analysis.domains.gpus.saves import Part, Save, Saves, file_name
from gpulint.analysis.domains.ranks.identity import rank_in
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    UNKNOWN,
    Call,
    External,
    Fact,
    Value,
    is_none,
    leaves,
    literal,
    noted,
)
from gpulint.analysis.torch.arguments import insertion_point
from gpulint.grades import PROVED, Evidence, Grade, latent
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_JOB = "job"


@frozen
class _Job(Fact):
    """Several processes run this."""

    span: Span
    guards: frozenset[Guard]


@dataclass(eq=False)
class _Load:
    """A load with no `map_location`, and what the program then does with the content."""

    event: WrongGpu
    file: Value | None
    keys: set[object] = field(default_factory=set)
    parts: set[Part] = field(default_factory=set)  # that are restored whole
    is_restored: bool = False


@frozen
class _Loaded(Fact):
    load: _Load
    key: object = None  # of the entry that the value comes from


class Checkpoints(Tracker):
    """A file is the program's own if it has the name of one that is saved, or is read as one is written."""

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._loads: list[_Load] = []

    @property
    def is_in_a_job(self) -> bool:
        return _JOB in self.cells

    def called(self, call: Call, result: Value) -> Value:
        name, receiver = call.name, call.receiver
        if name in knowledge.names("ranks", "gpus", "jobs") and may_be_several(self.vm, call):
            self.remember(_JOB, _Job(call.span, self.vm.guards))
        elif name == "torch.load" and self.is_in_a_job:
            return self._load(call, self.cells[_JOB], result)
        elif name.endswith(".load_state_dict") and receiver:
            self._restore(call, self.vm.tracker(Saves).model_of(receiver))
        elif isinstance(receiver, External) and name.endswith((".get", ".pop", ".items", ".values")):
            return _entry(receiver, call.get(0), result)
        return result

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        return _entry(operands[0], operands[1], result) if operator == "[]" else result

    def _restore(self, call: Call, model: Value) -> None:
        is_partial = literal(call.get(1, "strict")) is False  # as of weights that were trained elsewhere
        for note in filter(None, (leaf.note(_Loaded) for one in call.values() for leaf in leaves(one))):
            note.load.is_restored = True
            if not is_partial:
                note.load.parts.add((note.key, model))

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
        insertion = insertion_point(vm, call) if where is None else None
        event = WrongGpu("load", call.span, job.span, None, vm.via(), insertion=insertion)
        self._loads.append(_Load(event, file))
        return noted(result, _Loaded(self._loads[-1]))

    def finished(self) -> None:
        saves = self.vm.tracker(Saves).from_gpu
        for load in self._loads:
            named = [one for one in saves if _is_same_file(one.file, load.file)]
            alike = [one for one in saves if _is_read_as_written(load, one)]
            if named or alike:
                grade = PROVED if named else Grade(Evidence.CONTRACT, "if the program saved it")
                self.vm.facts.add(replace(load.event, saved_at=(named or alike)[0].span, grade=grade))
            elif load.is_restored:
                self.vm.facts.add(replace(load.event, grade=latent("if it was saved from a GPU")))


def _entry(owner: Value, key: Value | None, result: Value) -> Value:
    if not (loaded := owner.note(_Loaded)):
        return result
    if loaded.key is None and isinstance(literal(key), str):
        loaded.load.keys.add(literal(key))
        loaded = _Loaded(loaded.load, literal(key))
    return noted(result, loaded)


def _is_same_file(first: Value | None, second: Value | None) -> bool:
    if first is second:
        return first is not None and first is not UNKNOWN
    return file_name(first) == file_name(second) != ""


def _is_read_as_written(load: _Load, save: Save) -> bool:
    """One model's weights alone may as well be downloaded, if the source gives the file another name."""
    if not load.keys <= save.keys:
        return False
    return len(load.keys) > 1 or (not load.parts.isdisjoint(save.parts) and not file_name(load.file))
