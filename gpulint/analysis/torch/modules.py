"""The state of a `torch.nn.Module`: where it is, and what moves with it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial

from gpulint.analysis.model import classes, containers
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, OriginKind, on_host
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.store import Cells
from gpulint.analysis.model.values import (
    MODULE_CHILDREN,
    MODULE_DEVICE,
    SOME,
    UNKNOWN,
    Call,
    Class,
    DeviceValue,
    DType,
    External,
    Instance,
    Items,
    Mapping,
    Method,
    Opaque,
    Partial,
    Scalar,
    Sequence,
    Tensor,
    Value,
    is_none,
    leaves,
    leaves_of,
    literal,
    mapped,
)
from gpulint.analysis.torch import arguments, factories
from gpulint.analysis.torch.type_inference import chosen
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import Span

# Keys among a module's attributes.
DEVICE, DTYPE, CHILDREN = MODULE_DEVICE, "<dtype>", MODULE_CHILDREN

_BUILDING_METHODS = frozenset(
    {"forward", "register_buffer", "register_parameter", "add_module"}
    | {"register_module", "add_state", "append", "extend", "insert", "update", "items", "keys", "values"}
)


def is_layer(name: str) -> bool:
    short = name.removeprefix("torch.nn.")
    return name in knowledge.layers() or (
        short != name and short in knowledge.names("layers", "containers", "names")
    )


def device_of(module: Instance) -> Device:
    device: Device = module.attributes.get(DEVICE, UNKNOWN_DEVICE)
    return device


def dtype_of(module: Instance) -> str | None:
    dtype: DType | None = module.attributes.get(DTYPE)
    return dtype.name if dtype else None


def start(vm: Machine, module: Instance) -> None:
    """Gives a new module the device and dtype that its parameters will have."""
    default, call = vm.process.get("device"), module.made_by
    if isinstance(default, DeviceValue) and not default.device.is_host:
        module.attributes[DEVICE] = default.device
    else:
        origin = factories.host_origin(vm, call, OriginKind.LAYER)
        maker = module.of.node.name if module.of else module.layer
        module.attributes[DEVICE] = on_host(replace(origin, maker=maker, insertion=None))
    module.attributes[DTYPE] = vm.process.get("dtype") or DType("float32")


def configure(vm: Machine, module: Instance, call: Call) -> None:
    """Does the work of the constructor of a class from `torch.nn`."""
    module.made_by = call
    row, given = knowledge.layers().get(module.layer), call.keywords.get("device")
    given = given or next(filter(_is_device, call.arguments), None)
    if row is None:
        module.attributes[CHILDREN] = _members(vm, module.layer, call)
    elif call.open_keywords or (given and not is_none(given)):
        module.attributes[DEVICE] = (
            arguments.given_device(given, call) if given and not is_none(given) else UNKNOWN_DEVICE
        )
    elif row.state == "weight":
        weight = call.get(0, "weight") or call.keywords.get("pos_weight")
        module.attributes[DEVICE] = weight.device if isinstance(weight, Tensor) else UNKNOWN_DEVICE
    elif (
        row.state == "never"
        or (row.state == "affine" and not literal(call.keywords.get("affine")))
        or False in (literal(call.keywords.get("elementwise_affine")), literal(call.keywords.get("affine")))
    ):
        module.attributes[DEVICE] = UNKNOWN_DEVICE
    module.attributes[DTYPE] = DType(arguments.given_dtype(call, dtype_of(module)))


def _is_device(value: Value) -> bool:
    return isinstance(value, DeviceValue) or str(literal(value)).startswith("cuda")


def _members(vm: Machine, layer: str, call: Call) -> Sequence | Mapping:
    first = call.get(0, "modules")
    if layer.endswith("Dict"):
        members = Mapping({})
        if isinstance(first, Mapping | Sequence):
            containers.update_mapping(vm, members, first)
        return members
    if isinstance(first, Mapping):
        items = Items(tuple(first.cells.values()), True)
    elif layer.endswith("Sequential"):
        items = Items((*call.arguments, *(call.spread.items.members if call.spread else ())), not call.spread)
    elif first and not is_none(first):
        items = first.items if isinstance(first, Sequence) else Items((vm.element(first, call.span),), False)
    else:
        items = Items((), True)
    return Sequence("list", {"items": items}, vm.steps)


def attribute(vm: Machine, module: Instance, name: str, span: Span) -> Value | None:
    """What every module has, or a layer's own parameters."""
    device = device_of(module)
    if name == "device":
        return DeviceValue(chosen(vm, "", span) if device is UNKNOWN_DEVICE else device)
    if name == "dtype":
        return DType(dtype_of(module))
    if name == "training":
        return Scalar()
    if name in ("weight", "bias") and module.layer:
        return module.unknown.setdefault((name, device), parameter(vm, module, span))  # type: ignore[no-any-return]
    return Method(module, name) if name in _BUILDING_METHODS or is_own_method(name) else None


def is_own_method(name: str) -> bool:
    """Whether it is a method of every module that needs no knowledge of what the module holds."""
    groups = (knowledge.names("layers", "methods", group) for group in ("chaining", "harmless"))
    return name in ("to", "cuda", "cpu", "to_empty") or any(name in group for group in groups)


def parameter(vm: Machine, module: Instance, span: Span) -> Tensor:
    tensor = Tensor(
        device_of(module), vm.storage(span), SOME, dtype_of(module), registered=True, optional=True
    )
    tensor.storage.born = 0
    return tensor


def registered(tensor: Tensor) -> Tensor:
    tensor = copy(tensor)
    tensor.registered = True
    return tensor


def as_attribute(owner: Instance, name: str, value: Value) -> Value:
    """A tensor that takes the place of a buffer is a buffer."""
    old = owner.attributes.get(name)
    was_buffer = (isinstance(old, Tensor) and old.registered) or (Tensor, name) in owner.unknown
    return registered(value) if was_buffer and isinstance(value, Tensor) else value


def family(module: Instance) -> list[Instance]:
    """A module and all the modules registered below it."""
    found = {module: None}
    pending = [module]
    while pending:
        for name, value in pending.pop().attributes.items():
            for member in leaves(value) if name == CHILDREN else (value,):
                if isinstance(member, Instance) and member.is_module and member not in found:
                    found[member] = None
                    pending.append(member)
    return list(found)


def place(vm: Machine, module: Instance, device: Device | None, dtype: DType | None = None) -> None:
    """`Module.to`: moves registered state, and marks on the rest that it was left behind."""

    def moved(tensor: Tensor) -> Tensor:
        tensor = registered(tensor)
        tensor.device = device or tensor.device
        tensor.dtype = dtype.name if dtype and (tensor.dtype or "").startswith("float") else tensor.dtype
        return tensor

    members = family(module)
    for member in members:
        for key, setting in (DEVICE, device), (DTYPE, dtype):
            if setting:
                vm.store.write(member.attributes, key, setting)
        for name, value in list(member.attributes.items()):
            holds_state = name == CHILDREN or (Tensor, name) in member.unknown
            if holds_state or (isinstance(value, Tensor) and value.registered):
                for write in _rewritten(member.attributes, name, value, moved):
                    vm.store.write(*write)
    if device and not device.is_host:
        for member in members:
            _mark_left_behind(vm, member, device)


def _mark_left_behind(vm: Machine, module: Instance, device: Device) -> None:
    if module.assigned_at and isinstance(vm.attribute(module, "_apply", module.made_by.span), Partial):
        device = UNKNOWN_DEVICE  # it has its own way of moving things
    moved = {one.storage for one in module.attributes.values() if isinstance(one, Tensor) and one.registered}
    for name, span in module.assigned_at.items():
        value = module.attributes.get(name)
        if isinstance(value, Instance) and not value.is_module and _may_be_module(value):
            lose_track(vm, value)
        if isinstance(value, Instance) and not value.is_module:
            for key, held in list(value.attributes.items()):
                if isinstance(held, Tensor) and held.storage in moved:  # the very parameter, moved in place
                    vm.store.write(value.attributes, key, _with_host(held, lambda _: device))
        is_known = device.is_accelerator and not any(
            isinstance(one, Tensor) and one.registered and one.storage in moved
            for one in leaves(value or UNKNOWN)
        )

        def marked(host: Device, span: Span = span, is_known: bool = is_known) -> Device:
            return replace(host, stored_as=span) if is_known else UNKNOWN_DEVICE

        for cells, key, new in _rewritten(module.attributes, name, value, partial(_with_host, change=marked)):
            vm.store.write(cells, key, new)
        for leaf in leaves(value) if isinstance(value, (Sequence, Mapping)) else ():
            for layer in family(leaf) if isinstance(leaf, Instance) and leaf.is_module else ():
                if device_of(layer).is_host:
                    vm.store.write(layer.attributes, DEVICE, marked(device_of(layer)))
                    _mark_left_behind(vm, layer, UNKNOWN_DEVICE)


def _may_be_module(instance: Instance) -> bool:
    """Whether it has a base from a library that the tables do not know."""
    bases = instance.of.lineage or () if instance.of else ()
    return any(
        isinstance(base, External) and not base.name.startswith(classes.NEVER_MODULES) for base in bases
    )


def _with_host(tensor: Tensor, change: Callable[[Device], Device]) -> Tensor:
    """A copy of a host tensor with its device changed; any other tensor as it is."""
    if tensor.device.is_host:
        tensor = copy(tensor)
        tensor.device = change(tensor.device)
    return tensor


def _rewritten(
    cells: Cells, key: object, value: object, change: Callable[[Tensor], Tensor]
) -> Iterator[tuple[Cells, object, Value]]:
    """The writes that apply `change` to each tensor in a cell, or in the list or dictionary that it holds."""
    if isinstance(value, Tensor) and (new := change(value)) is not value:
        yield cells, key, new
    elif isinstance(value, Mapping):
        for inner, member in list(value.cells.items()):
            if isinstance(member, Tensor):
                yield from _rewritten(value.cells, inner, member, change)
    elif isinstance(value, Sequence) and any(isinstance(one, Tensor) for one in value.items.members):
        members = tuple(change(one) if isinstance(one, Tensor) else one for one in value.items.members)
        yield value.cells, "items", Items(members, value.items.exact)


def lose_track(vm: Machine, instance: Instance) -> None:
    """Code that was not seen may have moved a module, or the modules that an object holds."""
    held = [
        one for value in instance.attributes.values() for one in leaves(value) if isinstance(one, Instance)
    ]
    for module in [instance] if instance.is_module else held:
        if module.is_module and device_of(module).is_host:
            place(vm, module, UNKNOWN_DEVICE, DType(None))
    if not instance.is_module and _may_be_module(instance):
        for name, value in list(instance.attributes.items()):
            if isinstance(value, Tensor) and value.registered:
                vm.store.write(instance.attributes, name, _with_host(value, lambda _: UNKNOWN_DEVICE))


def follow_members(vm: Machine, module: Instance) -> None:
    """A module whose constructor makes its layers on a GPU is there, though nothing moved it."""
    if not device_of(module).is_host:
        return
    layers = (one for one in family(module)[1:] if one.of or one.layer in knowledge.layers())
    held = [device_of(one) for one in layers]
    held += [one.device for one in module.attributes.values() if isinstance(one, Tensor) and one.registered]
    if placed := next((one for one in held if one.is_accelerator), None):
        is_mixed = any(one.is_host for one in held)
        vm.store.write(module.attributes, DEVICE, UNKNOWN_DEVICE if is_mixed else placed)


def replace_state(vm: Machine, owner: Value, value: Value) -> None:
    """One of torch's layers is wherever the parameters are that it has been given."""
    is_elsewhere = isinstance(value, Tensor | Opaque) and not value.device.is_host and not vm.frame.in_setup
    if is_elsewhere and isinstance(owner, Instance) and owner.layer and not owner.of:
        lose_track(vm, owner)


def replace_data(vm: Machine, tensor: Tensor, value: Value) -> None:
    """`tensor.data = value` moves a tensor in place, and with it the module whose parameter it is."""
    before, device = tensor.device, value.device if isinstance(value, Tensor | Opaque) else UNKNOWN_DEVICE
    if device.where is before.where or (before.is_accelerator and not device.is_host):
        return
    held = (
        one for frame in vm.frame.stack() for one in frame.scope.cells.values() if isinstance(one, Instance)
    )
    for module in [one for one in held if tensor.registered and device_of(one) is before]:
        place(vm, module, UNKNOWN_DEVICE)
    # The change outlives the branch and the entry that make it, so only a script's own is certain.
    tensor.device = device if vm.is_script_run and not vm.guards else UNKNOWN_DEVICE


def escape(vm: Machine, values: list[Value]) -> None:
    for leaf in leaves_of(values):
        if isinstance(leaf, Instance):
            lose_track(vm, leaf)
        elif isinstance(leaf, External) and leaf.attributes:
            forget_host_tensors(vm, leaf.attributes)


def forget_host_tensors(vm: Machine, cells: Cells) -> None:
    """Code that was not seen may have replaced them with moved ones."""
    for key, value in list(cells.items()):
        held = leaves(value) if isinstance(value, Value) else ()
        if any(isinstance(one, Tensor) and one.device.is_host and not one.registered for one in held):
            vm.store.write(cells, key, Opaque())


def duplicate(original: Instance, made: dict[Value, Value] | None = None) -> Instance:
    """`copy.deepcopy`, as far as placing the copy needs it."""
    made = {} if made is None else made
    made[original] = result = replace(original, unknown={}, assigned_at=dict(original.assigned_at))

    def copied(value: Value) -> Value:
        return made.get(value) or duplicate(value, made) if isinstance(value, Instance) else value

    result.attributes = {name: mapped(value, copied) for name, value in original.attributes.items()}
    return result


def blank_instance(vm: Machine, cls: Class, call: Call) -> Instance:
    layer = next((name for name in classes.external_bases(vm, cls) if is_layer(name)), "")
    instance = Instance(cls, layer, classes.is_module(vm, cls), call)
    if instance.is_module:
        start(vm, instance)
    return instance
