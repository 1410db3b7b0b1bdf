"""Keeps the flags that write a file from replacing the user's work, as `--output-file *.py` would."""

from __future__ import annotations

import json
import os
import re
from argparse import Namespace

from gpulint.engine.settings import UsageError
from gpulint.source.files import read_bytes
from gpulint.source.text import NATIVE_SUFFIXES, NOTEBOOK_SUFFIX, SourceError

_SOURCE_SUFFIXES = (
    *(".py", ".pyi", ".pyw", ".pyx", ".pxd", NOTEBOOK_SUFFIX, ".sh"),
    *(*NATIVE_SUFFIXES, ".c", ".c++", ".hh", ".hxx", ".inc", ".inl", ".ipp", ".tpp", ".ptx"),
)
_CONFIGURATION = re.compile(
    r".*\.(toml|cfg|ini|conf|ya?ml|lock|cmake|in)|\.(git\w+|\w*rc|flake8|env|editorconfig)"
    r"|makefile|dockerfile|cmakelists\.txt|(requirements|constraints).*\.txt"
)


def check_destinations(flags: Namespace) -> None:
    """Raises `UsageError`. A baseline is further guarded by having to read as one."""
    if flags.write_baseline is not None:
        check_baseline("--write-baseline", flags.write_baseline)
    if path := flags.output_file:
        configures = os.path.realpath(path) in map(os.path.realpath, flags.config)
        check_report("--output-file", path, configures=configures)


def check_report(flag: str, path: str, *, configures: bool = False) -> None:
    if kind := "a configuration file" if configures else _kind_by_name(path) or _kind_by_content(path):
        raise UsageError(f"{flag} will not write to {path}: it is {kind}.")


def check_baseline(flag: str, path: str) -> None:
    if kind := _kind_by_name(path):
        raise UsageError(f"{flag} will not write to {path}: it is {kind}.")


def _kind_by_name(path: str) -> str | None:
    real = os.path.realpath(path)
    if os.path.isdir(real):
        return "a folder"
    for name in (os.path.basename(spelling).lower() for spelling in (path, real)):
        if name.endswith(_SOURCE_SUFFIXES):
            return "a source file"
        if _CONFIGURATION.fullmatch(name):
            return "a configuration file"
    return None


def _kind_by_content(path: str) -> str | None:
    try:
        content = read_bytes(path)
        if content.startswith(b"#!"):
            return "a script"
        document = json.loads(content)
    except (SourceError, ValueError, RecursionError):
        return None
    # Every JSON report is a list, or a SARIF log.
    if isinstance(document, dict) and document and not {"version", "runs"} <= document.keys():
        return "a baseline" if "gpulint-baseline" in document else "JSON that is no report"
    return None
