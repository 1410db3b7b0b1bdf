"""What a function's own text says about one of its parameters."""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
from dataclasses import dataclass, field
from typing import Any

import torch

from .values import BATCH, SIZE, WIDTH

_DOCUMENTED_SHAPE = re.compile(r"[(\[]([\w\s*+/.-]+(?:,[\w\s*+/.\\-]*)+)[)\]]|\b([B*N](?:x\w{1,2})+)\b")
_DOCUMENTED_TYPE = re.compile(r"Tensor|tensor|\b(?:int|float|bool|str|list|dict|tuple)\b")
_WIDE = re.compile(r"hidden|embed|d_model|feat|height|width|(^|_)dim$|^[dhw]$", re.IGNORECASE)
_NOT_ONLY_TENSORS = frozenset({"values", "keys", "items", "get", "index", "split", "name", "data", "type"})


@dataclass
class Usage:
    is_tensor: bool = False
    is_number: bool = False
    is_called: bool = False
    may_be_none: bool = False
    rank: int | None = None  # known exactly
    least_rank: int = 0
    length: int | None = None  # it is unpacked into so many names
    constants: list[Any] = field(default_factory=list)  # that it is compared with
    attributes: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    items: list[str] = field(default_factory=list)  # the expressions that stand for one of its items


class Body:
    """A function's syntax, with its real line numbers."""

    def __init__(self, function: Any) -> None:
        self.doc = inspect.getdoc(function) or ""
        try:
            lines, first = inspect.getsourcelines(function)
            # A docstring may lie left of its function, and defeat dedenting.
            self.tree: ast.AST = ast.parse("if 1:\n" + textwrap.indent("".join(lines), " "))
            ast.increment_lineno(self.tree, first - 2)
        except (OSError, TypeError, SyntaxError):
            self.tree = ast.parse("")
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        self._mentions: dict[str, list[ast.AST]] = {}
        for node in self.parents:
            if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)):
                self._mentions.setdefault(ast.unparse(node), []).append(node)
        constants = [node.value for node in self.parents if isinstance(node, ast.Constant)]
        self.numbers = sorted({each for each in constants if type(each) is int and 1 < each <= 64})

    def usage(self, expressions: list[str]) -> Usage:
        usage = Usage()
        for text in expressions:
            for node in self._mentions.get(text, ()):
                self._note(usage, node, self.parents[node])
        return usage

    def _note(self, usage: Usage, node: ast.AST, parent: ast.AST) -> None:
        if isinstance(parent, ast.Attribute):
            self._note_attribute(usage, parent)
        elif isinstance(parent, ast.Subscript) and parent.value is node:
            key = parent.slice
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                usage.keys.append(key.value)
            elif isinstance(key, ast.Tuple):
                usage.is_tensor = True
                axes = [each for each in key.elts if getattr(each, "value", 0) not in (None, ...)]
                usage.least_rank = max(usage.least_rank, len(axes))
            else:
                usage.items.append(ast.unparse(parent))
        elif isinstance(parent, ast.Compare):
            values = [each.value for each in ast.walk(parent) if isinstance(each, ast.Constant)]
            usage.constants += [each for each in values if isinstance(each, (str, int, float))]
            usage.may_be_none |= None in values
        elif isinstance(parent, (ast.For, ast.comprehension)) and parent.iter is node:
            usage.items.append(ast.unparse(parent.target))
        elif isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Tuple):
            usage.length = len(parent.targets[0].elts)
        elif isinstance(parent, ast.Call):
            usage.is_called = usage.is_called or parent.func is node
            callee = ast.unparse(parent.func).rpartition(".")[2]
            usage.is_number |= callee in (
                "range",
                "arange",
                "zeros",
                "ones",
                "view",
                "reshape",
                "Linear",
                "eye",
            )

    def _note_attribute(self, usage: Usage, read: ast.Attribute) -> None:
        usage.attributes.append(read.attr)
        usage.is_tensor |= hasattr(torch.Tensor, read.attr) and read.attr not in _NOT_ONLY_TENSORS
        outer = self.parents[read]
        if isinstance(outer, ast.Call) and outer.func is read:
            given = [each.value for each in outer.args if isinstance(each, ast.Constant)]
            if read.attr == "permute" and len(outer.args) > 1:
                usage.rank = usage.rank or len(outer.args)
            elif read.attr in ("size", "transpose") and given:
                usage.least_rank = max([usage.least_rank, *(each + 1 for each in given if type(each) is int)])
            elif read.attr == "get" and given and isinstance(given[0], str):
                usage.keys.append(given[0])
            outer = self.parents[outer]
        if isinstance(outer, ast.Call) and read.attr == "shape":  # len(x.shape)
            outer = self.parents[outer]
        if read.attr in ("shape", "size") and isinstance(outer, ast.Assign):
            if isinstance(outer.targets[0], (ast.Tuple, ast.List)):
                usage.rank = usage.rank or len(outer.targets[0].elts)
        elif (
            read.attr == "shape"
            and isinstance(outer, ast.Subscript)
            and isinstance(outer.slice, ast.Constant)
        ):
            usage.least_rank = max(usage.least_rank, int(str(outer.slice.value)) + 1)
        elif read.attr in ("shape", "dim", "ndim") and isinstance(outer, ast.Compare):
            bound = getattr(outer.comparators[0], "value", None)
            if type(bound) is int and isinstance(outer.ops[0], ast.NotEq):
                usage.rank = usage.rank or bound

    def description(self, name: str) -> str:
        """What the docstring says of a parameter."""
        found = re.search(
            rf"^( *)(?::param )?{re.escape(name)}\s*[:(](.*(?:\n\1 +.*)*)", self.doc, re.MULTILINE
        )
        return found[2] if found else ""

    def statement_names(self, row: int) -> set[str]:
        """The names and attributes in the statement at a row; for a compound one, in its head."""
        around = [
            n for n in self.parents if isinstance(n, ast.stmt) and n.lineno <= row <= (n.end_lineno or 0)
        ]
        if not around:
            return set()
        statement = max(around, key=lambda node: node.lineno)
        if isinstance(statement, ast.Raise):
            statement = self.parents[statement]  # type: ignore[assignment]
        return _names(getattr(statement, "test", None) or getattr(statement, "iter", statement))

    def guards(self, row: int) -> list[tuple[range, set[str]]]:
        """The branches around a row, outermost first: their rows, and the names that decide on them."""
        found = []
        for node in self.parents:
            if isinstance(node, (ast.If, ast.For, ast.While)):
                for branch in filter(None, (node.body, node.orelse)):
                    rows = range(branch[0].lineno, (branch[-1].end_lineno or 0) + 1)
                    if row in rows:
                        found.append((rows, _names(node.iter if isinstance(node, ast.For) else node.test)))
        return sorted(found, key=lambda guard: guard[0].start)

    def sources_of(self, names: set[str], row: int) -> set[str]:
        """These names, and those that they were computed from before a row."""
        found = set(names)
        steps = [
            n for n in self.parents if isinstance(n, (ast.Assign, ast.AugAssign, ast.For)) and n.lineno < row
        ]
        for step in sorted(steps, key=lambda node: -node.lineno):
            targets = step.targets if isinstance(step, ast.Assign) else [step.target]
            if any(_names(target) - {"self"} & found for target in targets):
                found |= _names(step.iter if isinstance(step, ast.For) else step.value)
        return found


def _names(node: ast.AST) -> set[str]:
    return {getattr(each, "id", None) or getattr(each, "attr", "") for each in ast.walk(node)} - {""}


def documented_type(description: str) -> str:
    found = _DOCUMENTED_TYPE.search(description)
    return found[0].replace("tensor", "Tensor") if found else ""


def documented_shape(description: str) -> tuple[int, ...] | None:
    for found in _DOCUMENTED_SHAPE.finditer(description):
        axes = [axis.strip() for axis in (found[1].split(",") if found[1] else found[2].split("x"))]
        if not any(word in found[0] for word in ("optional", "Tensor", "int", "float", "default")):
            return tuple(_size_of(axis) for axis in axes if axis)
    return None


def _size_of(axis: str) -> int:
    if axis.isdigit():
        return min(max(int(axis), 1), 512)
    if re.match(r"b$|b[sz]|batch|\*$|\.\.\.", axis, re.IGNORECASE):
        return BATCH
    if re.match(r"c$|.*channel", axis, re.IGNORECASE):
        return 3
    return WIDTH if _WIDE.search(axis) else SIZE
