"""Which functions, and which docstring examples, might lead to a finding."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpulint.findings import Finding, Place
from gpulint.verify.places import Sources

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_MOST_TARGETS = 7
_MOST_CONTAINERS = 2
_MOST_EXAMPLES = 12
_MOST_IMPORTERS = 6


class Target(NamedTuple):
    path: str
    classes: tuple[str, ...]
    function: ast.FunctionDef | ast.AsyncFunctionDef
    row: int  # that the call has to get to

    def describe(self) -> dict[str, Any]:
        name = self.function.name
        if self.classes and name.startswith("__") and not name.endswith("__"):
            name = f"_{self.classes[-1].lstrip('_')}{name}"
        return {
            "module": module_of(self.path)[1],
            "classes": self.classes,
            "function": name,
            "rows": [self.row],
        }


def module_of(path: str) -> tuple[str, str]:
    """The folder to import a file from, and its dotted name."""
    folder, name = os.path.split(os.path.splitext(os.path.realpath(path))[0])
    parts = [] if name == "__init__" else [name]
    while _is_package(folder):
        folder, name = os.path.split(folder)
        parts.insert(0, name)
    return folder, ".".join(parts)


def top_of(path: str) -> str:
    """The folder of a file's outermost package, or else its own."""
    folder, module = module_of(path)
    package = os.path.join(folder, module.partition(".")[0])
    return package if os.path.isdir(package) else folder


def _is_package(folder: str) -> bool:
    """A folder with no `__init__.py` is still part of the package that it lies in."""
    named = os.path.basename(folder).isidentifier()
    return named and any(
        os.path.isfile(os.path.join(each, "__init__.py")) for each in (folder, os.path.dirname(folder))
    )


def _around(place: Place, sources: Sources) -> Target | None:
    """The outermost function: one that is nested cannot be called from outside."""
    classes: list[str] = []
    for node in sources.enclosing(place):
        if isinstance(node, _FUNCTIONS):
            return Target(place.filename, tuple(classes), node, place.start.row)
        if isinstance(node, ast.ClassDef):
            classes.append(node.name)
    return None


def _callers(target: Target, sources: Sources, paths: list[str]) -> Iterator[Target]:
    name = target.classes[-1] if target.function.name == "__init__" else target.function.name
    for path in paths if name not in ("forward", "__call__") else ():
        for node in ast.walk(sources.tree(path) or ast.Pass()):
            callee = node.func if isinstance(node, ast.Call) else None
            if name in (getattr(callee, "id", None), getattr(callee, "attr", None)):
                yield from filter(None, [_around(sources.node_place(path, node), sources)])


def _containers(target: Target, sources: Sources) -> list[Target]:
    """The `forward` of the simplest classes in its file that are built, at any depth, from its class.

    A whole model often needs only a configuration and one input, where a layer needs many that must agree.
    """
    tree = sources.tree(target.path)
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)] if tree else []
    uses = {node: {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} for node in classes}
    inner, found = [target.classes[0] if target.classes else target.function.name], []
    for name in inner:
        for node in classes:
            if name in uses[node] and node.name not in inner:
                inner.append(node.name)
                methods = {each.name: each for each in node.body if isinstance(each, _FUNCTIONS)}
                needs = sum(_required(methods[each]) for each in ("__init__", "forward") if each in methods)
                if forward := methods.get("forward"):
                    found.append((needs, Target(target.path, (node.name,), forward, forward.lineno)))
    return [each for _, each in sorted(found, key=lambda pair: pair[0])][:_MOST_CONTAINERS]


def _required(function: ast.FunctionDef | ast.AsyncFunctionDef) -> int:
    return len(function.args.args) - len(function.args.defaults)


def _neighbours(target: Target, sources: Sources) -> list[str]:
    """Its own file, then those of its package that mention it."""
    name = target.classes[0] if target.classes else target.function.name
    folder, module = module_of(target.path)
    top = os.path.join(folder, module.partition(".")[0], "") if "." in module else folder
    others = (path for path in sources.mentioning(name, top) if path != target.path)
    closest = sorted(others, key=lambda path: (-len(os.path.commonpath([path, target.path])), path))
    return [target.path, *closest[:_MOST_IMPORTERS]]


def targets(finding: Finding, sources: Sources) -> list[Target]:
    """The functions that the finding's places are in, then their callers. A caller knows what to pass."""
    places = [place for place in (finding.place, *finding.related) if place.filename.endswith(".py")]
    found = list(filter(None, (_around(place, sources) for place in places)))
    found.sort(key=lambda target: target.function.name == "__init__")
    found += _containers(found[0], sources) if found else []
    for target in found:
        if len({each.function for each in found}) >= _MOST_TARGETS:
            break
        known = {each.function for each in found}
        found += [
            c for c in _callers(target, sources, _neighbours(target, sources)) if c.function not in known
        ][:3]
    unique = {target.function: target for target in reversed(found)}
    return [unique[function] for function in dict.fromkeys(each.function for each in found)][:_MOST_TARGETS]


def heirs(found: list[Target], sources: Sources) -> list[str]:
    """A module with a subclass of the first target's class: it has to be imported to be known."""
    if not found or not found[0].classes:
        return []
    for path in _neighbours(found[0], sources):
        tree = sources.tree(path)
        bases = (base for node in (tree.body if tree else ()) for base in getattr(node, "bases", ()))
        if found[0].classes[0] in (ast.unparse(base).rpartition(".")[2] for base in bases):
            return [module_of(path)[1]]
    return []


def examples(found: list[Target], sources: Sources) -> list[tuple[str, str]]:
    """Docstrings with examples, and their modules: the targets' own, then the others in their files."""
    ranked = []
    for path in dict.fromkeys(target.path for target in found):
        names = {name for t in found if t.path == path for name in (t.function.name, *t.classes)}
        for node in ast.walk(sources.tree(path) or ast.Pass()):
            if isinstance(node, (*_FUNCTIONS, ast.ClassDef)) and ">>>" in (
                text := ast.get_docstring(node) or ""
            ):
                ranked.append((node.name not in names, module_of(path)[1], text))
    return [(module, text) for _, module, text in sorted(ranked, key=lambda each: each[0])][:_MOST_EXAMPLES]
