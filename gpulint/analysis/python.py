"""Analyses one Python file: starts, for each entry, the families of trackers that its effects concern."""

from __future__ import annotations

import importlib
from collections import defaultdict
from collections.abc import Set
from functools import cache
from typing import TYPE_CHECKING

from gpulint.analysis import domains
from gpulint.analysis.facts import Facts
from gpulint.analysis.unfollowed import note_lost_imports
from gpulint.index import MAIN, TOP_LEVEL
from gpulint.knowledge import table
from gpulint.source.python.limits import check_limits
from gpulint.source.python.modules import lowered

if TYPE_CHECKING:  # a file with no GPU work does without the interpreter
    from gpulint.analysis.interpret.entries import Plan
    from gpulint.analysis.model.tracker import Tracker

_GPU_WORK = frozenset({"torch", "gpu", "stream", "collective"})


def analyse_python(facts: Facts) -> None:
    project, path = facts.project, facts.path
    check_limits(project.text(path).text)
    plan = _plan(facts)
    if plan != {TOP_LEVEL: ()}:
        note_lost_imports(facts)
    if plan[TOP_LEVEL]:
        from gpulint.analysis.interpret import entries
        from gpulint.analysis.interpret.interpreter import Interpreter

        vm = Interpreter(facts, project.derived(lowered, path), plan[TOP_LEVEL])
        vm.idle_in_loaders = frozenset(filter(_is_idle_in_loaders, plan[TOP_LEVEL]))
        entries.run(vm, plan)
    elif not facts.index.is_parsed(path):
        project.derived(lowered, path)  # raises, unless the syntax is only newer than this Python


def _plan(facts: Facts) -> Plan:
    """The top level runs with every family that any entry needs, as they all start from its state."""
    effects = facts.index.effects_in(facts.path)
    role = facts.index.role(facts.path).value
    if all(map(_GPU_WORK.isdisjoint, effects.values())) and not facts.index.imports_any(
        table("effects")["projects"]["libraries"]
    ):
        return {TOP_LEVEL: ()}
    if role == "library":  # what its functions reach only through many calls is for the files on the way
        effects = {
            name: [one for one in each if name == TOP_LEVEL or "far:" + one not in each]
            for name, each in effects.items()
        }
    in_file = frozenset({role}).union(*effects.values())
    if role == "program" and "environment" not in in_file and _imports_set_variables(facts):
        in_file |= {"environment"}
    effects = effects | {name: [*effects[name], "top_level"] for name in (TOP_LEVEL, MAIN) if name in effects}
    if "triton_kernel" in in_file:
        effects |= {
            name: [*effects[name], "jit_code"] for name in facts.index.users(facts.path, "triton.jit")
        }
    families = {name: _families(frozenset({role, *own}), in_file) for name, own in effects.items()}
    of_members: defaultdict[str, set[str]] = defaultdict(lambda: {role})
    for name, own in effects.items():
        if "." in name:
            of_members[name.partition(".")[0]].update(own)
    for name, joint in of_members.items():
        # What a class only inherits is for its base's file, unless it concerns the devices of its state.
        families[name] = families[name] & {"devices"} | _families(frozenset(joint), in_file)
    families[TOP_LEVEL] = frozenset[str]().union(*families.values())
    return {name: _trackers(packages) for name, packages in families.items()}


def _is_idle_in_loaders(tracker: type[Tracker]) -> bool:
    idle = (f"{domains.__name__}.{one.package}." for one in domains.FAMILIES if not one.watches_loaders)
    return tracker.__module__.startswith(tuple(idle))


def _imports_set_variables(facts: Facts) -> bool:
    index = facts.index
    return any("own:environment" in index.effects_in(file)[TOP_LEVEL] for file in index.imported(facts.path))


@cache
def _families(entry: Set[str], file: Set[str]) -> frozenset[str]:
    started = [family for family in domains.FAMILIES if family.concerns(entry, file)]
    return frozenset(name for family in started for name in (family.package, *family.needs))


@cache
def _trackers(packages: frozenset[str]) -> tuple[type[Tracker], ...]:
    names = (
        f"{domains.__name__}.{one.package}.trackers" for one in domains.FAMILIES if one.package in packages
    )
    own = tuple(tracker for name in names for tracker in importlib.import_module(name).TRACKERS)
    if not own:
        return ()
    from gpulint.analysis.evidence import judge

    return *judge.TRACKERS, *own
