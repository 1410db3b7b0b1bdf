"""What running a definition may involve, through all that it calls: the rows of `effects.toml`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, reduce
from operator import or_

from gpulint.index.modules import Modules, Symbol
from gpulint.index.records import CALLED, DECORATES, FORWARDS_DEVICE, PLACED, TOP_LEVEL, Definition
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import Names

_NEEDS_DEVICE = 1  # it makes a host tensor unless its caller gives it a device
_NEAR = 2  # calls, from the one that leaves a file


class Effects:
    def __init__(
        self, modules: Modules, custom_ops: tuple[str, ...], extensions: Callable[[], list[str]]
    ) -> None:
        self._modules = modules
        self._rows = {name: Names.of(words) for name, words in table("effects")["effects"].items()}
        self._bits = {name: 2 << position for position, name in enumerate(self._rows)}
        self._custom_ops = {"." + name.rpartition(".")[2] for name in custom_ops}
        self._compiled = cache(lambda: {name.rpartition(".")[2] for name in (*custom_ops, *extensions())})
        self._file_bits = sum(self._bits[name] for name in table("effects")["scope"]["file"].split())
        # A definition's number has these bits in layers: for any depth of calls; for its own file's code; for
        # that and what is near it; and then for what is within `_NEAR - 1` calls, down to its own code.
        self._width = len(self._bits) + 1
        self._every_layer = sum(1 << number * self._width for number in range(_NEAR + 3))
        self._known: dict[Symbol, int] = {}
        self._names = cache(lambda bits: [name for name, bit in self._bits.items() if bits & bit])
        self._marked = cache(self._marked_names)
        self._any_row = Names.of(" ".join(table("effects")["effects"].values()))
        self._of_feature = cache(self._bits_of)
        self._classes_around = cache(self._classes)

    def of(self, symbol: Symbol) -> list[str]:
        return self._names(self._layer(symbol, 0))

    def own_file_of(self, symbol: Symbol) -> list[str]:
        return self._names(self._layer(symbol, 1))

    def with_distances(self, symbol: Symbol) -> list[str]:
        """Also as "own:name" if its own file has the effect, and "far:name" if only many calls lead to it."""
        return self._marked(*(self._layer(symbol, number) for number in range(3)))

    def _marked_names(self, every: int, own: int, near: int) -> list[str]:
        marked = [
            *("own:" + one for one in self._names(own)),
            *("far:" + one for one in self._names(every & ~near)),
        ]
        return [*self._names(every), *marked]

    def _layer(self, symbol: Symbol, number: int) -> int:
        if symbol not in self._known:
            self._work_out(symbol)
        return self._known[symbol] >> number * self._width & (1 << self._width) - 1

    def only_forwards(self, symbol: Symbol) -> bool:
        """Whether it has no effects of its own, and one call at most brings any."""
        definition = self._modules.definition(symbol)
        calls = (
            one
            for one in (definition.references if definition else ())
            if one.flags & (CALLED | DECORATES) == CALLED
        )
        callees = [one for call in calls for one in self._modules.resolve(symbol.path, call.name) if one.path]
        return not self._own(symbol) and sum(bool(self.of(one)) for one in callees) <= 1

    def _work_out(self, start: Symbol) -> None:
        """Finds all below `start` that is new, then spreads the effects upwards until nothing changes."""
        found: dict[Symbol, int] = {}
        callers: defaultdict[Symbol, list[tuple[Symbol, int]]] = defaultdict(list)
        pending, width = [start], self._width
        while pending:
            if (symbol := pending.pop()) not in found and symbol not in self._known:
                found[symbol] = self._own(symbol) * self._every_layer
                for callee, flags in self._callees(symbol):
                    if callee.path:
                        callers[callee].append((symbol, flags))
                        pending.append(callee)
                    elif _takes_a_device(callee.name):
                        found[symbol] |= self._seen_by_caller(_NEEDS_DEVICE, flags)
        self._known |= found
        pending = list(callers)
        while pending:
            callee = pending.pop()
            bits = self._known[callee]
            in_file = bits & (1 << 3 * width) - 1 | bits >> 4 * width << 3 * width
            elsewhere = bits & (1 << width) - 1 | bits >> 3 * width << 2 * width
            elsewhere &= ~(self._file_bits * self._every_layer)
            for caller, flags in callers.get(callee, ()):
                bits = in_file if caller.path == callee.path else elsewhere
                if added := self._seen_by_caller(bits, flags) & ~self._known[caller]:
                    self._known[caller] |= added
                    pending.append(caller)

    def _seen_by_caller(self, bits: int, flags: int) -> int:
        if not bits & _NEEDS_DEVICE or flags & FORWARDS_DEVICE:
            return bits
        return bits & ~_NEEDS_DEVICE | (
            0 if flags & PLACED else self._bits["host_tensor"] * self._every_layer
        )

    def _own(self, symbol: Symbol) -> int:
        if not self._modules.record(symbol.path).is_parsed:
            return sum(self._bits.values())  # its syntax may only be newer than this Python
        ancestors = (one.name for one in self._modules.lineage(symbol) if not one.path and one.name != "?")
        return reduce(or_, map(self._of_feature, (*self._modules.features(symbol), *ancestors)), 0)

    def _bits_of(self, feature: str) -> int:
        rows = self._rows.items() if feature in self._any_row else ()
        bits = sum(self._bits[name] for name, words in rows if feature in words)
        is_external = feature[0].isalpha() or feature[0] == "_"
        if feature in self._custom_ops or (
            is_external and not self._compiled().isdisjoint(feature.split("."))
        ):
            bits |= self._bits["custom_op"]
        row = knowledge.factories().get(feature)
        is_on_host = feature in knowledge.legacy_constructors() or (
            row is not None and row.placement == "host"
        )
        return bits | self._bits["host_tensor"] * is_on_host

    def _callees(self, symbol: Symbol) -> Iterator[tuple[Symbol, int]]:
        modules, definition = self._modules, self._modules.definition(symbol)
        if not definition:
            return
        for reference in definition.references:
            if reference.name[0] != ".":
                found = modules.resolve(symbol.path, reference.name)
                yield from ((one, reference.flags) for one in found if one.name != TOP_LEVEL)
        if definition.kind == "class":
            for name, methods in modules.members(symbol).items():
                is_implicit = name.startswith("__") or name in knowledge.names(
                    "effects", "methods", "implicit"
                )
                yield from ((one, FORWARDS_DEVICE) for one in methods if is_implicit or one.parent == symbol)
            yield from self._class_bodies(symbol)
        for cls in self._classes_around(symbol.parent or symbol):
            members = modules.members(cls)
            for feature in definition.features:
                if feature[0] == "." and feature[1:] in members:
                    yield from ((one, 0) for one in members[feature[1:]])

    def _class_bodies(self, cls: Symbol) -> Iterator[tuple[Symbol, int]]:
        """What the ancestors' class attributes hold, such as a layer's type."""
        for base in self._modules.lineage(cls)[1:]:
            for one in self._named_by(base, self._modules.definition(base)):
                yield one, 0

    def _classes(self, unit: Symbol) -> list[Symbol]:
        """Those whose inherited methods a function or class may call: itself, and those that it names."""
        modules = self._modules
        parts = [
            unit,
            *(one for methods in modules.members(unit).values() for one in methods if one.parent == unit),
        ]
        named = {one for part in parts for one in self._named_by(part, modules.definition(part))}
        return [one for one in {unit, *named} if (found := modules.definition(one)) and found.kind == "class"]

    def _named_by(self, symbol: Symbol, definition: Definition | None) -> Iterator[Symbol]:
        for reference in definition.references if definition else ():
            if reference.name[0] != ".":
                yield from self._modules.resolve(symbol.path, reference.name)


@cache
def _takes_a_device(name: str) -> bool:
    """Whether a call makes its tensors on the host when it has no `device=`."""
    row = knowledge.factories().get(name)
    return (row is not None and row.placement == "default") or name in knowledge.layers()
