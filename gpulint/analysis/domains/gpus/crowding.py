"""Finds the work and memory of every rank that lands on one GPU."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from gpulint.analysis.domains.gpus.choices import Choices, Gpu, Kind, is_selection
from gpulint.analysis.domains.gpus.events import WrongGpu
from gpulint.analysis.domains.ranks.divergence import Divergence
from gpulint.analysis.domains.ranks.identity import rank_in
from gpulint.analysis.domains.ranks.notes import JOB
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import names
from gpulint.analysis.model.bindings import is_main_guard
from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.strings import text_pattern
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    Call,
    Constant,
    DeviceValue,
    Fact,
    Function,
    Sequence,
    Value,
    is_none,
    literal,
)
from gpulint.grades import Evidence, Grade
from gpulint.index import TOP_LEVEL, Role
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_GROUP = "group"
_SHELL_COMMENT = re.compile(r"(?<!\S)#(?!SBATCH\b).*")


@frozen
class _Group(Fact):
    """The process group has been started."""

    span: Span
    guards: frozenset[Guard]
    is_nccl: bool
    is_bound: bool  # to a device, by `device_id=`


class Crowding(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        # In this entry: what has used the current device before any was set, and whether it is then
        # at fault even if none is ever set.
        self._unplaced: list[tuple[WrongGpu, frozenset[Guard], bool]] = []
        self._on_import: list[tuple[WrongGpu, frozenset[Guard], bool]] = []
        self._own_gpu: Span | None = None  # what shows that each process has a GPU of its own to choose

    def entry_started(self, entry: Entry) -> None:
        self._unplaced, self._own_gpu = list(self._on_import), None

    def imported(self, statement: nodes.Import, span: Span) -> None:
        """What a module puts on "the GPU" as it is imported goes there before any device is set."""
        vm = self.vm
        if not self._selects or vm.frame.function:
            return
        dotted = f"{statement.module}.{statement.name}" if statement.name else statement.module
        for file in names.resolver(vm, span.path).files(dotted, statement.level):
            if any(
                "current_gpu" in vm.index.effects(one, TOP_LEVEL) for one in (file, *vm.index.imported(file))
            ):
                vm.run_module(file, span)

    @cached_property
    def _selects(self) -> bool:
        effects = self.vm.index.effects_in(self.vm.facts.path)
        return self.vm.index.role(self.vm.facts.path) is Role.PROGRAM and any(
            "selection" in one for one in effects.values()
        )

    def function_entered(self, function: Function, call: Call) -> None:
        for value in self.vm.frame.scope.cells.values() if call.node is None else ():
            self._note_local_rank(value)

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        self._note_local_rank(new)

    def _note_local_rank(self, value: Value | None) -> None:
        if (rank := rank_in(value)) and rank.values == JOB["local_rank"] and not rank.is_guess:
            self._own_gpu = self._own_gpu or rank.span

    def called(self, call: Call, result: Value) -> Value:
        name, choices = call.name, self.vm.tracker(Choices)
        if name == "torch.distributed.init_process_group":
            self._start(call)
        elif name == "torch.load":
            gpu = choices.named_by(call.get(1, "map_location"), call.span)
            self._use(gpu if gpu and not gpu.rank else None, call)
        elif is_selection(call):
            self._select(call, choices.named_by(call.get(0, "device"), call.span))
        elif name in knowledge.names("ranks", "models", "ddp"):
            ids = call.get(1, "device_ids")
            if isinstance(ids, Sequence) and len(ids.items.members) == 1:
                self._use(choices.named_by(ids.items.members[0], call.span), call)
        elif name.endswith((".cuda", ".to")) or "device" in call.keywords:
            given = call.keywords.get("device") or (call.arguments[-1] if call.arguments else None)
            gpu = choices.gpu_of(result)
            is_chosen_here = gpu is not None and gpu.span is call.span
            if is_chosen_here or isinstance(given, DeviceValue):
                self._use(gpu, call)
        else:
            self._use_current(call)
        return result

    def _start(self, call: Call) -> None:
        if not may_be_several(self.vm, call):
            return
        backend = call.get(0, "backend")
        text = text_pattern(backend).lower() if backend else ""
        is_bound = not is_none(call.keywords.get("device_id"))
        self.remember(_GROUP, _Group(call.span, self.vm.guards, text == "nccl", is_bound))

    def _select(self, call: Call, gpu: Gpu | None) -> None:
        self._use(gpu, call)
        if gpu and gpu.kind is Kind.RANK and not self._hides_gpus:
            for event, guards, _ in self._unplaced:
                if guards <= self.vm.guards:
                    self.vm.facts.add(replace(event, kind="early", other=call.span))
        self._unplaced = []

    def _use(self, gpu: Gpu | None, call: Call) -> None:
        group: _Group | None = self.cells.get(_GROUP)
        selected = self.vm.tracker(Choices).selected
        if gpu is None:
            return
        if gpu.rank:
            self._own_gpu = self._own_gpu or gpu.span
            if gpu.rank.values == JOB["rank"] and not gpu.rank.is_guess and not self._has_one_node:
                evidence = Evidence.CONTRACT if self._has_several_nodes else Evidence.LATENT
                grade = Grade(evidence, "if the job has several nodes")
                self.vm.facts.add(WrongGpu("global", gpu.span, gpu.rank.span, grade=grade))
        elif gpu.is_resolved and selected and selected.kind is Kind.RANK and gpu.span is not call.span:
            if not any(one.on_demand and one.in_setup for one in self.vm.frame.stack()):
                self.vm.facts.add(WrongGpu("early", gpu.span, selected.span, call.span, self.vm.via()))
        elif gpu.kind is Kind.CURRENT:
            self._land(gpu.span, call.span, is_fault=True)
        elif (
            gpu.kind is Kind.FIXED and group and self.vm.guards <= group.guards and self.is_for_all(call.span)
        ):
            self.vm.facts.add(
                WrongGpu("fixed", gpu.span, group.span, call.span, self.vm.via(), gpus=(gpu.name, ""))
            )

    def _use_current(self, call: Call) -> None:
        group: _Group | None = self.cells.get(_GROUP)
        if call.name in knowledge.names("ranks", "gpus", "contexts") and not call.values():
            self._land(call.span, call.span, is_fault=False)
        elif group and group.is_nccl and "group" not in call.keywords and "device" not in call.keywords:
            if call.name in knowledge.names("ranks", "gpus", "staging"):
                self._land(call.span, call.span, is_fault=True)
            elif call.name == "torch.distributed.barrier" and not group.is_bound and not call.values():
                self._land(call.span, call.span, is_fault=False)

    def _land(self, span: Span, use: Span, *, is_fault: bool) -> None:
        if self.vm.tracker(Choices).is_selected or not self.is_for_all(use):
            return
        group: _Group | None = self.cells.get(_GROUP)
        is_fault = is_fault and group is not None and self.vm.guards <= group.guards
        event = WrongGpu("bare", span, group.span if group else span, use, self.vm.via())
        self._unplaced.append((event, self.vm.guards, is_fault))
        around = self.vm.enclosing((use, *event.via)[-1])
        if self.vm.is_script_run and not any(
            isinstance(one, nodes.If) and is_main_guard(one.test) for one in around
        ):
            self._on_import.append((event, frozenset(), False))

    def entry_finished(self, entry: Entry, result: Value) -> None:
        faults = [event for event, _, is_fault in self._unplaced if is_fault]
        if faults and self._own_gpu and self.vm.tracker(Choices).is_never_selected:
            self.vm.facts.add(faults[0])  # one `set_device` mends them all

    def is_for_all(self, span: Span) -> bool:
        """Whether every process runs this, and sees the same GPUs."""
        return not self.vm.tracker(Divergence).may_be_for_some_ranks(span) and not self._hides_gpus

    @cached_property
    def _hides_gpus(self) -> bool:
        """Whether the project gives each process its own visible devices."""
        index, ranks = self.vm.index, table("effects")["effects"]["rank"]
        hiders = index.users_anywhere(table("ranks")["gpus"]["hiders"])
        return any(one.name in index.users(one.path, f"{ranks} ray.* .init_process_group") for one in hiders)

    @cached_property
    def _has_one_node(self) -> bool:
        index, path = self.vm.index, self.vm.facts.path
        starters = {path, *(one.path for one in index.users_anywhere(".init_process_group"))}
        words = table("ranks")["gpus"]["one_node"]
        return index.role(path) is Role.TEST or any(index.users(one, words) for one in starters)

    @cached_property
    def _has_several_nodes(self) -> bool:
        """Whether a script launches the program on several, or it tells nodes or local ranks apart itself."""
        index, path, row = self.vm.index, self.vm.facts.path, table("ranks")["nodes"]
        programs = "|".join(re.escape(Path(one).stem) for one in index.entry_points(path))
        scripts = self.vm.project.mentioning(row["options"], *row["scripts"].split()).values()
        commands = (_SHELL_COMMENT.sub("", one) for one in scripts)
        is_launched = bool(programs) and any(
            re.search(row["options"], one) and re.search(rf"\b({programs})\b", one) for one in commands
        )
        return is_launched or index.may_run_beside(path, row["signs"])


def may_be_several(vm: Machine, start: Call) -> bool:
    """A constant rank is that of a single process, and no run takes a test both ways."""
    is_alone = isinstance(start.get(4, "rank"), Constant) or literal(start.get(3, "world_size")) == 1
    return not is_alone and not any((key, not holds) in vm.guards for key, holds in vm.guards)
