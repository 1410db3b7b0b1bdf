"""Finds the numbers that do not fit the half type in which an operation computes."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce

from gpulint.analysis.domains.half.notes import Blank, Half, Misfit, Note, Peak, Suspect, is_in, plain
from gpulint.analysis.domains.half.peaks import (
    counted,
    found_positions,
    is_blank,
    multiplies_zeros,
    number_in,
    peak_of,
)
from gpulint.analysis.domains.half.types import HalfTypes, promoted, short_name
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.notes import without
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
    is_none,
    leaves,
    leaves_of,
    literal,
    mapped,
    noted,
)
from gpulint.analysis.torch import modules
from gpulint.index import Role
from gpulint.knowledge import table
from gpulint.source.python import nodes
from gpulint.source.text import Span

_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow"}
_TELLS_TYPES_APART = ".dtype .float16 .bfloat16 .half .is_autocast_enabled .is_floating_point"
_HARM = "harm"
_FLOAT32_LARGEST = 3.4028234663852886e38
_CERTAIN_FACTOR = 1e7  # it overflows float16 with any value above 0.007


class HalfRanges(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._found: list[Misfit] = []
        self._fitting: set[Span] = set()  # where some caller's positions were few enough

    def finished(self) -> None:
        for event in self._found:
            if event.kind != "raises" and self.vm.index.role(event.span.path) is Role.TEST:
                event = replace(event, doubt=event.doubt or "unless the test allows for it")
            if not (event.kind == "positions" and event.number is None and event.span in self._fitting):
                self.vm.facts.add(event)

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
        made = operation.layer.made_by if operation.layer else call
        if name == "embedding" and not is_none(made.keywords.get("padding_idx")):
            notes += (Blank(),)
        for result in leaves(operation.result) if operation.written is None else [operation.written]:
            if not isinstance(result, Tensor):
                continue
            if result.dtype == "int64" and is_in(name, "operations", "finds_positions"):
                result.notes += tuple(filter(None, [found_positions(name, call)]))
            elif half is None or result.dtype not in ("int64", "bool"):
                result.notes = without(result, Half, Peak, Blank, Suspect).notes + notes

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        """Arithmetic on what is not known to be a tensor, such as the output of a library's model."""
        if operator == "-" and len(operands) == 1 and (peak := operands[0].note(Peak)) and peak.value:
            return noted(result, replace(peak, value=-peak.value))
        name = _OPERATORS.get(operator)
        half = promoted(name, list(operands)) if name and len(operands) == 2 else None
        half = None if name == "pow" and self.vm.tracker(HalfTypes).autocast else half
        if name and len(operands) == 2 and (half or any(one.note(Suspect) for one in operands)):
            notes = self._step(name, Call(span, list(operands)), half, False)
            return Opaque(getattr(result, "device", Opaque().device), likely_tensor=True, notes=notes)
        return result

    def called(self, call: Call, result: Value) -> Value:
        if call.name == "builtins.range" and (peak := counted(call)) and peak.value:
            return mapped(result, lambda one: noted(one, peak))
        half = result.note(Half) if isinstance(result, Opaque | External) else None
        if half and call.receiver and self.vm.tracker(HalfTypes).keeps_type(call):
            as_function = replace(call, arguments=[call.receiver, *call.arguments])
            return reduce(noted, self._step(short_name(call), as_function, half, False), plain(result))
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

    def _step(self, name: str, call: Call, half: Half | None, is_cast: bool) -> tuple[Note, ...]:
        """Reports what goes wrong in one operation, and gives the notes of its result."""
        operands = call.leaves()
        peak, suspects = peak_of(name, call, is_cast), self._carried(name, call, is_cast)
        if half:
            is_converted = is_cast or (half.how == "autocast" and is_in(name, "autocast", "lowered"))
            for one in operands[: 1 if is_cast else None] if is_converted else ():
                if not one.note(Half) and (held := one.note(Peak)):
                    suspects += self._convert(held, half, call.span)
            if peak and peak.kind in ("counts", "fractions") and is_in(name, "operations", "makes_positions"):
                suspects += self._convert(peak, half, call.span)
            elif name in ("mul", "add"):  # the other operand is an integer, or is added in place
                wider = (one.note(Peak) for one in operands if isinstance(one, Tensor) and not one.note(Half))
                for held in (one for one in wider if one and one.kind in ("counts", "filler", "causal")):
                    suspects += self._convert(held, half, call.span)
            if not is_cast and not multiplies_zeros(name, call):
                suspects += self._check_numbers(name, call, half, peak)
            if peak and abs(peak.value or 0) >= half.limit("overflows_at") and peak.kind != "scaled":
                peak = None  # it has been reported
        blank = Blank() if is_blank(name, call, is_cast) else None
        suspect = Suspect(tuple(dict.fromkeys(suspects))) if suspects else None
        return tuple(filter(None, (half, peak, blank, suspect)))

    def _convert(self, peak: Peak, half: Half, span: Span) -> list[Misfit]:
        """Values meet a half type. Fractions, and positions of unknown number, matter only to some uses."""
        if peak.kind in ("counts", "fractions"):
            exact = half.limit("exact_up_to")
            is_likely = peak.value is not None or half.dtype == "bfloat16"
            event = self._misfit(
                "positions", span, half, peak.value, peak.span, "" if is_likely else "if there are that many"
            )
            if peak.value is not None and peak.value <= exact:
                self._fitting.add(span)
            elif peak.value is None or peak.kind == "fractions":
                return [event] if event else []
            else:
                self._report(event)
        elif abs(peak.value or 0) >= half.limit("overflows_at") and peak.kind not in ("limit", "scaled"):
            doubt = "harmless unless a whole row is masked" if peak.kind == "causal" else ""
            self._report(self._misfit("infinite", span, half, peak.value, peak.span), doubt)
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
            elif is_in(name, "operations", "stores_number") or (
                name == "mul" and not 0 < number < _CERTAIN_FACTOR
            ):
                self._report(self._misfit("infinite", span, half, number, source.span if source else None))
            else:
                continue
            return []
        if (
            peak
            and peak.value
            and abs(peak.value) >= largest
            and peak.kind not in ("counts", "fractions", "scaled")
        ):
            self._report(self._misfit("sum", span, half, peak.value, peak.span))
        return list(filter(None, self._lost_guards(name, call, half, [number for number, _ in given])))

    def _lost_guards(self, name: str, call: Call, half: Half, numbers: list[float]) -> list[Misfit | None]:
        span, tiny, found = call.span, half.limit("vanishes_at"), []
        if name in table("half")["default_epsilons"]:
            given = call.get(3, "eps")
            epsilon = number_in(given) if given else table("half")["default_epsilons"][name]
            if epsilon and epsilon <= tiny:
                is_blank = any(one.note(Blank) for one in call.arguments)
                self._report(
                    self._misfit("epsilon", span, half, epsilon, span),
                    "" if is_blank else "if a whole row is 0",
                )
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
        if is_square and half.dtype == "float16" and (not held or held.kind == "scaled"):
            is_large = held is not None and (held.value or 0) >= 256
            found.append(
                self._misfit("square", span, half, doubt="" if is_large else "if the values get that large")
            )
        if name == "add" and literal(second) == 1 and held and held.value == 0 and first:
            found.append(self._count(first, half, span, held))
        return found

    def _carried(self, name: str, call: Call, is_cast: bool) -> list[Misfit]:
        """Reports the suspects that this operation makes harmful, and gives those that go on."""
        kept = []
        for position, value in enumerate(leaves_of(call.arguments)):
            for event in getattr(value.note(Suspect), "events", ()) if value.notes else ():
                stage = _next_stage(event, name, position, call)
                if stage == _HARM:
                    self._report(
                        replace(
                            event,
                            kind=event.kind.partition("-")[0],
                            other=event.other if event.span == call.span else call.span,
                        )
                    )
                elif stage or is_cast or is_in(name, "operations", "rearranges"):
                    kept.append(replace(event, kind=stage or event.kind))
        return kept

    def _count(self, counter: Value, half: Half, span: Span, start: Peak) -> Misfit | None:
        """1 is added to 0. It is a count if the sum comes back here, or is a module's state."""
        event = self._misfit("counter", span, half, other=start.span)
        if isinstance(counter, Tensor) and counter.registered:
            self._report(event)
        ends = (leaves(loop.source)[:1] if loop.source else [] for loop in self.vm.loops)
        passes = math.prod(
            getattr(end[0].note(Peak) if end else None, "value", None) or math.inf for end in ends
        )
        return event if passes > half.limit("exact_up_to") else None

    def _misfit(
        self,
        kind: str,
        span: Span,
        half: Half,
        number: float | None = None,
        other: Span | None = None,
        doubt: str = "",
    ) -> Misfit | None:
        """`None` where the code has told the types apart, or has left the path that chose this one."""
        vm = self.vm
        if any((test, not holds) in vm.guards for test, holds in half.guards):
            return None
        if any(self._tells_apart(*one) for one in vm.tests_passed(vm.guards - half.guards)):
            return None
        functions = (frame.function.node for frame in vm.frame.stack() if frame.function)
        if any(vm.uses(one, "cast_inputs=") for function in functions for one in function.decorators):
            return None
        is_number = number is None or math.isfinite(number)
        return (
            Misfit(kind, span, half.dtype, half.origin, half.how, number, other, vm.via(), doubt)
            if is_number
            else None
        )

    def _tells_apart(self, test: nodes.Expression, holds: bool) -> bool:
        """Not if it has another way to come out so, as when a cache is too short or of another type."""
        if isinstance(test, nodes.Logical) and holds == (test.operator == "or"):
            return self._tells_apart(test.left, holds) and self._tells_apart(test.right, holds)
        return self.vm.uses(test, _TELLS_TYPES_APART)

    def _report(self, event: Misfit | None, doubt: str = "") -> None:
        if event:
            self._found.append(replace(event, doubt=doubt or event.doubt))


def _next_stage(event: Misfit, name: str, position: int, call: Call) -> str:
    """What an operation makes of a suspect among its operands; "" if it ends there."""
    kind = event.kind
    if kind == "counter":
        return _HARM * (event.span == call.span)
    if kind == "positions":
        goes_on = is_in(name, "operations", "products") or is_in(name, "operations", "carries_positions")
        return _HARM if is_in(name, "operations", "needs_positions") else kind * goes_on
    if kind == "square":
        return "square-mean" * (name == "mean" or (name == "sum" and not event.doubt))
    if kind == "square-mean":
        return _HARM if name in ("rsqrt", "sqrt") else kind * (name == "add")
    if kind == "one":
        is_complement = name == "sub" and position == 1 and literal(call.arguments[0]) == 1
        return _HARM if is_in(name, "operations", "needs_below_one") else "one-less" * is_complement
    divides = position == 1 if name == "div" else name == "pow" and (number_in(call.arguments[-1]) or 0) < 0
    return _HARM if divides or is_in(name, "operations", "needs_nonzero") else kind * (name == "sqrt")
