"""`--gpulint-lift`: moves the tensors and modules that test code makes to the GPU.

Each is made on the host, as the test says, and then moved. So a seeded test keeps its values.
"""

from __future__ import annotations

import gc
import itertools
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_map_only

from . import blame, hooks, sites
from .backend import Backend
from .hooks import Function
from .probes import environment
from .state import HOST, Call, block_of, tensors_in

FACTORIES = {*_device_constructors(), torch.normal}
_HOST_ARGUMENT = {"_pack_padded_sequence": 1, "tensor_split": 1}

backend: Backend = cast(Backend, None)  # set when watching starts
_settled: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # modules, by their id


def _lift(tensor: Any) -> None:
    if block_of(tensor).device == HOST and not tensor.is_meta:
        backend.relocate(tensor, torch.cuda.current_device())
        block_of(tensor).lifted = True
        environment.note_gpu_use()


def made(call: Call, args: Any, kwargs: dict[str, Any], result: Any) -> None:
    """A factory has returned."""
    site, direct, _ = call.where
    if site and site.in_test and direct and not call.names_device and kwargs.get("out") is None:
        block = block_of(result)
        if not kwargs.get("pin_memory") and not any(block_of(each) is block for each in tensors_in(args, 1)):
            _lift(result)


def moved(call: Call, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any] | None:
    """The arguments with which to try a call again, or None if they would be the same."""
    device = args[0].device if call.retry_on == "first" and torch.is_tensor(args[0]) else call.retry_on
    if device in ("cuda", "first"):
        device = next((each.device for each in tensors_in([args, kwargs], 4) if each.is_cuda), "cuda")
    changed = []

    def move(tensor: Any) -> Any:
        result = tensor.to(device)
        changed.append(result is not tensor)
        return result

    if (at := _HOST_ARGUMENT.get(call.name)) and device == "cpu" and len(args) > at:
        given = (*args[:at], move(args[at]), *args[at + 1 :]), kwargs
    else:
        given = tree_map_only(torch.Tensor, move, (args, kwargs))
    return given if any(changed) else None


def _lift_module(module: Any) -> None:
    if "_modules" not in vars(module) or id(module) in _settled:
        return
    _settle(module)
    state = list(itertools.chain(module.parameters(), module.buffers()))
    if not any(each.is_meta or each.is_quantized for each in state):
        module.to("cuda")


def _settle(module: Any) -> None:
    """From now on it is where the test puts it."""
    _settled[id(module)] = module


def _new(cls: Any, *args: Any, **kwargs: Any) -> Any:
    inherited = super(torch.nn.Module, cls).__new__
    module = inherited(cls) if inherited is object.__new__ else inherited(cls, *args, **kwargs)
    if blame.lifts(sys._getframe(1)) and kwargs.get("device") is not None:
        _settle(module)
    elif blame.lifts(sys._getframe(1)):
        _lift_once_built(cls, module)
    return module


def _lift_once_built(cls: Any, module: Any) -> None:
    """Python calls `__init__` next. This stands in for it just that once, so the class stays as it was."""
    own = vars(cls).get("__init__")

    def build(self: Any, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if own is None:
            del cls.__init__
        else:
            cls.__init__ = own
        blame.constructing += 1
        try:
            cls.__init__(self, *args, **kwargs)
        finally:
            blame.constructing -= 1
        if self is module:
            _lift_module(module)

    cls.__init__ = build


def _call_module(call: Function, module: Any, *args: Any, **kwargs: Any) -> Any:
    """A module that a library's function built for the test is moved when the test first calls it."""
    __tracebackhide__ = True
    unsettled = id(module) not in _settled and blame.lifts(sys._getframe(2))
    if unsettled and any(each.is_cuda for each in tensors_in([args, kwargs])):
        _lift_module(module)
    return call(module, *args, **kwargs)


def _import_data(function: Function, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    result = function(*args, **kwargs)
    if blame.lifts(sys._getframe(2)) and len(args) < 2 and kwargs.get("map_location") is None:
        for tensor in tensors_in(result):
            _lift(tensor)
    return result


def _assert_close(check: Function, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    site = sites.locate().site
    if blame.lifting and site and site.in_test:
        kwargs["check_device"] = False
    check(*args, **kwargs)


def _on_gpus() -> list[tuple[Any, int]]:
    with torch._C.DisableTorchFunction():
        tensors = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
        return [(each, block_of(each).device) for each in tensors if block_of(each).device >= 0]


def _forked() -> None:
    """A child, such as a DataLoader's worker, cannot use the GPU. So it gets the test's data as it was."""
    if blame.lifting and sites.in_test_phase:
        blame.lifting = False
        for tensor, _ in _on_gpus() if backend.name == "emulated" else ():
            backend.relocate(tensor, HOST)


@contextmanager
def suspended() -> Iterator[None]:
    """Lifts nothing, and keeps what is on the GPU already, such as a test's parameters, on the host."""
    homes = _on_gpus()
    blame.lifting = False
    try:
        for tensor, _ in homes:
            backend.relocate(tensor, HOST)
        yield
    finally:
        blame.lifting = True
        for tensor, device in homes:
            backend.relocate(tensor, device)


def install() -> None:
    torch.nn.Module.__new__ = staticmethod(_new)
    hooks.wrap(torch.nn.Module, "__call__", _call_module)
    for name in ("from_numpy", "frombuffer", "load"):
        hooks.wrap(torch, name, _import_data)
    hooks.wrap(torch.testing, "assert_close", _assert_close)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forked)
    blame.lifting = True
