"""What PyTorch's operations do with uninitialised memory."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.domains.ordering.buffers import end_of
from gpulint.analysis.domains.unwritten import coverage
from gpulint.analysis.domains.unwritten.allocations import allocation_of
from gpulint.analysis.domains.unwritten.coverage import FILLED, Blank, Part, Parts, Shape
from gpulint.analysis.domains.unwritten.ledger import Suspicion, UnwrittenTracker
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import Call, Constant, Scalar, Sequence, Tensor, Value, leaves, literal
from gpulint.knowledge import torch as knowledge


def _listed(key: str) -> knowledge.Names:
    return knowledge.names("unwritten", "operations", key)


class UnwrittenOperations(UnwrittenTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._sized: set[Value] = set()  # no numbers, whatever their annotations say

    def called(self, call: Call, result: Value) -> Value:
        if call.name == "builtins.len":
            self._sized.update(one for one in call.arguments if isinstance(one, Scalar))
        return result

    def operated(self, operation: Operation) -> None:
        ledger, result, name = self.ledger, operation.result, operation.call.name.rpartition(".")[2]
        if operation.kind == "create":
            made = allocation_of(self.vm, operation.call, ledger.run)
            is_data = name[:1].isupper() and not self._sized.isdisjoint(operation.call.arguments)
            if isinstance(result, Tensor) and made and not is_data:
                ledger.allocations[result.storage] = made
                ledger.remember(result.storage, Blank())
        elif (
            not ledger.cells
            or name in _listed("blind")
            or not (operation.inputs or operation.written)
            or (operation.written and name in _listed("same_layout"))
        ):
            return
        elif operation.kind == "index":
            self._index(operation)
        elif operation.row and operation.row.view and not operation.written:
            self._view(operation.inputs[0], name, result)
        elif operation.kind == "move" or name == "clone":
            self._copy(operation.inputs[0], result)
        elif name == "numpy" or name in _listed("reshaping"):
            ledger.fill(operation.inputs)
        else:
            self._compute(operation, name)

    def _index(self, operation: Operation) -> None:
        owner, result, call = operation.inputs[0], operation.result, operation.call
        if self.ledger.blank(owner) and isinstance(result, Tensor):
            if result.storage is owner.storage:
                parts = coverage.parts(self.vm, call.arguments[1], call.node)
                result.notes += (Part(None if owner.note(Part) else parts),)
            elif self.ledger.is_untouched(owner):
                result.notes += (self.ledger.suspect(owner, call.span),)
        elif (suspicion := owner.note(Suspicion)) and suspicion.shape is None:
            result.notes += (suspicion,)

    def _view(self, source: Tensor, name: str, result: Value) -> None:
        selects = isinstance(result, Sequence) or name in ("narrow", "select", "diagonal", "as_strided")
        for view in leaves(result):
            if self.ledger.blank(source) and name not in _listed("same_layout"):
                view.notes += (Part(None if selects or source.note(Part) else ((Shape.ALL, ""),)),)
            elif not selects:
                view.notes += tuple(note for note in source.notes if isinstance(note, Part | Suspicion))

    def _copy(self, source: Tensor, result: Value) -> None:
        """Copying garbage is harmless; and a cast or a move may give the very same tensor."""
        ledger, state = self.ledger, self.ledger.blank(source)
        if isinstance(result, Tensor) and state and not source.note(Part):
            ledger.allocations[result.storage] = ledger.allocations[source.storage]
            ledger.remember(result.storage, state)
            ledger.remember(source.storage, FILLED)
        elif suspicion := source.note(Suspicion):
            result.notes += (suspicion,)

    def _compute(self, operation: Operation, name: str) -> None:
        call, target = operation.call, operation.written
        if isinstance(outputs := call.keywords.get("out"), Sequence):
            self.ledger.fill(leaves(outputs))
        # A buffer that grows copies what the old one holds, written or not.
        regrows = name == "copy_" and target is not None and self.ledger.is_untouched(target)
        for tensor in () if regrows or name in _listed("selecting") else _inputs_read(operation, name):
            self._use(tensor, operation, name)
        if target and (name == "masked_fill_" or operation.kind == "store"):
            target.notes = tuple(note for note in target.notes if not isinstance(note, Suspicion))
        if target:
            self.ledger.write(target, self._written_parts(operation, target, name), call.span)

    def _written_parts(self, operation: Operation, target: Tensor, name: str) -> Parts | None:
        call, part = operation.call, target.note(Part)
        if name == "__setitem__":
            return None if part else coverage.parts(self.vm, call.arguments[1], call.node)
        if name == "index_copy_" and not part and isinstance(dimension := literal(call.get(1, "dim")), int):
            return (*[(Shape.ALL, ":")] * dimension, (Shape.INDEXED, "")) if dimension >= 0 else None
        if not part and _marks_some(call, name):
            return ((Shape.HOLED, self.vm.facts.text(call.span).replace(":", "")),)
        return part.parts if part and name not in _listed("replacing") else None

    def _use(self, tensor: Tensor, operation: Operation, name: str) -> None:
        ledger, call = self.ledger, operation.call
        suspicion = tensor.note(Suspicion) or ledger.gap(tensor, call.span)
        if ledger.is_untouched(tensor):
            suspicion = self._untouched(tensor, operation, name)
        if suspicion is None:
            return
        reduces = operation.row is not None and operation.row.rank == "reduce"
        spreads = (reduces or name in _listed("spreading")) and not suspicion.pads_rows
        is_kept = operation.written is not None and suspicion.shape is None
        if spreads or is_kept or operation.kind == "read" or (reduces and len(call.values()) == 1):
            ledger.report(suspicion)
        for result in leaves(operation.result):
            if isinstance(result, Tensor) and not result.note(Suspicion):
                result.notes += (suspicion,)

    def _untouched(self, tensor: Tensor, operation: Operation, name: str) -> Suspicion | None:
        """Placeholders and padding are computed with too, so most results are only followed further."""
        ledger, span, written = self.ledger, operation.call.span, operation.written
        suspicion, part = ledger.suspect(tensor, span), tensor.note(Part)
        if part and not written and sum(loop.born > tensor.storage.born for loop in self.vm.loops) > 1:
            return None  # an inner loop over the parts done so far is empty on the first pass
        is_meant_as_zero = name == "mul" and any(literal(one) == 0 for one in operation.call.arguments)
        if written or tensor.registered or is_meant_as_zero:
            ledger.read(tensor, span, accumulates=written is not None and written.storage is tensor.storage)
            return None
        if suspicion.allocation.run != ledger.run:  # other methods may fill it bit by bit
            is_whole = not part or all(
                shape is Shape.ALL or text.isdigit() for shape, text in part.parts or ()
            )
            is_whole &= not part or part.parts is not None
            return replace(suspicion, shape=Shape.POSITION) if is_whole and not self.vm.guards else suspicion
        return (
            replace(suspicion, shape=Shape.PREFIX, pads_rows=True)
            if name in _listed("joining")
            else suspicion
        )

    def entry_finished(self, entry: Entry, result: Value) -> None:
        """A result with holes will be taken for a whole one."""
        function, ledger = entry.function, self.ledger
        if function is None or not ledger.cells:
            return
        for tensor in (
            one for one in leaves(result) if isinstance(one, Tensor) and (one.notes or ledger.blank(one))
        ):
            gap = ledger.gap(tensor, end_of(function))
            if gap and gap.shape is Shape.HOLED and not tensor.note(Part):
                ledger.report(gap, function.node if function.node.name.startswith("_") else None)
            elif suspicion := tensor.note(Suspicion):
                ledger.report(suspicion, function.node if suspicion.shape else None)


def _marks_some(call: Call, name: str) -> bool:
    """Whether one number is written at chosen places. If they were all places, it would be `fill_`."""
    if name == "scatter_":
        return isinstance(call.get(3, "value"), Constant)
    return name in ("index_fill_", "masked_fill_", "fill_diagonal_")


def _inputs_read(operation: Operation, name: str) -> list[Tensor]:
    """The operands whose old values matter."""
    call, row, target = operation.call, operation.row, operation.written
    ignores_first = (
        (
            name.removesuffix("_") in _listed("scaled")
            and "beta" in call.keywords
            and not literal(call.keywords["beta"])
        )
        or literal(call.keywords.get("include_self")) is False
        or (name == "bernoulli" and len(call.values()) > 1)
    )
    overwrites = (
        operation.kind == "store"
        or name in _listed("overwriting")
        or ".init." in call.name
        or (row is not None and row.random and "dropout" not in name)
        or (name in _listed("replacing") and not call.keywords.keys() & {"accumulate", "reduce"})
    )
    inputs = [one for one in operation.inputs if not (ignores_first and one is call.get(0, "input"))]
    return [one for one in inputs if not (target and overwrites and one.storage is target.storage)]
