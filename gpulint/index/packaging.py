"""Tells a library, which code outside the project imports, from an application, which its programs run."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cache, cached_property

from gpulint.index.effects import Effects
from gpulint.index.modules import SUFFIXES, Modules, Symbol
from gpulint.index.records import MAIN, TOP_LEVEL
from gpulint.index.roles import Role, in_package

_DISTRIBUTION = re.compile(r"^\[(?:project|tool\.poetry|build-system)\]", re.MULTILINE)
_PYTHON = {
    ".python-version": re.compile(r"^(\d+)\.(\d+)", re.MULTILINE),
    "pyproject.toml": re.compile(
        r"^(?:requires-)?python *= *[\"'](?:[>=~]=|[~^])? *(\d+)\.(\d+)", re.MULTILINE
    ),
}


class Packaging:
    def __init__(self, modules: Modules, effects: Effects, role: Callable[[str], Role]) -> None:
        self._modules, self._effects, self._role = modules, effects, role
        self.in_library = cache(self._in_library)
        self._ships_a_library = cache(self._is_library_folder)

    def runs_a_job(self, path: str) -> bool:
        """Whether a file is a program that trains, or has input or output, as a smoke test does not."""
        if self._role(path) is not Role.PROGRAM:
            return False
        effects = {effect for name in (TOP_LEVEL, MAIN) for effect in self._effects.of(Symbol(path, name))}
        is_script = MAIN not in self._modules.record(path).definitions and not in_package(self._modules, path)
        return "input_output" in effects or "training" in effects or (is_script and "loop" in effects)

    def is_public(self, symbol: Symbol) -> bool:
        is_private = any(part[0] == "_" and not part.endswith("__") for part in symbol.name.split("."))
        return not is_private and self.in_library(symbol.path)

    def is_exported(self, symbol: Symbol) -> bool:
        """Whether a package above it offers it by name; or there is no package to do so."""
        modules, name = self._modules, symbol.name.partition(".")[0]
        if not self.is_public(symbol):
            return False
        folders = self._packages(symbol.path) or self._packages(os.path.dirname(symbol.path))
        packages = [os.path.join(folder, "__init__.py") for folder in folders]
        if not any(modules.record(file).imports for file in packages):
            return True
        return any(Symbol(symbol.path, name) in modules.resolve(file, name) for file in packages)

    def is_internal(self, symbol: Symbol) -> bool:
        """Whether a library offers other names in its place, or keeps its module for its own use."""
        modules, package = self._modules, os.path.join(os.path.dirname(symbol.path), "__init__.py")
        if (
            not self.is_public(symbol)
            or self.is_exported(symbol)
            or '"' + symbol.name in modules.features(Symbol(symbol.path, "__all__"))
        ):
            return False
        offered = (one for name in modules.record(package).names for one in modules.resolve(package, name))
        folder = os.path.dirname(package)
        return any(os.path.dirname(one.path) == folder and one.name != TOP_LEVEL for one in offered) or any(
            self._role(one) is not Role.TEST for one in modules.importers(symbol.path)
        )

    def _packages(self, path: str) -> list[str]:
        """The folders of the packages around a file, innermost first."""
        found, folder = [], os.path.dirname(path)
        while self._modules.project.is_file(os.path.join(folder, "__init__.py")) and folder not in found:
            found.append(folder)
            folder = os.path.dirname(folder)
        return found

    def _in_library(self, path: str) -> bool:
        # A program that a library ships is no part of its API.
        if self._role(path) is Role.TEST or (self.runs_a_job(path) and not self._modules.importers(path)):
            return False
        packages = self._packages(path)
        top = os.path.dirname(packages[-1]) if packages else ""
        tops = (top, os.path.dirname(top)) if os.path.basename(top) in ("src", "python") else (top,)
        return (bool(packages) and any(map(self._ships_a_library, tops))) or not self._is_application

    def has_leftover_main(self, path: str) -> bool:
        """Whether the main block of an application's module only tries that module out."""
        modules = self._modules
        if MAIN not in modules.record(path).definitions or self.runs_a_job(path):
            return False
        is_module = any(self._role(one) is not Role.TEST for one in modules.importers(path))
        return (is_module or not modules.imported(path)) and not self.in_library(path)

    def oldest_python(self) -> tuple[int, ...]:
        """The release that the project pins, or the oldest that it admits; empty if it does not say."""
        project = self._modules.project
        texts = (
            (one, project.text_or_empty(os.path.join(project.root, name))) for name, one in _PYTHON.items()
        )
        found = next(filter(None, (pattern.search(text) for pattern, text in texts)), None)
        return tuple(map(int, found.groups())) if found else ()

    def _is_library_folder(self, folder: str) -> bool:
        """An application may be installable too, but has its programs right beside `setup.py`."""
        project = self._modules.project
        settings = project.text_or_empty(os.path.join(folder, "pyproject.toml"))
        if not _DISTRIBUTION.search(settings) and not project.is_file(os.path.join(folder, "setup.py")):
            return False
        beside = (path for path in project.files(".py") if os.path.dirname(path) == folder)
        return not any(map(self._is_main_program, beside))

    def _is_main_program(self, path: str) -> bool:
        is_user = os.path.basename(path) != "setup.py" and bool(self._modules.imported(path))
        return is_user and self.runs_a_job(path)

    @cached_property
    def _is_application(self) -> bool:
        """Whether a program outside the project's packages runs a job with its modules."""
        modules = self._modules
        scripts = (path for path in modules.project.files(*SUFFIXES) if not in_package(modules, path))
        return any(self._is_main_program(path) for path in scripts if not self._is_in_namespace(path))

    def _is_in_namespace(self, path: str) -> bool:
        """A folder inside a package belongs to it, even with no `__init__.py`."""
        return in_package(self._modules, os.path.dirname(path))
