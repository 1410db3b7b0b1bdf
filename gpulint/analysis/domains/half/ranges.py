"""Finds the numbers that do not fit the half type in which an operation computes."""

from __future__ import annotations

import math
from dataclasses import replace

from gpulint.analysis.domains.half.notes import Half, Misfit, Peak, Suspect, is_in
from gpulint.analysis.domains.half.peaks import number_in, peak_of
from gpulint.analysis.domains.half.types import HalfTypes, promoted, short_name
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    DType,
    External,
    Instance,
    Opaque,
    Tensor,
    Value,
    leaves,
    literal,
    noted,
)
from gpulint.analysis.torch import modules
from gpulint.knowledge import table
from gpulint.source.text import Span

_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow"}
_TELLS_TYPES_APART = ".dtype .float16 .bfloat16 .half .is_autocast_enabled"
_HARM = "harm"
_FLOAT32_LARGEST = 3.4028234663852886e38


class HalfRanges(Tracker):
    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if not (isinstance(owner, External) and owner.name == "torch.finfo()" and owner.made_by):
            return result
        dtype = owner.made_by.get(0)
        if not isinstance(dtype, DType) or name not in ("min", "max", "tiny"):
            return result
        half = dtype.note(Half)
        if half and name != "tiny":
            return noted(result, Peak(half.limit("largest") * (-1 if name == "min" else 1), span, "limit"))
        number = {"min": -_FLOAT32_LARGEST, "max": _FLOAT32_LARGEST, "tiny": 2.0**-126}[name]
        return noted(result, Peak(number, span)) if dtype.name == "float32" and not half else result

    def operated(self, operation: Operation) -> None:
        half = self.vm.tracker(HalfTypes).computes_in(operation)
        call, name = operation.call, short_name(operation.call)
        notes = self._step(name, call, half, operation.kind == "move")
        if operation.written and half and name == "add" and literal(call.get(1)) == 1:
            self._count(operation.written, half, call.span)
        for result in leaves(operation.result) if operation.written is None else [operation.written]:
            if isinstance(result, Tensor) and (half is None or result.dtype not in ("int64", "bool")):
                result.notes = (
                    *(one for one in result.notes if not isinstance(one, Half | Peak | Suspect)),
                    *notes,
                )

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        """Arithmetic on what is not known to be a tensor, such as the output of a library's model."""
        if operator == "-" and len(operands) == 1 and (peak := operands[0].note(Peak)) and peak.value:
            return noted(result, replace(peak, value=-peak.value))
        name = _OPERATORS.get(operator)
        half = promoted(name, list(operands)) if name and len(operands) == 2 else None
        if name and half and not (self.vm.tracker(HalfTypes).autocast and name == "pow"):
            notes = self._step(name, Call(span, list(operands)), half, False)
            return Opaque(getattr(result, "device", Opaque().device), likely_tensor=True, notes=notes)
        return result

    def called(self, call: Call, result: Value) -> Value:
        if is_in(call.name, "libraries", "optimizers") and not call.open_keywords:
            epsilon = number_in(call.keywords["eps"]) if "eps" in call.keywords else 1e-8
            half = next(
                filter(None, (one.note(Half) for one in leaves(call.get(0, "params") or result))), None
            )
            is_fused = literal(call.keywords.get("fused")) is not None  # it computes in float32
            if half and epsilon and epsilon <= half.limit("vanishes_at") and not is_fused:
                self._report(self._misfit("optimizer", call.span, half, epsilon))
        elif isinstance(module := call.receiver, Instance) and result is module and call.name != ".float":
            for member in modules.family(module) if self.vm.tracker(HalfTypes).of_module(module) else ():
                self._check_buffers(member)
        return result

    def _check_buffers(self, module: Instance) -> None:
        for name, value in list(module.attributes.items()):
            if isinstance(value, Tensor) and value.registered and (half := value.note(Half)):
                peak = value.note(Peak)
                if peak and (suspects := self._convert(peak, half, peak.span)):
                    self.vm.store.write(module.attributes, name, noted(value, Suspect(tuple(suspects))))

    def _step(
        self, name: str, call: Call, half: Half | None, is_cast: bool
    ) -> tuple[Half | Peak | Suspect, ...]:
        """Reports what goes wrong in one operation, and gives the notes of its result."""
        operands = [leaf for value in call.values() for leaf in leaves(value)]
        peak, suspects = peak_of(name, call, is_cast), self._carried(name, call, is_cast)
        if half:
            is_converted = is_cast or (half.how == "autocast" and is_in(name, "autocast", "lowered"))
            for one in operands[: 1 if is_cast else None] if is_converted else ():
                if not one.note(Half) and (held := one.note(Peak)):
                    suspects += self._convert(held, half, call.span)
            if peak and peak.kind == "counts" and name in ("arange", "cumsum"):
                suspects += self._convert(peak, half, call.span)
            elif name in ("mul", "add"):  # the other operand is an integer, or is added in place
                wider = (one.note(Peak) for one in operands if isinstance(one, Tensor) and not one.note(Half))
                for held in (
                    one for one in wider if one and one.kind == ("counts" if name == "mul" else "filler")
                ):
                    suspects += self._convert(held, half, call.span)
            if not is_cast:
                suspects += self._check_numbers(name, call, half, peak)
            if peak and abs(peak.value or 0) >= half.limit("overflows_at"):
                peak = None  # it has been reported
        return tuple(
            filter(None, (half, peak, Suspect(tuple(dict.fromkeys(suspects))) if suspects else None))
        )

    def _convert(self, peak: Peak, half: Half, span: Span) -> list[Misfit]:
        """Values meet a half type. Positions of unknown length matter only once they become angles."""
        if peak.kind == "counts":
            event = self._misfit("positions", span, half, peak.value, peak.span)
            if peak.value is None:
                return [event] if event else []
            if peak.value > half.limit("exact_up_to"):
                self._report(event)
        elif abs(peak.value or 0) >= half.limit("overflows_at") and peak.kind != "limit":
            self._report(self._misfit("infinite", span, half, peak.value, peak.span))
        return []

    def _check_numbers(self, name: str, call: Call, half: Half, peak: Peak | None) -> list[Misfit]:
        largest, span = half.limit("overflows_at"), call.span
        given = [
            (number, one) for value in call.values() for one in leaves(value, 1) if (number := number_in(one))
        ]
        if name in ("full", "new_full", "scatter", "index_fill", "pad", "__setitem__"):
            given = [
                one
                for one in given
                if one[1] is call.get(None, "fill_value")
                or one[1] is call.get(None, "value")
                or one[1] is call.arguments[-1]
            ]
        for number, value in given:
            source = value.note(Peak)
            if abs(number) < largest or (source and source.kind == "limit"):
                continue
            if is_in(name, "operations", "checks_number"):
                self._report(self._misfit("raises", span, half, number, source.span if source else None))
            elif is_in(name, "operations", "stores_number") or (name == "mul" and number < 0):
                self._report(self._misfit("infinite", span, half, number, source.span if source else None))
            else:
                continue
            return []
        if peak and peak.value and abs(peak.value) >= largest and peak.kind != "counts":
            self._report(self._misfit("sum", span, half, peak.value, peak.span))
        return list(filter(None, self._lost_guards(name, call, half, [number for number, _ in given])))

    def _lost_guards(self, name: str, call: Call, half: Half, numbers: list[float]) -> list[Misfit | None]:
        span, tiny, found = call.span, half.limit("vanishes_at"), []
        if name in table("half")["default_epsilons"]:
            given = call.get(3, "eps")
            epsilon = number_in(given) if given else table("half")["default_epsilons"][name]
            if epsilon and epsilon <= tiny:
                self._report(self._misfit("epsilon", span, half, epsilon, span))
        for number in numbers if name in ("add", "clamp", "clip", "clamp_min", "clamp_max") else ():
            if 0 < number <= tiny:
                found.append(self._misfit("epsilon", span, half, number))
            elif name != "add" and 0 < 1 - number <= 0.5 / half.limit("exact_up_to"):
                found.append(self._misfit("one", span, half, number))
        first, second = call.get(0), call.get(1)
        is_square = (
            name == "square"
            or (name == "pow" and literal(second) == 2)
            or (name == "mul" and first is second)
        )
        held = first.note(Peak) if first else None
        if is_square and half.dtype == "float16" and not held:
            found.append(self._misfit("square", span, half))
        return found

    def _carried(self, name: str, call: Call, is_cast: bool) -> list[Misfit]:
        """Reports the suspects that this operation makes harmful, and gives those that go on."""
        kept = []
        for position, value in enumerate(leaf for one in call.arguments for leaf in leaves(one)):
            for event in getattr(value.note(Suspect), "events", ()):
                stage = _next_stage(event.kind, name, position, call)
                if stage == _HARM:
                    self._report(replace(event, kind=event.kind.partition("-")[0], other=call.span))
                elif stage or is_cast or is_in(name, "operations", "rearranges"):
                    kept.append(replace(event, kind=stage or event.kind))
        return kept

    def _count(self, counter: Tensor, half: Half, span: Span) -> None:
        vm = self.vm
        repeats = counter.registered or any(loop.born > counter.storage.born for loop in vm.loops)
        if repeats and (peak := counter.note(Peak)) and peak.value == 0:
            self._report(self._misfit("counter", span, half, other=peak.span))

    def _misfit(
        self, kind: str, span: Span, half: Half, number: float | None = None, other: Span | None = None
    ) -> Misfit | None:
        """`None` where the code has told the types apart, or has left the path that chose this one."""
        vm = self.vm
        if any((test, not holds) in vm.guards for test, holds in half.guards):
            return None
        if any(vm.uses(test, _TELLS_TYPES_APART) for test, _ in vm.tests_passed(vm.guards - half.guards)):
            return None
        functions = (frame.function.node for frame in vm.frame.stack() if frame.function)
        if any(vm.uses(one, "cast_inputs=") for function in functions for one in function.decorators):
            return None
        is_number = number is None or math.isfinite(number)
        return (
            Misfit(kind, span, half.dtype, half.origin, half.how, number, other, vm.via())
            if is_number
            else None
        )

    def _report(self, event: Misfit | None) -> None:
        if event:
            self.vm.facts.add(event)


def _next_stage(kind: str, name: str, position: int, call: Call) -> str:
    """What an operation makes of a suspect among its operands; "" if it ends there."""
    if kind == "positions":
        return (
            _HARM if is_in(name, "operations", "periodic") else kind * is_in(name, "operations", "products")
        )
    if kind == "square":
        return "square-mean" * (name == "mean")
    if kind == "square-mean":
        return _HARM if name in ("rsqrt", "sqrt") else kind * (name == "add")
    if kind == "one":
        is_complement = name == "sub" and position == 1 and literal(call.arguments[0]) == 1
        return _HARM if is_in(name, "operations", "needs_below_one") else "one-less" * is_complement
    divides = position == 1 if name == "div" else name == "pow" and (number_in(call.arguments[-1]) or 0) < 0
    return _HARM if divides or is_in(name, "operations", "needs_nonzero") else kind * (name == "sqrt")
