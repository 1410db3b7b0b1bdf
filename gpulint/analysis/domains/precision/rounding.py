"""Follows values that have been through TF32, to wherever they go."""

from __future__ import annotations

from collections.abc import Sequence as Many
from dataclasses import replace

from gpulint.analysis.domains.precision import table
from gpulint.analysis.domains.precision.events import Float32Op
from gpulint.analysis.domains.precision.magnitudes import Magnitude
from gpulint.analysis.domains.precision.work import Tf32Ops
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.notes import set_note, set_notes, without
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    ELLIPSIS,
    UNKNOWN,
    Call,
    Constant,
    External,
    Fact,
    Instance,
    Opaque,
    Scalar,
    Slice,
    Tensor,
    Value,
    accelerator_among,
    is_none,
    leaves,
    literal,
    noted,
)
from gpulint.analysis.torch import modules
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import Span

_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow"}
_DESCRIPTIONS = frozenset(
    {"shape", "size", "ndim", "dtype", "device", "requires_grad", "is_cuda", "numel", "dim"}
)
_KEEPING_DTYPES = (None, "float32", "float64")
_MOST_WORK = 64
_RNN_HELPERS = "torch.nn.utils.rnn."
_SETS_WEIGHTS = ".weight torch.nn.init.* .parameters .named_parameters .state_dict .load_state_dict .zeros"


@frozen
class Rounded(Fact):
    work: Float32Op  # the latest
    history: frozenset[Float32Op]
    signature: frozenset[str]  # two values with the same signature were rounded alike
    operands: tuple[Magnitude | None, ...] = ()  # of `work`
    of_squares: bool = False  # an operand of `work` was a square
    sources: tuple[Magnitude | None, ...] = ()  # `operands`, and those of the products just before it
    guarded_by: frozenset[Span | None] = frozenset()  # settings that kept later work out of TF32
    is_direct: bool = True  # only arranged, scaled or shifted since
    is_negated: bool = False
    is_normalised: bool = False
    is_difference: bool = False  # from a value that was not rounded alike
    is_squared: bool = False
    is_reduced: bool = False

    def joined(self, other: Rounded | None) -> Rounded:
        return other if other and not self.work.setting.on else self

    def outline(self) -> object:
        return self.work.setting.on, self.is_difference


@frozen
class UnknownRounding(Fact):
    """It came from code that was not followed, which may have rounded it too."""


@frozen
class OtherBackend(Fact):
    """A model that is compiled to another runtime's kernels."""


@frozen
class Zeroed(Fact):
    """Of a layer's weights."""


@frozen
class Square(Fact):
    """Squares, or sums of them."""


@frozen
class Part(Fact):
    """A piece of a tensor, or several put together: work on it has other shapes than work on the whole."""

    spelling: str

    def outline(self) -> object:
        return None


def differ(one: Value, other: Value) -> Rounded | None:
    """The rounding that keeps two values from agreeing closely, if there is one."""
    first, second = rounding_of(one), rounding_of(other)
    if any(leaf.note(UnknownRounding) for side in (one, other) for leaf in leaves(side)):
        return None
    if first and second and bool(first.work.setting.on) == bool(second.work.setting.on):
        is_shared = first.history <= second.history or second.history <= first.history
        return None if is_shared or first.signature == second.signature else first
    if second and (not first or second.work.setting.on):
        first, other = second, one
    if first is None or (first.is_normalised and _is_plain(other)) or _is_zero(other):
        return None
    return first


def _is_plain(value: Value) -> bool:
    magnitude = value.note(Magnitude)
    return isinstance(value, Constant) or bool(magnitude and magnitude.is_exact)


def _is_negative(value: Value) -> bool:
    constant = literal(value)
    return isinstance(constant, int | float) and constant < 0


def _is_zero(value: Value) -> bool:
    """What is tested to be zero is so by its structure: masked, or out of reach."""
    magnitude = value.note(Magnitude)
    return literal(value) == 0 or bool(magnitude and magnitude.top == 0)


def rounding_of(value: Value) -> Rounded | None:
    return next(filter(None, (leaf.note(Rounded) for leaf in leaves(value))), None)


def is_square(name: str, operands: Many[Value]) -> bool:
    if name == "pow" or name == "mul":
        return len(operands) == 2 and (
            literal(operands[1]) == 2 if name == "pow" else operands[0] is operands[1]
        )
    return name == "square"


class Rounding(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.losses: set[Span] = set()  # work whose difference from something else is minimised
        self._last_weight_owner: Instance | None = None  # the layer whose `weight` was read last

    def operated(self, operation: Operation) -> None:
        call, name = operation.call, table.short(operation.call.name)
        work = self.vm.tracker(Tf32Ops).of_operation(operation)
        if work and operation.layer and (Zeroed, id(operation.layer.unknown)) in self.cells:
            work = None
        operands: list[Value] = [*operation.inputs]
        if operation.kind == "create":
            operands = (
                leaves(call.arguments[0]) if name in table.group("arranging") and call.arguments else []
            )
        elif operation.kind == "index":
            rounded = operands[0].note(Rounded)
            # A mask may pick just the elements that `where` has passed through.
            is_picked = (
                rounded and rounded.is_normalised and any(one.dtype == "bool" for one in operation.inputs[1:])
            )
            operands = [] if is_picked else operands[:1]
        elif operation.kind == "compute" and name in table.group("arithmetic", "measuring"):
            operands = call.arguments
        elif operation.kind == "store" and operation.written and name == "__setitem__":
            operands = [operation.written, call.arguments[2]]
        result = operation.written or operation.result
        if name == "backward" and call.arguments:
            loss = rounding_of(call.arguments[0])
            self.remember(Rounded, loss and self._backward(loss, call))
            self.losses.update([loss.work.span] if loss and loss.is_difference else [])
        elif work or any(one.notes for one in operands) or name in _MAKERS_OF_NOTES:
            keeps = all(one.dtype in _KEEPING_DTYPES for one in leaves(result) if isinstance(one, Tensor))
            facts = self._notes(name, operands, work, call) if keeps or operation.kind == "index" else {}
            set_notes(result, (Rounded, UnknownRounding, Square, Part), tuple(filter(None, facts.values())))
            for state in leaves(result)[1:] if operation.kind == "layer" else ():  # of an RNN
                state.notes += tuple(filter(None, [facts.get(Rounded)]))

    def _backward(self, loss: Rounded, call: Call) -> Rounded:
        """It runs under the switches of its own time, which a guard around `forward` does not reach."""
        again = None if loss.work.setting.on else self.vm.tracker(Tf32Ops).of_backward(loss.work, call)
        return replace(loss, work=again) if again and again.setting.on else loss

    def _notes(
        self, name: str, operands: Many[Value], work: Float32Op | None, call: Call
    ) -> dict[type, Fact | None]:
        carried = {type(note): note for one in reversed(operands) for note in one.notes}.get
        keeps_squares = name in table.group("arranging", "arithmetic") or name in ("sum", "mean")
        is_cut = name in _CUTS or (name == "__getitem__" and any(map(_cuts, call.arguments[1:])))
        return {
            Rounded: self._rounded_by(work, operands)
            if work and work.setting.on is not None
            else _passed_on(name, operands),
            UnknownRounding: carried(UnknownRounding),
            Square: Square() if is_square(name, operands) else carried(Square) if keeps_squares else None,
            Part: Part(self.vm.spelling(call.node) if call.node else name) if is_cut else carried(Part),
        }

    def _rounded_by(self, work: Float32Op, operands: Many[Value]) -> Rounded | None:
        """Small whole numbers stay exact, but only under weights that the program has chosen itself."""
        rounded = _rounded_by(work, operands)
        if rounded and rounded.work is work and _may_be_exact(rounded.operands):
            is_chosen = not work.is_learned or self.vm.index.users(self.vm.facts.path, _SETS_WEIGHTS)
            return None if is_chosen else rounded
        return rounded

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator not in _OPERATORS:
            return result
        name = _OPERATORS[operator]
        if isinstance(result, Opaque) and result.device.is_accelerator and is_square(name, operands):
            result = noted(result, Square())
        if any(one.notes for one in operands):
            return self._with_notes(name, operands, result, Call(span, []))
        return result

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if name in ("weight", "bias") and isinstance(owner, Instance):
            self._last_weight_owner = owner if name == "weight" else None
        if name in _DESCRIPTIONS and owner.notes:
            return without(result, Rounded)
        if name == "grad" and isinstance(result, Tensor):
            loss = self.cells.get(Rounded) if result.device.is_accelerator else None
            set_note(result, Rounded, loss and _gradient(loss))
            set_note(result, Magnitude, None)
        return result

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if callee.notes and callee.note(OtherBackend):
            return Opaque(accelerator_among(call.values()), likely_tensor=True)
        return None

    def called(self, call: Call, result: Value) -> Value:
        name = table.short(call.name)
        if call.name == "torch.compile" and isinstance(backend := literal(call.keywords.get("backend")), str):
            is_own = backend in knowledge.names("precision", "independent", "own_backends")
            return result if is_own else noted(result, OtherBackend())
        if name in ("zeros", "zero", "constant", "fill", "parameters"):
            self._follow_zeroing(call)
        elif call.name in ("torch.save", "numpy.save") and any(map(rounding_of, call.arguments)):
            self.remember(UnknownRounding, UnknownRounding())
        elif call.name in ("torch.load", "numpy.load") and UnknownRounding in self.cells:
            return noted(result, UnknownRounding())  # it may be what the program has just saved
        if call.name == "torch.autograd.grad" and (loss := rounding_of(call.get(0, "outputs") or UNKNOWN)):
            return noted(result, _gradient(loss))
        if not (result is UNKNOWN or isinstance(result, Opaque | External | Scalar)) or call.name.startswith(
            knowledge.METHOD
        ):
            return result
        given = call.leaves()
        work = self.vm.tracker(Tf32Ops).of_call(call)
        if work and work.setting.on is not None:
            return noted(result, self._rounded_by(work, given) or UnknownRounding())
        if name.startswith("pack_") and call.name.startswith(_RNN_HELPERS):
            return noted(self._with_notes(name, given[:1], result, call), Part(name))
        is_method = call.receiver is not None and bool(call.receiver.notes)
        is_known = call.name.startswith(("numpy.", "builtins.", "math.", _RNN_HELPERS)) or (
            is_method and name != "__call__"
        )
        if name in _DESCRIPTIONS or (call.name.startswith("torch.") and call.name in knowledge.operations()):
            return without(result, Rounded) if name in _DESCRIPTIONS else result
        if is_known:
            operands = [call.receiver, *given] if is_method and call.receiver else given
            follows = name in table.group("arranging", "arithmetic", "measuring", "reducing")
            return self._with_notes(name, operands, result, call) if follows else without(result, Rounded)
        is_object = call.name.startswith((".", "torch.")) or "(" in call.name
        if not is_object or not given or call.name in knowledge.names("precision", "independent", "names"):
            return result
        may_round = accelerator_among([*given, result]).is_accelerator and name not in ("to", "cuda", "cpu")
        return noted(result, UnknownRounding()) if may_round else result

    def _follow_zeroing(self, call: Call) -> None:
        """A layer whose weights are zero, as adapters begin, rounds nothing."""
        if call.name == ".parameters":
            self._last_weight_owner = call.receiver if isinstance(call.receiver, Instance) else None
        elif (
            self._last_weight_owner
            and call.name.endswith("_")
            and ("zero" in call.name or literal(call.get(1, "val")) == 0)
        ):
            for layer in modules.family(self._last_weight_owner):
                self.remember((Zeroed, id(layer.unknown)), Zeroed())

    def _with_notes(self, name: str, operands: Many[Value], result: Value, call: Call) -> Value:
        if any(one.note(Rounded) or one.note(UnknownRounding) for one in operands):
            for fact in filter(None, self._notes(name, operands, None, call).values()):
                result = noted(result, fact)
        return result


_CUTS = frozenset({"cat", "pad", "split", "chunk", "unbind", "narrow", "select", "pad_sequence"})
_MAKERS_OF_NOTES = _CUTS | {"square", "pow", "mul", "__getitem__"}


def _cuts(index: Value) -> bool:
    parts = (part for one in leaves(index) for part in (one.bounds if isinstance(one, Slice) else (one,)))
    return not all(part is ELLIPSIS or is_none(part) for part in parts)


def _rounded_by(work: Float32Op, operands: Many[Value]) -> Rounded | None:
    magnitudes = tuple(one.note(Magnitude) for one in operands)
    earlier = _passed_on(work.name, operands)
    if earlier and earlier.work.setting.on and not work.setting.on:
        return replace(earlier, guarded_by=earlier.guarded_by | {work.setting.span})
    name = "product" if work.name in table.group("plain_products") else work.name.lower().replace("_", "")
    parts = {part.spelling for one in operands[:1] if not one.note(Rounded) and (part := one.note(Part))}
    history, signature = (earlier.history, earlier.signature) if earlier else (frozenset(), frozenset())
    history = history | {work} if len(history) < _MOST_WORK else history
    of_squares = any(one.note(Square) for one in operands)
    before = (rounded for one in operands if (rounded := one.note(Rounded)) and rounded.is_direct)
    further = (source for one in before if not one.work.is_learned for source in one.sources)
    sources = tuple(dict.fromkeys((*magnitudes, *further)))
    return Rounded(work, history, signature | parts | {name}, magnitudes, of_squares, sources)


def _gradient(loss: Rounded) -> Rounded:
    return Rounded(loss.work, loss.history, loss.signature, is_direct=False)


def _may_be_exact(magnitudes: tuple[Magnitude | None, ...]) -> bool:
    """A test that makes its input of small whole numbers may have made its filter of them too."""
    known = [one for one in magnitudes if one]
    is_input_known = bool(magnitudes) and magnitudes[0] is not None
    return is_input_known and all(
        one.is_exact and (len(known) == len(magnitudes) or not one.counts) for one in known
    )


def _passed_on(name: str, operands: Many[Value]) -> Rounded | None:
    found = [rounded for one in operands if (rounded := one.note(Rounded))]
    if not found:
        return None
    first = next((one for one in found if one.work.setting.on), found[0])
    if len(found) > 1:
        alike = [one for one in found if one.work.setting.on == first.work.setting.on]
        history = first.history.union(*(one.history for one in alike))
        first = replace(
            first, history=history, signature=first.signature.union(*(one.signature for one in alike))
        )
        if name == "add" and len({one.work.span for one in alike if one.is_direct}) > 1:
            first = replace(
                first, signature=first.signature | {"branches"}
            )  # merged weights round differently
    if name in table.group("arranging"):
        return first
    is_loss = name in table.group("differences", "squared_differences")
    if len(operands) >= 2 and (is_loss or name in ("sub", "subtract")):
        apart = not isinstance(operands[1], Constant) and differ(*operands[:2]) is not None
        is_squared = name in table.group("squared_differences")
        return replace(first, is_difference=apart, is_squared=is_squared, is_reduced=is_loss)
    if name in table.group("arithmetic") and not is_square(name, operands):
        is_negated = first.is_negated or name == "neg" or any(map(_is_negative, operands))
        is_difference = first.is_difference and name not in ("add", "mul")
        return replace(first, is_negated=is_negated, is_difference=is_difference)
    if name in table.group("measuring", "reducing") or is_square(name, operands):
        is_squared = is_square(name, operands) or (first.is_squared and name != "sqrt")
        is_reduced = first.is_reduced or name in table.group("reducing")
        return replace(first, is_direct=False, is_squared=is_squared, is_reduced=is_reduced)
    # Folding a batch norm into the weights before it changes how they are rounded.
    signature = first.signature | {"batchnorm"} if name.lower().startswith("batch") else first.signature
    is_normalised = name in table.group("normalising")
    return replace(
        first, signature=signature, is_direct=False, is_difference=False, is_normalised=is_normalised
    )
