"""Finds the project files that imports name."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import NamedTuple

from gpulint.knowledge import torch as knowledge
from gpulint.source.project import Project
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered
from gpulint.source.text import SourceError

# Known from the tables, even in a project that holds their source.
ALWAYS_FOREIGN = frozenset({"torch", "numpy"})


class Location(NamedTuple):
    file: str  # empty for a folder without `__init__.py`
    folder: str  # empty for a module that is not a package


class Resolver:
    """Resolves the imports of one file."""

    def __init__(self, project: Project, path: str, source_roots: tuple[str, ...] = ()) -> None:
        self._project = project
        self._path, self._folder = path, os.path.dirname(path)
        self._roots = (*source_roots, *project.derived(_search_path, self._folder))

    def top_level(self, name: str) -> Location | None:
        if name in ALWAYS_FOREIGN:
            return None
        found = self._project.derived(_in_roots, self._roots, name)
        return found[0] if found else self._sibling(name)

    def _sibling(self, name: str) -> Location | None:
        """A script has its own folder on the path, even beside an `__init__.py`."""
        project = self._project
        found = None if name in sys.stdlib_module_names else child(project, self._folder, name)
        if not found or not found.file or found.file == self._path or self._path.endswith("__init__.py"):
            return None
        package = dotted_name(project, self._folder).partition(".")[0]
        is_member = not project.derived(_imported_roots, self._path).isdisjoint(("", package))
        wraps_a_library = not project.derived(_imported_roots, found.file).isdisjoint(("", package, name))
        return None if is_member or wraps_a_library else found

    def relative(self, level: int) -> Location:
        folder = self._folder
        for _ in range(level - 1):
            folder = os.path.dirname(folder)
        return self._project.derived(_package, folder)

    def files(self, module: str, level: int = 0, names: Iterable[str] = ()) -> list[str]:
        """The project files that importing `module`, and `names` from it, runs; outermost first."""
        parts = [part for part in module.split(".") if part]
        location = self.relative(level) if level else self.top_level(parts.pop(0)) if parts else None
        found = [location]
        for part in parts:
            location = child(self._project, location.folder, part) if location and location.folder else None
            found.append(location)
        if location and location.folder:
            found += [child(self._project, location.folder, name) for name in names]
        return [each.file for each in found if each and each.file]


def child(project: Project, folder: str, name: str) -> Location | None:
    """The module or package called `name` in a folder."""
    names = project.importable(folder)
    is_folder, is_module = names.get(name, False), name + ".py" in names
    if not is_folder and not is_module:
        return None
    package = project.derived(_package, folder, name) if is_folder else None
    if package and (package.file or not is_module):
        return package
    return Location(os.path.join(folder, name + ".py"), "")


def _in_roots(project: Project, roots: tuple[str, ...], name: str) -> list[Location]:
    """A folder without `__init__.py` comes after any module or package, so after an installed library too."""
    is_library = name in sys.stdlib_module_names or name in knowledge.names(
        "effects", "projects", "libraries"
    )
    found = (one for root in roots if (one := child(project, root, name)) and (one.file or not is_library))
    return sorted(found, key=lambda location: not location.file)


def _package(project: Project, *parts: str) -> Location:
    marker = os.path.join(*parts, "__init__.py")
    return Location(marker if project.is_file(marker) else "", os.path.join(*parts))


def dotted_name(project: Project, path: str) -> str:
    """The name by which the file, or the folder, is imported."""
    folder, name = os.path.split(path.removesuffix(".py"))
    parts = [] if name == "__init__" else [name]
    while project.is_file(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
        folder, name = os.path.split(folder)
        parts.append(name)
    return ".".join(reversed(parts))


def _search_path(project: Project, folder: str) -> tuple[str, ...]:
    """The folders that may be on `sys.path`: all above a file that are not packages, `src` and `python`."""
    roots = []
    while True:
        is_package = project.is_file(os.path.join(folder, "__init__.py"))
        if not is_package or folder == project.root:
            roots.append(folder)
        inside = folder.startswith(os.path.join(project.root, ""))
        if not (inside or is_package) or folder == os.path.dirname(folder):
            return (*roots, *(os.path.join(project.root, name) for name in ("src", "python")))
        folder = os.path.dirname(folder)


def _imported_roots(project: Project, path: str) -> set[str]:
    """The first name of each of a file's imports; "" for a relative one, or if the file is broken."""
    try:
        body = project.derived(lowered, path).body
    except SourceError:
        return {""}
    statements = (one for one in nodes.walk(body, only=nodes.Statement) if isinstance(one, nodes.Import))
    return {"" if one.level else one.module.partition(".")[0] for one in statements}
