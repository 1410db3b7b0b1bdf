"""What comes out of a `DataLoader`: samples from its dataset, put together by its collate function."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, OriginKind, on_host
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    SOME,
    UNKNOWN,
    Call,
    Constant,
    External,
    Opaque,
    Scalar,
    Tensor,
    Value,
    is_none,
    mapped,
    sequence,
)
from gpulint.analysis.torch import factories
from gpulint.source.text import Span

_LOADER = "torch.utils.data.DataLoader()"
_VIEWS = ("torch.utils.data.Subset()", "torch.utils.data.random_split()[]")


def element(vm: Machine, source: External, span: Span) -> Value:
    frame = vm.frame
    outer, frame.in_loader = frame.in_loader, True
    result = _element(vm, source, span)
    frame.in_loader = outer
    return result


def _element(vm: Machine, source: External, span: Span) -> Value:
    made = source.made_by
    if made and source.name == "torch.utils.data.TensorDataset()":
        return sequence(
            "tuple", [vm.element(tensor, span) for tensor in made.arguments], exact=not made.spread
        )
    if made and source.name == "torch.utils.data.random_split()":
        return External(_VIEWS[1], source, made)
    if made and source.name in (_LOADER, *_VIEWS):
        sample = vm.element(made.get(0, "dataset") or UNKNOWN, span)
        if source.name != _LOADER or ("batch_size" in made.keywords and is_none(made.keywords["batch_size"])):
            return sample
        collate = made.keywords.get("collate_fn") or (UNKNOWN if made.open_keywords else None)
        collate = (
            External("torch.utils.data.default_collate") if collate is None or is_none(collate) else collate
        )
        batch = vm.call(collate, Call(made.span, [sequence("list", [sample], exact=False)], node=made.node))
        return mapped(batch, partial(_as_batch, _host_of_batches(vm, made)))
    return External(source.name + "[]" * (not source.name.endswith("[]")), source, made, notes=source.notes)


def _host_of_batches(vm: Machine, call: Call) -> Device:
    return on_host(
        replace(factories.host_origin(vm, call, OriginKind.BATCH), maker="DataLoader", insertion=None)
    )


def _as_batch(host: Device, value: Value) -> Value:
    """However its samples were made, a batch is rightly on the host."""
    if isinstance(value, Tensor) and value.device.is_host:
        return replace(value, device=replace(host, guards=value.device.guards))
    return value


def default_collate(vm: Machine, call: Call) -> Value:
    def stacked(sample: Value) -> Value:
        if isinstance(sample, Tensor):
            rank = SOME if sample.rank in (None, SOME) else (sample.rank or 0) + 1
            return Tensor(sample.device, vm.storage(call.span), rank, sample.dtype, notes=sample.notes)
        if isinstance(sample, (Constant, Scalar)):
            return Opaque(notes=sample.notes)
        is_library_data = isinstance(sample, External) and sample.name.startswith(
            ("torchvision.datasets.", "numpy.")
        )
        device = _host_of_batches(vm, call) if is_library_data else UNKNOWN_DEVICE
        return Opaque(device, likely_tensor=True, notes=sample.notes)

    return mapped(vm.element(call.get(0, "batch") or UNKNOWN, call.span), stacked)
