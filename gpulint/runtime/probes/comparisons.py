"""GPU301, second half: checks in the program that fail with TF32 and would pass without."""

from __future__ import annotations

import functools
import operator
import weakref
from collections import deque
from typing import Any

import torch

from .. import graphs, hooks, journal, shadow, sites
from ..hooks import Function
from ..journal import ALONE, IF_ASSERTED
from ..state import unwatched
from .tf32 import CANCELLED, Rounding, beyond

_NUMPY_CHECKS = {
    "numpy": ("allclose", "array_equal"),
    "numpy.testing": (
        "assert_allclose",
        "assert_almost_equal",
        "assert_array_almost_equal",
        "assert_array_equal",
    ),
}
_LARGEST_KEPT = 1 << 22
_arrays: dict[int, tuple[Any, Rounding]] = {}  # the float32 twins of live NumPy arrays, by id
_recent: deque[tuple[Any, Any, Rounding | None]] = deque(maxlen=2)  # values that left torch, with their twins
journal.before_each_test(_recent.clear)


def _exact(value: Any) -> tuple[Any, Rounding | None]:
    twin = shadow.twin_of(value, Rounding)
    return (shadow.view(twin.storage, value), twin.cause) if twin else (value, None)


def _gap(first: Any, second: Any) -> float:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return shadow.gap(first, second)
    return float(abs(first - second).max(initial=0))


def _judge(name: str, cause: Rounding, passes: Function, real: Any, exact: Any, limits: str) -> None:
    """`real` holds the two values that are compared, and `exact` their float32 twins."""
    gaps = _gap(*real), _gap(*exact)
    detail = f"the largest difference is {gaps[0]:.3g} with TF32 and {gaps[1]:.3g} without"
    if not passes(*real):
        if passes(*exact):
            cause.observe(f"`{name}`{limits} fails only with TF32: {detail}", ALONE, "compared here")
    elif passes(real[0], exact[1]) and passes(exact[0], real[1]):
        cause.tolerated(f"`{name}`{limits} passed: {detail}")
    else:  # A library chooses a kernel for each shape, and may round only one of the two.
        detail = f"`{name}`{limits} passed, but would fail if only one side ran in TF32"
        journal.reached(sites.locate().site, "fragile", detail)


def _limits(args: Any, kwargs: dict[str, Any]) -> str:
    given = [*map(str, args[2:]), *(f"{k}={v}" for k, v in kwargs.items() if isinstance(v, (float, int)))]
    shown = [each for each in given if not each.startswith("equal_nan")]
    return f" ({', '.join(shown)})" if shown else ""


def compared(name: str, args: Any, kwargs: dict[str, Any]) -> None:
    if len(args) < 2 or not any(shadow.twin_of(value, Rounding) for value in args[:2]) or graphs.capturing():
        return
    with unwatched():
        exact, causes = zip(*map(_exact, args[:2]), strict=False)

        def passes(*pair: Any) -> bool:
            return bool(torch.as_tensor(getattr(torch, name)(*pair, *args[2:], **kwargs)).all())

        if name != "equal" or args[0].shape == args[1].shape:
            limits = _limits(args, kwargs) or (" (rtol=1e-05, atol=1e-08)" if name != "equal" else "")
            _judge(name, Rounding.merged([each for each in causes if each]), passes, args[:2], exact, limits)


class _Error(float):
    """A number that is mostly TF32's error. Comparing it shows the tolerance."""

    exact: float
    cause: Rounding

    def __reduce_ex__(self, protocol: Any) -> Any:
        return float, (float(self),)

    def _compare(self, compare: Function, bound: Any) -> Any:
        outcome = compare(float(self), bound)
        if isinstance(bound, (int, float)) and bound:
            evidence = beyond(float(self), self.exact, bound)
            if outcome != compare(self.exact, bound):
                self.cause.observe(evidence, ALONE, "compared here")
            elif abs(self) < abs(bound):
                self.cause.tolerated(evidence)
        return outcome

    def __lt__(self, bound: Any) -> Any:
        return self._compare(operator.lt, bound)

    def __le__(self, bound: Any) -> Any:
        return self._compare(operator.le, bound)

    def __gt__(self, bound: Any) -> Any:
        return self._compare(operator.gt, bound)

    def __ge__(self, bound: Any) -> Any:
        return self._compare(operator.ge, bound)


def _left_torch(real: Any, exact: Any, cause: Rounding | None) -> None:
    """The program may compare two such values in ways that cannot be watched."""
    for other, other_exact, other_cause in _recent:
        blamed = cause or other_cause
        if blamed and isinstance(other, float):
            other = other_exact = torch.tensor(other, dtype=torch.float64)
        if blamed and other.shape == real.shape:
            gaps = shadow.gap(real, other), shadow.gap(exact, other_exact)
            if gaps[0] > CANCELLED * gaps[1] and gaps[1] <= 1e-5 * shadow.largest(exact):
                evidence = f"two results differ by {gaps[0]:.3g} with TF32 and by {gaps[1]:.3g} without"
                blamed.observe(evidence, IF_ASSERTED)
    if cause:
        cause.left_torch(real, exact)
    _recent.append((real, exact, cause))


def scalar(tensor: Any, value: Any, how: str) -> Any:
    if not isinstance(value, float):
        return value
    if not shadow.twin_of(tensor, Rounding) and not any(cause for _, _, cause in _recent):
        _recent.append((value, value, None))
        return value
    with unwatched():
        twin, cause = _exact(tensor)
        exact = float(twin) if cause else value
        both = torch.tensor([value, exact], dtype=torch.float64)
        _left_torch(both[0], both[1], cause)
    if cause is None or not abs(value) > CANCELLED * abs(exact):
        return value
    cause.observe(f"a difference is {value:.3g} with TF32 and {exact:.3g} without", IF_ASSERTED)
    if how != "item":  # `float()` must give a plain float
        return value
    error = _Error(value)
    error.exact, error.cause = exact, cause
    return error


def shown(tensor: Any) -> None:
    """It was printed, or turned into a list."""
    if shadow.twin_of(tensor, Rounding) and tensor.is_floating_point() and tensor.numel() <= _LARGEST_KEPT:
        with unwatched():
            value = float(tensor) if tensor.numel() == 1 else None
            if value is None:
                _left_torch(tensor.detach().clone(), *_exact(tensor))
        scalar(tensor, value, "shown")


def exported(tensor: Any, array: Any) -> None:
    if not tensor.is_floating_point() or tensor.numel() > _LARGEST_KEPT:
        return
    with unwatched():
        exact, cause = _exact(tensor)
        _left_torch(tensor.detach(), exact.detach(), cause)
        if cause:
            _arrays[id(array)] = exact.numpy(force=True), cause
            weakref.finalize(array, _arrays.pop, id(array), None)


def _numpy_check(check: Function, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    twins = [_arrays.get(id(value), (value, None)) for value in args[:2]]
    causes = [cause for _, cause in twins if cause]

    def passes(*pair: Any) -> bool:
        try:
            return check(*pair, *args[2:], **kwargs) is not False
        except AssertionError:
            return False

    if causes and len(twins) == 2 and len({getattr(value, "shape", None) for value in args[:2]}) == 1:
        exact = [value for value, _ in twins]
        _judge(check.__name__, Rounding.merged(causes), passes, args[:2], exact, _limits(args, kwargs))
    return check(*args, **kwargs)


def _watch(checks: tuple[str, ...], module: Any) -> None:
    for name in checks:
        hooks.wrap(module, name, _numpy_check)


def install() -> None:
    for module, checks in _NUMPY_CHECKS.items():
        hooks.after_import(module, functools.partial(_watch, checks))
