"""Memoises calls into other files by their abstract arguments, across the whole project.

A summary is worked out on stand-ins for the arguments, in an interpreter of its own, so it is the same
whoever asks first. A call that turns out to have an effect has none, and is inlined.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from gpulint.analysis.evidence import costs
from gpulint.analysis.evidence.parameters import Parameters, Usage
from gpulint.analysis.facts import Facts
from gpulint.analysis.interpret.stand_ins import Abstraction, NotPlainError, StandIns, Substitution
from gpulint.analysis.model import names
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    Constant,
    DType,
    External,
    Function,
    Instance,
    Mapping,
    Sequence,
    Value,
    leaves,
)
from gpulint.source.project import Project
from gpulint.source.python import nodes
from gpulint.source.text import Span
from gpulint.target import Target

# What the trackers of devices see in calls of other libraries, rather than in operations.
_NEVER_SUMMARISED = frozenset({"gpu", "default_device", "host_library", "collective", "clock", "training"})
_under_way = threading.local()


@dataclass
class _Summary:
    stand_ins: StandIns  # as the call left them
    result: Value
    usage: Usage
    weighs_on_loops: bool  # it waits, moves or writes, which counts towards what a loop around it costs
    files: set[str]


class _Probe(Tracker):
    """Notes what makes a summary unfit for some calls, and ends the run at what makes it unfit for all."""

    allows_summaries = True

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.weighs_on_loops = False
        self.files: set[str] = set()

    def operated(self, operation: Operation) -> None:
        self.weighs_on_loops |= (
            operation.kind == "move" or operation.written is not None or costs.waits(operation)
        )

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        raise NotPlainError

    def function_entered(self, function: Function, call: Call) -> None:
        self.files.add(function.scope.path)


def result_of(vm: Machine, function: Function, call: Call) -> Value | None:
    """`None` if the call must be followed."""
    scope, frame = function.scope, vm.frame
    if (
        not vm.summary_trackers
        or scope.parent
        or scope.path == vm.facts.path
        or function.node.is_generator
        or call.node is None
    ):
        return None
    if vm.process or call.spread or call.open_keywords or frame.in_loader:
        return None
    if not all(one.can_skip(function, call) for one in vm.inlining_trackers):
        return None
    if "" in names.decorators_of(vm, function) or not _NEVER_SUMMARISED.isdisjoint(vm.effects(function)):
        return None
    actual = Abstraction()
    try:
        key = (
            tuple(map(actual.key, call.arguments)),
            tuple((name, actual.key(one)) for name, one in call.keywords.items()),
        )
    except NotPlainError:
        return None
    context = (
        type(vm),
        tuple(one for one in vm.summary_trackers if one is not _Probe),
        vm.facts.target,
        frame.in_step,
        frame.in_setup,
    )
    summary = vm.project.derived(
        _summarise, scope.path, function.node.name, function.node.start, key, context
    )
    if summary is None or vm.facts.path in summary.files or (summary.weighs_on_loops and vm.loops):
        return None
    substitution = Substitution(summary.stand_ins, actual, vm.steps)
    vm.tracker(Parameters).absorb(summary.usage, substitution.symbols)
    if not vm.facts.path:
        vm.tracker(_Probe).weighs_on_loops |= summary.weighs_on_loops
        vm.tracker(_Probe).files |= summary.files
    substitution.update_arguments()
    result: Value = substitution.value(summary.result)
    return result


def _summarise(project: Project, path: str, name: str, start: int, key: Any, context: Any) -> _Summary | None:
    running: set[Hashable] = vars(_under_way).setdefault("functions", set())
    if (path, name) in running:
        return None
    running.add((path, name))
    try:
        return _run(project, Span(path, start, start), name, key, *context)
    except NotPlainError:
        return None
    finally:
        running.remove((path, name))


def _run(
    project: Project,
    span: Span,
    name: str,
    key: Any,
    make: Any,
    trackers: tuple[type[Tracker], ...],
    target: Target,
    in_step: bool,
    in_setup: bool,
) -> _Summary:
    vm: Machine = make(Facts("", project, target), nodes.Module(0, 0, [], [], [], []), (*trackers, _Probe))
    vm.is_script_run, vm.frame.in_step, vm.frame.in_setup = False, in_step, in_setup
    scope = names.module_scope(vm, span.path)
    function = names.member(vm, scope, name) if scope else None
    if not isinstance(function, Function) or function.node.start != span.start:
        raise NotPlainError
    stand_ins = StandIns(function.node, span)
    call = Call(span, [*map(stand_ins.make, key[0])], node=nodes.Node(span.start, span.end))
    call.keywords = {keyword: stand_ins.make(one) for keyword, one in key[1]}
    result = vm.run_function(function, call)
    # What a global holds may have been changed by the time of a real call.
    held = (one for module in vm.modules.values() if module for one in module.cells.values())
    is_needed = any(hook(function.node) for hook in vm.hooks["needs_inlining"])
    if is_needed or stand_ins.were_changed(vm.store) or any(map(_is_mutable, held)):
        raise NotPlainError
    Substitution(stand_ins, stand_ins, 0).value(result)  # raises for a result that cannot be copied
    probe = vm.tracker(_Probe)
    return _Summary(stand_ins, result, vm.tracker(Parameters).learnt(), probe.weighs_on_loops, probe.files)


def _is_mutable(value: Value) -> bool:
    """A table of constants is taken to stay as it is written."""
    if not isinstance(value, Mapping | Sequence):
        return isinstance(value, Instance)
    members = leaves(value)
    return not members or not all(isinstance(one, Constant | DType | External) for one in members)
