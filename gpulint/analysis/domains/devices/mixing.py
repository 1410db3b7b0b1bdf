"""Follows host tensors to the places where they meet a GPU's."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from gpulint.analysis.domains.devices.events import BareFactory, Misplaced, Outcome
from gpulint.analysis.domains.devices.faults import Mix, TransferFilter
from gpulint.analysis.domains.devices.host_paths import HostPaths
from gpulint.analysis.evidence.costs import Costs
from gpulint.analysis.evidence.judge import Judge
from gpulint.analysis.evidence.sites import Site
from gpulint.analysis.facts import Configured, OpenQuestion
from gpulint.analysis.model import classes
from gpulint.analysis.model.devices import Device, Origin, OriginKind, SymbolKind, on_host
from gpulint.analysis.model.guards import tested_types
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    ELLIPSIS,
    Call,
    Constant,
    External,
    Instance,
    Opaque,
    Scalar,
    Slice,
    Tensor,
    Value,
    accelerator_among,
    leaves,
)
from gpulint.analysis.torch import arguments, indexing, modules
from gpulint.grades import Cost, Evidence, Grade, Rate, Threshold
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import CONFIGURATION_SUFFIXES, Span

_FEW_ELEMENTS = 64


class Mixing(Tracker):
    allows_summaries = True

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._mixes: dict[tuple[object, ...], Mix] = {}
        self._filter = TransferFilter(vm.facts.path)
        self._entry = Entry(None)
        self._open: dict[Span, str] = {}  # origins whose fate is up to a caller, and the entry that has each
        self._conversions: set[Span] = set()  # fallbacks that make a tensor of what is none

    def entry_started(self, entry: Entry) -> None:
        self._entry = entry

    def operated(self, operation: Operation) -> None:
        if operation.kind == "create":
            self._created(operation)
        elif operation.kind == "layer":
            self._through_layer(operation)
        elif operation.kind == "store":
            self._stored(operation)
        elif any(tensor.device.is_host for tensor in operation.inputs):
            if operation.kind == "read" or (operation.row and operation.row.waits):
                self._filter.read_by_host.update(one.span for one in operation.inputs[0].device.origins)
            if operation.kind == "compute":
                self._computed(operation)
            elif operation.kind == "index":
                self._indexed(operation)
            elif operation.kind == "move" and operation.target and operation.target.is_accelerator:
                self.record(Outcome.MOVED, operation.inputs[0], operation.target, operation.call)

    def _created(self, operation: Operation) -> None:
        call, row = operation.call, knowledge.factories().get(operation.call.name)
        if "generator" in call.keywords and isinstance(operation.result, Tensor):
            self._drawn(call, operation.result)
        if row is None or row.placement != "default" or call.open_keywords:
            return
        if row.contents != "data" and any(tensor.device.is_accelerator for tensor in operation.inputs):
            self._filter.sized_by_gpu.add(call.span)
        if row.contents == "data" and self._converts_a_non_tensor(call):
            self._conversions.add(call.span)
        copies_a_tensor = row.contents == "data" and isinstance(call.get(0), Tensor)
        if not copies_a_tensor and not call.keywords.keys() & {"device", "out"}:
            self.vm.facts.add(BareFactory(call.span, call.name))

    def _converts_a_non_tensor(self, call: Call) -> bool:
        given = [nodes.path_of(one.value) for one in getattr(call.node, "arguments", ())[:1]]
        return any(
            not holds and "Tensor" in tested_types(test) and nodes.path_of(test.arguments[0].value) in given
            for test, holds in self.vm.tests_passed()
            if isinstance(test, nodes.Call)
        )

    def _drawn(self, call: Call, result: Tensor) -> None:
        """A generator that was given no device is the host's, and draws nowhere else."""
        generator = call.keywords["generator"]
        made = generator.made_by if isinstance(generator, External) else None
        if made and made.name.endswith(".manual_seed") and isinstance(made.receiver, External):
            made = made.receiver.made_by
        if made and made.name == "torch.Generator" and not made.values() and not made.open_keywords:
            origin = Origin(made.span, made.name, OriginKind.SIZES)
            self.record_device(Outcome.RAISES, on_host(origin), result.device, call)

    def _computed(self, operation: Operation) -> None:
        assert operation.row
        other, strict = accelerator_among([*operation.inputs]), operation.row.mixing == "strict"
        if not other.is_accelerator:
            if any(isinstance(one, Opaque) and one.device.is_accelerator for one in operation.call.values()):
                hosts = (one.device for one in operation.inputs if one.has_dimensions)
                self._open.update(
                    (one.span, self._entry.definition) for host in hosts for one in host.origins
                )
            if operation.written and not all(map(_is_from_sizes, operation.inputs)):
                self._filter.filled.update(origin.span for origin in operation.written.device.origins)
            return
        given = (operation.call.get(*parameter) for parameter in enumerate(operation.row.checked.split()))
        checked = [leaf for value in given if value for leaf in leaves(value)]
        for tensor in operation.inputs:
            no_scalars = (strict and tensor.rank != 0) or any(tensor is one for one in checked)
            if tensor.device.is_host and (tensor.has_dimensions or no_scalars or tensor is operation.written):
                self.record(Outcome.RAISES, tensor, other, operation.call)

    def _indexed(self, operation: Operation) -> None:
        owner, *indices = operation.inputs
        for index in (tensor for tensor in indices if tensor.has_dimensions or tensor.dtype == "bool"):
            if owner.device.is_host:
                self.record(Outcome.RAISES, owner, index.device, operation.call)
            elif index.device.is_host and index.has_dimensions:
                self.record(Outcome.COPIED, index, owner.device, operation.call)

    def _stored(self, operation: Operation) -> None:
        owner, call, inputs = operation.written, operation.call, operation.inputs
        assert owner
        value, is_copy = call.arguments[-1], call.name.endswith("copy_")
        scatters = not is_copy and any(tensor is not value and tensor.has_dimensions for tensor in inputs)
        for tensor in inputs:
            raises = tensor is value and scatters and tensor.has_dimensions
            outcome = Outcome.RAISES if raises else Outcome.COPIED
            if owner.device.is_host and not is_copy:
                self.record(outcome, owner, tensor.device, call)
            elif tensor.device.is_host and tensor.has_dimensions:
                self.record(outcome, tensor, owner.device, call)
        if is_copy or not _fills_in_bulk(call) or not all(map(_is_from_sizes, inputs)):
            self._filter.filled.update(origin.span for origin in owner.device.origins)

    def _through_layer(self, operation: Operation) -> None:
        assert operation.layer
        state, row = modules.device_of(operation.layer), knowledge.layers()[operation.layer.layer]
        has_state = row.state == "always" or (row.state != "never" and state.is_host)
        other = state if has_state and state.is_accelerator else accelerator_among([*operation.inputs])
        if has_state and state.is_host:
            self.record_device(Outcome.RAISES, state, other, operation.call)
        for tensor in operation.inputs:
            if tensor.device.is_host and tensor.rank != 0:
                self.record(Outcome.RAISES, tensor, other, operation.call)

    def escaped(self, call: Call) -> None:
        receiver, module = call.receiver, self._entry.instance
        to_submodule = isinstance(receiver, Opaque) or (isinstance(receiver, Instance) and receiver.is_module)
        if to_submodule and (self.vm.frame.in_step or (module and modules.device_of(module).is_accelerator)):
            beside = [one for one in call.values() if not isinstance(one, Opaque) or one.likely_tensor]
            self._hand_on(call.values(), accelerator_among(beside), call)

    def entry_finished(self, entry: Entry, result: Value) -> None:
        if entry.function and entry.instance and classes.is_step(self.vm, entry.function):
            node = entry.function.node
            returns = node.body and isinstance(node.body[-1], nodes.Return)
            place = node.body[-1] if returns else nodes.Node(node.start, node.start + len("def"))
            call = Call(Span(entry.function.scope.path, place.start, place.end), [], name="return")
            fields = (
                result.attributes.values() if isinstance(result, Instance) and not result.is_module else ()
            )
            self._hand_on([result, *fields], modules.device_of(entry.instance), call)

    def _hand_on(self, values: Iterable[object], other: Device, call: Call) -> None:
        for leaf in (leaf for value in values if isinstance(value, Value) for leaf in leaves(value)):
            if isinstance(leaf, Tensor) and leaf.device.is_host and leaf.has_dimensions:
                self.record(Outcome.LEAVES, leaf, other, call)

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        for leaf in leaves(value):
            if isinstance(leaf, Tensor) and leaf.device.moved_from:
                self._filter.kept.update(origin.span for origin in leaf.device.moved_from)

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        outlives_the_call = isinstance(owner, Opaque) or owner not in self.vm.frame.scope.cells.values()
        if outlives_the_call:
            self.attribute_set(owner, "", value, span)

    def record(self, outcome: Outcome, tensor: Tensor, other: Device, call: Call) -> None:
        self.record_device(outcome, tensor.device, other, call, tensor)

    def record_device(
        self, outcome: Outcome, host: Device, other: Device, call: Call, tensor: Tensor | None = None
    ) -> None:
        vm = self.vm
        if not other.is_accelerator or not host.origins:
            return
        if any((test, not holds) in vm.guards for test, holds in host.guards or ()):
            return
        if vm.tracker(HostPaths).is_host_run() or vm.tracker(HostPaths).arose_on_host(other):
            return
        in_step, loops = vm.frame.in_step or call.name == "return", tuple(loop.span for loop in vm.loops)
        key = outcome, host.origins[0].span, host.stored_as, call.span, other.symbol, loops, in_step
        if key not in self._mixes and not (
            outcome is Outcome.RAISES and vm.tracker(HostPaths).expects_failure(call.span)
        ):
            spellings = _operand_span(call, tensor), _destination_span(call), arguments.device_in_reach(vm)
            event = Misplaced(outcome, host, other, call.span, call.name, vm.via(), *spellings)
            is_state = (tensor is not None and tensor.registered) or event.origin.is_parameter
            is_flags = tensor is not None and tensor.dtype == "bool" and tensor.rank == 1
            seen = vm.tracker(Judge).sighting(call.span)._replace(in_step=in_step)
            self._mixes[key] = Mix(
                event, seen, loops, is_state, is_flags and call.name.endswith("__getitem__")
            )

    def needs_inlining(self, function: nodes.Function) -> bool:
        """Slowness further down is for the callee's own file to report."""
        return any(
            mix.event.outcome is Outcome.RAISES
            or (mix.kinds == {OriginKind.SIZES} and len(mix.event.via) == 1)
            for mix in self._mixes.values()
        )

    def finished(self) -> None:
        facts, mixes = self.vm.facts, list(self._mixes.values())
        events = [replace(mix.event, grade=grade) for mix in mixes if (grade := self._grade(mix))]
        if events and self.vm.tracker(Judge).default_device_is_set:
            events = [event for event in events if not _follows_the_default(event.origin)]
        events.sort(key=lambda one: (*_rank(one), one.use.path != facts.path))
        for event in self._one_for_each_spelling(_one_for_each_fault(events)):
            facts.add(event)
            if (chosen := event.other.chosen_at) and chosen.path.endswith(CONFIGURATION_SUFFIXES):
                facts.add(Configured(event.use, chosen, "chooses the GPU"))
        # A step or a proof here leaves nothing for a caller to add.
        sure = (one for one in events if one.grade.evidence > Evidence.LATENT and not one.grade.cost)
        settled = {origin.span for one in sure for origin in one.host.origins}
        settled.update(mix.event.origin.span for mix in mixes if mix.seen.in_step)
        for mix in mixes:
            if self._filter.is_fault(mix, SymbolKind.MODULE):
                self._open.setdefault(mix.event.origin.span, mix.seen.entry.definition)
        for origin, definition in self._open.items():
            if origin.path == facts.path and origin not in settled:
                facts.add(OpenQuestion(definition))

    def _one_for_each_spelling(self, events: Iterable[Misplaced]) -> Iterable[Misplaced]:
        """An index that a function writes out again and again is one fault."""
        users = {one.event.use: one.seen.sites[0].holder for one in self._mixes.values() if one.seen.sites}
        chosen: dict[object, Misplaced] = {}
        for event in events:
            key: object = event.origin.span
            if (user := users.get(event.use)) and event.is_copied_operand:
                key = user, self.vm.spelling(self.vm.enclosing(event.origin.span)[-1])
            chosen[key] = _merged(chosen[key], event) if key in chosen else event
        return chosen.values()

    def _grade(self, mix: Mix) -> Grade | None:
        event, judge, path = mix.event, self.vm.tracker(Judge), self.vm.facts.path
        strength = judge.strength(event.other)
        if not strength or not self._filter.is_fault(mix, strength):
            return None
        grade = judge.grade(event.other, mix.seen.entry, adapts=event.origin.mirrors or mix.seen.in_step)
        if grade is None:
            return None
        # This caller need take neither a fallback for what is no tensor, nor a branch in another file.
        elsewhere = (site for site in mix.seen.sites if site.span.path != path and event.lies_outside(path))
        if grade.evidence < Evidence.PROVED and (
            event.origin.span in self._conversions or any(site.is_conditional() for site in elsewhere)
        ):
            grade = grade._replace(evidence=Evidence.LATENT)
        if event.outcome is not Outcome.RAISES:
            return grade._replace(cost=self._cost(mix))
        if judge.is_in_leftover_main(event.origin.span):
            return Grade(Evidence.LATENT, "if this module is run as a script")
        on_some_paths = event.host.guards is not None and event.origin.span.path != path
        if judge.is_hearsay(event.other, mix.seen, event.origin.span, on_some_paths=on_some_paths):
            return grade._replace(evidence=Evidence.LATENT)
        if grade.evidence is Evidence.CONTRACT and (
            judge.doubts(event.other, mix.seen, adapts=event.origin.mirrors) or _is_staging(mix, strength)
        ):
            return grade._replace(evidence=Evidence.LATENT)
        return grade

    def _cost(self, mix: Mix) -> Cost:
        judge, event = self.vm.tracker(Judge), mix.event
        if event.outcome is Outcome.LEAVES or event.fills_host:
            return judge.cost(mix.seen)  # the result is left on the host, which no other wait makes up for
        if event.outcome is Outcome.MOVED and self._is_made_once(event):
            return Cost(Rate.ONCE, "only until its result is stored")
        beside = self._filter.unavoidable_wait(mix)
        for site in mix.seen.sites[:1]:
            beside = beside or judge.wait_beside(site) or self._larger_work(mix, site)
        cost = judge.cost(mix.seen, beside)
        if cost.rate is Rate.LOOP and not beside and judge.is_once_an_item(mix.seen):
            return cost._replace(beside="that loop fetches its results or handles files")
        if cost.rate is Rate.API and any(site.is_conditional() for site in mix.seen.sites):
            return cost._replace(when="some calls of this public function", beside=beside or "one copy")
        return cost

    def _is_made_once(self, event: Misplaced) -> bool:
        """For a table of the caller's, in which later calls may find the moved tensor."""
        made = event.origin.span
        around = self.vm.enclosing(made)
        holders = [one for one in around if isinstance(one, nodes.Function)]
        match around[-2:]:
            case [nodes.Assign(targets=[nodes.Subscript(owner=nodes.Name(name=table))]), _] if holders:
                is_given = any(one.name == table for one in holders[-1].parameters)
                return is_given and Site(holders[-1], made).is_lazy_setup()
        return False

    def _larger_work(self, mix: Mix, site: Site) -> str:
        """What leaves one copy a negligible share of the time."""
        trains = not self.vm.tracker(Costs).training_loops.isdisjoint(mix.loops)
        is_outermost = len(mix.loops) <= site.is_in_loop()
        if is_outermost and not (mix.seen.in_step or trains) and site.precedes_a_loop():
            return "a loop follows it"
        if mix.event.outcome is not Outcome.MOVED:
            return ""  # a move is written on purpose; an implicit copy is an oversight
        if site.is_in_long_block():
            return "one copy among many operations"
        is_fixed = all(_has_literal_size(self.vm.enclosing(one.span)[-1]) for one in mix.event.host.origins)
        if is_fixed and site.is_conditional():
            return "a few numbers, on one branch only"
        return "one copy, behind several tests" * (site.is_doubly_conditional() and not mix.loops)


def _has_literal_size(factory: nodes.Node) -> bool:
    """Whether its sizes are written out, and small."""
    given = [one.value for one in getattr(factory, "arguments", ()) if one.keyword in ("", "size")]
    sizes = [getattr(each, "value", None) for one in given for each in getattr(one, "items", [one])]
    numbers = [one for one in sizes if isinstance(one, int)]
    return bool(sizes) and numbers == sizes and math.prod(numbers) <= _FEW_ELEMENTS


def _is_staging(mix: Mix, strength: int) -> bool:
    """A buffer that a plain object keeps on the host, which meets a value that nothing was seen to move."""
    event = mix.event
    is_kept = event.origin.in_setup and not event.host.stored_as and len(mix.seen.sites) > 1
    return is_kept and not mix.seen.in_step and strength <= SymbolKind.CHOSEN and not event.other.is_given


def _rank(event: Misplaced) -> tuple[int, ...]:
    """Least for the use that is most worth showing."""
    grade, cost = event.grade, event.grade.cost
    return (
        not Threshold(rate=Rate.API).is_met_by(grade),
        -event.outcome,
        -grade.evidence,
        -(cost.rate if cost else 0),
    )


def _one_for_each_fault(events: list[Misplaced]) -> Iterable[Misplaced]:
    """The first for each origin; and one for a whole model, or for all that meet in one operation."""
    reported: set[Span] = set()
    chosen: dict[object, Misplaced] = {}
    for event in events:
        if event.origin.span not in reported:
            reported.update(origin.span for origin in event.host.origins)
            is_shared = event.is_copied_operand or (
                event.outcome is Outcome.RAISES and not event.host.stored_as
            )
            key = (event.use, event.outcome, event.origin.span.path) if is_shared else event.origin.span
            if event.unmoved_model:
                chosen.setdefault(event.unmoved_model, event)
                continue
            chosen[key] = _merged(chosen[key], event) if key in chosen else event
    return chosen.values()


def _merged(first: Misplaced, other: Misplaced) -> Misplaced:
    origins = {one.span: one for one in first.host.origins + other.host.origins}
    return replace(first, host=on_host(*(origins[span] for span in sorted(origins))))


def _follows_the_default(origin: Origin) -> bool:
    row = knowledge.factories().get(origin.maker)
    return origin.made is OriginKind.LAYER or (row is not None and row.placement == "default")


def _is_from_sizes(tensor: Tensor) -> bool:
    return tensor.device.is_host and all(origin.made is OriginKind.SIZES for origin in tensor.device.origins)


def _fills_in_bulk(store: Call) -> bool:
    """Whether an assignment puts one number into whole slices, which a GPU does as well."""
    _, index, value = store.arguments
    parts = indexing.parts_of(index)
    is_bulk = all(isinstance(part, (Slice, Constant, Tensor)) or part is ELLIPSIS for part in parts)
    return is_bulk and isinstance(value, (Constant, Scalar, Tensor))


def _operand_span(call: Call, tensor: Tensor | None) -> Span | None:
    """Where the tensor is written, if it is subscripted or is the receiver of a method."""
    node, part = call.node, None
    if isinstance(node, nodes.Subscript) and tensor is call.arguments[0]:
        part = node.owner
    elif isinstance(node, nodes.Call) and tensor is call.receiver:
        part = node.callee.owner if isinstance(node.callee, nodes.Attribute) else None
    return Span(call.span.path, part.start, part.end) if part else None


def _destination_span(call: Call) -> Span | None:
    node = call.node
    if call.name != knowledge.METHOD + "to" or not isinstance(node, nodes.Call) or len(node.arguments) != 1:
        return None
    given, is_device = node.arguments[0].value, not isinstance(call.values()[-1], (Tensor, Opaque))
    is_spread = node.arguments[0].keyword in ("*", "**")
    return Span(call.span.path, given.start, given.end) if is_device and not is_spread else None
