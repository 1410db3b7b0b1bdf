"""GPU301, first half: which ops may run in TF32, and how far that takes their results from float32."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .. import journal, shadow, sites
from ..backend import Backend
from ..journal import ALONE, IF_ASSERTED, SUPPORT, SUPPORT_IF_ASSERTED, Mark
from ..ops import Step, names
from ..sites import Site
from . import switches

# For each op, the positions of the operands that TF32 rounds.
OPS = {
    **dict.fromkeys(("convolution", "mm", "bmm"), (0, 1)),
    **dict.fromkeys(("addmm", "addmm_", "baddbmm", "baddbmm_", "addbmm", "addbmm_"), (1, 2)),
    **dict.fromkeys(("convolution_backward", "mkldnn_rnn_layer"), (0, 1, 2)),
    "_cudnn_rnn": (0,),
}
CANCELLED = 8  # a value this many times its float32 twin is mostly rounding error
_RNN_CALLS = names("lstm gru rnn_tanh rnn_relu")
_ORDERINGS = names("lt le gt ge")
_PERIODIC = names("sin cos")
_SOLVERS = names("_linalg_solve_ex linalg_inv_ex linalg_cholesky_ex linalg_lstsq cholesky_solve")
_SAMPLERS = names("grid_sampler_2d grid_sampler_3d cudnn_grid_sampler")
_GROSS = 0.1
_MOST_SITES = 4


def switch_for(step: Step, backend: Backend) -> str | None:
    """The switch that lets this op use TF32, if there is one and it is on."""
    first = step.args[OPS[step.op.name][0]]
    if step.device < 0 or first.dtype != torch.float32 or first.layout != torch.strided or first.is_nested:
        return None
    cudnn = torch._C._get_cudnn_enabled()
    if step.op.name.startswith("convolution"):
        # Depthwise convolutions have a float32 kernel of their own.
        depthwise = step.argument("groups") == step.argument("input").shape[1] > 1
        switch = None if depthwise else "conv" if cudnn else "matmul"
    else:
        switch = "rnn" if cudnn and step.call and step.call.name in _RNN_CALLS else "matmul"
    if not (switch and switches.allows_tf32(switch) and backend.has_tf32(step.device)):
        return None
    # A test must not fail on rounding that a GPU may well not do.
    lenient = journal.settings.tests and backend.name == "emulated"
    return None if lenient and not _suits_tensor_cores(step) else switch


def _suits_tensor_cores(step: Step) -> bool:
    """For other shapes, cuDNN and cuBLAS often choose a float32 kernel although TF32 is allowed."""
    if step.op.name.startswith("convolution"):
        return has_enough_channels(step.argument("weight"), step.argument("groups"))
    if step.op.name.endswith(("mm", "mm_")):
        left, right = (step.args[position] for position in OPS[step.op.name])
        return bool(min(*left.shape[-2:], right.shape[-1]) > 1)
    return True


def has_enough_channels(weight: Any, groups: int) -> bool:
    return all(count >= 8 and count % 4 == 0 for count in (weight.shape[0] // groups, *weight.shape[1:2]))


def rounded(tensor: Any) -> Any:
    """To the nearest value with 10 mantissa bits."""
    if tensor.layout != torch.strided or tensor.dtype != torch.float32:
        return tensor
    bits = tensor.resolve_neg().view(torch.int32)
    # Carrying into the exponent of a NaN with a full mantissa would make it a number.
    return bits.clamp(max=0x7FFF_0000).add_(0x1000).bitwise_and_(-0x2000).view(torch.float32)


def rounded_arguments(step: Step) -> list[Any]:
    positions = OPS[step.op.name]
    return [rounded(value) if index in positions else value for index, value in enumerate(step.args)]


class Rounding(NamedTuple):
    """The TF32 ops that a value has been through."""

    stacks: tuple[tuple[Site, ...], ...]
    decisive: str = ""  # for the result of a comparison that TF32 changed: what was measured

    @staticmethod
    def merged(causes: list[Rounding]) -> Rounding:
        if all(cause is causes[0] for cause in causes):
            return causes[0]
        stacks = tuple(dict.fromkeys(stack for cause in causes for stack in cause.stacks))
        return Rounding(stacks[-_MOST_SITES:], max(cause.decisive for cause in causes))

    @staticmethod
    def of(step: Step, causes: list[Rounding]) -> Rounding:
        return Rounding.merged([*causes, Rounding((sites.stack(),))])._replace(decisive="")

    def observe(self, evidence: str, weight: str, label: str = "needs float32") -> None:
        here = sites.locate().site
        if journal.count("tf32", here, weight) == 1:
            marks: list[Mark] = [(stack[0], "runs in TF32") for stack in self.stacks if stack]
            callers = dict.fromkeys([*sites.stack(), *(site for stack in self.stacks for site in stack)])
            marks += [(here, label), *switches.marks("tf32")]
            spans = [site.span() for site in sites.stack()]
            journal.observe("GPU301", marks, evidence, weight, list(callers), about=weight, stack=spans)

    def left_torch(self, real: Any, exact: Any) -> None:
        site = sites.locate().site
        if site and not journal.counted("read", site) and (error := shadow.gap(real, exact)):
            journal.count("read", site)
            self.observe(
                f"TF32 moved a result by {error:.3g}, and the check on it failed", SUPPORT_IF_ASSERTED
            )

    def tolerated(self, detail: str) -> None:
        journal.reached(sites.locate().site, "tolerated", detail)

    def judge(self, step: Step, pairs: list[tuple[Any, Any]], rehearsal: Any) -> Rounding | None:
        """The cause for the results' twins, or None if they need none."""
        name = step.op.name
        if not pairs:
            return None
        real, exact = pairs[0]
        if rehearsal.seeded:
            self._measure(step, real, exact)
            return None if torch.equal(real, exact) else self
        if name in _ORDERINGS or name in ("eq", "ne"):
            return self._compared(step, real != exact, rehearsal.args)
        if name in _PERIODIC and (error := shadow.gap(real, exact)) > _GROSS:
            self.observe(f"TF32 changed the result of {step.title} by up to {error:.3g}", ALONE)
        elif name in _SOLVERS and any(shadow.gap(*pair) > _GROSS * shadow.largest(pair[1]) for pair in pairs):
            self.observe(f"TF32 changed the result of {step.title} by more than a tenth of its size", ALONE)
        elif name in _SAMPLERS and (pixels := _shift(step.args[0], step.args[1], rehearsal.args[1])) > _GROSS:
            self.observe(
                f"TF32 moved the points that {step.title} reads by up to {pixels:.3g} pixels", SUPPORT
            )
        return self

    def _measure(self, step: Step, real: Any, exact: Any) -> None:
        site = step.where.site
        if site is None or journal.count("rounded", site) > 4:
            return
        switches.ran_in_tf32(site, step.title)
        gap, size = shadow.gap(real, exact), shadow.largest(exact)
        error = f"TF32 moved the result of {step.title} by up to {gap:.3g}"
        error += f", where its largest value is {size:.3g}"
        if gap > _GROSS * size:  # Its terms cancel, and their rounding errors do not.
            self.observe(error, SUPPORT)
        if "tf32" not in site.seen:
            journal.reached(site, "tf32", error + _beside_float64(step, exact))
        for position in OPS[step.op.name]:
            operand = step.args[position]
            if torch.equal(operand, operand.round()) and not torch.equal(operand, rounded(operand)):
                self.observe(
                    f"whole numbers up to {shadow.largest(operand):.0f} were rounded: {error}", SUPPORT
                )

    def _compared(self, step: Step, flipped: Any, twins: Any) -> Rounding | None:
        """Any rounding flips a near tie. What counts is a test on a value that is itself mostly error."""
        if not flipped.any():
            return None
        sides = [
            [
                torch.as_tensor(value, device=flipped.device).expand(flipped.shape)[flipped]
                for value in values[:2]
            ]
            for values in (step.args, twins)
        ]
        if step.op.name not in _ORDERINGS:
            agree = sides[1][0].is_floating_point() and torch.equal(
                sides[1][0] == sides[1][1], flipped[flipped]
            )
            detail = f"values that are equal in float32 differ by {shadow.gap(*sides[0]):.3g} in TF32"
            return self._replace(decisive=detail if agree else "")
        for side in (0, 1):
            value, exact, bound = (
                shadow.largest(each) for each in (sides[0][side], sides[1][side], sides[0][1 - side])
            )
            if bound and value > CANCELLED * exact and value > bound > exact:
                return self._replace(decisive=beyond(value, exact, bound))
        return self._replace(decisive="")

    def changed_value(self, step: Step, value: Any) -> None:
        if self.decisive and isinstance(value, bool):
            self.observe(self.decisive, ALONE, "the outcome changes")
        elif isinstance(value, int):
            self.observe(f"TF32 changed a result to {value}", IF_ASSERTED)


def _shift(image: Any, grid: Any, exact: Any) -> float:
    """In pixels. A grid runs from -1 to 1, and has the image's last axis first."""
    sizes = enumerate(reversed(image.shape[2:]))
    return float(max(shadow.gap(grid[..., axis], exact[..., axis]) * size / 2 for axis, size in sizes))


def beyond(value: float, exact: float, bound: float) -> str:
    return f"the error is {value:.3g} with TF32 and {exact:.3g} without, against a tolerance of {bound:.3g}"


def _beside_float64(step: Step, exact: Any) -> str:
    if (
        step.op.name not in ("convolution", "mm", "bmm", "addmm", "baddbmm")
        or step.kwargs.get("out") is not None
    ):
        return ""
    if journal.settings.flagged and exact.numel() <= 1 << 20:
        wide = [value.double() if isinstance(value, torch.Tensor) else value for value in step.args]
        return f"; float32 is within {shadow.gap(exact, step.func(*wide, **step.kwargs)):.3g} of float64"
    return ""
