"""The rest of torch, and the libraries that place models: devices, defaults, layers and wrappers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gpulint.analysis.model import container_methods
from gpulint.analysis.model.devices import (
    UNKNOWN_DEVICE,
    Device,
    OriginKind,
    SymbolKind,
    on_gpu,
    on_host,
    symbolic,
)
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.strings import text_pattern
from gpulint.analysis.model.values import (
    FALSE,
    NONE,
    SOME,
    TRUE,
    UNKNOWN,
    Call,
    DeviceValue,
    DType,
    External,
    Function,
    Instance,
    Mapping,
    Opaque,
    Scalar,
    Sequence,
    Tensor,
    Value,
    children,
    is_none,
    leaves,
    literal,
    sequence,
)
from gpulint.analysis.torch import (
    arguments,
    dataloader,
    distributions,
    factories,
    layers,
    modules,
    ops,
    parameters,
    transfers,
)
from gpulint.analysis.torch.type_inference import as_tensor, may_redirect
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import OperationRow


def call(vm: Machine, call: Call) -> Value | None:
    name, first = call.name, call.get(0)
    if modules.is_layer(name) or name == "torch.nn.Module":
        layer = Instance(None, name, True, call)
        modules.start(vm, layer)
        if name != "torch.nn.Module":
            modules.configure(vm, layer, call)
        return layer
    if name in knowledge.names("libraries", "assumed", "true"):
        return TRUE
    if name in knowledge.names("libraries", "assumed", "false"):
        return FALSE
    if name == "torch.cuda.set_device" and isinstance(first, Opaque):
        arguments.given_device(first, call)  # so that `to` takes it for a device, and not for a dtype
    if name in _MODELS:
        return _MODELS[name](vm, call)
    if name in knowledge.names("libraries", "wrappers", "tracing") and first:
        _trace(vm, first, call)
    if name in knowledge.names("libraries", "wrappers", "same_device") and isinstance(
        first, Instance | Function
    ):
        return first
    if name in knowledge.names("libraries", "wrappers", "gathering") and first:
        return first
    if name in knowledge.names("libraries", "wrappers", "scattering"):
        return _data_parallel(vm, call)
    if name in knowledge.names("libraries", "wrappers", "placing") and first:
        placed = [_placed(vm, value, call) for value in call.arguments]
        return placed[0] if len(placed) == 1 else sequence("tuple", placed)
    if (
        name.startswith("torch.distributions.")
        and isinstance(call.receiver, External)
        and call.receiver.made_by
    ):
        return distributions.method(vm, call, call.receiver.made_by)
    device_map = call.keywords.get("device_map")
    if name.endswith(".from_pretrained") and not is_none(device_map) and literal(device_map) != "cpu":
        return Opaque(symbolic(SymbolKind.CHOSEN, "", call.span))
    return None


def _trace(vm: Machine, model: Value, call: Call) -> None:
    """Runs the model only where that can show a fault: on an example that is on the host."""
    examples = call.get(1, "example_inputs") or call.keywords.get("args") or NONE
    given = list(examples.items.members) if isinstance(examples, Sequence) else [examples]
    is_placed = not isinstance(model, Instance) or modules.device_of(model).is_accelerator
    if is_placed and any(isinstance(one, Tensor) and one.device.is_host for one in given):
        vm.call(model, Call(call.span, given, node=call.node, open_keywords="kwargs" in call.keywords))


def _gradients(vm: Machine, call: Call) -> Value:
    """Each of `grad_outputs` must be where its output is, unless it is 0-dim."""
    outputs, inputs, seeds = (
        [as_tensor(vm, leaf, call.span) for leaf in leaves(given) if not is_none(leaf)]
        for given in (
            call.get(0, "outputs") or NONE,
            call.get(1, "inputs") or NONE,
            call.get(2, "grad_outputs") or NONE,
        )
    )
    operands = outputs + seeds
    result = Tensor(ops.result_device(inputs or operands, []), vm.storage(call.span), SOME)
    vm.operated(Operation("compute", call, operands, result, OperationRow(mixing="elementwise")))
    return sequence("tuple", [result], exact=False)


def _unpacked(vm: Machine, call: Call) -> Value:
    """`pad_packed_sequence` gives the lengths on the host, wherever the data is."""
    packed = call.get(0, "sequence") or UNKNOWN
    device = packed.device if isinstance(packed, Tensor | Opaque) else UNKNOWN_DEVICE
    origin = replace(factories.host_origin(vm, call, OriginKind.DATA), insertion=None)
    lengths = Tensor(on_host(origin), vm.storage(call.span), 1, "int64")
    return sequence("tuple", [Opaque(device, likely_tensor=True, notes=packed.notes), lengths])


def _data_parallel(vm: Machine, call: Call) -> Value:
    wrapper, inner = Instance(None, call.name, True, call), call.get(0, "module") or Opaque()
    wrapper.attributes["module"] = inner
    modules.place(vm, wrapper, on_gpu(call.span))
    return wrapper


def _placed(vm: Machine, value: Value, call: Call) -> Value:
    device = symbolic(SymbolKind.CHOSEN, "", call.span)
    if isinstance(value, Instance) and value.is_module:
        modules.place(vm, value, device)
        return value
    return Opaque(device, notes=value.notes)


def _device(vm: Machine, call: Call) -> Value:
    given = call.get(0, "type") or call.get(None, "device")
    return DeviceValue(arguments.given_device(given, call) if given else UNKNOWN_DEVICE)


def _set_default_device(vm: Machine, call: Call) -> Value:
    given = call.get(0, "device")
    vm.store.write(vm.process, "device", None if is_none(given) else _device(vm, call))
    return NONE


def _set_default_type(vm: Machine, call: Call) -> Value:
    kind = call.get(0, "t") or UNKNOWN
    name = kind.name if isinstance(kind, External) else text_pattern(kind)
    if not isinstance(kind, DType):
        known = name in knowledge.legacy_constructors()
        device = on_gpu(call.span) if name.startswith("torch.cuda.") else UNKNOWN_DEVICE
        vm.store.write(
            vm.process, "device", None if known and device is UNKNOWN_DEVICE else DeviceValue(device)
        )
        kind = DType(knowledge.legacy_constructors().get(name))
    vm.store.write(vm.process, "dtype", kind)
    return NONE


def _parameter(vm: Machine, call: Call) -> Value:
    tensor = modules.registered(as_tensor(vm, call.get(0, "data") or UNKNOWN, call.span))
    if origins := tuple(replace(one, is_parameter=True) for one in tensor.device.origins):
        tensor.device = replace(tensor.device, origins=origins)
    return tensor


def _checkpoint(vm: Machine, call: Call) -> Value:
    if not call.arguments:
        return UNKNOWN
    inner = Call(
        call.span, call.arguments[1:], node=call.node, spread=call.spread, open_keywords=call.open_keywords
    )
    inner.keywords = {name: value for name, value in call.keywords.items() if name != "use_reentrant"}
    return vm.call(call.arguments[0], inner)


def _size(vm: Machine, call: Call) -> Value:
    given = call.get(0)
    return (
        Sequence("size", dict(given.cells))
        if isinstance(given, Sequence)
        else sequence("size", [Scalar()], False)
    )


def _mixed_precision(vm: Machine, call: Call) -> Value:
    """Apex gives back the models and the optimizers, whose dtypes are then its own affair."""
    models, optimizers = call.get(0, "models") or UNKNOWN, call.get(1, "optimizers")
    for model in leaves(models):
        if isinstance(model, Instance):
            modules.place(vm, model, None, DType(None))
    return sequence("tuple", [models, optimizers]) if optimizers else models


def _broadcast(vm: Machine, call: Call) -> Value:
    return sequence("tuple", call.arguments) if call.arguments and not call.spread else UNKNOWN


_MODELS: dict[str, Callable[[Machine, Call], Value]] = {
    "apex.amp.initialize": _mixed_precision,
    "torch.Size": _size,
    "torch.autograd.Variable": lambda vm, call: call.get(0) or UNKNOWN,
    "torch.autograd.grad": _gradients,
    "torch.distributions.kl.kl_divergence": distributions.divergence,
    "torch.distributions.kl_divergence": distributions.divergence,
    "torch.distributions.utils.broadcast_all": _broadcast,
    "torch.broadcast_tensors": _broadcast,
    "torch.cuda.current_device": lambda vm, call: DeviceValue(on_gpu(call.span)),
    "torch.device": _device,
    "torch.get_default_dtype": lambda vm, call: vm.process.get("dtype") or DType("float32"),
    "torch.nn.Buffer": _parameter,
    "torch.nn.Parameter": _parameter,
    "torch.nn.utils.rnn.pad_packed_sequence": _unpacked,
    "torch.set_default_device": _set_default_device,
    "torch.set_default_dtype": _set_default_type,
    "torch.set_default_tensor_type": _set_default_type,
    "torch.utils.checkpoint.checkpoint": _checkpoint,
    "torch.utils.data.default_collate": dataloader.default_collate,
}


def module_method(vm: Machine, module: Instance, name: str, call: Call) -> Value | None:
    """A method that a module inherits from torch."""
    members = children(module)
    if name == "__init__" and module.layer:
        modules.configure(vm, module, call)
        return NONE
    if name in ("forward", "__call__") and module.layer:
        return layers.apply(vm, module, call)
    if members and name in ("append", "extend", "insert", "add_module", "update", "items", "keys", "values"):
        if isinstance(members, Mapping):
            return container_methods.of_mapping(vm, members, name, call)
        return container_methods.of_sequence(vm, members, name, call)
    if name in ("register_buffer", "register_parameter", "add_state", "add_module", "register_module"):
        return _register(vm, module, name, call)
    run_hook(vm, module, modules.device_of(module), name, call)
    if name in (*parameters.LISTING_METHODS, "buffers"):
        return parameters.listing(modules.parameter(vm, module, call.span), name)
    if name in knowledge.names("layers", "methods", "harmless"):
        if name.endswith(("children", "modules")):
            modules.escape(vm, [module])  # they may be moved one by one
        return UNKNOWN
    return _convert(vm, module, name, call)


def run_hook(vm: Machine, module: Value, device: Device, method: str, call: Call) -> None:
    """Runs a forward hook as it is registered, since the module's own code may never be followed."""
    if (
        method in ("register_forward_hook", "register_forward_pre_hook")
        and call.arguments
        and device.is_accelerator
    ):
        given = Opaque(device, likely_tensor=True)
        arguments = [module, sequence("tuple", [given], False), *[given] * ("pre" not in method)]
        vm.call(call.arguments[0], Call(call.span, arguments, node=call.node))
        if "pre" in method and isinstance(module, Instance) and may_redirect(vm, call.arguments[0]):
            modules.place(vm, module, UNKNOWN_DEVICE)  # the hook may move its inputs


def _convert(vm: Machine, module: Instance, name: str, call: Call) -> Value | None:
    change = transfers.conversion(vm, "to" if name == "to_empty" else name, call.arguments, call)
    if change is None:
        return module if name in knowledge.names("layers", "methods", "chaining") else None
    device = transfers.destination(modules.device_of(module), change)
    modules.place(vm, module, device if change.device or change.doubtful else None, change.dtype)
    return module


def _register(vm: Machine, module: Instance, method: str, call: Call) -> Value:
    name = text_pattern(call.get(0, "name") or UNKNOWN)
    keyword = next((key for key in ("tensor", "param", "default", "module") if key in call.keywords), "")
    value = call.get(1, keyword) or UNKNOWN
    if not method.endswith("module"):
        module.unknown[Tensor, name] = UNKNOWN  # whatever is assigned to it later is registered too
        if isinstance(value, Sequence):
            value = sequence("list", [modules.parameter(vm, module, call.span)], exact=False)
        elif not is_none(value):
            value = modules.registered(as_tensor(vm, value, call.span))
    if "{}" in name and isinstance(earlier := module.attributes.get(name), Instance):
        vm.store.write(
            module.attributes, f"<{name} {vm.steps}>", earlier
        )  # under a name from an earlier pass
    vm.set_attribute(module, f"<{call.span.start} {vm.steps}>" if name == "{}" else name, value, call.span)
    return NONE
