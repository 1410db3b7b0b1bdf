"""GPU208: a variable that the CUDA driver reads as it starts is set after it has started."""

from __future__ import annotations

import functools
import os
from typing import Any

from .. import hooks, journal, sites, timeline
from ..hooks import Function
from ..journal import ALONE, SUPPORT, Mark

_READ_BY_DRIVER = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_LAUNCH_BLOCKING")
_READ_AT_FIRST_USE = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
_READ_AT_IMPORT = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",)
_STARTS_DRIVER = (
    "is_available init current_device set_device synchronize get_device_name get_device_properties "
    "get_device_capability is_bf16_supported mem_get_info"
)
_read_at: dict[str, sites.Site | None] = {}
_late: dict[str, tuple[str, list[Mark]]] = {}


def _note_read(variables: tuple[str, ...]) -> None:
    if variables[0] not in _read_at:
        _read_at.update(dict.fromkeys(variables, sites.locate().site))


def driver_started_at() -> sites.Site | None:
    return _read_at.get(_READ_BY_DRIVER[0])


def _set(original: Function, environment: Any, name: Any, value: Any) -> None:
    before = environment.get(name) if name in _read_at else value
    original(environment, name, value)
    if before != value:
        where = sites.locate()
        marks = [(where.site, "set here"), (_read_at[name], "already read here")]
        if where.direct:  # What a library sets, as Lightning does, is not the caller's to mend.
            _late[name] = value, marks
        # It may be meant for a child process, so only this process's use of the GPU makes it a fault.
        journal.observe("GPU208", marks, f"{name} was set after it had been read", SUPPORT, sites.stack())


def note_gpu_use() -> None:
    if timeline.used:
        return
    timeline.used = True
    for name, (value, marks) in _late.items():
        if os.environ.get(name) == value:
            evidence = f"{name} was set after it had been read, and this process then used the GPU"
            journal.observe("GPU208", marks, evidence, ALONE)
    _note_read(_READ_BY_DRIVER)
    _note_read(_READ_AT_FIRST_USE)


def _start_driver(name: str, function: Function, *args: Any, **kwargs: Any) -> Any:
    if not timeline.used and (
        name != "is_available" or os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") != "1"
    ):
        _note_read(_READ_BY_DRIVER)
    return function(*args, **kwargs)


def watch_driver(torch: Any) -> None:
    _note_read(_READ_AT_IMPORT)
    for name in _STARTS_DRIVER.split():
        hooks.wrap(torch.cuda, name, functools.partial(_start_driver, name))


def install() -> None:
    hooks.wrap(type(os.environ), "__setitem__", _set)
