"""What `nn.Module` tells the other probes: when `forward` runs, and what a move leaves behind."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from .. import hooks, journal, sites, timeline
from ..hooks import Function
from ..state import HOST, block_of, tensors_in, thread
from . import devices

_forwards = itertools.count(1)
_containers: dict[tuple[type, str], sites.Site] = {}  # where each attribute that is one was assigned
_REGISTRIES = ("_parameters", "_buffers", "_modules")


def forward(function: Function, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    outer = thread.forward
    thread.forward = outer or next(_forwards)
    try:
        result = function(*args, **kwargs)
        if timeline.used:
            _check_result(result, [args, kwargs])
        return result
    finally:
        thread.forward = outer


def _check_result(result: Any, given: list[Any]) -> None:
    with torch._C.DisableTorchFunction():
        on_host = [tensor for tensor in tensors_in(result) if block_of(tensor).roots]
        if on_host and any(block_of(tensor).device >= 0 for tensor in tensors_in(given)):
            for tensor in on_host:
                devices.left_forward(tensor)


def _set_attribute(original: Function, module: Any, name: str, value: Any) -> None:
    original(module, name, value)
    if isinstance(value, torch.Tensor) and name in vars(module):
        block_of(value).assigned = sites.locate().site
    elif isinstance(value, (list, tuple, dict)) and (site := sites.locate().site):
        _containers[type(module), name] = site


def _unregistered(value: Any, depth: int = 2) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, torch.nn.Module):
        yield from itertools.chain(value.parameters(), value.buffers())
    elif depth and isinstance(value, (list, tuple, dict)):
        for item in itertools.islice(value.values() if isinstance(value, dict) else value, 256):
            yield from _unregistered(item, depth - 1)


def _on_host(value: Any) -> list[Any]:
    return [tensor for tensor in _unregistered(value) if block_of(tensor).device == HOST]


def _names_gpu(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return block_of(value).device >= 0
    return type(value) is int or (isinstance(value, (str, torch.device)) and str(value).startswith("cuda"))


def _move(original: Function, module: Any, *args: Any, **kwargs: Any) -> Any:
    if original.__name__ != "cuda" and not any(map(_names_gpu, [*args, *kwargs.values()])):
        return original(module, *args, **kwargs)
    at_risk = [
        (type(part), name, value)
        for part in module.modules()
        for name, value in list(vars(part).items())
        if name not in _REGISTRIES and _on_host(value)
    ]
    result = original(module, *args, **kwargs)
    for kind, name, value in at_risk:
        left = _on_host(value)
        for tensor in left:
            devices.strand(tensor, f"{kind.__name__}.{name}")
        detail = f"all that `{name}` holds is also registered elsewhere, and moved with the module"
        journal.reached(_containers.get((kind, name)), "stranded" if left else "moved", detail)
    return result


def _to_empty(original: Function, module: Any, **options: Any) -> Any:
    thread.emptying = sites.locate().direct
    try:
        return original(module, **options)
    finally:
        thread.emptying = False


def install() -> None:
    hooks.wrap(torch.nn.Module, "_call_impl", forward)
    hooks.wrap(torch.nn.Module, "__setattr__", _set_attribute)
    hooks.wrap(torch.nn.Module, "to", _move)
    hooks.wrap(torch.nn.Module, "to_empty", _to_empty)
    hooks.wrap(torch.nn.Module, "cuda", _move)
