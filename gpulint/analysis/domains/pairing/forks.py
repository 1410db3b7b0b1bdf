"""A side stream that starts on a tensor without waiting for it."""

from __future__ import annotations

import re
from dataclasses import replace

from gpulint.analysis.domains.ordering.events import Act, StreamRace, Touch
from gpulint.analysis.domains.pairing.blocks import BlockTracker
from gpulint.analysis.domains.pairing.operands import changes_state, computes, is_tensor, is_work, operands_of
from gpulint.analysis.domains.pairing.outline import (
    CURRENT,
    WAITS,
    Block,
    Outline,
    awaited,
    joins_stream,
    last_assignment,
    marked,
    name_of,
    on_path,
    receiver_of,
    recording,
)
from gpulint.source.python import nodes

_CAPTURES = re.compile(r"(?:^|_)graph$|CUDAGraph$")


class Forks(BlockTracker):
    def race(self, outline: Outline, block: Block) -> StreamRace | None:
        switch, calls = self.span(block.node.manager), on_path(outline, block)
        if switch in self.timeline.uploading or _is_optional(outline, block):
            return None
        joins = [call for call in calls if joins_stream(outline, call, block.stream)]
        joined = max((call.end for call in joins if call.end < block.node.start), default=0)
        later = (call for call in calls if call.start > block.node.start)
        is_joined = any(call in joins or name_of(call) in self.blocks.helpers for call in later)
        is_alone = not self.blocks.elsewhere(block, forks=True)
        forked = 0  # up to where the main stream's work may have been waited for
        is_missing = is_alone and is_joined
        for call in (call for call in calls if call.end <= block.node.end):
            if self.blocks.may_order(outline, call, block.stream, forks=True):
                mark = recording(outline, call)
                forked = max(forked, (mark if mark and marked(outline, mark) == CURRENT else call).end)
                is_missing &= call.end <= joined or name_of(call) not in (*WAITS, "synchronize")
            elif outline.settings[call].block is block and not _is_a_move(outline, call):
                used = Touch(self.span(call), Act.READS, switch=switch)
                made = self._made_on_main(outline, block, call, max(forked, joined), is_missing)
                if not made and not forked and (is_joined or _is_own(outline, block)):
                    made = self._given(outline, block, call, is_joined) if is_alone else None
                    made = made or (self._expected(outline, block, call) if is_joined else None)
                if made:
                    return StreamRace(made, used)
                changes = is_missing and not (forked or joined) and changes_state(call)
                if changes and joins and awaited(outline, joins[-1]) and not self._is_left(outline, block):
                    # It is joined because the main stream uses it, as that may still do from the last call.
                    earlier = Touch(self.span(joins[-1]), Act.READS)
                    return StreamRace(earlier, replace(used, act=Act.WRITES))
        return None

    def _made_on_main(
        self, outline: Outline, block: Block, call: nodes.Call, since: int, is_missing: bool
    ) -> Touch | None:
        """Unless a fork is plainly missing, only fresh work counts: no view, nothing from before a loop."""
        for name in *operands_of(call), *outline.captured(call):
            made = last_assignment(outline, name)
            if not made or made.start < since or outline.settings[made].stream != CURRENT:
                continue
            is_fresh = outline.settings[made].loop is outline.settings[block.node.manager].loop
            is_work_on_main = is_fresh and computes(self.vm, outline, made)
            if (is_missing or is_work_on_main) and is_tensor(self.vm, outline, name):
                return Touch(self.span(made), Act.WRITES)
        return None

    def _given(self, outline: Outline, block: Block, call: nodes.Call, is_joined: bool) -> Touch | None:
        parameters = {one.name: one for one in outline.function.parameters}
        for name in *operands_of(call), *outline.captured(call):
            if name.name in parameters and not last_assignment(outline, name):
                is_input = is_joined and not parameters[name.name].annotation and _is_shared(outline, name)
                if (is_input or is_tensor(self.vm, outline, name)) and not self._is_left(outline, block):
                    return Touch(self.span(parameters[name.name]), Act.CALLS)
        return None

    def _expected(self, outline: Outline, block: Block, call: nodes.Call) -> Touch | None:
        """What shows that a fork is due, whatever the block computes with."""
        sign = (_unused_mark(outline, block) or _warm_up_stream(outline, block)) if is_work(call) else None
        return Touch(self.span(sign), Act.WRITES) if sign else None

    def _is_left(self, outline: Outline, block: Block) -> bool:
        return self.blocks.is_left_to_caller(outline.function, block, forks=True)


def _is_a_move(outline: Outline, call: nodes.Call) -> bool:
    """It may be an upload into new memory, which needs no fork."""
    is_kept = any(one.value is call for made in outline.assignments.values() for one in made)
    return is_kept and any(one.keyword == "non_blocking" for one in call.arguments)


def _is_shared(outline: Outline, name: nodes.Name) -> bool:
    """Whether it is the one input of a call on each stream, and their results are combined by arithmetic."""
    results: dict[str, str] = {}
    for variable, assignments in outline.assignments.items():
        for one in assignments:
            if isinstance(one.value, nodes.Call) and [*map(outline.text, one.value.arguments)] == [name.name]:
                results[outline.settings[one].stream] = variable
    sums = (node for node in outline.nodes if isinstance(node, nodes.Binary))
    return len(results) == 2 and any(
        {one.name for one in operands_of(node)} == {*results.values()} for node in sums
    )


def _warm_up_stream(outline: Outline, block: Block) -> nodes.Assign | None:
    """A new stream on which a function runs what it goes on to capture as a graph."""
    made = [one for one in outline.assignments.get(block.stream, ()) if one.end < block.node.start]
    is_new = len(made) == 1 and isinstance(made[0].value, nodes.Call) and name_of(made[0].value) == "Stream"
    captures = any(call.start > block.node.end and _CAPTURES.search(name_of(call)) for call in outline.calls)
    return made[0] if is_new and captures else None


def _is_own(outline: Outline, block: Block) -> bool:
    """Whether the object made the stream, rather than being lent one that its owner may have forked."""
    made = rf"self\.{re.escape(block.attribute)}\b[^\n=]*=[^\n]*Stream\("
    return block.stream.startswith("self.") and bool(re.search(made, outline.source))


def _is_optional(outline: Outline, block: Block) -> bool:
    """Whether the block may as well stay on the current stream."""
    made = outline.assignments.get(block.stream, ())
    return any(isinstance(one.value, nodes.Conditional) and "current" in outline.text(one) for one in made)


def _unused_mark(outline: Outline, block: Block) -> nodes.Call | None:
    """An event that is recorded on the way to a block, as half of a fork, and then left alone."""
    source = outline.source
    for call in on_path(outline, block) if "enable_timing" not in source else ():
        event = receiver_of(call)
        if event and name_of(call) == "record" and call.end < block.node.start and len(call.arguments) < 2:
            later = source[call.end : outline.function.end].replace(f"{outline.text(event)}.record(", "")
            is_plain = all("stream" in one.keyword or one.keyword == "" for one in call.arguments)
            if is_plain and marked(outline, call) == CURRENT and outline.text(event) not in later:
                return call
    return None
