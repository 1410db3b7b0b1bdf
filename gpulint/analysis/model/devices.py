"""Where a tensor is, and the evidence for it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum

from gpulint.analysis.frozen import frozen
from gpulint.source.python import nodes
from gpulint.source.text import Span

Guard = tuple[str, bool]  # the text of a condition, and its outcome
MOST_ORIGINS = 4
MOST_GUARDS = 3  # a path that needs more conditions than these may well not exist


class DeviceKind(Enum):
    UNKNOWN = "unknown"
    HOST = "host"
    SYMBOLIC = "symbolic"  # wherever a module or an argument is, which may well be a GPU
    GPU = "gpu"


# In Python 3.11, reading a member from its enumeration is as slow as a call.
_HOST, _SYMBOLIC, _GPU = DeviceKind.HOST, DeviceKind.SYMBOLIC, DeviceKind.GPU


class SymbolKind(IntEnum):
    """What a device follows, from the weakest evidence of a GPU to the strongest."""

    ARGUMENT = 1  # of any function
    CHOSEN = 2  # a device that the code reads from a value, or is handed
    INPUT = 3  # of a module's `forward`
    MODULE = 4


@dataclass(eq=False)
class DeviceSymbol:
    """The parameter, module or value that a device follows."""

    kind: SymbolKind
    name: str
    span: Span
    function: nodes.Function | None = None  # whose parameter it is
    is_kept: bool = False  # it is what a plain object was built from


class OriginKind(Enum):
    SIZES = "sizes"  # by a factory, from numbers alone
    DATA = "data"  # from a list, an array or a file
    BATCH = "batch"  # by a dataset or its loader
    LAYER = "layer"  # as the state of a module
    SEEDED = "seeded"  # drawn from a given generator, to get the same numbers on any device
    ON_PURPOSE = "on purpose"  # with `.cpu()`, `device="cpu"` or `pin_memory=True`


@frozen
class Origin:
    """The call that put a tensor on the host."""

    span: Span
    maker: str  # such as "torch.arange"
    made: OriginKind
    random: bool = False
    is_empty: bool = False  # it has no elements, and so is often a placeholder
    mirrors: bool = False  # it takes the dtype of a tensor that may be on a GPU, but not its device
    literal: bool = False  # its data is written out in the call
    repeated_by: Span | None = None  # the innermost loop around it; or itself, in a module's `forward`
    in_setup: bool = False  # in a constructor, a cached function or a module's top level
    suggestion: str = ""  # an expression, valid there, for the device that the code around it uses
    insertion: int | None = None  # the offset at which `, device=…` can be added
    via: tuple[Span, ...] = ()
    built_by: Span | None = None  # the outermost constructor call that it was made under
    for_data: frozenset[str] = frozenset()  # the tests that lead to it, if all are about the data
    is_parameter: bool = False  # it was wrapped in one, to be moved by whatever holds it
    omitted_device: bool = False  # `span` is a call of a helper that takes a device, and was given none


@frozen
class Device:
    where: DeviceKind
    symbol: DeviceSymbol | None = None  # when it follows
    chosen_at: Span | None = None  # when it is a GPU
    origins: tuple[Origin, ...] = ()  # when it is the host
    guards: frozenset[Guard] | None = None  # when it is the host on some paths only: what holds on those
    stored_as: Span | None = None  # the assignment that keeps it on a module, out of reach of `Module.to`
    moved_from: tuple[Origin, ...] = ()  # when it is where host tensors were moved
    fetched: bool = False  # when it is the host, to which a tensor was moved

    # These follow from the rest, and are read at every step.
    is_host: bool = field(init=False, compare=False)
    is_accelerator: bool = field(init=False, compare=False)
    strength: int = field(init=False, compare=False)  # of the evidence for a GPU; 0 when there is none

    def __post_init__(self) -> None:
        where, symbol = self.where, self.symbol
        strength = SymbolKind.MODULE + 1 if where is _GPU else symbol.kind if symbol else 0
        vars(self).update(
            is_host=where is _HOST, is_accelerator=where in (_SYMBOLIC, _GPU), strength=strength
        )

    @property
    def is_open(self) -> bool:
        """Whether so little is known that a read of `.device` is better evidence."""
        return self.where is DeviceKind.UNKNOWN or (self.symbol is not None and self.symbol.is_kept)

    @property
    def is_given(self) -> bool:
        """Whether the code put the value there itself, as with `x.to(device)`."""
        symbol = self.symbol
        return self.where is _GPU or (
            symbol is not None and symbol.kind is SymbolKind.CHOSEN and not symbol.name
        )


UNKNOWN_DEVICE = Device(DeviceKind.UNKNOWN)


def on_host(*origins: Origin) -> Device:
    return Device(DeviceKind.HOST, origins=origins)


def on_gpu(span: Span) -> Device:
    return Device(DeviceKind.GPU, chosen_at=span)


def symbolic(kind: SymbolKind, name: str, span: Span, function: nodes.Function | None = None) -> Device:
    return Device(DeviceKind.SYMBOLIC, DeviceSymbol(kind, name, span, function))


def combined_hosts(first: Device, second: Device) -> Device:
    """The device of a tensor computed from two on the host."""
    if first is second:
        return first
    origins = tuple({origin.span: origin for origin in first.origins + second.origins}.values())[
        :MOST_ORIGINS
    ]
    guards = second.guards if first.guards is None else first.guards | (second.guards or frozenset())
    return Device(
        DeviceKind.HOST, origins=origins, guards=guards, stored_as=first.stored_as or second.stored_as
    )


def only_when(device: Device, guard: Guard | None) -> Device:
    """A host device as seen after a branch that was taken under `guard`."""
    guards = device.guards or frozenset()
    if guard is None:
        return replace(device, guards=guards)
    if (guard[0], not guard[1]) in guards or len(guards) >= MOST_GUARDS:
        return UNKNOWN_DEVICE
    subject, equals, _ = guard[0].partition(" == ")
    if (
        equals
        and not guard[1]
        and any(test.startswith(subject + equals) and not holds for test, holds in guards)
    ):
        return UNKNOWN_DEVICE  # a chain of `elif`s over one value usually has an arm for each that occurs
    return replace(device, guards=guards | {guard})


def join_devices(first: Device, second: Device, guard: Guard | None = None) -> Device:
    """`first` is from the path where `guard` holds, `second` from the one where it does not."""
    if first is second:
        return first
    if not first.is_host and not second.is_host:
        return first if first.strength >= second.strength else second
    if first.is_host and second.is_host:
        both = combined_hosts(first, second)
        certain = first.guards is None and second.guards is None
        return replace(
            both, guards=None if certain else (first.guards or frozenset()) & (second.guards or frozenset())
        )
    host, other = (first, second) if first.is_host else (second, first)
    if host.fetched and other.is_accelerator:
        return UNKNOWN_DEVICE  # "bring it back if it is a tensor", "offload it if asked to"
    # "The GPU if there is one" and "move it if need be" both end on the GPU.
    if (other.where is DeviceKind.GPU or other.moved_from) and not _is_for_odd_data(host, other, guard):
        return other
    host = only_when(host, guard if guard is None or host is first else (guard[0], not guard[1]))
    return host if host.is_host else other


def _is_for_odd_data(host: Device, other: Device, guard: Guard | None) -> bool:
    """Whether the data, as with an empty sample, and not the hardware, picks the host's path."""
    return bool(host.origins) and all(
        one.for_data and (guard is None or guard[0] in one.for_data) and one not in other.moved_from
        for one in host.origins
    )
