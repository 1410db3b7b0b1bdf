"""CUDA autocast: the CPU's autocast, switched on for calls on the GPU, with CUDA's list of float32 ops."""

from __future__ import annotations

from typing import Any

import torch

from ..hooks import Function
from ..ops import names
from ..state import block_of, tensors_in

# From `AT_FORALL_FP32` and its two relatives in ATen/autocast_mode.h.
_FLOAT32 = names(
    "acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow __pow__ __rpow__ "
    "softplus layer_norm group_norm rms_norm cosine_similarity nll_loss kl_div l1_loss smooth_l1_loss "
    "huber_loss mse_loss binary_cross_entropy_with_logits cross_entropy dist pdist cdist renorm logsumexp "
    "poisson_nll_loss cosine_embedding_loss hinge_embedding_loss margin_ranking_loss soft_margin_loss "
    "multilabel_margin_loss triplet_margin_loss multi_margin_loss interpolate "
    "prod softmax log_softmax cumprod cumsum sum norm normalize linalg_vector_norm linalg_matrix_norm"
)
_HALVES = (torch.float16, torch.bfloat16)


def call(name: str, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    on_cuda, on_cpu = torch.is_autocast_enabled("cuda"), torch.is_autocast_enabled("cpu")
    if not (on_cuda or on_cpu) or name in ("backward", "grad"):
        return func(*args, **kwargs)
    if not any(block_of(tensor).device >= 0 for tensor in tensors_in([args, kwargs])):
        return func(*args, **kwargs)
    if on_cuda and name == "binary_cross_entropy":
        raise RuntimeError(
            "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast."
        )
    if on_cuda and name in _FLOAT32 and kwargs.get("dtype") is None and kwargs.get("out") is None:
        args = [_widened(value) for value in args]
        kwargs = {key: _widened(value) for key, value in kwargs.items()}
    cpu_dtype = torch.get_autocast_dtype("cpu")
    torch.set_autocast_enabled("cpu", on_cuda)
    torch.set_autocast_dtype("cpu", torch.get_autocast_dtype("cuda"))
    onednn = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(onednn and name != "lstm")  # Its LSTM needs half precision in hardware.
    try:
        return func(*args, **kwargs)
    finally:
        torch._C._set_mkldnn_enabled(onednn)
        torch.set_autocast_enabled("cpu", on_cpu)
        torch.set_autocast_dtype("cpu", cpu_dtype)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.dtype in _HALVES else value
