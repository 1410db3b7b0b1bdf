"""Room for deep recursion. Parsing, lowering and interpreting all recurse as deep as the code nests."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_STACK_BYTES = 250 << 20  # address space: only what is used becomes memory
_RECURSION_LIMIT = 30_000
# CPython keeps frames in 16 KB blocks, and maps and unmaps one whenever a call crosses a block's end. One
# oversized frame makes it take a large block, whose other half then holds the frames that follow.
_RESERVED_FRAME_WORDS = 1 << 16
_OBJECTS_BETWEEN_COLLECTIONS = 1_400_000  # about 200 MB; a small project is done before the first
_this_thread = threading.local()


def collect_seldom() -> None:
    """For gpulint's own processes, in which most objects live to the end."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


@contextmanager
def collector_paused() -> Iterator[None]:
    """The garbage collector's passes over a growing syntax tree cost more than the parse."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def with_deep_stack(work: Callable[[], T]) -> T:
    """Runs `work` in a thread with a large stack, unless this is one already."""
    if getattr(_this_thread, "is_deep", False):
        with collector_paused():
            return work()
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        _this_thread.is_deep = True
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    run.__code__ = run.__code__.replace(co_stacksize=_RESERVED_FRAME_WORDS)
    limit = sys.getrecursionlimit()
    with collector_paused():
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        thread = _started(run)
        if thread is None:
            sys.setrecursionlimit(limit)
            return work()
        thread.join()
        sys.setrecursionlimit(limit)  # not after an interrupt: the thread may still be deeper than that
    if errors:
        raise errors.pop()
    return results.pop()


def _started(run: Callable[[], None]) -> threading.Thread | None:
    """`None` where the system grants no such thread."""
    usual = threading.stack_size()
    try:
        threading.stack_size(_STACK_BYTES)
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
    except (RuntimeError, ValueError):
        return None
    finally:
        threading.stack_size(usual)
    return thread
