"""What the interpreter knows of a value. `None` is a value of which it knows nothing."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, TypeAlias

from gpulint.analysis.native.events import Site
from gpulint.source.native.nodes import UNTYPED, Node, Type
from gpulint.source.native.unit import Function

ELEMENT = "*"  # the one field that stands for all of an array, or for what a pointer points to
_MAX_ALTERNATIVES = 6


class Point(NamedTuple):
    """A program point."""

    function: Function
    node: Node

    def site(self) -> Site:
        """A call is placed at its callee, and a launch at its kernel and configuration."""
        node, locate = self.node, self.function.unit.expanded.locate
        if node.kind == "launch":
            written, use = locate(node.start, node.children[1].end)
            configuration = locate(node.children[1].start, node.children[1].start + 1)
            if not written.contains(configuration[0]):
                written, use = locate(node.children[1].start, node.children[1].end)
        else:
            written, use = locate(node.start, node.children[0].end if node.kind == "call" else node.end)
        return Site(written, use, self.function.named_at, self.function.name)

    def text(self) -> str:
        return self.function.unit.expanded.text[self.node.start : self.node.end]


class Kind(Enum):
    OPAQUE = "opaque"
    VARIABLE = "variable"  # holds one local variable
    GLOBALS = "globals"
    TENSOR = "tensor"
    HOST = "host"
    PINNED = "pinned"
    MANAGED = "managed"
    DEVICE = "device"
    DEVICE_ITERATOR = "device iterator"  # tells Thrust to run on the GPU
    CURRENT_STREAM = "current"
    DEFAULT_STREAM = "default"
    GIVEN_STREAM = "given"  # by a caller or a framework
    PRIVATE_STREAM = "private"
    BLOCKING_STREAM = "blocking"  # private, but in step with the default stream
    CACHED_STREAM = "cached"  # what was current when it was saved
    POLICY = "policy"
    HANDLE = "handle"  # or descriptor
    SEARCH = "search"  # from a cuDNN algorithm search
    STATUS = "status"
    COUNT = "count"
    GUARD = "guard"
    CUTLASS = "cutlass"  # a device-level operator
    CURRENT_DEVICE = "current device"


@dataclass(eq=False, slots=True)
class Object:
    """An object, block of memory, stream or handle. A pointer to it is the same `Object`."""

    kind: Kind = Kind.OPAQUE
    type: Type = UNTYPED
    made: Point | None = None  # None: it comes from outside
    kept: bool = False  # made by an earlier call, and held in a member or global
    unguarded: bool = False  # tied to the current device before any was selected
    several: bool = False  # stands for any element of an array
    content: Value = None  # a policy's stream, an iterator's memory, or what a given stream came with


Location: TypeAlias = tuple[Object, str]


@dataclass(frozen=True, slots=True)
class Address:
    location: Location
    partial: bool = False  # somewhere inside an array
    index: int | None = None  # where, if that is known


@dataclass(slots=True)
class Variable:
    location: Location
    type: Type
    parameter: bool = False
    index: int | None = None  # which element of its array, if that is known


@dataclass(eq=False, slots=True)
class Closure:
    node: Node
    function: Function
    scopes: list[dict[str, Variable]]
    this: Object | None


@dataclass(eq=False, slots=True)
class Setting:
    """The math type of a descriptor or handle, and the call that gave it."""

    level: str  # unset, initial, tf32, search or float32
    point: Point
    name: str = ""
    chosen: bool = False  # TF32 is plainly wanted
    served: bool = False  # the function that set it has computed with it


@dataclass(frozen=True, slots=True)
class OneOf:
    options: tuple[Value, ...]


# A `str` is a name that the project does not define as a variable: an enumerator or a function.
Value: TypeAlias = Object | Address | Closure | Setting | OneOf | int | str | None


def options(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, OneOf) else (value,)


def join(values: Iterable[Value]) -> Value:
    distinct: dict[Value, None] = {}
    for value in values:
        if isinstance(value, OneOf):
            distinct.update(dict.fromkeys(value.options))
        else:
            distinct[value] = None
    if len(distinct) == 1:
        return distinct.popitem()[0]
    return OneOf(tuple(distinct)) if 0 < len(distinct) <= _MAX_ALTERNATIVES else None


def objects(value: Value) -> list[Object]:
    if isinstance(value, OneOf):
        return [option for option in value.options if isinstance(option, Object)]
    return [value] if isinstance(value, Object) else []


def is_kind(value: Value, *kinds: Kind) -> bool:
    """Whether any of the objects that a value may be is of one of the kinds."""
    if isinstance(value, Object):
        return value.kind in kinds
    return isinstance(value, OneOf) and any(obj.kind in kinds for obj in objects(value))


def memory_of(value: Value) -> list[tuple[Object, bool]]:
    """The blocks that a pointer may point into, each with whether it points to only a part."""
    found = []
    for option in options(value):
        if isinstance(option, Object):
            found += memory_of(option.content) if option.kind is Kind.DEVICE_ITERATOR else []
            found.append((option, option.several))
        elif isinstance(option, Address) and option.location[1] == ELEMENT:
            found.append((option.location[0], option.partial or option.location[0].several))
    return found


def index_of(pointer: Value, step: Value = 0) -> int | None:
    """The element of its block that lies `step` past a pointer."""
    start = pointer.index if isinstance(pointer, Address) else 0 if isinstance(pointer, Object) else None
    return start + step if start is not None and isinstance(step, int) else None


def truth(value: Value) -> bool | None:
    if isinstance(value, int):
        return bool(value)
    real = isinstance(value, Object) and value.made and not value.kept
    return True if real and is_kind(value, Kind.HANDLE, Kind.MANAGED, Kind.PINNED, Kind.DEVICE) else None
