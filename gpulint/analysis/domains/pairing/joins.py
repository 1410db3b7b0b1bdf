"""A side stream that is forked, and whose work is then used or left behind with no wait."""

from __future__ import annotations

import re
from functools import cached_property

from gpulint.analysis.domains import nearby
from gpulint.analysis.domains.ordering.events import Act, StreamRace, Touch
from gpulint.analysis.domains.pairing.blocks import BlockTracker
from gpulint.analysis.domains.pairing.operands import computes, is_work, operands_of
from gpulint.analysis.domains.pairing.outline import (
    RECORDS,
    Block,
    Outline,
    joins_stream,
    last_assignment,
    name_of,
    on_path,
    waiter,
)
from gpulint.analysis.domains.pairing.streams import StreamFlow
from gpulint.analysis.domains.pairing.tree import tree_of
from gpulint.source.python import nodes

_SENDING = ("broadcast", "send", "isend")  # may leave nothing to wait for
_BLANK = ("empty", "empty_like", "new_empty")


class Joins(BlockTracker):
    def race(self, outline: Outline, block: Block) -> StreamRace | None:
        calls = on_path(outline, block)
        is_forked = any(
            call.end <= block.node.end and waiter(outline, call) == block.stream for call in calls
        )
        later = [call for call in calls if call.start > block.node.start]
        wait = next((one for one in later if self.blocks.may_order(outline, one, block.stream, False)), None)
        is_open = (
            is_forked and not wait and not any(joins_stream(outline, call, block.stream) for call in later)
        )
        return self._used_early(outline, block, wait, is_forked) or (
            self._abandoned(outline, block) if is_open else None
        )

    def _used_early(
        self, outline: Outline, block: Block, wait: nodes.Call | None, is_forked: bool
    ) -> StreamRace | None:
        setting = outline.settings[block.node.manager]
        for node in outline.nodes:
            there = outline.settings[node]
            if node.start < block.node.end or there.excludes(setting) or there.stream == block.stream:
                continue
            if node.end > setting.reach or (wait and node.end >= wait.end):
                break
            hands_over = isinstance(node, nodes.Return)
            if hands_over and (wait or not is_forked or self._caller_may_join(outline, block)):
                continue
            for name in operands_of(node):
                if writer := (self._writer if is_forked else _upload)(outline, name, block):
                    switch = self.span(there.block.node.manager) if there.block else None
                    act = Act.HANDS_OVER if hands_over else Act.READS
                    return StreamRace(
                        self._written(writer, block), Touch(self.span(node), act, switch=switch)
                    )
        return None

    def _written(self, writer: nodes.Node, block: Block) -> Touch:
        return Touch(self.span(writer), Act.WRITES, switch=self.span(block.node.manager))

    def _writer(self, outline: Outline, name: nodes.Name, block: Block) -> nodes.Node | None:
        """What in a block assigns a variable, or fills the blank tensor that it holds."""
        made = last_assignment(outline, name, outline.settings[block.node.manager])
        if made is None:
            return None
        if isinstance(made.value, nodes.Call) and name_of(made.value) in _BLANK:
            users = (
                call
                for call in outline.calls
                if call.start > made.end
                and any(one.name == name.name for one in (*operands_of(call), *outline.captured(call)))
            )
            first = next(users, None)
            return first if first and outline.settings[first].block is block else None
        is_inside = outline.settings[made].block is block
        return made if is_inside and computes(self.vm, outline, made, is_on_gpu=True) else None

    def _caller_may_join(self, outline: Outline, block: Block) -> bool:
        attribute = re.escape(block.stream.removeprefix("self."))
        return (
            not block.stream.startswith("self.")
            or any(name_of(call) in RECORDS for call in on_path(outline, block))
            or self.blocks.elsewhere(block, forks=False)
            or any(
                re.search(rf"\((?!self\.{attribute})[\w.]+\.{attribute}\)", text)
                for text in nearby.importer_texts(self.vm.facts)
            )
            or self.blocks.is_left_to_caller(outline.function, block, forks=False)
        )

    def _abandoned(self, outline: Outline, block: Block) -> StreamRace | None:
        """The object keeps the stream, and its other methods wait for it only after work of their own."""
        inside = [call for call in outline.calls if outline.settings[call].block is block]
        work = next((call for call in inside if is_work(call) or name_of(call) == "copy_"), None)
        if not work or not re.fullmatch(r"self\.\w+(\[.*\])?", block.stream):
            return None
        if block.attribute in self.hazards.racing or any(name_of(call) in _SENDING for call in inside):
            return None
        tree = tree_of(self.vm)
        named = tree.named(block.attribute, nodes.Attribute)
        attribute = next((one for one in named if outline.function in tree.above(one)), None)
        is_custom = any(one.attribute == block.attribute for one in self._paired.values())
        flow = StreamFlow(self.vm.facts, tree, self._paired, is_custom)
        if not attribute or flow.from_field(attribute).is_used:
            return None
        if self.blocks.is_left_to_caller(outline.function, block, forks=False):
            return None
        return StreamRace(self._written(work, block), Touch(self.span(block.node.manager), Act.HANDS_OVER))

    @cached_property
    def _paired(self) -> dict[nodes.Call, Block]:
        """The joins that close a fork in their own function."""
        return {
            call: block
            for outline in self.blocks.outlines
            for block in outline.blocks
            if any(
                one.end <= block.node.end and waiter(outline, one) == block.stream for one in outline.calls
            )
            for call in outline.calls
            if call.start > block.node.start and joins_stream(outline, call, block.stream)
        }


def _upload(outline: Outline, name: nodes.Name, block: Block) -> nodes.Node | None:
    """A copy to the GPU needs no fork, so it is evidence enough by itself."""
    made = last_assignment(outline, name, outline.settings[block.node.manager])
    if not made or outline.settings[made].block is not block or not isinstance(made.value, nodes.Call):
        return None
    is_async = "non_blocking=True" in map(outline.text, made.value.arguments)
    return (
        made
        if is_async and name_of(made.value) in ("to", "cuda") and "cpu" not in outline.text(made)
        else None
    )
