"""Follows large sizes from a call in Python to the kernels that index with them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpulint.analysis.model.kernel_events import Argument, LargeCall, NarrowOffset
from gpulint.analysis.native.kernel_offsets import launch_events
from gpulint.analysis.native.launch_sizes import call_arguments
from gpulint.analysis.native.names import listed
from gpulint.analysis.native.symbols import Symbols
from gpulint.source.native.unit import Function, Unit

_DEEPEST = 3


def overflows_for(symbols: Symbols, units: list[Unit], call: LargeCall) -> Iterator[NarrowOffset]:
    bound = [one.function for unit in units for one in symbols.bindings(unit, call.function)]
    named = [one for unit in units for one in unit.functions.get(call.function, ()) if not one.kernel]
    for function in dict.fromkeys(bound or named):
        for event in _follow(symbols, function, call.arguments, 0):
            if (event.reaches or 0) >= event.limit:
                yield replace(event, evidence=call.made_at, via=call.via)


def _follow(
    symbols: Symbols, function: Function, given: Sequence[Argument], depth: int
) -> Iterator[NarrowOffset]:
    for node in function.body.walk() if function.words.isdisjoint(listed("integers", "guards")) else ():
        if node.kind == "launch":
            yield from (
                one for one in launch_events(symbols, function, node, given) if isinstance(one, NarrowOffset)
            )
        elif node.kind == "call" and node.children[0].kind == "name" and depth < _DEEPEST:
            for callee in symbols.functions(node.children[0].text, function.unit):
                passed = call_arguments(symbols, function, node, given)
                if any(one != Argument() for one in passed):
                    yield from _follow(symbols, callee, passed, depth + 1)
