"""The imports that name the project's own code and do not reach it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from gpulint.index.modules import Modules
from gpulint.index.records import Import
from gpulint.source.project import Project
from gpulint.source.python import imports

_FOREIGN = sys.stdlib_module_names | imports.ALWAYS_FOREIGN


class LostImport(NamedTuple):
    statement: Import
    module: str = ""  # that was not found
    folder: str = ""  # from which it would be
    unparsed: str = ""  # or the file that was found, and that Python refuses


def lost_imports(modules: Modules, path: str) -> Iterator[LostImport]:
    project, resolver = modules.project, modules.resolver(path)
    for one in dict.fromkeys(modules.record(path).imports):
        parts = [part for part in one.module.split(".") if part]
        if not one.level and parts[0] in _FOREIGN:
            continue
        start = resolver.relative(one.level) if one.level else resolver.top_level(parts[0])
        if _below(project, start, parts[not one.level :]):
            for file in resolver.files(one.module, one.level, [one.name])[-1:]:
                if not modules.record(file).is_parsed:
                    yield LostImport(one, unparsed=file)
            continue
        folders = () if one.level else project.derived(_holders).get(parts[0], ())
        folder = next((at for at in folders if _below(project, imports.Location("", at), parts)), "")
        # A folder without `__init__.py` may only share its name with a library.
        if one.level or folder or (start and start.file):
            yield LostImport(one, "." * one.level + one.module if folder == "" else parts[0], folder)


def _below(project: Project, start: imports.Location | None, parts: list[str]) -> imports.Location | None:
    for part in parts:
        start = imports.child(project, start.folder, part) if start and start.folder else None
    return start


def _holders(project: Project) -> dict[str, list[str]]:
    """For each name, the folders that are no packages and hold a module or package of that name."""
    files = set(project.files(".py"))
    found: dict[str, list[str]] = {}
    for path in sorted(files):
        folder, name = os.path.split(path.removesuffix(os.sep + "__init__.py").removesuffix(".py"))
        if os.path.join(folder, "__init__.py") not in files:
            found.setdefault(name, []).append(folder)
    return found
