"""GPU210 and GPU211: a wait that ends a capture, and what becomes of a graph's numbers and tensors."""

from __future__ import annotations

import sys
import traceback
import weakref
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from .. import journal, sites
from ..ops import Step
from ..sites import Site
from ..state import HOST, Block, block_of, tensors_in, unwatched


@dataclass
class _Held:
    tensor: weakref.ref[Any]  # as the program has it; the graph holds only the memory
    site: Site | None
    holders: int = 0

    def count(self) -> int:
        """The references to it and its views."""
        tensor = self.tensor()
        return 0 if tensor is None else sys.getrefcount(tensor) + int(tensor._use_count())


def refused(what: str) -> None:
    evidence = f"the capture raised: {what}"
    journal.observe("GPU210", [(sites.locate().site, "waits")], evidence, journal.SUPPORT, sites.stack())


class Numbers:
    """The variables, attributes and entries that held a number which a captured op was given."""

    def __init__(self) -> None:
        self._read: dict[tuple[int, str, Site | None], tuple[Any, Any]] = {}

    def recorded(self, step: Step) -> None:
        given = [each for each in (*step.args, *step.kwargs.values()) if type(each) in (int, float)]
        for frame in _own_frames() if given and "GPU210" in journal.settings.codes else ():
            code, variables = frame.f_code, frame.f_locals
            inner = (
                getattr(each, "__dict__", None) if type(each) is not dict else each
                for each in variables.values()
            )
            # To hold the frame, or its variables, would keep its tensors alive.
            holders: list[Any] = [code, frame.f_globals, *(each for each in inner if type(each) is dict)]
            for holder in holders:
                for name in (*code.co_varnames, *code.co_cellvars, *code.co_names, *code.co_consts):
                    value = (variables if holder is code else holder).get(name)
                    if type(value) in (int, float) and value in given:
                        self._read[id(holder), name, step.where.site] = holder, value

    def replayed(self) -> None:
        live = {id(frame.f_code): frame.f_locals for frame in _own_frames()} if self._read else {}
        for (at, name, site), (holder, old) in self._read.items():
            new = (holder if type(holder) is dict else live.get(at, {})).get(name)
            if type(new) in (int, float) and new != old and journal.count("frozen", site) == 1:
                evidence = f"`{name}` had become {new!r}, but the replay used the {old!r} that was captured"
                marks = [(site, "captured here"), (sites.locate().site, "replayed here")]
                journal.observe("GPU210", marks, evidence, journal.SUPPORT, sites.stack())


def _own_frames() -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(sys._getframe()) if sites.is_own(frame)]


class Buffers:
    """Of one graph. A program may drop or keep one for good reasons, so this only confirms a finding."""

    def __init__(self) -> None:
        self._inputs: dict[Block, _Held] = {}
        self._outputs: dict[Block, _Held] = {}
        self._replays = 0

    def recorded(self, step: Step, result: Any) -> None:
        if "GPU211" not in journal.settings.codes:
            return
        for each in step.operands:
            if each.block.device != HOST and each.block not in self._outputs:
                whole = each.tensor if each.tensor._base is None else each.tensor._base
                self._inputs.setdefault(each.block, _Held(weakref.ref(whole), step.where.site))
        for each in tensors_in(result):
            if (block := block_of(each)) not in self._inputs:
                self._outputs.setdefault(block, _Held(weakref.ref(each), step.where.site))

    def before_replay(self) -> list[tuple[_Held, Any]]:
        """Gives the outputs that have been kept since the first replay, with their values."""
        self._replays += 1
        for held in self._inputs.values():
            if held.tensor() is None and journal.count("dropped", held.site) == 1:
                _observe(held, "the replay read a tensor that the program had replaced and no longer held")
        kept = []
        for held in self._outputs.values():
            count = held.count()
            if self._replays == 1:
                held.holders = count
            elif count > held.holders and not journal.counted("overwritten", held.site):
                with unwatched():
                    kept.append((held, torch.clone(held.tensor())))
        return kept

    def after_replay(self, kept: list[tuple[_Held, Any]]) -> None:
        for held, before in kept:
            with unwatched():
                changed = int((held.tensor() != before).sum())
            if changed and journal.count("overwritten", held.site):
                _observe(
                    held, f"replay {self._replays} changed {changed} values of an output that was still held"
                )


def _observe(held: _Held, evidence: str) -> None:
    marks = [(held.site, "captured here"), (sites.locate().site, "replayed here")]
    journal.observe("GPU211", marks, evidence, journal.SUPPORT, sites.stack())
