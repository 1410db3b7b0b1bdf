"""Runs a command with the runtime injected, and reads what its processes wrote down."""

from __future__ import annotations

import json
import linecache
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpulint.findings import Place
from gpulint.runtime import journal
from gpulint.runtime.settings import Settings
from gpulint.verify import confinement, process
from gpulint.verify.options import VerifyError
from gpulint.verify.places import Sources
from gpulint.verify.process import Limits, Outcome
from gpulint.verify.scratch import Scratch

TRACEBACK_FRAME = re.compile(r'^ +File "(.+)", line (\d+)', re.MULTILINE)
PYTEST_FRAME = re.compile(r"^(\S+\.py):(\d+): ", re.MULTILINE)
# What torch and its extensions say when C++ is asked for a GPU.
NEEDS_REAL_CUDA = re.compile(
    r"not linked with support for cuda|not compiled with CUDA|no NVIDIA driver"
    r"|must be (a CUDA tensor|on CUDA)|'torch._C' has no attribute '_cuda\w+'"
    r"|(not implemented for|Unsupported dtype) '?Half'?"
    r"|ProcessGroupGloo does not support|Cannot use \S+ with Gloo"
)
_NEARBY = 5  # lines


@dataclass(frozen=True)
class Observation:
    """A fault that a run showed."""

    code: str
    marks: tuple[Place, ...]  # the place to change, then the others that take part
    callers: tuple[Place, ...]
    evidence: str
    weight: str
    facts: Mapping[str, Any]


@dataclass(frozen=True)
class Visit:
    """Something harmless that happened at a place."""

    place: Place
    what: str
    detail: str


@dataclass(eq=False)
class Run:
    outcome: Outcome
    observations: list[Observation] = field(default_factory=list)
    visits: list[Visit] = field(default_factory=list)
    others: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # by kind

    def first(self, kind: str, name: str) -> Any:
        return self.others[kind][0][name] if kind in self.others else None

    @property
    def backend(self) -> str | None:
        """None when no process imported torch. A launcher may have hidden the GPU from some."""
        return min((record["backend"] for record in self.others.get("started", ())), default=None)

    def failed_a_check_after(self, observation: Observation) -> bool:
        """Whether it chose to fail, or an assertion failed just after the observation, in the same call."""
        output = self.outcome.output
        frames = [*TRACEBACK_FRAME.findall(output), *PYTEST_FRAME.findall(output)]
        if (self.outcome.status or 0) <= 0 or not frames or "AssertionError" not in output:
            return (self.outcome.status or 0) > 0 and not frames

        def distances(span: Sequence[Any]) -> set[int]:
            named = (row for name, row in frames if span[0] == os.path.realpath(name))
            return {int(row) - span[1] for row in named}

        spans = observation.facts["stack"]
        stack = [distances(span) for span in spans]
        for depth, found in enumerate(stack):
            # A caller that is still at its call says nothing of where, inside that call, the failure was.
            least = int(depth > 0 and "assert" not in linecache.getline(*spans[depth][:2]))
            same_call = all(0 in outer for outer in stack[depth + 1 : depth + 2])
            if same_call and any(least <= distance <= _NEARBY for distance in found):
                return True
        return False


@dataclass(frozen=True)
class Launch:
    words: Sequence[str]
    folder: str
    settings: Settings  # its journal is filled in for each run
    limits: Limits
    variables: Mapping[str, str] = field(default_factory=dict)
    scratch: Scratch | None = None  # all that it may change; None only for the user's own command


def watch(launch: Launch, sources: Sources, waiting: Callable[[float], None]) -> Run:
    words, scratch = launch.words, launch.scratch
    if scratch:
        words = confinement.confined(words, scratch.folder, gpu=launch.settings.device != "emulated")
    prefix = scratch.prefix if scratch else ""  # Without it, a path in the copy names the original.
    with tempfile.TemporaryDirectory(prefix="gpulint-", dir=scratch.folder if scratch else None) as folder:
        environment = {**os.environ, **launch.variables}
        environment |= launch.settings._replace(journal=folder).variables(environment)
        outcome = process.run(words, launch.folder, environment, launch.limits, waiting)
        run = Run(replace(outcome, output=outcome.output.replace(prefix, "")))
        for path in sorted(Path(folder).glob("*.jsonl")):
            _read(_records(path, prefix), sources, run)
    if run.backend == "emulated" and (lacking := NEEDS_REAL_CUDA.search(run.outcome.output)):
        reason = f"the emulator cannot run code that needs real CUDA ({lacking[0]})"
        run.others.setdefault("unsupported", []).append({"reason": reason})
    if reason := run.first("refused", "reason"):
        raise VerifyError(reason)
    return run


def _records(path: Path, prefix: str) -> Iterator[dict[str, Any]]:
    escaped = json.dumps(prefix)[1:-1]
    with path.open(encoding="utf-8") as file:
        # A process that was killed may have left half a line.
        yield from (json.loads(line.replace(escaped, "")) for line in file if line.endswith("}\n"))


def _read(records: Iterator[dict[str, Any]], sources: Sources, run: Run) -> None:
    faults = []
    for record in records:
        if record["kind"] == "fault":
            faults.append(record)
        elif record["kind"] == "reached":
            run.visits.append(Visit(sources.place(record["span"]), record["what"], record["detail"]))
        else:
            run.others.setdefault(record["kind"], []).append(record)
    run.observations += [observation(record, sources) for record in standing(faults)]


def standing(faults: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The records that no later one has replaced or withdrawn."""
    latest = {
        repr([record["code"], [mark[:5] for mark in record["marks"]], record["facts"].get("about")]): record
        for record in faults
    }
    return [record for record in latest.values() if record["weight"] != journal.WITHDRAWN]


def observation(record: Mapping[str, Any], sources: Sources) -> Observation:
    marks = tuple(sources.place(mark, mark[5]) for mark in record["marks"])
    callers = tuple(sources.place(span, "reached through this call") for span in record["callers"])
    return Observation(record["code"], marks, callers, record["evidence"], record["weight"], record["facts"])
