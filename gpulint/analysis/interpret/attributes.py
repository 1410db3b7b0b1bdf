"""Reading and writing attributes."""

from __future__ import annotations

from gpulint.analysis.facts import RegisteredSometimes
from gpulint.analysis.interpret import instances, invalidation
from gpulint.analysis.model import classes, containers, names
from gpulint.analysis.model.devices import UNKNOWN_DEVICE
from gpulint.analysis.model.guards import as_value
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.values import (
    UNKNOWN,
    Call,
    Class,
    Constant,
    DeviceValue,
    DType,
    External,
    Function,
    Instance,
    Mapping,
    Method,
    Opaque,
    Package,
    Partial,
    Scalar,
    Sequence,
    Slice,
    Super,
    Tensor,
    Value,
    children,
    literal,
)
from gpulint.analysis.torch import distributions, metadata, modules, parameters
from gpulint.analysis.torch.type_inference import chosen
from gpulint.source.python import nodes
from gpulint.source.text import Span

_PROPERTIES = frozenset({"builtins.property", "functools.cached_property"})
_LONGEST_EXTERNAL_NAME = 200
_VIEWS = frozenset({"T", "mT", "real", "imag"})


def read(vm: Machine, owner: Value, name: str, span: Span) -> Value:
    if isinstance(owner, Instance):
        return _of_instance(vm, owner, name, span)
    if isinstance(owner, External):
        return _of_external(vm, owner, name, span)
    if isinstance(owner, Tensor):
        return metadata.attribute(vm, owner, name, span)
    if isinstance(owner, Opaque) or owner is UNKNOWN:
        return _of_opaque(vm, owner if isinstance(owner, Opaque) else Opaque(), name, span)
    if isinstance(owner, Package):
        return names.package_member(vm, owner, name)
    if isinstance(owner, Super):
        return _of_super(vm, owner, name, span)
    if name == "__name__" and isinstance(owner, Class | Function):
        return Constant(owner.node.name)
    if isinstance(owner, Class):
        member = classes.member_of(vm, owner, name)
        return _bound(vm, member, owner, span) if member else Method(owner, name)
    if isinstance(owner, DeviceValue):
        return owner if name == "type" else Scalar("object")  # its index is no number that was chosen
    if isinstance(owner, Sequence) and owner.kind == "tuple":
        fields = (
            map(literal, owner.cells["fields"].members) if "fields" in owner.cells else ("values", "indices")
        )
        for field, value in zip(fields, owner.items.members, strict=False):
            if field == name:
                return value
    return (
        Method(owner, name) if isinstance(owner, (Sequence, Mapping, Constant, Scalar, Function)) else UNKNOWN
    )


def _described(vm: Machine, name: str, span: Span) -> Value | None:
    """Whatever its owner, a `.device` is a device that may be a GPU, and a `.dtype` is a dtype."""
    if name == "device":
        return DeviceValue(chosen(vm, "", span))
    return DType(None) if name == "dtype" else None


def _of_opaque(vm: Machine, owner: Opaque, name: str, span: Span) -> Value:
    if (
        name == "device"
        and name not in owner.members
        and owner.device.is_accelerator
        and not owner.device.is_open
    ):
        return DeviceValue(owner.device)
    if name in ("is_cuda", "is_cpu") and owner.device.is_accelerator:
        return as_value(name == "is_cuda")
    if name == "batch_sizes":
        return Opaque()  # a `PackedSequence` keeps them on the host
    if name == "dtype" and name not in owner.members:
        return DType(None, owner.device.is_accelerator, owner)
    if name not in owner.members:
        owner.members[name] = _described(vm, name, span) or Opaque(
            owner.device, owner.likely_tensor and name in _VIEWS, notes=owner.notes, owner=(owner, name)
        )
    member: Value = owner.members[name]
    return member


def _of_external(vm: Machine, owner: External, name: str, span: Span) -> Value:
    if name in owner.attributes:
        assigned: Value = owner.attributes[name]
        return assigned
    if owner.owner is None and owner.made_by is None and not owner.name.endswith(")"):
        return names.symbol(vm, f"{owner.name}.{name}")
    if len(owner.name) > _LONGEST_EXTERNAL_NAME:
        return UNKNOWN
    made_by = owner.made_by if owner.name.startswith("torch.distributions.") else None
    if made_by and (moment := distributions.attribute(vm, made_by, name, span)):
        return moment
    return _described(vm, name, span) or External(f"{owner.name}.{name}", owner, notes=owner.notes)


def _of_instance(vm: Machine, owner: Instance, name: str, span: Span) -> Value:
    if owner.unbuilt and not modules.is_own_method(name):
        instances.build(vm, owner)
    value: Value | None = owner.attributes.get(name)
    if value is not None:
        return value
    if owner.is_module and name in ("device", "dtype"):
        if name == "device" and modules.device_of(owner).is_host and classes.member_of(vm, owner.of, name):
            return DeviceValue(
                UNKNOWN_DEVICE
            )  # its own property, which may report what the constructor was told
        return modules.attribute(vm, owner, name, span) or UNKNOWN
    if name != "device" and (member := classes.member_of(vm, owner.of, name)):
        is_stale = invalidation.may_be_stale(member) and invalidation.is_assigned_later(vm, owner, name)
        return Opaque() if is_stale else _bound(vm, member, owner, span)
    if isinstance(members := children(owner), Mapping) and name in members.cells:
        return containers.entry(members, Constant(name)) or UNKNOWN
    if name == "__class__" and owner.of:
        return owner.of
    if owner.is_module and (value := modules.attribute(vm, owner, name, span)):
        return value
    if name == "__dict__":
        modules.forget_host_tensors(vm, owner.attributes)
    if name == "param_groups" and classes.derives_from(vm, owner.of, "optimizers"):
        return parameters.groups(vm, span)
    if owner.layer and not owner.of and modules.device_of(owner).is_accelerator:
        return Opaque(modules.device_of(owner), owner=(owner, name))  # a part of one of torch's own layers
    if name not in owner.unknown:
        owner.unknown[name] = _described(vm, name, span) or Opaque(owner=(owner, name))
    unknown: Value = owner.unknown[name]
    return unknown


def _of_super(vm: Machine, owner: Super, name: str, span: Span) -> Value:
    receiver = owner.instance
    cls = receiver.of if isinstance(receiver, Instance) else owner.after
    member = classes.member_of(vm, cls, name, owner.after)
    return _bound(vm, member, receiver, span) if member else Method(receiver, name)


def _bound(vm: Machine, member: Value, receiver: Value, span: Span) -> Value:
    if not isinstance(member, Function):
        return member
    decorators = decorators_of(vm, member)
    if "builtins.staticmethod" in decorators:
        return member
    if "builtins.classmethod" in decorators:
        return Partial(member, (receiver.of or UNKNOWN if isinstance(receiver, Instance) else receiver,))
    if isinstance(receiver, Class):
        return member
    if _PROPERTIES.intersection(decorators):
        return vm.call(member, Call(span, [receiver], node=nodes.Node(span.start, span.end)))
    return Partial(member, (receiver,))


def write(vm: Machine, owner: Value, name: str, value: Value, span: Span) -> None:
    if isinstance(owner, Instance):
        instances.build(vm, owner)
        modules.replace_state(vm, owner, value)
        is_never_left = isinstance(value, Constant | Slice) or (
            isinstance(value, Tensor) and value.registered
        )
        is_fallback = vm.guards and is_never_left and name in owner.assigned_at
        if not is_fallback:
            owner.assigned_at[name] = span
        elif isinstance(value, Tensor):
            vm.facts.add(RegisteredSometimes(owner.assigned_at[name], span))
        value = Opaque() if value is UNKNOWN else value
        vm.store.write(owner.attributes, name, modules.as_attribute(owner, name, value))
    elif isinstance(owner, Opaque):
        # A module that is given to an unknown object moves whenever that does.
        is_module = isinstance(value, Instance) and value.is_module
        vm.store.write(owner.members, name, Opaque() if is_module and vm.frame.in_setup else value)
        modules.escape(vm, [value])
    elif isinstance(owner, External) and (owner.made_by or owner.owner):
        vm.store.write(owner.attributes, name, value)
    elif isinstance(owner, Class):
        vm.store.write(owner.scope.cells, name, value)
    elif isinstance(owner, Tensor) and name == "data":
        modules.replace_data(vm, owner, value)
    else:
        modules.escape(vm, [value])
