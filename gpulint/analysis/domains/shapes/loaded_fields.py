"""Numbers that come with the data, such as a clip's length or a box's corners."""

from __future__ import annotations

from gpulint.analysis.domains.precision.table import short
from gpulint.analysis.domains.shapes.notes import LoadedField, words
from gpulint.analysis.domains.shapes.steps import ShapeTracker
from gpulint.analysis.model.notes import set_note
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import Call, Constant, External, Opaque, Scalar, Value, leaves, noted
from gpulint.source.text import Span


class LoadedFields(ShapeTracker):
    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        is_loaded = isinstance(source, External) and source.name in words("datasets", "records")
        if is_loaded and self.vm.loops and not self.vm.frame.in_step:
            for leaf in leaves(element):
                if isinstance(leaf, External | Opaque) and not leaf.note(LoadedField):
                    leaf.notes += (LoadedField(),)
        return element

    def called(self, call: Call, result: Value) -> Value:
        given = call.arguments[0] if call.arguments else call.receiver
        is_passed_on = given and given.notes and given.note(LoadedField) and short(call.name) in _CONVERSIONS
        return (
            noted(result, LoadedField())
            if is_passed_on and isinstance(result, Scalar | Opaque | External)
            else result
        )

    def operated(self, operation: Operation) -> None:
        first = operation.inputs[0] if operation.inputs else None
        if first and first.notes and first.note(LoadedField) and short(operation.call.name) in _CONVERSIONS:
            set_note(operation.result, LoadedField, LoadedField())

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        is_scaled = operator in ("*", "/", "//") and any(
            one.notes and one.note(LoadedField) for one in operands
        )
        return noted(result, LoadedField()) if is_scaled and not isinstance(result, Constant) else result


_CONVERSIONS = frozenset({"int", "float", "round", "item", "tolist", "long", "__float__", "__getitem__"})
