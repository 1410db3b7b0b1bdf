"""Cheap tests of where switches can matter, so that most files are analysed without them."""

from __future__ import annotations

import os
import re
from functools import cache

from gpulint.analysis.facts import Facts
from gpulint.analysis.model.bindings import is_main_guard
from gpulint.analysis.model.tracker import Tracker
from gpulint.knowledge import table
from gpulint.source.project import Project
from gpulint.source.python import nodes
from gpulint.source.python.imports import is_test_file
from gpulint.source.python.modules import lowered
from gpulint.source.search import matches
from gpulint.source.text import NOTEBOOK_SUFFIX

_TEST_FOLDERS = frozenset({"test", "tests", "testing"})
_DEFINITION = re.compile(r"^(?:def |class |(?=\w+ = ))(\w+).*\n(?:[ \t)\]}].*\n|\n)*", re.MULTILINE)
_WORTH_A_LOOK = r"allclose|assert_close|isclose|almost_equal|import triton|dynamic ?= ?False|Trainer\("


@cache
def pattern(*groups: str) -> str:
    """Matches the text of a file that may set a switch of these groups, or of any."""
    patterns = table("switches")["text"]
    return "|".join(patterns[group] for group in groups or patterns)


def sets_switches(project: Project, path: str) -> bool:
    return matches(pattern(), project.text_or_empty(path))


def supports_tests(project: Project, path: str) -> bool:
    """Whether a file is a test, or is there for the tests."""
    *folders, name = os.path.relpath(path, project.root).split(os.sep)
    return is_test_file(path) or name == "conftest.py" or not _TEST_FOLDERS.isdisjoint(folders)


def main_guards(module: nodes.Module) -> list[nodes.If]:
    return [one for one in module.body if isinstance(one, nodes.If) and is_main_guard(one.test)]


def is_script(project: Project, path: str) -> bool:
    """Whether the file is written to be run: by its name, its main guard, or work at its top level."""
    if path.endswith((NOTEBOOK_SUFFIX, os.sep + "__main__.py")):
        return True
    in_package = project.is_file(os.path.join(os.path.dirname(path), "__init__.py"))
    if in_package and "__main__" not in project.text_or_empty(path):
        return False
    module = project.derived(lowered, path)
    return bool(main_guards(module)) or (not in_package and any(map(_does_work, module.body)))


def _does_work(statement: nodes.Statement) -> bool:
    value = statement.value if isinstance(statement, nodes.Evaluate | nodes.Assign) else None
    return isinstance(value, nodes.Call) or isinstance(statement, nodes.For | nodes.While | nodes.With)


def _can_matter(project: Project, path: str) -> bool:
    return (
        is_test_file(path)
        or project.derived(sets_switches, path)
        or project.derived(is_script, path)
        or matches(_WORTH_A_LOOK, project.text_or_empty(path))
        or calls_a_setter(project, project.text_or_empty(path))
    )


def calls_a_setter(project: Project, text: str) -> bool:
    """Whether an unindented line of `text` calls something that a file with switches defines."""
    called = re.findall(r"\n(?=\w)(?:[\w.]+ = )?(?:\w+\.)*(\w+)\(", "\n" + text)
    return names_a_setter(project, called)


def names_a_setter(project: Project, called: list[str]) -> bool:
    return any(
        not set(project.kept(_setters_in, path)).isdisjoint(called)
        for name in called
        for path in project.kept(_files_by_definition).get(name, ())
    )


def setter_names(project: Project) -> set[str]:
    """Every name for which `names_a_setter` holds."""
    files = project.mentioning(pattern(), ".py")
    names = {name for path in files for name in project.kept(_setters_in, path)}
    return {name for name in names if names_a_setter(project, [name])}


def _files_by_definition(project: Project) -> dict[str, list[str]]:
    """For each name at the top level of a file with switches, those files."""
    found: dict[str, list[str]] = {}
    for path in project.mentioning(pattern(), ".py"):
        for name in re.findall(r"\n(?:def |class )?(\w+)", "\n" + project.text_or_empty(path)):
            found.setdefault(name, []).append(path)
    return found


def _setters_in(project: Project, path: str) -> list[str]:
    """What a file defines at its top level that sets a switch, or uses something there that does."""
    found: set[str] = set()
    blocks = {block[1]: block[0] for block in _DEFINITION.finditer(project.text_or_empty(path) + "\n")}
    fresh = {name for name, block in blocks.items() if matches(pattern(), block)}
    while fresh:
        found |= fresh
        uses = re.compile(rf"\b(?:{'|'.join(sorted(fresh))})\b")
        blocks = {name: block for name, block in blocks.items() if name not in fresh}
        fresh = {name for name, block in blocks.items() if uses.search(block)}
    return sorted(found)


class SwitchTracker(Tracker):
    """The trackers that rest on the switches run together or not at all."""

    @classmethod
    def applies(cls, facts: Facts) -> bool:
        return facts.project.derived(_can_matter, facts.path)
