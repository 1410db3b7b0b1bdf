"""How large the values in a tensor are, where the source says so."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.domains.precision import table
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.notes import MustFact, set_note
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, Tensor, Value, leaves

EXACT_UP_TO = 2048  # whole numbers, in TF32
_FAR = 1e5  # an offset that is larger than any data to which it is added
_UNIT = {"ones": 1, "ones_like": 1, "new_ones": 1, "eye": 1, "zeros": 0, "zeros_like": 0, "new_zeros": 0}
_RANDOM = frozenset({"rand", "randn", "rand_like", "randn_like"})
_SAME_SIZE = frozenset({"abs", "neg", "max", "amax", "mean", "sum", "norm", "vector_norm", "relu", "pad"})


@frozen
class Magnitude(MustFact):
    top: float | None  # about the largest absolute value
    is_whole: bool = False
    counts: bool = False  # positions or indices, perhaps shifted
    is_ramp: bool = False  # counts that have been scaled
    are_rates: bool = False  # a geometric series, as rotary and sinusoidal embeddings use
    is_inverse: bool = False  # of a matrix with values of that size

    def exceeds(self, limit: float) -> bool:
        return self.top is not None and self.top > limit

    @property
    def is_exact(self) -> bool:
        return self.is_whole and self.top is not None and self.top <= EXACT_UP_TO

    def outline(self) -> object:
        return None


def number(value: Value | None) -> float | None:
    constant = usual_value(value)
    return abs(constant) if isinstance(constant, int | float) and abs(constant) < 1e100 else None


class Magnitudes(Tracker):
    def operated(self, operation: Operation) -> None:
        call, name = operation.call, table.short(operation.call.name)
        if operation.kind == "create":
            set_note(operation.result, Magnitude, _of_factory(name, call))
        elif operation.kind == "store" and operation.written:
            old = operation.written.note(Magnitude)
            new = _of_operand(call.arguments[2]) if old and name == "__setitem__" else None
            both = old and new and Magnitude(_largest([old.top, new.top]), old.is_whole and new.is_whole)
            set_note(operation.written, Magnitude, both)
        elif any(tensor.notes for tensor in operation.inputs):
            set_note(operation.result, Magnitude, _derived(name, operation))


def _of_factory(name: str, call: Call) -> Magnitude | None:
    if name in _UNIT:
        return Magnitude(_UNIT[name], is_whole=True)
    if name in _RANDOM:
        return Magnitude(1.0)
    if name in ("arange", "randperm", "randint", "linspace"):
        bounds = call.arguments[: max(len(call.arguments) - ("size" not in call.keywords), 1)]
        bounds = (bounds if name == "randint" else call.arguments)[:2]
        tops = [number(bound) for bound in bounds]
        is_whole = name != "linspace" and not any(
            isinstance(usual_value(one), float) for one in call.arguments[2:]
        )
        # A `linspace` whose end is not a constant spans some data, as coordinates do.
        counts = None in tops if name == "linspace" else is_whole and name != "randint"
        return Magnitude(_largest(tops), is_whole, counts)
    given = (
        call.get(1, "fill_value")
        if name in ("full", "new_tensor")
        else call.get(0)
        if name in ("tensor", "as_tensor")
        else None
    )
    tops = [number(leaf) for leaf in leaves(given)] if given else []
    top = _largest(tops)
    return None if top is None else Magnitude(top, all(float(one or 0).is_integer() for one in tops))


def _largest(tops: list[float | None]) -> float | None:
    return None if None in tops or not tops else max(top or 0 for top in tops)


def _of_operand(value: Value) -> Magnitude | None:
    top = number(value)
    return value.note(Magnitude) or (None if top is None else Magnitude(top, float(top).is_integer()))


def _derived(name: str, operation: Operation) -> Magnitude | None:
    known = [magnitude for tensor in operation.inputs if (magnitude := tensor.note(Magnitude))]
    first = operation.inputs[0].note(Magnitude)
    if name in ("cat", "stack", "meshgrid", "cartesian_prod") and known:
        is_whole = len(known) == len(operation.inputs) and all(one.is_whole for one in known)
        return Magnitude(_largest([one.top for one in known]), is_whole, any(one.counts for one in known))
    if name in table.group("arranging"):
        return first
    if len(operation.inputs) == 1 and first and (series := _of_series(name, first, operation.call)):
        return series
    if name in ("inverse", "inv"):
        return first and Magnitude(first.top, is_inverse=not first.is_inverse)
    if name == "cumsum" and operation.inputs[0].dtype in ("int64", "int32", "bool"):
        return Magnitude(None, is_whole=True, counts=True)
    if name in table.switch_of() and known:
        is_inverted = any(one.is_inverse for one in known)
        return None if is_inverted else Magnitude(max(one.top or 1 for one in known))
    if name in _SAME_SIZE:
        return first and Magnitude(first.top, first.is_whole and name in ("abs", "neg", "pad"))
    if len(operation.call.arguments) == 2:
        return _of_arithmetic(name, *map(_of_operand, operation.call.arguments))
    return None


def _of_series(name: str, source: Magnitude, call: Call) -> Magnitude | None:
    """The steps of `1 / base ** (arange(n) / n)`, and of its other spellings."""
    is_line = source.counts or source.is_ramp
    is_exponent = name == "exp" or (name == "pow" and not isinstance(call.arguments[0], Tensor))
    if (is_line and is_exponent) or (source.are_rates and name in ("div", "mul", "reciprocal")):
        return Magnitude(None, are_rates=True)
    if is_line and name in ("div", "mul", "neg"):
        scaled = _of_arithmetic(name, *map(_of_operand, call.arguments)) if len(call.arguments) == 2 else None
        return replace(scaled or Magnitude(source.top if name == "neg" else None), is_ramp=True)
    return None


def _of_arithmetic(name: str, left: Magnitude | None, right: Magnitude | None) -> Magnitude | None:
    if name in ("add", "sub") and not (left and right):
        known = left or right  # what is subtracted may be the mean
        if known and name == "add" and (known.counts or known.exceeds(_FAR)):
            return Magnitude(None, counts=True) if known.counts else Magnitude(known.top)
        return None
    if name == "remainder":
        return right and Magnitude(right.top, bool(left and left.is_whole and right.is_whole))
    if not (left and right):
        return None
    both = Magnitude(None, left.is_whole and right.is_whole)
    is_known = left.top is not None and right.top is not None
    one, other = left.top or 0, right.top or 0
    if name in ("add", "sub"):
        # A difference of like values can be as small as anything; an error in it is as large as theirs.
        top = max(one, other) if is_known else None
        return replace(both, top=top, counts=left.counts or right.counts)
    if name == "mul":
        return replace(both, top=min(one * other, 1e100) if is_known else None)
    return Magnitude(min(one / other, 1e100)) if name == "div" and is_known and other else None
