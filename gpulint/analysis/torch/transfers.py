"""`to`, `cuda`, `cpu` and the casts."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, OriginKind, on_gpu, on_host
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import (
    Call,
    Constant,
    DeviceValue,
    DType,
    External,
    Opaque,
    Scalar,
    Tensor,
    Value,
    is_none,
)
from gpulint.analysis.torch import arguments, factories
from gpulint.analysis.torch.type_inference import as_tensor
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import METHOD

_OTHER_HARDWARE = frozenset({"xpu", "mtia", "ipu", "npu"})


@frozen
class Conversion:
    device: Device | None = None  # `None`: it stays where it is
    dtype: DType | None = None  # `None`: it keeps its dtype
    doubtful: bool = False  # the argument may be a device or a dtype


def conversion(vm: Machine, method: str, given: list[Value], call: Call) -> Conversion | None:
    """What a tensor's or module's method does, `given` what follows the receiver; `None` if no move."""
    if method == "to":
        return _to(given, call)
    if method in ("cuda", "cpu") or method in _OTHER_HARDWARE:
        host = arguments.deliberately_on_host(call)
        return Conversion(
            on_gpu(call.span) if method == "cuda" else host if method == "cpu" else UNKNOWN_DEVICE
        )
    if method in table("factories")["casts"]:
        return Conversion(dtype=DType(table("factories")["casts"][method]))
    if method == "type_as" and given:
        other = as_tensor(vm, given[0], call.span)
        return Conversion(other.device, DType(other.dtype))
    if method == "type" and (given or call.keywords):
        return _type(vm, given[0] if given else call.keywords.get("dtype"), call)
    return Conversion() if method == "pin_memory" else None


def _to(given: list[Value], call: Call) -> Conversion:
    dtype = call.keywords.get("dtype") or next((one for one in given if isinstance(one, DType)), None)
    cast = None if is_none(dtype) else dtype if isinstance(dtype, DType) else DType(None)
    first = call.keywords.get("device") or (given[0] if given else None)
    if call.open_keywords or call.spread:
        return Conversion(dtype=DType(None), doubtful=True)
    if first is None or is_none(first) or isinstance(first, DType):
        return Conversion(dtype=cast)
    if isinstance(first, Opaque) and (first.tensor or first.likely_tensor):
        return Conversion(first.device, DType(None))
    if isinstance(first, Tensor):
        return Conversion(first.device, DType(first.dtype))
    only_a_device = len(given) > 1 or call.keywords.keys() & {"device", "dtype", "non_blocking"}
    seen_as_one = isinstance(first, Opaque) and DeviceValue in first.members
    if only_a_device or seen_as_one or isinstance(first, (DeviceValue, Constant, Scalar)):
        return Conversion(
            arguments.given_device(first, call), cast or (DType(None) if len(given) > 1 else None)
        )
    if isinstance(first, External) and first.name.startswith("torch.") and not first.made_by:
        return Conversion(dtype=DType(None))  # a dtype that the tables do not name
    return Conversion(dtype=DType(None), doubtful=True)


def _type(vm: Machine, kind: Value | None, call: Call) -> Conversion:
    if isinstance(kind, DType):
        return Conversion(dtype=kind)
    if isinstance(kind, External) and kind.name in knowledge.legacy_constructors():
        is_gpu = kind.name.startswith("torch.cuda.")
        origin = replace(factories.host_origin(vm, call, OriginKind.DATA), maker=kind.name, insertion=None)
        dtype = DType(knowledge.legacy_constructors()[kind.name])
        return Conversion(on_gpu(call.span) if is_gpu else on_host(origin), dtype)
    # The name of a type, as another tensor's `type()` gives it, also says which device.
    is_name = isinstance(kind, Scalar | Constant)
    return Conversion(UNKNOWN_DEVICE if is_name else None, DType(None), doubtful=True)


def destination(source: Device, change: Conversion) -> Device:
    target = change.device or (UNKNOWN_DEVICE if change.doubtful and source.is_host else source)
    if source.is_host and not target.is_host:
        return replace(target, moved_from=source.origins)
    return replace(target, fetched=True) if target.is_host and not source.is_host else target


def move(vm: Machine, call: Call) -> Value | None:
    if not call.name.startswith(METHOD) or not call.arguments:
        return None
    source, *given = call.arguments
    change = conversion(vm, call.name.removeprefix(METHOD), given, call)
    if change is None:
        return Scalar("text") if call.name == METHOD + "type" else None
    tensor = as_tensor(vm, source, call.span)
    dtype = change.dtype.name if change.dtype else tensor.dtype
    result = Tensor(destination(tensor.device, change), vm.storage(call.span), tensor.rank, dtype)
    result.guessed = tensor.guessed
    if call.name == METHOD + "pin_memory" and result.device.is_host:  # only host memory can be pinned
        origins = tuple(replace(origin, made=OriginKind.ON_PURPOSE) for origin in result.device.origins)
        result.device = replace(result.device, origins=origins)
    return vm.operated(Operation("move", call, [tensor], result, target=change.device))


def move_unknown(vm: Machine, receiver: Value, method: str, call: Call) -> Value | None:
    """The same methods on something that may be a tensor, a module or a batch."""
    change = conversion(vm, method, call.arguments, call) if method in ("to", "cuda", "cpu") else None
    if change is None:
        return None
    if not isinstance(receiver, Opaque):
        return Opaque(change.device or UNKNOWN_DEVICE, notes=receiver.notes)
    if receiver.likely_tensor or receiver.tensor:
        call.name, call.arguments = (
            METHOD + method,
            [as_tensor(vm, receiver, call.span, proved=False), *call.arguments],
        )
        return move(vm, call)
    is_placed = change.device is not None and change.device.is_accelerator
    return Opaque(destination(receiver.device, change), has_dtype=is_placed, notes=receiver.notes)
