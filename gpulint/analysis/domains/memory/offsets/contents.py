"""What is known of the values in a vector of integers, and how operations change that."""

from __future__ import annotations

from itertools import pairwise

from gpulint.analysis.domains.memory.offsets.events import Flaw
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import SymbolKind
from gpulint.analysis.model.values import (
    Call,
    Constant,
    Fact,
    Opaque,
    Scalar,
    Sequence,
    Slice,
    Tensor,
    Value,
    is_none,
    literal,
)
from gpulint.source.text import Span

_KEEPING = "clone contiguous detach flatten view reshape squeeze unsqueeze ravel"


@frozen
class Contents(Fact):
    flaw: Flaw | None  # `None`: sums that start at zero
    span: Span
    is_zero: bool = False  # every value
    summed: Value | None = None  # the lengths, when it is their running sum

    def joined(self, other: Contents | None) -> Contents | None:
        return self if other and (self.flaw or not other.flaw) else other


@frozen
class NotInt32(Fact):
    """PyTorch's default for integers, int64, came in at `span`."""

    span: Span


def contents_of(value: Value | None) -> Contents | None:
    return value.note(Contents) if value else None


def flaw_of(value: Value | None) -> Flaw | None:
    contents = contents_of(value)
    return contents.flaw if contents else None


def created(name: str, call: Call) -> Contents | None:
    if any(word in name for word in ("ones", "zeros", "full")):
        return Contents(Flaw.CONSTANT, call.span, "zeros" in name)
    if name == "arange" and len(call.arguments) > 1 and (start := literal(call.arguments[0])):
        return Contents(Flaw.NO_ZERO, call.span) if isinstance(start, int) else None
    data = call.get(1 if name == "new_tensor" else 0, "data")
    if data and (name in ("tensor", "as_tensor", "new_tensor", "from_numpy") or name.endswith("Tensor")):
        return of_data(data, call.span)
    return None


def of_data(data: Value, span: Span) -> Contents | None:
    """Of a list or an array."""
    if not isinstance(data, Sequence):
        return contents_of(data)
    members = data.items.members
    numbers = [number for member in members if isinstance(number := literal(member), int)]
    if len(numbers) > 1 and len(numbers) == len(members) and data.items.exact:
        if len(set(numbers)) == 1:
            return Contents(Flaw.CONSTANT, span, numbers[0] == 0)
        if any(after < before for before, after in pairwise(numbers)):
            return Contents(Flaw.LENGTHS, span)
        return Contents(Flaw.NO_ZERO, span) if numbers[0] else None
    rest = members[1:] if members and literal(members[0]) == 0 else members
    flaws = {flaw_of(member) for member in rest}
    if flaws == {Flaw.LENGTHS} and (rest is members or not data.items.exact or len(rest) > 1):
        return Contents(Flaw.LENGTHS, span, is_zero=rest is not members)
    return contents_of(rest[0]) if flaws == {Flaw.NO_ZERO} and rest is members else None


def computed(name: str, call: Call, inputs: list[Tensor]) -> Contents | None:
    first = contents_of(inputs[0]) if inputs else None
    if name in _KEEPING.split():
        return first
    if name == "cumsum":
        return _summed(call, inputs[0]) if inputs else None
    if name in ("diff", "bincount") or (name in ("sum", "prod", "count_nonzero") and call.get(1, "dim")):
        return Contents(Flaw.LENGTHS, call.span)
    if name == "pad":
        return _padded(first, call)
    if name in ("cat", "concat", "concatenate", "hstack"):
        return _joined(call.get(0, "tensors"))
    if (
        name in ("repeat", "expand", "repeat_interleave")
        and first
        and first.flaw in (Flaw.CONSTANT, Flaw.LENGTHS)
    ):
        return first
    if name in ("mul", "add", "sub", "floor_divide") and len(call.arguments) == 2:
        return _arithmetic(name, call, inputs)
    return None


def _summed(call: Call, lengths: Tensor) -> Contents | None:
    contents, symbol = contents_of(lengths), lengths.device.symbol
    if contents and contents.flaw in (Flaw.LENGTHS, Flaw.CONSTANT):
        if contents.is_zero:  # of lengths: a zero has been put in front
            return contents if contents.flaw is Flaw.CONSTANT else Contents(None, call.span)
        return Contents(Flaw.NO_ZERO, call.span, summed=lengths)
    is_argument = (
        not lengths.storage.born and symbol and symbol.kind is not SymbolKind.MODULE and symbol.function
    )
    is_listed = contents and contents.flaw is Flaw.NO_ZERO
    return Contents(Flaw.NO_ZERO, call.span, summed=lengths) if is_argument or is_listed else None


def _padded(contents: Contents | None, call: Call) -> Contents | None:
    widths = call.get(1, "pad")
    if contents is None or not isinstance(widths, Sequence) or len(widths.items.members) != 2:
        return None
    if literal(widths.items.members[0]) == 0:
        return contents if contents.flaw is Flaw.NO_ZERO else None
    return _after_zero(contents)


def _joined(parts: Value | None) -> Contents | None:
    if not isinstance(parts, Sequence) or not parts.items.exact or len(parts.items.members) != 2:
        return None
    first, second = map(contents_of, parts.items.members)
    return _after_zero(second) if first and second and first.is_zero and first.flaw is Flaw.CONSTANT else None


def _after_zero(contents: Contents) -> Contents | None:
    if contents.flaw is Flaw.NO_ZERO:
        return Contents(None, contents.span)
    if contents.flaw in (Flaw.LENGTHS, Flaw.CONSTANT):
        is_lengths = contents.flaw is Flaw.LENGTHS
        return Contents(Flaw.LENGTHS, contents.span, is_zero=True) if is_lengths else None
    return contents if contents.flaw is Flaw.NO_TOTAL else None


def _arithmetic(name: str, call: Call, inputs: list[Tensor]) -> Contents | None:
    left, right = call.arguments
    first = contents_of(inputs[0]) if inputs else None
    if first is None:
        return None
    if name == "sub" and isinstance(right, Tensor) and isinstance(first.summed, Tensor):
        return Contents(Flaw.NO_TOTAL, call.span) if first.summed.storage is right.storage else None
    other = right if left is inputs[0] else left
    is_number = isinstance(other, Constant | Scalar) or (
        isinstance(other, Opaque) and len(inputs) == 1 and name == "mul"
    )
    if not is_number:
        return None
    if first.flaw is Flaw.CONSTANT:
        return Contents(first.flaw, first.span, first.is_zero and name == "mul")
    return first if name == "mul" else None


def sliced(contents: Contents | None, index: Value, span: Span) -> Contents | None:
    if contents is None or not isinstance(index, Slice):
        return None
    lower, upper, step = index.bounds
    if contents.flaw is Flaw.CONSTANT:
        return contents
    if is_none(lower) and is_none(step) and literal(upper) == -1 and contents.flaw in (None, Flaw.NO_ZERO):
        return Contents(Flaw.NO_TOTAL, span)
    if literal(lower) == 1 and is_none(upper) and is_none(step) and contents.flaw is None:
        return Contents(Flaw.NO_ZERO, span)
    return None
