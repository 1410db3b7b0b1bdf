"""GPU coverage: which of the library's functions that make tensors ran with GPU tensors."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpulint.knowledge import torch as knowledge
from gpulint.runtime.settings import Settings
from gpulint.verify.places import Sources

ON_GPU, ON_CPU, NEVER = "ran on the GPU", "ran only on the CPU", "did not run"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Function(NamedTuple):
    file: str
    row: int
    name: str
    state: str


def imported_files(settings: Settings) -> list[str]:
    """The user's files that this process has imported."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    sources = tuple(os.path.join(source, "") for source in settings.sources)
    root, python = os.path.join(settings.root, ""), os.path.dirname(os.__file__)
    paths = (os.path.realpath(file) for file in files if isinstance(file, str) and file.endswith(".py"))
    return [
        path
        for path in paths
        if (path + os.sep).startswith(sources)
        or (path.startswith(root) and "-packages" + os.sep not in path and not path.startswith(python))
    ]


def measure(
    imported: Iterable[str], ran: Iterable[tuple[str, int, bool]], left_out: Callable[[str], bool]
) -> list[Function]:
    """Over the imported files and the rest of their packages. `ran` has the first row of each code object."""
    rows: dict[str, dict[int, bool]] = {}
    for file, row, on_gpu in sorted(ran):
        rows.setdefault(file, {})[row] = on_gpu
    tops = {_top(Path(path)) for path in {*imported, *rows} if not left_out(path)}
    files = {str(path) for top in tops for path in (top.rglob("*.py") if top.is_dir() else [top])}
    return [
        each for path in sorted(files) if not left_out(path) for each in _in_file(path, rows.get(path, {}))
    ]


def _top(path: Path) -> Path:
    while path.parent != path and (path.parent / "__init__.py").is_file():
        path = path.parent
    return path


def _in_file(path: str, ran: dict[int, bool]) -> Iterator[Function]:
    sources = Sources(())
    tree = sources.tree(path) if any("torch" in line for line in sources.lines(path)) else None
    if tree is None:
        return
    imports: dict[str, str] = {}
    bodies = list(_bodies(tree, "", imports))
    for name, function, nodes in bodies:
        calls = (node for node in nodes if isinstance(node, ast.Call))
        if any(_is_factory(_dotted(call.func, imports)) for call in calls):
            first = min(node.lineno for node in (function, *function.decorator_list))
            # Its lambdas and comprehensions are code objects of their own.
            own = {first, *(getattr(node, "lineno", first) for node in nodes)}
            seen = [on_gpu for row, on_gpu in ran.items() if row in own]
            yield Function(path, function.lineno, name, ON_GPU if any(seen) else ON_CPU if seen else NEVER)


def _bodies(
    scope: ast.AST, prefix: str, imports: dict[str, str]
) -> Iterator[tuple[str, ast.FunctionDef | ast.AsyncFunctionDef, list[ast.AST]]]:
    """Each function, with the nodes that are in no function or class within it. It fills `imports`."""
    nodes = list(ast.iter_child_nodes(scope))
    own = []
    for node in nodes:
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield from _bodies(node, f"{prefix}{node.name}.", imports)
        elif isinstance(node, ast.Import):
            imports |= {each.asname: each.name for each in node.names if each.asname}
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            imports |= {each.asname or each.name: f"{module}.{each.name}" for each in node.names}
        else:
            own.append(node)
            nodes += ast.iter_child_nodes(node)
    if isinstance(scope, _FUNCTIONS):
        yield prefix[:-1], scope, own


def _dotted(node: ast.AST, imports: dict[str, str]) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value, imports)}.{node.attr}"
    return imports.get(node.id, node.id) if isinstance(node, ast.Name) else ""


def _is_factory(name: str) -> bool:
    """One that takes its device from a tensor cannot get it wrong."""
    row = knowledge.factories().get(name)
    return name in knowledge.legacy_constructors() or bool(row and row.placement != "like")
