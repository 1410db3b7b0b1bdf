"""Finds the ATen operation after a launch whose own launch check would raise that launch's error."""

from __future__ import annotations

from itertools import pairwise

from gpulint.analysis.native.launch_sizes import path_to
from gpulint.analysis.native.names import in_library, listed
from gpulint.analysis.native.values import Point
from gpulint.source.native.nodes import Node, last_name

_STRAIGHT = ("discard", "declare", "return")


def later_operation(launch: Point) -> Node | None:
    """The first statement that surely follows the launch and computes with a tensor given to the kernel."""
    tensors = {
        node.children[0].text
        for node in launch.node.flattened()
        if node.kind == "member"
        and node.children[0].kind == "name"
        and ("data_ptr" in node.text or "accessor" in node.text)
    }
    path = path_to(launch.function.body, launch.node) if tensors else []
    for block, inner in reversed(list(pairwise(path))):
        for statement in block.children[block.children.index(inner) + 1 :] if block.kind == "block" else ():
            nodes = statement.flattened()
            certain = statement.kind in _STRAIGHT and not any(n.kind in ("choice", "lambda") for n in nodes)
            if certain and any(_computes(node, tensors) for node in nodes):
                return statement
            if any(node.kind in ("return", "goto") for node in nodes):
                return None
    return None


def _computes(node: Node, tensors: set[str]) -> bool:
    if node.kind in ("binary", "assign") and node.text.rstrip("=") in ("+", "-", "*", "/"):
        operands = node.children
    elif node.kind == "call" and last_name(node.children[0].text).rstrip("_") in listed("names", "computes"):
        callee = node.children[0]
        operands = node.children[1:] if in_library(callee.text) else callee.children
    else:
        return False
    return any(each.kind == "name" and each.text in tensors for each in operands)
