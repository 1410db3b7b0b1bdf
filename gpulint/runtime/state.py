"""What the runtime knows of each storage, and of the call in progress."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from . import sites
from .sites import Site, Where

# A device is a GPU's index, or one of these.
HOST = -1
UNKNOWN = -2  # emulated only: made inside C++, where every tensor looks like a host tensor
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class Root(NamedTuple):
    """One reason why a tensor is on the host."""

    kind: str  # made from "sizes" or "data", "chosen", "kept", "stranded" by `Module.to`, or "discarded"
    name: str
    stack: tuple[Site, ...]
    serial: int = 0  # which of the tensors made at that site
    frame: int = 0
    forward: int = 0
    blamed: bool = True  # false where lifting, and not the library, is why it is out of place
    omitted: Site | None = None  # the call that left out the `device=` which would have been handed down


class Block:
    """Facts about one storage, and so about all its views."""

    # Defaults live on the class: most blocks never need most fields.
    pinned = False
    lifted = False  # test code made it on the host, and lifting moved it
    roots: tuple[Root, ...] = ()
    made: Site | None = None  # the last op that produced it
    assigned: Site | None = None  # where it became a plain attribute of a module
    from_sizes = False  # holds nothing that came from host data
    host_reads = 0
    copied: tuple[Root, Block] | None = None  # its last move to another device, and the result
    stream: int | None = None  # that allocated it
    accesses: dict[Any, Any] | None = None
    # Uses on its GPU's default stream that are not in `accesses` yet: the stream, the tick and the site.
    last_read: tuple[int, int, Site | None] | None = None
    last_write: tuple[int, int, Site | None] | None = None
    part_read: Any = None  # the extent of `last_read`, as a plain tuple, unless it was all of it
    size = 0  # in bytes, once the fast path has needed it
    loan: Any = None
    written_at = 0
    depends_on = 0  # the newest launch that it needs, among those before the last read of a scalar
    blank: Any = None  # the cause, while parts of it may hold the fill of a fresh allocation
    twin: Any = None
    shapes: Any = None  # of the inputs that this weight has been convolved with

    def __init__(self, device: int) -> None:
        self.device = device

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.device,)


class Call:
    """One call from Python into torch. It may run many ops."""

    target: int | None = None  # emulated only: the device that it was asked to put its result on
    pinned = False
    retry_on: str | None = None  # lifting made it raise, and it can run with its tensors on this device
    passes_none = False  # it says `device=None`
    _where: Where | None = None

    def __init__(self, name: str, names_device: bool) -> None:
        self.name, self.names_device = name, names_device
        self.temporaries: list[Block] = []

    @property
    def where(self) -> Where:
        if self._where is None:
            self._where = sites.locate()
        return self._where


class _Thread(threading.local):
    call: Call | None = None
    forward = 0  # numbers the outermost `forward` in progress, if there is one
    probing = False  # what waits for the device now is not the program
    in_backward = False
    emptying = False  # inside `Module.to_empty`
    unseen = HOST  # emulated only: the device of a storage that no op was seen to make
    paused_mode: Any = None  # the dispatch mode, while a backward pass runs without it
    asked: tuple[tuple[Root, ...], Where] | None = None  # the last host tensor that was asked for its device


thread = _Thread()


def block_of(tensor: Any) -> Block:
    try:
        if type(tensor) in _PLAIN:
            holder = tensor.untyped_storage()
        else:
            with torch._C.DisableTorchFunction():  # A lazy parameter refuses to be asked.
                holder = tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):
        return _block_without_storage(tensor)
    try:
        block: Block = holder._gpulint
    except AttributeError:
        block = holder._gpulint = Block(
            holder.device.index if holder.device.type == "cuda" else thread.unseen
        )
    return block


def _block_without_storage(tensor: Any) -> Block:
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return block_of(torch._C._functorch.get_unwrapped(tensor))
    if "_gpulint" not in vars(tensor):
        with torch._C.DisableTorchFunction():
            tensor._gpulint = Block(tensor.device.index if tensor.is_cuda else UNKNOWN)
    block: Block = tensor._gpulint
    return block


def tensors_in(value: Any, depth: int = 3) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item, depth - 1)


@contextmanager
def unwatched() -> Iterator[None]:
    """For the probes' own arithmetic."""
    outer, thread.probing = thread.probing, True
    try:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
            yield
    finally:
        thread.probing = outer
