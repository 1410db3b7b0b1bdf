"""Factories: calls that make a new tensor."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.model import classes
from gpulint.analysis.model.devices import (
    UNKNOWN_DEVICE,
    Device,
    Origin,
    OriginKind,
    SymbolKind,
    on_gpu,
    on_host,
    symbolic,
)
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import (
    SOME,
    Call,
    Class,
    Constant,
    DeviceValue,
    DType,
    External,
    Function,
    LazyScope,
    Opaque,
    Scalar,
    Scope,
    Sequence,
    Tensor,
    Value,
    is_none,
    leaves,
    literal,
)
from gpulint.analysis.torch import arguments, arrays
from gpulint.analysis.torch.type_inference import USES_NUMPY, as_tensor
from gpulint.index import Role
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import FactoryRow, OperationRow
from gpulint.source.python import nodes

_HOST_WORK = '.cpu .numpy .from_numpy .load .read "cpu'
_LEGACY_SIZES = FactoryRow("sizes", placement="host")
_LEGACY_DATA = FactoryRow("shape", placement="host", contents="data")


def create(vm: Machine, call: Call) -> Value | None:
    row = knowledge.factories().get(call.name) or _legacy_row(call)
    if row is None:
        return None
    if isinstance(dtype := call.keywords.get("dtype"), DType) and dtype.read_from:
        if isinstance(dtype.read_from, Opaque):
            dtype.read_from.has_dtype = True  # torch would refuse one of NumPy's
        if row.placement == "default" and row.contents != "data" and "device" not in call.keywords:
            _take_as_given(vm, dtype, dtype.read_from, call)
    model = _model(vm, call, row)
    given = [leaf for value in call.arguments for leaf in leaves(value) if isinstance(leaf, Tensor)]
    inputs = [tensor for tensor in given if tensor is not model or row.placement != "like"]
    device = _device(vm, call, row, model)
    result = Tensor(device, vm.storage(call.span), _rank(call, row, model), _dtype(vm, call, row, model))
    if call.name == knowledge.METHOD + "new" and isinstance(call.receiver, Tensor):
        result.guessed = call.receiver.guessed  # loaders, images and hashes have a `new` too
    if isinstance(out := call.keywords.get("out"), Tensor):
        return vm.operated(Operation("compute", call, inputs, out, OperationRow(), written=out))
    return vm.operated(Operation("create", call, inputs, result))


def _take_as_given(vm: Machine, dtype: DType, source: Opaque | Tensor, call: Call) -> None:
    """Code that adapts to a tensor's dtype is meant for any tensor, wherever that came from."""
    frame = vm.frame
    if source.device is not UNKNOWN_DEVICE or call.span.path != vm.facts.path or frame.depth != 1:
        return
    is_entry = frame.call is not None and frame.call.node is None and not (frame.in_setup or frame.in_loader)
    if not (is_entry and frame.function):
        return
    owner = _class_around(frame.function)
    if vm.uses((owner or frame.function).node, _HOST_WORK):
        return
    if owner and not classes.is_module(vm, owner) and not vm.uses(owner.node, ".device .to .cuda device="):
        return  # a plain class with no word of a device prepares data, as a tokenizer does
    if USES_NUMPY not in frame.evidence and vm.index.role(call.span.path) is Role.LIBRARY:
        written = (one.value for one in getattr(call.node, "arguments", ()) if one.keyword == "dtype")
        name = "".join(nodes.path_of(one).removesuffix(".dtype") for one in written)
        source.device = symbolic(SymbolKind.ARGUMENT, name, call.span)
        if isinstance(source, Opaque) and source.tensor:
            source.tensor.device = source.device
        dtype.of_accelerated = True


def _class_around(function: Function) -> Class | None:
    """Its own class, or that of the method in which it is a closure."""
    scope: Scope | None = function.scope
    while scope and not isinstance(scope, LazyScope):
        scope = scope.parent
    return function.owner or (scope.owner if isinstance(scope, LazyScope) else None)


def _legacy_row(call: Call) -> FactoryRow | None:
    if call.name not in knowledge.legacy_constructors():
        return None
    first = call.get(0)
    is_number = isinstance(first, Constant) or (isinstance(first, Scalar) and first.kind != "object")
    sized = len(call.arguments) != 1 or is_number
    return _LEGACY_SIZES if sized or (isinstance(first, Sequence) and first.kind == "size") else _LEGACY_DATA


def _model(vm: Machine, call: Call, row: FactoryRow) -> Value | None:
    """The argument whose device the result takes, if it is a tensor."""
    first = call.get(0, "input") or call.get(None, "data")
    if row.placement == "like":
        return as_tensor(vm, first, call.span) if first else None
    if call.name.startswith("torch.sparse_"):  # the values decide, whatever the documentation says
        values = call.get(1 if "coo" in call.name else 2, "values")
        return None if values is None or isinstance(values, Sequence) else values
    if row.rank == "data" or call.name == "torch.Tensor":
        is_plain = first is None or isinstance(first, (Constant, Scalar, Sequence, External))
        return None if is_plain or row is _LEGACY_SIZES else first
    return None


def _device(vm: Machine, call: Call, row: FactoryRow, model: Value | None) -> Device:
    given = call.keywords.get("device")
    if given and not is_none(given):
        device = arguments.given_device(given, call)
        is_unmoved_module = device.is_host and device.origins[0].made is OriginKind.LAYER
        return on_host(_origin(vm, call, row, None)) if is_unmoved_module else device
    if call.name.startswith("torch.cuda."):
        return on_gpu(call.span)
    if call.open_keywords or "out" in call.keywords:
        return UNKNOWN_DEVICE
    if isinstance(model, Tensor):
        return model.device
    default = vm.process.get("device")
    follows_default = row.placement == "default" or call.name == "torch.Tensor"
    if isinstance(default, DeviceValue) and not default.device.is_host and follows_default:
        return default.device if row.placement == "default" else UNKNOWN_DEVICE
    if model and call.name != "torch.tensor":
        return UNKNOWN_DEVICE  # it may be a tensor, whose device is kept
    return on_host(_origin(vm, call, row, given))


def _origin(vm: Machine, call: Call, row: FactoryRow, given: Value | None) -> Origin:
    pinned = literal(call.keywords.get("pin_memory")) is not False and "pin_memory" in call.keywords
    made = OriginKind(row.contents) if is_none(call.keywords.get("generator")) else OriginKind.SEEDED
    made = OriginKind.ON_PURPOSE if pinned or "device" in vm.process else made
    origin = host_origin(vm, call, made)
    written_out = all(isinstance(leaf, Constant) for value in call.arguments for leaf in leaves(value))
    dtype = call.keywords.get("dtype")
    mirrors = isinstance(dtype, DType) and dtype.of_accelerated
    origin = replace(
        origin,
        random=row.random,
        mirrors=mirrors,
        is_empty=_has_no_elements(call, row),
        literal=written_out,
    )
    if row.placement != "default" and call.name != "torch.normal":
        origin = replace(origin, insertion=None)
    if isinstance(given, Constant) and given.omitted_by and given.omitted_by.node:
        # The factory passes a device on; it is the caller that gave none.
        return replace(origin, span=given.omitted_by.span, suggestion="", omitted_device=True)
    return origin


def _has_no_elements(call: Call, row: FactoryRow) -> bool:
    if row.rank == "sizes":
        sizes = [size for value in call.arguments for size in leaves(value)]
        return any(literal(size) == 0 for size in sizes) or not (call.values() or call.open_keywords)
    given = (
        call.node.arguments[0].value if isinstance(call.node, nodes.Call) and call.node.arguments else None
    )
    return row.rank == "data" and isinstance(given, nodes.Display) and not given.items


def host_origin(vm: Machine, call: Call, made: OriginKind) -> Origin:
    frame = vm.frame
    # A comprehension alone builds one collection, once.
    loops = [loop for loop in vm.loops if not isinstance(loop.node, nodes.Comprehension)]
    repeated_by = call.span if frame.in_step else loops[-1].span if loops else None
    constructors = [one.call for one in frame.stack() if one.in_setup and one.call and one.call.node]
    return Origin(
        call.span,
        call.name,
        OriginKind.BATCH if frame.in_loader and made is not OriginKind.LAYER else made,
        repeated_by=repeated_by,
        in_setup=frame.in_setup or (frame.function is None and not repeated_by),
        suggestion=arguments.device_in_reach(vm),
        insertion=arguments.insertion_point(vm, call),
        via=vm.via(),
        built_by=constructors[-1].span if constructors else None,
        for_data=_tests_of_data(vm) if vm.guards and made is OriginKind.SIZES else frozenset(),
    )


def _tests_of_data(vm: Machine) -> frozenset[str]:
    """Those of the present function, or else of its caller; none if there are others among them."""
    for frame in filter(None, (vm.frame, vm.frame.caller)):
        code = frame.function.node if frame.function else vm.module
        if keys := [key for key, _ in vm.guards if code.start <= vm.tests[key][0].start < code.end]:
            return frozenset(keys if all(_is_of_data(vm, frame, vm.tests[key][0]) for key in keys) else ())
    return frozenset()


def _is_of_data(vm: Machine, frame: Frame, test: nodes.Expression) -> bool:
    """Whether it asks how large a tensor is, or whether there is one."""
    if isinstance(test, nodes.Logical):
        return _is_of_data(vm, frame, test.left) and _is_of_data(vm, frame, test.right)
    if isinstance(test, nodes.Comparison) and test.operator in ("is", "is not"):
        return isinstance(test.left, nodes.Name) and test.left.name in frame.evidence
    return vm.uses(test, ".shape .size .numel .nelement .any")


def _counts_integers(call: Call) -> bool:
    return call.name == "torch.arange" and len(call.arguments) == 1


def _rank(call: Call, row: FactoryRow, model: Value | None) -> int | None:
    first = 1 if row.placement == "like" else 0
    if isinstance(row.rank, int):
        return row.rank
    if row.rank == "same" or (model and row.placement != "like"):
        return model.rank if isinstance(model, Tensor) else None
    if row.rank == "sizes":
        return arguments.rank_of_sizes(call, first)
    if row.rank == "data":
        return _rank_of_data(call.get(first, "data"))
    if row.contents == "data":
        return SOME
    position = len(call.arguments) - 1 if row.shape < 0 else first + row.shape
    shape = call.keywords.get("size") or call.get(max(position, 0))
    return arguments.rank_of_shape(shape) if isinstance(shape, Sequence) else SOME


def _rank_of_data(data: Value | None) -> int | None:
    if isinstance(data, Sequence):
        inner = _rank_of_data(data.items.members[0]) if data.items.members else 0
        return SOME if inner is None or inner == SOME else inner + 1
    if arrays.has_dimensions(data):
        return SOME
    return 0 if isinstance(data, Constant) or (isinstance(data, Scalar) and data.kind == "number") else None


def _dtype(vm: Machine, call: Call, row: FactoryRow, model: Value | None) -> str | None:
    usual: str | None = knowledge.legacy_constructors().get(call.name, row.dtype)
    if model:
        usual = model.dtype if isinstance(model, Tensor) else None
    elif usual == "inferred":
        numbers = [
            literal(leaf) for value in call.arguments[call.name == "torch.full" :] for leaf in leaves(value)
        ]
        kinds = {type(number) for number in numbers}
        usual = "float32" if float in kinds else "int64" if kinds == {int} or _counts_integers(call) else None
    if usual == "float32" and not model and "dtype" in vm.process and not call.name.endswith("FloatTensor"):
        usual = vm.process["dtype"].name
    return arguments.given_dtype(call, usual)
