"""Holds the knowledge tables against the installed torch."""

import inspect
import pkgutil
import re
import types

import pytest
import torch

from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge


def exists(name):
    if name.endswith("*"):
        owner, _, prefix = name[:-1].rpartition(".")
        return any(one.startswith(prefix) for one in dir(pkgutil.resolve_name(owner)))
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return False
    return True


def takes_a_device(name):
    function = pkgutil.resolve_name(name)
    if inspect.isfunction(function):
        return "device" in inspect.signature(function).parameters
    packet = getattr(torch.ops.aten, function.__name__, None)
    schemas = [getattr(packet, overload)._schema for overload in packet.overloads()] if packet else []
    documented = "device=" in (function.__doc__ or "").strip().partition("->")[0]
    return documented or any(
        one.name == "device" and one.kwarg_only for schema in schemas for one in schema.arguments
    )


def public_functions(module):
    members = (
        vars(pkgutil.resolve_name(module))
        if module != "torch.Tensor"
        else dict(inspect.getmembers(torch.Tensor))
    )
    return [
        f"{module}.{name}" for name, value in members.items() if name[0] != "_" and inspect.isroutine(value)
    ]


def is_known(name):
    is_method = name.startswith(knowledge.METHOD) and knowledge.is_tensor_method(name.rpartition(".")[2])
    return (
        is_method
        or name in knowledge.factories()
        or {name, name.removesuffix("_")} & knowledge.operations().keys()
    )


def test_every_name_in_the_tables_exists():
    operations, libraries = table("operations"), table("libraries")
    methods = [
        *operations["descriptions"].values(),
        *operations["conversions"].values(),
        *operations["evidence"].values(),
    ]
    listed = [*libraries["assumed"].values(), *libraries["wrappers"].values(), *libraries["host_arguments"]]
    names = {
        *knowledge.operations(),
        *knowledge.factories(),
        *knowledge.layers(),
        *knowledge.dtypes(),
        *knowledge.legacy_constructors().keys() - {"torch.cuda.Tensor"},
        *(knowledge.METHOD + name for name in [*" ".join(methods).split(), *table("factories")["casts"]]),
        *(f"torch.nn.{name}" for name in table("layers")["containers"]["names"].split()),
        *" ".join(listed).split(),
    }
    assert len(names) > 1000
    assert sorted(name for name in names if name.startswith("torch.") and not exists(name)) == []


@pytest.mark.parametrize(
    "module", ["torch", "torch.fft", "torch.signal.windows", "torch.linalg", "torch.Tensor"]
)
def test_no_factory_with_a_device_parameter_is_left_out(module):
    takers = {name for name in public_functions(module) if takes_a_device(name)}
    not_factories = {
        "set_default_device",
        "get_device_module",
        "from_dlpack",
        "to",
        "cuda",
        "xpu",
        "ipu",
        "mtia",
        "pin_memory",
    }
    assert {
        name for name in takers - knowledge.factories().keys() if name.rpartition(".")[2] not in not_factories
    } == set()


def test_the_factories_that_follow_the_default_device_are_those_that_torch_lists():
    from torch.utils._device import _device_constructors

    ours = {name for name, row in knowledge.factories().items() if row.placement == "default"}
    theirs = {function for function in _device_constructors() if function is not torch.nested.nested_tensor}
    assert theirs <= set(map(pkgutil.resolve_name, ours))


@pytest.mark.parametrize("module", ["torch.nn.functional", "torch.linalg", "torch.fft", "torch.special"])
def test_every_function_of_a_namespace_is_known(module):
    helpers = ("has_torch_function", "handle_torch_function", "boolean_dispatch", "assert_int_or_pair")
    assert [
        name
        for name in public_functions(module)
        if not is_known(name) and not any(map(name.__contains__, helpers))
    ] == []


def test_every_method_that_is_also_a_function_is_known():
    methods = {name.rpartition(".")[2] for name in public_functions("torch.Tensor")}
    removed = {"eig", "lstsq", "solve", "symeig"}  # they only raise
    internal = {"is_distributed", "resize_as_sparse_", "slice_inverse"}
    shared = {
        name for name in methods - removed - internal if hasattr(torch, name) and not name.startswith("q_")
    }
    assert len(shared) > 300
    assert sorted(name for name in shared if not is_known(knowledge.METHOD + name)) == []


def test_every_layer_is_known():
    classes = {
        name
        for name, value in vars(torch.nn).items()
        if inspect.isclass(value) and issubclass(value, torch.nn.Module)
    }
    known = {name.removeprefix("torch.nn.") for name in knowledge.layers()} | set(
        table("layers")["containers"]["names"].split()
    )
    assert classes - known == {"Container", "DataParallel", "Module", "RNNBase", "RNNCellBase"}


@pytest.mark.parametrize("name", [name for name, row in knowledge.layers().items() if row.state == "never"])
def test_a_layer_without_state_cannot_be_given_a_device(name):
    assert "device" not in inspect.signature(pkgutil.resolve_name(name).__init__).parameters


def test_the_collectives_are_those_of_torch():
    """Each public one that has buffers is listed, with its parameters in order."""
    c10d = torch.distributed.distributed_c10d
    parameters = {
        name: list(inspect.signature(function).parameters)
        for name, function in vars(c10d).items()
        if type(function) is types.FunctionType
    }
    ours = {name: re.sub("[<>]", "", row).split() for name, row in table("ordering")["collectives"].items()}
    asynchronous = {name for name in c10d.__all__ if "async_op" in parameters.get(name, ())}
    assert asynchronous - ours.keys() == {"barrier", "all_gather_coalesced"}  # The second is deprecated.
    for name, listed in ours.items():
        assert parameters[name][: len(listed)] == listed, name
    for name, position in table("libraries")["collectives"].items():
        assert parameters[name][position] == "group", name
