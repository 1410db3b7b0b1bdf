"""What a file or a function is for, judged by where it lies and by who names it."""

from __future__ import annotations

import os
import re

from gpulint.analysis.domains import nearby
from gpulint.analysis.facts import Facts
from gpulint.knowledge import table
from gpulint.source.python import imports, nodes

_REPEATS = re.compile(r"for |while |def (?:forward|\w+_step)\(")
_NAMES_A_DEVICE = re.compile(r"device|cuda")


def is_side_code(facts: Facts) -> bool:
    """Whether the file is in a folder of its project's tests or examples."""
    return _lies_in(_parts(facts)[:-1], "side_code")


def is_data_code(facts: Facts) -> bool:
    """Whether the file is among a project's datasets or transforms, and has no word of a device."""
    text = facts.project.text_or_empty(facts.path)
    return _lies_in(_parts(facts), "data_code") and not _NAMES_A_DEVICE.search(text)


def _parts(facts: Facts) -> list[str]:
    return os.path.relpath(facts.path, facts.project.root).removesuffix(".py").split(os.sep)


def _lies_in(parts: list[str], kind: str) -> bool:
    return not set(table("libraries")["folders"][kind].split()).isdisjoint(parts)


def is_private(function: nodes.Function) -> bool:
    return function.name[0] == "_" and not function.name.endswith("__")


def is_unused(facts: Facts, function: nodes.Function) -> bool:
    """Whether a private function is named only where it is defined: not by importers, nor by a base class."""
    if not is_private(function) or function.decorators:
        return False
    project, path, roots = facts.project, facts.path, facts.target.source_roots
    if project.text_or_empty(path).count(function.name) > 1:
        return False
    files = *imports.importers(project, path, *roots), *project.derived(imports.imported_files, path, *roots)
    return not any(function.name in project.text_or_empty(file) for file in files)


def is_repeated_by_importers(facts: Facts, function: nodes.Function) -> bool:
    """Whether an importer calls a function of that name in a loop or a step."""
    return any(_repeats(block, function.name) for block in nearby.blocks_in_importers(facts, function.name))


def _repeats(code: str, name: str) -> bool:
    around: list[tuple[int, str]] = []  # the lines that the present one is indented under
    for line in filter(str.strip, code.splitlines()):
        statement = line.lstrip()
        depth = len(line) - len(statement) + statement.startswith(")")
        around = [outer for outer in around if outer[0] < depth]
        if f"{name}(" in statement and any(_REPEATS.match(header) for _, header in around):
            return True
        around.append((depth, statement))
    return False
