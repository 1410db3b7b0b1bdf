"""Tensors and numbers that a loop makes larger on each pass, as decoding does with its sequence."""

from __future__ import annotations

from collections.abc import Hashable

from gpulint.analysis.domains.precision.rounding import Part
from gpulint.analysis.domains.shapes.events import Cause, Source
from gpulint.analysis.domains.shapes.notes import (
    DynamicSize,
    Shape,
    axis_at,
    integer,
    shape_of,
    varying_shape,
)
from gpulint.analysis.domains.shapes.steps import ShapeTracker
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.notes import set_note
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import Constant, Scalar, Storage, Tensor, Value, leaves
from gpulint.source.python import nodes
from gpulint.source.text import Span


class Growth(ShapeTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._joining: Operation | None = None  # the latest `torch.cat`
        # The tensors that a loop's variables bring from its first pass into its second.
        self._carried: tuple[Loop | None, dict[Storage, str]] = None, {}
        self._awaited: dict[Hashable, Source] = {}
        self._set_at: dict[Hashable, int] = {}  # the step of each variable's latest other assignment

    def operated(self, operation: Operation) -> None:
        if operation.call.name in ("torch.cat", "torch.concat"):
            self._joining = operation
            self._check_cache_growth(operation)

    def loop_entered(self, loop: Loop) -> None:
        if loop.passes > 1 and not loop.frame.in_step:
            variables = loop.frame.scope.cells.items()
            self._carried = (
                loop,
                {
                    leaf.storage: name
                    for name, value in variables
                    for leaf in leaves(value)
                    if isinstance(leaf, Tensor) and leaf.storage.born > loop.born
                },
            )

    def _check_cache_growth(self, operation: Operation) -> None:
        """A cache that goes through calls: it grows if the result comes back to the variable that held it."""
        loop, names = self._carried
        if (
            not loop
            or loop not in self.vm.loops
            or loop.frame is self.vm.frame
            or varying_shape([operation.result])
        ):
            return
        call = operation.call
        parts = (
            call.node.arguments[0].value
            if isinstance(call.node, nodes.Call) and call.node.arguments
            else None
        )
        for tensor, written in zip(operation.inputs, getattr(parts, "items", ()), strict=False):
            is_whole = not any(isinstance(one, nodes.Slice) for one in nodes.walk(written))
            if is_whole and tensor.storage in names and not tensor.note(Part):
                source = self.steps.source(call.span, Cause.GROWTH)
                self.steps.unconfirmed.add(source)
                self._awaited[loop.frame, names[tensor.storage]] = source
                axis = axis_at(integer(call.get(1, "dim") or Constant(0)))
                set_note(operation.result, Shape, self.steps.varying(source, [axis]))

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        loops = self.steps.loops
        if new and self._awaited and (source := self._awaited.pop((self.vm.frame, name), None)):
            shapes = (shape_of(leaf) for leaf in leaves(new))
            if any(shape and shape.source and shape.source.cause is Cause.GROWTH for shape in shapes):
                self.steps.unconfirmed -= {one for one in self.steps.unconfirmed if one.loop == source.loop}
        if new and loops:
            is_own = loops[-1].frame is self.vm.frame and not self.vm.frame.in_step
            self._assigned((self.vm.frame, name), new, span, is_own)

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if self.steps.loops:
            self._assigned((owner, name), value, span, True)

    def _assigned(self, key: Hashable, value: Value, span: Span, may_grow: bool) -> None:
        loops = self.steps.outer_loops()
        may_grow &= isinstance(value, Constant | Scalar) or value is getattr(self._joining, "result", None)
        if may_grow and loops and self._set_at.get(key, -1) < loops[-1].born:
            match self.vm.enclosing(span)[-2:]:
                case [nodes.Update(operator="+", value=nodes.Constant(value=1)), _] if isinstance(
                    value, Constant | Scalar
                ):
                    value.notes = (DynamicSize(self.steps.source(span, Cause.COUNTER)),)
                    return
                case [_, nodes.Expression() as target] if self._extends(nodes.path_of(target), value):
                    return
        self._set_at[key] = self.vm.steps

    def _extends(self, target: str, value: Value) -> bool:
        call = self._joining.call if self._joining and self._joining.result is value else None
        if not (call and isinstance(call.node, nodes.Call) and call.node.arguments):
            return False
        parts = call.node.arguments[0].value
        if not isinstance(parts, nodes.Display) or target not in map(nodes.path_of, parts.items):
            return False
        axis = axis_at(integer(call.get(1, "dim") or Constant(0)))
        set_note(value, Shape, self.steps.varying(self.steps.source(call.span, Cause.GROWTH), [axis]))
        return True
