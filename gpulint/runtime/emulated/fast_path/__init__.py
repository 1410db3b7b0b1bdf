"""The fast path: common calls that cannot be a fault run with the dispatch mode off.

Watching each op costs ten times what a small op does. But most calls have plain tensors on one device, with
one stream in use and no twin to follow.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from ...hooks import Function
from ...ops import names
from . import handlers
from .guards import install, is_allowed
from .records import READ_ALL, READ_NONE, READ_SOME, WRITE

__all__ = ["for_function", "install", "is_allowed"]

# None of these waits for the GPU, or puts a result on another device than its operands'.
_VIEWS = names(
    "view expand permute transpose t squeeze unsqueeze movedim swapaxes diagonal unfold "
    "split chunk unbind detach select narrow unflatten broadcast_to as_strided"
)
_ELEMENTWISE = names(
    "add sub mul div true_divide floor_divide remainder fmod pow neg abs sign sqrt rsqrt square reciprocal "
    "exp expm1 log log2 log1p sin cos tan tanh acos asin atan atan2 sigmoid erf relu floor ceil round clamp "
    "clip clamp_min clamp_max lerp addcmul addcdiv eq ne lt le gt ge logical_and logical_or logical_not "
    "bitwise_and bitwise_or bitwise_not masked_fill tril triu cumsum"
)
_COMPUTED = _ELEMENTWISE | names(
    "view_as expand_as count_nonzero pairwise_distance cosine_similarity frac "
    "isclose diag deg2rad rad2deg hypot logaddexp logsigmoid relu6 hardtanh glu cumprod tile "
    "__eq__ __and__ __or__ __xor__ __invert__ __rsub__ __rdiv__ __rtruediv__ __pow__ __rpow__ __floordiv__ "
    "isnan isinf isfinite nan_to_num maximum minimum sum mean prod var std amax amin max min argmax argmin "
    "all any norm vector_norm logsumexp softmax log_softmax sort argsort topk cat concat stack repeat flip "
    "roll clone contiguous reshape reshape_as flatten diag_embed outer cross gelu silu softplus "
    "leaky_relu elu dropout layer_norm group_norm rms_norm batch_norm normalize pad mse_loss l1_loss "
    "cross_entropy nll_loss adaptive_avg_pool2d interpolate grid_sample"
)
_LIKE = names("zeros_like ones_like full_like rand_like randn_like new_zeros new_ones new_full")
_SELECTING = names("gather index_select embedding")
_PRODUCTS = names("matmul __matmul__ __rmatmul__ mm bmm mv dot addmm baddbmm linear einsum")
_POOLS = names("max_pool2d avg_pool2d")
_CONVOLUTIONS = names("conv1d conv2d conv3d")
_READS = names("item __bool__ __int__ __index__ __float__ equal allclose")
_CASTS = names("float double half bfloat16 long int byte bool")
_IN_PLACE = frozenset(f"{name}_" for name in _ELEMENTWISE) | names(
    "zero_ fill_ copy_ uniform_ normal_ kaiming_uniform_ constant_"
)
_FACTORIES = names("zeros ones full eye arange linspace rand randn randint randperm tensor empty")


@functools.cache
def _table() -> dict[Any, Function]:
    compute = functools.partial(functools.partial, handlers.compute)
    groups: dict[frozenset[str], Function] = {
        _COMPUTED: compute(READ_ALL, None),
        _VIEWS: handlers.view,
        _PRODUCTS: compute(READ_ALL, "matmul"),
        _CONVOLUTIONS: compute(READ_ALL, "conv"),
        _POOLS: compute(READ_ALL, "pool"),
        _IN_PLACE: compute(WRITE, None),
        _LIKE: functools.partial(handlers.on_gpu_only, READ_NONE),
        _SELECTING: functools.partial(handlers.on_gpu_only, READ_SOME),
        _CASTS: handlers.cast,
        _READS: handlers.read,
        frozenset(f"_foreach_{name}" for name in _ELEMENTWISE): compute(READ_ALL, None),
        frozenset(f"_foreach_{name}" for name in _IN_PLACE): compute(WRITE, None),
        _FACTORIES: handlers.factory,
        names("to type_as"): handlers.to,
        names("__getitem__"): handlers.get_item,
        names("__setitem__"): handlers.set_item,
    }
    owners = torch, torch.Tensor, torch.nn.functional, torch.linalg, torch.nn.init
    table = {
        function: handler
        for group, handler in groups.items()
        for name in group
        for owner in owners
        if callable(function := getattr(owner, name, None))
    }
    del table[torch.nn.functional.unfold]  # Unlike the method, it is no view.
    table[torch.nn.functional.embedding] = handlers.embedding
    table[torch.Tensor.device.__get__] = handlers.get_device
    table[torch.Tensor.grad.__get__] = handlers.get_grad
    for name in ("T", "mT", "data"):
        table[getattr(torch.Tensor, name).__get__] = handlers.view
    table[torch.where] = lambda func, args, kwargs: (
        handlers.compute(READ_ALL, None, func, args, kwargs) if len(args) == 3 else NotImplemented
    )
    return table


def for_function(func: Function) -> Function | None:
    return _table().get(func) if is_allowed() else None
