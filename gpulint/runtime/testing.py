"""What the pytest plugin asks of the runtime in its own process. None of it imports torch."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import boot, hooks, journal, sites
from .journal import restart
from .sites import add_test, is_test

__all__ = ["add_test", "check_failed", "is_test", "random_state", "restart", "running", "start", "unlifted"]

_NEARBY = 5  # lines


def start(lift: bool) -> list[dict[str, Any]]:
    """Gives the list in which this process's records gather. Its children write theirs to files."""
    records = journal.divert()
    if _has_started():  # as a pytest-xdist worker whose plugins import torch, say
        from . import lifting

        journal.write("started", backend=lifting.backend.name)
    boot.boot()
    if lift:
        hooks.after_import("torch", _start_lifting)
    return records


def _start_lifting(_torch: Any) -> None:
    from . import lifting

    lifting.install()


def _has_started() -> bool:
    return f"{__package__}.watch" in sys.modules


@contextmanager
def running() -> Iterator[None]:
    """Around one phase of a test."""
    sites.in_test_phase = True
    try:
        yield
    finally:
        sites.in_test_phase = False
        journal.conclude()


@contextmanager
def unlifted() -> Iterator[None]:
    if _has_started():
        from . import lifting

        with lifting.suspended():
            yield
    else:
        yield


def random_state() -> Any:
    """A function that puts torch's generator back as it is now."""
    if not _has_started():
        return lambda: None
    import torch

    from .state import unwatched

    with unwatched():
        state = torch.default_generator.get_state()
    return lambda: torch.default_generator.set_state(state)


def check_failed(problem: str, frames: list[tuple[Any, int]]) -> None:
    """The test has failed over a device, with these code objects and lines in its traceback."""
    if _has_started():
        from .probes import devices
        from .state import thread

        site = thread.asked[1].site if thread.asked else None
        if site and any(code is site.code and abs(row - site.span()[1]) <= _NEARBY for code, row in frames):
            devices.compared_devices(problem)
