"""The tables about tensors, layers and libraries, as lookups by canonical name."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Any

from gpulint.knowledge import table

METHOD = "torch.Tensor."
_PREFIXES = {
    "both": ("torch.", METHOD),
    "torch": ("torch.",),
    "methods": (METHOD,),
    "functional": ("torch.nn.functional.",),
    "foreign": ("",),
}


@dataclass(frozen=True)
class OperationRow:
    """See `operations.toml`."""

    mixing: str = "first"
    checked: str = ""
    operands: int = 1
    rank: str = "broadcast"
    result: str = "tensor"
    dtype: str = "same"
    view: bool = False
    waits: bool = False
    random: bool = False
    index: int | None = None


@dataclass(frozen=True)
class FactoryRow:
    """See `factories.toml`."""

    rank: int | str
    placement: str = "default"
    contents: str = "sizes"
    shape: int = 0
    dtype: str = "float32"
    exact: bool = False
    random: bool = False


@dataclass(frozen=True)
class LayerRow:
    """See `layers.toml`."""

    state: str = "never"
    inputs: int = 1
    result: str = "tensor"


class Names(frozenset[str]):
    """A set of dotted names."""

    @staticmethod
    @cache
    def of(words: str) -> Names:
        """Those that end in `*` are prefixes."""
        return (_WithPrefixes if "*" in words else Names)(words.split())

    def meets(self, names: Collection[str]) -> bool:
        return not self.isdisjoint(names)


class _WithPrefixes(Names):
    def __init__(self, words: list[str]) -> None:
        self._exact = frozenset(words)
        self._prefixes = tuple(word[:-1] for word in words if word.endswith("*"))

    def __contains__(self, name: Any) -> bool:
        return name in self._exact or name.startswith(self._prefixes)

    def meets(self, names: Collection[str]) -> bool:
        return not self.isdisjoint(names) or any(map(str.startswith, names, repeat(self._prefixes)))


@cache
def names(file: str, section: str, key: str) -> Names:
    return Names.of(table(file)[section][key])


def _rows(rows: list[dict[str, Any]], prefixes: dict[str, tuple[str, ...]], form: Any) -> dict[str, Any]:
    found = {}
    for row in rows:
        entry = form(**{key: value for key, value in row.items() if key not in prefixes})
        for key in row.keys() & prefixes.keys():
            found.update({prefix + name: entry for prefix in prefixes[key] for name in row[key].split()})
    return found


@cache
def operations() -> dict[str, OperationRow]:
    return _rows(table("operations")["operation"], _PREFIXES, OperationRow)


@cache
def factories() -> dict[str, FactoryRow]:
    return _rows(table("factories")["factory"], {"names": ("torch.",), "methods": (METHOD,)}, FactoryRow)


@cache
def layers() -> dict[str, LayerRow]:
    return _rows(table("layers")["layer"], {"names": ("torch.nn.",)}, LayerRow)


@cache
def legacy_constructors() -> dict[str, str]:
    """The dtype of each."""
    legacy = table("factories")["legacy"]
    return {f"{module}.{name}": legacy[name] for name in legacy for module in ("torch", "torch.cuda")}


@cache
def dtypes() -> dict[str, str]:
    """The usual name of each dtype, by its spelling: `torch.long` is "int64"."""
    casts = table("factories")["casts"]
    spellings = {name: dtype for name, dtype in casts.items() if name not in ("byte", "char")}
    return {
        f"torch.{name}": dtype
        for name, dtype in (spellings | {name: name for name in casts.values()}).items()
    }


@cache
def canonical(name: str) -> str:
    """The one spelling that the tables use for a name in another library."""
    for alias, usual in table("libraries")["aliases"].items():
        if name == alias or name.startswith(alias + "."):
            return str(usual) + name[len(alias) :]
    return name


@cache
def is_tensor_attribute(name: str) -> bool:
    is_listed = any(name in names("operations", "descriptions", group) for group in ("views", "attributes"))
    return is_listed or is_tensor_method(name)


@cache
def is_tensor_method(name: str) -> bool:
    listed = METHOD + name in operations() or METHOD + name.removesuffix("_") in operations()
    moves = name in table("factories")["casts"] or name in names("operations", "conversions", "methods")
    return (
        listed
        or moves
        or METHOD + name in factories()
        or name in names("operations", "descriptions", "methods")
    )
