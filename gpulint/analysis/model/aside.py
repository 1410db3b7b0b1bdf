"""Runs code that belongs to another process or thread."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpulint.analysis.model.machine import Machine


@contextmanager
def aside(vm: Machine, **hooks: list[Callable[..., Any]]) -> Iterator[None]:
    """Only these hooks see what runs in the block, and the state is wound back after it."""
    saved, mark = (vm.hooks, set(vm.entered), vm.guards), vm.store.mark()
    vm.hooks = defaultdict(list, hooks, wants_detail=[lambda: True])
    yield
    vm.store.rewind(mark)
    vm.hooks, vm.entered, vm.guards = saved
