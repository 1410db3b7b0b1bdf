"""Finds the files to check."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from gpulint.engine.config import Configurations
from gpulint.engine.settings import UsageError
from gpulint.source.files import read_bytes
from gpulint.source.text import NATIVE_SUFFIXES, NOTEBOOK_SUFFIX, SourceError
from gpulint.source.walk import walk

SUFFIXES = (".py", NOTEBOOK_SUFFIX, *NATIVE_SUFFIXES)
ONLY_WHEN_NAMED = (".pyi", ".pyw")


class Discovery(NamedTuple):
    files: list[str]  # absolute, sorted; a folder that cannot be listed is among them, to be reported
    skipped: dict[str, str]  # paths that were named, and why they are not checked


def discover(paths: Iterable[str], configurations: Configurations, *, force_exclude: bool) -> Discovery:
    files: set[str] = set()
    skipped = {}
    for given in paths:
        if not os.path.lexists(given):
            raise UsageError(f"no such file or folder: {given}")
        path = os.path.abspath(given)
        is_folder = os.path.isdir(path)
        excluded = configurations.excludes(os.path.join(path, "") if is_folder else path)
        if excluded and force_exclude:
            skipped[given] = "it is excluded"
        elif is_folder:
            files.update(
                walk(
                    path,
                    SUFFIXES,
                    gitignore=configurations.of_folder(path).respect_gitignore,
                    skip=(lambda _: False) if excluded else configurations.excludes,
                    unreadable=files.add,
                )
            )
        elif path.endswith((*SUFFIXES, *ONLY_WHEN_NAMED)) or _is_python_script(path):
            files.add(path)
        else:
            skipped[given] = "it is not Python, a notebook, CUDA or C++"
    return Discovery(sorted(files), skipped)


def _is_python_script(path: str) -> bool:
    try:
        return bool(re.match(rb"#![^\n]{0,200}?\b(python|uv run)", read_bytes(path)))
    except SourceError:
        return False
