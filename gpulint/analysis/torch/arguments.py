"""Reads devices, dtypes and ranks from arguments."""

from __future__ import annotations

from itertools import islice

from gpulint.analysis.model.devices import (
    UNKNOWN_DEVICE,
    Device,
    Origin,
    OriginKind,
    SymbolKind,
    on_gpu,
    on_host,
    symbolic,
)
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    SOME,
    Call,
    Constant,
    DeviceValue,
    DType,
    Opaque,
    Scalar,
    Sequence,
    Tensor,
    Value,
    literal,
)
from gpulint.source.python import nodes

_MOST_VARIABLES = 200  # looked through for a device; a top level may have thousands


def deliberately_on_host(call: Call) -> Device:
    return on_host(Origin(call.span, call.name, OriginKind.ON_PURPOSE))


def named_device(value: Value, call: Call) -> Device | None:
    """The device that a value plainly names, if it names one."""
    if isinstance(value, (DeviceValue, Tensor)):
        return value.device
    name = value.pattern if isinstance(value, Scalar) else literal(value)
    if isinstance(name, str) and name.startswith("cuda"):
        return on_gpu(call.span)
    if isinstance(value, Constant):
        return (
            deliberately_on_host(call)
            if name == "cpu"
            else on_gpu(call.span)
            if isinstance(name, int)
            else UNKNOWN_DEVICE
        )
    return None


def given_device(value: Value, call: Call) -> Device:
    """The device meant by an argument that can only be one."""
    if isinstance(value, Opaque):
        if DeviceValue not in value.members:
            value.members[DeviceValue] = DeviceValue(symbolic(SymbolKind.CHOSEN, "", call.span))
        value = value.members[DeviceValue]
    return named_device(value, call) or symbolic(SymbolKind.CHOSEN, "", call.span)


def given_dtype(call: Call, default: str | None) -> str | None:
    if "dtype" not in call.keywords:
        return None if call.open_keywords else default
    value = call.keywords["dtype"]
    return value.name if isinstance(value, DType) else default if isinstance(value, Constant) else None


def rank_of_shape(shape: Value | None) -> int:
    if isinstance(shape, Sequence) and shape.items.exact:
        return len(shape.items.members)
    return (
        1 if isinstance(shape, Constant) or (isinstance(shape, Scalar) and shape.kind == "number") else SOME
    )


def rank_of_sizes(call: Call, first: int) -> int:
    """The rank given by sizes that are either one sequence or all the positional arguments from `first`."""
    sizes = call.arguments[first:]
    if call.spread:
        return SOME
    return len(sizes) if len(sizes) > 1 else rank_of_shape(sizes[0] if sizes else call.keywords.get("size"))


def device_in_reach(vm: Machine) -> str:
    """An expression for the device that the present function works on, or ""."""
    scope, function = vm.frame.scope, vm.frame.function
    cells = scope.cells
    while function and scope.parent and scope.parent is not function.scope:  # out of comprehensions
        scope = scope.parent
        cells = scope.cells | cells
    variables = list(islice(cells.items(), _MOST_VARIABLES))
    for name, value in variables:
        if isinstance(value, DeviceValue) and value.device.is_accelerator:
            return str(name)
    held = ((name, value.tensor if isinstance(value, Opaque) else value) for name, value in variables)
    placed = [(name, one) for name, one in held if isinstance(one, Tensor) and one.device.is_accelerator]
    if placed:
        # One that is only guessed to be a tensor may be a list, which has no `.device`.
        return f"{min(placed, key=lambda pair: pair[1].guessed)[0]}.device"
    likely = (name for name, value in variables if isinstance(value, Opaque) and value.likely_tensor)
    return next((f"{name}.device" for name in likely), "")


def insertion_point(vm: Machine, call: Call) -> int | None:
    """Where `, device=…` can be added to a call as it is written."""
    node = call.node
    if not isinstance(node, nodes.Call) or not node.arguments or "device" in call.keywords:
        return None
    return node.arguments[-1].end
