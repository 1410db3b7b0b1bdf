"""The parameters of models and optimizers that the analysis did not see being built."""

from __future__ import annotations

from gpulint.analysis.model.devices import Device, SymbolKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    OTHER_KEYS,
    SOME,
    UNKNOWN,
    Mapping,
    Opaque,
    Scalar,
    Sequence,
    Tensor,
    Value,
    leaves,
    sequence,
)
from gpulint.analysis.torch.type_inference import chosen
from gpulint.source.text import Span

LISTING_METHODS = ("parameters", "named_parameters")


def listing(parameter: Tensor, method: str) -> Sequence:
    member = sequence("tuple", [Scalar("text"), parameter]) if method.startswith("named") else parameter
    return sequence("iterator", [member], exact=False)


def of_unknown(vm: Machine, model: Opaque, method: str, span: Span) -> Sequence:
    is_placed = model.device.strength > SymbolKind.ARGUMENT or model.device.is_host
    return listing(_parameter(vm, model.device if is_placed else chosen(vm, "", span), span), method)


def groups(vm: Machine, span: Span) -> Sequence:
    """An optimizer's `param_groups`."""
    members = sequence("list", [_parameter(vm, chosen(vm, "", span), span)], exact=False)
    return sequence("list", [Mapping({"params": members, OTHER_KEYS: UNKNOWN})], exact=False)


def are_listed_by(source: Value | None) -> bool:
    is_listing = isinstance(source, Sequence) and not source.items.exact
    return is_listing and any(isinstance(one, Tensor) and one.registered for one in leaves(source or UNKNOWN))


def _parameter(vm: Machine, device: Device, span: Span) -> Tensor:
    tensor = Tensor(device, vm.storage(span), SOME, registered=True, optional=True)
    tensor.storage.born = 0
    return tensor
