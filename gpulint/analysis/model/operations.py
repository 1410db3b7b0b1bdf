"""The events of tensor work, as trackers see them."""

from __future__ import annotations

from dataclasses import dataclass

from gpulint.analysis.model.devices import Device
from gpulint.analysis.model.values import Call, Instance, Tensor, Value
from gpulint.knowledge.torch import OperationRow


@dataclass(slots=True, eq=False)
class Operation:
    """Work on tensors. `call.name` says which: operators have the names of their methods, such as
    "torch.Tensor.matmul" and "torch.Tensor.__getitem__"; a layer's call has the name of its class.
    """

    kind: str  # "create", "compute", "move", "index", "store", "layer" or "read" (of values, by the host)
    call: Call
    inputs: list[Tensor]  # whose values are read
    result: Value  # new, so a tracker may set the `notes` of the tensors in it; or `written`, when in place
    row: OperationRow | None = None
    written: Tensor | None = None  # changed in place, or given as `out=`
    target: Device | None = None  # of a move; `None` when it only casts
    layer: Instance | None = None
