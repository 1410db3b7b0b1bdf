"""Collectives and point-to-point calls, and the handles of the asynchronous ones."""

from __future__ import annotations

from functools import cache

from gpulint.analysis.domains.ordering.base import listed
from gpulint.analysis.domains.ordering.buffers import Buffer, attach, end_of, held, storages_held
from gpulint.analysis.domains.ordering.events import Access, AccessKind, BusyBuffer
from gpulint.analysis.domains.ordering.hazards import Assumption, HazardTracker
from gpulint.analysis.domains.ordering.lifetimes import Lifetimes
from gpulint.analysis.domains.ordering.syntax import (
    asks_about_a_tensor,
    is_a_statement,
    statement_at,
    variables_in,
)
from gpulint.analysis.domains.ordering.timeline import HOST, MAIN, Kind, Queue, Work
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Fact,
    Function,
    Mapping,
    Opaque,
    Sequence,
    Tensor,
    Value,
    accelerator_among,
    leaves,
    literal,
    noted,
    sequence,
)
from gpulint.knowledge import table
from gpulint.source.python import nodes
from gpulint.source.text import Span


@frozen
class Handle(Fact):
    works: frozenset[Work]

    def joined(self, other: Handle | None) -> Handle:
        return Handle(self.works | other.works) if other else self


@cache
def _signatures() -> dict[str, list[str]]:
    rows, modules = table("ordering")["collectives"], table("ordering")["distributed"]["modules"].split()
    return {f"{module}.{name}": row.split() for name, row in rows.items() for module in modules}


class Collectives(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._started: dict[Work, bool] = {}  # in this entry, and whether it may write
        self._kept: set[Work] = set()  # whose handles are somewhere that is not followed
        self._on_host: set[Work] = set()
        self._overwritten: set[Work] = set()  # whose handles the next pass of their loop replaces

    def entry_started(self, entry: Entry) -> None:
        self._started = {work: writes for work, writes in self._started.items() if entry.instance}

    def intercept(self, callee: Value, call: Call) -> Value | None:
        """A library's own wrappers of the collectives, which lead to a backend that is chosen at run time."""
        if not isinstance(callee, Function) or callee.scope.path == self.vm.facts.path or not call.node:
            return None
        name, written = callee.node.name.removesuffix("_fn"), [one.name for one in callee.node.parameters]
        signature = table("ordering")["collectives"].get(name, "").split()
        if not signature or written[:1] != [signature[0][1:]] or "async_op" not in call.keywords:
            return None
        return self._collective(name, signature, call, Opaque())

    def _collective(self, name: str, signature: list[str], call: Call, result: Value) -> Value:
        position = signature.index("async_op") if "async_op" in signature else None
        flag = Constant(True) if name in ("isend", "irecv") else call.get(position, "async_op")
        work = self._start(call, *_operands(call, signature), flag)
        return noted(result, Handle(frozenset({work}))) if work else result

    def called(self, call: Call, result: Value) -> Value:
        name = call.last_name
        is_alike = "async_op" in call.keywords and call.name.startswith(".") and bool(call.values())
        if signature := _signatures().get(call.name) or (
            _row(name) if is_alike and name != "barrier" else None
        ):
            return self._collective(name, signature, call, result)
        if name == "batch_isend_irecv" and (work := self._start(call, *_batched(call), Constant(True))):
            return sequence("list", [noted(result, Handle(frozenset({work})))], exact=False)
        if self._started and call.name == "torch.distributed.barrier" and "async_op" not in call.keywords:
            self._wait(frozenset(self._started))  # a group runs its collectives in order
        if name == "get_future" and call.receiver:
            if future := call.receiver.note(Handle):
                return noted(result, future)
            name = "wait"  # whose future it is, is not known
        if self._started and call.receiver and name in listed("distributed", "waits"):
            handle = call.receiver.note(Handle)
            only_asks = name == "is_completed" and is_a_statement(self.vm, call)
            if (handle or isinstance(call.receiver, Opaque)) and not only_asks:
                self._wait(handle.works if handle else frozenset(self._started))
        return result

    def _start(
        self, call: Call, inputs: list[Value], outputs: list[Value], flag: Value | None
    ) -> Work | None:
        timeline, memory = self.timeline, self.memory
        reads, writes = memory.buffers(inputs, call.span), memory.buffers(outputs, call.span)
        sizes = [one for one in call.values() if isinstance(one, External) and one.name.startswith("numpy.")]
        self.hazards.on_host(call.span, memory.buffers([*sizes], call.span))
        memory.tensors.update(buffer.storage for buffer in reads + writes)
        operands = [leaf for value in inputs + outputs for leaf in leaves(value)]
        on_host = any(map(memory.is_host, operands))
        for one in operands:
            if isinstance(one, Tensor) and not one.note(Buffer):
                attach(one, Buffer(one.storage))  # so that a join with another tensor does not lose it
        queue, device = timeline.current.queue, accelerator_among(operands)
        issued = timeline.stamp(Work(Kind.COLLECTIVE, queue, call.span))
        self.hazards.check_inputs(issued, [] if on_host else reads or writes)
        if on_host:
            self.hazards.on_host(call.span, reads + writes)
        self.hazards.check(issued, reads, writes)
        if flag is None or (isinstance(flag, Constant) and not literal(flag)):
            if call.last_name == "broadcast" and not any(
                timeline.is_unwritten(one.storage) for one in writes
            ):
                reads, writes = writes, []  # this may be the rank that sends
            if not on_host:
                work = timeline.stamp(Work(Kind.KERNEL, queue, call.span, device, True))
                self.vm.tracker(Lifetimes).note(timeline.enqueue(work, reads, writes), reads + writes, [])
            return None
        own = Queue(call.span, timeline.run, is_collective=True)
        timeline.wait(own, timeline.now(queue), assumed=True)
        work = Work(Kind.COLLECTIVE, own, call.span, device, True, optional=not isinstance(flag, Constant))
        self._started[timeline.enqueue(timeline.stamp(work), reads, writes)] = bool(outputs or not inputs)
        if on_host:
            self._on_host.add(work)
        if work.optional and not is_a_statement(self.vm, call):
            self._kept.add(work)  # where its handle goes depends on the flag
        if self._is_overwritten(call):
            self._overwritten.add(work)
        return work

    def only_held_by(self, handle: Value, others: list[Value]) -> Work | None:
        """The pending work, which fills a buffer, for which only this handle can wait."""
        for work in self._handles([handle]) - self._kept - self._handles(others):
            if self._started.get(work) and not work.optional and not self.timeline.follows(MAIN, work):
                return work
        return None

    def _keep(self, works: frozenset[Work]) -> None:
        self._kept |= works
        for work in works:
            # The paths that drop a handle which others keep are taken to be those without the flag.
            if work.optional or (work.frames[0] is self.vm.frame and self.vm.guards > work.guards):
                work.optional = work.completed = True

    def _is_overwritten(self, call: Call) -> bool:
        """Whether the handle goes into a variable that its loop never reads."""
        loop = self.vm.loops[-1] if self.vm.loops else None
        statement = statement_at(self.vm, call.span) if loop and loop.frame is self.vm.frame else None
        if not loop or not isinstance(statement, nodes.Assign) or statement.value is not call.node:
            return False
        names = [one.name for one in nodes.walk(loop.node) if isinstance(one, nodes.Name)]
        return names.count(nodes.path_of(statement.targets[0])) == 1

    def _wait(self, works: frozenset[Work]) -> None:
        """One handle stands for all that a loop has put into a container."""
        sites = {work.span for work in works}
        latest = max((work.time for work in works), default=0)
        siblings = (work for work in self._started if work.span in sites and work not in self._overwritten)
        chains = {work.via for work in works}
        for work in {*works, *(one for one in siblings if one.via in chains or one.time < latest)}:
            waiter = HOST if work in self._on_host else self.timeline.current.queue
            self.timeline.wait(waiter, self.timeline.now(work.queue))

    def _handles(self, values: list[Value]) -> frozenset[Work]:
        return frozenset(
            work for one in held(values) if (handle := one.note(Handle)) for work in handle.works
        )

    def escaped(self, call: Call) -> None:
        if self._started and "async_op" not in call.keywords and (works := self._handles(call.values())):
            self._kept |= works
            if call.last_name not in listed("calls", "keeping"):
                self._wait(works)

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if self._started:
            self._keep(self._handles([value]))

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if self._started:
            self._keep(self._handles([key, value]))

    def yielded(self, value: Value, span: Span) -> None:
        if self._started:
            self._kept |= self._handles([value])

    def returned_early(self, value: Value, span: Span) -> None:
        """A `return` that skips the wait, on a path where the work has certainly begun."""
        vm = self.vm
        has_cleanup = any(len(catcher.kinds) > 2 for catcher in vm.frame.catchers)
        for work in () if has_cleanup else self._started:
            is_local = vm.frame is work.frames[0] and work not in self._kept and not work.optional
            if not is_local or not work.guards < vm.guards or self.timeline.follows(MAIN, work):
                continue
            outputs = (use for storage in storages_held([value]) for use in self.timeline.uses(storage))
            if any(one is work and writes for one, _, writes in outputs) and not self._may_be_meant(
                work, value
            ):
                event = BusyBuffer(work.access(AccessKind.WRITES), Access(span, AccessKind.HANDS_OVER))
                self.hazards.add(event, work.span)

    def _may_be_meant(self, work: Work, result: Value) -> bool:
        """Whether the handle goes along, or the way to the `return` may be a choice not to wait."""
        vm = self.vm
        tests = [test for test, _ in vm.tests_passed(vm.guards - work.guards)]
        outliving = [result, *variables_in(vm, tests), *(vm.frame.call.values() if vm.frame.call else ())]
        is_kept = work in self._handles([*outliving, *vm.defined])
        return is_kept or not all(asks_about_a_tensor(vm, test) for test in tests)

    def function_left(self, function: Function, result: Value) -> Value:
        frame = self.vm.frame
        if self._started and frame.depth == 1 and frame.call and frame.call.node is None:
            parameters = [frame.scope.cells.get(parameter.name) for parameter in function.node.parameters]
            roots = [
                result,
                *frame.call.values(),
                *parameters,
                *self.vm.defined,
                *self.vm.top_level.cells.values(),
            ]
            self._report_lost(function, self._handles([root for root in roots if root]))
        return result

    def _report_lost(self, function: Function, reachable: frozenset[Work]) -> None:
        """A function that returns without the handle leaves its caller no way to wait."""
        sites = {work.span for work in reachable | self._kept} | {span for span, _ in self.timeline.awaited}
        for work, writes in self._started.items():
            if (
                writes
                and work.run == self.timeline.run
                and work.span not in sites
                and not self.timeline.follows(MAIN, work)
            ):
                later = Access(end_of(function), AccessKind.HANDS_OVER)
                assumption = Assumption("wait_on_device", within=function.node, unawaited=(work.span, MAIN))
                self.hazards.add(BusyBuffer(work.access(AccessKind.WRITES), later), work.span, assumption)


def _row(name: str) -> list[str]:
    """For a callee that is not known. Nearly every collective writes its first argument."""
    row: str = table("ordering")["collectives"].get(name, ">tensor")
    return row.split()


def _operands(call: Call, signature: list[str]) -> tuple[list[Value], list[Value]]:
    marked = [(word[0], call.get(position, word[1:])) for position, word in enumerate(signature)]
    inputs, outputs = ([value for mark, value in marked if value and mark == wanted] for wanted in "<>")
    return inputs, outputs


def _batched(call: Call) -> tuple[list[Value], list[Value]]:
    """What a list of `P2POp` sends and receives."""
    operands: dict[str, list[Value]] = {"isend": [], "irecv": []}
    given = call.get(0, "p2p_op_list")
    for operation in leaves(given) if isinstance(given, Sequence | Mapping) else ():
        made = operation.made_by if isinstance(operation, External) else None
        kind, tensor = (made.get(0, "op"), made.get(1, "tensor")) if made else (None, None)
        if isinstance(kind, External) and tensor:
            operands.get(kind.name.rpartition(".")[2], []).append(tensor)
    return operands["isend"], operands["irecv"]
