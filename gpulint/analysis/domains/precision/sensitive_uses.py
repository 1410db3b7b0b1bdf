"""Arithmetic that needs all of float32: large numbers, angles, indices, cancellation and solvers."""

from __future__ import annotations

from gpulint.analysis.domains.precision import table
from gpulint.analysis.domains.precision.events import Need
from gpulint.analysis.domains.precision.magnitudes import EXACT_UP_TO, Magnitude, number
from gpulint.analysis.domains.precision.reporting import Tf32Events
from gpulint.analysis.domains.precision.rounding import Rounded, Square, rounding_of
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, Tensor, Value, leaves

_SHORT_SEQUENCE = 128  # positions up to this turn an angle by a few hundredths of a radian at most
_SMALL_IMAGE = 256  # pixels; in a smaller one, coordinates are off by a tenth of a pixel at most
_FAR_POSE = 256  # beyond this, a position is rounded by a tenth of its unit
_INTEGERS = ("int64", "int32", "int16")


class SensitiveUses(Tracker):
    def operated(self, operation: Operation) -> None:
        """Runs before the result has its notes, and so before an operation in place changes its input's."""
        call, name = operation.call, table.short(operation.call.name)
        for position, tensor in enumerate(operation.inputs):
            rounded = tensor.note(Rounded) if tensor.notes else None
            if rounded and (name in table.group("solvers", "angles") or name == "grid_sample"):
                self.vm.tracker(Tf32Events).useful.update(rounded.guarded_by)
            if rounded and (need := _need(name, position, rounded, operation)):
                self.vm.tracker(Tf32Events).needs(rounded, need, call.span)

    def _check_differences(self, call: Call) -> None:
        """Finite differences divide the error by their step."""
        function, inputs = call.arguments[0], leaves(call.arguments[1])
        if any(isinstance(one, Tensor) and one.dtype == "float32" for one in inputs[:1]):
            output = self.vm.call(function, Call(call.span, inputs, node=call.node))
            if rounded := rounding_of(output):
                self.vm.tracker(Tf32Events).needs(rounded, Need.COMPARISON, call.span, "finite differences")

    def called(self, call: Call, result: Value) -> Value:
        if call.name == "torch.autograd.gradcheck" and len(call.arguments) > 1 and "eps" in call.keywords:
            self._check_differences(call)
        if call.name == "torch.distributions.MultivariateNormal":
            rounded = (call.get(1, "covariance_matrix") or result).note(Rounded)
            if rounded and rounded.is_direct and not rounded.work.is_learned:
                self.vm.tracker(Tf32Events).needs(rounded, Need.SOLVER, call.span)
        return result


class SensitiveProducts(Tracker):
    """Work that is wrong in TF32 whatever becomes of its result. Runs once the result has its notes."""

    def operated(self, operation: Operation) -> None:
        result, call = operation.written or operation.result, operation.call
        rounded = result.note(Rounded) if result.notes else None
        if not rounded or rounded.work.span != call.span or rounded.work.is_learned:
            return
        events, name = self.vm.tracker(Tf32Events), rounded.work.name
        largest = max((one.top or 0 for one in rounded.operands if one and not one.is_inverse), default=0)
        if largest > EXACT_UP_TO:
            events.needs(rounded, Need.LARGE_VALUES, call.span, f"{largest:,.0f}")
        elif name == "cdist" or (name in ("addmm", "baddbmm") and rounded.of_squares):
            events.needs(rounded, Need.CANCELLATION, call.span)
        elif _undoes_an_offset(rounded.operands):
            events.needs(rounded, Need.OFFSETS, call.span)
        elif name == "affine_grid":
            sizes = leaves(call.get(1, "size") or result)
            if any((number(size) or 0) >= 2 * _SMALL_IMAGE for size in sizes[2:]):
                events.needs(rounded, Need.COORDINATES, call.span)


def _need(name: str, position: int, rounded: Rounded, operation: Operation) -> Need | None:
    if not rounded.is_direct:
        return None
    result = operation.result
    is_cast = operation.kind == "move" and isinstance(result, Tensor) and result.dtype in _INTEGERS
    if is_cast or name in table.group("to_integers"):
        is_large = any(one and one.is_whole and one.exceeds(EXACT_UP_TO) for one in rounded.operands)
        may_be = not rounded.work.is_learned and _counts_past(rounded.operands, EXACT_UP_TO)
        return Need.INTEGERS if is_large or may_be else None
    if rounded.work.is_learned:
        return None
    if name in ("add", "sub") and _cancels(name, rounded, operation.inputs, position):
        return Need.CANCELLATION
    if name in table.group("solvers") and position == 0:
        return Need.SOLVER
    if name in table.group("angles") and (
        _counts_past(rounded.operands, _SHORT_SEQUENCE) or _turns(rounded.operands)
    ):
        return Need.ANGLES
    if name == "grid_sample" and position == 1 and _counts_past(rounded.sources, _SMALL_IMAGE):
        return Need.COORDINATES
    return None


def _counts_past(operands: tuple[Magnitude | None, ...], limit: int) -> bool:
    return any(one and one.counts and (one.top is None or one.exceeds(limit)) for one in operands)


def _undoes_an_offset(operands: tuple[Magnitude | None, ...]) -> bool:
    """`inverse(a) @ b`, where both are far from the origin, as poses in a world's coordinates are."""
    far = [one for one in operands if one and one.exceeds(_FAR_POSE) and not one.is_whole]
    return len(far) == 2 and far[0].is_inverse != far[1].is_inverse


def _turns(operands: tuple[Magnitude | None, ...]) -> bool:
    """Whatever is multiplied by a geometric series of rates is a position or a time."""
    may_be_far = any(
        one is None or (not one.are_rates and (one.top is None or one.exceeds(_SHORT_SEQUENCE)))
        for one in operands
    )
    return may_be_far and any(one and one.are_rates for one in operands)


def _cancels(name: str, rounded: Rounded, inputs: list[Tensor], position: int) -> bool:
    """`|a|² - 2ab + |b|²`, and `E[x²] - E[x]²`."""
    if len(inputs) != 2 or not inputs[1 - position].note(Square):
        return False
    other = inputs[1 - position].note(Rounded)
    if other is None or (other.work != rounded.work and not rounded.of_squares):  # rounded further up
        return rounded.work.switch == "matmul" and (name == "sub" or rounded.is_negated)
    return name == "sub" and rounded.of_squares and other.is_squared
