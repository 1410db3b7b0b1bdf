"""Analyses one Python file: chooses the trackers that concern it, and runs the interpreter with them."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from gpulint.analysis import domains
from gpulint.analysis.facts import Facts
from gpulint.analysis.interpret import entries
from gpulint.analysis.interpret.interpreter import Interpreter
from gpulint.analysis.model.tracker import Tracker
from gpulint.knowledge import table
from gpulint.source.python.modules import lowered
from gpulint.source.python.parse import is_valid
from gpulint.source.search import matches


@cache
def all_trackers() -> tuple[type[Tracker], ...]:
    """Those that the subpackages list in their `TRACKERS`."""
    packages = (
        f"{domains.__name__}.{info.name}" for info in pkgutil.iter_modules(domains.__path__) if info.ispkg
    )
    return tuple(
        tracker for name in packages for tracker in getattr(importlib.import_module(name), "TRACKERS", ())
    )


def analyse_python(facts: Facts) -> None:
    project, path = facts.project, facts.path
    source = project.text(path)
    words = table("libraries")["gpu_projects"]["pattern"]
    may_matter = matches(words, source.text) or project.mentioning(words, ".py")
    trackers = [tracker for tracker in all_trackers() if may_matter and tracker.applies(facts)]
    if not all(tracker.serves_others for tracker in trackers):
        entries.run(Interpreter(facts, project.derived(lowered, path), trackers))
    elif not is_valid(source):
        project.derived(lowered, path)  # raises, unless the syntax is only newer than this Python
