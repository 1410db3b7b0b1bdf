"""Host tensors in collectives: beside a GPU's, or in a project whose only backend is NCCL."""

from __future__ import annotations

from gpulint.analysis.domains.devices.events import Outcome
from gpulint.analysis.domains.devices.mixing import Mixing
from gpulint.analysis.model.devices import on_gpu
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, Tensor, accelerator_among, is_none, leaves
from gpulint.knowledge import table
from gpulint.source.project import Project

_PREFIX = "torch.distributed."
_NCCL = r"""[^)]*["']nccl["']\s*[,)]"""


class HostCollectives(Tracker):
    def escaped(self, call: Call) -> None:
        if not call.name.startswith(_PREFIX):
            return
        position = table("libraries")["collectives"].get(call.name.removeprefix(_PREFIX))
        if position is not None:
            self._within(call)
        if position is None or call.open_keywords or not is_none(call.get(position, "group")):
            return
        for tensor in (leaf for value in call.values() for leaf in leaves(value)):
            if (
                isinstance(tensor, Tensor)
                and tensor.device.is_host
                and self.vm.project.derived(_has_only_nccl)
            ):
                self.vm.tracker(Mixing).record(Outcome.RAISES, tensor, on_gpu(call.span), call)

    def _within(self, call: Call) -> None:
        """Whatever the backend, the inputs and outputs of one collective are on one kind of device."""
        tensors = [leaf for value in call.values() for leaf in leaves(value) if isinstance(leaf, Tensor)]
        for tensor in (one for one in tensors if one.device.is_host):
            self.vm.tracker(Mixing).record(Outcome.RAISES, tensor, accelerator_among([*tensors]), call)


def _has_only_nccl(project: Project) -> bool:
    others = rf"gloo|GLOO|init_process_group\((?!{_NCCL})"
    return bool(project.mentioning(rf"init_process_group\({_NCCL}", ".py")) and not project.mentioning(
        others, ".py"
    )
