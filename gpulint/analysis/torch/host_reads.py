"""The ways in which the host reads a tensor's values, other than the table's `item` and `tolist`."""

from __future__ import annotations

from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import Call, External, Scalar, Tensor, Value, leaves
from gpulint.analysis.torch.type_inference import as_tensor
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import METHOD
from gpulint.source.python import nodes


def read(vm: Machine, tensor: Tensor, special_method: str, node: nodes.Node) -> Value:
    """A conversion that Python asks for, such as `__bool__`."""
    call = Call(vm.span(node), [tensor], node=node, name=METHOD + special_method)
    return vm.operated(Operation("read", call, [tensor], Scalar()))


def show(vm: Machine, values: list[Value], node: nodes.Node) -> None:
    for value in values:
        for leaf in leaves(value):
            if isinstance(leaf, Tensor):
                read(vm, leaf, "__repr__", node)


def read_by_call(vm: Machine, call: Call) -> Value | None:
    """`Tensor.numpy`, `Tensor.copy_`, and library functions that turn their arguments into arrays."""
    if call.name == METHOD + "numpy" and call.arguments:
        tensor = as_tensor(vm, call.arguments[0], call.span)
        return vm.operated(Operation("read", call, [tensor], External("numpy.ndarray()", made_by=call)))
    if call.name == METHOD + "copy_" and len(call.arguments) > 1:
        target, source = (as_tensor(vm, value, call.span) for value in call.arguments[:2])
        return vm.operated(Operation("store", call, [source], target, written=target))
    if _reads_arrays(call.name):
        tensors = [leaf for value in call.arguments for leaf in leaves(value) if isinstance(leaf, Tensor)]
        if tensors:
            return vm.operated(Operation("read", call, tensors, External(f"{call.name}()", made_by=call)))
    return None


def _reads_arrays(name: str) -> bool:
    library, method = name.partition(".")[0], name.rpartition(".")[2]
    if library in ("matplotlib", "sklearn") and method in knowledge.names(
        "libraries", "host_readers", library
    ):
        return True
    return (
        name in knowledge.names("libraries", "host_readers", "names")
        and name not in knowledge.names("libraries", "host_readers", "except")
        and "(" not in name
    )
