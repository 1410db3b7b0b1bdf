"""Follows the rank, and what is computed from it."""

from __future__ import annotations

import operator as python
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from gpulint.analysis.domains.ranks.notes import JOB, RANKS, PerRank, column, without
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import names
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Fact,
    Function,
    Opaque,
    Scalar,
    Sequence,
    Tensor,
    Value,
    is_none,
    literal,
    noted,
)
from gpulint.index import Caller
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_ARITHMETIC = {"+": python.add, "-": python.sub, "*": python.mul, "//": python.floordiv, "%": python.mod}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": python.eq, "!=": python.ne, "is": python.eq, "is not": python.ne, "<": python.lt, ">": python.gt,
    "<=": python.le, ">=": python.ge, "in": lambda one, many: one in many,
    "not in": lambda one, many: one not in many,
}  # fmt: skip
_CONVERSIONS = {"builtins.int": int, "builtins.bool": bool, "builtins.str": str}


@frozen
class HasRank(Fact):
    """On what is not known in full but has the rank in it: the name of a file or a GPU, or a seed."""

    rank: PerRank


class Identity(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._launches: set[Span] = set()

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if isinstance(callee, External) and callee.name in knowledge.names("switches", "runners", "ranked"):
            self._launches.add(call.span)
        return None

    def called(self, call: Call, result: Value) -> Value:
        name, first = call.name, call.get(0)
        if values := column("calls", name):
            is_of_a_group = name.startswith("torch.distributed.") and not is_none(call.get(0, "group"))
            return result if is_of_a_group else Scalar(notes=(PerRank(values, call.span),))
        if name == "torch.distributed.init_process_group":
            given = call.get(4, "rank")
            if isinstance(given, Opaque) and not rank_in(given):
                given.notes += (PerRank(JOB["rank"], call.span, is_guess=True),)
        if name in ("os.environ.get", "os.getenv") and first:
            return _variable(first, result, call.span)
        if name in _CONVERSIONS and first and (note := _applied(_CONVERSIONS[name], first)):
            return noted(result, note)
        if name == ".__call__" and call.receiver and (note := call.receiver.note(PerRank)):
            return Scalar(notes=(note,))  # the attribute was a method
        if name in (".format", "os.path.join", "pathlib.Path", "builtins.str"):
            return _named(call.values(), result)
        return result

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        first = operands[0] if operands else None
        if operator == "[]" and isinstance(first, External) and first.name == "os.environ":
            return _variable(operands[1], result, span)
        if not any(one.notes for one in operands):
            return result
        if operator == "/" or (isinstance(result, Scalar) and result.kind == "text"):
            return _named(list(operands), result)
        note = _applied(_ARITHMETIC[operator], *operands) if operator in _ARITHMETIC else None
        if note is None:
            return _named(list(operands), result) if operator in ("+", "*") else result
        return noted(result, note)

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        if not isinstance(node, nodes.Comparison) or isinstance(result, Constant):
            return result
        compare = _COMPARISONS[node.operator]
        note = _applied(compare, *parts)
        if note is None and node.operator in ("==", "!="):
            # Whichever rank an unknown number names, it is only one.
            ranks = [one for part in parts if (one := part.note(PerRank))]
            if len(ranks) == 1 and ranks[0].values in (JOB["rank"], JOB["local_rank"]):
                note = replace(ranks[0], values=tuple(compare(one, 0) for one in ranks[0].values))
        elif note is None and node.operator.endswith("in") and (rank := rank_in(parts[0])):
            # A list of members would not be asked if it held them all.
            is_member = node.operator == "in"
            note = replace(rank, values=tuple((one == 0) == is_member for one in RANKS))
        return noted(result, note) if note else result

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        holder = result.owner[0] if isinstance(result, Opaque) and result.owner else None
        is_unknown = holder is owner or (isinstance(result, External) and result.owner is owner)
        if not is_unknown and not (isinstance(owner, Tensor) and owner.guessed):
            return result
        values = JOB["rank"] if name == "rank" and self._stores_the_rank else column("attributes", name)
        if values is None:
            return without(result, PerRank)
        return Scalar(notes=(PerRank(values, span, is_guess=True),))

    @cached_property
    def _stores_the_rank(self) -> bool:
        """Whether the project keeps a process's rank in an attribute `rank`."""
        index, words = self.vm.index, table("effects")["effects"]["rank"]
        return any(one.name in index.users(one.path, words) for one in index.users_anywhere(".rank="))

    def function_entered(self, function: Function, call: Call) -> None:
        vm, node = self.vm, function.node
        if function.owner or not node.parameters or node.name != node.definition:
            return
        if call.span in self._launches if call.node else self._is_spawned(function):
            first = node.parameters[0]
            names.bind(vm, first.name, Scalar(notes=(PerRank(JOB["local_rank"], vm.span(first)),)))

    def _is_spawned(self, function: Function) -> bool:
        callers = self.vm.index.callers(function.scope.path, function.node.definition)
        spawners = knowledge.names("ranks", "launch", "spawners")
        return any(one.passed_as in spawners or one.passed_as == "fn" for one in callers if self._spawns(one))

    def _spawns(self, caller: Caller) -> bool:
        symbol = caller.symbol
        return symbol.name in self.vm.index.users(symbol.path, "torch.multiprocessing.s*")


def rank_in(value: Value | None) -> PerRank | None:
    """The rank that a number is, or that a text has in it."""
    name = value.note(HasRank) if value else None
    note = name.rank if name else value.note(PerRank) if value else None
    return note if note and note.varies else None


def _named(parts: list[Value], result: Value) -> Value:
    rank = next(filter(None, map(rank_in, parts)), None)
    if rank and not (isinstance(result, Scalar) and result.kind == "text"):
        rank = replace(rank, is_guess=True)
    return noted(result, HasRank(rank)) if rank else result


def _variable(key: Value, result: Value, span: Span) -> Value:
    values = column("variables", str(literal(key)))
    return noted(result, PerRank(tuple(map(str, values)), span)) if values else result


def _on_each_rank(value: Value) -> tuple[Any, ...] | None:
    if note := value.note(PerRank):
        return None if None in note.values else note.values
    if isinstance(value, Sequence) and value.items.members:
        is_literal = value.items.exact or value.kind == "set"
        if is_literal and all(isinstance(one, Constant) for one in value.items.members):
            return (tuple(map(literal, value.items.members)),) * len(RANKS)
    return (value.value,) * len(RANKS) if isinstance(value, Constant) else None


def _applied(function: Callable[..., Any], *operands: Value) -> PerRank | None:
    notes = [note for one in operands if (note := one.note(PerRank))]
    columns = [values for one in operands if (values := _on_each_rank(one))] if notes else []
    if notes and len(columns) == len(operands):
        with suppress(ArithmeticError, TypeError, ValueError):
            return replace(max(notes, key=lambda one: one.varies), values=tuple(map(function, *columns)))
    return None
