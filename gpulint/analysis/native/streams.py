"""Which stream each piece of GPU work is on, and whether the code orders it with the caller's."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gpulint.analysis.native.context import Context, sites
from gpulint.analysis.native.events import Insertion, OffStreamWork, Site
from gpulint.analysis.native.names import canonical
from gpulint.analysis.native.values import Kind, Object, Point, Value, is_kind, memory_of, objects, options
from gpulint.source.native.nodes import last_name
from gpulint.source.text import Span

STREAMS = tuple(kind for kind in Kind if kind.name.endswith("_STREAM"))
_OFF_STREAM = (Kind.DEFAULT_STREAM, Kind.PRIVATE_STREAM, Kind.BLOCKING_STREAM, Kind.CACHED_STREAM)
_OWN_MEMORY = (Kind.DEVICE, Kind.MANAGED, Kind.PINNED)
_DEFAULT_NAMES = (
    "cudaStreamLegacy",
    "cudaStreamDefault",
    "cudaStreamPerThread",
    "cuda_stream_default",
    "NULL",
)
_DECLARES_CURRENT_STREAM = re.compile(r"#\s*include\s*<ATen/cuda/CUDAContext\.h>")


@dataclass(eq=False)
class Work:
    point: Point
    what: str
    form: str
    stream: Value
    calls: list[Point]
    shared: bool | None  # it uses the caller's data; None if that is not known
    callers_stream: str = ""  # a variable of its own function that holds the caller's stream
    caller_has_stream: bool = False
    after_own_work: bool = False
    ordered_before: bool = False
    ordered_after: bool = False
    host_waits: bool = False


def as_stream(value: Value, point: Point | None = None) -> Value:
    if value == 0 or (isinstance(value, str) and canonical(last_name(value)) in _DEFAULT_NAMES):
        return Object(Kind.DEFAULT_STREAM, made=point)
    return value


def saved(value: Value) -> Value:
    """A value as later calls find it, by when another stream may be current."""
    if isinstance(value, Object) and value.kind is Kind.CURRENT_STREAM:
        return Object(Kind.CACHED_STREAM, made=value.made)
    return value


def may_be_same(one: Value, other: Value) -> bool:
    """False only for streams that are certainly different, or need not be the same."""
    one, other = as_stream(one), as_stream(other)
    if not (isinstance(one, Object) and isinstance(other, Object)) or one is other:
        return True
    kinds = {one.kind, other.kind}
    if not kinds.issubset(STREAMS) or kinds == {Kind.DEFAULT_STREAM, Kind.BLOCKING_STREAM}:
        return True
    if Kind.GIVEN_STREAM in kinds:
        return Kind.DEFAULT_STREAM not in kinds and not (one.content and one.content is other.content)
    return len(kinds) == 1 and one.kind not in (Kind.PRIVATE_STREAM, Kind.BLOCKING_STREAM)


def off_stream(stream: Value) -> Object | None:
    """The stream, if it is certainly not the one that a caller works on."""
    found = [option for option in map(as_stream, options(stream)) if isinstance(option, Object)]
    certain = len(found) == len(options(stream)) and all(obj.kind in _OFF_STREAM for obj in found)
    return found[0] if certain else None


def _configuration_below(point: Point) -> Site | None:
    """A launch's `<<<…>>>`, where it is not on the line of the kernel's name."""
    node = point.node
    apart = node.kind == "launch" and "\n" in point.text()[: node.children[1].start - node.start]
    return Point(point.function, node.children[1]).site() if apart else None


class Streams:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.works: list[Work] = []
        self.recorded: dict[Object, Value] = {}  # the stream on which each event was last recorded
        self.drained = False  # the host has waited for the caller's stream, and queued nothing since
        self.waiting: list[Value] = []  # streams that were made to wait for another
        self.waits = 0
        self.tested = False  # the code asks whether it was given a stream
        self.orders_default = False

    def add(self, point: Point, what: str, form: str, stream: Value, data: list[Value]) -> Work:
        stream = as_stream(stream)
        work = Work(point, what, form, stream, self.context.calls(), self._shared(data))
        if off_stream(stream):
            work.ordered_before = self.drained or any(may_be_same(stream, other) for other in self.waiting)
            work.after_own_work = any(not off_stream(earlier.stream) for earlier in self.works)
            self._find_callers_stream(work)
        else:
            self.drained = False
        self.works.append(work)
        return work

    def host_waits(self, stream: Value) -> None:
        """For one stream; for all of them, if it is unknown."""
        self.waits += 1
        self.drained |= not off_stream(stream)
        for work in self.works:
            if not work.host_waits and may_be_same(work.stream, stream):
                work.ordered_after = work.host_waits = True

    def order(self, waiter: Value, awaited: Value) -> None:
        self.waits += 1
        self.waiting.append(waiter)
        self.orders_default |= any(
            is_kind(as_stream(each), Kind.DEFAULT_STREAM) for each in (waiter, awaited)
        )
        for work in self.works:
            work.ordered_after |= may_be_same(work.stream, awaited) and work.stream is not waiter

    def _shared(self, data: list[Value]) -> bool | None:
        blocks = [block for value in data for block, _ in memory_of(value)]
        if any(not block.made and (block.kind is Kind.TENSOR or block.type.pointer) for block in blocks):
            return True
        opaque = any(block.kind is Kind.OPAQUE and block.made for block in blocks)
        own = any(block.made and block.kind in (*_OWN_MEMORY, Kind.TENSOR) for block in blocks)
        return False if (own or not data) and not opaque else None

    def _find_callers_stream(self, work: Work) -> None:
        context = self.context
        for frame in context.frames:
            for name, variable in context.variables(frame):
                value = context.peek(variable.location)
                passed = (
                    variable.parameter and is_kind(value, Kind.PRIVATE_STREAM) and value is not work.stream
                )
                if passed or is_kind(value, Kind.CURRENT_STREAM, Kind.GIVEN_STREAM):
                    work.caller_has_stream = True
                    if frame is context.frames[-1] and not work.callers_stream:
                        work.callers_stream = name

    def finish(self) -> None:
        context = self.context
        for work in self.works:
            stream = off_stream(work.stream)
            if stream and self._races(work, stream):
                origin = stream.made
                passed = (
                    origin is not None and origin.function is not work.point.function and origin in work.calls
                )
                kind = Kind.PRIVATE_STREAM if stream.kind is Kind.BLOCKING_STREAM else stream.kind
                event = OffStreamWork(
                    at=(origin if origin and passed else work.point).site(),
                    work=work.point.site(),
                    what=work.what,
                    form="argument" if passed else work.form,
                    stream=kind.value,
                    origin=None if passed else origin.site() if origin else _configuration_below(work.point),
                    torch=self._under_torch(work),
                    callers_stream="" if passed else work.callers_stream,
                    callers=sites(work.calls),
                    fix=None if passed else self._fix(work),
                )
                context.events.append(event)

    def _under_torch(self, work: Work) -> bool:
        entry, symbols = self.context.entry, self.context.symbols
        is_program = entry.name == "main" or entry.name.isupper()
        return not is_program and any(
            symbols.uses_torch(point.function.unit) for point in (*work.calls, work.point)
        )

    def _races(self, work: Work, stream: Object) -> bool:
        others = [other for other in self.works if not off_stream(other.stream)]
        needs_before = work.shared is not False or work.after_own_work
        before = work.ordered_before or not needs_before
        if (before and work.ordered_after) or not (needs_before or others):
            return False
        torch = self._under_torch(work)
        if stream.kind is not Kind.DEFAULT_STREAM:
            # A stream that outlives the call may be joined by another entry point.
            return torch and work.shared is True and not (stream.kept and (before or work.ordered_after))
        if self.tested or (self.orders_default and not torch):
            return False
        if work.form == "blocking":
            amid_work = work.after_own_work or (bool(others) and not work.ordered_after)
            return (torch and work.shared is True) or (amid_work and (torch or work.caller_has_stream))
        mixed = self.context.entry.name != "main" and any(
            other.point.function is work.point.function and objects(other.stream) for other in others
        )
        return torch or work.caller_has_stream or mixed

    def _fix(self, work: Work) -> Insertion | None:
        node, unit = work.point.node, work.point.function.unit
        if node.kind != "launch" or len(node.children[1].children) not in (2, 3):
            return None
        text = self.context.symbols.codebase.texts.get(unit.path, "")
        stream = work.callers_stream or (
            "at::cuda::getCurrentCUDAStream()" if _DECLARES_CURRENT_STREAM.search(text) else ""
        )
        settings = node.children[1]
        closing = unit.expanded.text.rindex(">", 0, settings.end)
        end = len(unit.expanded.text[: closing - 2].rstrip())
        written, use = unit.expanded.locate(end - 1, closing + 1)
        if not stream or written != use or unit.expanded.text[closing - 2 : closing + 1] != ">>>":
            return None
        added = f", {stream}" if len(settings.children) == 3 else f", 0, {stream}"
        return Insertion(Span(use.path, use.start + 1, use.start + 1), added)
