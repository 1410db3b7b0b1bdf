"""Records what the probes would have recorded, had they watched the call."""

from __future__ import annotations

import sys
from typing import Any

import torch

from ... import journal, sites, timeline
from ...probes import devices, ordering, syncs
from ...sites import Site
from ...state import HOST, Block, tensors_in
from .. import streams

READ_ALL, READ_SOME, READ_NONE, WRITE = range(4)  # what a call does with its first argument


def record_uses(use: int, tensors: list[Any], blocks: list[Block], result: Any, written: int) -> None:
    """The call has written the first `written` of its tensors."""
    device = blocks[0].device
    made = blocks[:written] if written else new_blocks(result, device)
    if not made:
        return  # It was a view, or had nothing to do.
    site = sites.innermost(sys._getframe(3))
    if site and site.coverage <= (device >= 0):
        journal.covered(site, device >= 0)
    if device == HOST:
        _record_on_host(tensors, blocks, made, site, written)
        return
    stream = streams.default_number(device)
    tick = timeline.launch(stream, True)
    noted, needs, last_wait = (stream, tick, site), 0 if use != READ_NONE else tick, syncs.last_read
    for index, block in enumerate(blocks if use != READ_NONE else ()):
        needed = block.written_at if block.written_at <= last_wait else block.depends_on
        needs = needed if needed > needs else needs
        if use == READ_SOME and not index:
            continue
        tensor = tensors[index]
        if not block.size:
            block.size = tensor.untyped_storage().nbytes()
        whole = tensor.nbytes == block.size and tensor.is_contiguous()
        if index >= written:
            block.last_read, block.part_read = noted, None if whole else _geometry(tensor)
        elif whole:
            block.last_write = noted
        elif tensor.numel():
            ordering.remember(
                block, ordering.Use(stream, True, ordering.Extent(*_geometry(tensor)), True), site
            )
    for block in made:
        block.written_at, block.depends_on = tick, needs
        if not written:
            block.stream, block.made, block.last_write = stream, site, noted


def _geometry(tensor: Any) -> tuple[int, Any, Any, int, int]:
    item = tensor.itemsize
    return tensor.storage_offset() * item, tensor.shape, tensor.stride(), item, item


def new_blocks(result: Any, device: int) -> list[Block]:
    made = []
    for tensor in (result,) if type(result) is torch.Tensor else tensors_in(result):
        storage = tensor.untyped_storage()
        if not hasattr(storage, "_gpulint"):
            storage._gpulint = block = Block(device)
            block.size = storage.nbytes()
            made.append(block)
    return made


def _record_on_host(
    tensors: list[Any], blocks: list[Block], made: list[Block], site: Site | None, written: int
) -> None:
    deciding = blocks
    if len(blocks) > 1:
        deciding = [block for tensor, block in zip(tensors, blocks, strict=True) if tensor.dim()] or blocks
    roots, from_sizes = deciding[0].roots, True
    for block in deciding:
        if block.roots is not roots and len(roots) < devices.MOST_ROOTS:
            roots = (*roots, *(root for root in block.roots if root not in roots))[: devices.MOST_ROOTS]
    for block in blocks:
        from_sizes = from_sizes and block.from_sizes
    for block in blocks[written:]:
        block.host_reads += 1
    for block in made:
        block.from_sizes = from_sizes
        if not written:
            block.roots, block.made = roots, site
