"""The backward pass. Where it can show no fault, it runs with the dispatch mode off."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .. import journal, sites, timeline
from ..ops import Step
from ..sites import Site
from ..state import HOST, UNKNOWN, block_of, tensors_in, thread
from . import driver, fast_path, streams

_crossed = False  # a gradient may have to change device, or be rounded
_last_pass: tuple[int, int, Site | None] | None = None  # the stream, tick and site of an unwatched one


def _forget() -> None:
    global _crossed, _last_pass
    _crossed, _last_pass = False, None


journal.before_each_test(_forget)


def note_crossing(step: Step, rounded: bool) -> None:
    """An op has operands on two devices, or runs in TF32."""
    global _crossed
    if rounded or any(
        each.tensor.requires_grad and each.block.device != step.device for each in step.operands
    ):
        _crossed = True


def note_gradient(gradient: Any) -> None:
    block = block_of(gradient)
    if block.stream is None and _last_pass and _last_pass[0] == streams.default_number(block.device):
        block.stream, block.last_write = _last_pass[0], _last_pass
        block.size = gradient.untyped_storage().nbytes() if gradient.layout == torch.strided else 0


@contextmanager
def running(outputs: Any) -> Iterator[None]:
    """A pass that stays on one device and one stream runs unwatched, but for the program's own callbacks."""
    global _last_pass
    with torch._C.DisableTorchFunction():
        found = {block_of(tensor).device for tensor in tensors_in(outputs)}
    device = found.pop() if len(found) == 1 else UNKNOWN
    plain = (
        fast_path.is_allowed()
        and device != UNKNOWN
        and not (_crossed or timeline.concurrent or driver.forked)
    )
    mode = torch._C._get_dispatch_stack_at(0) if plain and torch._C._len_torch_dispatch_stack() == 1 else None
    before = thread.unseen, thread.paused_mode
    if not hasattr(mode, "is_gpulints"):
        # Autograd has saved tensors that were made on the fast path.
        thread.unseen, mode = UNKNOWN if timeline.used else HOST, None
    else:
        thread.unseen, thread.paused_mode = device, torch._C._pop_torch_dispatch_stack(None)
    try:
        yield
    finally:
        thread.unseen, thread.paused_mode = before
        if mode is not None:
            torch._C._push_on_torch_dispatch_stack(mode)
        if mode is not None and device >= 0:
            _last_pass = (
                streams.default_number(device),
                timeline.launch(streams.default_number(device), True),
                sites.locate().site,
            )
