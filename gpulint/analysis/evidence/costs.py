"""What stands around a needless copy or wait: the loops that train or run a model, and other waits."""

from __future__ import annotations

from collections import defaultdict

from gpulint.analysis.evidence.parameters import Parameters
from gpulint.analysis.evidence.sites import Site, sites_of
from gpulint.analysis.model.devices import OriginKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, Tensor, Value
from gpulint.source.python import nodes
from gpulint.source.text import Span


class Costs(Tracker):
    allows_summaries = True

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.training_loops: set[Span] = set()
        self.training_entries: set[nodes.Function | None] = set()
        self._copies: set[tuple[Site, ...]] = set()  # those of `_waits` that carry a whole tensor
        # For each function, its waits and those of its helpers: the wait, then the call.
        self._waits: defaultdict[nodes.Function, set[tuple[Site, ...]]] = defaultdict(set)

    def operated(self, operation: Operation) -> None:
        # In a step, each blocking copy stalls the queue anew.
        if (
            waits(operation)
            or _uploads_data(operation)
            or (uploads_a_list(operation) and not self.vm.frame.in_step)
        ):
            sites = sites_of(self.vm, operation.call.span, 2)
            for depth, site in enumerate(sites):
                self._waits[site.holder].add(sites[: depth + 1])
                if operation.kind == "move":
                    self._copies.add(sites[: depth + 1])

    def called(self, call: Call, result: Value) -> Value:
        if self.vm.loops and call.name.endswith((".backward", ".manual_backward")):
            self.training_loops.add(self.vm.loops[-1].span)
            self.training_entries.add(self.vm.tracker(Parameters).entry.node)
        return result

    def needs_inlining(self, function: nodes.Function) -> bool:
        return any(len(sites) == 1 and not sites[0].is_conditional() for sites in self._waits[function])

    def has_wait_beside(self, here: Site, only_copies: bool) -> bool:
        """Whether the host waits, or uploads data, whenever a place runs."""
        waits = self._waits[here.holder] & self._copies if only_copies else self._waits[here.holder]
        return any(
            wait.accompanies(here) and not any(site.is_conditional() for site in below)
            for *below, wait in waits
        )


def waits(operation: Operation) -> bool:
    """Whether the host waits for the operation, if that is on a GPU."""
    if not operation.inputs or operation.inputs[0].device.is_host:
        return False
    if operation.kind == "index":
        return any(index.dtype == "bool" and not index.device.is_host for index in operation.inputs[1:])
    fetches = operation.target is not None and operation.target.is_host
    return fetches or operation.kind == "read" or (operation.row is not None and operation.row.waits)


def uploads_a_list(operation: Operation) -> bool:
    """`torch.tensor(values, device=gpu)` is a blocking copy too."""
    call, result = operation.call, operation.result
    is_placed = "device" in call.keywords and isinstance(result, Tensor) and result.device.is_accelerator
    return call.name == "torch.tensor" and is_placed and not isinstance(call.get(0), Tensor)


def _uploads_data(operation: Operation) -> bool:
    return (
        operation.target is not None
        and operation.target.is_accelerator
        and any(
            origin.made is OriginKind.DATA for one in operation.inputs[:1] for origin in one.device.origins
        )
    )
