"""The tensors that each replay overwrites, and where one is kept until after the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import field, replace

from gpulint.analysis.domains.graphs.captures import Captures
from gpulint.analysis.domains.graphs.events import OverwrittenOutput, UnreplayedOutput
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import names
from gpulint.analysis.model.frames import Frame, Loop
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Method,
    Opaque,
    Sequence,
    Storage,
    Tensor,
    Value,
    is_none,
    leaves,
    leaves_of,
    mapped,
    noted,
)
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import Span


@frozen
class Replay(Fact):
    """A cell for each graph: its latest run."""

    span: Span
    step: int = field(compare=False)
    passes: tuple[tuple[Loop, int], ...] = field(compare=False)
    raises: bool = False


@frozen
class Output(Fact):
    graph: Span  # its capture, or the call that compiles it
    made_at: Span = field(compare=False)
    of: Replay | None = None  # the run whose result it has been taken for; the buffer itself has none
    kept_at: Span | None = field(default=None, compare=False)
    is_new: bool = field(default=True, compare=False)  # it has no values of its own from before the capture

    def joined(self, other: Output | None) -> Output:
        return self


@frozen
class Unreplayed(Fact):
    """A cell: the captures since the last replay of any graph. None is left if one path has replayed."""

    captures: frozenset[Span]

    def joined(self, other: Unreplayed | None) -> Unreplayed:
        return Unreplayed(self.captures & other.captures) if other else self


class GraphOutputs(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._replayed: defaultdict[Loop, dict[Span, Replay]] = defaultdict(dict)
        self._entered_at: dict[Frame, int] = {}
        self._yielded: dict[Span, Replay] = {}  # by a generator that replays for each value
        # Clones of outputs that no replay has filled. One that only gives its layout to a buffer is no fault.
        self._blank: dict[Storage, UnreplayedOutput] = {}  # of this entry, and not yet written
        self._unexplained: dict[Storage, UnreplayedOutput] = {}  # not yet written, nor asked for their layout

    def replay(self, graph: Span, span: Span, raises: bool = False) -> Replay:
        replay = Replay(span, self.vm.steps, self._passes(), raises)
        self.remember(graph, replay)
        self._settle()
        for loop in self.vm.loops:
            self._replayed[loop][graph] = replay
        return replay

    def entry_started(self, entry: Entry) -> None:
        self.remember(Unreplayed, None)  # its caller may have replayed
        self._blank.clear()

    def entry_finished(self, entry: Entry, result: Value) -> None:
        self._read_clones([result])

    def finished(self) -> None:
        for event in self._unexplained.values():
            self.vm.facts.add(event)

    def _read_clones(self, values: Iterable[Value]) -> None:
        for storage in _storages(values if self._blank else ()):
            if event := self._blank.pop(storage, None):
                self.vm.facts.add(event)

    def _explain_clones(self, values: Iterable[Value]) -> None:
        for storage in _storages(values if self._unexplained else ()):
            self._unexplained.pop(storage, None)

    def _keep_clones(self, values: Iterable[Value]) -> None:
        """It is stored for its values, whatever has been asked of it so far."""
        stored = _storages(values if self._blank else ())
        self._unexplained |= {one: self._blank[one] for one in stored if one in self._blank}

    def _follow_clones(self, operation: Operation, reads: bool) -> None:
        written, name = operation.written, operation.call.last_name
        if written and name in knowledge.names("graphs", "outputs", "fills"):
            self._blank.pop(written.storage, None)
            self._explain_clones([written])
            self._read_clones(one for one in operation.inputs if one is not written)
        elif operation.kind == "create":
            self._read_clones(operation.inputs)  # the model of `empty_like` is none of them
            self._explain_clones(operation.call.arguments[:1])
        elif reads or written:
            self._read_clones(operation.inputs)

    def escaped(self, call: Call) -> None:
        self._read_clones(call.values())
        is_opaque = not call.name.startswith(("torch.", "builtins.")) or call.name.endswith(".replay")
        if is_opaque and not self.vm.tracker(Captures).current:
            self._settle()

    def _settle(self) -> None:
        if Unreplayed in self.cells:
            self.remember(Unreplayed, Unreplayed(frozenset()))

    def _made(self, capture: Span, span: Span) -> Output:
        self.remember(Unreplayed, Unreplayed(frozenset({capture})))
        return Output(capture, span)

    def _passes(self) -> tuple[tuple[Loop, int], ...]:
        return tuple((loop, loop.passes) for loop in self.vm.loops)

    def operated(self, operation: Operation) -> None:
        capture, span = self.vm.tracker(Captures).current, operation.call.span
        if capture and capture.span in self.cells:
            self.remember(capture.span, None)  # it was a replay of an earlier capture at this place
        is_view = any(
            getattr(one, "storage", None) is tensor.storage
            for one in leaves(operation.result)
            for tensor in operation.inputs
        )
        reads = operation.kind != "create" and not is_view and not is_none(operation.result)
        self._follow_clones(operation, reads)
        is_clone = operation.call.name.endswith(".clone") and isinstance(operation.result, Tensor)
        for tensor in operation.inputs:
            self._use(
                tensor, span, reads or operation.kind == "store", operation.result if is_clone else None
            )
        if not capture and operation.written and operation.written.note(Output):
            self._settle()  # it has values now
        for result in leaves(operation.result):
            if not isinstance(result, Tensor):
                continue
            source = next((one for one in operation.inputs[:1] if one.storage is result.storage), None)
            note = source.note(Output) if source else self._made(capture.span, span) if capture else None
            if note and not result.note(Output):
                result.notes += (note,)
        if capture and (written := operation.written) and not written.registered and not written.note(Output):
            written.notes += (Output(capture.span, span, is_new=False),)

    def called(self, call: Call, result: Value) -> Value:
        captures, name = self.vm.tracker(Captures), call.name.rpartition(".")[2]
        if capture := captures.replayed_by(call):
            self.replay(capture.span, call.span)
        elif name in knowledge.names("graphs", "outputs", "keeps") and isinstance(call.receiver, Sequence):
            self._keep(call.values(), call.receiver.born, call.span)
        elif call.name in ("builtins.list", "builtins.tuple") and isinstance(result, Sequence):
            for output, replay in self._generated(call.get(0) or result, result):
                self.vm.facts.add(
                    OverwrittenOutput(
                        call.span, output.made_at, replay.span, None, replay.raises, self.vm.via()
                    )
                )
        elif isinstance(result, Opaque | External):
            given = call.leaves()
            if captures.current and any(isinstance(one, Tensor) for one in given):
                return noted(result, self._made(captures.current.span, call.span))
            if result.note(Output) and name not in knowledge.names("graphs", "outputs", "views"):
                return _plain(result)
        return result

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        is_description = name in ("shape", "ndim", "dtype", "device") and not isinstance(result, Method)
        if is_description or name in ("size", "numel"):
            self._explain_clones([owner])
        return _plain(result) if is_description and result.note(Output) else result

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if isinstance(owner, Mapping | Sequence) and not isinstance(key, Constant):
            self._keep([value], getattr(owner, "born", 0), span)

    def yielded(self, value: Value, span: Span) -> None:
        for loop in self.vm.loops:
            if loop.frame is self.vm.frame:
                replays = self._replayed[loop].items()
                self._yielded |= {
                    graph: one for graph, one in replays if not self._is_captured_in(graph, loop)
                }

    def _generated(self, source: Value, value: Value) -> list[tuple[Output, Replay]]:
        outputs = (one.note(Output) for one in leaves(value) if getattr(source, "kind", "") == "iterator")
        return [(one, self._yielded[one.graph]) for one in outputs if one and one.graph in self._yielded]

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        for output, replay in self._generated(source, element) if self._yielded and self.vm.loops else ():
            self._replayed[self.vm.loops[-1]][output.graph] = replay
        return element

    def collected(self, loop: Loop, result: Sequence) -> None:
        self._keep([result], 0, loop.span, [loop])

    def _keep(self, values: list[Value], born: int, span: Span, loops: list[Loop] | None = None) -> None:
        """It is put in a collection that outlives a pass of a loop that replays."""
        self._keep_clones(values)
        for output in (note for value in values for leaf in leaves(value) if (note := leaf.note(Output))):
            for loop in loops or self.vm.loops:
                replay = self._replayed[loop].get(output.graph)
                is_remade = loop.span.contains(output.graph) or self._is_captured_in(output.graph, loop)
                if replay and born < loop.born and not is_remade:
                    event = OverwrittenOutput(
                        span, output.made_at, replay.span, None, replay.raises, self.vm.via()
                    )
                    self.vm.facts.add(event)

    def _is_captured_in(self, graph: Span, loop: Loop) -> bool:
        return any(
            one.span == graph and loop in one.loops for one in self.vm.tracker(Captures).cells.values()
        )

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        if new and (taken := self._taken(new, span)) is not new:
            names.bind(self.vm, name, taken)

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        """Outside a loop that replays, it may be meant as the buffer itself."""
        self._keep_clones([value])
        output = value.note(Output)
        loops = [one for one in self.vm.loops if output and output.graph in self._replayed[one]]
        if (
            output
            and isinstance(owner, Instance)
            and loops
            and not self._is_captured_in(output.graph, loops[-1])
        ):
            self.vm.store.write(owner.attributes, name, self._taken(value, span))
            loops[-1].needs_second_pass = True

    def function_entered(self, function: Function, call: Call) -> None:
        self._entered_at[self.vm.frame] = self.vm.steps

    def function_left(self, function: Function, result: Value) -> Value:
        call = self.vm.frame.call
        return self._taken(result, call.span) if call and call.node else result

    def _taken(self, value: Value, span: Span) -> Value:
        """What is named or returned just after a replay is meant as the result of that replay."""

        def taken(one: Value) -> Value:
            output = one.note(Output)
            replay = self.cells.get(output.graph) if output else None
            if not output or not replay:
                return one
            if output.of:
                return noted(one, replace(output, kept_at=span)) if output.of is replay else one
            is_fresh = replay.passes == self._passes() and replay.step >= self._entered_at.get(
                self.vm.frame, 0
            )
            return noted(one, replace(output, of=replay, kept_at=span)) if is_fresh else one

        is_list = isinstance(value, Mapping) or (isinstance(value, Sequence) and value.kind != "tuple")
        return (
            value if is_list or not any(one.note(Output) for one in leaves(value)) else mapped(value, taken)
        )

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if isinstance(operands[0], Sequence):
            if operator in ("+", "+="):
                self._keep([operands[-1]], operands[0].born, span)
        elif operator != "[]":
            for one in operands:
                self._use(one, span)
        return result

    def _use(self, value: Value, span: Span, reads: bool = True, clone: Value | None = None) -> None:
        output, pending = value.note(Output), self.cells.get(Unreplayed)
        is_empty = output and output.is_new and not output.of and pending and output.graph in pending.captures
        if output and is_empty and reads and not self.vm.tracker(Captures).current:
            # It belongs to the file that captures, whichever helper reads it and whichever caller leads here.
            places = (span, *self.vm.via())
            at = next((one for one in places if one.path == output.graph.path), span)
            event = UnreplayedOutput(at, output.made_at, output.graph, places[places.index(at) + 1 :])
            if isinstance(clone, Tensor):
                self._blank[clone.storage] = self._unexplained[clone.storage] = event
            else:
                self.vm.facts.add(event)
        latest = self.cells.get(output.graph) if output else None
        if output and output.of and latest and latest.step > output.of.step:
            at = output.kept_at or output.of.span
            self.vm.facts.add(
                OverwrittenOutput(at, output.made_at, latest.span, span, latest.raises, self.vm.via())
            )


def _storages(values: Iterable[Value]) -> list[Storage]:
    return [leaf.storage for leaf in leaves_of(values) if isinstance(leaf, Tensor)]


def _plain(value: Value) -> Value:
    return replace(value, notes=tuple(one for one in value.notes if not isinstance(one, Output)))
