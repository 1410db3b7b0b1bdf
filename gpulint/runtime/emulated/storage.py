"""Keeps a storage's device through `torch.save`, pickling and the queues of `multiprocessing`."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from ..state import Block, block_of
from . import streams


def _location(storage: Any) -> str | None:
    block = getattr(storage, "_gpulint", None)
    return f"cuda:{block.device}" if block and block.device >= 0 else None


def _restore(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    storage._gpulint = Block(streams.parse(location) or 0)
    return storage


def _send(tensor: Any) -> tuple[Any, ...]:
    device = block_of(tensor).device
    with torch._C.DisableTorchFunction():
        return _receive, (device, *reductions.reduce_tensor(tensor))


def _receive(device: int, rebuild: Any, arguments: tuple[Any, ...]) -> Any:
    tensor = rebuild(*arguments)
    block_of(tensor).device = device
    return tensor


def install() -> None:
    torch.serialization.register_package(0, _location, _restore)
    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, _send)
