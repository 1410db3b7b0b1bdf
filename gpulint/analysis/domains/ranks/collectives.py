"""Recognises collectives: those of `torch.distributed`, and those that models and libraries imply."""

from __future__ import annotations

from functools import cache, cached_property

from gpulint.analysis.domains.ranks.divergence import ANY, BUFFERS, Divergence
from gpulint.analysis.domains.ranks.local_values import OWN_DATA, as_local
from gpulint.analysis.domains.ranks.notes import Form, Local, without
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import classes
from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    Class,
    Constant,
    External,
    Fact,
    Function,
    Instance,
    Method,
    Opaque,
    Tensor,
    Value,
    is_none,
    leaves,
    literal,
    mapped,
    noted,
)
from gpulint.analysis.torch import modules
from gpulint.grades import PROVED, Evidence, Grade, latent
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import Names
from gpulint.source.python import nodes, syntax
from gpulint.source.text import Span

_FORWARDED, _EVALUATING = "forwarded", "evaluating"


@frozen
class Handle(Fact):
    """On an object of one of the `libraries` in `ranks.toml`."""

    library: str


@frozen
class _Buffered(Fact):
    """On a library's model that holds buffers."""


@frozen
class _Wrapped(Fact):
    """A data-parallel model, and what held when it was made."""

    kind: str
    guards: frozenset[Guard]


class Collectives(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._wrapped: dict[Value, _Wrapped] = {}
        self._normed: set[Value] = set()  # models with `SyncBatchNorm`
        self._handles: dict[Value, str] = {}
        self._excused = 0
        self._calling: set[Value] = set()

    def _reach(self, kind: str, name: str, span: Span, grade: Grade = PROVED, of: Fact | None = None) -> None:
        passed = self.vm.tests_passed() if _EVALUATING in self.cells else ()
        if any(
            holds and isinstance(test, nodes.Attribute) and test.name == "training" for test, holds in passed
        ):
            return
        guards = of.guards if isinstance(of, _Wrapped) else frozenset()
        self.vm.tracker(Divergence).reach(
            table("ranks")["same_as"].get(kind, kind), name, span, grade, guards
        )

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if isinstance(callee, Method | Opaque):
            owner = (callee.receiver, callee.name) if isinstance(callee, Method) else callee.owner
            if owner:
                self._method(*owner, call)
        if callee in self._normed and _EVALUATING not in self.cells and not self._excused:
            self._reach("batch norm", "the forward pass of `SyncBatchNorm`", call.span)
        wrapped = self._wrapped.get(callee)
        if wrapped is None or callee in self._calling:
            return None
        self._forward(callee, wrapped, call)
        self._calling.add(callee)
        own = Local(Form.DATA, OWN_DATA, call.span)
        call.arguments = [one if one.note(Local) else as_local(one, own) for one in call.arguments]
        result = self.vm.call(callee, call)
        self._calling.discard(callee)
        return as_local(result, own)

    def _forward(self, model: Value, wrapped: _Wrapped, call: Call) -> None:
        self.remember(_FORWARDED, wrapped)
        if wrapped.kind == "FSDP":
            self._reach("forward", "FSDP's forward pass, which gathers parameters,", call.span, of=wrapped)
        elif isinstance(model, Instance) and not self._excused:
            made = model.made_by
            has_buffers = _has_buffers(model.attributes["module"])
            if has_buffers is not False and _is_on(made, "broadcast_buffers"):
                grade = PROVED if has_buffers else latent("if the model has buffers")
                self._reach(
                    BUFFERS, "DDP's forward pass, which broadcasts buffers,", call.span, grade, wrapped
                )

    def _method(self, owner: Value, name: str, call: Call) -> None:
        wrapped = self._wrapped.get(owner)
        is_fsdp = isinstance(owner, Instance) and owner.layer in _models("fsdp")
        if name in ("eval", "train"):
            trains = name == "train" and literal(call.get(0, "mode") or Constant(True)) is True
            self.remember(_EVALUATING, None if trains else Fact())
        elif wrapped and is_fsdp and name in _models("fsdp_methods") and not self._keeps_shards:
            self._reach(name, f"FSDP's `{name}`", call.span, of=wrapped)

    @cached_property
    def _keeps_shards(self) -> bool:
        return bool(self.vm.index.users(self.vm.facts.path, ".LOCAL_STATE_DICT"))

    def called(self, call: Call, result: Value) -> Value:
        module, _, last = call.name.rpartition(".")
        position = table("ranks")["groups"].get(last) if module in _collectives("modules") else None
        library = "Lightning" if "sync_dist" in call.keywords else self._library(call.receiver)
        if position is not None or call.name in _collectives("others"):
            if _is_for_all(call, position):
                self._reach(last, f"`{last}`", call.span)
            result = _shared(call, last, result)
        elif library and _communicates(library, last, call):
            if not (self._excused and last.endswith("backward")):
                self._reach(last, f"{library}'s `{last}`", call.span, _grade_of(library, call))
            return mapped(result, lambda one: without(one, Local))
        elif last == "backward" and (wrapped := self.cells.get(_FORWARDED)) and not self._excused:
            self._reach(last, f"{wrapped.kind}'s backward pass", call.span, of=wrapped)
        return self._made(call, result)

    def _made(self, call: Call, result: Value) -> Value:
        name, first = call.name, call.get(0, "module")
        if name in _models("ddp") or name in _models("fsdp"):
            if _is_for_all(call, None):
                self._wrapped[result] = _Wrapped("DDP" if name in _models("ddp") else "FSDP", self.vm.guards)
        elif name in _models("sharders") and first and "mesh" not in call.keywords:
            self._wrapped[first] = _Wrapped("FSDP", self.vm.guards)
        elif name.startswith("torch.nn.SyncBatchNorm") and _is_for_all(call, None):
            if name.endswith("Norm") or (first and _has_buffers(first)):
                result = result if isinstance(result, Instance) else noted(result, _Buffered())
                members = modules.family(result) if isinstance(result, Instance) else []
                self._normed |= {result, *(one for one in members if one.layer in _models("buffered"))}
        elif name in _models("buffered") and isinstance(result, External):
            return noted(result, _Buffered())
        elif isinstance(result, External) and "(" not in name and ".functional." not in name:
            for library, row in table("ranks")["libraries"].items():
                if name in Names.of(row["makers"]) and _is_on(call, "sync_on_compute"):
                    return noted(result, Handle(library))
        return result

    def _bases(self, cls: Class) -> list[str]:
        return [one.replace(".callbacks.", ".") for one in classes.external_bases(self.vm, cls)]

    def _library(self, owner: Value | None) -> str:
        if isinstance(owner, Instance):
            bases = self._bases(owner.of) if owner.of else ()
            rows = table("ranks")["libraries"].items()
            return next(
                (key for key, row in rows if any(one in Names.of(row.get("bases", "")) for one in bases)), ""
            )
        if owner is None:
            return ""
        if note := owner.note(Handle):
            return note.library
        holder, name = owner.owner or (None, "") if isinstance(owner, Opaque) else (None, "")
        return self._handles.get(owner) or (self._library(holder) if name in ("trainer", "strategy") else "")

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        is_unknown = isinstance(owner, Opaque) or (isinstance(owner, External) and owner.made_by is not None)
        if is_unknown or (isinstance(owner, Tensor) and owner.guessed):
            for library, row in table("ranks")["libraries"].items():
                if name in Names.of(row.get("attributes", "")):
                    self._handles[owner] = library
        return result

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        """`model.module if wrapped else model` is never the wrapper."""
        is_wrapper = isinstance(node, nodes.Conditional) and result in self._wrapped
        inner = result.attributes.get("module") if is_wrapper and isinstance(result, Instance) else None
        is_unwrapping = inner in parts and self.vm.uses(node, ".module")
        return inner if inner and is_unwrapping else result

    def escaped(self, call: Call) -> None:
        """Project code that was not followed may hold the other half of any collective."""
        divergence = self.vm.tracker(Divergence)
        if not divergence.has_parted():
            return
        if any(isinstance(one, Function) and self._communicates(one) for one in call.values()):
            self._reach(ANY, "", call.span)  # a library may call it
        if "." in call.name[1:]:
            return
        callee = call.node.callee if isinstance(call.node, nodes.Call) else None
        last = callee.name if isinstance(callee, nodes.Attribute | nodes.Name) else ""
        found = self.vm.index.named(last) if last and (not call.name or call.name == f".{last}") else []
        if any("communication" in self.vm.index.effects(one.path, one.name) for one in found):
            self._reach(ANY, "", call.span)

    def _communicates(self, function: Function) -> bool:
        """The index knows a closure only as a part of the function around it."""
        if function.scope.parent:
            return self.vm.uses(function.node, table("effects")["effects"]["communication"] + " .broadcast")
        return "communication" in self.vm.effects(function)

    def function_entered(self, function: Function, call: Call) -> None:
        """Lightning runs the backward pass on what `training_step` returns, and skips it for `None`."""
        node = function.node
        if function.owner and "lightning.Callback" in self._bases(function.owner):
            given = (self.vm.frame.scope.cells[one.name] for one in node.parameters[1:3])
            self._handles |= dict.fromkeys(given, "Lightning") if node.name.startswith("on_") else {}
        if (
            node.name == "training_step"
            and self._library(call.get(0)) == "Lightning"
            and self._trains_with_ddp
        ):
            for one in nodes.walk(node.body, only=nodes.Statement):
                if (
                    isinstance(one, nodes.Return)
                    and getattr(one.value or Constant(None), "value", one) is not None
                ):
                    self._reach("backward", "Lightning's backward pass", self.vm.span(one))

    @cached_property
    def _trains_with_ddp(self) -> bool:
        return bool(self.vm.index.users_anywhere('"ddp* .DDPStrategy'))

    def context_entered(self, manager: Value, span: Span) -> bool:
        node = self.vm.enclosing(span)[-1:]
        callee = node[0].callee if node and isinstance(node[0], nodes.Call) else None
        last = manager.name.removesuffix("()").rpartition(".")[2] if isinstance(manager, External) else ""
        excuses = (callee.name if isinstance(callee, nodes.Attribute) else last) in _collectives("excusing")
        self._excused += excuses
        return excuses

    def context_left(self, manager: Value, span: Span) -> None:
        self._excused -= 1


@cache
def _collectives(key: str) -> Names:
    return knowledge.names("ranks", "collectives", key)


@cache
def _models(key: str) -> Names:
    return knowledge.names("ranks", "models", key)


def _is_for_all(call: Call, position: int | None) -> bool:
    given = [
        call.get(position),
        *(one for key, one in call.keywords.items() if key in _collectives("narrowing")),
    ]
    return not call.open_keywords and all(
        is_none(one) or literal(one) is False or (isinstance(one, External) and one.name.endswith(".WORLD"))
        for one in given
    )


def _is_on(maker: Call, option: str) -> bool:
    return not maker.open_keywords and literal(maker.keywords.get(option, Constant(True))) is True


def _communicates(library: str, method: str, call: Call) -> bool:
    row = table("ranks")["libraries"][library]
    is_synced = method in Names.of(row.get("syncing", "")) and literal(call.keywords.get("sync_dist")) is True
    return (is_synced or method in Names.of(row["methods"])) and _is_for_all(call, None)


def _grade_of(library: str, call: Call) -> Grade:
    return PROVED if library == "DeepSpeed" else Grade(Evidence.CONTRACT, "if the job has several processes")


def _shared(call: Call, name: str, result: Value) -> Value:
    """A collective leaves the same values on every rank, in its first argument or in its result."""
    if name != "reduce" and "scatter" not in name and (values := call.values()):
        for one in (values[0], *leaves(values[0])):
            if note := one.note(Local):
                note.is_shared = True
    return without(result, Local)


def _has_buffers(model: Value) -> bool | None:
    if not isinstance(model, Instance):
        return True if model.note(_Buffered) else None
    members = modules.family(model)
    held = [one for member in members for one in member.attributes.values() if isinstance(one, Value)]
    if any(one.note(_Buffered) for one in held) or any(map(_holds_a_buffer, members)):
        return True
    is_known = not any(one.unbuilt for one in members) and not any(isinstance(one, External) for one in held)
    return False if is_known else None


def _holds_a_buffer(module: Instance) -> bool:
    if module.layer in _models("buffered"):
        return literal(module.made_by.keywords.get("track_running_stats")) is not False
    # One that is registered under a condition may not exist.
    methods = (one for one in (module.of.node.body if module.of else ()) if isinstance(one, nodes.Function))
    statements = (one for method in methods if method.name == "__init__" for one in method.body)
    return any(
        isinstance(one, nodes.Evaluate) and ".register_buffer" in syntax.features(one) for one in statements
    )
