"""Where Python code names what is compiled: an extension's functions, and its source files."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from gpulint.index.modules import Modules, Symbol
from gpulint.index.records import ON_SELF
from gpulint.source.python.parse import python_tree


def takers(modules: Modules, name: str, paths: Iterable[str]) -> Iterator[Symbol]:
    """The definitions that may take a name from an extension. An import of it is a nameless one."""
    for path in paths:
        record = modules.record(path)
        spellings = {
            name,
            *(key for key, each in record.names.items() if any(one.name == name for one in each)),
        }
        if any(one.name == name for one in record.imports):
            yield Symbol(path, "")
        for key, definition in record.definitions.items():
            named = (
                one.name
                for one in definition.references
                if not one.flags & ON_SELF
                and one.name.removesuffix(".default").rpartition(".")[2] in spellings
            )
            if '"' + name in definition.features or any(not _is_python(modules, path, one) for one in named):
                yield Symbol(path, key)


def spells(modules: Modules, user: Symbol, dotted: str) -> bool:
    definition = modules.definition(user)
    return definition is not None and any(f".{dotted}." in f".{one.name}." for one in definition.references)


def _is_python(modules: Modules, path: str, dotted: str) -> bool:
    found = [] if dotted[0] == "." else list(map(modules.definition, modules.resolve(path, dotted)))
    return bool(found) and all(one and one.kind in ("function", "class") for one in found)


def has_string(modules: Modules, path: str, part: str) -> bool:
    """Whether a string other than a docstring holds some text. A record has only the short ones."""
    every = list(ast.walk(python_tree(modules.project.text_or_empty(path)) or ast.Pass()))
    prose = {one.value for one in every if isinstance(one, ast.Expr)}
    return any(isinstance(one, ast.Constant) and part in str(one.value) and one not in prose for one in every)
