"""`switches.toml`, as lookups."""

from __future__ import annotations

from dataclasses import field
from functools import cache

from gpulint.analysis.frozen import frozen
from gpulint.knowledge import table


@frozen
class SwitchRow:
    name: str
    slots: tuple[str, ...]
    words: dict[str, bool | str] = field(default_factory=dict)
    before_torch: bool = False


@frozen
class LibraryRow:
    read_in: str
    on: dict[str, bool]
    off: dict[str, bool] = field(default_factory=dict)
    imports: str = ""
    calls: str = ""
    argument: str = ""
    position: int | None = None
    default: bool | None = None
    unless: str = ""
    platform: str = ""
    excluded_by: tuple[str, str] | None = None
    pinned: str = ""
    implied: bool = False


@cache
def switches(kind: str) -> dict[str, SwitchRow]:
    """Those that are spelt as an "attribute", a "call" or a "variable"."""
    return {
        row[kind]: SwitchRow(
            row[kind], tuple(row["slots"].split()), row.get("words", {}), row.get("before_torch", False)
        )
        for row in table("switches")["switch"]
        if kind in row
    }


def features(*effects: str) -> str:
    """What the index knows these rows of `effects.toml` by."""
    return " ".join(table("effects")["effects"][name] for name in effects)


@cache
def libraries(kind: str) -> dict[str, list[LibraryRow]]:
    """The rows for each name under "imports" or "calls"."""
    found: dict[str, list[LibraryRow]] = {}
    for row in table("switches")["library"]:
        for name in row.get(kind, "").split():
            found.setdefault(name, []).append(LibraryRow(**row))
    return found
