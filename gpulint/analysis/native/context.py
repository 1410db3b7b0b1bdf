"""The state of one run through an entry point: its frames, its variables and the GPU work in flight."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpulint.analysis.native.events import NativeEvent, Site
from gpulint.analysis.native.names import is_stream_type, listed, pattern
from gpulint.analysis.native.relevance import Relevance
from gpulint.analysis.native.values import (
    ELEMENT,
    Kind,
    Location,
    Object,
    Point,
    Setting,
    Value,
    Variable,
    is_kind,
    join,
    objects,
)
from gpulint.source.native.nodes import UNTYPED, Node, Type, named_type
from gpulint.source.native.unit import Function, Unit


@dataclass(eq=False)
class Launch:
    point: Point
    kernel: str
    calls: list[Point]
    checked: bool = False  # on any path
    dropped: Point | None = None
    synchronised: bool = False


@dataclass(eq=False)
class PendingUse:
    """Queued GPU work that uses memory which the host can reach."""

    location: Location
    source: str  # download, upload or kernel
    point: Point
    streams: list[Value]  # a wait for any of these covers it
    partial: bool = False
    elements: range | None = None  # it uses no others
    events: list[Object] = field(default_factory=list)  # recorded behind it
    waited: bool = False  # on any path
    wrong_wait: Point | None = None


@dataclass(slots=True)
class State:
    store: dict[Location, Value] = field(default_factory=dict)
    launches: tuple[Launch, ...] = ()  # whose status the next `cudaGetLastError` would give
    in_flight: tuple[PendingUse, ...] = ()
    selected: bool = False  # a device has been chosen
    current: Value = None  # the current stream, where the code has changed it
    live: bool = True

    def copy(self) -> State:
        return State(self.store.copy(), self.launches, self.in_flight, self.selected, self.current, self.live)


def merge(states: Iterable[State]) -> State:
    """Where paths meet. A wait, check or guard on any of them counts, as conditions often go together."""
    live = [state for state in states if state.live]
    if not live:
        return State(live=False)
    result = live[0]
    for other in live[1:]:
        ours, theirs = result.store, other.store
        for location in {location for location, _ in ours.items() ^ theirs.items()} if ours != theirs else ():
            if location in ours and location in theirs:
                ours[location] = join((ours[location], theirs[location]))
                continue
            value = ours[location] if location in ours else theirs[location]
            made = isinstance(value, Object) and value.made and value.kind is not Kind.DEFAULT_STREAM
            # The other path leaves a descriptor's math type as it was, which is on record elsewhere.
            made = made or (isinstance(value, Setting) and not value.name.startswith("CUBLAS"))
            fresh = made or location[0].made or location[0].kind is Kind.VARIABLE
            ours[location] = value if fresh else join((value, None))
        result.launches = tuple(dict.fromkeys(result.launches + other.launches))
        result.in_flight = tuple(f for f in dict.fromkeys(result.in_flight + other.in_flight) if not f.waited)
        result.selected |= other.selected
        result.current = result.current if result.current is other.current else Object(Kind.GIVEN_STREAM)
    return result


@dataclass(eq=False)
class Frame:
    function: Function
    this: Object | None = None
    call: Point | None = None
    scopes: list[dict[str, Variable]] = field(default_factory=list)
    returns: list[tuple[Value, State]] = field(default_factory=list)
    owned: list[Location] = field(default_factory=list)  # its variables, which go when it does
    cleanups: list[Callable[[], None]] = field(default_factory=list)  # for the objects now in scope
    gotos: dict[str, list[State]] = field(default_factory=dict)  # on their way to a label
    jumps: list[list[tuple[str, State]]] = field(default_factory=list)  # for each open loop or switch


class MemberValue(NamedTuple):
    """What a member or global holds when other entry points have run."""

    value: Value
    fields: dict[str, Value]


MemberLookup = Callable[[str, str, Type, Unit], MemberValue | None]


class Context:
    def __init__(self, relevance: Relevance, entry: Function, lookup_member: MemberLookup | None) -> None:
        self.relevance = relevance
        self.symbols = relevance.symbols
        self.entry = entry
        self.lookup_member = lookup_member
        self.state = State()
        self.frames: list[Frame] = []
        self.conditions: list[tuple[Value, Point]] = []  # the undecided ones around the present statement
        self.loops = 0  # those around it
        self.initial: dict[Location, Value] = {}  # what locations held before the run wrote them
        self.globals = Object(Kind.GLOBALS)
        self.events: list[NativeEvent] = []

    @property
    def unit(self) -> Unit:
        return self.frames[-1].function.unit

    def point(self, node: Node) -> Point:
        return tuple.__new__(Point, (self.frames[-1].function, node))  # thrice as fast as `Point`

    def calls(self) -> list[Point]:
        return [frame.call for frame in self.frames if frame.call]

    def variables(self, frame: Frame) -> Iterator[tuple[str, Variable]]:
        return (item for scope in reversed(frame.scopes) for item in scope.items())

    def peek(self, location: Location) -> Value:
        """What is known to be at a location, without giving it a value."""
        store = self.state.store
        return store[location] if location in store else self.initial.get(location)

    def load(self, location: Location, declared: Type = UNTYPED) -> Value:
        store = self.state.store
        if location in store:
            return store[location]
        if location not in self.initial:
            self.initial[location] = self._first_value(location, declared)
        return self.initial[location]

    def zero_streams(self, obj: Object, point: Point) -> None:
        """A struct that is filled with zeros holds the default stream."""
        for owner in self.symbols.lineage(obj.type.name, self.unit):
            for name, member in owner.fields.items():
                declared = self.symbols.resolve(member.type, owner.unit)
                if is_stream_type(declared.name) and not (
                    declared.pointer or declared.array or member.children
                ):
                    self.state.store[obj, name] = Object(Kind.DEFAULT_STREAM, made=point)

    def fresh(self, declared: Type, among: Object | None = None) -> Object:
        """A value of a type, of which nothing else is known. Streams with the same `among` are distinct."""
        declared = self.symbols.resolve(declared, self.unit)
        if is_stream_type(declared.name) and not (declared.pointer or declared.array):
            return Object(Kind.GIVEN_STREAM, declared, content=among)
        if declared.name in listed("types", "device-containers"):
            return Object(Kind.DEVICE_ITERATOR, declared)
        if declared.name in listed("types", "managed-containers") or "__managed__" in declared.text:
            return Object(Kind.MANAGED, declared)
        if declared.name == "Tensor" and self.symbols.uses_torch(self.unit):
            return Object(Kind.TENSOR, declared)
        return Object(Kind.SEARCH if "AlgoPerf" in declared.text else Kind.OPAQUE, declared)

    def _first_value(self, location: Location, declared: Type) -> Value:
        holder, name = location
        if holder.kind is Kind.SEARCH:
            return Object(Kind.SEARCH, made=holder.made)
        if name == ELEMENT:
            return self.fresh(element_type(holder.type))
        owner = ""
        if holder.kind is not Kind.GLOBALS:
            found = self.symbols.field(holder.type.name, name, self.unit)
            if not found or (holder.made and not holder.kept):
                return self.fresh(found[1].type if found else declared)
            owner, declared = found[0].name, found[1].type
        declared = self.symbols.resolve(declared, self.unit)
        element = element_type(declared)
        if (declared.array or declared.name == "vector") and pattern("types", "kept").fullmatch(element.name):
            container = self.fresh(declared)
            self.initial[container, ELEMENT] = self._member_value(holder, owner, name, element)
            return container
        return self._member_value(holder, owner, name, declared)

    def _member_value(self, holder: Object, owner: str, name: str, declared: Type) -> Value:
        remembered = self.lookup_member(owner, name, declared, self.unit) if self.lookup_member else None
        # An object that is not known to outlive a call may have been made during this one.
        lasting = holder.kept or holder is self.globals
        lasting |= holder is self.frames[0].this and bool(self.symbols.bound_names(self.entry))
        if remembered is None or (is_kind(remembered.value, Kind.CACHED_STREAM) and not lasting):
            return self.fresh(declared, among=holder if owner else None)
        for obj in objects(remembered.value):
            self.initial.update({(obj, key): value for key, value in remembered.fields.items()})
        return remembered.value


def element_type(container: Type) -> Type:
    if container.name in ("vector", "array"):
        return named_type(container.text.partition("<")[2].rpartition(">")[0])
    return container._replace(pointer=False, array=False)


def sites(points: Iterable[Point]) -> tuple[Site, ...]:
    return tuple(point.site() for point in points)
