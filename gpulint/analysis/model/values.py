"""The abstract values that the interpreter computes with."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.bindings import Bindings, bindings_in
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device
from gpulint.analysis.model.store import Cells
from gpulint.source.python import nodes
from gpulint.source.text import Span

SOME = -1  # a rank of at least one
F = TypeVar("F", bound="Fact")
V = TypeVar("V", bound="Value")


class Fact:
    """Something that a tracker knows: a note on a value, or the content of one of its own cells."""

    __slots__ = ()

    def joined(self: F, other: F | None) -> F | None:
        """What holds where two paths meet. `other` is `None` if the other path has no such fact."""
        return self

    def outline(self) -> object:
        """As much of it as can make a loop's next pass, or a repeated call, show something new; or `None`."""
        return self if hasattr(self, "__dataclass_fields__") else type(self)


@dataclass(slots=True, eq=False, repr=False)
class Value:
    """The base of all values. As `UNKNOWN`, one about which nothing is known."""

    notes: tuple[Fact, ...] = field(default=(), kw_only=True)

    def note(self, kind: type[F]) -> F | None:
        for fact in self.notes:
            if isinstance(fact, kind):
                return fact
        return None

    def outlines(self) -> dict[type, object]:
        return {type(fact): outline for fact in self.notes if (outline := fact.outline()) is not None}

    def __copy__(self: V) -> V:
        """Several times as fast as what `copy` does by itself."""
        result = object.__new__(type(self))
        for name in self.__dataclass_fields__:
            setattr(result, name, getattr(self, name))
        return result


@dataclass(slots=True, eq=False, repr=False)
class Opaque(Value):
    """A value of unknown type. If it is a tensor, or holds some, they are on `device`."""

    device: Device = UNKNOWN_DEVICE
    likely_tensor: bool = False  # a module's input or output: a tensor, if it is used in arithmetic with one
    likely_number: bool = False  # computed by arithmetic in which nothing looked like a tensor
    members: Cells = field(
        default_factory=dict
    )  # attributes and items, so that each is the same value every time
    owner: tuple[Value, str] | None = None  # of which it is an attribute, and its name there
    tensor: Tensor | None = None  # itself, once it has been shown to be a tensor
    is_guess: bool = False  # the result of a call that was not followed
    has_dtype: bool = False  # or was moved: it is a tensor or a module, and modules are not computed with


UNKNOWN = Value()


@dataclass(slots=True, eq=False, repr=False)
class Constant(Value):
    value: nodes.Literal
    omitted_by: Call | None = None  # the call that left a parameter at this default


NONE, TRUE, FALSE = Constant(None), Constant(True), Constant(False)


@dataclass(slots=True, eq=False, repr=False)
class Scalar(Value):
    """Not a tensor: a number or string whose value is unknown, or any other plain object."""

    kind: str = "number"  # or "text", or "object"
    pattern: str = ""  # of text, with `{}` for each unknown part


@dataclass(slots=True, eq=False, repr=False)
class Storage:
    """The memory that a tensor and its views share."""

    made_at: Span
    born: int  # the interpreter's step count then


@dataclass(slots=True, eq=False, repr=False)
class Tensor(Value):
    device: Device
    storage: Storage
    rank: int | None = None  # may be `SOME`
    dtype: str | None = None  # such as "float32"
    registered: bool = False  # a parameter or buffer, which `Module.to` moves
    optional: bool = False  # on some path the value is something else, such as `None`
    guessed: bool = False  # only its use suggests a tensor; it might be a module

    @property
    def has_dimensions(self) -> bool:
        return self.rank is not None and self.rank != 0


@dataclass(slots=True, eq=False, repr=False)
class DeviceValue(Value):
    """A `torch.device`; or its `type`, or a string that names it."""

    device: Device


@dataclass(slots=True, eq=False, repr=False)
class DType(Value):
    name: str | None
    of_accelerated: bool = False  # it was read from a tensor that may be on a GPU
    read_from: Opaque | Tensor | None = None  # when the type or the device of that is unknown


@dataclass(slots=True, eq=False, repr=False)
class External(Value):
    """Something from outside the project, known by how it was reached: "torch.cuda.Stream().synchronize"."""

    name: str
    owner: Value | None = None  # of which it is an attribute
    made_by: Call | None = None  # when it is the result of a call
    attributes: Cells = field(default_factory=dict)  # those that the project has assigned


@dataclass(slots=True, eq=False, repr=False)
class Items(Value):
    """The content of a sequence: its members in order when `exact`, else samples of them."""

    members: tuple[Value, ...]
    exact: bool


@dataclass(slots=True, eq=False, repr=False)
class Sequence(Value):
    kind: str  # "tuple", "list", "set", "size" or "iterator"
    cells: Cells
    born: int = 0

    @property
    def items(self) -> Items:
        items: Items = self.cells["items"]
        return items

    @property
    def is_filled(self) -> bool:
        """Whether a filter is known to have let something through, and nothing has changed it since."""
        return self.cells.get("filled") is self.cells["items"]


OTHER_KEYS = object()


@frozen
class DTypeKey:
    name: str


@dataclass(slots=True, eq=False, repr=False)
class Mapping(Value):
    cells: Cells  # by constant or `DTypeKey`; `OTHER_KEYS` stands for all keys that are not known


def key_value(key: Any) -> Value:
    """The value that one of a mapping's known keys stands for."""
    return DType(key.name) if isinstance(key, DTypeKey) else Constant(key)


@dataclass(slots=True, eq=False, repr=False)
class Slice(Value):
    bounds: tuple[Value, Value, Value]


ELLIPSIS = Scalar("object", "...")
POSITIVE = Scalar()  # the length of what is not empty


class Scope:
    """The variables of one call, one comprehension, or the checked file's top level."""

    __slots__ = ("cells", "declared", "parent", "path")

    def __init__(self, path: str, parent: Scope | None) -> None:
        self.path = path
        self.parent = parent
        self.cells: Cells = {}
        self.declared: frozenset[str] = frozenset()  # as `global` or `nonlocal`


class LazyScope(Scope):
    """A class's body or a module's top level, where a name is worked out when it is first read."""

    __slots__ = ("bindings", "body", "owner")

    def __init__(
        self, path: str, parent: Scope | None, body: list[nodes.Statement], bindings: Bindings | None = None
    ) -> None:
        super().__init__(path, parent)
        self.body = body
        self.owner: Class | None = None
        self.bindings = bindings_in(body) if bindings is None else bindings


@dataclass(slots=True, eq=False, repr=False)
class Imported(Value):
    """Stands in a variable for an import until the name is read, so that unused imports cost nothing."""

    statement: nodes.Import
    path: str
    value: Value | None = None


@dataclass(slots=True, eq=False, repr=False)
class Function(Value):
    node: nodes.Function
    scope: Scope
    owner: Class | None = None
    decorators: tuple[str, ...] | None = None  # filled in by `decorators.decorators_of`
    wrapper: Value | None = None  # and by `decorators.call_wrapper`
    contexts: tuple[nodes.Expression, ...] = ()  # the project's decorators that are context managers


UNFOLLOWED_DECORATOR = "<decorator>"  # the name of the call in which a function escapes to its wrapper


@dataclass(slots=True, eq=False, repr=False)
class Class(Value):
    node: nodes.Class
    scope: LazyScope  # of its body
    lineage: tuple[Class | External, ...] | None = None  # filled in by `classes.lineage_of`
    groups: dict[str, bool] = field(default_factory=dict)  # and by `classes.derives_from`


MODULE_DEVICE, MODULE_CHILDREN = "<device>", "<children>"  # keys among a module's attributes


@dataclass(slots=True, eq=False, repr=False)
class Instance(Value):
    """An object of a project's class, or a layer of `torch.nn`."""

    of: Class | None
    layer: str  # the class from `torch.nn` that it is or derives from, or ""
    is_module: bool
    made_by: Call
    attributes: Cells = field(default_factory=dict)
    unknown: Cells = field(default_factory=dict)  # what was handed out for attributes that nothing has set
    assigned_at: dict[str, Span] = field(default_factory=dict)
    unbuilt: Device | None = None  # while its constructor is put off: the device that it would start on


@dataclass(slots=True, eq=False, repr=False)
class Super(Value):
    instance: Value
    after: Class


@dataclass(slots=True, eq=False, repr=False)
class Method(Value):
    """A method that is not project code: of a tensor, a container, a layer, or an unknown value."""

    receiver: Value
    name: str


@dataclass(slots=True, eq=False, repr=False)
class Partial(Value):
    """A bound method, or a `functools.partial`."""

    callee: Value
    arguments: tuple[Value, ...]
    keywords: dict[str, Value] = field(default_factory=dict)
    open_keywords: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Package(Value):
    """A module of the project; `file` is empty for a folder without `__init__.py`."""

    name: str
    file: str
    folder: str  # empty unless it can have submodules


@dataclass(slots=True, eq=False, repr=False)
class Pending(Value):
    """A call of a generator. It runs when it is iterated, or when `with` enters its `contextmanager`."""

    function: Function
    call: Call


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """A call, or an operator. For a tensor's method, the tensor is the first argument."""

    span: Span
    arguments: list[Value]
    keywords: dict[str, Value] = field(default_factory=dict)
    node: nodes.Node | None = None
    name: str = (
        ""  # canonical: "torch.zeros", "torch.Tensor.add", "builtins.len"; or ".wait" on any other value
    )
    receiver: Value | None = None  # of a method
    spread: Sequence | None = None  # what comes after `arguments`, from a `*` of unknown length on
    open_keywords: bool = False  # a `**` adds keywords that are not known
    mapping: Opaque | None = None  # what a `**` was applied to, if that is of unknown type

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]

    def get(self, position: int | None, keyword: str = "") -> Value | None:
        """An argument that may be given by position or by keyword."""
        if position is not None and position < len(self.arguments):
            return self.arguments[position]
        return self.keywords.get(keyword)

    def values(self) -> list[Value]:
        if self.spread:
            return [*self.arguments, *self.keywords.values(), self.spread]
        return [*self.arguments, *self.keywords.values()]

    def leaves(self) -> list[Value]:
        """The arguments, with what they contain in the place of containers."""
        return leaves_of(self.values())


def sequence(kind: str, members: Any, exact: bool = True, born: int = 0) -> Sequence:
    return Sequence(kind, {"items": Items(tuple(members), exact)}, born)


def literal(value: Value | None) -> nodes.Literal:
    """The Python value of a constant, else `None`."""
    return value.value if isinstance(value, Constant) else None


def is_none(value: Value | None) -> bool:
    """Whether an argument is absent or `None`."""
    return value is None or (isinstance(value, Constant) and value.value is None)


def other_notes(value: Value, kind: type[Fact]) -> tuple[Fact, ...]:
    for at, fact in enumerate(notes := value.notes):
        if type(fact) is kind:
            return notes[:at] + tuple(one for one in notes[at + 1 :] if type(one) is not kind)
    return notes


def noted(value: Value, fact: Fact) -> Value:
    """A copy of `value` that carries `fact`, in place of any other of its class."""
    result = Opaque() if value is UNKNOWN else copy(value)
    result.notes = (*other_notes(value, type(fact)), fact)
    if isinstance(result, Opaque):
        result.tensor = None
    return result


def leaves(value: Value, depth: int = 3) -> list[Value]:
    """The values inside nested containers, or the value itself."""
    if type(value) is Sequence:
        return leaves_of(value.cells["items"].members, depth)
    return leaves_of(value.cells.values(), depth) if type(value) is Mapping else [value]


def leaves_of(values: Iterable[Value], depth: int = 4) -> list[Value]:
    found: list[Value] = []
    for value in values if depth else ():
        if type(value) is Sequence or type(value) is Mapping:
            found += leaves(value, depth - 1)
        else:
            found.append(value)
    return found


def mapped(value: Value, change: Callable[[Value], Value], depth: int = 3) -> Value:
    """A copy of nested containers, with `change` applied to each value inside them."""
    if isinstance(value, Sequence) and depth:
        members = tuple(mapped(member, change, depth - 1) for member in value.items.members)
        return replace(value, cells=value.cells | {"items": Items(members, value.items.exact)})
    if isinstance(value, Mapping) and depth:
        return replace(
            value, cells={key: mapped(member, change, depth - 1) for key, member in value.cells.items()}
        )
    return change(value)


def accelerator_among(values: list[Value]) -> Device:
    """The device with the best evidence of being a GPU, among values and their contents."""
    best = UNKNOWN_DEVICE
    for leaf in leaves_of(values):
        if isinstance(leaf, (Tensor, Opaque)) and leaf.device.strength > best.strength:
            best = leaf.device
    return best


def children(module: Instance) -> Sequence | Mapping | None:
    """The members of a `Sequential`, a `ModuleList` or one of their relatives."""
    members: Sequence | Mapping | None = module.attributes.get(MODULE_CHILDREN)
    return members
