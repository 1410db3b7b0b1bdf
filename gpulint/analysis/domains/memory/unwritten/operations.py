"""What PyTorch's operations do with uninitialised memory."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from gpulint.analysis.domains.memory.unwritten import coverage
from gpulint.analysis.domains.memory.unwritten.allocations import allocation_of
from gpulint.analysis.domains.memory.unwritten.coverage import FILLED, Parts, Region, Selection, View, Written
from gpulint.analysis.domains.memory.unwritten.state import UNLESS_DISCARDED, Taint, UnwrittenTracker
from gpulint.analysis.domains.ordering.buffers import end_of
from gpulint.analysis.model.bindings import target_names
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.notes import without
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import Call, Constant, Scalar, Sequence, Tensor, Value, leaves, literal
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes

_listed = partial(knowledge.names, "unwritten", "operations")
_AFTER_FIRST_PASS = (("==", 0, False), ("!=", 0, True), (">", 0, True), (">=", 1, True), ("<", 1, False))


class UnwrittenOperations(UnwrittenTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._sized: set[Value] = set()  # no numbers, whatever their annotations say
        self._meta_devices: set[Value | None] = set()

    def called(self, call: Call, result: Value) -> Value:
        if call.name == "builtins.len":
            self._sized.update(one for one in call.arguments if isinstance(one, Scalar))
        elif call.name == "torch.device" and literal(call.get(0, "type")) == "meta":
            self._meta_devices.add(result)
        return result

    def operated(self, operation: Operation) -> None:
        memory, result, name = self.memory, operation.result, operation.call.last_name
        if operation.kind == "create":
            made = allocation_of(self.vm, operation.call, memory.run)
            is_data = name[:1].isupper() and not self._sized.isdisjoint(operation.call.arguments)
            is_meta = operation.call.keywords.get("device") in self._meta_devices
            if isinstance(result, Tensor) and made and not is_data and not is_meta:
                memory.allocations[result.storage] = made
                memory.remember(result.storage, Written())
        elif (
            not memory.cells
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
            memory.fill(operation.inputs)
        else:
            self._compute(operation, name)

    def _index(self, operation: Operation) -> None:
        owner, result, call = operation.inputs[0], operation.result, operation.call
        if self.memory.written(owner) and isinstance(result, Tensor):
            if result.storage is owner.storage:
                parts = coverage.parts(self.vm, call.arguments[1], call.node)
                result.notes += (View(None if owner.note(View) else parts),)
            elif self.memory.is_untouched(owner):
                result.notes += (self.memory.taint(owner, call.span),)
        elif (taint := self.memory.taint_on(owner)) and taint.region is None:
            result.notes += (taint,)

    def _view(self, source: Tensor, name: str, result: Value) -> None:
        selects = isinstance(result, Sequence) or name in ("narrow", "select", "diagonal", "as_strided")
        for view in leaves(result):
            if self.memory.written(source) and name not in _listed("same_layout"):
                view.notes += (View(None if selects or source.note(View) else (Selection(Region.ALL),)),)
            elif not selects:
                view.notes += tuple(note for note in source.notes if isinstance(note, View | Taint))

    def _copy(self, source: Tensor, result: Value) -> None:
        """Copying garbage is harmless; and a cast or a move may give the very same tensor."""
        memory, state = self.memory, self.memory.written(source)
        if isinstance(result, Tensor) and state and not source.note(View):
            memory.allocations[result.storage] = memory.allocations[source.storage]
            memory.remember(result.storage, state)
            memory.remember(source.storage, FILLED)
        elif taint := memory.taint_on(source):
            result.notes += (taint,)

    def _compute(self, operation: Operation, name: str) -> None:
        call, target = operation.call, operation.written
        if isinstance(outputs := call.keywords.get("out"), Sequence):
            self.memory.fill(leaves(outputs))
        # A buffer that grows copies what the old one holds, written or not.
        regrows = name == "copy_" and target is not None and self.memory.is_untouched(target)
        for tensor in () if regrows or name in _listed("selecting") else _inputs_read(operation, name):
            self._use(tensor, operation, name)
        if target and all(one is not target for one in _inputs_read(operation, name)):
            without(target, Taint)
        if target:
            self.memory.write(target, self._written_parts(operation, target, name), call.span)

    def _written_parts(self, operation: Operation, target: Tensor, name: str) -> Parts | None:
        call, part = operation.call, target.note(View)
        if name == "__setitem__":
            return None if part else coverage.parts(self.vm, call.arguments[1], call.node)
        if name == "index_copy_" and not part and isinstance(dimension := literal(call.get(1, "dim")), int):
            return (
                (*[Selection(Region.ALL, ":")] * dimension, Selection(Region.INDEXED))
                if dimension >= 0
                else None
            )
        if not part and _marks_some(call, name):
            return (Selection(Region.HOLED, self.vm.spelling(call.node) if call.node else ""),)
        return part.parts if part and name not in _listed("replacing") else None

    def _use(self, tensor: Tensor, operation: Operation, name: str) -> None:
        memory, call = self.memory, operation.call
        taint = memory.taint_on(tensor) or memory.gap(tensor, call.span)
        if memory.is_untouched(tensor):
            taint = self._untouched(tensor, operation, name)
        if taint is None:
            return
        reduces = operation.row is not None and operation.row.rank == "reduce"
        spreads = (reduces or name in _listed("spreading")) and not taint.pads_rows
        is_kept = operation.written is not None and taint.region is None
        if spreads or is_kept or operation.kind == "read" or (reduces and len(call.values()) == 1):
            memory.report(taint)
        if memory.is_untouched(tensor) and taint.region is not Region.POSITION:
            taint = taint if self._accumulates(tensor, call, name) else taint.doubted(UNLESS_DISCARDED)
        for result in leaves(operation.result):
            if isinstance(result, Tensor) and not result.note(Taint):
                result.notes += (taint,)

    def _accumulates(self, tensor: Tensor, call: Call, name: str) -> bool:
        if name in ("add", "sub"):
            return any(loop.born > tensor.storage.born for loop in self.vm.loops)
        return name in _listed("accumulating") and tensor is call.get(0, "input")

    def _untouched(self, tensor: Tensor, operation: Operation, name: str) -> Taint | None:
        """Placeholders and padding are computed with too, so most results are only followed further."""
        memory, span, written = self.memory, operation.call.span, operation.written
        taint, part = memory.taint(tensor, span), tensor.note(View)
        if part and not written and sum(loop.born > tensor.storage.born for loop in self.vm.loops) > 1:
            return None  # an inner loop over the parts done so far is empty on the first pass
        if self._skips_first_pass(tensor):
            return None
        is_meant_as_zero = name == "mul" and any(literal(one) == 0 for one in operation.call.arguments)
        if is_meant_as_zero and not written:
            memory.report(taint)
            return None
        if written or tensor.registered:
            memory.read(tensor, span, accumulates=written is not None and written.storage is tensor.storage)
            return None
        if taint.allocation.run != memory.run:  # other methods may fill it bit by bit
            is_whole = not part or all(one.region is Region.ALL or one.is_fixed for one in part.parts or ())
            is_whole &= not part or part.parts is not None
            return replace(taint, region=Region.POSITION) if is_whole and not self.vm.guards else taint
        return replace(taint, region=Region.PREFIX, pads_rows=True) if name in _listed("joining") else taint

    def _skips_first_pass(self, tensor: Tensor) -> bool:
        """Whether a test such as `i > 0` lets a loop fill or replace the tensor before it is read."""
        loops = (loop.node for loop in self.vm.loops if loop.born > tensor.storage.born)
        counters = {name for one in loops if isinstance(one, nodes.For) for name in target_names(one.target)}
        return any(
            nodes.path_of(test.left) in counters
            and (test.operator, getattr(test.right, "value", None), holds) in _AFTER_FIRST_PASS
            for test, holds in self.vm.tests_passed()
            if isinstance(test, nodes.Comparison)
        )

    def entry_finished(self, entry: Entry, result: Value) -> None:
        """A result with holes will be taken for a whole one."""
        function, memory = entry.function, self.memory
        if function is None or not memory.cells:
            return
        for tensor in (
            one for one in leaves(result) if isinstance(one, Tensor) and (one.notes or memory.written(one))
        ):
            gap = memory.gap(tensor, end_of(function))
            if gap and gap.region is Region.HOLED and not tensor.note(View):
                memory.report(gap, function.node if function.node.name.startswith("_") else None)
            elif taint := memory.taint_on(tensor):
                memory.report(taint, function.node if taint.region else None)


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
