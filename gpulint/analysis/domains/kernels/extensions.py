"""Tells the analysis of native code the sizes with which an extension is called, if any is large."""

from __future__ import annotations

from gpulint.analysis.domains.sizes.terms import Shape, size_of
from gpulint.analysis.model.kernel_events import Argument, LargeCall
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, Value

_SMALLEST = 1 << 15  # whose square is near the limit


class Extensions(Tracker):
    def escaped(self, call: Call) -> None:
        name = call.name.removesuffix(".default").rpartition(".")[2]
        given = tuple(map(_argument, call.arguments))
        sizes = [one.extent or one.number or 0 for one in given]
        if name and max(sizes, default=0) >= _SMALLEST and not call.name.startswith(("builtins.", "numpy.")):
            shape = call.arguments[sizes.index(max(sizes))].note(Shape)
            via = (call.span, *self.vm.via())
            self.vm.facts.add(LargeCall(name, given, shape.span if shape else call.span, via))


def _argument(value: Value) -> Argument:
    shape = value.note(Shape)
    if shape and shape.sizes and shape.extent:
        return Argument(None, tuple(one.value or 0 for one in shape.sizes), shape.extent)
    return Argument(size_of(value).value)
