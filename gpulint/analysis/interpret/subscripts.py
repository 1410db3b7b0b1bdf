"""Indexing, iterating and unpacking values of any kind."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.model import containers
from gpulint.analysis.model.join import join_all
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    ELLIPSIS,
    UNKNOWN,
    Call,
    Constant,
    External,
    Instance,
    Items,
    Mapping,
    Opaque,
    Partial,
    Scalar,
    Sequence,
    Slice,
    Tensor,
    Value,
    accelerator_among,
    children,
    literal,
    sequence,
)
from gpulint.analysis.torch import dataloader, host_reads, indexing, modules
from gpulint.analysis.torch.type_inference import SUGGESTED, USES_NUMPY, as_tensor, library_tensor
from gpulint.source.python import nodes
from gpulint.source.text import Span


def element_of(vm: Machine, source: Value, span: Span) -> Value:
    if isinstance(source, Sequence):
        if columns := source.cells.get("columns"):
            return sequence("tuple", [vm.element(column, span) for column in columns.members])
        return join_all(containers.started(vm, source).items.members)
    if isinstance(source, Tensor):
        return indexing.index(vm, source, Scalar(), nodes.Node(span.start, span.end))
    if isinstance(source, Opaque):
        return containers.opaque_item(source, None)
    if isinstance(source, Mapping):
        return Scalar("object")
    if isinstance(source, Instance):
        return _element_of_instance(vm, source, span)
    return dataloader.element(vm, source, span) if isinstance(source, External) else UNKNOWN


def _element_of_instance(vm: Machine, source: Instance, span: Span) -> Value:
    if inner := children(source):
        return element_of(vm, inner, span)
    iterator = _special(vm, source, "__iter__", [], span)
    if iterator is None:
        return _special(vm, source, "__getitem__", [Scalar()], span) or UNKNOWN
    if isinstance(iterator, Instance):
        return _special(vm, iterator, "__next__", [], span) or UNKNOWN
    return vm.element(iterator, span)


def _special(vm: Machine, owner: Instance, name: str, arguments: list[Value], span: Span) -> Value | None:
    """Calls a special method, if the project defines it."""
    method = vm.attribute(owner, name, span)
    if not isinstance(method, Partial):
        return None
    return vm.call(method, Call(span, arguments, node=nodes.Node(span.start, span.end)))


def unpacked(vm: Machine, value: Value, target: nodes.Display) -> list[Value]:
    count = len(target.items)
    star = next((index for index, item in enumerate(target.items) if isinstance(item, nodes.Starred)), None)
    if isinstance(value, Opaque) and star is None:
        return [containers.opaque_item(value, index) for index in range(count)]
    items = containers.items_of(vm, value, vm.span(target))
    members = items.members
    if items.exact and star is None and len(members) == count:
        return list(members)
    if items.exact and star is not None and len(members) >= count - 1:
        end = len(members) - (count - star - 1)
        return [*members[:star], containers.new_sequence(vm, "list", members[star:end]), *members[end:]]
    member = containers.any_of(members)
    # Alike, but not the same: `source, target = sys.argv[1:]` names two files.
    each = [replace(member) if isinstance(member, Scalar | External) else member for _ in range(count)]
    return [sequence("list", [one], exact=False) if at == star else one for at, one in enumerate(each)]


def _indexes_an_array(vm: Machine, index: Value) -> bool:
    if not isinstance(index, Sequence) or index.kind != "tuple" or USES_NUMPY in vm.frame.evidence:
        return False
    return any(isinstance(part, Slice) or part is ELLIPSIS for part in index.items.members)


def item(vm: Machine, owner: Value, index: Value, node: nodes.Node) -> Value:
    span = vm.span(node)
    if isinstance(owner, Opaque) and (
        _indexes_an_array(vm, index)
        or (owner.likely_tensor and any(isinstance(part, Tensor) for part in indexing.parts_of(index)))
    ):
        owner = as_tensor(vm, owner, span)
    elif isinstance(owner, External) and _indexes_an_array(vm, index):
        owner = library_tensor(vm, owner, SUGGESTED, span) or owner
    if isinstance(owner, Tensor) and not isinstance(literal(index), str):
        return indexing.index(vm, owner, index, node)
    if isinstance(owner, Instance) and not (inner := children(owner)):
        result = _special(vm, owner, "__getitem__", [index], span)
        if result is None or result is UNKNOWN or isinstance(result, Opaque):
            result = Opaque(accelerator_among(list(owner.attributes.values())), likely_tensor=True)
        return result
    if isinstance(owner, Instance) and isinstance(index, Slice) and owner.layer == "torch.nn.ParameterList":
        return Opaque()  # another registered list of the same parameters
    if isinstance(owner, Sequence) and isinstance(index, Tensor):
        host_reads.read(vm, index, "__index__", node)
    result = containers.plain_item(vm, inner if isinstance(owner, Instance) and inner else owner, index)
    return vm.computed("[]", (owner, index), result, span)


def set_item(vm: Machine, owner: Value, index: Value, value: Value, node: nodes.Node) -> None:
    span = vm.span(node)
    if isinstance(owner, Opaque) and _indexes_an_array(vm, index):
        owner = as_tensor(vm, owner, span)
    if isinstance(owner, Tensor) and not isinstance(literal(index), str):
        indexing.store(vm, owner, index, value, node)
        return
    target = children(owner) if isinstance(owner, Instance) else owner
    if isinstance(target, Mapping):
        containers.set_entry(vm, target, index, value)
    elif isinstance(target, Sequence):
        containers.set_member(vm, target, literal(index), value)
    elif isinstance(owner, Opaque) and isinstance(index, Constant):
        vm.store.write(owner.members, (Items, index.value), value)
    elif not isinstance(owner, Instance) or _special(vm, owner, "__setitem__", [index, value], span) is None:
        modules.escape(vm, [value])
    vm.notify("item_set", owner, index, value, span)
