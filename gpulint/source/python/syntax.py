"""Questions about lowered code as it is written: what stands around a place, and what some code uses."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gpulint.source.python import nodes
from gpulint.source.python.features import LOOP, keyword_features, string_feature

LOOPS = (nodes.For, nodes.While, nodes.Comprehension)


def enclosing(root: nodes.Node, start: int, end: int) -> list[nodes.Node]:
    """The nodes below `root` that cover a stretch of its file, outermost first."""
    found: list[nodes.Node] = []
    while inner := _covering(root, start, end):
        found.append(root := inner)
    return found


def _covering(node: nodes.Node, start: int, end: int) -> nodes.Node | None:
    candidates: Iterable[nodes.Node]
    if isinstance(node, nodes.Module):  # it may have thousands of statements
        first = bisect_left(node.body, end, key=lambda statement: statement.end)
        candidates = node.body[first : first + 1]
    else:
        candidates = nodes.children(node)
    for one in candidates:
        if end <= one.end and (one.start <= start or _is_in_decorators(one, start)):
            return one
    return None


def _is_in_decorators(node: nodes.Node, start: int) -> bool:
    """They stand before their definition."""
    return any(one.start <= start for one in getattr(node, "decorators", ())[:1])


def features(root: nodes.Node | list[Any]) -> frozenset[str]:
    """See `source.python.features`."""
    return frozenset(feature for node in nodes.walk(root) for feature in _features_of(node))


def _features_of(node: nodes.Node) -> Iterator[str]:
    if isinstance(node, nodes.Attribute):
        yield "." + node.name
    elif isinstance(node, nodes.Call) and isinstance(node.callee, nodes.Name):
        yield "." + node.callee.name
    elif isinstance(node, nodes.Argument) and node.keyword.strip("*"):
        yield from keyword_features(node.keyword, getattr(node.value, "value", node))
    elif isinstance(node, nodes.Constant) and isinstance(node.value, str):
        yield string_feature(node.value)
    elif isinstance(node, nodes.Assign | nodes.Update):
        targets = node.targets if isinstance(node, nodes.Assign) else [node.target]
        flat = (one for target in targets for one in getattr(target, "items", [target]))
        yield from (f".{one.name}=" for one in flat if isinstance(one, nodes.Attribute))
    elif isinstance(node, LOOPS):
        yield LOOP


def spelling(node: nodes.Node | None) -> str:
    """An expression without its layout and comments: two that read the same get the same text."""
    return "" if node is None else _SPELLINGS.get(type(node), _unique)(node)


def _unique(node: nodes.Node) -> str:
    return f"<{node.start}:{node.end}>"


def _operand(node: nodes.Node) -> str:
    is_compound = isinstance(node, nodes.Binary | nodes.Logical | nodes.Comparison | nodes.Conditional)
    return f"({spelling(node)})" if is_compound else spelling(node)


def _listed(items: list[Any]) -> str:
    return ", ".join(map(spelling, items))


_SPELLINGS: dict[type, Callable[[Any], str]] = {
    nodes.Argument: lambda node: node.keyword + "=" * bool(node.keyword.strip("*")) + spelling(node.value),
    nodes.Attribute: lambda node: f"{_operand(node.owner)}.{node.name}",
    nodes.Call: lambda node: f"{_operand(node.callee)}({_listed(node.arguments)})",
    nodes.Conditional: lambda node: (
        f"{_operand(node.then)} if {_operand(node.test)} else {_operand(node.otherwise)}"
    ),
    nodes.Constant: lambda node: repr(node.value),
    nodes.Display: lambda node: {"tuple": "({})", "list": "[{}]", "set": "{{{}}}"}[node.kind].format(
        _listed(node.items)
    ),
    nodes.Dots: lambda node: "...",
    nodes.Name: lambda node: node.name,
    nodes.Slice: lambda node: ":".join(map(spelling, (node.lower, node.upper, *filter(None, [node.step])))),
    nodes.Starred: lambda node: "*" + _operand(node.value),
    nodes.Subscript: lambda node: f"{_operand(node.owner)}[{spelling(node.index)}]",
    nodes.Unary: lambda node: node.operator + " " * node.operator.isalpha() + _operand(node.operand),
    **dict.fromkeys(
        (nodes.Binary, nodes.Logical, nodes.Comparison),
        lambda node: f"{_operand(node.left)} {node.operator} {_operand(node.right)}",
    ),
}
