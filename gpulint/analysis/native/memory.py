"""Host-visible memory that queued GPU work still uses, and what the host does to it meanwhile."""

from __future__ import annotations

import re
import sys
from functools import lru_cache

from gpulint.analysis.native.context import Context, PendingUse, sites
from gpulint.analysis.native.events import EarlyHostAccess
from gpulint.analysis.native.streams import may_be_same
from gpulint.analysis.native.values import (
    ELEMENT,
    Address,
    Kind,
    Location,
    Object,
    Point,
    Value,
    index_of,
    memory_of,
    objects,
    options,
)
from gpulint.source.native.nodes import Node
from gpulint.source.native.unit import Function

_SHARED_WITH_GPU = (Kind.MANAGED, Kind.PINNED)
_NUMBERS = re.compile(r"(?:(\d+)\*)?sizeof\((?:float|double|int|long|unsigned|\w+_t)\)(?:\*(\d+))?")


class Memory:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.is_pipelined = False  # the host waits round by round, as a pipeline does

    def start(self, pointer: Value, source: str, point: Point, stream: Value) -> None:
        targets = [((block, ELEMENT), partial) for block, partial in memory_of(pointer)]
        targets += [
            (o.location, False)
            for o in options(pointer)
            if isinstance(o, Address) and o.location[1] != ELEMENT
        ]
        # One of several buffers, such as the idle half of a double buffer, is like a part of one.
        several = len([option for option in options(pointer) if option != 0]) > 1
        elements = _copied(pointer, point) if source == "download" else None
        in_flight = [
            PendingUse(place, source, point, [stream], part or several, elements) for place, part in targets
        ]
        self.context.state.in_flight += tuple(in_flight)

    def launch(self, kernel: Function | None, arguments: list[Value], point: Point, stream: Value) -> None:
        """Starts a pending use of each block of managed or pinned memory that the kernel is given."""
        if kernel is None:
            return
        context = self.context
        for parameter, value in zip(kernel.parameters, arguments, strict=False):
            if "volatile" in kernel.unit.expanded.text[parameter.start : parameter.end]:
                continue  # a flag by which the two sides signal on purpose
            reached = [(parameter.text, value)]
            for holder in objects(value):
                for owner in context.symbols.lineage(holder.type.name, context.unit):
                    reached += [
                        (name, context.load((holder, name)))
                        for name, f in owner.fields.items()
                        if f.type.pointer
                    ]
            for name, pointer in reached:
                shared = any(block.kind in _SHARED_WITH_GPU for block, _ in memory_of(pointer))
                if shared:
                    read_only = parameter.type.const and parameter.type.pointer
                    writes = not read_only and _may_write(kernel.text, name)
                    self.start(pointer, "kernel" if writes else "upload", point, stream)
        for name, variable in kernel.unit.variables.items():
            if (
                name in kernel.words
                and is_managed(variable, kernel.unit.expanded.text)
                and _may_write(kernel.text, name)
            ):
                location = context.globals, name
                self.start(
                    context.load(location) if variable.type.array else Address(location),
                    "kernel",
                    point,
                    stream,
                )

    def touch(self, location: Location, node: Node, access: str, index: int | None = None) -> None:
        context = self.context
        holder = location[0]
        for pending in context.state.in_flight:
            whole = pending.location == (holder, ELEMENT)
            if not (whole or pending.location == location):
                continue
            if index is not None and pending.elements and index not in pending.elements:
                continue
            if access == ("reads" if pending.source == "upload" else "writes") and pending.source != "kernel":
                continue
            if pending.partial and (pending.source == "upload" or access == "writes" or self.is_pipelined):
                continue
            pinned = holder.kind in _SHARED_WITH_GPU or pending.source == "kernel"
            wrong_wait = pending.wrong_wait.site() if pending.wrong_wait else None
            event = EarlyHostAccess(
                context.point(node).site(),
                sites(context.calls()),
                access,
                pending.point.site(),
                pending.source,
                pinned,
                wrong_wait,
            )
            context.events.append(event)
            self._end([pending])

    def touch_through(self, pointer: Value, node: Node, access: str) -> None:
        if self.context.state.in_flight:
            for block, _ in memory_of(pointer):
                self.touch((block, ELEMENT), node, access)
            for option in options(pointer):
                if isinstance(option, Address):
                    self.touch(option.location, node, access)

    def hand_over(self, value: Value, node: Node) -> None:
        """An entry point returns an object of its own, which its caller will take for filled."""
        for block in objects(value):
            returns = self.context.entry.returns
            own = returns.name == "Tensor" or (block.made and block.type.name and not returns.pointer)
            given = any(
                self.context.peek(v.location) is block for v in self.context.frames[0].scopes[0].values()
            )
            if own and not given and not block.kept:
                parts = [block, *self._members_held_by_value(block)]
                for pending in self.context.state.in_flight:
                    if pending.location[0] in parts:
                        self.touch(pending.location, node, "returns")

    def _members_held_by_value(self, holder: Object) -> list[Value]:
        return [
            self.context.peek((holder, name))
            for owner in self.context.symbols.lineage(holder.type.name, self.context.unit)
            for name, field in owner.fields.items()
            if field.type.array or field.type.name == "array"
        ]

    def is_in_flight(self, value: Value) -> bool:
        return any(pending.location[0] in objects(value) for pending in self.context.state.in_flight)

    def host_waits(self, stream: Value, point: Point | None) -> None:
        in_flight = self.context.state.in_flight
        self.is_pipelined |= self._is_one_of_many_waits(stream)
        self._end(
            [pending for pending in in_flight if any(may_be_same(stream, each) for each in pending.streams)],
            point,
        )

    def record(self, event: Value, stream: Value) -> None:
        for pending in self.context.state.in_flight:
            if any(may_be_same(stream, each) for each in pending.streams):
                pending.events += objects(event)

    def behind(self, event: Value, *, recorded: bool) -> list[PendingUse]:
        """The uses that are over when an event is. One that is recorded out of sight may cover any."""
        in_flight = self.context.state.in_flight
        return [f for f in in_flight if not recorded or any(obj in f.events for obj in objects(event))]

    def host_waits_for_event(self, event: Value, point: Point, *, recorded: bool) -> None:
        self.is_pipelined |= self._is_one_of_many_waits(event)
        self._end(self.behind(event, recorded=recorded), point)

    def _is_one_of_many_waits(self, awaited: Value) -> bool:
        found = objects(awaited)
        return self.context.loops > 0 or len(found) > 1 or any(obj.several for obj in found)

    def _end(self, ended: list[PendingUse], wait: Point | None = None) -> None:
        state = self.context.state
        state.in_flight = tuple(pending for pending in state.in_flight if pending not in ended)
        for pending in ended:
            pending.waited = True
        for pending in state.in_flight:
            pending.wrong_wait = wait or pending.wrong_wait


def _copied(target: Value, call: Point) -> range | None:
    """The elements that a copy fills, as far as literal offsets and a size such as `4 * sizeof(int)` show."""
    start = index_of(target)
    if start is None:
        return None
    sizes = ("".join(Point(call.function, size).text().split()) for size in call.node.children[3:4])
    count = _NUMBERS.fullmatch(next(sizes, ""))
    return range(start, start + int(count[1] or 1) * int(count[2] or 1) if count else sys.maxsize)


def is_managed(variable: Node, text: str) -> bool:
    return "__managed__" in text[max(0, variable.start - 24) : variable.end].rpartition("\n")[2]


@lru_cache(maxsize=256)
def _may_write(kernel: str, name: str) -> bool:
    """False if the kernel does nothing with a pointer but read its elements."""
    body = kernel.partition("{")[2]
    for use in re.finditer(
        rf"(&|\+\+|--)?\s*\b{re.escape(name)}\b(\s*\[(?:[^\[\]]|\[[^\[\]]*\])*\])*([.\w]*)\s*(.?.?.?)", body
    ):
        changed = re.match(r"(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--", use[4])
        if use[1] or changed or not use[2]:
            return True
    return False
