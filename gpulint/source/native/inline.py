"""Finds the C++ and CUDA that a Python file hands to `load_inline`."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from gpulint.source.project import Project
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered
from gpulint.source.text import Span

_LITERAL = re.compile(r"""#[^\n]*|([a-zA-Z]{0,2})("{3}|'{3}|"|')((?:\\.|[^\\])*?)\2""", re.DOTALL)
_ESCAPES = {"\\n": " \n", "\\t": "  ", "\\\n": "  ", "\\\\": " \\", '\\"': ' "', "\\'": " '"}


class InlineExtension(NamedTuple):
    call: Span
    strings: tuple[Span, ...]  # its literals, with their quotes


def inline_extensions(project: Project, path: str) -> list[InlineExtension]:
    """Use through `project.derived`. Raises `SourceError` when the file cannot be parsed."""
    everything = sorted(nodes.walk(project.derived(lowered, path)), key=lambda node: node.start)
    loaders = {"load_inline"}
    assigned: defaultdict[str, list[nodes.Assign | nodes.Update]] = defaultdict(list)
    for node in everything:
        if isinstance(node, nodes.Import) and node.name == "load_inline":
            loaders.add(node.binds)
        elif isinstance(node, nodes.Assign | nodes.Update):
            for target in node.targets if isinstance(node, nodes.Assign) else [node.target]:
                assigned[nodes.last_name(target)].append(node)
    found = []
    for call in everything:
        if isinstance(call, nodes.Call) and nodes.last_name(call.callee) in loaders:
            positional = [argument.value for argument in call.arguments if not argument.keyword]
            named = [each.value for each in call.arguments if each.keyword in ("cpp_sources", "cuda_sources")]
            literals = _literals([*positional[1:3], *named], assigned)
            spans = sorted({Span(path, literal.start, literal.end) for literal in literals})
            found.append(InlineExtension(Span(path, call.start, call.end), tuple(spans)))
    return found


def _literals(
    sources: list[nodes.Expression], assigned: dict[str, list[nodes.Assign | nodes.Update]]
) -> list[nodes.Expression]:
    """The string literals from which some expressions are put together."""
    found: list[nodes.Expression] = []
    seen: set[nodes.Expression] = set()
    while sources:
        node = sources.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, nodes.Template) or (
            isinstance(node, nodes.Constant) and isinstance(node.value, str)
        ):
            found.append(node)
        elif isinstance(node, nodes.Binary):
            sources += [node.left, node.right] if node.operator == "+" else [node.left]
        elif isinstance(node, nodes.Display):
            sources += node.items
        elif isinstance(node, nodes.Call):
            method = nodes.last_name(node.callee)
            if method in ("dedent", "cleandoc", "join", "Template"):
                sources += [argument.value for argument in node.arguments[:1]]
            elif method in ("format", "replace", "strip", "substitute") and isinstance(
                node.callee, nodes.Attribute
            ):
                sources.append(node.callee.owner)
        elif name := nodes.last_name(node):
            history = assigned.get(name, [])
            for statement in reversed([each for each in history if each.end <= node.start] or history):
                sources += [statement.value] if statement.value else []
                if isinstance(statement, nodes.Assign):
                    break
    return found


def inline_text(python: str, strings: tuple[Span, ...]) -> str:
    """The strings' contents at the offsets that they have in the Python file, and blanks all round."""
    parts, done = [], 0
    for span in strings:
        for literal in _LITERAL.finditer(python, span.start, span.end):
            if literal[2]:
                parts += [" " * (literal.start(3) - done), _contents(literal[1].lower(), literal[3])]
                done = literal.end(3)
        if done < span.end:
            parts.append("\n")
            done += 1
    return "".join(parts)


def _contents(prefix: str, body: str) -> str:
    if "r" not in prefix:
        body = re.sub(r"\\.", lambda escape: _ESCAPES.get(escape[0], escape[0]), body, flags=re.DOTALL)
    if "f" in prefix or ("{{" in body and not re.search(r"(?<!\{)\{\s", body)):
        # A field becomes a name of the same length, and so a value of which nothing is known.
        doubled = {"{{": "{ ", "}}": " }"}
        body = re.sub(r"\{\{|\}\}|\{[^{}]*\}", lambda field: doubled.get(field[0], "_" * len(field[0])), body)
    return body
