"""GPU107: counts the places where the host waits for the GPU, and asks whether one read would do."""

from __future__ import annotations

from typing import Any

from .. import journal, sites, timeline
from ..journal import ALONE, SUPPORT
from ..ops import Step, names
from ..sites import Site
from ..state import Block, Call, block_of, thread

# Calls that read a number. Others wait for reasons that one read would not remove.
_SCALAR_READS = names(
    "item __bool__ __int__ __float__ __index__ __contains__ __getitem__ __setitem__ equal allclose "
    "arange zeros ones full view reshape narrow"
)
_COMPREHENSIONS = names("<listcomp> <setcomp> <dictcomp> <genexpr>")
_HOT = 8
_LONGEST_STEP = 2000  # launches; beside more, one wait costs nothing
last_read = 0


class _Run:
    """The reads at one site during one activation of its function."""

    def __init__(self, activation: tuple[int, int]) -> None:
        self.activation = activation
        self.began = timeline.tick
        self.reads = 0
        self.block: Block | None = None
        self.one_tensor = True  # each read was of the same unchanged tensor
        self.independent = True  # nothing that was read needed work queued since the first read


_runs: dict[Site, _Run] = {}
_reported: dict[Site, int] = {}
journal.before_each_test(_runs.clear, _reported.clear)


def after(step: Step) -> None:
    inputs = [each.block for each in step.operands if each.read and each.block.device >= 0]
    needs = max((_needs(block) for block in inputs), default=timeline.tick)
    for each in (*step.operands, *step.fresh):
        if each.written:
            each.block.written_at, each.block.depends_on = timeline.tick, needs
    if step.blocks and step.call and inputs and step.call.name not in ("__repr__", "__format__"):
        tensor = step.operands[0].tensor
        number = step.op.waits and step.call.name in _SCALAR_READS
        waited(step.call, tensor, number or (step.call.name == "cpu" and tensor.numel() == 1))


def _needs(block: Block) -> int:
    return block.written_at if block.written_at <= last_read else block.depends_on


def read(call: Call, tensor: Any) -> None:
    if block_of(tensor).device >= 0:
        waited(call, tensor, call.name == "tolist" and tensor.numel() <= _HOT)


def waited(call: Call, tensor: Any, small: bool) -> None:
    global last_read
    site, block = call.where.site, block_of(tensor)
    if site is None or thread.in_backward:
        return
    activation = call.where.frame, thread.forward
    run = _runs.get(site)
    if run is None or run.activation != activation:
        run = _runs[site] = _Run(activation)
    if run.reads:
        run.one_tensor = run.one_tensor and block is run.block and block.written_at <= run.began
        run.independent = run.independent and _needs(block) <= run.began
    run.block = block if run.one_tensor else None
    run.reads += 1
    last_read = timeline.tick
    total = journal.count("sync", site)
    if run.reads > _reported.get(site, 1) and journal.due(run.reads):
        _reported[site] = run.reads
        _report(call, run, total, small)
    elif total == 2 or (total == 1 and thread.forward):
        _report(call, run, total, False)


def _report(call: Call, run: _Run, total: int, small: bool) -> None:
    hot = run.reads >= (2 if thread.forward else _HOT)
    frequent = timeline.tick - run.began <= _LONGEST_STEP * run.reads
    site, scalar = call.where.site, small and call.where.direct
    journal.observe(
        "GPU107",
        [(site, "waits for the GPU")],
        f"`{call.name.strip('_')}` made the host wait for the GPU "
        + ("once" if total == 1 else f"{total} times or more"),
        ALONE if hot and frequent and scalar else SUPPORT,
        sites.stack(),
        in_comprehension=bool(site and site.code.co_name in _COMPREHENSIONS),
        batchable=run.one_tensor or (run.independent and run.reads >= 3),
    )
