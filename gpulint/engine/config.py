"""Finds and reads the configuration that holds for each file."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

from gpulint.engine.config_keys import KNOWLEDGE_KEYS, checked_table
from gpulint.engine.settings import Choice, Options, Settings, Table, UsageError
from gpulint.source.files import read_bytes, shown_path
from gpulint.source.text import SourceError
from gpulint.source.walk import ancestors
from gpulint.target import Target


class Configuration:
    """A file's table, then the overrides. Of each key the last value holds; `extend-` keys add up."""

    def __init__(self, tables: Sequence[Table]) -> None:
        values = {key: value for table in tables for key, value in table.items()}
        self.respect_gitignore: bool = values.get("respect-gitignore", True)
        self._excluded = [table["extend-exclude"] for table in tables if "extend-exclude" in table]
        self._excluded += [values["exclude"]] if "exclude" in values else []
        self._per_file_ignores = values.get("per-file-ignores", ())
        target = Target(
            values.get("torch-version"),
            values.get("platform", "cuda"),
            values.get("source-roots", ()),
            **{key.replace("-", "_"): values.get(key, ()) for key in KNOWLEDGE_KEYS},
        )
        choices = tuple(
            Choice(table.get("select"), table.get("extend-select", ()), table.get("ignore", ()))
            for table in tables
        )
        self._settings = Settings(target, choices, values.get("strict", False), (), values.get("baseline"))

    def excludes(self, path: str) -> bool:
        return any(patterns.verdict(path) for patterns in self._excluded)

    def settings(self, path: str) -> Settings:
        ignored = [
            code
            for files, inverted, codes in self._per_file_ignores
            if bool(files.verdict(path)) != inverted
            for code in codes
        ]
        return self._settings._replace(ignored_here=tuple(ignored))


class Configurations:
    """The nearest `gpulint.toml`, or `pyproject.toml` with a `[tool.gpulint]`, holds for a file."""

    def __init__(self, options: Options) -> None:
        self._overrides = options.overrides
        self._searches = not (options.isolated or options.config)
        named = [_named_table(options.config)] if options.config else []
        self._fallback = Configuration([*named, *options.overrides])
        self._by_folder: dict[str, Configuration] = {}

    def of_folder(self, folder: str) -> Configuration:
        if not self._searches:
            return self._fallback
        if folder not in self._by_folder:
            table, parent = _table_in(folder), os.path.dirname(folder)
            if table is not None:
                self._by_folder[folder] = Configuration([table, *self._overrides])
            else:
                self._by_folder[folder] = self._fallback if parent == folder else self.of_folder(parent)
        return self._by_folder[folder]

    def settings(self, path: str) -> Settings:
        return self.of_folder(os.path.dirname(path)).settings(path)

    def excludes(self, path: str) -> bool:
        """Whether a configuration above a file, or a folder ending in a separator, leaves it out.

        The outer ones come first, so the configuration in an excluded folder is never read.
        """
        return any(self.of_folder(folder).excludes(path) for folder in _folders_down_to(path))


def _folders_down_to(path: str) -> list[str]:
    return list(ancestors(os.path.dirname(path.rstrip(os.sep) or path)))[::-1]


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{origin} is not valid TOML: {error}") from error


def _table_in(folder: str) -> Table | None:
    for name in "gpulint.toml", "pyproject.toml":
        path = os.path.join(folder, name)
        if os.path.isfile(path) and (table := _read_table(path, folder)) is not None:
            return table
    return None


def _named_table(path: str) -> Table:
    table = _read_table(os.path.abspath(path), os.getcwd(), named=True)
    if table is None:
        raise UsageError(f"{path} has no [tool.gpulint] table.")
    return table


def _read_table(path: str, folder: str, *, named: bool = False) -> Table | None:
    shown, shared = shown_path(path), os.path.basename(path) == "pyproject.toml"
    if shared and not named and not _mentions_gpulint(path):
        return None  # it may be a template or a test's fixture, and need not even be TOML
    try:
        raw: Any = parse_toml(read_bytes(path).decode("utf-8-sig"), shown)
    except UnicodeError as error:
        raise UsageError(f"{shown} is not valid TOML: it must be saved as UTF-8.") from error
    except SourceError as error:
        raise UsageError(f"{shown}: {error}") from error
    tools = raw.get("tool")
    if isinstance(tools, dict) and "gpulint" in tools and (shared or len(raw) == 1):
        raw = tools["gpulint"]
    elif shared:
        return None
    if not isinstance(raw, dict):
        raise UsageError(f"{shown}: `tool.gpulint` must be a table.")
    return checked_table(raw, folder, f"{shown}: `{{}}`")


def _mentions_gpulint(path: str) -> bool:
    try:
        return b"gpulint" in read_bytes(path).replace(b"\0", b"")  # whatever its encoding
    except SourceError:
        return False
