"""Numbers that differ from step to step: drawn at random, counted, or the largest of a batch."""

from __future__ import annotations

from collections.abc import Sequence as Many
from dataclasses import replace

from gpulint.analysis.domains.precision.table import short
from gpulint.analysis.domains.shapes.events import Cause
from gpulint.analysis.domains.shapes.notes import (
    DynamicSize,
    Mask,
    Sum,
    integer,
    limit,
    nested,
    words,
)
from gpulint.analysis.domains.shapes.steps import ShapeTracker
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.notes import set_note
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Fact,
    Opaque,
    Scalar,
    Sequence,
    Tensor,
    Value,
    leaves,
    noted,
    sequence,
)
from gpulint.source.python import nodes
from gpulint.source.text import Span

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floor_divide": "//", "remainder": "%"}
_ROUNDING = ("int", "round", "ceil", "floor")
_COPYING = ("builtins.reversed", "builtins.list", "builtins.tuple", "builtins.sorted")
_NUMERIC_PACKAGES = ("builtins.", "math.", "numpy.", "triton.")


@frozen
class Counting(Fact):
    """A `range` or an `enumerate`."""

    span: Span


class DynamicSizes(ShapeTracker):
    def called(self, call: Call, result: Value) -> Value:
        name, first = short(call.name), call.get(0)
        if call.name in ("builtins.range", "itertools.count", "tqdm.trange", "builtins.enumerate"):
            is_short = name != "enumerate" and _count(call.arguments) <= limit("few_steps")
            return result if is_short else noted(result, Counting(call.span))
        if call.name in _COPYING and first and (counting := first.note(Counting)):
            return noted(result, counting)
        if call.name.startswith("torch.") and "(" not in call.name:
            return result
        if self._is_random(call):
            return noted(result, self._drawn(call.span))
        is_method = call.receiver is not None and (bool(call.receiver.notes) or call.name == ".max")
        if not is_method and not (first and call.name.startswith(_NUMERIC_PACKAGES)):
            return result
        operands = [call.receiver] if is_method and call.receiver else call.arguments
        if "key" in call.keywords:
            return result  # a sample, and no size
        extent = self._of_call(name, operands, call.span)
        if extent and not isinstance(result, Sequence | Constant):
            return noted(result, extent)
        if name in ("max", "min") and result.note(DynamicSize):
            return Scalar()
        return result

    def _is_random(self, call: Call) -> bool:
        owner, _, method = call.name.rpartition(".")
        name = (
            f"random.{method.replace('integers', 'randint')}"
            if owner in words("random", "generators")
            else call.name
        )
        if name in words("random", "ranges"):
            return _count(call.arguments[: 3 if name.endswith("randrange") else 2]) > limit("few_values")
        if name in words("random", "choices") and call.arguments:
            options = call.arguments[0]
            if not isinstance(options, Sequence):
                return False
            return (
                options.note(Counting) is not None
                or len(options.items.members) > limit("few_values")
                or (not options.items.exact and options.kind == "list")
            )
        return name in words("random", "others")

    def _drawn(self, span: Span) -> DynamicSize:
        steps = self.steps
        is_drawn_once = not self.steps.loops or self.vm.frame.in_setup
        return DynamicSize(
            steps.source(span, Cause.RANDOM), steps.is_per_sample(), is_drawn_once=is_drawn_once
        )

    def _of_call(self, name: str, operands: Many[Value], span: Span) -> DynamicSize | None:
        extents = [
            extent for one in operands for inner, _ in nested(one) if (extent := inner.note(DynamicSize))
        ]
        extent = next((one for one in extents if one.varies), extents[0] if extents else None)
        if extent is None:
            # The largest of a batch's lengths, wherever they were measured.
            is_loaded = name == "max" and len(operands) == 1 and isinstance(operands[0], Tensor | Opaque)
            is_new = is_loaded and _is_from_this_step(operands[0], self.steps.outer_loops())
            return self._of_batch(DynamicSize(None), span) if is_new else None
        if (
            name in ("max", "min")
            and len(operands) > 1
            and not any(isinstance(one, Tensor) for one in operands)
        ):
            # "At least this long" goes with cutting to that length.
            floors = [_whole(one) for one in operands if not one.note(DynamicSize)]
            is_floored = name == "max" and any(
                one is None or one >= limit("sequence_bucket") for one in floors
            )
            is_capped = name == "min" and any(one is not None and one <= limit("few_steps") for one in floors)
            if name == "max" and not extent.varies and self._is_running(span):
                return self._of_batch(extent, span)
            return None if is_floored or is_capped else extent
        if name in words("operations", "longest") or name == "min":
            return self._of_batch(extent, span)
        if extent.is_divided and extent.source and extent.source.cause is Cause.COUNTER and name in _ROUNDING:
            return replace(extent, source=replace(extent.source, is_schedule=True))
        if name == "cdiv":
            return replace(extent, is_divided=True)
        return extent if name in words("operations", "numeric") else None

    def _is_running(self, span: Span) -> bool:
        """`longest = max(longest, …)`, in a loop over the samples."""
        match self.vm.enclosing(span)[-2:]:
            case [nodes.Assign(targets=[target]), nodes.Call(arguments=[first, *_])]:
                return nodes.path_of(target) == nodes.path_of(first.value) and self.steps.is_collating(span)
        return False

    def _of_batch(self, extent: DynamicSize, span: Span) -> DynamicSize | None:
        """The largest size in some data. It varies only if it is taken again for each batch."""
        if self.steps.is_repeated(span):
            is_image = bool(extent.source and extent.source.is_image)
            return DynamicSize(self.steps.source(span, Cause.LONGEST, is_image))
        if not self.vm.frame.in_step:
            return None
        if extent.source is None and self.vm.loops and self.steps.outer_loops() and self._is_of_a_sum(span):
            return DynamicSize(self.steps.source(span, Cause.LONGEST))
        return extent if extent.varies else None

    def _is_of_a_sum(self, span: Span) -> bool:
        """`mask.sum(1).max()`. Any other maximum in a model may be a count of classes or nodes."""
        for node in nodes.walk(self.vm.enclosing(span)[-1:]):
            match node:
                case nodes.Call(callee=nodes.Attribute(name="sum"), arguments=[axis]):
                    return self.vm.spelling(axis.value) in ("1", "-1")
        return False

    def operated(self, operation: Operation) -> None:
        call, name = operation.call, short(operation.call.name)
        if call.name in words("random", "ranges"):
            bounds = [one for one in call.arguments if not isinstance(one, Sequence)]
            if _count(bounds) > limit("few_values"):
                set_note(operation.result, DynamicSize, self._drawn(call.span))
        elif name in _OPERATORS and len(call.arguments) == 2:
            if call.arguments[0].notes or call.arguments[1].notes:
                set_note(operation.result, DynamicSize, _arithmetic(_OPERATORS[name], *call.arguments))
        elif call.arguments and name != "__setitem__":
            first = (
                operation.inputs[0] if operation.inputs and operation.kind != "create" else call.arguments[0]
            )
            is_data = operation.kind != "create" or isinstance(first, Sequence | External)
            extent = self._of_call(name, [first], call.span) if is_data else None
            if extent and extent.is_drawn_once and name == "__getitem__" and self.steps.loops:
                extent = extent if isinstance(call.arguments[1], Constant) else self._per_element(extent)
            if extent:
                set_note(
                    leaves(operation.result)[0] if name == "sort" else operation.result, DynamicSize, extent
                )

    def _per_element(self, extent: DynamicSize) -> DynamicSize:
        source = extent.source and replace(extent.source, loop=self.steps.loops[-1].span)
        return replace(extent, source=source, is_drawn_once=False, per_sample=self.steps.is_per_sample())

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        vm = self.vm
        if not self.steps.loops or vm.frame.in_step or vm.frame.in_setup:
            return element
        if (extent := element.note(DynamicSize)) and extent.is_drawn_once:
            return noted(element, self._per_element(extent))
        members = source.items.members if isinstance(source, Sequence) else ()
        counting = source.note(Counting)
        if not counting and len(set(map(integer, members)) - {None}) <= limit("few_steps"):
            return element
        counter = DynamicSize(
            self.steps.source(counting.span if counting else span, Cause.COUNTER), self.steps.is_per_sample()
        )
        if isinstance(element, Sequence) and element.items.members:
            return sequence("tuple", [noted(element.items.members[0], counter), *element.items.members[1:]])
        return noted(element, counter)

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        is_on_gpu = isinstance(result, Opaque) and result.device.is_given
        return noted(result, Mask()) if is_on_gpu and isinstance(node, nodes.Comparison) else result

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator == "-" and len(operands) == 1 and (extent := operands[0].note(DynamicSize)):
            return noted(result, replace(extent, is_subtracted=not extent.is_subtracted))
        if len(operands) != 2 or operator not in _OPERATORS.values() or isinstance(result, Sequence):
            return result
        if operator == "+" and self.steps.is_repeated(span) and not isinstance(result, Constant):
            result = noted(result, Sum(*operands))
        extent = _arithmetic(operator, *operands) if operands[0].notes or operands[1].notes else None
        return noted(result, extent) if extent else result


def _is_from_this_step(value: Value, loops: list[Loop]) -> bool:
    born = value.storage.born if isinstance(value, Tensor) else 0
    return bool(loops) and not 0 < born < loops[-1].born


def _whole(value: Value) -> int | None:
    constant = usual_value(value)
    return constant if isinstance(constant, int) else None


def _count(bounds: Many[Value]) -> float:
    """How many values a range has; without end if that is not known."""
    numbers = [integer(bound) for bound in bounds[:3]]
    if not numbers or None in numbers:
        return float("inf")
    start, stop, step = (0, numbers[0], 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    return ((stop or 0) - (start or 0)) / (step or 1)


def _is_bucket(size: Value, extent: DynamicSize) -> bool:
    is_image = extent.source is not None and extent.source.is_image
    return (_whole(size) or 0) >= limit("image_bucket" if is_image else "sequence_bucket")


def _arithmetic(operator: str, left: Value, right: Value) -> DynamicSize | None:
    one, other = left.note(DynamicSize), right.note(DynamicSize)
    if one and other:
        return _of_both(operator, one, other)
    extent, plain = (one, right) if one else (other, left)
    if extent is None:
        return None
    if extent.source and extent.source.cause is Cause.COUNTER and operator == "%":
        return extent if one and (_whole(plain) or 0) > limit("few_steps") else None
    if operator == "-" and other:
        return replace(other, is_subtracted=not other.is_subtracted)
    if operator in ("//", "/"):
        if one and one.source and one.source.cause is Cause.COUNTER and operator == "//":
            extent = replace(one, source=replace(one.source, is_schedule=True))
        # The sizes in a range that is itself divided into steps are still many.
        is_drawn = extent.source is not None and extent.source.cause is Cause.RANDOM
        return replace(extent, is_divided=not is_drawn) if one else replace(extent, is_divided=False)
    if operator == "%":
        return replace(extent, is_subtracted=False, is_remainder=True, fills_bucket=_is_bucket(plain, extent))
    if operator == "*" and extent.is_divided:
        if (_whole(plain) or 0) >= limit("image_bucket"):
            return None
        return replace(extent, is_divided=False, is_coarse=_is_bucket(plain, extent))
    return extent


def _of_both(operator: str, one: DynamicSize, other: DynamicSize) -> DynamicSize | None:
    if one.fills_bucket or other.fills_bucket:
        return None
    if one.is_coarse:
        return one
    if operator == "-" and one.source == other.source and one.per_sample == other.per_sample:
        return None  # the width of a window
    if operator == "-" and not one.varies:
        return replace(other, is_subtracted=True)
    return one if one.varies else other
