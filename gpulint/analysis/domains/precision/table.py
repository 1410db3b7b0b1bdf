"""`precision.toml`, as lookups."""

from __future__ import annotations

from functools import cache
from typing import Any

from gpulint.knowledge import table


@cache
def short(name: str) -> str:
    """An operation's name without its prefix, and the same in place as not."""
    last = name.rpartition(".")[2]
    return last if last.endswith("__") else last.removesuffix("_")


@cache
def group(*keys: str) -> frozenset[str]:
    return frozenset(word for key in keys for word in table("precision")["operations"][key].split())


@cache
def switch_of() -> dict[str, str]:
    return {name: switch for switch, names in table("precision")["work"].items() for name in names.split()}


@cache
def comparisons() -> dict[str, dict[str, Any]]:
    return {name: row for row in table("precision")["comparison"] for name in row["names"].split()}
