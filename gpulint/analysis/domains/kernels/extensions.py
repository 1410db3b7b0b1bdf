"""Tells the analysis of native code which tensors reach it that 32 bits cannot index."""

from __future__ import annotations

from gpulint.analysis.domains.sizes.terms import Shape
from gpulint.analysis.model.kernel_events import INT32_LIMIT, LargeArgument
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call


class Extensions(Tracker):
    def escaped(self, call: Call) -> None:
        name = call.name.removesuffix(".default").rpartition(".")[2]
        for position, value in enumerate(call.arguments):
            shape = value.note(Shape)
            if name and shape and shape.extent and shape.extent > INT32_LIMIT:
                via = (call.span, *self.vm.via())
                self.vm.facts.add(LargeArgument(name, position, shape.extent, shape.span, via))
