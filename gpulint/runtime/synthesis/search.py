"""The program that looks for a script.

It runs on the emulator with devices allowed to mix, so it is also the control on the CPU.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import json
import math
import os
import resource
import runpy
import signal
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .. import journal
from . import examples, values
from .climb import Attempt, Climb
from .trial import Bench, Goal, Result

_HEAD_START = 0.3  # seconds
_MOST_RESTARTS = 3
_MOST_HEIRS = 2
_AFTER_CLEAN_RUN = 400  # more trials, in case other inputs show the fault


@dataclass
class _Search:
    rank: int  # the lower, the more promising
    attempts: Iterator[Attempt]
    seconds: float = 0.0


def _resolve(target: dict[str, Any]) -> tuple[Any, Any]:
    module, owner = importlib.import_module(target["module"]), None
    for name in target["classes"]:
        owner = getattr(owner or module, name)
    return module, owner


def _heirs(job: dict[str, Any]) -> list[type]:
    """The concrete classes that inherit the flagged method. A base or a mixin may not work alone."""
    target = job["targets"][0]
    try:
        family = list(filter(None, _resolve(target)[1:]))
        for module in job["heirs"]:
            importlib.import_module(module)
    except Exception:
        return []
    for cls in family:
        family += [each for each in type.__subclasses__(cls) if each not in family]
    methods = {cls: inspect.getattr_static(cls, target["function"], None) for cls in family}
    return [
        cls
        for cls in family[1:]
        if methods[cls] is methods[family[0]]
        and not type.__subclasses__(cls)
        and cls.__qualname__.isidentifier()
    ]


def _inherited(target: dict[str, Any], heirs: list[type]) -> Iterator[dict[str, Any]]:
    for cls in heirs[:_MOST_HEIRS]:
        inherited = {**target, "module": cls.__module__, "classes": [cls.__name__]}
        yield inherited
        if issubclass(cls, torch.nn.Module) and target["function"] != "forward":
            yield {**inherited, "function": "forward", "rows": []}


def _climbs(bench: Bench, targets: list[dict[str, Any]], stand_in: bool) -> Iterator[Climb]:
    for target in targets:
        # What cannot be imported, or has no source, is left out; the other targets may do.
        with contextlib.suppress(Exception):
            module, owner = _resolve(target)
            climb = Climb(bench, module, owner, target["function"], target["rows"], stand_in)
            if not stand_in or (climb.start.parts["self"].kind == "stand-in" and climb.name != "__init__"):
                yield climb


def _attempts(bench: Bench, job: dict[str, Any]) -> Iterator[Attempt]:
    if not job["targets"]:  # The finding is in no function.
        as_main = (
            f"sys.argv[1:] = []\nimport_module('runpy').run_path({job['file']!r}, run_name='__main__')\n"
        )
        for call in (f"import_module({job['module']!r})\n", as_main):
            result = bench.run("", call)
            yield Attempt("", call, result)
            if result.reached:
                break
        return
    heirs = _heirs(job)
    docstrings = [*job["examples"], *((cls.__module__, inspect.getdoc(cls) or "") for cls in heirs)]
    scripts = filter(None, (examples.script_of(docstring, module) for module, docstring in docstrings))
    # Each search gets time in proportion to its promise, so that one slow model does not starve the rest.
    searches = [_Search(0, (Attempt("", script, bench.run("", script)) for script in scripts))]
    for stand_in in (False, True):
        for index, climb in enumerate(_climbs(bench, job["targets"], stand_in)):
            searches.append(_Search(1 + index + stand_in, _steps(climb)))
    for index, climb in enumerate(_climbs(bench, list(_inherited(job["targets"][0], heirs)), False)):
        searches.append(_Search(2 + index, _steps(climb)))
    while searches:
        search = min(searches, key=lambda each: (_HEAD_START + each.seconds) * (1 + each.rank))
        began = time.process_time()
        if attempt := next(search.attempts, None):
            search.seconds += time.process_time() - began
            yield attempt
        else:
            searches.remove(search)


def _steps(climb: Climb) -> Iterator[Attempt]:
    while climb.restarts < _MOST_RESTARTS:
        yield climb.step()


def _script(attempt: Attempt, job: dict[str, Any]) -> str:
    seed = "torch.manual_seed(0)\n"
    statements = (seed + attempt.setup if attempt.setup else "") + seed + attempt.call
    helpers = "\n".join(source for name, source in values.HELPERS.items() if name + "(" in statements)
    paths = f"sys.path[:0] = {job['paths']!r}\n"
    return f"{job['heading']}\n{values.PREAMBLE}{paths}\n{helpers}\n\n{statements}"


def _report(attempt: Attempt, job: dict[str, Any]) -> None:
    """Written at each improvement, because the next trial may be the one that crashes."""
    result = attempt.result
    own = [(file, row) for file, row in result.frames if file == job["file"]]
    found = {
        "script": _script(attempt, job),
        "built": result.built,
        "reached": result.reached,
        "stand_in": attempt.stand_in,
        "problem": result.problem + (f" (line {own[-1][1]})" if own else ""),
    }
    _replace(job["report"], json.dumps(found))
    if result.reached:
        _replace(job["script"], _script(attempt, job))


def _replace(path: str, text: str) -> None:
    with open(path + ".new", "w", encoding="utf-8") as file:
        file.write(text)
    os.replace(path + ".new", path)


def _limit(memory: int) -> None:
    """A guess that asks for too much then fails as one trial, and not as the whole search."""
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")


def _search(job: dict[str, Any]) -> None:
    places = tuple((file, range(start, stop)) for file, start, stop in job["places"])
    if not any(code.startswith("GPU3") for code in job["codes"]):
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # Following TF32's error would double each trial's work.
    bench = Bench(Goal(*places[0], tuple(job["codes"]), places))
    best, last_trial = None, math.inf
    for count, attempt in enumerate(_attempts(bench, job)):
        if attempt.rank[0] and attempt.setup:  # Earlier trials may have left their mark on the subject.
            attempt.result = bench.run(attempt.setup, attempt.call, afresh=True)
        if best is None or attempt.rank > best.rank:
            best = attempt
            _report(best, job)
            if best.result.places == len(places) and best.complete:
                last_trial = min(last_trial, count + _AFTER_CLEAN_RUN)
        if best.rank[0] or count >= last_trial:
            return


def _search_apart(job: dict[str, Any]) -> str:
    """In a fork, so that its trials leave this process as the import left it. Gives what cut it short."""
    if not (child := os.fork()):
        try:
            journal.divert()
            _search(job)
        finally:
            os._exit(0)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if time.time() > job["until"]:
            os.kill(child, signal.SIGKILL)
            return "the search timed out" if os.path.exists(job["report"]) else "the first call timed out"
        time.sleep(0.02)
    status = os.waitstatus_to_exitcode(ended[1])
    if status < 0:
        return f"the code crashed: {signal.strsignal(-status)}"
    return f"the code exited with status {status}" if status else ""


def main() -> None:
    with open(sys.argv.pop(), encoding="utf-8") as file:
        job = json.load(file)
    os.chdir(
        job["folder"]
    )  # only now, so that no file of the project has stood in for one of torch's imports
    sys.path[:0] = job["paths"]
    _limit(job["memory"])
    if job["targets"]:
        try:
            importlib.import_module(job["module"])
        except BaseException as error:
            problem = f"the module cannot be imported: {Result(error=error).problem}"
            journal.write("unimportable", problem=problem)
            return
    journal.write("search", problem=_search_apart(job))
    if job["then_run"] and os.path.exists(job["script"]):
        runpy.run_path(job["script"], run_name="__main__")
