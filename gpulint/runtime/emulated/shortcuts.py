"""The quick way through a common call, when nothing about it can be a fault.

Watching each op costs ten times what a small op does. But most calls have plain tensors on one device, with
one stream in use and no twin to follow. Those run with the dispatch mode off, and leave the same notes
behind. Anything else declines, with `NotImplemented`, before it has had any effect.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
    _pop_torch_dispatch_stack,
    _push_on_torch_dispatch_stack,
)

from .. import blame, hooks, journal, sites, timeline
from ..hooks import Function
from ..ops import names
from ..probes import comparisons, devices, environment, ordering, switches, syncs, tf32
from ..sites import Site
from ..state import HOST, UNKNOWN, Block, Call, block_of, tensors_in, thread
from . import driver, legacy, streams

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

_TENSORS = frozenset((torch.Tensor, torch.nn.Parameter))
_SIMPLE = frozenset(
    (int, float, bool, str, type(None), type(...), torch.dtype, torch.Size, torch.memory_format)
)
_SEQUENCES = frozenset((tuple, list))
_UNUSUAL_OPTIONS = ("out", "inplace", "device", "pin_memory", "max_norm", "layout")
_LONGEST = 256  # arguments and their items
_READ_ALL, _READ_SOME, _READ_NONE, _WRITE = range(4)  # what a call does with its first argument

_suspended = 0
_indices: dict[Any, int | None] = {}  # of devices as programs name them; None for the current GPU


def _operands(args: Any, kwargs: Any) -> tuple[list[Any], list[Block]] | None:
    """A call's tensors and their blocks, if all are plain and on one device, and nothing else is odd."""
    if timeline.concurrent or devices.dropped or _suspended:
        return None
    if _is_any_autocast_enabled() or _are_functorch_transforms_active():
        return None
    values = [*args, *kwargs.values()] if kwargs else [*args]
    tensors: list[Any] = []
    blocks: list[Block] = []
    for value in values:
        kind = type(value)
        if kind in _TENSORS:
            try:
                block = value.untyped_storage()._gpulint
            except (AttributeError, RuntimeError):
                return None
            if block.twin or block.blank or value.is_nested or (blocks and block.device != blocks[0].device):
                return None
            tensors.append(value)
            blocks.append(block)
        elif kind in _SIMPLE:
            pass
        elif kind in _SEQUENCES and len(values) + len(value) < _LONGEST:
            values += value
        elif kind is slice:
            values += value.start, value.stop, value.step
        else:
            return None
    return tensors, blocks


def _unseen(func: Function, args: Any, kwargs: Any) -> Any:
    """Another dispatch mode, above ours or below, must see the ops."""
    __tracebackhide__ = True
    if (modes := _len_torch_dispatch_stack()) != 1:
        return NotImplemented if modes or thread.paused_mode is None else func(*args, **kwargs or {})
    mode = _pop_torch_dispatch_stack(None)
    try:
        if not hasattr(mode, "is_gpulints"):
            return NotImplemented
        return func(*args, **kwargs) if kwargs else func(*args)
    finally:
        _push_on_torch_dispatch_stack(mode)


def _view(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    found = _operands(args, kwargs)
    return _unseen(func, args, kwargs) if found and len(found[0]) == 1 else NotImplemented


def _compute(use: int, switch: str | None, func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    found = _operands(args, kwargs)
    if not found or not found[0] or (kwargs and not _is_usual(kwargs)):
        return NotImplemented
    tensors, blocks = found
    device = blocks[0].device
    if device == UNKNOWN or (switch and device >= 0 and _may_differ(switch, tensors[0], args, kwargs)):
        return NotImplemented
    result = _unseen(func, args, kwargs)
    if result is not NotImplemented:
        written = 0 if use != _WRITE else len(args[0]) if args and type(args[0]) in _SEQUENCES else 1
        _note(use, tensors, blocks, result, written)
    return result


def _is_usual(kwargs: dict[str, Any]) -> bool:
    return all(kwargs.get(name) is None or kwargs[name] is False for name in _UNUSUAL_OPTIONS)


def _may_differ(switch: str, first: Any, args: Any, kwargs: Any) -> bool:
    """Whether a GPU may round a product, tune it, or have no kernel for it."""
    if not first.is_floating_point():
        return True
    if switch == "conv" and (torch._C._get_cudnn_benchmark() or not torch._C._get_cudnn_enabled()):
        return True
    if switch == "conv" and journal.settings.tests and len(args) > 1:
        groups = args[6] if len(args) > 6 else (kwargs or {}).get("groups", 1)
        if groups > 0 and args[1].dim() and not tf32.has_enough_channels(args[1], groups):
            return False
    return switch != "pool" and switches.allows_tf32(switch)


def _note(use: int, tensors: list[Any], blocks: list[Block], result: Any, written: int) -> None:
    """The call has written the first `written` of its tensors."""
    device = blocks[0].device
    made = blocks[:written] if written else _fresh(result, device)
    if not made:
        return  # It was a view, or had nothing to do.
    site = sites.innermost(sys._getframe(3))
    if site and site.coverage <= (device >= 0):
        journal.covered(site, device >= 0)
    if device == HOST:
        _note_on_host(tensors, blocks, made, site, written)
        return
    stream = streams.default_number(device)
    tick = timeline.launch(stream, True)
    noted, needs, last_wait = (stream, tick, site), 0 if use != _READ_NONE else tick, syncs.last_read
    for index, block in enumerate(blocks if use != _READ_NONE else ()):
        needed = block.written_at if block.written_at <= last_wait else block.depends_on
        needs = needed if needed > needs else needs
        if use == _READ_SOME and not index:
            continue
        tensor = tensors[index]
        if not block.size:
            block.size = tensor.untyped_storage().nbytes()
        whole = tensor.nbytes == block.size and tensor.is_contiguous()
        if index >= written:
            block.last_read, block.part_read = noted, None if whole else _geometry(tensor)
        elif whole:
            block.last_write = noted
        elif tensor.numel():
            ordering.remember(
                block, ordering.Use(stream, True, ordering.Extent(*_geometry(tensor)), True), site
            )
    for block in made:
        block.written_at, block.depends_on = tick, needs
        if not written:
            block.stream, block.made, block.last_write = stream, site, noted


def _geometry(tensor: Any) -> tuple[int, Any, Any, int, int]:
    item = tensor.itemsize
    return tensor.storage_offset() * item, tensor.shape, tensor.stride(), item, item


def _fresh(result: Any, device: int) -> list[Block]:
    made = []
    for tensor in (result,) if type(result) is torch.Tensor else tensors_in(result):
        storage = tensor.untyped_storage()
        if not hasattr(storage, "_gpulint"):
            storage._gpulint = block = Block(device)
            block.size = storage.nbytes()
            made.append(block)
    return made


def _note_on_host(
    tensors: list[Any], blocks: list[Block], made: list[Block], site: Site | None, written: int
) -> None:
    telling = blocks
    if len(blocks) > 1:
        telling = [block for tensor, block in zip(tensors, blocks, strict=True) if tensor.dim()] or blocks
    roots, from_sizes = telling[0].roots, True
    for block in telling:
        if block.roots is not roots and len(roots) < devices.MOST_ROOTS:
            roots = (*roots, *(root for root in block.roots if root not in roots))[: devices.MOST_ROOTS]
    for block in blocks:
        from_sizes = from_sizes and block.from_sizes
    for block in blocks[written:]:
        block.host_reads += 1
    for block in made:
        block.from_sizes = from_sizes
        if not written:
            block.roots, block.made = roots, site


def _on_gpu_only(use: int, func: Function, args: Any, kwargs: Any) -> Any:
    """On the host, these change the account of why a tensor is there."""
    __tracebackhide__ = True
    if args and type(args[0]) in _TENSORS and block_of(args[0]).device >= 0:
        return _compute(use, None, func, args, kwargs)
    return NotImplemented


def _cast(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    site = sites.innermost(sys._getframe(2))
    return NotImplemented if site and site.drops_result() else _compute(_READ_ALL, None, func, args, kwargs)


def _index_of(device: Any) -> int:
    if device not in _indices:
        parsed = torch.device(device)
        _indices[device] = {"cpu": HOST, "cuda": parsed.index}.get(parsed.type, UNKNOWN)
    index = _indices[device]
    return streams.current.device if index is None else index


def _to(func: Function, args: Any, kwargs: Any) -> Any:
    """Where it changes at most the dtype, or is part of `Module.to`."""
    __tracebackhide__ = True
    tensor = args[0]
    if type(tensor) not in _TENSORS or not tensor.is_cpu or (kwargs and kwargs.keys() - {"device", "dtype"}):
        return NotImplemented
    device = target = block_of(tensor).device
    dtype = tensor.dtype
    for value in (*args[1:], *kwargs.values()) if kwargs else args[1:]:
        kind = type(value)
        if kind is torch.dtype:
            dtype = value
        elif kind in _TENSORS and value.is_cpu and block_of(value).device == device:
            dtype = value.dtype
        elif kind in (torch.device, str):
            target = _index_of(value)
        elif value is not None and value is not False:
            return NotImplemented
    if UNKNOWN in (device, target) or (device != target and device != HOST):
        return NotImplemented
    if device != target:
        return _upload(tensor, dtype, target)
    return tensor if dtype is tensor.dtype else _cast(torch.Tensor.to, (tensor, dtype), None)


def _upload(tensor: Any, dtype: Any, gpu: int) -> Any:
    __tracebackhide__ = True
    site, direct, _ = sites.locate()
    if direct or thread.forward or torch.is_grad_enabled() or not _operands((tensor,), None):
        return NotImplemented  # It may be a needless copy, or have a gradient to send back.
    driver.use(gpu)
    if (result := _unseen(torch.Tensor.to, (tensor, dtype), {"copy": True})) is not NotImplemented:
        (block,) = _fresh(result, gpu)
        block.stream, block.made = streams.default_number(gpu), site
        block.written_at = block.depends_on = timeline.tick
        timeline.host_waits(timeline.snapshot(block.stream))
        environment.note_gpu_use()
    return result


def _gradient(func: Function, args: Any, kwargs: Any) -> Any:
    """Once it has been given its tensor's device."""
    gradient = func(*args)
    if gradient is None:
        return None
    block = block_of(gradient)
    settled = block.device == block_of(args[0]).device and (block.device == HOST or block.stream is not None)
    return gradient if settled else NotImplemented


def _is_basic(index: Any) -> bool:
    """Whether it has no list or bool, of which torch would make a tensor."""
    return all(
        type(each) not in (list, tuple, bool) for each in (index if type(index) is tuple else (index,))
    )


def _get_item(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    found = _operands(args, None) if _is_basic(args[1]) else None
    if found and len(found[0]) == 1:
        return _unseen(func, args, None)
    if found and all(each.dtype is torch.int64 and each.dim() for each in found[0][1:]):
        return _on_gpu_only(_READ_SOME, func, args, None)
    return NotImplemented


def _set_item(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    target, index, value = args
    found = _operands(args, None) if _is_basic(index) and type(value) not in _SEQUENCES else None
    if not found or len(found[0]) != 1 + (type(value) in _TENSORS):
        return NotImplemented
    tensors, blocks = found
    if blocks[0].device == UNKNOWN:
        return NotImplemented
    if _unseen(func, args, None) is NotImplemented:
        return NotImplemented
    _note(_WRITE, [_unseen(torch.Tensor.__getitem__, (target, index), None), *tensors[1:]], blocks, None, 1)
    blocks[0].from_sizes = False
    return None


def _factory(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    options = dict(kwargs or ())
    asked = options.pop("device", None)
    found = _operands(args, options)
    if (
        not found
        or found[0]
        or not _is_usual(options)
        or _len_torch_function_stack()
        or legacy.default_is_cuda
    ):
        return NotImplemented
    device = HOST if asked is None else _index_of(asked) if type(asked) in (torch.device, str) else UNKNOWN
    site, direct, frame = sites.locate()
    if func is torch.empty and (direct or thread.emptying):  # It is to be filled, and followed.
        return NotImplemented
    if device == UNKNOWN or (result := _unseen(func, args, options)) is NotImplemented:
        return NotImplemented
    lifted = blame.lifting and asked is None and direct and site is not None and site.in_test
    device = streams.current.device if lifted else device
    (block,) = _fresh(result, device)
    block.made, block.lifted = site, lifted
    if site and site.coverage <= (device >= 0):
        journal.covered(site, device >= 0)
    from_data = func.__name__ == "tensor"
    if device == HOST:
        kind = "chosen" if asked is not None else "data" if from_data else "sizes"
        block.roots = devices.new_root(
            kind, func.__name__, frame, asked is None and "device" in (kwargs or ())
        )
        block.from_sizes = kind == "sizes"
        return result
    driver.use(device)
    block.stream = stream = streams.default_number(device)
    if from_data and not lifted:  # a blocking copy
        timeline.host_waits(timeline.snapshot(stream))
    elif not lifted:
        block.last_write = stream, timeline.launch(stream, True), site
    block.written_at = block.depends_on = timeline.tick
    environment.note_gpu_use()
    return result


def _device(func: Function, args: Any, kwargs: Any) -> Any:
    if type(args[0]) not in _TENSORS or not args[0].is_cpu or (block := block_of(args[0])).device == UNKNOWN:
        return NotImplemented
    if block.device == HOST and block.roots:
        thread.asked = block.roots, sites.locate()
    return _device_object(block.device)


def _read(func: Function, args: Any, kwargs: Any) -> Any:
    """A number or a truth value, for which the host waits."""
    __tracebackhide__ = True
    found = _operands(args, kwargs) if args and type(args[0]) in _TENSORS else None
    if (
        not found
        or found[1][0].device == UNKNOWN
        or (result := _unseen(func, args, kwargs)) is NotImplemented
    ):
        return NotImplemented
    block = found[1][0]
    if block.device >= 0:
        stream = streams.default_number(block.device)
        timeline.launch(stream, True)
        timeline.host_waits(timeline.snapshot(stream))
        syncs.waited(Call(func.__name__, False), args[0], True)
    else:
        block.host_reads += 1
    return comparisons.scalar(args[0], result, func.__name__)


_device_object = functools.cache(streams.as_device)


@functools.cache
def _table() -> dict[Any, Function]:
    compute = functools.partial(functools.partial, _compute)
    groups: dict[frozenset[str], Function] = {
        _COMPUTED: compute(_READ_ALL, None),
        _VIEWS: _view,
        _PRODUCTS: compute(_READ_ALL, "matmul"),
        _CONVOLUTIONS: compute(_READ_ALL, "conv"),
        _POOLS: compute(_READ_ALL, "pool"),
        _IN_PLACE: compute(_WRITE, None),
        _LIKE: functools.partial(_on_gpu_only, _READ_NONE),
        _SELECTING: functools.partial(_on_gpu_only, _READ_SOME),
        _CASTS: _cast,
        _READS: _read,
        frozenset(f"_foreach_{name}" for name in _ELEMENTWISE): compute(_READ_ALL, None),
        frozenset(f"_foreach_{name}" for name in _IN_PLACE): compute(_WRITE, None),
        _FACTORIES: _factory,
        names("to type_as"): _to,
        names("__getitem__"): _get_item,
        names("__setitem__"): _set_item,
    }
    owners = torch, torch.Tensor, torch.nn.functional, torch.linalg, torch.nn.init
    table = {
        function: shortcut
        for group, shortcut in groups.items()
        for name in group
        for owner in owners
        if callable(function := getattr(owner, name, None))
    }
    del table[torch.nn.functional.unfold]  # Unlike the method, it is no view.
    table[torch.nn.functional.embedding] = _embedding
    table[torch.Tensor.device.__get__] = _device
    table[torch.Tensor.grad.__get__] = _gradient
    for name in ("T", "mT", "data"):
        table[getattr(torch.Tensor, name).__get__] = _view
    table[torch.where] = lambda func, args, kwargs: (
        _compute(_READ_ALL, None, func, args, kwargs) if len(args) == 3 else NotImplemented
    )
    return table


def _embedding(func: Function, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if len(args) != 2:
        return NotImplemented
    return _on_gpu_only(
        _READ_SOME, lambda table, rows, **options: func(rows, table, **options), args[::-1], kwargs
    )


def are_allowed() -> bool:
    """`--verify` needs to know what each op did at a flagged line."""
    settings = journal.settings
    return not (settings.flagged or settings.synthesised or settings.variant)


def for_function(func: Function) -> Function | None:
    return _table().get(func) if are_allowed() else None


def _suspend(change: int, function: Function, *args: Any, **kwargs: Any) -> Any:
    global _suspended
    result = function(*args, **kwargs)
    _suspended += change
    return result


def install() -> None:
    """Hooks on saved tensors, and forward-mode AD, hand the program tensors from the middle of a call."""
    for owner, begin, end in (
        (torch._C._autograd, "_push_saved_tensors_default_hooks", "_pop_saved_tensors_default_hooks"),
        (torch._C, "_enter_dual_level", "_exit_dual_level"),
    ):
        hooks.wrap(owner, begin, functools.partial(_suspend, 1))
        hooks.wrap(owner, end, functools.partial(_suspend, -1))
