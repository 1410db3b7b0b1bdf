"""GPU506 and GPU507: the offsets and addresses of a Triton kernel, as its interpreter computes them."""

from __future__ import annotations

from typing import Any

from .. import hooks, journal, sites
from ..hooks import Function

_LIMIT = 1 << 31


def _multiply(original: Function, builder: Any, left: Any, right: Any) -> Any:
    """Hashes wrap on purpose, so this only confirms a finding."""
    if left.data.dtype == right.data.dtype == "int32":
        largest = int(abs(left.data.astype("int64") * right.data).max())
        if largest >= _LIMIT and journal.count("wrapped", site := sites.locate().site) == 1:
            evidence = f"a product of {largest:,} wrapped in 32 bits"
            journal.observe("GPU506", [(site, "computed here")], evidence, journal.SUPPORT, sites.stack())
    return original(builder, left, right)


def check(addresses: Any, stray: Any, ends: list[int], writes: bool) -> None:
    """Raises if a block runs on from a tensor's last element. Other strays may follow a table of pointers."""
    __tracebackhide__ = True
    if stray.any() and int(addresses[stray].min()) in ends:
        access = "store" if writes else "load"
        evidence = f"{int(stray.sum())} lanes of a {access} lay past the end of the tensor's memory"
        journal.observe(
            "GPU507", [(sites.locate().site, "has no mask")], evidence, journal.ALONE, sites.stack()
        )
        raise IndexError(evidence)


def install(interpreter: Any) -> None:
    hooks.wrap(interpreter.InterpreterBuilder, "create_mul", _multiply)
