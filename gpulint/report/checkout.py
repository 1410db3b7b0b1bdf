"""Paths as the services that read a report count them: from the top of the checkout."""

from __future__ import annotations

import os
from contextlib import suppress

from gpulint.source.files import read_bytes, shown_path
from gpulint.source.text import SourceError
from gpulint.source.walk import ancestors


def checkout_path(path: str, named_by: str = "") -> str:
    """`named_by` is the environment variable in which the reading service gives its checkout."""
    roots = (
        os.environ.get(named_by),
        _repository(os.getcwd()),
        _repository(os.path.dirname(path)),
        # A service may unpack the sources without `.git`.
        os.environ.get("GITHUB_WORKSPACE"),
        os.environ.get("CI_PROJECT_DIR"),
    )
    for root in filter(None, roots):
        for top in os.path.abspath(root), os.path.realpath(root):
            if path.startswith(prefix := os.path.join(top, "")):
                return path.removeprefix(prefix).replace(os.sep, "/")
    return shown_path(path).replace(os.sep, "/")


def _repository(folder: str) -> str | None:
    """A submodule counts as part of the repository around it."""
    for above in ancestors(folder):
        if os.path.exists(marker := os.path.join(above, ".git")) and not _is_submodule(marker):
            return above
    return None


def _is_submodule(marker: str) -> bool:
    with suppress(SourceError):
        return os.path.isfile(marker) and b".git/modules/" in read_bytes(marker)
    return False
