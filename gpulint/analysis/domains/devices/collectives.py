"""Host tensors in collectives: beside a GPU's, or in a project whose only backend is NCCL."""

from __future__ import annotations

from functools import cached_property

from gpulint.analysis.domains.devices.events import Outcome
from gpulint.analysis.domains.devices.mixing import Mixing
from gpulint.analysis.model.devices import on_gpu
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, Tensor, accelerator_among, is_none
from gpulint.knowledge import table

_PREFIX = "torch.distributed."


class HostCollectives(Tracker):
    allows_summaries = True

    def escaped(self, call: Call) -> None:
        if not call.name.startswith(_PREFIX):
            return
        position = table("libraries")["collectives"].get(call.name.removeprefix(_PREFIX))
        if position is not None:
            self._within(call)
        if position is None or call.open_keywords or not is_none(call.get(position, "group")):
            return
        for tensor in call.leaves():
            if isinstance(tensor, Tensor) and tensor.device.is_host and self._has_only_nccl:
                self.vm.tracker(Mixing).record(Outcome.RAISES, tensor, on_gpu(call.span), call)

    def _within(self, call: Call) -> None:
        """Whatever the backend, the inputs and outputs of one collective are on one kind of device."""
        tensors = [leaf for leaf in call.leaves() if isinstance(leaf, Tensor)]
        for tensor in (one for one in tensors if one.device.is_host):
            self.vm.tracker(Mixing).record(Outcome.RAISES, tensor, accelerator_among([*tensors]), call)

    @cached_property
    def _has_only_nccl(self) -> bool:
        index = self.vm.index
        starters = index.users_anywhere(".init_process_group")
        names_nccl = all(
            one.name in (users := index.users(one.path, '"nccl'))
            or not set(users).isdisjoint(index.users(one.path, "default=nccl"))
            for one in starters
        )
        return bool(starters) and names_nccl and not index.users_anywhere('"gloo .GLOO "cpu:gloo*')
