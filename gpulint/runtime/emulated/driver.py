"""The emulated driver: how many GPUs there are, whether this process may use them, and what it cannot do."""

from __future__ import annotations

import os
from typing import Any

from .. import journal, timeline
from ..hooks import Function
from ..probes import processes

_BAD_FORK = (
    "Cannot re-initialize CUDA in forked subprocess. "
    "To use CUDA with multiprocessing, you must use the 'spawn' start method"
)

started = False
forked = False  # from a process in which it had started


def device_count() -> int:
    gpus = journal.settings.gpus
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return gpus or int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    named = len([entry for entry in visible.split(",") if entry.strip() and not entry.startswith("-")])
    return min(named, gpus or named)


def use(gpu: int = 0) -> None:
    """Raises as the driver would."""
    __tracebackhide__ = True
    global started
    if forked:
        processes.refused_after_fork(_BAD_FORK)
        raise RuntimeError(_BAD_FORK)
    started = True
    settings = journal.settings
    # Unless it is told their number, `--verify` lets a program have as many GPUs as it takes.
    if gpu and (settings.gpus or settings.tests) and not settings.synthesised and gpu >= device_count():
        if not settings.gpus:
            journal.write("inexact", reason=f"it needs {gpu + 1} GPUs: pass --gpulint-gpus {gpu + 1}")
        raise RuntimeError("CUDA error: invalid device ordinal")


def refusing(what: str) -> Function:
    def refuse(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        journal.write("unsupported", reason=f"the emulator cannot run {what}")
        raise NotImplementedError(f"gpulint's emulated GPU cannot run {what}")

    return refuse


def _after_fork() -> None:
    global forked
    if (started or timeline.used) and not journal.settings.synthesised:  # Its search forks for each trial.
        forked = timeline.concurrent = True  # The fast path would skip `use`.


def install() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
