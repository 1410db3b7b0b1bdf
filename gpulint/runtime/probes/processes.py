"""GPU601 and GPU603: a rank's memory on another rank's GPU, and CUDA in a forked child."""

from __future__ import annotations

import os
from typing import Any

import torch

from .. import hooks, journal, sites
from ..hooks import Function
from ..journal import ALONE, IF_FAILED
from ..state import block_of, tensors_in
from . import environment

_forked_at: sites.Site | None = None


def refused_after_fork(problem: str) -> None:
    marks = [
        (sites.locate().site, "the child uses CUDA"),
        (_forked_at, "the child is forked"),
        (environment.driver_started_at(), "the parent starts CUDA"),
    ]
    if journal.count("fork", *marks) == 1:
        evidence = f"a forked child raised: {problem}"
        journal.observe("GPU603", marks, evidence, IF_FAILED, sites.stack(), raised=True, error=problem)


def shared_a_gpu(tensor: Any, problem: str) -> None:
    marks = [
        (block_of(tensor).made, "on the same GPU in two ranks"),
        (sites.locate().site, "NCCL refuses it"),
    ]
    journal.observe(
        "GPU601", marks, f"a collective raised: {problem}", IF_FAILED, sites.stack(), error=problem
    )


def _load(original: Function, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    loaded = original(*args, **kwargs)
    distributed = torch.distributed
    if len(args) < 2 and kwargs.get("map_location") is None and distributed.is_initialized():
        gpus = {block_of(tensor).device for tensor in tensors_in(loaded)}
        if len(gpus := {one for one in gpus if one >= 0}) == 1 and torch.cuda.current_device() not in (
            0,
            *gpus,
        ):
            evidence = (
                f"rank {distributed.get_rank()} works on cuda:{torch.cuda.current_device()}, "
                f"but its checkpoint was put on cuda:{gpus.pop()}"
            )
            journal.observe(
                "GPU601", [(sites.locate().site, "no `map_location`")], evidence, ALONE, sites.stack()
            )
    return loaded


def _before_fork() -> None:
    global _forked_at
    _forked_at = sites.locate().site


def install() -> None:
    if torch.distributed.is_available():
        hooks.wrap(torch, "load", _load)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork)
