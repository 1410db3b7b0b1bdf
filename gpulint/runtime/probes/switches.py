"""The process-wide switches: their state, where they were set, and GPU302, GPU304 and GPU402."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import torch

from .. import hooks, journal, sites
from ..hooks import Function
from ..journal import ALONE, IF_FAILED, SUPPORT, Mark
from ..sites import Site

_TOPICS = {
    "allow_tf32": "tf32",
    "fp32_precision": "tf32",
    "benchmark": "benchmark",
    "deterministic": "deterministic",
}
_HAS_PRECISIONS = hasattr(torch._C, "_get_fp32_precision_getter")  # from 2.9
_set_at: dict[str, list[Site]] = {}
_turned_off: list[Site] = []


def allows_tf32(switch: str) -> bool:
    """`switch` is "matmul", "conv" or "rnn"."""
    if _HAS_PRECISIONS:
        allowed = torch._C._get_fp32_precision_getter("cuda", switch) == "tf32"
    else:
        allowed = (
            torch._C._get_cublas_allow_tf32() if switch == "matmul" else torch._C._get_cudnn_allow_tf32()
        )
    return bool(allowed and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0")


@contextmanager
def full_float32(switch: str) -> Iterator[None]:
    """For a switch that is on. Each setting is left as it was, and one that was inherited stays so."""
    core = torch._C
    with ExitStack() as undo:
        if _HAS_PRECISIONS:
            # Reading gives the value in effect. With the levels above it off, "tf32" is a level's own.
            for backend, op in (("generic", "all"), ("cuda", "all"), ("cuda", switch)):
                before = core._get_fp32_precision_getter(backend, op)
                if allows_tf32(switch) and (backend == "generic" or before == "tf32"):
                    undo.callback(core._set_fp32_precision_setter, backend, op, before)
                    core._set_fp32_precision_setter(backend, op, "ieee")
        elif switch == "matmul":
            undo.callback(core._set_float32_matmul_precision, core._get_float32_matmul_precision())
            core._set_float32_matmul_precision("highest")
        else:
            undo.callback(core._set_cudnn_allow_tf32, True)
            core._set_cudnn_allow_tf32(False)
        yield


def marks(topic: str) -> list[Mark]:
    return [(site, "the switch is set here") for site in reversed(_set_at.get(topic, []))]


def _is_importing(frame: FrameType | None) -> bool:
    while frame:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            return True
        frame = frame.f_back
    return False


def _note(topic: str, name: str, value: Any) -> None:
    site = sites.locate().site
    if site is None:
        return
    earlier = [each for each in _set_at.get(topic, []) if each is not site and topic == "tf32"]
    _set_at[topic] = [*earlier[-3:], site]
    if topic == "tf32" and value in (False, "ieee", "highest") and site not in _turned_off:
        _turned_off.append(site)
    if _is_importing(sys._getframe()):
        evidence = f"`{name}` was set to {value!r} while a module was being imported"
        journal.observe("GPU304", [(site, "set on import")], evidence, SUPPORT, sites.stack())


def _set_attribute(original: Function, owner: Any, name: str, value: Any) -> None:
    original(owner, name, value)
    if name in _TOPICS:
        _note(_TOPICS[name], name, value)


def _call_setter(topic: str, function: Function, *args: Any, **kwargs: Any) -> None:
    function(*args, **kwargs)
    _note(topic, function.__name__, [*args, *kwargs.values()][0])


def _read_legacy(function: Function, *args: Any) -> Any:
    __tracebackhide__ = True
    try:
        return function(*args)
    except RuntimeError as error:
        places = [(sites.locate().site, "reads the old switch"), *marks("tf32")]
        evidence = f"reading the switch raised: {str(error).partition('. ')[0]}"
        journal.observe("GPU302", places, evidence, IF_FAILED, sites.stack())
        raise


def ran_in_tf32(site: Site | None, title: str) -> None:
    if _turned_off and journal.count("partial", site) == 1:
        places = [*((each, "turns TF32 off") for each in _turned_off), (site, "still runs in TF32")]
        evidence = f"{title} was still allowed TF32 after the program had turned a TF32 switch off"
        journal.observe("GPU302", [*places, *marks("tf32")], evidence, SUPPORT, sites.stack())


def benchmarked(site: Site | None) -> None:
    deterministic = torch._C._get_cudnn_deterministic() or torch.are_deterministic_algorithms_enabled()
    if deterministic and journal.count("both", *_set_at.get("benchmark", ())) == 1:
        places = [*marks("benchmark"), *marks("deterministic"), (site, "runs with both on")]
        journal.observe(
            "GPU402", places, "a convolution ran with benchmarking and determinism both on", ALONE
        )


def install() -> None:
    backends = torch.backends
    cudnn = backends.cudnn
    owners = (
        backends,
        cudnn,
        backends.cuda.matmul,
        getattr(cudnn, "conv", cudnn),
        getattr(cudnn, "rnn", cudnn),
    )
    for kind in {type(owner) for owner in owners} - {type(sys)}:
        hooks.wrap(kind, "__setattr__", _set_attribute)
    hooks.wrap(torch, "set_float32_matmul_precision", functools.partial(_call_setter, "tf32"))
    hooks.wrap(torch, "use_deterministic_algorithms", functools.partial(_call_setter, "deterministic"))
    hooks.wrap(torch, "get_float32_matmul_precision", _read_legacy)
    hooks.wrap(vars(type(cudnn))["allow_tf32"], "getter", _read_legacy)
    hooks.wrap(type(backends.cuda.matmul), "__getattr__", _read_legacy)
