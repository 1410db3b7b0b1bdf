"""Runs one candidate script's statements, and measures how far they got."""

from __future__ import annotations

import signal
import sys
import traceback
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from .. import journal, sites
from . import values

_TIMERS = {signal.ITIMER_PROF: 4.0, signal.ITIMER_REAL: 15.0}  # seconds of work, and of waiting
_MOST_PARAMETERS = 60_000_000


class _TooSlow(BaseException):
    """Not an `Exception`, so that the code on trial does not catch it."""


@dataclass(frozen=True)
class Goal:
    file: str
    rows: range  # of the finding
    codes: tuple[str, ...]  # the observations that would bear it out
    places: tuple[tuple[str, range], ...]  # the files and rows of all its places


@dataclass
class Result:
    built: bool = False
    shown: bool = False  # the fault was observed
    reached: bool = False  # the finding's own line ran
    places: int = 0  # how many of its places ran
    lines: set[tuple[str, int]] = field(default_factory=set)
    error: BaseException | None = None
    frames: list[tuple[str, int]] = field(default_factory=list)  # of the error, outermost first

    def ran(self, file: str, rows: range) -> bool:
        return any((file, row) in self.lines for row in rows)

    @property
    def problem(self) -> str:
        if self.error is None:
            return ""
        if isinstance(self.error, _TooSlow):
            return "the call timed out"
        first_line = next(iter(str(self.error).strip().splitlines()), "")
        return f"{type(self.error).__name__}: {first_line[:160]}"


def _interrupt(_number: int, frame: FrameType | None) -> None:
    """The timers repeat. An import that was cut short would leave its package broken for later trials."""
    files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
    if not any(file.startswith("<frozen importlib") for file in files):
        raise _TooSlow


class Bench:
    def __init__(self, goal: Goal) -> None:
        self.goal = goal
        self._namespace: dict[str, Any] = {"__name__": "trial"}
        exec(values.PREAMBLE + "".join(values.HELPERS.values()), self._namespace)
        self._setup = ""
        self._prepared: dict[str, Any] = {}
        self._setup_lines: set[tuple[str, int]] = set()
        self._parameters = 0
        signal.signal(signal.SIGALRM, _interrupt)
        signal.signal(signal.SIGPROF, _interrupt)
        torch.nn.modules.module.register_module_parameter_registration_hook(self._count)

    def _count(self, module: Any, name: str, parameter: Any) -> None:
        """Stops a huge model while its memory is still untouched."""
        self._parameters += parameter.numel() if parameter is not None else 0
        if self._parameters > _MOST_PARAMETERS:
            raise MemoryError(f"the model has over {_MOST_PARAMETERS} parameters")

    def run(self, setup: str, call: str, afresh: bool = False) -> Result:
        """What `setup` builds is kept for as long as the next trials have the same."""
        result = Result()

        def trace(frame: FrameType, event: str, _: Any) -> Any:
            if event == "line":
                result.lines.add((frame.f_code.co_filename, frame.f_lineno))
            return trace if event != "call" or sites.is_own(frame) else None

        records = journal.divert()
        self._parameters = 0
        for timer, seconds in _TIMERS.items():
            signal.setitimer(timer, seconds, seconds)
        sys.settrace(trace)
        try:
            if afresh or setup != self._setup or not self._prepared:
                self._prepared, namespace = {}, dict(self._namespace)
                torch.manual_seed(0)
                exec(setup, namespace)
                self._setup, self._prepared, self._setup_lines = setup, namespace, set(result.lines)
            result.lines |= self._setup_lines
            result.built = True
            torch.manual_seed(0)
            exec(call, dict(self._prepared))
        except BaseException as error:
            result.error = error
            result.frames = [
                (frame.f_code.co_filename, row) for frame, row in traceback.walk_tb(error.__traceback__)
            ]
            error.__traceback__ = None
        finally:
            sys.settrace(None)
            for timer in _TIMERS:
                signal.setitimer(timer, 0)
        result.shown = any(map(self._shows, records))
        result.reached = result.shown or result.ran(self.goal.file, self.goal.rows)
        result.places = sum(result.ran(*place) for place in self.goal.places)
        return result

    def _shows(self, record: dict[str, Any]) -> bool:
        if record["kind"] != "fault" or record["code"] not in self.goal.codes:
            return False
        spans = (*record["marks"], *record["callers"])
        rows = self.goal.rows
        return any(
            span[0] == self.goal.file and span[1] < rows.stop and span[3] >= rows.start for span in spans
        )
