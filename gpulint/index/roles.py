"""What a file is for. This is the one definition of a test, and of a program."""

from __future__ import annotations

import os
import sys
from enum import Enum

from gpulint.index.modules import Modules, Symbol
from gpulint.index.records import CALLED, IN_LOOP, MAIN, TOP_LEVEL
from gpulint.source.text import NOTEBOOK_SUFFIX


class Role(str, Enum):
    LIBRARY = "library"
    PROGRAM = "program"  # it is written to be run; other files may import it too
    TEST = "test"


def role_of(modules: Modules, path: str) -> Role:
    if _is_test(modules, path):
        return Role.TEST
    if path.endswith((NOTEBOOK_SUFFIX, os.sep + "__main__.py")) or _does_work(modules, Symbol(path, MAIN)):
        return Role.PROGRAM
    # A package's module often registers or configures something when it is imported.
    is_script = _does_work(modules, Symbol(path, TOP_LEVEL), IN_LOOP * in_package(modules, path))
    is_script = is_script or any(
        ".parse_args" in one.features
        for one in modules.record(path).definitions.values()
        if one.kind == "variable"
    )
    return Role.PROGRAM if is_script and not modules.importers(path) else Role.LIBRARY


def in_package(modules: Modules, path: str) -> bool:
    return modules.project.is_file(os.path.join(os.path.dirname(path), "__init__.py"))


def is_test_name(name: str) -> bool:
    """Whether pytest and unittest run a function of this name, in a test file."""
    return name.startswith("test")


def _is_test(modules: Modules, path: str) -> bool:
    """By the names that pytest and unittest act on. A `test.py` with no tests in it is a program."""
    name = os.path.basename(path)
    if name == "conftest.py" or name.startswith("test_") or name.endswith("_test.py"):
        return (
            name == "conftest.py" or _has_tests(modules, path) or not _does_work(modules, Symbol(path, MAIN))
        )
    return (name.startswith("test") or name.endswith("_tests.py")) and any(
        one.parent and is_test_name(one.last_name) for one in modules.symbols(path)
    )


def _has_tests(modules: Modules, path: str) -> bool:
    return any(is_test_name(one.last_name) for one in modules.symbols(path))


def _does_work(modules: Modules, code: Symbol, flags: int = 0) -> bool:
    """Whether top-level code calls more than the standard library, as a log line or a print does not."""
    parts, seen = [code], {code}
    for part in parts:
        definition = modules.definition(part)
        for reference in definition.references if definition else ():
            for one in modules.resolve(code.path, reference.name) if reference.name[0] != "." else ():
                target = modules.definition(one)
                if target and target.kind == "variable" and one.path == code.path:
                    parts += [one] * (one not in seen)
                    seen.add(one)
                elif one.path or one.name.partition(".")[0] not in sys.stdlib_module_names:
                    is_run = reference.flags & CALLED or (one.path and reference.passed_as)
                    if is_run and reference.flags & flags == flags:
                        return True
    return False
