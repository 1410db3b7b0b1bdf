"""Tensors on a GPU that reach NumPy, or an argument that must be on the host."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from gpulint.analysis.domains.devices.events import HostRead
from gpulint.analysis.domains.devices.host_paths import HostPaths
from gpulint.analysis.evidence.judge import Judge, Sighting
from gpulint.analysis.evidence.parameters import Parameters
from gpulint.analysis.model.devices import Device, SymbolKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import SOME, Call, Function, Instance, Opaque, Tensor, Value, leaves
from gpulint.analysis.torch import arrays
from gpulint.grades import Evidence, Grade
from gpulint.knowledge import table
from gpulint.knowledge.torch import METHOD
from gpulint.source.python import nodes
from gpulint.source.text import Span

_PLACING = '.device .cuda device= "cuda*'


class _Candidate(NamedTuple):
    event: HostRead
    seen: Sighting
    is_wrapper: bool
    is_export: bool  # it only reads weights, as code does that saves or plots a model which was brought back


class HostReads(Tracker):
    allows_summaries = True

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._candidates: list[_Candidate] = []
        self._entry_began = 0
        self._has_read_weights = False
        self._has_computed = False  # the entry has run a layer, moved a tensor or worked on its input
        self._host_arguments = table("libraries")["host_arguments"]

    def entry_started(self, entry: Entry) -> None:
        self._entry_began = self.vm.steps + 1
        self._has_read_weights = self._has_computed = False

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        is_of_layer = isinstance(owner, Instance) and bool(owner.layer) and not owner.of
        if is_of_layer or getattr(owner, "registered", False) or getattr(result, "registered", False):
            self._has_read_weights = True
        return result

    def function_entered(self, function: Function, call: Call) -> None:
        self._has_computed |= self.vm.frame.in_step

    def operated(self, operation: Operation) -> None:
        call = operation.call
        self._has_computed = self._has_computed or _is_model_work(operation)
        if operation.kind == "read" and not call.name.endswith("__") and "force" not in call.keywords:
            for tensor in operation.inputs:
                # A 0-dim tensor after the first argument may be a size, which is read as a plain number.
                if (
                    tensor.rank != 0
                    or tensor in leaves(call.arguments[0])
                    or call.name.startswith("matplotlib")
                ):
                    self._read(call, tensor, tensor.device)
        elif operation.kind == "compute" and isinstance(call.node, nodes.Binary | nodes.Update):
            self._beside_array(call.arguments, call.span)

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator == "[]" and arrays.has_dimensions(operands[0]):
            self._beside_array([operands[0], *leaves(operands[1])], span)
        return result

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if arrays.has_dimensions(owner):
            is_row = isinstance(value, Tensor) and value.rank != SOME  # one element is read as a number
            self._beside_array([owner, *leaves(key), *[value] * is_row], span)

    def _beside_array(self, values: list[Value], span: Span) -> None:
        """Arithmetic, indexing or assignment, in which NumPy turns the tensor into an array."""
        if any(map(arrays.has_dimensions, values)):
            for value in values:
                if isinstance(value, Tensor) and value.has_dimensions:
                    self._read(Call(span, values, name="an operation with an array"), value, value.device)

    def called(self, call: Call, result: Value) -> Value:
        if place := self._host_arguments.get(call.name):
            value = call.get(*place)
            if isinstance(value, (Tensor, Opaque)):
                self._read(call, value, value.device)
        return result

    def _read(self, call: Call, value: Value, device: Device) -> None:
        function = self.vm.frame.function
        # A helper that fails for a parameter on some path does not show what the function is meant for.
        if device.symbol and function and device.symbol.function is function.node:
            self.vm.tracker(Parameters).read_on_host.add(device.symbol)
        if (
            not device.is_accelerator
            or not isinstance(value, Tensor)
            or self.vm.tracker(HostPaths).is_host_run()
        ):
            return
        is_computed_here = value.storage.born >= self._entry_began
        # Lengths that a submodule returns beside its output may well be on the host.
        needs_more = call.name in self._host_arguments or device.strength < SymbolKind.INPUT
        is_excused = self.vm.tracker(HostPaths).expects_failure
        if (is_computed_here or not needs_more) and not is_excused(call.span, "TypeError"):
            # With nothing to move and no word of gradients, a module is often a wrapper around host code.
            seen = self.vm.tracker(Judge).sighting(call.span)
            is_model_code = seen.entry.node in self.vm.tracker(Parameters).stateful or (
                function and self.vm.uses(function.node, ".detach .no_grad .device")
            )
            event = HostRead(call.span, call.name, device, _operand(call, value), self.vm.via())
            is_wrapper = device.strength == SymbolKind.INPUT and not is_model_code
            minds_devices = self._has_computed or (function and self.vm.uses(function.node, _PLACING))
            is_state = self._has_read_weights and device.symbol is not None and not device.symbol.function
            is_export = is_state and not minds_devices
            self._candidates.append(_Candidate(event, seen, is_wrapper, is_export))

    def needs_inlining(self, function: nodes.Function) -> bool:
        return any(event.device.symbol is None for event, *_ in self._candidates)

    def finished(self) -> None:
        graded = [(one, grade) for one in self._candidates if (grade := self._grade(one))]
        graded.sort(key=lambda pair: (-pair[1].evidence, pair[0].event.span))
        reported: set[Span] = set()
        causes: dict[object, str] = {}
        for (event, seen, *_), grade in graded:
            if event.span not in reported:
                reported.add(event.span)
                # What one function reads from one assumed device stands or falls together.
                is_shared = event.device.symbol and seen.sites
                cause = (seen.sites[0].holder, event.device.symbol, grade) if is_shared else event.span
                first = causes.setdefault(cause, f"{event.span.path}:{event.span.start}")
                self.vm.facts.add(replace(event, grade=grade, cause=first))

    def _grade(self, candidate: _Candidate) -> Grade | None:
        event, seen, is_wrapper, is_export = candidate
        judge = self.vm.tracker(Judge)
        strength = judge.strength(event.device)
        if event.span.path != self.vm.facts.path and strength <= SymbolKind.MODULE:
            return None  # shared helpers tell arrays from tensors in ways that are easy to miss
        is_placed = strength >= SymbolKind.INPUT or event.device.is_given
        grade = judge.grade(event.device, seen.entry) if is_placed else None
        if grade and judge.is_hearsay(event.device, seen, None, on_some_paths=False):
            return grade._replace(evidence=Evidence.LATENT)
        if grade is None or grade.evidence is not Evidence.CONTRACT:
            return grade
        is_unused = not seen.in_step and not judge.is_shipped(seen.entry)
        is_doubtful = is_wrapper or is_unused or (is_export and not judge.is_run_by_a_step(seen))
        return grade._replace(evidence=Evidence.LATENT) if is_doubtful else grade


def _is_model_work(operation: Operation) -> bool:
    is_moved = operation.target is not None and operation.target.is_accelerator
    symbols = (one.device.symbol for one in operation.inputs)
    return operation.kind == "layer" or is_moved or any(one and one.function for one in symbols)


def _operand(call: Call, value: Value) -> Span | None:
    """The expression after which `.cpu()` can be written."""
    node = call.node
    if not isinstance(node, nodes.Call):
        return None
    written = [argument.value for argument in node.arguments]
    if call.name.startswith(METHOD) and isinstance(node.callee, nodes.Attribute):
        written.insert(0, node.callee.owner)
    part = next((one for one, given in zip(written, call.values(), strict=False) if given is value), None)
    is_atom = isinstance(part, (nodes.Name, nodes.Attribute, nodes.Subscript, nodes.Call))
    return Span(call.span.path, part.start, part.end) if part and is_atom else None
