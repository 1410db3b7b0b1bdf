"""Operations that compute with tensors, as the table of operations describes them."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, combined_hosts
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import (
    NONE,
    UNKNOWN,
    Call,
    Constant,
    External,
    Opaque,
    Scalar,
    Sequence,
    Tensor,
    Value,
    is_none,
    leaves,
    literal,
    sequence,
)
from gpulint.analysis.torch import arguments, ranks
from gpulint.analysis.torch.type_inference import as_tensor, is_likely_tensor
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import OperationRow

_PAIRWISE = OperationRow(mixing="elementwise")
_WITH_INDICES = OperationRow(rank="reduce", result="tensors")
_FOR_ANY_ARRAY = ("einops.", "einx.", "opt_einsum.")
_FLOATS = ("float64", "float32", "bfloat16", "float16")  # widest first


def compute(vm: Machine, call: Call) -> Value | None:
    table, in_place = knowledge.operations(), call.name.endswith("_")
    row = table.get(call.name) or (table.get(call.name[:-1]) if in_place else None)
    if row is None or (call.name == "torch.normal" and call.get(2, "size")):
        return None
    row = _overload(call, row)
    inputs, others = _operands(vm, call, row)
    if not inputs and call.name.startswith(_FOR_ANY_ARRAY):
        is_alike = row.mixing == "first" and row.result == "tensor" and call.name.startswith("einops.")
        return call.get(0) or UNKNOWN if is_alike else None
    out = call.keywords.get("out")
    written = out if isinstance(out, Tensor) else inputs[0] if in_place and inputs else None
    if written and (row.rank in ("broadcast", "kept") or written is out):
        result: Value = written
    else:
        result = _result(vm, call, row, inputs, others)
    return vm.operated(Operation("compute", call, inputs, result, row, written))


def _overload(call: Call, row: OperationRow) -> OperationRow:
    """Some operations do different things for different arguments."""
    name = call.name.rpartition(".")[2]
    if name in ("max", "min", "median") and (second := call.get(1, "dim") or call.get(None, "other")):
        is_dimension = isinstance(second, (Constant, Scalar)) or "dim" in call.keywords
        return _WITH_INDICES if is_dimension else _PAIRWISE
    if name == "where" and len(call.values()) == 1:
        return OperationRow(rank="dimensions", result="tensors", dtype="int64", waits=True)
    if name.startswith(("clamp", "clip")) and not all(
        isinstance(one, Tensor) or is_none(one) for one in call.values()[1:]
    ):
        return _PAIRWISE  # beside a number, a bound is read as one
    if call.name == "torch.normal" and isinstance(call.get(1, "std"), Tensor):
        return replace(row, waits=True)  # to check that none is negative
    return row


def _operands(vm: Machine, call: Call, row: OperationRow) -> tuple[list[Tensor], list[Value]]:
    """The tensors that an operation reads, and its other arguments that could be tensors."""
    tensors: list[Tensor] = []
    others: list[Value] = []
    values = call.values()
    if out := call.keywords.get("out"):
        values = [value for value in values if value is not out]
    if call.name == "torch.einsum":
        values, certain = values[1:], len(values)
    else:
        is_operator = row.mixing == "elementwise" and len(values) > 1 and row.operands == 1
        certain = 0 if is_operator and not call.name.endswith(".where") else row.operands
        certain = (
            0
            if call.name.startswith(_FOR_ANY_ARRAY)
            else len(values)
            if call.name == "torch.meshgrid"
            else certain
        )
    index = call.get(row.index, "index") if row.index else None
    for position, value in enumerate(values[:1] if row.mixing == "first" else values):
        for leaf in leaves(value) if isinstance(value, Sequence) else (value,):
            if isinstance(leaf, Tensor):
                tensors.append(leaf)
            elif not isinstance(leaf, (Constant, Scalar)):
                if position < certain or leaf is index or is_likely_tensor(vm, leaf):
                    tensors.append(as_tensor(vm, leaf, call.span))
                elif leaf is UNKNOWN or isinstance(leaf, (Opaque, External)):
                    others.append(leaf)
    return tensors, others


def result_device(inputs: list[Tensor], others: list[Value]) -> Device:
    """Where the result is, on any run in which the operation succeeds."""
    best, has_fetched = UNKNOWN_DEVICE, False
    for tensor in inputs:
        best = tensor.device if tensor.device.strength > best.strength else best
        has_fetched |= tensor.device.fetched
    if best.is_accelerator and not has_fetched:
        return best
    if best.is_accelerator:
        # It fails beside a tensor that was brought back, and may be mended by moving either of them.
        fetched = (one for one in inputs if one.device.fetched and one.device.guards is None)
        return UNKNOWN_DEVICE if any(one.has_dimensions for one in fetched) else best
    hosts = [tensor for tensor in inputs if tensor.device.is_host]
    decisive = [tensor for tensor in hosts if tensor.rank != 0] or hosts
    if hosts and len(hosts) == len(inputs) and (not others or any(tensor.has_dimensions for tensor in hosts)):
        return reduce(combined_hosts, (tensor.device for tensor in decisive))
    if not inputs:
        return max(
            (one.device for one in others if isinstance(one, Opaque)),
            key=lambda d: d.strength,
            default=UNKNOWN_DEVICE,
        )
    return UNKNOWN_DEVICE


def _result(vm: Machine, call: Call, row: OperationRow, inputs: list[Tensor], others: list[Value]) -> Value:
    if row.result in ("number", "none"):
        return Scalar() if row.result == "number" else NONE
    if row.result == "list":
        return sequence("list", [Scalar("object")], exact=False)
    storage = inputs[0].storage if row.view and inputs else vm.storage(call.span)
    rank, dtype = ranks.of_result(call, row, inputs, others), _dtype(call, row, inputs)
    tensor = Tensor(result_device(inputs, others), storage, rank, dtype)
    if row.result == "pair":
        return sequence("tuple", [tensor, Opaque()])
    if not call.keywords and row.result != "tensors":
        return tensor
    as_tuple = row.result == "tensors" or any(
        key == "as_tuple" or (key.startswith("return_") and key != "return_complex") for key in call.keywords
    )
    if not as_tuple or literal(call.keywords.get("as_tuple")) is False:
        return tensor
    if row is _WITH_INDICES or call.name.endswith((".sort", ".topk", ".cummax", ".cummin")):
        return sequence("tuple", [tensor, Tensor(tensor.device, vm.storage(call.span), rank, "int64")])
    return sequence("tuple", [tensor], exact=False)


def _dtype(call: Call, row: OperationRow, inputs: list[Tensor]) -> str | None:
    if row.dtype != "same":
        return None if row.dtype == "unknown" else row.dtype
    name = call.name.rpartition(".")[2]
    if name in ("where", "embedding"):
        inputs = inputs[1:]
    elif row.mixing == "strict" and name.startswith(("gather", "scatter", "index_", "take", "masked_")):
        inputs = inputs[:1]
    dtypes = {tensor.dtype for tensor in [one for one in inputs if one.rank != 0] or inputs}
    if None in dtypes or not dtypes:
        return arguments.given_dtype(call, None)
    dtype = next((wide for wide in _FLOATS if wide in dtypes), dtypes.pop() if len(dtypes) == 1 else None)
    if dtype not in _FLOATS:
        if name == "div" or any(isinstance(literal(value), float) for value in call.arguments):
            dtype = "float32"
        elif name in ("sum", "cumsum", "prod", "cumprod"):
            dtype = "int64"
        elif row.mixing == "elementwise" and name not in _KEEP_INTEGERS:
            dtype = None
    return arguments.given_dtype(call, dtype)


_KEEP_INTEGERS = frozenset(
    {
        "add",
        "sub",
        "mul",
        "neg",
        "abs",
        "clamp",
        "remainder",
        "floor_divide",
        "where",
        "masked_fill",
        "maximum",
        "minimum",
    }
    | {"bitwise_and", "bitwise_or", "bitwise_not", "bitwise_xor"}
)
