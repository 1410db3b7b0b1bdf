"""Runs code that is off the present path: in another process or thread, or as a trial."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpulint.analysis.model.machine import Machine


@contextmanager
def rewound(vm: Machine) -> Iterator[None]:
    """The state is wound back after the block; the events that it gave stay."""
    mark, guards = vm.store.mark(), vm.guards
    yield
    vm.store.rewind(mark)
    vm.guards = guards


@contextmanager
def aside(vm: Machine, **hooks: list[Callable[..., Any]]) -> Iterator[None]:
    """Only these hooks see what runs in the block, and the state is wound back after it."""
    saved = vm.hooks, set(vm.entered)
    vm.hooks = defaultdict(list, hooks, wants_detail=[lambda: True])
    with rewound(vm):
        yield
    vm.hooks, vm.entered = saved
