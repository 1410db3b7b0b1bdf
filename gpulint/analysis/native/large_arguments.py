"""Follows a tensor that is too large for 32 bits from a call in Python to the kernels that index it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpulint.analysis.model.kernel_events import LargeArgument, NarrowOffset
from gpulint.analysis.native.kernel_offsets import launch_events
from gpulint.analysis.native.names import listed
from gpulint.analysis.native.symbols import Symbols
from gpulint.source.native.nodes import Node
from gpulint.source.native.unit import Function, Unit

_DEEPEST = 3


def overflows_for(symbols: Symbols, units: list[Unit], given: LargeArgument) -> Iterator[NarrowOffset]:
    bound = [one.function for unit in units for one in symbols.bindings(unit) if one.name == given.function]
    named = [one for unit in units for one in unit.functions.get(given.function, ()) if not one.kernel]
    for function in dict.fromkeys(bound or named):
        for event in _follow(symbols, function, {given.position}, 0):
            if given.count > event.limit:
                yield replace(event, evidence=given.made_at, reaches=given.count, via=given.via)


def _follow(symbols: Symbols, function: Function, positions: set[int], depth: int) -> Iterator[NarrowOffset]:
    holders = {one.text for position, one in enumerate(function.parameters) if position in positions}

    def holds(node: Node) -> bool:
        if node.kind == "member" and node.text in listed("integers", "measures"):
            return False
        return node.text in holders if node.kind == "name" else any(map(holds, node.children))

    for node in function.body.walk() if function.words.isdisjoint(listed("integers", "guards")) else ():
        if (
            node.kind == "declare"
            and holds(node)
            and (node.type.pointer or node.type.name in ("auto", "Tensor"))
        ):
            holders.add(node.text)
        elif node.kind == "launch":
            large = {position for position, one in enumerate(node.children[2:]) if holds(one)}
            events = launch_events(symbols, function, node, large)
            yield from (one for one in events if isinstance(one, NarrowOffset) and one.reason == "buffer")
        elif node.kind == "call" and node.children[0].kind == "name" and depth < _DEEPEST:
            large = {position for position, one in enumerate(node.children[1:]) if holds(one)}
            for callee in symbols.functions(node.children[0].text, function.unit) if large else ():
                yield from _follow(symbols, callee, large, depth + 1)
