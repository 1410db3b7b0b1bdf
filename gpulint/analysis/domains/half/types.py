"""Follows half types: through casts, modules, autocast and trainers, and then through each operation."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from gpulint.analysis.domains.half.notes import Half, is_in, plain
from gpulint.analysis.domains.half.settings import values_of
from gpulint.analysis.domains.precision.table import short
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    Call,
    Constant,
    DType,
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Method,
    Opaque,
    Scalar,
    Tensor,
    Value,
    is_none,
    leaves,
    literal,
    mapped,
    noted,
)
from gpulint.analysis.torch import modules
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import Span

HALVES = {"float16": "float16", "half": "float16", "bfloat16": "bfloat16"}
_CASTS = frozenset({"to", "type", "type_as", "half", "bfloat16", "float", "double"})


@frozen
class Autocast(Fact):
    """A cell while it is on, or a note on a context manager and on what makes one."""

    half: Half | None  # `None`: to a type that is not known
    outer: Autocast | None = None
    is_on: bool = True


def short_name(call: Call) -> str:
    return short(call.name).lower()


class HalfTypes(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._is_seen = self._is_seen_at_top_level = False

    def entry_started(self, entry: Entry) -> None:
        self._is_seen = self._is_seen_at_top_level

    def entry_finished(self, entry: Entry, result: Value) -> None:
        self._is_seen_at_top_level |= self._is_seen and entry.function is None

    def wants_detail(self) -> bool:
        return self._is_seen

    def chosen(self, dtype: str, span: Span, how: str = "chosen") -> Half:
        return Half(dtype, span, how, self.vm.guards)

    @property
    def autocast(self) -> Autocast | None:
        state: Autocast | None = self.cells.get(Autocast)
        return state if state and state.is_on else None

    def half_of(self, dtype: Value | None, span: Span) -> Half | None:
        """The half type that an argument names: a dtype, its name, or a tensor that has it."""
        if dtype is None:
            return None
        if isinstance(dtype, External) and dtype.name in knowledge.legacy_constructors():
            dtype = DType(knowledge.legacy_constructors()[dtype.name])
        names = [dtype.name] if isinstance(dtype, DType) and dtype.name else values_of(dtype)
        return dtype.note(Half) or next(
            (self.chosen(HALVES[one], span) for one in names if one in HALVES), None
        )

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        return self._picked(operands[0], operands[1], result) if operator == "[]" else result

    def _picked(self, table: Value | None, key: Value | None, result: Value) -> Value:
        """Of the half types in a table, the one that a setting names."""
        if not (isinstance(table, Mapping) and result.note(Half)):
            return result
        rows = (table.cells[one].note(Half) for one in values_of(key) if one in table.cells)
        return noted(result, half) if (half := next(filter(None, rows), None)) else result

    def function_entered(self, function: Function, call: Call) -> None:
        cells = self.vm.frame.scope.cells
        for parameter in function.node.parameters if call.node is None else ():
            if parameter.default and isinstance(cells[parameter.name], DType):
                cells[parameter.name] = replace(
                    cells[parameter.name], notes=self.vm.evaluate(parameter.default).notes
                )

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if isinstance(owner, External) and owner.name == "torch" and name in HALVES:
            return noted(result, self.chosen(HALVES[name], span))
        if isinstance(owner, Instance):
            half = (
                self.of_module(owner)
                if name in ("dtype", "weight", "bias") and name not in owner.attributes
                else None
            )
            return noted(result, half) if half and isinstance(result, DType | Tensor) else result
        if not owner.notes or isinstance(result, Method | Tensor):
            return result
        if name == "dtype":
            return noted(result, half) if (half := owner.note(Half)) else result
        is_handed_down = result.notes is owner.notes and not is_in(name, "libraries", "outputs")
        return plain(result) if is_handed_down else result

    def context_entered(self, manager: Value, span: Span) -> bool:
        call = manager.made_by if isinstance(manager, External) else None
        state = manager.note(Autocast) or (call and self._autocast(call.name, call))
        if state:
            self.enter_autocast(state.half, state.is_on)
        return state is not None

    def _autocast(self, name: str, call: Call) -> Autocast | None:
        if not is_in(name, "autocast", "contexts"):
            return None
        is_old = name.startswith("torch.cuda.")
        dtype, enabled = call.get(1, "dtype"), call.get(0 if is_old else 2, "enabled")
        default = "bfloat16" if not is_old and literal(call.get(0, "device_type")) == "cpu" else "float16"
        is_default = is_none(dtype) and not call.open_keywords
        half = self.chosen(default, call.span) if is_default else self.half_of(dtype, call.span)
        is_on = not isinstance(enabled, Constant) or bool(enabled.value)
        return Autocast(half and replace(half, origin=call.span), None, is_on)

    def enter_autocast(self, half: Half | None, is_on: bool = True) -> None:
        self._is_seen |= is_on
        self.remember(
            Autocast, Autocast(half and replace(half, how="autocast"), self.cells.get(Autocast), is_on)
        )

    def context_left(self, manager: Value, span: Span) -> None:
        self.leave_autocast()

    def leave_autocast(self) -> None:
        self.remember(Autocast, getattr(self.cells.get(Autocast), "outer", None))

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if (
            isinstance(callee, Method)
            and isinstance(module := callee.receiver, Instance)
            and module.is_module
        ):
            is_cast, half = self._cast(callee.name, call.arguments, call)
            if is_cast:
                self.cast_module(module, half)
        return None

    def cast_module(self, module: Instance, half: Half | None, with_buffers: bool = True) -> None:
        """Comes before the interpreter's own cast, while it is still known which tensors are floats."""
        self._is_seen |= half is not None
        while half and (unbuilt := next((one for one in modules.family(module) if one.unbuilt), None)):
            self.vm.attribute(unbuilt, modules.DTYPE, module.made_by.span)
        for member in modules.family(module):
            self.remember(member, half)
            for name, value in list(member.attributes.items()):
                if (Tensor, name) in member.unknown and not with_buffers:
                    continue
                if isinstance(value, Tensor) and value.registered and "float" in (value.dtype or ""):
                    others = tuple(one for one in value.notes if not isinstance(one, Half))
                    self.vm.store.write(
                        member.attributes, name, replace(value, notes=(*others, *filter(None, [half])))
                    )

    def _cast(self, method: str, given: list[Value], call: Call) -> tuple[bool, Half | None]:
        """Whether a method may set the type, and the half type that it sets."""
        if method not in _CASTS:
            return False, None
        if method not in ("to", "type", "type_as"):
            return True, self.chosen(HALVES[method], call.span) if method in HALVES else None
        candidates = [*given, *filter(None, [call.keywords.get("dtype")])]
        half = next(filter(None, (self.half_of(one, call.span) for one in candidates)), None)
        is_typed = any(isinstance(one, DType | Tensor | Opaque | External) for one in candidates)
        return bool(half) or is_typed or call.open_keywords, half

    def called(self, call: Call, result: Value) -> Value:
        name, receiver = call.name.rpartition(".")[2], call.receiver
        if isinstance(receiver, Instance) and name == "parameters" and (half := self.of_module(receiver)):
            return mapped(result, partial(noted, fact=half))
        if name == "is_floating_point" and (dtype := getattr(call.get(0), "dtype", None)):
            return Constant("float" in dtype)
        if state := self._autocast_made(call):
            return noted(result, state)
        if call.name == "builtins.getattr" and getattr(call.get(0), "name", "") == "torch":
            half = self.half_of(call.get(1), call.span)
            return DType(None, notes=(half,)) if half and not isinstance(result, DType) else result
        if isinstance(receiver, Mapping):
            return self._picked(receiver, call.get(0), result)
        if not isinstance(result, Opaque | External) or call.name.startswith("torch."):
            return result
        if name in ("from_pretrained", "from_config"):
            half = self.half_of(call.keywords.get("torch_dtype") or call.keywords.get("dtype"), call.span)
            return noted(result, half) if half else result
        is_cast, half = self._cast(name, call.arguments, call)
        if not is_cast and receiver:
            keeps = name in ("to", "cuda", "cpu", "eval", "train", "__call__") or call.name.endswith(")")
            half = receiver.note(Half) if keeps or self.keeps_type(call) else None
        return noted(plain(result), half) if half else plain(result)

    def _autocast_made(self, call: Call) -> Autocast | None:
        """As a note, it outlasts a join with the context that does nothing."""
        if call.name == "functools.partial":
            name = getattr(call.get(0), "name", None) or ""
            return self._autocast(name, replace(call, arguments=call.arguments[1:]))
        if call.name == ".__call__" and call.receiver and not call.values():
            return call.receiver.note(Autocast)
        return self._autocast(call.name, call)

    def keeps_type(self, call: Call) -> bool:
        """Whether a method of what is not known to be a tensor would answer in a tensor's own type."""
        name = short_name(call)
        row = knowledge.operations().get(knowledge.METHOD + name)
        if row is None or row.dtype != "same" or "dtype" in call.keywords:
            return False
        if self.autocast and (is_in(name, "autocast", "raised") or is_in(name, "autocast", "lowered")):
            return False
        is_alone = row.mixing == "first" or is_in(name, "operations", "follows_first")
        return is_alone or all(isinstance(one, Constant | Scalar) for one in call.values())

    def of_module(self, module: Instance) -> Half | None:
        half: Half | None = self.cells.get(module)
        made_so = module.made_by.keywords.get("dtype") if module.of is None else None
        default = self.vm.process.get("dtype")
        if half or modules.dtype_of(module) not in (None, *HALVES):
            return half
        return self.half_of(made_so or (default if modules.dtype_of(module) else None), module.made_by.span)

    def computes_in(self, operation: Operation) -> Half | None:
        """The half type of an operation's result, if it has one."""
        call, name, inputs = operation.call, short_name(operation.call), operation.inputs
        if operation.kind == "move":
            is_cast, half = self._cast(name, call.arguments[1:], call)
            is_other = name in table("factories")["casts"]
            return half if is_cast or is_other else inputs[0].note(Half)
        if operation.written:
            return operation.written.note(Half)
        named = next((one for one in call.values() if isinstance(one, DType)), call.keywords.get("dtype"))
        if not is_none(named):
            return self.half_of(named, call.span)
        if operation.kind == "create":
            is_like = name.endswith("_like") or name.startswith("new")
            dtype = getattr(operation.result, "dtype", None)
            model = call.get(0) if is_like else self.vm.process.get("dtype") if dtype in HALVES else None
            return self.half_of(model or DType(dtype), call.span)
        if (state := self.autocast) and is_in(name, "autocast", "lowered"):
            return state.half
        if (
            state and (is_in(name, "autocast", "raised") or name.endswith("loss"))
        ) or operation.kind == "read":
            return None
        if (
            operation.layer
            and knowledge.layers()[operation.layer.layer].state == "always"
            and not (state and name != "embedding")
        ):
            return self.of_module(operation.layer)
        if not inputs or (operation.row and operation.row.dtype != "same"):
            return None
        if operation.kind in ("index", "layer") or is_in(name, "operations", "follows_first"):
            return inputs[0].note(Half)
        if is_in(name, "autocast", "lowered"):  # these raise unless all operands have one type
            return next(filter(None, (one.note(Half) for one in inputs)), None)
        is_first = operation.row is not None and operation.row.mixing == "first"
        return promoted(
            name,
            [
                leaf
                for one in call.arguments[name == "where" : 1 if is_first else None]
                for leaf in leaves(one)
            ],
        )


def promoted(name: str, operands: list[Value]) -> Half | None:
    """One operand that may be a wider tensor is enough to lose the type."""
    halves = [half for one in operands if (half := one.note(Half))]
    for one in operands if halves else ():
        if one.note(Half) or isinstance(one, Constant | Scalar) or usual_value(one) is not None:
            continue
        if isinstance(one, Tensor):
            is_narrow = one.rank == 0 or (one.dtype or "").startswith(("int", "uint", "bool"))
        else:
            is_number = isinstance(one, External) and one.name.startswith(("torch.finfo", "numpy."))
            is_narrow = is_number or (
                isinstance(one, Opaque)
                and not one.likely_tensor
                and (one.likely_number or name in ("mul", "div", "pow"))
            )
        if not is_narrow:
            return None
    return halves[0] if halves and len({one.dtype for one in halves}) == 1 else None
