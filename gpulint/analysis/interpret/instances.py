"""Makes instances of the project's classes."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.interpret import contracts, invalidation
from gpulint.analysis.model import classes
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    UNKNOWN,
    Call,
    Class,
    Constant,
    Function,
    Instance,
    Items,
    Partial,
    Value,
    sequence,
)
from gpulint.analysis.torch import modules
from gpulint.source.python import nodes


def instantiate(vm: Machine, cls: Class, call: Call) -> Value:
    has_methods = any(isinstance(statement, nodes.Function) for statement in cls.node.body)
    if not has_methods and "typing.NamedTuple" in classes.external_bases(vm, cls):
        fields = [nodes.path_of(field.targets[0]) for field in classes.fields_of(vm, cls)]
        omitted = () if call.spread or call.open_keywords else fields[len(call.arguments) :]
        defaults = {name: classes.member_of(vm, cls, name) or UNKNOWN for name in omitted}
        return named_tuple(fields, replace(call, keywords=defaults | call.keywords))
    instance = modules.blank_instance(vm, cls, call)
    if contracts.can_build_later(vm, instance, call):
        instance.unbuilt = modules.device_of(instance)
    else:
        _construct(vm, instance, cls, call)
    return instance


def build(vm: Machine, module: Instance) -> None:
    """Runs a constructor that was put off, and then catches up with where the module has been moved."""
    start, module.unbuilt = module.unbuilt, None
    if start is None or module.of is None:
        return
    device, dtype = modules.device_of(module), module.attributes[modules.DTYPE]
    loops, vm.loops = vm.loops, []
    with vm.store.permanently():
        module.attributes[modules.DEVICE] = start
        _construct(vm, module, module.of, module.made_by)
        if device is not start:
            invalidation.forget(vm, module)
            modules.place(vm, module, device, dtype)
    vm.loops = loops


def _construct(vm: Machine, instance: Instance, cls: Class, call: Call) -> None:
    constructor = classes.member_of(vm, cls, "__init__")
    if classes.is_record(vm, cls):
        _fill_fields(vm, instance, cls, call)
    elif isinstance(constructor, Function):
        vm.call(Partial(constructor, (instance,)), call)
        if instance.is_module:
            modules.follow_members(vm, instance)
    elif instance.layer:
        modules.configure(vm, instance, call)
    else:
        modules.escape(vm, call.values())


def named_tuple(fields: list[str], call: Call) -> Value:
    given = dict(zip(fields, call.arguments, strict=False)) | call.keywords
    result = sequence("tuple", [given.get(field, UNKNOWN) for field in fields])
    result.cells["fields"] = Items(tuple(map(Constant, fields)), True)
    return result


def _fill_fields(vm: Machine, instance: Instance, cls: Class, call: Call) -> None:
    fields = [nodes.path_of(field.targets[0]) for field in classes.fields_of(vm, cls)]
    if call.spread or call.open_keywords:
        instance.attributes.update(dict.fromkeys(fields, UNKNOWN))
    instance.attributes.update(zip(fields, call.arguments, strict=False))
    instance.attributes.update(call.keywords)
    finisher = cls.scope.bindings.get("__post_init__") and classes.member_of(vm, cls, "__post_init__")
    if isinstance(finisher, Function):
        vm.call(finisher, Call(call.span, [instance], node=call.node))
