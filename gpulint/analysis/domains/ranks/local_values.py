"""Follows what each rank has its own of: batches, losses, shards of a list, clocks and random numbers."""

from __future__ import annotations

from functools import cache, cached_property

from gpulint.analysis.domains.ranks.identity import rank_in
from gpulint.analysis.domains.ranks.notes import JOB, Form, Local, PerRank, local_of, without
from gpulint.analysis.model import classes, names
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    UNKNOWN,
    Call,
    Constant,
    External,
    Fact,
    Function,
    Instance,
    Opaque,
    Scalar,
    Sequence,
    Slice,
    Tensor,
    Value,
    leaves,
    literal,
    mapped,
    noted,
    sequence,
)
from gpulint.index import Role
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import Names
from gpulint.source.python import nodes
from gpulint.source.text import Span

OWN_DATA, _OWN_LOSS, _OWN_SHARE = "each rank's own data", "each rank's own loss", "each rank's own share"
_ITERABLE, _DECISIVE = (Form.LOADER, Form.SHARD), (Form.NUMBER, Form.FLAG)
_EVENED, _SEEN = "evened", Fact()


class LocalValues(Tracker):
    def called(self, call: Call, result: Value) -> Value:
        name, last = call.name, call.name.rpartition(".")[2]
        if _may_be_a_source(name) and (note := self._source(call)):
            return _carrying(result, note)
        if name in knowledge.names("libraries", "wrappers", "placing"):
            return _prepared(call, result)
        given = [*call.values(), *([call.receiver] if call.receiver else [])]
        if name in _data("loaders") and isinstance(dataset := call.get(0, "dataset"), Instance):
            given += [one for one in dataset.attributes.values() if isinstance(one, Value) and _is_shard(one)]
        note = _strongest([leaf for one in given for leaf in (one, *leaves(one)) if leaf.notes])
        if note is None:
            return result
        if note.form in _ITERABLE:
            is_kept = name in _data("loaders") or name in ("builtins.list", "builtins.sorted")
            if name == "builtins.len" and note.form is Form.SHARD:
                return _carrying(result, note.derived(Form.SIZE))
            return _carrying(result, note) if is_kept else result
        if name == "builtins.range":
            return _carrying(result, note.derived(Form.SHARD)) if note.form is Form.NUMBER else result
        if last in _data("layout"):
            return without(result, Local)
        is_method = call.receiver is not None and local_of(call.receiver) is not None
        if name in _data("conversions") or name in _data("arithmetic") or (is_method and name[0] == "."):
            return _carrying(result, _through(last, note))
        if name == ".__call__" and note.form is Form.DATA:
            return _carrying(result, note.derived())
        is_known = last in ("numel", "nelement", "size", "total_seconds")
        return _carrying(result, _through(last, note)) if is_known and is_method else result

    def _source(self, call: Call) -> Local | None:
        name = call.name
        if name in _data("samplers"):
            return Local(Form.LOADER, OWN_DATA, call.span)
        if name in _data("readers") and rank_in(call.get(0)):
            return Local(Form.DATA, OWN_DATA, call.span)
        if name == "builtins.range" and len(call.arguments) == 3:
            return self._shard(call.arguments[0], call.arguments[2], call.span)
        if name.endswith(".split_between_processes") and not call.get(1, "apply_padding"):
            return Local(Form.SHARD, _OWN_SHARE, call.span)
        if name in _data("clocks") and self._communicates:
            return Local(Form.NUMBER, "each rank's own clock", call.span)
        for row in table("ranks")["random"]:
            if name in Names.of(row["seeds"]):
                self.remember(row["seeds"], _SEEN if any(map(rank_in, call.values())) else None)
            elif name in Names.of(row["draws"]) and self._draws_apart(call, row["seeds"]):
                return Local(Form.NUMBER, "a random number that each rank draws for itself", call.span)
        return None

    def _draws_apart(self, call: Call, seeds: str) -> bool:
        vm = self.vm
        if not self._communicates or "generator" in call.keywords or call.open_keywords:
            return False
        if call.name.startswith("torch.") and not all(
            literal(leaf) in (0, 1) for leaf in leaves(call.arguments[-1] if call.arguments else UNKNOWN)
        ):
            return False  # weights or noise, rather than a choice
        if seeds in self.cells:
            return True
        words = f"{seeds} {table('ranks')['seeding']['all']}"
        return vm.index.role(vm.facts.path) is Role.PROGRAM and not vm.index.users_anywhere(words)

    def _shard(self, start: Value, step: Value, span: Span) -> Local | None:
        """Every so-manyth item, unless the code has seen to it that their number divides evenly."""
        is_strided = rank_in(start) and not isinstance(step, Constant)
        if not is_strided:
            return None
        return Local(Form.LOADER if _EVENED in self.cells else Form.SHARD, _OWN_SHARE, span)

    def operated(self, operation: Operation) -> None:
        if operation.kind == "create":
            return
        given = [*operation.inputs, *[one for one in operation.call.arguments if type(one) is Scalar]]
        note = _strongest(given)
        if note is None or note.form in _ITERABLE:
            return
        last = operation.call.name.rpartition(".")[2]
        is_alias = last in ("detach", "view") or operation.kind == "move"
        is_loss = last.endswith(("loss", "Loss", "cross_entropy"))
        derived = note if is_alias else note.derived(Form.NUMBER) if is_loss else _through(last, note)
        for one in leaves(operation.result):
            if isinstance(one, Tensor | Scalar):
                one.notes = (*without(one, Local).notes, derived)

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if len(operands) == 2:
            owner, other = operands
            if operator == "[]" and isinstance(other, Slice):
                shard = self._shard(other.bounds[0], other.bounds[2], span)
                return _carrying(result, shard) if shard else result
            divisor = other.note(PerRank)
            by_world = operator in ("%", "//", "/") and divisor and divisor.values == JOB["world_size"]
            if by_world and not local_of(owner) and not rank_in(owner):
                self.remember(_EVENED, _SEEN)
        note = _strongest(list(operands[:1] if operator == "[]" else operands))
        if note is None or note.form in _ITERABLE or isinstance(result, Sequence) or operator == "f":
            return result
        if operator in ("<", ">", "<=", ">=", "==", "!="):
            return result  # `decided` comes next
        return _carrying(result, note.derived())

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        note = _strongest(list(parts)) if isinstance(node, nodes.Comparison) else None
        if note is None or isinstance(result, Tensor) or not isinstance(node, nodes.Comparison):
            return result
        if note.form in _ITERABLE or not _may_differ(note.form, node.operator, parts[1]):
            return result
        return _carrying(result, note.derived(Form.NUMBER))

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        note = local_of(owner)
        if note is None:
            return result
        if name in _data("layout") or note.form in _ITERABLE:
            return without(result, Local)
        return (
            mapped(result, lambda one: _carrying(one, note.derived(Form.SIZE))) if name == "shape" else result
        )

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        note = local_of(source)
        if note is None or note.form not in _ITERABLE:
            return element
        return as_local(element, Local(Form.DATA, OWN_DATA, note.span))

    def collected(self, loop: Loop, result: Sequence) -> None:
        note, node = local_of(loop.source), loop.node
        if note and note.form in _ITERABLE and isinstance(node, nodes.Comprehension):
            result.notes += (note.derived(Form.SHARD if node.clauses[0].tests else None),)

    def function_entered(self, function: Function, call: Call) -> None:
        """Lightning hands each rank's step its own batch."""
        node, vm = function.node, self.vm
        if node.name.endswith("_step") and len(node.parameters) > 1 and classes.is_step(vm, function):
            batch = node.parameters[1]
            note = Local(Form.DATA, OWN_DATA, vm.span(batch))
            if self._communicates and (value := vm.frame.scope.cells.get(batch.name)):
                names.bind(vm, batch.name, as_local(value, note))

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        """What a function goes on to differentiate is its rank's own loss, unless it was reduced."""
        if (
            not isinstance(new, Tensor | Opaque)
            or not self._communicates
            or name not in self._differentiated()
        ):
            return
        note = new.note(Local)
        if note is None or (note.form is Form.DATA and not note.is_shared):
            names.bind(self.vm, name, noted(new, Local(Form.NUMBER, _OWN_LOSS, span)))

    def _differentiated(self) -> set[str]:
        frame = self.vm.frame
        return self.vm.memo(_losses_in, frame.function.node if frame.function else self.vm.module)

    @cached_property
    def _communicates(self) -> bool:
        effects = self.vm.index.effects_in(self.vm.facts.path)
        return any("communication" in own for own in effects.values())


_LONG = 32  # a bound on a length, rather than on a number of dimensions or of parts
_EMPTINESS = frozenset({("==", 0), ("!=", 0), (">", 0), ("<=", 0), ("<", 1), (">=", 1)})


def _may_differ(form: Form, operator: str, other: Value) -> bool:
    if form is Form.SIZE:
        limit = literal(other)
        is_too_long = operator in (">", ">=") and isinstance(limit, int) and limit >= _LONG
        return is_too_long or (operator, limit) in _EMPTINESS
    return operator[0] in "<>" or (form is not Form.DATA and operator in ("==", "!="))


def _is_shard(value: Value) -> bool:
    note = local_of(value)
    return note is not None and note.form is Form.SHARD


def as_local(value: Value, note: Local) -> Value:
    return mapped(value, lambda one: _carrying(one, note.derived()))


@cache
def _may_be_a_source(name: str) -> bool:
    rows = [Names.of(f"{row['seeds']} {row['draws']}") for row in table("ranks")["random"]]
    is_listed = any(name in words for words in (*map(_data, ("samplers", "readers", "clocks")), *rows))
    return is_listed or name.endswith(("builtins.range", ".split_between_processes"))


@cache
def _data(key: str) -> Names:
    return knowledge.names("ranks", "data", key)


def _carrying(value: Value, note: Local) -> Value:
    """A constant is the same everywhere, and an object must stay itself."""
    return value if isinstance(value, Constant | Instance | Function) else noted(value, note)


def _strongest(values: list[Value]) -> Local | None:
    first = None
    for value in values:
        if value.notes and (note := local_of(value)):
            if note.form in _DECISIVE:
                return note
            first = first or note
    return first


def _through(function: str, note: Local) -> Local:
    if function in _data("sizes"):
        return note.derived(Form.SIZE if note.form is Form.DATA else Form.DATA)
    is_measured = note.form is Form.DATA and function in _data("measures")
    return note.derived(Form.NUMBER if is_measured else None)


def _prepared(call: Call, result: Value) -> Value:
    """Accelerate and Fabric give each rank its own part of a loader."""
    results = result.items.members if isinstance(result, Sequence) else (result,)
    if len(results) != len(call.arguments):
        return result
    note = Local(Form.LOADER, OWN_DATA, call.span)
    marked = [
        _carrying(new, note) if isinstance(old, External) and old.name.endswith("DataLoader()") else new
        for old, new in zip(call.arguments, results, strict=True)
    ]
    return sequence("tuple", marked) if isinstance(result, Sequence) else marked[0]


def _losses_in(root: nodes.Node) -> set[str]:
    return set(filter(None, map(_differentiates, nodes.walk(root))))


def _differentiates(node: nodes.Node) -> str:
    """The variable in `loss.backward()`, `scaler.scale(loss).backward()` or `engine.backward(loss)`."""
    if not isinstance(node, nodes.Call) or not isinstance(node.callee, nodes.Attribute):
        return ""
    if node.callee.name not in ("backward", "manual_backward"):
        return ""
    loss = node.arguments[0].value if node.arguments and not node.arguments[0].keyword else node.callee.owner
    if isinstance(loss, nodes.Call) and loss.arguments:
        loss = loss.arguments[0].value
    loss = loss.left if isinstance(loss, nodes.Binary) else loss
    return loss.name if isinstance(loss, nodes.Name) else ""
