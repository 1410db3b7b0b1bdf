"""What each entry point's switches come to, for `gpulint switches`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gpulint.analysis.domains.switches.events import Setting
from gpulint.analysis.facts import Facts
from gpulint.analysis.final_settings import final_settings
from gpulint.engine.linter import Linter
from gpulint.engine.stack import with_deep_stack
from gpulint.findings import Place
from gpulint.index import Index, Role, index_of
from gpulint.source.project import Project, find_root
from gpulint.source.text import NATIVE_SUFFIXES, SourceError, Span
from gpulint.target import Target

_NAMES = {
    "matmul": "tf32-matmul",
    "conv": "tf32-conv",
    "rnn": "tf32-rnn",
    "benchmark": "cudnn-benchmark",
    "deterministic": "cudnn-deterministic",
    "algorithms": "deterministic-algorithms",
    "jit_profiling": "jit-profiling",
}


class Value(NamedTuple):
    state: str  # "on", "off" or "unknown"
    place: Place | None  # `None`: PyTorch's default
    set_by: str


class EntryPoint(NamedTuple):
    path: str
    switches: dict[str, tuple[Value, ...]]  # several values where the run's options decide
    error: str = ""


def entry_points(linter: Linter, files: Sequence[str], named: Sequence[str]) -> Iterator[EntryPoint]:
    """Of `files`, the scripts and tests, and those that were `named` whatever they are."""
    projects: dict[str, Project] = {}
    for path in files:
        if not path.endswith(NATIVE_SUFFIXES):
            root = find_root(path)
            project = projects.setdefault(root, Project(root))
            work = partial(_entry_point, project, path, linter.settings(path).target, path in named)
            if entry := with_deep_stack(work):
                yield entry


def _entry_point(project: Project, path: str, target: Target, is_named: bool) -> EntryPoint | None:
    try:
        if not is_named and not _is_entry_point(index_of(project, target), path):
            return None
        final = final_settings(Facts(path, project, target), list(_NAMES))
    except (SourceError, RecursionError) as error:
        return EntryPoint(path, {}, str(error))
    return EntryPoint(
        path,
        {
            _NAMES[switch]: tuple(dict.fromkeys(_value(project, setting) for setting in settings))
            for switch, settings in final.items()
        },
    )


def _is_entry_point(index: Index, path: str) -> bool:
    is_run = index.role(path) is not Role.LIBRARY or not index.is_parsed(path)
    return is_run and os.path.basename(path) not in ("setup.py", "conftest.py")


def _value(project: Project, setting: Setting) -> Value:
    def place(span: Span) -> Place:
        return project.text(span.path).place(span.start, span.end)

    state = "unknown" if setting.on is None else "on" if setting.on else "off"
    return Value(state, place(setting.span) if setting.span else None, setting.spelling)
