"""Loops that wait for the GPU on every pass, where one read would do."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpulint.analysis.domains.devices import loop_uses
from gpulint.analysis.domains.devices.events import LoopRead, Waste
from gpulint.analysis.evidence import costs
from gpulint.analysis.evidence.judge import Judge, Sighting
from gpulint.analysis.evidence.parameters import Parameters
from gpulint.analysis.evidence.sites import Site
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import classes
from gpulint.analysis.model.devices import Device, SymbolKind
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, Fact, Opaque, Scalar, Storage, Tensor, Value
from gpulint.analysis.torch import indexing, parameters
from gpulint.grades import Rate
from gpulint.source.python import nodes
from gpulint.source.text import Span

_SCALAR_READS = (".item", ".__bool__", ".__float__", ".__index__")


@frozen
class Picked(Fact):
    """The tensor is one part of another, or is computed from such a part and plain numbers."""

    source: Storage

    def joined(self, other: Picked | None) -> Picked | None:
        return self if self == other else None


class _Read(NamedTuple):
    event: LoopRead
    device: Device
    source: Storage | None  # of which it reads one element
    seen: Sighting
    beside: str = ""
    only_reads: bool = False  # its loop does little else


@dataclass
class _Pass:
    """What has been seen of one run of a loop."""

    reads: list[_Read] = field(default_factory=list)
    waits_anyway: bool = False  # it has a read that it needs
    uploads: bool = False  # with a blocking copy, which waits for the work before it too
    runs_a_model: bool = False
    works_on_host: bool = False  # through a library, which may well cost more than its reads
    is_outer: bool = False  # it holds another loop, whose work dwarfs one read


class LoopReads(Tracker):
    allows_summaries = True

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._running: defaultdict[Loop, _Pass] = defaultdict(_Pass)
        self._candidates: list[_Read] = []
        self._written: dict[Storage, int] = {}  # when each was last changed in place

    def operated(self, operation: Operation) -> None:
        vm = self.vm
        if not vm.loops:
            return
        if operation.written:
            self._written[operation.written.storage] = vm.steps
        if costs.uploads_a_list(operation):
            self._running[vm.loops[-1]].uploads = True
        if not operation.inputs or not operation.inputs[0].device.is_accelerator:
            return
        tensor, result, inner = operation.inputs[0], operation.result, vm.loops[-1]
        if not isinstance(inner.node, nodes.Comprehension) and not parameters.are_listed_by(inner.source):
            for outer in vm.loops[:-1]:
                self._running[outer].is_outer |= outer.frame is inner.frame
        if operation.kind == "layer" or operation.call.name.endswith(".backward"):
            for loop in vm.loops:
                self._running[loop].runs_a_model = True
        if operation.call.name.endswith(_SCALAR_READS):
            self._read(operation, tensor, vm.loops[-1])
        elif operation.call.name.endswith(".backward"):
            for outer in vm.loops[:-1]:
                self._running[outer].is_outer = True
        elif costs.waits(operation):
            self._waits(operation.call)
        elif isinstance(result, Tensor) and not operation.written and (source := _source_of_part(operation)):
            result.notes += (Picked(source),)

    def called(self, call: Call, result: Value) -> Value:
        if self.vm.loops and _is_blocking_upload(call, result):
            for loop in self.vm.loops:
                self._running[loop].uploads = True
        elif self.vm.loops and call.name.endswith(".synchronize"):
            self._waits(call)
        elif self.vm.loops and call.name.startswith("time."):
            loop = self.vm.loops[-1]
            if loop.passes == 1 and self._running[loop].reads:  # the read may be what makes the timing true
                self._waits(call)
        return result

    def escaped(self, call: Call) -> None:
        if self.vm.loops and not call.name.startswith(("builtins.", "torch.")):
            self._running[self.vm.loops[-1]].works_on_host = True

    def _waits(self, call: Call) -> None:
        for loop in self.vm.loops:
            self._running[loop].waits_anyway |= not self.vm.memo(
                loop_uses.is_occasional, loop.node, call.node
            )

    def _read(self, operation: Operation, tensor: Tensor, loop: Loop) -> None:
        vm, call, picked, seen = self.vm, operation.call, tensor.note(Picked), self._running[loop]
        if vm.frame.in_setup or vm.facts.path not in (call.span.path, loop.span.path):
            return
        if not vm.frame.in_step and loop_uses.is_slight(loop.node):
            return
        sighting = vm.tracker(Judge).sighting(call.span)
        if any(site.is_lazy_setup() for site in sighting.sites):
            return
        header = vm.span(_header(loop.node))._replace(path=loop.span.path)
        if parameters.are_listed_by(loop.source) and not picked:
            if self._is_for_each_gradient(call, loop):
                event = LoopRead(Waste.PARAMETERS, call.span, header, call.name, vm.via())
                self._candidates.append(_Read(event, tensor.device, None, _around(sighting, loop)))
            return
        if picked and picked.source.born <= loop.born:
            is_near = loop.frame in (vm.frame, vm.frame.caller)
            if is_near and (vm.frame.in_step or tensor.device.is_given or picked.source.born):
                event = LoopRead(Waste.ELEMENTS, call.span, header, call.name, vm.via())
                seen.reads.append(_Read(event, tensor.device, picked.source, sighting))
            return
        uses = self._uses_of(call, loop)
        if uses is None:
            seen.waits_anyway |= (
                not self.vm.memo(loop_uses.is_occasional, loop.node, call.node) or loop.frame is not vm.frame
            )
        elif uses or tensor.device.is_given or tensor.device.strength >= SymbolKind.MODULE:
            condition = Span(loop.span.path, uses[0].start, uses[0].end) if uses else None
            waste = Waste.RARELY_USED if uses else Waste.COLLECTED
            event = LoopRead(waste, call.span, header, call.name, vm.via(), condition)
            seen.reads.append(_Read(event, tensor.device, None, sighting))

    def _uses_of(self, read: Call, loop: Loop) -> list[nodes.Expression] | None:
        """See `conditions_of_use`. The read may also be in a method of a meter that the loop calls."""
        frame = self.vm.frame
        if loop.frame is frame:
            return loop_uses.conditions_of_use(loop.node, read.node) if read.node else None
        if (
            frame.caller is loop.frame
            and frame.function
            and frame.call
            and frame.call.node
            and loop_uses.only_collects(frame.function.node, read.span)
        ):
            return loop_uses.conditions_of_use(loop.node, frame.call.node, to_meter=True)
        return None

    def _is_for_each_gradient(self, call: Call, loop: Loop) -> bool:
        """Whether a loop over parameters reads in every step to sum or test, and not to report each value."""
        vm, function = self.vm, loop.frame.function
        parts = list(nodes.walk(loop.node))
        if loop.frame is not vm.frame or any(
            holds and loop_uses.is_periodic(test) for test, holds in vm.tests_passed()
        ):
            return False
        if not any(isinstance(part, nodes.Attribute) and part.name == "grad" for part in parts):
            return False
        if call.name.endswith("__bool__"):
            return function is not None and classes.derives_from(vm, function.owner, "optimizers")
        sums = (part.value for part in parts if isinstance(part, nodes.Update) and part.operator == "+")
        places = (
            [loop.node.element] if isinstance(loop.node, nodes.Comprehension) and not loop.node.key else sums
        )
        return any(place.start <= call.span.start < place.end for place in places)

    def loop_left(self, loop: Loop) -> None:
        seen = self._running.pop(loop, _Pass())
        is_brief = bool(seen.reads) and not seen.runs_a_model and loop_uses.walks_a_list(loop)
        is_busy = bool(seen.reads) and (
            seen.waits_anyway or seen.is_outer or seen.uploads or loop_uses.prints(loop.node)
        )
        for read in seen.reads:
            # A tensor that the loop changes has to be read again.
            if read.source and self._written.get(read.source, -1) <= loop.born:
                around = read.seen if seen.runs_a_model else _around(read.seen, loop)
                self._candidates.append(
                    read._replace(
                        seen=around,
                        beside="the loop waits for more than this" * is_busy,
                        only_reads=not seen.works_on_host,
                    )
                )
            elif not (read.source or seen.waits_anyway or seen.is_outer or is_brief):
                uploads = seen.uploads and read.event.waste is Waste.COLLECTED
                self._candidates.append(read._replace(beside="the loop's uploads wait too" * uploads))

    def finished(self) -> None:
        judge, best = self.vm.tracker(Judge), dict[Span, LoopRead]()
        for event, device, source, seen, beside, only_reads in self._candidates:
            symbol = device.symbol
            is_parameter = symbol and symbol.kind is SymbolKind.INPUT and source and not source.born
            if symbol and is_parameter and not self.vm.tracker(Parameters).is_main_input(symbol):
                continue
            if judge.strength(device) >= SymbolKind.CHOSEN and (grade := judge.grade(device, seen.entry)):
                if source and (site := _before_inner_loop(seen, event.loop)):
                    beside = beside or judge.wait_beside(site, only_copies=True)
                cost = judge.cost(seen, beside)
                # What a plain function computes from its arguments is on a GPU only where steps call it,
                # or where it is itself the step of a loop, as in sampling.
                least = Rate.LOOP if only_reads else Rate.STEP
                if source and not (seen.in_step or device.is_given) and cost.rate < least:
                    continue
                is_assumed = (
                    symbol is not None and symbol.kind is not SymbolKind.MODULE and not device.is_given
                )
                if source and is_assumed and cost.rate is Rate.LOOP and judge.is_once_an_item(seen):
                    cost = cost._replace(beside=beside or "that loop fetches its results or handles files")
                event = replace(event, grade=grade._replace(cost=cost))
                best[event.loop] = max(best.get(event.loop, event), event, key=_rate)
        for event in best.values():
            reads = (one.event for one in self._candidates if one.event.loop == event.loop)
            others = {one.span for one in reads if one.span.path == event.span.path} - {event.span}
            self.vm.facts.add(replace(event, others=tuple(sorted(others))))


def _rate(event: LoopRead) -> Rate:
    return event.grade.cost.rate if event.grade.cost else Rate.ONCE


def _before_inner_loop(sighting: Sighting, header: Span) -> Site | None:
    """The point at which a loop is entered, if another loop of the same function is around it."""
    site = next((one for one in sighting.sites if one.span.path == header.path), None)
    is_inner = site and any(site.holder.start < one.start < header.start for one in sighting.loops)
    return (
        site._replace(span=Span(header.path, header.start - 1, header.start)) if site and is_inner else None
    )


def _around(sighting: Sighting, loop: Loop) -> Sighting:
    """A loop that only reads costs little unless it is itself repeated."""
    return sighting._replace(loops=tuple(one for one in sighting.loops if one != loop.span))


def _is_blocking_upload(call: Call, result: Value) -> bool:
    source = call.receiver
    if not call.name.endswith((".to", ".cuda")) or "non_blocking" in call.keywords:
        return False
    if not isinstance(source, Tensor | Opaque) or not isinstance(result, Tensor | Opaque):
        return False
    is_placed = source.device.is_given or source.device.strength >= SymbolKind.INPUT
    return not is_placed and result.device.is_accelerator and result.device is not source.device


def _source_of_part(operation: Operation) -> Storage | None:
    tensor, *others = operation.inputs
    picked = tensor.note(Picked)
    if operation.kind == "index" and not others:
        index = operation.call.arguments[1]
        varies = any(isinstance(part, Scalar) and part.kind == "number" for part in indexing.parts_of(index))
        return picked.source if picked else tensor.storage if varies else None
    is_pointwise = operation.kind == "move" or (
        operation.row is not None and operation.row.mixing == "elementwise"
    )
    return picked.source if picked and is_pointwise and all(other.note(Picked) for other in others) else None


def _header(loop: nodes.For | nodes.While | nodes.Comprehension) -> nodes.Node:
    if isinstance(loop, nodes.Comprehension):
        return loop.clauses[0]
    return nodes.Node(loop.start, loop.source.end if isinstance(loop, nodes.For) else loop.test.end)
