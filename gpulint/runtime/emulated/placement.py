"""PyTorch's rules for which devices an op accepts, and which its result is on."""

from __future__ import annotations

from typing import Any

import torch

from .. import journal
from ..ops import COPY_OPERANDS, INDEXED_WRITES, Operand, Step, names
from ..probes import devices
from ..state import HOST, UNKNOWN, Call, block_of

# They make no exception for a 0-dim host tensor, and nor do their in-place forms. First those for which
# native_functions.yaml asks for a device check; then those that end in one, or compare devices themselves.
NO_SCALARS = names(
    "addbmm addmm addmv addr baddbmm bincount bmm bucketize cat clamp clamp_max clamp_min dot equal "
    "fractional_max_pool2d fractional_max_pool3d gather gcd grid_sampler_2d grid_sampler_3d huber_loss "
    "igamma igammac index_add index_copy index_reduce index_select isin lcm linalg_cross "
    "linalg_householder_product linalg_ldl_solve linalg_lu_solve linalg_solve_triangular logaddexp "
    "logaddexp2 lu_unpack masked_scatter masked_select max_unpool2d max_unpool3d mm multi_margin_loss "
    "multilabel_margin_loss_forward native_batch_norm native_group_norm native_layer_norm nextafter "
    "nll_loss2d_forward nll_loss_forward normal ormqr put scatter scatter_add scatter_reduce searchsorted "
    "segment_reduce take triangular_solve vdot "
    "binary_cross_entropy block_diag embedding index_fill masked_fill mv stack"
)
# A 0-dim `value` is read on the host or copied, from either side.
_TAKES_ANY_SCALAR = names(
    "fill fill_ masked_fill masked_fill_ index_fill index_fill_ index_put index_put_ _index_put_impl_"
)
# Calls that move arguments to `other.device()` in C++, which does nothing when both are really on the CPU.
_MOVE_THEIR_ARGUMENTS = names(
    "ctc_loss _pad_packed_sequence _pack_padded_sequence tensor_split __deepcopy__ __setstate__ nested_tensor"
)
# The CPU has kernels for these, and CUDA has none.
_NO_INTEGERS = names(
    "mm bmm addmm addmv addbmm baddbmm mv dot vdot _trilinear convolution avg_pool2d avg_pool3d "
    "max_pool2d_with_indices max_pool3d_with_indices native_dropout_backward"
)
_NO_KERNEL = names("histogram _histogramdd_bin_edges _histogramdd_from_bin_cts _histogramdd_from_bin_tensors")


def require_kernel(step: Step) -> None:
    __tracebackhide__ = True
    name = step.op.name.removesuffix("_")
    if name in _NO_KERNEL and step.op.builtin:
        fail(NotImplementedError(f"Could not run 'aten::{name}' with arguments from the 'CUDA' backend."))
    elif name in _NO_INTEGERS and step.op.builtin:
        tensors = [each.tensor for each in step.operands]
        whole = not any(
            each.is_floating_point() or each.is_complex() or each.is_quantized for each in tensors
        )
        if whole and all(each.layout == torch.strided and each.numel() for each in tensors):
            kind = tensors[0].type().rpartition(".")[2].removesuffix("Tensor")
            fail(NotImplementedError(f"\"{name}_cuda\" not implemented for '{kind}'"))


def describe(device: int) -> str:
    return "cpu" if device == HOST else f"cuda:{device}"


def place(step: Step) -> int:
    """Raises as CUDA would when the operands cannot meet."""
    __tracebackhide__ = True
    call, operands = step.call, step.operands
    if call and call.target is not None:
        return call.target
    if not operands:
        return UNKNOWN
    found = {each.block.device for each in operands}
    if len(found) == 1:
        return found.pop()
    if sum(device >= 0 for device in found) > 1 and (device := _place_among_gpus(step)) is not None:
        return device
    device = _mixed_place(step) if HOST in found and max(found) >= 0 else _known_place(operands)
    for each in operands:
        if each.written and each.block.device == UNKNOWN:
            each.block.device = device
    return device


def _place_among_gpus(step: Step) -> int | None:
    """None if the host has a part in it too. A 0-dim tensor is no exception here."""
    __tracebackhide__ = True
    name, first = step.op.name, step.operands[0].block.device
    if name in COPY_OPERANDS or not _is_checked(step):
        return first if first >= 0 else None
    bound = [
        each
        for each in step.operands
        if each.block.device >= 0
        and not (each.name in ("value", "values", "indices") and _is_moved(step, each))
    ]
    gpus = list(dict.fromkeys(each.block.device for each in bound))
    if len(gpus) > 1:
        problem = _different_devices(*gpus[:2])
        devices.two_gpus([each.tensor for each in bound], step.title, problem)
        fail(RuntimeError(problem))
    return gpus[0] if gpus and all(each.block.device != HOST for each in step.operands) else None


def _is_moved(step: Step, operand: Operand) -> bool:
    if operand.name == "indices":
        return step.op.name in INDEXED_WRITES
    return step.op.name in _TAKES_ANY_SCALAR and not operand.tensor.dim()


def _different_devices(first: int, second: int) -> str:
    return (
        "Expected all tensors to be on the same device, "
        f"but found at least two devices, {describe(first)} and {describe(second)}!"
    )


def _is_checked(step: Step) -> bool:
    # Without a call, this is autograd or TorchScript, whose own moves cannot be seen.
    if not step.call or not step.op.builtin or step.call.name in _MOVE_THEIR_ARGUMENTS:
        return False
    return not step.op.name.startswith(("_foreach", "_fused", "_amp"))


def _known_place(operands: list[Operand]) -> int:
    # A host scalar says nothing about a tensor whose device is unknown.
    telling = [each for each in operands if each.block.device != HOST or each.tensor.dim() or each.written]
    return max(each.block.device for each in telling)


def _mixed_place(step: Step) -> int:
    __tracebackhide__ = True
    name, first = step.op.name, step.operands[0]
    gpu = max(each.block.device for each in step.operands)
    if name in COPY_OPERANDS:
        return gpu if first.block.device == UNKNOWN else first.block.device
    if not _is_checked(step):
        return gpu
    if name == "index" and first.block.device == HOST:
        problem = "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
        return _refuse(step, [first], problem, gpu)
    bound = [each for each in step.operands if not _is_free(step, each)]
    on_host = [each for each in bound if each.block.device == HOST]
    if not any(each.block.device >= 0 for each in bound):
        return HOST if on_host else gpu
    if not on_host:
        return gpu
    return _refuse(step, on_host, _different_devices(gpu, HOST), gpu)


def _is_free(step: Step, operand: Operand) -> bool:
    """Whether the op accepts this operand on either device."""
    name = step.op.name
    if operand.name == "indices" and (name == "index" or name in INDEXED_WRITES):
        return True
    if operand.name == "values" and step.is_masked_fill:
        return True
    if operand.tensor.dim() or operand.written:
        return False
    if name in _TAKES_ANY_SCALAR and operand.name in ("value", "values"):
        return not (name.startswith("masked_fill") and step.operands[0].block.device == HOST)
    return operand.block.device == HOST and name.removesuffix("_") not in NO_SCALARS


def _refuse(step: Step, on_host: list[Operand], problem: str, gpu: int) -> int:
    __tracebackhide__ = True
    devices.mixed([each.tensor for each in on_host], step.title, problem)
    fail(RuntimeError(problem))
    return gpu


def require_one_device(call: Call, tensors: list[Any]) -> None:
    """For a call that compares devices itself, and runs no op on two of its arguments."""
    __tracebackhide__ = True
    on_host = [tensor for tensor in tensors if block_of(tensor).device == HOST]
    if on_host and any(block_of(tensor).device >= 0 for tensor in tensors):
        problem = f"torch.{call.name} expects all tensors to have the same device"
        devices.mixed(on_host, f"`{call.name}`", problem)
        fail(RuntimeError(problem))


def fail(error: Exception) -> None:
    __tracebackhide__ = True
    if not journal.settings.synthesised:
        raise error
