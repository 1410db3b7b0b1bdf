"""Whether a project ever turns on an option that is off by default."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

from gpulint.index.modules import Modules
from gpulint.source.python.parse import python_tree
from gpulint.source.text import CONFIGURATION_SUFFIXES


def stays_off(modules: Modules, option: str) -> bool:
    """Whether every parameter and attribute of this name is only ever given `False`, or another of them."""
    project, name = modules.project, option.removeprefix("self.")
    if project.words(*CONFIGURATION_SUFFIXES).files_with(name) or modules.nominated(
        "--" + name.replace("_", "-")
    ):
        return False
    records = (modules.record(path) for path in modules.nominated(name))
    if any(f"{name}=True" in one.features for each in records for one in each.definitions.values()):
        return False  # the usual answer, without parsing again
    every = _nodes(modules, name)
    is_stored = any(isinstance(one, ast.Assign) and ast.unparse(one.targets[0]) == option for one in every)
    if option == "self.training" or (option != name and not is_stored):
        return False  # a base class sets it
    positions = {
        (spelling, at - isinstance(owner, ast.ClassDef))
        for owner in every
        for function in ast.iter_child_nodes(owner)
        if isinstance(function, ast.FunctionDef)
        for at, parameter in enumerate(function.args.args)
        if parameter.arg == name
        for spelling in {function.name, getattr(owner, "name", function.name)}
    }
    # A module's `forward` is called under any name.
    if not positions or any(callee in ("forward", "__call__") for callee, _ in positions):
        return False
    given = (value for node in every for value in _values(node, name))
    passed = (
        one
        for callee, at in sorted(positions)
        for call in (every if callee == "__init__" else _nodes(modules, callee))
        if isinstance(call, ast.Call) and _last_name(call.func) == callee
        for place, one in enumerate(call.args[: at + 1])
        if place == at or isinstance(one, ast.Starred)
    )
    return all(getattr(one, "value", None) is False or _is_option(one, name) for one in chain(given, passed))


def _is_option(value: ast.AST, name: str) -> bool:
    """A field of another object, such as a model's configuration, may come from outside the project."""
    return _last_name(value) == name and ast.unparse(value) in (name, f"self.{name}")


def _nodes(modules: Modules, word: str) -> list[ast.AST]:
    return [node for path in modules.nominated(word) for node in _walked(modules.project.text_or_empty(path))]


@lru_cache(16)  # the options of one model are named in the same few files
def _walked(text: str) -> list[ast.AST]:
    tree = python_tree(text)
    return [*ast.walk(tree)] if tree else []


def _last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _values(node: ast.AST, name: str) -> Iterator[ast.AST]:
    """What a node gives to the name; the node itself where that is not plain."""
    match node:
        case ast.keyword(keyword, value) if keyword == name:
            yield value
        case ast.Constant(str(text)) if text.lstrip("-") == name:
            yield node
        case ast.arguments():
            named = [*node.kwonlyargs[::-1], *node.args[::-1]]
            defaults = dict(zip(named, [*node.kw_defaults[::-1], *node.defaults[::-1]], strict=False))
            yield from (defaults.get(one) or node for one in named if one.arg == name)
        case ast.Assign([ast.Name() | ast.Attribute() as target], value):
            yield from [value] * (_last_name(target) == name)
        case ast.Assign(targets):
            yield from (node for target in targets for one in ast.walk(target) if _last_name(one) == name)
        case ast.AnnAssign(target) | ast.AugAssign(target) | ast.For(target) if _last_name(target) == name:
            yield node
