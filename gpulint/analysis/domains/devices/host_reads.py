"""Tensors on a GPU that reach NumPy, or an argument that must be on the host."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.domains.devices.events import HostRead
from gpulint.analysis.domains.devices.host_paths import HostPaths
from gpulint.analysis.evidence.judge import Judge
from gpulint.analysis.evidence.parameters import Parameters
from gpulint.analysis.model.devices import Device, SymbolKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import SOME, Call, Instance, Opaque, Tensor, Value, leaves
from gpulint.analysis.torch import arrays
from gpulint.grades import Evidence
from gpulint.knowledge import table
from gpulint.knowledge.torch import METHOD
from gpulint.source.python import nodes
from gpulint.source.text import Span


class HostReads(Tracker):
    allows_summaries = True

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._candidates: list[tuple[HostRead, Entry, bool]] = []
        self._entry_began = 0
        self._has_state = False
        self._host_arguments = table("libraries")["host_arguments"]

    def entry_started(self, entry: Entry) -> None:
        self._entry_began = self.vm.steps + 1
        held = entry.instance.attributes.values() if entry.instance else ()
        self._has_state = any(
            (isinstance(one, Instance) and one.is_module) or (isinstance(one, Tensor) and one.registered)
            for one in held
        )

    def operated(self, operation: Operation) -> None:
        call = operation.call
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
            is_model_code = self._has_state or (
                function and self.vm.uses(function.node, ".detach .no_grad .device")
            )
            event = HostRead(call.span, call.name, device, _operand(call, value), self.vm.via())
            is_wrapper = device.strength == SymbolKind.INPUT and not is_model_code
            self._candidates.append((event, self.vm.tracker(Parameters).entry, is_wrapper))

    def needs_inlining(self, function: nodes.Function) -> bool:
        return any(event.device.symbol is None for event, *_ in self._candidates)

    def finished(self) -> None:
        judge, reported = self.vm.tracker(Judge), set()
        for event, entry, is_wrapper in self._candidates:
            strength = judge.strength(event.device)
            if event.span.path != self.vm.facts.path and strength <= SymbolKind.MODULE:
                continue  # shared helpers tell arrays from tensors in ways that are easy to miss
            is_placed = strength >= SymbolKind.INPUT or event.device.is_given
            if event.span not in reported and is_placed and (grade := judge.grade(event.device, entry)):
                reported.add(event.span)
                grade = grade._replace(evidence=Evidence.LATENT) if is_wrapper else grade
                self.vm.facts.add(replace(event, grade=grade))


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
