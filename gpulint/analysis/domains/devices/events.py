"""What the device trackers report."""

from __future__ import annotations

from enum import Enum, IntEnum

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import Device, Origin, OriginKind
from gpulint.grades import PROVED, Grade
from gpulint.source.text import Span


class Outcome(IntEnum):
    """What becomes of a host tensor, the worst last."""

    LEAVES = 1  # a module's `forward` hands it on
    COPIED = 2  # implicitly, by indexing or assignment
    MOVED = 3
    RAISES = 4


@frozen
class Misplaced:
    """The worst use of a host tensor among code that works on a GPU."""

    outcome: Outcome
    host: Device
    other: Device  # of what it meets, or where it is moved
    use: Span
    operation: str
    via: tuple[Span, ...]  # the calls that lead to the use
    operand: Span | None = None  # the expression that holds it there, if that is known
    destination: Span | None = None  # the device argument of a `to` that has no other
    other_spelling: str = ""  # an expression for the other device, valid at the use
    grade: Grade = PROVED

    @property
    def origin(self) -> Origin:
        return self.host.origins[0]

    @property
    def unmoved_model(self) -> Span | None:
        """The call that built the module around a host layer."""
        return (
            self.origin.built_by if self.origin.made is OriginKind.LAYER and not self.host.stored_as else None
        )

    @property
    def fills_host(self) -> bool:
        """Whether the host tensor is the one assigned into."""
        is_target = self.operand is not None and self.operand.start == self.use.start
        return is_target and self.operation.endswith("__setitem__")

    @property
    def is_copied_operand(self) -> bool:
        """Whether the host tensor is an index or a value that is copied for this use, and is not state."""
        return self.outcome is Outcome.COPIED and not self.fills_host and not self.host.stored_as

    def lies_outside(self, path: str) -> bool:
        """Whether the tensor is both made and used in other files."""
        return path not in (self.origin.span.path, self.use.path)


@frozen
class BareFactory:
    """A factory that was given no device, and has no tensor to take one from."""

    span: Span
    maker: str


@frozen
class DiscardedMove:
    span: Span
    receiver: Span
    method: str
    assignable: bool  # the receiver is a variable or attribute that the result can be assigned to
    grade: Grade = PROVED


@frozen
class HostRead:
    """A tensor on a GPU reaches something that only works on the host."""

    span: Span
    reader: str
    device: Device
    operand: Span | None
    via: tuple[Span, ...]
    grade: Grade = PROVED
    cause: str = ""  # the same for reads that stand or fall together


class Waste(Enum):
    ELEMENTS = "elements"  # one element of the same tensor on each pass
    COLLECTED = "collected"  # added to a total or a list that the loop does not look at
    PARAMETERS = "parameters"  # one number for each of a model's parameters
    RARELY_USED = "rarely used"  # on each pass, for use on one in many


@frozen
class LoopRead:
    """A loop waits for the GPU more often than it needs to."""

    waste: Waste
    span: Span
    loop: Span
    reader: str
    via: tuple[Span, ...]
    condition: Span | None = None  # under which the value is used
    grade: Grade = PROVED
    others: tuple[Span, ...] = ()  # further reads in the loop, which would keep it waiting
