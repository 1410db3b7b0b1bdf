"""What a capture fixes, tensors' addresses and Python's numbers, and what changes afterwards."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import field, replace

from gpulint.analysis.domains.graphs.captures import Capture, Captures
from gpulint.analysis.domains.graphs.events import BrokenCapture, ReboundInput
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import classes
from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    FALSE,
    OTHER_KEYS,
    TRUE,
    Call,
    Constant,
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Opaque,
    Scalar,
    Scope,
    Sequence,
    Slice,
    Storage,
    Tensor,
    Value,
    leaves,
    literal,
    noted,
)
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

Slot = tuple[Value, Hashable]  # an object, and one of its attributes or keys
_IF_A_NUMBER = "unless it is a tensor"


@frozen
class Derived(Fact):
    """On a number that is computed during a capture: the values that it comes from."""

    sources: frozenset[Value] = field(compare=False)
    drawn_at: Span | None = None
    is_periodic: bool = False  # a remainder, so that a test of it turns as its source grows


@frozen
class Use:
    capture: Capture
    span: Span
    via: tuple[Span, ...]
    is_view: bool = False  # it only cuts an input to size, in the block that captures
    is_test: bool = False  # it chooses a branch
    doubt: str = ""


@frozen
class Change(Fact):
    """A cell: something that the capture read now holds another value."""

    use: Use
    span: Span
    kind: str  # as of `BrokenCapture`, or "rebound"
    new: Value | None = field(default=None, compare=False)
    loop: Loop | None = field(default=None, compare=False)  # in every pass of which it happens
    is_current: bool = False  # a later capture is on another path, as it would have ended this


@frozen
class Groups(Fact):
    """On an optimizer's `param_groups`, and on each of them."""

    optimizer: Value


class GraphInputs(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._uses: dict[Storage | Value, Use] = {}
        self._slots: dict[Slot, Value] = {}  # as the capture read them
        self._read_through: set[Hashable] = set()  # the variables and cells that the captured code names
        self._aliases: set[Hashable] = set()  # variables that were given an input beside its own name
        self._sources: dict[Value | Storage, Value] = {}  # the input or number that each is computed from
        self._filled: dict[Storage, bool] = {}  # written after the capture; with `True`, in a loop
        self._scalars: dict[Storage, Use] = {}  # on the host, and so passed by value
        self._guards_at: dict[Loop, frozenset[Guard]] = {}
        self._replayed: set[Capture] = set()
        self._found: list[tuple[Storage | None, bool, Hashable]] = []

    @property
    def _capture(self) -> Capture | None:
        return self.vm.tracker(Captures).current

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if self._capture and isinstance(owner, Instance | Opaque):
            self._slots[owner, name] = result
            self._read_through.add(_cell(owner, name))
        if name == "param_groups" and owner in self._uses:
            return noted(result, Groups(owner))
        return result

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        return noted(element, groups) if (groups := source.note(Groups)) else element

    def function_entered(self, function: Function, call: Call) -> None:
        owner, capture = call.get(0), self._capture
        if not (capture and function.node.name == "step" and isinstance(owner, Instance)):
            return
        if classes.derives_from(self.vm, owner.of, "optimizers"):
            self._step(owner, owner.made_by, Use(capture, call.span, self.vm.via()[1:]))

    def _step(self, optimizer: Value, made: Call, use: Use) -> None:
        rate = made.get(1, "lr")
        if not made.open_keywords and (rate is None or _may_be_number(rate)):
            self._uses[optimizer] = (
                use if rate is None or _is_number(rate) else replace(use, doubt=_IF_A_NUMBER)
            )

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if not self._capture:
            self._sources.update((result, one) for one in operands if one in self._uses)
            return self.iterated(operands[0], result, span) if isinstance(operands[0], Sequence) else result
        if operator == "[]":
            if isinstance(operands[0], Mapping) and isinstance(operands[1], Constant):
                self._slots[operands[0], operands[1].value] = result
                self._read_through.add(_cell(operands[0], operands[1].value))
            elif isinstance(operands[0], Mapping):
                self._slots[operands[0], None] = result
            is_looked_up = isinstance(operands[0], Sequence) and operands[0].kind == "list"
            return _derived(result, operands[1:]) if is_looked_up else result
        return _derived(result, operands, operator == "%")

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        is_derived = isinstance(node, nodes.Comparison) and any(one.note(Derived) for one in parts)
        return _derived(result, parts) if self._capture and is_derived else result

    def tested(self, value: Value, node: nodes.Node) -> None:
        """A replay takes the same branch. Most tests of a number, as `offset > 0`, would anyway."""
        capture, derived = self._capture, value.note(Derived)
        is_flag = (
            isinstance(literal(value), bool) and value in self._slots.values() and value not in (TRUE, FALSE)
        )
        if capture and (is_flag or (derived and (derived.drawn_at or derived.is_periodic))):
            self._freeze(value, Use(capture, self.vm.span(node), self.vm.via(), is_test=is_flag))

    def loop_entered(self, loop: Loop) -> None:
        self._guards_at[loop] = self.vm.guards

    def operated(self, operation: Operation) -> None:
        call, written = operation.call, operation.written
        if (operation.kind == "move" or call.last_name == "contiguous") and (
            made := _storage(operation.result)
        ):
            self._sources.update((made, one) for one in operation.inputs[:1])  # it may be the same tensor
        if self._capture:
            self._read(call, self._capture, [*operation.inputs, *filter(None, [written])])
        elif target := written or (operation.inputs[0] if operation.kind == "index" else None):
            self._fill(_storage(written))
            if written and (use := self._scalars.get(written.storage)):
                self.remember(written.storage, Change(use, call.span, "scalar"))
            given = _numbers(call)
            for key, change in list(self.cells.items()):
                # A shorter batch has been copied into the front of the graph's tensor.
                is_slice = change.kind == "changed" and change.use.is_view
                if is_slice and change.new in given and target.storage in self._uses:
                    self.remember(key, None)

    def escaped(self, call: Call) -> None:
        if self._capture and not call.name.startswith(("builtins.", "torch.cuda.", "logging.")):
            given = call.leaves()
            tensors = [one for one in given if isinstance(one, Tensor)]
            self._read(call if tensors else Call(call.span, []), self._capture, tensors)
        elif not self._capture and not call.name.startswith("builtins."):  # it may fill them
            for leaf in (leaf for one in call.values() for leaf in leaves(one)):
                self._fill(_storage(leaf))

    def _fill(self, storage: Storage | None) -> None:
        if storage and storage in self._uses:
            self._filled[storage] = self._filled.get(storage) or bool(self.vm.loops)

    def _read(self, call: Call, capture: Capture, tensors: list[Tensor]) -> None:
        is_view = call.name.endswith("__getitem__") and self.vm.frame is capture.frame
        use = Use(capture, call.span, self.vm.via(), is_view)
        for key, change in list(self.cells.items()):
            if change.is_current and change.use.capture == capture:
                self.remember(key, None)
        for tensor in tensors:
            if tensor.storage.born < capture.born and not tensor.device.is_host:
                first = self._uses.setdefault(tensor.storage, use)
                if first.capture == capture:  # of the graphs for several sizes, the latest stands for all
                    self._uses[tensor.storage] = replace(first, capture=capture)
            elif (
                tensor.device.is_host
                and tensor.rank == 0
                and not call.name.endswith(".copy_")
                and any(one.device.is_accelerator for one in tensors)
            ):
                self._scalars[tensor.storage] = use
        for number in _numbers(call):
            self._freeze(number, use)

    def _freeze(self, number: Value, use: Use) -> None:
        derived = number.note(Derived)
        self._read_through.update(self._variables_at(use))
        self._uses.update(dict.fromkeys((number, *(derived.sources if derived else ())), use))
        if derived and derived.drawn_at:
            self.vm.facts.add(
                BrokenCapture("drawn", derived.drawn_at, use.capture.span, (use.span,), via=use.via)
            )

    def _variables_at(self, use: Use) -> Iterator[tuple[Scope, str]]:
        """Those named by the captured functions under way, and by the statements that lead to them."""
        place, outer = use.span, list(use.capture.frame.stack())
        for frame in self.vm.frame.stack():
            for node in reversed(self.vm.enclosing(place)):
                is_whole = isinstance(node, nodes.Function)
                if isinstance(node, nodes.With | nodes.Call | nodes.Binary) or (
                    is_whole and frame not in outer
                ):
                    named = {one.name for one in nodes.walk(node) if isinstance(one, nodes.Name)}
                    yield from ((_owner(frame.scope, name), name) for name in named)
                if is_whole:
                    break
            if frame.call is None:
                break
            place = frame.call.span

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        if not self._uses:
            return
        scope, storage = _owner(self.vm.frame.scope, name), _storage(new)
        if (scope, name) not in self._aliases:
            self._set((scope, name), old, new, span)
        is_late = storage in self._uses and _storage(old) not in self._uses and not self._capture
        if is_late and sum(_storage(one) is storage for one in scope.cells.values()) > 1:
            self._aliases.add((scope, name))

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        old = owner if name == "data" else self._slots.get((owner, name))
        self._set(
            (owner, name), old or self._overwritten(getattr(owner, "attributes", None), name), value, span
        )

    def _overwritten(self, cells: object, key: Hashable) -> Value | None:
        """What a cell held before the assignment that has just been made."""
        store = self.vm.store
        old: Value | None = store.before(store.mark() - 1).get((id(cells), key), (None, None))[1]
        return old

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if (groups := owner.note(Groups)) and literal(key) == "lr" and not self._capture:
            self.remember(groups.optimizer, Change(self._uses[groups.optimizer], span, "schedule"))
        old = self._slots.get((owner, literal(key))) or self._overwritten(
            getattr(owner, "cells", None), literal(key)
        )
        if old is None and isinstance(owner, Mapping) and not isinstance(key, Constant):
            # Whichever the key, it holds an input. The latest graph stands for all.
            known = [one for at, one in owner.cells.items() if at is not OTHER_KEYS]
            old = known[-1] if known and all(_storage(one) in self._uses for one in known) else None
        self._set((owner, literal(key)), old, value, span)

    def _set(
        self, slot: tuple[Scope | Value, Hashable], old: Value | None, new: Value | None, span: Span
    ) -> None:
        if old is None or new is None or new is old:
            return
        capture, storage = self._capture, _storage(old)
        if storage and new and _storage(self._sources.get(_storage(new) or new)) is storage:
            return
        if capture:
            is_state = isinstance(slot[0], Value)
            derived = new.note(Derived)
            if (
                is_state
                and storage
                and _storage(new) not in (None, storage)
                and (use := self._uses.get(storage))
            ):
                self.remember(
                    slot, Change(use, span, "rebound", old)
                )  # no replay reads what the last one left
            elif is_state and derived and old in derived.sources:
                use = Use(capture, span, self.vm.via(), doubt="" if _is_number(old) else _IF_A_NUMBER)
                self.remember(slot, Change(use, span, "advanced", old))
        elif storage and (use := self._uses.get(storage)):
            is_other = isinstance(new, Tensor | Opaque) and _storage(new) is not storage
            loops = [one for one in self.vm.loops[-1:] if self._guards_at.get(one) == self.vm.guards]
            is_current = self.vm.tracker(Captures).cells.get(use.capture.graph) is use.capture
            rebound = Change(use, span, "rebound", old, loops[0] if loops else None, is_current)
            self.remember(slot, rebound if is_other else None)
        elif (use := self._uses.get(old)) and use.is_test:
            # A flag that is set for the capture alone is changed before the first replay.
            is_turned = use.capture in self._replayed and literal(new) is (not literal(old))
            self.remember(slot, Change(use, span, "turned") if is_turned else None)
        elif (change := self.cells.get(slot)) and change.kind == "turned":
            self.remember(slot, None)
        elif (
            (use := self._uses.get(old))
            and _cell(*slot) in self._read_through
            and _may_be_number(new)
            and (literal(new) is None or literal(new) != literal(old))
        ):
            is_stepped = self._sources.get(new) is old
            if _is_number(old) or _is_number(new):
                differs = is_stepped or isinstance(old, Constant) or self.vm.loops
                use = use if differs else replace(use, doubt="if the new value differs")
                self.remember(slot, Change(use, span, "changed", new))
            elif is_stepped:
                self.remember(slot, Change(replace(use, doubt=_IF_A_NUMBER), span, "changed", new))
        elif (change := self.cells.get(slot)) and change.kind == "changed":
            self.remember(slot, Change(change.use, span, "changed", new))

    def called(self, call: Call, result: Value) -> Value:
        if self._capture:
            return self._called_in_capture(call, result, self._capture)
        owner = call.receiver.made_by if isinstance(call.receiver, External) else None
        if owner and call.name.startswith("torch.optim.lr_scheduler.") and call.name.endswith(".step"):
            if use := self._uses.get(owner.get(0, "optimizer") or result):
                self.remember(call.receiver, Change(use, call.span, "schedule"))
        elif capture := self.vm.tracker(Captures).replayed_by(call):
            self.replay(capture, call.span)
        return result

    def _called_in_capture(self, call: Call, result: Value, capture: Capture) -> Value:
        made = call.receiver.made_by if isinstance(call.receiver, External) else None
        if made and call.receiver and call.name.startswith("torch.optim.") and call.name.endswith(".step"):
            self._step(call.receiver, made, Use(capture, call.span, self.vm.via()))
        elif call.name in knowledge.names("graphs", "capture", "changing"):
            return noted(result, Derived(frozenset(), call.span))
        elif call.name.startswith(("math.", "builtins.")) and isinstance(result, Scalar):
            return _derived(result, tuple(call.arguments))
        return result

    def replay(self, capture: Capture, span: Span, copies_inputs: bool = False) -> None:
        self._replayed.add(capture)
        live = {scope for frame in self.vm.frame.stack() for scope in _chain(frame.scope)}
        for slot, change in self.cells.items():
            use, owner = change.use, slot[0] if isinstance(slot, tuple) else None
            if change.kind == "rebound" and isinstance(owner, Scope) and owner.parent and owner not in live:
                continue  # a variable of a call that has returned
            if use.capture != capture or self._is_captured_anew(change, capture):
                continue
            if change.kind == "rebound":
                event = ReboundInput(change.span, use.span, span, self.vm.via())
                if not copies_inputs:
                    self._found.append((_storage(change.new), change.loop in self.vm.loops, event))
            elif change.kind != "advanced":
                broken = BrokenCapture(
                    change.kind, use.span, capture.span, (change.span, span), use.doubt, use.via
                )
                self._found.append((None, False, broken))
            elif reader := self._uses.get(change.new):
                broken = BrokenCapture(
                    "advanced", reader.span, capture.span, (change.span, span), use.doubt, reader.via
                )
                self._found.append((None, False, broken))

    def _is_captured_anew(self, change: Change, capture: Capture) -> bool:
        """As when a loop makes a graph for each size."""
        is_stale = capture.born > change.use.capture.born and not change.is_current
        return change.kind != "advanced" and (
            is_stale or any(loop.span.contains(change.span) for loop in capture.loops)
        )

    def finished(self) -> None:
        """A name may be reused for the next batch, so long as something copies into the graph's tensor."""
        for storage, in_each_pass, event in self._found:
            if storage not in self._filled or (in_each_pass and not self._filled[storage]):
                self.vm.facts.add(event)


def _storage(value: Value | None) -> Storage | None:
    tensor = value.tensor if isinstance(value, Opaque) else value
    return tensor.storage if isinstance(tensor, Tensor) else None


def _chain(scope: Scope | None) -> Iterator[Scope]:
    while scope:
        yield scope
        scope = scope.parent


def _owner(scope: Scope, name: str) -> Scope:
    return next((one for one in _chain(scope) if name in one.cells), scope)


def _cell(owner: Scope | Value, key: Hashable) -> Hashable:
    """The same for an object and for its copies with other notes."""
    if isinstance(owner, Scope):
        return owner, key
    return id(getattr(owner, "attributes", getattr(owner, "cells", owner))), key


def _is_number(value: Value) -> bool:
    return isinstance(usual_value(value), int | float) or (
        isinstance(value, Scalar) and value.kind == "number"
    )


def _may_be_number(value: Value) -> bool:
    if isinstance(value, Constant):
        return isinstance(value.value, int | float)
    is_plain = isinstance(value, Opaque) and not value.likely_tensor and value.tensor is None
    return (
        is_plain or value.note(Derived) is not None or (isinstance(value, Scalar) and value.kind == "number")
    )


def _numbers(call: Call) -> list[Value]:
    given = call.leaves()
    bounds = [bound for one in given if isinstance(one, Slice) for bound in one.bounds]
    return list(filter(_may_be_number, [*given, *bounds]))


def _derived(result: Value, operands: tuple[Value, ...], is_periodic: bool = False) -> Value:
    earlier = [note for one in operands if (note := one.note(Derived))]
    if not _may_be_number(result) and not earlier:
        return result
    sources = frozenset(filter(_may_be_number, operands)).union(*(one.sources for one in earlier))
    drawn_at = next((one.drawn_at for one in earlier if one.drawn_at), None)
    return noted(result, Derived(sources, drawn_at, is_periodic or any(one.is_periodic for one in earlier)))
