"""A file's side-stream blocks, and the calls and callers that may put them in order."""

from __future__ import annotations

import re
from functools import cached_property

from gpulint.analysis.domains import nearby
from gpulint.analysis.domains.ordering.base import OrderingTracker, last_name
from gpulint.analysis.domains.ordering.events import StreamRace
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.pairing.outline import (
    CURRENT,
    RECORDS,
    WAITS,
    Block,
    Outline,
    awaited,
    name_of,
    waiter,
)
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import Call, Value
from gpulint.knowledge import table
from gpulint.source.python import nodes
from gpulint.source.text import Span

_WAITING_TEXT = "synchronize( wait_stream( wait_event("
_ORDERS = re.compile(r"with [^\n]*stream|wait_stream\(|wait_event\(|\.wait\(|\.record(_event)?\(")
_MAY_WAIT = re.compile("(?i)" + "|".join(table("ordering")["forks"]["may_wait"].split()))
_EVENT = re.compile(r"(?i)event(?!_)")
_NEAREST = 2  # calls above a wait that count as waiting


class Blocks(OrderingTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._waiting: set[Span] = set()  # calls that lead to a wait

    def called(self, call: Call, result: Value) -> Value:
        function = self.vm.frame.function
        if function and last_name(call) in (*WAITS, "synchronize"):
            text = self.vm.text_of(function.scope.path)[function.node.start : function.node.end]
            if not re.search(r"with [^\n]*\bstream\(", text) or " yield" in text:  # else it waits for its own
                self._waiting.update(self.vm.via()[:_NEAREST])
        return result

    @cached_property
    def outlines(self) -> list[Outline]:
        text = self.vm.text_of(self.vm.facts.path)
        if not nearby.mentions(text, "wait_ .record .stream("):
            return []
        functions = (node for node in nodes.walk(self.vm.module.body) if isinstance(node, nodes.Function))
        return [
            Outline(function, text)
            for function in sorted(functions, key=lambda one: one.start)
            if _ORDERS.search(text, function.start, function.end)
        ]

    @cached_property
    def helpers(self) -> set[str]:
        """The file's functions that wait for work that is not their own."""
        return {
            outline.function.name
            for outline in self.outlines
            if not outline.blocks and any(name_of(call) in WAITS for call in outline.calls)
        } - {"forward"}

    @cached_property
    def _forking(self) -> set[tuple[str, str]]:
        """The file's functions, each with the streams that it makes wait."""
        functions = (outline for outline in self.outlines if outline.function.name != "forward")
        return {(one.function.name, waiter(one, call)) for one in functions for call in one.calls}

    def may_order(self, outline: Outline, call: nodes.Call, stream: str, forks: bool) -> bool:
        """Whether a call may make a stream wait, or else make another wait for it."""
        name, setting = name_of(call), outline.settings[call]
        if name in WAITS:
            others = {CURRENT, *(block.stream for block in outline.blocks)} - {stream}
            if forks:
                return waiter(outline, call) not in others
            unrelated = others - _followers(outline) | {CURRENT}
            return waiter(outline, call) != stream and awaited(outline, call) not in unrelated
        is_switch = any(call is block.node.manager for block in outline.blocks)
        if is_switch or name in (*RECORDS, "record_stream", "stream") or name.startswith("is_"):
            return False
        given = [outline.stream(argument.value, setting) for argument in call.arguments]
        is_given_the_means = stream in given or any(map(_EVENT.search, given))
        return (
            bool(_MAY_WAIT.search(name))
            or name in self.helpers
            or (forks and (name, stream) in self._forking)
            or Span(self.vm.facts.path, call.start, call.end) in self._waiting
            or (is_given_the_means and setting.stream != stream)
        )

    def elsewhere(self, block: Block, forks: bool) -> bool:
        """Whether another function does that half alone, for a stream that an object keeps."""
        attribute, text = block.stream.rpartition(".")[2], self.vm.text_of(self.vm.facts.path)
        for outline in self.outlines if "." in block.stream else ():
            renames = f".{attribute} =" in text[outline.function.start : outline.function.end]
            for call in outline.calls:
                stream = waiter(outline, call) if forks else awaited(outline, call)
                if (stream.endswith(attribute) or (stream and renames)) and not any(
                    one.stream == stream and (one.node.end > call.start) == forks for one in outline.blocks
                ):
                    return True
        return False

    def is_left_to_caller(self, function: nodes.Function, block: Block, forks: bool) -> bool:
        """Whether a caller may do that half. For a stream that an object keeps, it has to name it."""
        name, is_kept = function.name, block.stream.startswith("self.")
        if name == "forward" and is_kept and forks:
            return False  # the callers that name it are those of any module
        others = (text for text in nearby.importer_texts(self.vm.facts) if f"def {name}(" not in text)
        for text in self.vm.text_of(self.vm.facts.path), *others:
            for call in re.finditer(rf"(?<!def )\b{name}\(", text):
                above = text[max(text.rfind("def ", 0, call.start()), 0) : call.start()]
                near = above if forks else text[call.end() :].partition("def ")[0]
                names_it = not is_kept or nearby.mentions(near, f"synchronize( {block.attribute}")
                if names_it and nearby.mentions(near, _WAITING_TEXT):
                    return True
        return False


def _followers(outline: Outline) -> set[str]:
    """The streams that may wait for a side stream, so that a wait for them can stand for a wait for it."""
    return {waiter(outline, call) for call in outline.calls if awaited(outline, call) != CURRENT}


class BlockTracker(HazardTracker):
    """Looks at each block in turn."""

    @cached_property
    def blocks(self) -> Blocks:
        return self.vm.tracker(Blocks)

    def race(self, outline: Outline, block: Block) -> StreamRace | None:
        raise NotImplementedError

    def finished(self) -> None:
        for outline in self.blocks.outlines:
            for block in outline.blocks:
                key = StreamRace, self.span(block.node.manager)
                is_known = key in self.hazards.reported or self._is_racing(block)
                if not is_known and (race := self.race(outline, block)):
                    self.hazards.reported.add(key)
                    self.vm.facts.add(race)

    def _is_racing(self, block: Block) -> bool:
        """Where a helper makes the switch, a race that was found in the block has its key in that helper."""
        around, races = self.span(block.node), self.vm.facts.of(StreamRace)
        touches = (touch for race in races for touch in (race.earlier, race.later))
        switched = (one for one in touches if one.switch and not around.contains(one.switch))
        return any(around.contains(at) for one in switched for at in (one.span, *one.via))

    def span(self, node: nodes.Node) -> Span:
        return Span(self.vm.facts.path, node.start, node.end)
