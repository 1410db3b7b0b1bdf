"""A twin: a second copy of a storage, holding what it would hold if one suspect thing were otherwise."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .state import block_of


class Twin(NamedTuple):
    storage: Any
    cause: Any  # an `Allocation` or a `Rounding`
    computed: bool  # arithmetic has been done on the difference; it has not just been moved about


def view(storage: Any, like: Any) -> Any:
    """The part of a twin's storage that corresponds to a tensor. Call it unwatched."""
    tensor = torch.empty(0, dtype=like.dtype, device=storage.device)
    tensor.set_(storage, like.storage_offset(), like.shape, like.stride())
    tensor = torch._neg_view(tensor) if like.is_neg() else tensor
    return tensor.conj() if like.is_conj() else tensor


def twin_of(tensor: Any, cause: type) -> Twin | None:
    twin: Twin | None = block_of(tensor).twin if isinstance(tensor, torch.Tensor) else None
    return twin if twin and isinstance(twin.cause, cause) else None


def same(first: Any, second: Any) -> bool:
    return torch.equal(first, second) or bool(((first == second) | (first.isnan() & second.isnan())).all())


def largest(tensor: Any) -> float:
    return float(tensor.double().abs().max()) if tensor.numel() and not tensor.is_complex() else 0.0


def gap(first: Any, second: Any) -> float:
    if first.is_complex() or second.is_complex():
        return largest((first - second).abs())
    return largest(first.double() - second.double().to(first.device))
