"""How large the values of an operation's result are known to get."""

from __future__ import annotations

import math
from dataclasses import replace

from gpulint.analysis.domains.half.notes import Blank, Peak, is_in
from gpulint.analysis.domains.sizes.terms import Size, product, sizes_of
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.model.values import Call, Sequence, Tensor, Value, is_none, leaves, leaves_of, literal

_MADE = {
    "zeros": (0, "uniform"),
    "ones": (1, "uniform"),
    "rand": (1, "spread"),
    "sigmoid": (1, "spread"),
    "randn": (3, "signed"),
    "tanh": (1, "signed"),
    "sin": (1, "signed"),
    "cos": (1, "signed"),
    "cosine_similarity": (1, "signed"),
    "normalize": (1, "unit"),
    "one_hot": (1, "flags"),
}
_MEASURED = ("signed", "squares", "spread", "counts", "uniform", "flags")  # the first among operands prevails
_MEANS = {"uniform": 1, "spread": 0.5, "counts": 0.5, "flags": 0.5, "squares": 0.1}  # as shares of the peak
_LARGE = 1e4  # a number from which on a product is taken for a mask's filler
_FEW = 256  # positions, which any half type tells apart
_SCALES = 100  # a factor from which on values are meant to be large


def number_in(value: Value | None) -> float | None:
    """A finite Python number."""
    if value is None or isinstance(value, Tensor):
        return None
    number, size, peak = usual_value(value), value.note(Size), value.note(Peak)
    if isinstance(number, int | float) and not isinstance(number, bool):
        return float(number) if abs(number) < 1e300 else None
    if peak and peak.kind in ("filler", "limit"):
        return peak.value
    return float(size.value) if size and size.value is not None else None


def multiplies_zeros(name: str, call: Call) -> bool:
    """A Python factor is not cast to the half type first, so even a huge one gives zeros."""
    peaks = (one.note(Peak) for one in call.arguments)
    return name == "mul" and any(one and one.kind == "uniform" and one.value == 0 for one in peaks)


def is_blank(name: str, call: Call, is_cast: bool) -> bool:
    given = leaves_of(call.arguments)
    if is_cast or is_in(name, "operations", "rearranges") or is_in(name, "operations", "keeps_zeros"):
        return any(one.note(Blank) for one in (given if name in ("cat", "stack") else given[:1]))
    if name == "mul":
        is_masked = any(
            getattr(one.note(Peak), "kind", getattr(one, "dtype", "")) in ("flags", "bool") for one in given
        )
        return is_masked or any(one.note(Blank) for one in given)
    if name in ("masked_fill", "where", "__setitem__", "fill"):
        return any(literal(one) == 0 for one in call.arguments[-1:]) or any(
            one.note(Blank) for one in given[:1]
        )
    if name == "sub":
        return all(isinstance(one, Tensor) for one in given)
    return name in ("pad", "pad_sequence", "zero") or "zeros" in name


def peak_of(name: str, call: Call, is_cast: bool) -> Peak | None:
    first, span = call.get(0), call.span
    peaks = [peak for one in leaves(first) if (peak := one.note(Peak))] if first else []
    held = max(peaks, key=lambda one: abs(one.value or 0)) if peaks else None
    dtype, base = getattr(first, "dtype", ""), name.removeprefix("new_").removesuffix("_like")
    if dtype == "bool":
        held = Peak(1, span, "flags")
    if name in ("triu", "tril") and held and held.kind == "filler":
        return replace(held, kind="causal")
    if is_cast or is_in(name, "operations", "rearranges"):
        return held
    if base in _MADE:
        return Peak(_MADE[base][0], span, _MADE[base][1])
    if name in ("arange", "randint", "randperm"):
        return counted(call)
    if name == "linspace" and (steps := number_in(call.get(2, "steps"))):
        return Peak(steps, span, "fractions")
    if base in ("full", "fill", "masked_fill", "where", "tensor", "as_tensor", "__setitem__"):
        return _filled(base.removeprefix("as_"), call)
    if name == "cumsum" and not held:
        return Peak(None, span, "counts") if dtype == "int64" else None
    if name in ("sum", "cumsum") and held:
        return _summed(name, call, held)
    return _computed(name, call, held)


def _computed(name: str, call: Call, held: Peak | None) -> Peak | None:
    if is_in(name, "operations", "products") and name not in ("outer", "ger"):
        kinds = [getattr(one.note(Peak), "kind", "") for one in call.arguments[-2:]]
        if kinds == ["unit", "unit"]:
            return Peak(1, call.span, "signed")
    if held and held.value and held.kind in ("spread", "signed", "scaled", "counts"):
        if is_in(name, "autocast", "lowered") or name in ("gelu", "silu"):
            return replace(held, kind="scaled") if held.value >= _SCALES else None
        if is_in(name, "operations", "keeps_scale"):
            return held
        if name in ("square", "exp") and held.kind != "scaled":
            value = held.value * held.value if name == "square" else math.exp(min(held.value, 700))
            return Peak(value, held.span, "squares")
    return _arithmetic(name, call) if len(call.arguments) == 2 else None


def found_positions(name: str, call: Call) -> Peak | None:
    sizes, axis = sizes_of(call.get(0)), call.get(2 if name == "topk" else 1, "dim")
    at = -1 if axis is None else literal(axis)
    size = sizes[at].value if sizes and isinstance(at, int) and -len(sizes) <= at < len(sizes) else None
    return Peak(size - 1, call.span, "counts") if size else None


def counted(call: Call) -> Peak | None:
    bounds = [one for one in call.arguments if not isinstance(one, Sequence)]
    given = call.keywords.get("high") or call.keywords.get("end") or next(reversed(bounds[:2]), None)
    step = call.keywords.get("step") or next(iter(bounds[2:]), None)
    is_whole = all((number_in(one) or 0) % 1 == 0 for one in bounds) and (
        not step or number_in(step) in (1, -1)
    )
    if is_whole and number_in(step) == -1:
        return Peak(number_in(call.get(0, "start")), call.span, "counts")
    end = number_in(given)
    return Peak(end and end - 1, call.span, "counts") if is_whole else None


def _filled(name: str, call: Call) -> Peak | None:
    last = call.arguments[-2 if name == "where" else -1 :]
    given = [*filter(None, map(call.keywords.get, ("fill_value", "value")))] or last
    found = [
        (number, one) for value in given for one in leaves(value) if (number := number_in(one)) is not None
    ]
    if not found:
        return next((one for value in given if (one := value.note(Peak)) and one.kind == "counts"), None)
    number, source = max(found, key=lambda one: abs(one[0]))
    if name == "tensor" and len(found) > 1 and number > 0:
        return Peak(number, call.span, "spread")
    is_everywhere = name in ("full", "fill", "tensor") and abs(number) < _LARGE
    return source.note(Peak) or Peak(number, call.span, "uniform" if is_everywhere else "filler")


def _summed(name: str, call: Call, held: Peak) -> Peak | None:
    sizes, axes = sizes_of(call.get(0)) or (), call.get(1, "dim")
    chosen = [literal(one) for one in leaves(axes)] if axes and not is_none(axes) else list(range(len(sizes)))
    known = [sizes[one] for one in chosen if isinstance(one, int) and -len(sizes) <= one < len(sizes)]
    count = product(known).value if known and len(known) == len(chosen) else None
    if name == "cumsum":
        return (
            Peak(count, call.span, "counts")
            if held.value == 1 and held.kind in ("uniform", "flags")
            else None
        )
    if not (count and held.value and held.kind in _MEANS):
        return None
    return Peak(count * held.value * _MEANS[held.kind], held.span, "uniform")


def _arithmetic(name: str, call: Call) -> Peak | None:
    numbers = [number_in(one) for one in call.arguments]
    peaks = [one.note(Peak) for one in call.arguments]
    left, right = (peak.value if peak else number for peak, number in zip(peaks, numbers, strict=True))
    held, kinds = peaks[0] or peaks[1], {one.kind for one in peaks if one}
    if multiplies_zeros(name, call):
        return Peak(0, call.span, "uniform")
    if name == "mul" and (filler := next((one for one in numbers if one and one <= -_LARGE), None)):
        return peaks[numbers.index(filler)] or Peak(filler, call.span)
    if held and held.kind in ("counts", "fractions") and len(kinds) == 1 and not all(peaks):
        return _moved(name, held, numbers[0] or numbers[1], call)
    factor = numbers[0] or numbers[1]
    if "scaled" in kinds and name in ("add", "sub"):
        return next(one for one in peaks if one and one.kind == "scaled")
    if held is None and name == "mul" and factor and factor >= _SCALES:
        return Peak(factor, call.span, "scaled")
    if held is None or left is None or right is None:
        return None
    if kinds <= {"filler", "causal", "limit"}:
        return Peak(left + right, held.span) if name == "add" and all(peaks) else None
    if not kinds <= set(_MEASURED):
        return None
    is_spread = kinds != {"uniform"}
    results = {
        "add": left + right,
        "sub": max(left, right) if is_spread else left - right,
        "mul": left * right,
        "div": left / right if right and not (peaks[1] and is_spread) else None,
        "pow": left**right if 0 < right <= 8 and 0 < left < 1e30 else None,
    }
    value = results.get(name)
    is_square = (name == "pow" and right == 2) or (name == "mul" and call.arguments[0] is call.arguments[1])
    kind = "squares" if is_square and is_spread else next(one for one in _MEASURED if one in kinds)
    is_amount = kind == "counts" and name != "add"  # as a distance is: a small relative error does no harm
    return None if value is None else Peak(value, held.span, "spread" if is_amount else kind)


def _moved(name: str, held: Peak, number: float | None, call: Call) -> Peak | None:
    """Positions, with a number or with a tensor of which nothing is known."""
    if all(isinstance(one, Tensor) for one in call.arguments):
        return None
    if name == "add" and held.kind == "counts" and number and number > (held.value or _LARGE):
        return replace(held, value=number + (held.value or 0))
    if name == "pow":
        return Peak(held.value * held.value, held.span, "squares") if number == 2 and held.value else None
    if name == "mul" and held.kind == "counts" and number and held.value and held.value < _FEW:
        return Peak(held.value * number, held.span, "spread")
    if name in ("mul", "div"):
        return replace(held, kind="fractions") if held.value else None
    return held if name in ("add", "sub") else None
