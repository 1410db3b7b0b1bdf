"""Whether a needless copy or wait costs enough to be worth a change."""

from __future__ import annotations

from collections import defaultdict

from gpulint.analysis.domains.devices import purpose
from gpulint.analysis.domains.devices.events import Outcome
from gpulint.analysis.domains.devices.surroundings import Site
from gpulint.analysis.domains.devices.weighing import Meeting
from gpulint.analysis.model.devices import OriginKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.source.python import nodes
from gpulint.source.text import Span


class Costs(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        # For each function, its waits and those of its helpers: the wait, then the call.
        self._waits: defaultdict[nodes.Function, set[tuple[Site, ...]]] = defaultdict(set)
        self._training_loops: set[Span] = set()
        self._used_by_host: set[Span] = set()  # origins of tensors whose values Python itself reads

    def operated(self, operation: Operation) -> None:
        if waits(operation) or _uploads_data(operation):
            sites = self.sites(operation.call.span)[:2]
            for depth, site in enumerate(sites):
                self._waits[site.holder].add(sites[: depth + 1])
        elif self.vm.loops and operation.call.name.endswith(".backward"):
            self._training_loops.update(loop.span for loop in self.vm.loops)
        elif operation.inputs and (operation.kind == "read" or (operation.row and operation.row.waits)):
            self._used_by_host.update(origin.span for origin in operation.inputs[0].device.origins)

    def sites(self, span: Span) -> tuple[Site, ...]:
        """The present place, then each call in a function that led to it."""
        found = []
        for frame in self.vm.frame.stack():
            if frame.function:
                found.append(Site(frame.function.node, span))
            if not (frame.function and frame.call and frame.call.node):
                break
            span = frame.call.span
        return tuple(found)

    def is_slight(self, meeting: Meeting) -> bool:
        """For a meeting that is legal, but copies."""
        event, sites = meeting.event, meeting.sites
        is_aside = not meeting.in_step and purpose.is_side_code(self.vm.facts)
        if is_aside or any(site.is_lazy_setup() for site in sites):
            return True
        if event.outcome is Outcome.LEAVES or event.fills_host:
            return False  # the result is left on the host, which is more than a cost
        if event.origin.span in self._used_by_host and event.host.guards is None:
            return True  # on a GPU, each of those reads would be a wait
        if meeting.is_mask and not event.origin.random:
            return True  # selecting by a mask waits on a GPU too
        if not sites or not self._training_loops.isdisjoint(meeting.loops):
            return False
        here = sites[0]
        for *below, wait in self._waits[here.holder]:
            if wait.accompanies(here) and not any(site.is_conditional() for site in below):
                return True
        if meeting.repeated:
            return False
        return here.precedes_a_loop() or (
            event.outcome is Outcome.MOVED
            and not purpose.is_repeated_by_importers(self.vm.facts, sites[-1].holder)
        )


def waits(operation: Operation) -> bool:
    """Whether the host waits for the operation, if that is on a GPU."""
    if not operation.inputs or operation.inputs[0].device.is_host:
        return False
    if operation.kind == "index":
        return any(index.dtype == "bool" and not index.device.is_host for index in operation.inputs[1:])
    fetches = operation.target is not None and operation.target.is_host
    return fetches or operation.kind == "read" or (operation.row is not None and operation.row.waits)


def _uploads_data(operation: Operation) -> bool:
    return (
        operation.target is not None
        and operation.target.is_accelerator
        and any(
            origin.made is OriginKind.DATA for one in operation.inputs[:1] for origin in one.device.origins
        )
    )
