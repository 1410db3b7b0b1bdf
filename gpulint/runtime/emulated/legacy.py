"""Constructors that no mode sees: `torch.cuda.FloatTensor` and its kin, and `torch.Generator`."""

from __future__ import annotations

import linecache
import re
import sys
from typing import Any

import torch

from .. import blame, hooks
from ..hooks import Function
from ..ops import Step
from ..probes import devices
from ..state import HOST, UNKNOWN, Call
from . import placement, streams

_KINDS = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
_HostGenerator = torch.Generator
default_is_cuda = False


class _CudaType(type):
    dtype: Any

    def __call__(cls, *args: Any, device: Any = "cuda") -> Any:
        if args and all(isinstance(size, int) for size in args):
            return torch.empty(args, dtype=cls.dtype, device=device)
        if args and isinstance(args[0], torch.Size):
            return torch.empty(args[0], dtype=cls.dtype, device=device)
        return torch.as_tensor(args[0] if args else [], dtype=cls.dtype, device=device)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == cls.dtype


def type_name(host_name: str, device: int | None) -> str:
    return host_name if device in (None, HOST) else host_name.replace("torch.", "torch.cuda.")


def device_and_dtype(tensor_type: Any) -> tuple[str, Any]:
    if tensor_type is torch.Tensor:
        return "cuda" if default_is_cuda else "cpu", torch.get_default_dtype()
    if not isinstance(tensor_type, str):
        return "cuda" if tensor_type.is_cuda else "cpu", tensor_type.dtype
    return "cuda" if ".cuda." in tensor_type else "cpu", getattr(torch, tensor_type.rpartition(".")[2]).dtype


def is_host_constructor(step: Step) -> bool:
    """Whether an op that no call accounts for comes from `torch.Tensor(...)` or `from_numpy`.

    The alternative is an extension's temporary, which is on its inputs' device for all that we know.
    """
    if step.op.name == "lift_fresh":
        return True
    site = step.where.site
    if step.op.name != "empty" or not site or not step.where.direct:
        return False
    return bool(re.search(r"Tensor\(", linecache.getline(site.file, site.span()[1])))


class _CudaGenerator(_HostGenerator):  # type: ignore[misc,valid-type]
    gpu = 0

    @property
    def device(self) -> Any:
        return streams.as_device(self.gpu)


class _LiftedGenerator(_HostGenerator):  # type: ignore[misc,valid-type]
    """Made by lifted test code, for whichever device it is then used on."""


class _AnyGenerator(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        if (gpu := streams.parse(device)) != HOST:
            generator = _CudaGenerator()
            generator.gpu = gpu or 0
            return generator
        return _LiftedGenerator() if blame.lifts(sys._getframe(1)) else _HostGenerator()

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, _HostGenerator)


def check_generator(generator: Any, device: int, call: Call) -> None:
    __tracebackhide__ = True
    wanted = "cpu" if device == HOST else "cuda"
    either = isinstance(generator, _LiftedGenerator) or (
        blame.lifting and generator is torch.default_generator
    )
    if device != UNKNOWN and not either and generator.device.type != wanted:
        problem = f"Expected a '{wanted}' device type for generator but found '{generator.device.type}'"
        devices.mixed([], f"`{call.name}`", problem)
        placement.fail(RuntimeError(problem))


def _set_default_tensor_type(_original: Function, tensor_type: Any) -> None:
    global default_is_cuda
    device, dtype = device_and_dtype(tensor_type)
    default_is_cuda = device == "cuda"
    torch.set_default_dtype(dtype)


def install() -> None:
    for kind in _KINDS:
        name = kind + "Tensor"
        fields = {"dtype": getattr(torch, name).dtype, "is_cuda": True, "__module__": "torch.cuda"}
        setattr(torch.cuda, name, _CudaType(name, (), fields))
    torch.Generator = _AnyGenerator("Generator", (), {"__module__": "torch._C"})
    hooks.wrap(torch, "set_default_tensor_type", _set_default_tensor_type)
