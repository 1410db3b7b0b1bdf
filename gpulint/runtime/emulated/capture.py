"""CUDA graphs. A replay runs the recorded ops again on the same memory, and none of the Python around them.

Capture has to run each op to learn its results' shapes. When it ends, all that they wrote is undone.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .. import graphs, shadow, sites, timeline
from ..backend import Backend
from ..ops import ALLOCATIONS, COPIES, Step
from ..probes import ordering, replays, unwritten
from ..state import HOST, Block, block_of, tensors_in, unwatched
from . import driver, streams

_pools = itertools.count(1)
_open: list[CUDAGraph] = []


def new_pool() -> tuple[int, int]:
    return 0, next(_pools)


class CUDAGraph:
    def __init__(self, *args: Any, **options: Any) -> None:
        self.reset()

    def reset(self) -> None:
        self.launches: list[Callable[[], object]] = []
        self.overwritten: dict[Block, tuple[Any, Any] | None] = {}  # each storage, and what it held before
        self.results: list[Any] = []
        self.buffers, self.numbers = replays.Buffers(), replays.Numbers()
        self._captured = False
        self._pool = new_pool()

    def capture_begin(self, pool: Any = None, *args: Any, **options: Any) -> None:
        __tracebackhide__ = True
        stream = streams.current_stream()
        if self._captured:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph.")
        if not stream.cuda_stream:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        streams.refuse_in_capture()
        self._pool = pool or self._pool
        with unwatched():
            self._random_state = torch.get_rng_state()
        streams.capturing.add(stream.number)
        _open.append(self)

    def capture_end(self) -> None:
        _open.remove(self)
        streams.capturing.clear()
        with unwatched(), torch.inference_mode():
            torch.set_rng_state(self._random_state)
            for storage, before in filter(None, self.overwritten.values()):
                storage.copy_(before)
            for result in self.results:
                result.zero_()
                if result.is_floating_point() and sites.stack():  # Integers may index, in the next capture.
                    unwritten.fill(result)
        self.overwritten, self.results, self._captured = {}, [], True

    def replay(self) -> None:
        __tracebackhide__ = True
        if not self._captured:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        streams.refuse_in_capture()
        kept = self.buffers.before_replay()
        with unwatched(), torch.inference_mode(), torch._C._DisableAutocast():
            for launch in self.launches:
                launch()
        self.buffers.after_replay(kept)
        self.numbers.replayed()
        graphs.replayed(self)
        timeline.launch(streams.current_stream().number, kernel=True)

    def pool(self) -> tuple[int, int]:
        return self._pool

    def instantiate(self) -> None:
        """A replay needs no preparation."""

    def register_generator_state(self, generator: Any) -> None:
        """A replay draws from the generator itself."""

    raw_cuda_graph = raw_cuda_graph_exec = debug_dump = driver.refusing("a CUDA graph's own handles")


class Capture:
    """`torch.cuda.graph`."""

    def __init__(
        self, cuda_graph: CUDAGraph, pool: Any = None, stream: Any = None, *args: Any, **options: Any
    ) -> None:
        self.cuda_graph, self._pool = cuda_graph, pool
        self.capture_stream = stream or streams.Stream()

    def __enter__(self) -> None:
        streams.synchronize()
        self.capture_stream.__enter__()
        try:
            self.cuda_graph.capture_begin(self._pool)
        except RuntimeError:
            self.capture_stream.__exit__()
            raise

    def __exit__(self, *error: Any) -> None:
        self.cuda_graph.capture_end()
        self.capture_stream.__exit__()


class Graph(CUDAGraph):
    """`torch.accelerator.Graph`, which captures the current stream."""

    def __enter__(self) -> None:
        streams.synchronize()
        self.capture_begin()

    def __exit__(self, *error: Any) -> None:
        self.capture_end()


def pinned_down(value: Any) -> Any:
    """A graph holds addresses: what is done to a tensor object later is nothing to it."""

    def alias(tensor: Any) -> Any:
        if block_of(tensor).device == HOST and not block_of(tensor).pinned:
            return tensor.clone()  # A scalar, passed by value.
        plain = tensor.layout == torch.strided and not tensor.is_nested
        return shadow.view(tensor.untyped_storage(), tensor) if plain else tensor

    return tree_map_only(torch.Tensor, alias, value)


def add(launch: Callable[[], object]) -> None:
    _open[-1].launches.append(launch)


def record(step: Step, backend: Backend) -> Any:
    __tracebackhide__ = True
    _refuse_waits(step, backend)
    graph = _open[-1]
    for each in step.operands:
        # Batch norm updates its running statistics without its schema saying so.
        if (each.written or each.name.startswith("running_")) and each.block not in graph.overwritten:
            storage = each.tensor.untyped_storage()
            graph.overwritten[each.block] = storage, storage.clone()
    args, kwargs = pinned_down((step.args, step.kwargs))
    result = step.func(*step.args, **step.kwargs)
    graph.buffers.recorded(step, result)
    graph.numbers.recorded(step)
    given = {each.block for each in step.operands}
    targets = []
    for tensor in tensors_in(result):
        fresh = block_of(tensor) not in given
        if fresh:
            block_of(tensor).device = step.gpu  # so that it is not taken for a scalar
            graph.overwritten[block_of(tensor)] = None
            graph.results.append(pinned_down(tensor))
        targets.append(graph.results[-1] if fresh else None)
    if step.op.name not in ALLOCATIONS:
        add(functools.partial(_run_again, step.func, args, kwargs, targets))
    return result


def _run_again(func: Any, args: Any, kwargs: dict[str, Any], targets: list[Any]) -> None:
    for target, value in zip(targets, tensors_in(func(*args, **kwargs)), strict=False):
        if target is not None:
            target.copy_(value)


def _refuse_waits(step: Step, backend: Backend) -> None:
    __tracebackhide__ = True
    if step.op.namespace == "c10d":
        driver.refusing("a collective in a CUDA graph")()
    if step.op.name not in COPIES:
        waits = ordering.waits(step, backend)
    else:
        on_host = [each.tensor for each in step.operands if each.block.device == HOST]
        queued = step.argument("non_blocking") and all(map(backend.is_pinned, on_host))
        waits = (bool(on_host) or step.device == HOST) and not queued
    if waits:
        streams.refuse_in_capture()
