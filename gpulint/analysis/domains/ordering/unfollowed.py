"""Calls of unknown code in a function that forks or joins a stream.

Elsewhere such a call says nothing. Here the wait that is written shows that the side stream's block holds GPU
work, so a call that is given a tensor is taken to read it, and to make the block's results.
"""

from __future__ import annotations

import sys

from gpulint.analysis.domains.ordering.base import listed
from gpulint.analysis.domains.ordering.buffers import Buffer
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.ordering.syntax import function_at, statement_at
from gpulint.analysis.domains.ordering.timeline import Kind, Work
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import Call, External, Function, Opaque, Value, noted
from gpulint.knowledge import table
from gpulint.source.python import nodes
from gpulint.source.text import Span

_MODELLED = frozenset({"torch", "numpy", "cupy", "numba", *sys.stdlib_module_names})


class UnfollowedCalls(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._began = 0  # the timeline's time before the latest call
        self._escaped: Call | None = None

    def intercept(self, callee: Value, call: Call) -> None:
        self._began = self.timeline.time

    def escaped(self, call: Call) -> None:
        self._escaped = call

    def called(self, call: Call, result: Value) -> Value:
        timeline = self.timeline
        is_unmodelled = call is self._escaped and timeline.time == self._began
        if (
            is_unmodelled
            and (timeline.current.switch or not timeline.is_single_stream)
            and _may_compute(call)
        ):
            function = self._ordering_function(call.span)
            is_question = isinstance(statement_at(self.vm, call.span), nodes.If | nodes.While | nodes.Assert)
            if function and not is_question:
                self._queue(call, result, function)
        return result

    def function_left(self, function: Function, result: Value) -> Value:
        """A call in the block itself, which was followed only so far that its result is unknown."""
        current, call = self.timeline.current, self.vm.frame.call
        if not current.switch or not call or not call.node or not isinstance(result, Opaque):
            return result
        given = call.leaves()
        if (
            result in given
            or result.owner
            or self.memory.is_host(result)
            or not all(isinstance(note, Buffer) and note.storage.born for note in result.notes)
        ):
            return result
        ordering = self._ordering_function(current.switch)
        if ordering and ordering is function_at(self.vm, call.span) and not self.memory.is_tensor(result):
            result = noted(result, made := Buffer(self.vm.storage(call.span)))
            self.memory.tensors.add(made.storage)
            with self.vm.inside(self.vm.frame.caller or self.vm.frame):
                self.hazards.submit(Work(Kind.UNFOLLOWED, current.queue, call.span), [], [made])
        return result

    def _ordering_function(self, span: Span) -> nodes.Function | None:
        function = function_at(self.vm, span)
        return (
            function if function and self.vm.uses(function, table("ordering")["streams"]["waiting"]) else None
        )

    def _queue(self, call: Call, result: Value, function: nodes.Function) -> None:
        memory, current, span = self.memory, self.timeline.current, call.span
        # What a function runs on a side stream before it captures a graph is a warm-up with its inputs.
        warms_up = current.switch and self.vm.uses(function, table("ordering")["streams"]["capturing"])
        given = [
            one
            for one in call.leaves()
            if (memory.is_tensor(one) or (warms_up and isinstance(one, Opaque))) and not memory.is_host(one)
        ]
        reads = memory.buffers(given, span)
        writes = [buffer for buffer in reads if current.switch and self.timeline.is_unwritten(buffer.storage)]
        if reads and current.switch and isinstance(result, Opaque | External):
            writes.append(memory.fresh(result, span))
        if reads:
            work = Work(Kind.UNFOLLOWED, current.queue, span)
            self.hazards.check_inputs(work, reads)
            self.hazards.submit(work, reads, writes)


def _may_compute(call: Call) -> bool:
    """Rather than keep, describe or move its arguments, or hand back the means to wait."""
    name = call.last_name
    return not (
        call.name.partition(".")[0] in _MODELLED
        or name in listed("calls", "idle")
        or name in listed("calls", "keeping")
        or name.lstrip("_")[:1].isupper()
        or call.keywords.keys() & {"non_blocking", "async_op"}
    )
