"""Whether the device of an entry point's tensors is selected when it starts GPU work."""

from __future__ import annotations

from functools import cache

from gpulint.analysis.native.context import Context, sites
from gpulint.analysis.native.events import UnguardedWork
from gpulint.analysis.native.streams import Work
from gpulint.analysis.native.values import Kind, Object, Point, Value, is_kind, memory_of, objects
from gpulint.source.native.nodes import named_type
from gpulint.source.native.unit import Function

BARE_CUDA = "kCUDA"  # a device without an index, which means the current one


class Devices:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.failed: tuple[str, Point] | None = None  # an attempt to select one that has no effect now
        self.compared = False  # the code tests the current device, so it has thought of this
        self.uploaded: set[Object] = set()  # tensors that the code moves to the current device
        self.found: list[UnguardedWork] = []
        self._tensor_parameter = cache(self._find_tensor_parameter)

    def select(self, device: Value, point: Point) -> None:
        if isinstance(device, int) or device == BARE_CUDA or is_kind(device, Kind.CURRENT_DEVICE):
            self.failed = self.failed or ("fixed", point)
            if isinstance(device, Object):  # the caller's device is put back
                self.context.state.selected = False
        else:
            self.context.state.selected = True

    def work(self, work: Work, used: list[Value]) -> None:
        context = self.context
        only_its_own = work.shared is False and not context.state.selected
        if only_its_own or self._tensor_parameter(context.entry) is None or self._takes_host_tensors():
            return
        functions = [frame.function for frame in reversed(context.frames)]
        holder = next(function for function in functions if self._tensor_parameter(function) is not None)
        if context.state.selected:
            early = [obj.made for value in used for obj, _ in memory_of(value) if obj.unguarded and obj.made]
            if not early:
                return
            cause, at = "early", early[0]
        else:
            cause, at = self.failed or ("missing", Point(holder, holder.head))
        entry = Point(context.entry, context.entry.head).site()
        tensor = self._tensor_parameter(at.function) or ""
        names = tuple(context.symbols.bound_names(context.entry)) or (context.entry.name,)
        self.found.append(
            UnguardedWork(at.site(), sites(work.calls), cause, work.point.site(), entry, names, tensor)
        )

    def _takes_host_tensors(self) -> bool:
        given = [self.context.peek(each.location) for each in self.context.frames[0].scopes[0].values()]
        tensors = [obj for value in given for obj in objects(value) if obj.kind is Kind.TENSOR]
        return bool(self.uploaded and tensors) and all(each.made or each in self.uploaded for each in tensors)

    def _find_tensor_parameter(self, function: Function) -> str | None:
        """Its first plain tensor; empty if its tensors come in containers; None if it has none."""
        symbols = self.context.symbols
        found = [p for p in function.parameters if symbols.holds_tensors(p.type, function.unit)]
        return (
            next((p.text for p in found if p.type.name == "Tensor"), "")
            if found or self._has_tensor_members(function)
            else None
        )

    def _has_tensor_members(self, function: Function) -> bool:
        symbols, owner = self.context.symbols, named_type(function.scope.owner)
        return symbols.holds_tensors(owner, function.unit) and bool(symbols.bound_names(function))

    def finish(self) -> None:
        entry = self.context.entry
        # Autograd selects the device for a backward pass, and generated code does for ATen's own kernels.
        in_autograd = entry.name == "backward" and any(
            "AutogradContext" in p.type.text for p in entry.parameters
        )
        if not (self.compared or in_autograd or entry.scope.names[:2] == ("at", "native")):
            self.context.events += self.found
