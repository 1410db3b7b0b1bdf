"""Runs tasks in worker processes, and survives a task that takes its worker down."""

from __future__ import annotations

import gc
import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

from gpulint.engine.stack import collect_seldom, with_deep_stack

Task = TypeVar("Task")
Result = TypeVar("Result")

_FORKS = sys.platform == "linux"  # elsewhere forking is missing or unsafe
# Freed memory is seldom given back, so a full worker is replaced; but not before its start has paid off.
_FULL_MEGABYTES, _FEWEST_TASKS = 720, 100
_ENDING_SIGNALS = signal.SIGINT, signal.SIGTERM


class _Worker(Generic[Task]):
    def __init__(self, work: Callable[[Task], object], siblings: Sequence[Connection]) -> None:
        context: Any = multiprocessing.get_context("fork" if _FORKS else "spawn")
        self.pipe, far_end = context.Pipe()
        inherited = [self.pipe, *siblings] if _FORKS else []
        self.process = context.Process(target=_serve, args=(work, far_end, inherited), daemon=True)
        self.tasks: deque[Task] = deque()  # given, and not yet answered
        self.process.start()
        far_end.close()

    def give(self, task: Task) -> None:
        self.tasks.append(task)
        with suppress(OSError):  # a dead worker is noticed when its answer is awaited
            self.pipe.send(task)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


@contextmanager
def _signals_held() -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(work: Callable[[Any], object], pipe: Connection, inherited: Sequence[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDING_SIGNALS)
    gc.freeze()
    collect_seldom()
    for connection in inherited:  # with these open, the parent's death would go unnoticed
        connection.close()

    def answer() -> None:
        gc.enable()  # between tasks; starting a thread for each would cost a tenth of a run
        with suppress(EOFError, OSError):
            for done in count(1):
                result = work(pipe.recv())
                is_full = done >= _FEWEST_TASKS and _peak_megabytes() > _FULL_MEGABYTES
                pipe.send((result, is_full))
                while is_full:  # until it is stopped; what it was given goes to another
                    pipe.recv()

    with_deep_stack(answer)


def _peak_megabytes() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def run_in_workers(
    work: Callable[[Task], Result], waiting: deque[Task], jobs: int, on_death: Callable[[Task, str], Result]
) -> Iterator[tuple[Task, Result]]:
    """Starts the tasks in order and yields them as they end. Closing the iterator stops the workers.

    The consumer may add tasks, which then go to a worker that knows the project already.
    """
    workers: dict[Any, _Worker[Task]] = {}
    try:
        while waiting or workers:
            while waiting and len(workers) < jobs:
                with _signals_held():  # until the worker has its own handlers, and is known here
                    worker = _Worker(work, list(workers))
                    workers[worker.pipe] = worker
                worker.give(waiting.popleft())
            for pipe in wait(list(workers)):
                worker = workers[pipe]
                task = worker.tasks.popleft()
                try:
                    result, is_done = worker.pipe.recv()
                except (EOFError, OSError):
                    worker.stop()
                    result, is_done = on_death(task, _cause(worker.process.exitcode)), True
                yield task, result
                # A worker that sleeps between tasks loses a twentieth; near the end, each takes what is next.
                while not is_done and waiting and len(worker.tasks) < (2 if len(waiting) > jobs else 1):
                    worker.give(waiting.popleft())
                if is_done or not worker.tasks:
                    waiting.extendleft(worker.tasks)
                    workers.pop(pipe).stop()
    finally:
        for worker in workers.values():
            worker.stop()


def _cause(exit_code: int) -> str:
    return (signal.strsignal(-exit_code) or "a signal") if exit_code < 0 else f"exit status {exit_code}"
