"""What an op does with its arguments, read from its schema; and one execution of it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from . import sites
from .sites import Where
from .state import HOST, Block, Call, block_of

_IMPLICIT = torch._C.DispatchKey.CompositeImplicitAutograd  # These arrive only under `inference_mode`.
_EXPLICIT = torch._C.DispatchKey.CompositeExplicitAutograd
_HIDE_MATMULS = ("aten::_euclidean_dist", "aten::affine_grid_generator")


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ALLOCATIONS = names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
# Their first argument gives only a shape, a dtype and a device.
_TEMPLATES = ALLOCATIONS | names(
    "zeros_like ones_like full_like rand_like randn_like randint_like new_zeros new_ones new_full"
)
# They replace every element of their first argument.
OVERWRITES = names(
    "copy_ fill_ zero_ uniform_ normal_ bernoulli_ random_ exponential_ cauchy_ log_normal_ geometric_ "
    "_foreach_zero_ _foreach_copy_"
)
# They replace some elements, and read none.
PLACEMENTS = names(
    "index_put_ _index_put_impl_ index_copy_ index_fill_ masked_fill_ masked_scatter_ scatter_ put_"
)
# They touch only some elements of their first argument, and which ones depends on values.
SELECTIVE = PLACEMENTS | names("index index_select gather embedding take index_add_ scatter_add_")
COPIES = names("_to_copy copy_")
# They copy their other operands to the device of the first.
COPY_OPERANDS = names(
    "copy_ _foreach_copy_ bernoulli bernoulli_ "
    "as_strided_scatter diagonal_scatter select_scatter slice_scatter"
)
INDEXED_WRITES = names("index_put index_put_ _index_put_impl_")
OFFSETS = ("cu_seq", "cum_seq")  # how the names of such parameters begin
_NO_DATA = names(
    "set_ resize_ resize_as_ record_stream is_same_size is_set_to is_pinned _unsafe_view unsafe_split "
    "unsafe_split_with_sizes _has_same_storage_numel"
)
_ALWAYS_WAIT = names(
    "_local_scalar_dense equal allclose nonzero masked_select bincount _unique _unique2 unique_dim "
    "unique_consecutive unique_dim_consecutive _linalg_check_errors _linalg_svd _linalg_eigh linalg_eig"
)


class Op:
    def __init__(self, func: Any) -> None:
        schema = func._schema
        self.namespace, _, self.name = schema.name.partition("::")
        self.builtin = self.namespace == "aten"
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
        registered = torch._C._dispatch_has_kernel(func.name())
        composite = registered and has_kernel(func.name(), _IMPLICIT) and not has_kernel(func.name(), "CPU")
        # The key of a kernel that only calls other ops, if those are to be watched in its place.
        self.composite = _IMPLICIT if composite else _EXPLICIT if schema.name in _HIDE_MATMULS else None
        aliases = [each.alias_info for each in schema.arguments if each.alias_info]
        view = bool(aliases) and not any(alias.is_write for alias in aliases) and self.name != "lift_fresh"
        in_place_view = torch.Tag.inplace_view in func.tags
        self.moves_no_data = view or in_place_view or self.name in _NO_DATA or self.namespace == "profiler"
        self.random = torch.Tag.nondeterministic_seeded in func.tags
        self.waits = self.name in _ALWAYS_WAIT
        self.parameters = [each.name for each in schema.arguments]
        self.offsets = [name for name in self.parameters if name.startswith(OFFSETS)]
        self.slots = [
            (index, each.name, *self._use(index, each))
            for index, each in enumerate(schema.arguments)
            if "Tensor" in str(each.type) and self.name != "lift_fresh"
        ]

    def _use(self, index: int, argument: Any) -> tuple[bool, bool]:
        """Whether the argument's values are read, and whether they are written."""
        written = bool(argument.alias_info and argument.alias_info.is_write)
        unread = index == 0 and self.name in _TEMPLATES | OVERWRITES | PLACEMENTS
        return not (unread or (written and argument.kwarg_only)), written


class Operand(NamedTuple):
    tensor: Any
    block: Block
    name: str
    read: bool
    written: bool


class Step:
    """One op about to run."""

    device = HOST  # of its result
    on_gpu = False
    blocks = False  # the host waits for it

    def __init__(self, op: Op, func: Any, args: Any, kwargs: dict[str, Any], call: Call | None) -> None:
        self.op, self.func, self.args, self.kwargs, self.call = op, func, args, kwargs, call
        self.where: Where = call.where if call else sites.locate()
        self.operands: list[Operand] = []
        self.fresh: list[Operand] = []  # its results, those that are not operands
        for index, name, read, written in op.slots:
            value = args[index] if index < len(args) else kwargs.get(name)
            for item in value if isinstance(value, (list, tuple)) else (value,):
                if isinstance(item, torch.Tensor):
                    self.operands.append(Operand(item, block_of(item), name, read, written))

    def argument(self, name: str) -> Any:
        if name not in self.op.parameters:
            return None
        index = self.op.parameters.index(name)
        return self.args[index] if index < len(self.args) else self.kwargs.get(name)

    @property
    def gpu(self) -> int:
        """The one whose current stream runs it, if it is `on_gpu`."""
        return self.device if self.device >= 0 else max(each.block.device for each in self.operands)

    @property
    def is_masked_fill(self) -> bool:
        """Whether it assigns one number from the host through one mask, which needs no positions."""
        if self.op.name not in INDEXED_WRITES or self.argument("accumulate") or len(self.operands) != 3:
            return False
        target, mask, value = self.operands
        is_mask = mask.tensor.dtype in (torch.bool, torch.uint8) and mask.block.device == target.block.device
        return is_mask and value.block.device < 0 and value.tensor.numel() == 1

    @property
    def title(self) -> str:
        """The name that the user knows it by."""
        name = self.call.name if self.call else self.op.name
        return {"__getitem__": "indexing", "__setitem__": "assignment"}.get(name) or f"`{name.strip('_')}`"


_known: dict[Any, Op] = {}


def describe(func: Any) -> Op:
    return _known.get(func) or _known.setdefault(func, Op(func))
