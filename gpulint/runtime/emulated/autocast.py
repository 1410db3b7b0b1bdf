"""CUDA autocast: the CPU's, switched on for calls on the GPU and corrected where their lists differ."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..hooks import Function
from ..ops import names
from ..state import block_of, tensors_in

# CUDA's lists are in ATen/autocast_mode.h. These name the calls that come down to their ops.
_FLOAT32 = names(
    "acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow __pow__ __rpow__ "
    "softplus layer_norm group_norm rms_norm cosine_similarity nll_loss kl_div l1_loss smooth_l1_loss "
    "huber_loss mse_loss binary_cross_entropy_with_logits cross_entropy dist pdist cdist renorm logsumexp "
    "poisson_nll_loss cosine_embedding_loss hinge_embedding_loss margin_ranking_loss soft_margin_loss "
    "multilabel_margin_loss triplet_margin_loss multi_margin_loss interpolate "
    "prod softmax log_softmax cumprod cumsum sum norm normalize linalg_vector_norm linalg_matrix_norm "
    "__rdiv__ __rtruediv__ arccos arcsin square softmin gumbel_softmax linalg_norm local_response_norm "
    "pairwise_distance triplet_margin_with_distance_loss multilabel_soft_margin_loss cumulative_trapezoid "
    "trapezoid trapz special_erfinv special_expm1 special_log1p special_log_softmax special_logsumexp "
    "special_softmax"
)
_LOWERED = names(
    "addmv addr chain_matmul convolution einsum linalg_multi_dot mv "
    "gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell"
)
_PROMOTED = names(
    "addcdiv addcmul atan2 bilinear cross dot grid_sample grid_sampler index_put inner scatter_add "
    "tensordot vdot"
)
# Only the CPU widens these. CUDA runs them in half precision, so their results are narrowed again.
_KEPT = names(
    "adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d fractional_max_pool2d fractional_max_pool3d "
    "adaptive_max_pool3d_with_indices fractional_max_pool2d_with_indices fractional_max_pool3d_with_indices "
    "max_pool3d max_pool3d_with_indices max_unpool2d max_unpool3d pad trace"
)
# Only the CPU widens these too. CUDA refuses half precision, or mixed dtypes, as the CPU then does.
_UNTOUCHED = names(
    "cholesky cholesky_inverse cholesky_solve geqrf index_copy inverse lu lu_solve orgqr ormqr pinverse qr "
    "svd triangular_solve linalg_cholesky linalg_cholesky_ex linalg_cond linalg_eig linalg_eigh "
    "linalg_eigvals linalg_eigvalsh linalg_householder_product linalg_inv linalg_inv_ex linalg_lstsq "
    "linalg_matrix_rank linalg_qr linalg_solve linalg_svd linalg_svdvals linalg_tensorinv linalg_tensorsolve "
    "view_as_complex"
)
_WITHOUT_CPU_AUTOCAST = _FLOAT32 | _PROMOTED | _UNTOUCHED
_ELIGIBLE = (torch.float16, torch.bfloat16, torch.float32)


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
    dtype = _operand_dtype(name, args, kwargs) if on_cuda else None
    if dtype:
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: _cast(tensor, dtype), (args, kwargs))
    cpu_dtype = torch.get_autocast_dtype("cpu")
    torch.set_autocast_enabled("cpu", on_cuda and name not in _WITHOUT_CPU_AUTOCAST)
    torch.set_autocast_dtype("cpu", torch.get_autocast_dtype("cuda"))
    onednn = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(onednn and name != "lstm")  # Its LSTM needs half precision in hardware.
    try:
        result = func(*args, **kwargs)
        if name in _KEPT and args:
            return tree_map_only(torch.Tensor, lambda tensor: _cast(tensor, args[0].dtype), result)
        return result
    finally:
        torch._C._set_mkldnn_enabled(onednn)
        torch.set_autocast_enabled("cpu", on_cpu)
        torch.set_autocast_dtype("cpu", cpu_dtype)


def _operand_dtype(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if kwargs.get("dtype") is not None or kwargs.get("out") is not None:
        return None
    if name in _PROMOTED and any(tensor.dtype == torch.float32 for tensor in tensors_in([args, kwargs])):
        return torch.float32
    return (
        torch.float32 if name in _FLOAT32 else torch.get_autocast_dtype("cuda") if name in _LOWERED else None
    )


def _cast(tensor: Any, dtype: Any) -> Any:
    return tensor.to(dtype) if tensor.dtype in _ELIGIBLE else tensor
