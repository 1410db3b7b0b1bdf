"""Grades what the trackers saw. Call it from `finished`, as much of the evidence is elsewhere in the file."""

from __future__ import annotations

import os
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from gpulint.analysis.evidence.costs import Costs
from gpulint.analysis.evidence.parameters import Parameters, is_private
from gpulint.analysis.evidence.sites import Site, is_named_only_in_lazy_setup, is_periodic, sites_of
from gpulint.analysis.model import classes
from gpulint.analysis.model.devices import Device, DeviceKind, DeviceSymbol, SymbolKind
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.grades import PROVED, Cost, Evidence, Grade, Rate
from gpulint.index import MAIN, TOP_LEVEL, Reach, Role
from gpulint.knowledge import table
from gpulint.source.python import imports, nodes
from gpulint.source.text import Span
from gpulint.target import covers

_FEW_PASSES = 10
_FEW_CALLERS = 3  # files
_WAYS_ONTO_A_GPU = ("gpu", "placing")


class Sighting(NamedTuple):
    """The circumstances in which a tracker saw something."""

    entry: Entry
    sites: tuple[Site, ...]  # the place, then the calls that led to it
    in_step: bool
    in_setup: bool
    loops: tuple[Span, ...]  # those with more than a few passes, outermost first
    calls: tuple[Span, ...] = ()  # the place and the calls that led to it, those of top-level code too
    is_guessed_path: bool = False  # in another file, it is behind a test whose outcome is not known


class Judge(Tracker):
    allows_summaries = True

    def sighting(self, span: Span) -> Sighting:
        vm = self.vm
        loops = tuple(loop.span for loop in vm.loops if not _is_short(loop.node))
        entry = vm.tracker(Parameters).entry
        in_setup = vm.frame.in_setup or (entry.node is not None and entry.node.name == "__init__")
        sites, calls = sites_of(vm, span), (span, *vm.via())
        return Sighting(entry, sites, vm.frame.in_step, in_setup, loops, calls, self._is_guessed_path())

    def _is_guessed_path(self) -> bool:
        inner = self.vm.guards
        for frame in self.vm.frame.stack():
            if frame.function and frame.scope.path != self.vm.facts.path and inner - frame.guards:
                return True
            inner = frame.guards if frame.function else inner
        return False

    def is_hearsay(self, device: Device, seen: Sighting, made: Span | None, *, on_some_paths: bool) -> bool:
        """Whether an error rests on too much that this file does not show, however sure the GPU seems.

        `made` is where the tensor at fault comes from, and `on_some_paths` says that it may be another.
        """
        path = self.vm.facts.path
        if self._is_test_for_host(device):
            return True
        elsewhere = list(takewhile(lambda site: site.span.path != path, seen.sites))
        if not elsewhere:
            return False
        is_unsure = seen.is_guessed_path or on_some_paths
        if made and made.path == path:
            return is_unsure and len(elsewhere) > 1
        # Code that many files call, and that failed for all of them, would have been mended.
        users = (self.vm.index.callers(one.span.path, one.holder.definition) for one in elsewhere)
        return is_unsure or any(len({one.symbol.path for one in calls}) > _FEW_CALLERS for calls in users)

    def _is_test_for_host(self, device: Device) -> bool:
        """Whether the file is a test that names no GPU, and this one comes from the code that it tests."""
        vm, chosen = self.vm, device.chosen_at
        if self._role is not Role.TEST or not chosen or not chosen.path.endswith(".py"):
            return False
        names_one = vm.uses(vm.module, table("effects")["effects"]["gpu"])
        return not names_one and vm.index.role(chosen.path) is not Role.TEST

    def strength(self, device: Device) -> int:
        """`Device.strength`, corrected by all that the project shows; 0 for what stays on the host."""
        symbol = device.symbol
        if self._is_declared_host_only or (symbol and self._stays_on_host(symbol)):
            return 0
        if device.where is DeviceKind.GPU or symbol is None:
            return device.strength
        return self.vm.tracker(Parameters).kind_of(symbol) or 0

    def grade(self, device: Device, entry: Entry, *, adapts: bool = False) -> Grade | None:
        """The evidence that a device is a GPU; `None` if there is none.

        `adapts` says that the code takes its dtype from the tensor, and so is meant for any that it is given.
        """
        strength, symbol = self.strength(device), device.symbol
        if not strength or self.vm.tracker(Parameters).runs_only_in_setup(entry.node):
            return None
        if symbol is None:
            return PROVED
        is_contract = self._role is not Role.TEST and not self._serves_data(entry)
        if strength == SymbolKind.ARGUMENT:
            is_contract = is_contract and self._takes_any_tensor(entry, adapts)
        elif strength == SymbolKind.INPUT:
            is_contract = is_contract and not self.vm.tracker(Parameters).is_unused_option(symbol)
        return Grade(Evidence.CONTRACT if is_contract else Evidence.LATENT, _assumption(symbol))

    def doubts(self, device: Device, seen: Sighting, *, adapts: bool) -> bool:
        """Whether a device that is only assumed is too often the host for an error to rest on it."""
        symbol, parameters, entry = device.symbol, self.vm.tracker(Parameters), seen.entry
        if symbol is None:
            return False
        if parameters.is_meant_for_host(symbol) and entry.node not in parameters.stateful:
            return True
        if parameters.is_often_host_data(symbol) or parameters.is_sent_as_host_data(symbol):
            return True
        if seen.in_step or seen.in_setup:
            return not seen.in_step and not device.is_given
        if self._adapts_weights(device, seen):
            return True
        is_far = len(seen.sites) > 1 and symbol.kind is SymbolKind.ARGUMENT and not adapts
        return (is_far and symbol in parameters.holders) or not self.is_shipped(entry)

    def _adapts_weights(self, device: Device, seen: Sighting) -> bool:
        """Whether a method builds weights to load from a model's own, as is done before a model is moved."""
        node, symbol = seen.entry.node, device.symbol
        if node is None or symbol is None or symbol.function or device.is_given:
            return False
        reads_and_loads = self.vm.uses(node, ".state_dict") and self.vm.uses(node, ".load_state_dict")
        return reads_and_loads and not self.is_run_by_a_step(seen)

    def is_shipped(self, entry: Entry) -> bool:
        return self._reach(entry.definition).is_shipped

    def is_run_by_a_step(self, seen: Sighting) -> bool:
        return seen.in_step or self._reach(seen.entry.definition).rate is Rate.STEP

    def grade_of_device(self, device: Device) -> Grade:
        """For work whose fault shows on any GPU, and whose device is at least one that the code chose."""
        return Grade(Evidence.CONTRACT, _assumption(device.symbol)) if device.symbol else PROVED

    def cost(self, sighting: Sighting, beside: str = "") -> Cost:
        """Of something that happens once each time that the place runs."""
        # One caller may show the GPU, and another how often the function runs.
        holders = (site for site in sighting.sites if site.span.path == self.vm.facts.path)
        names = [sighting.entry.definition, *(site.holder.definition for site in holders)]
        steps = (one for name in names[1:] if name and (one := self._reach(name)).rate is Rate.STEP)
        reach = next(steps, None) or self._reach(names[0])
        if not reach.is_shipped or all(self.vm.index.is_spare(self.vm.facts.path, one) for one in names):
            return Cost(Rate.UNREACHED, "no program or public function reaches it")
        if any(site.is_lazy_setup() for site in sighting.sites) or self._is_called_lazily(sighting):
            return Cost(Rate.ONCE, "only until its result is stored")
        options = (one for site in sighting.sites for one in site.options())
        if not reach.in_library and (off := next(filter(self.vm.index.stays_off, options), "")):
            return Cost(Rate.UNREACHED, f"nothing turns `{off}` on")
        costs = self.vm.tracker(Costs)
        if not costs.training_loops.isdisjoint(sighting.loops) and any(
            is_periodic(self.vm.enclosing(one), one)
            for one in sighting.calls
            if any(loop.contains(one) for loop in costs.training_loops)
        ):
            return Cost(Rate.ONCE, "only on some steps")
        if loop := next((one for one in sighting.loops if one in costs.training_loops), None):
            return Cost(Rate.STEP, f"every training step, from {self._place(loop)}", beside)
        if sighting.in_step and not reach.is_aside:
            return Cost(Rate.STEP, "every step of the module", beside)
        if reach.rate < Rate.STEP and (reach.is_aside or sighting.entry.node in costs.training_entries):
            return Cost(Rate.ONCE, "outside the training step", beside)
        if sighting.loops and reach.rate < Rate.STEP:
            return Cost(Rate.LOOP, f"every pass of the loop at {self._place(sighting.loops[-1])}", beside)
        if caller := reach.repeated_by:
            how = "every step" if reach.rate is Rate.STEP else "in a loop"
            source = f"from {self._name(caller.symbol.path, caller.row)}"
            if reach.guessed_name:
                source = f"if a call of `.{reach.guessed_name}` leads here"
            return Cost(reach.rate, f"{how}, {source}", beside)
        return Cost(reach.rate, "every call of this public function" * (reach.rate is Rate.API), beside)

    def _is_called_lazily(self, seen: Sighting) -> bool:
        """Whether only this file calls the entry, and only until its result has been stored."""
        vm, entry = self.vm, seen.entry
        if entry.node is None or seen.in_step:
            return False
        is_offered = self._reach(entry.definition).in_library and not is_private(entry.node)
        if is_offered or not (callers := vm.index.callers(vm.facts.path, entry.definition)):
            return False
        is_local = all(one.symbol.path == vm.facts.path for one in callers)
        return is_local and vm.memo(is_named_only_in_lazy_setup, vm.module, entry.node.name)

    def is_once_an_item(self, seen: Sighting) -> bool:
        """Whether all that repeats a place is a loop over files, images or requests."""
        index, holders = self.vm.index, [site for site in seen.sites if site.is_in_loop()]
        if len(seen.loops) > 1:
            return False
        if holders and seen.loops:
            return index.handles_items(holders[-1].span.path, holders[-1].holder.definition)
        if seen.loops:
            return any(index.handles_items(seen.loops[0].path, one) for one in (MAIN, TOP_LEVEL))
        caller = self._reach(seen.entry.definition).repeated_by
        return caller is not None and index.handles_items(*caller.symbol)

    def is_in_leftover_main(self, span: Span) -> bool:
        if span.path != self.vm.facts.path:
            return False
        tests = (one.test for one in self.vm.enclosing(span) if isinstance(one, nodes.If))
        is_guarded = any(
            isinstance(one, nodes.Name) and one.name == "__name__" for one in nodes.walk([*tests])
        )
        return is_guarded and self.vm.index.has_leftover_main(span.path)

    def wait_beside(self, site: Site, *, only_copies: bool = False) -> str:
        """Code that stands in a training loop itself is worth mending whatever else the loop waits for."""
        costs, holder = self.vm.tracker(Costs), site.holder
        if any(loop.contains(site.span) and holder.start < loop.start for loop in costs.training_loops):
            return ""
        reason = "a far larger copy stands beside it" if only_copies else "the host waits here anyway"
        return reason if costs.has_wait_beside(site, only_copies) else ""

    @cached_property
    def default_device_is_set(self) -> bool:
        """Whether every program that uses the file makes a GPU the default device."""
        index, path = self.vm.index, self.vm.facts.path
        setters = {
            one.path for one in index.users_anywhere("torch.set_default_device torch.set_default_tensor_type")
        }
        if self._role is Role.TEST and any(
            path.startswith(one.removesuffix("conftest.py"))
            for one in setters
            if one.endswith(os.sep + "conftest.py")
        ):
            return True
        return bool(setters) and all(map(index.sets_default_device, index.entry_points(path)))

    def _stays_on_host(self, symbol: DeviceSymbol) -> bool:
        function = symbol.function
        if function and self.vm.index.is_host_callback(symbol.span.path, function.definition or TOP_LEVEL):
            return True
        return self._is_host_only_program

    def _serves_data(self, entry: Entry) -> bool:
        return entry.node is not None and self.vm.index.serves_data(self.vm.facts.path, entry.definition)

    def _takes_any_tensor(self, entry: Entry, adapts: bool) -> bool:
        """A library's function must; a method of a plain class is mostly meant for what its class holds."""
        reach, owner = self._reach(entry.definition), entry.function.owner if entry.function else None
        is_plain_method = owner is not None and not classes.is_module(self.vm, owner)
        if not reach.is_shipped or adapts:
            return reach.is_shipped
        # The file's own calls of a private function have been followed, and speak for themselves.
        path, is_hidden = self.vm.facts.path, entry.node is not None and is_private(entry.node)
        is_shared = not is_hidden or any(
            one.symbol.path != path for one in self.vm.index.callers(path, entry.definition)
        )
        return reach.in_library and is_shared and not is_plain_method

    def _reach(self, definition: str) -> Reach:
        return self.vm.index.reached(self.vm.facts.path, definition)

    def _place(self, span: Span) -> str:
        return self._name(span.path, self.vm.facts.row(span))

    def _name(self, path: str, row: int) -> str:
        name = os.path.relpath(path, self.vm.project.root).replace(os.sep, "/")
        return f"{name}:{row}" if path.endswith(".py") else name

    @cached_property
    def _role(self) -> Role:
        return self.vm.index.role(self.vm.facts.path)

    @cached_property
    def _is_declared_host_only(self) -> bool:
        declared = self.vm.facts.target.host_only_modules
        return bool(declared) and covers(declared, imports.dotted_name(self.vm.project, self.vm.facts.path))

    @cached_property
    def _is_host_only_program(self) -> bool:
        """A smoke test on the CPU says nothing of where a module will run, but a whole job does."""
        index, path = self.vm.index, self.vm.facts.path
        if self._role is not Role.PROGRAM or not index.runs_a_job(path):
            return False
        moves = any(one in effects for effects in index.effects_in(path).values() for one in _WAYS_ONTO_A_GPU)
        return not moves and not index.importers(path)


def _assumption(symbol: DeviceSymbol) -> str:
    if symbol.kind is SymbolKind.MODULE:
        return "if the module is on a GPU"
    return f"if `{symbol.name}` is on a GPU" if symbol.name else "if the device is a GPU"


def _is_short(loop: nodes.Node) -> bool:
    """By its own count, as a warm-up is."""
    source = loop.source if isinstance(loop, nodes.For) else None
    if not isinstance(source, nodes.Call) or nodes.path_of(source.callee) != "range":
        return False
    bounds = [getattr(argument.value, "value", None) for argument in source.arguments]
    return all(isinstance(bound, int) and bound <= _FEW_PASSES for bound in bounds)


TRACKERS = (Parameters, Costs, Judge)  # they run whenever any family does
