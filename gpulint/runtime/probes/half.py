"""GPU306: what real float16 and bfloat16 arithmetic does to the numbers of each op.

Overflow is routine under a gradient scaler, so this only confirms findings, and runs only for them.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from .. import journal, sites
from ..ops import ALLOCATIONS, Step, names
from ..state import unwatched

_HALVES = (torch.float16, torch.bfloat16)
_GUARDS = names("add add_ clamp clamp_ clamp_min clamp_min_ clamp_max clamp_max_")
_FILLS = names(
    "masked_fill masked_fill_ fill fill_ index_fill index_fill_ full full_like new_full scalar_tensor"
)
_MOST_LOOKS = 64  # at each place


def _numbers(step: Step) -> list[float]:
    given = (*step.args, *step.kwargs.values())
    scalars = [each.item() for each in given if isinstance(each, torch.Tensor) and not each.dim()]
    return [each for each in (*given, *scalars) if isinstance(each, float) and math.isfinite(each)]


def _is_finite(step: Step) -> bool:
    floats = (each.tensor for each in step.operands if each.read and each.tensor.is_floating_point())
    has_infinity = any(isinstance(each, float) and not math.isfinite(each) for each in step.args)
    return not has_infinity and all(tensor.isfinite().all() for tensor in floats)


def _observe(step: Step, evidence: str) -> None:
    marks = [(step.where.site, "computed here")]
    marks += [(each.block.made, "from this") for each in step.operands]
    journal.observe("GPU306", marks, evidence, journal.SUPPORT, sites.stack())


def before(step: Step) -> bool:
    """Returns whether `after` is to look at the result."""
    dtypes = [step.kwargs.get("dtype"), *(each.tensor.dtype for each in step.operands)]
    dtype = next((each for each in dtypes if each in _HALVES), None)
    if dtype is None or step.op.name in ALLOCATIONS or journal.count("half", step.where.site) > _MOST_LOOKS:
        return False
    with unwatched():
        if any(each.tensor.layout != torch.strided or each.tensor.is_meta for each in step.operands):
            return False
        for number in _numbers(step) if step.op.name in _FILLS | _GUARDS else ():
            if abs(number) > torch.finfo(dtype).max:
                _observe(step, f"{step.title} was given {number:g}, which does not fit {dtype}")
        return _is_finite(step)


def after(step: Step, result: Any) -> None:
    if isinstance(result, torch.Tensor) and result.dtype in _HALVES:
        with unwatched():
            problem = _overflow(step, result) or _lost_guard(step, result) or _lost_counts(step, result)
        if problem:
            _observe(step, problem)


def _overflow(step: Step, result: Any) -> str:
    count = int((~result.isfinite()).sum())
    return f"{step.title} of finite values gave {count} that are inf or NaN in {result.dtype}" * bool(count)


def _lost_guard(step: Step, result: Any) -> str:
    for number in _numbers(step) if step.op.name in _GUARDS else ():
        rounded = torch.tensor(number, dtype=result.dtype).item()
        if rounded != number and rounded in (0, 1) and (count := int((result == rounded).sum())):
            return f"{number!r} became {rounded:g} in {result.dtype}, and so did {count} of the results"
    return ""


def _lost_counts(step: Step, result: Any) -> str:
    if step.op.name == "arange":
        wanted = result.numel()
    elif step.op.name == "_to_copy" and torch.equal(step.args[0].double(), step.args[0].double().round()):
        wanted = len(step.args[0].unique())
    else:
        return ""
    kept = len(result.float().unique())
    return f"{wanted} different whole numbers became {kept} in {result.dtype}" if kept < wanted else ""
