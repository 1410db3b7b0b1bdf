"""The emulated backend: turns each call that names a GPU into one on the CPU, and tags the result."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._device import DeviceContext, _device_constructors

from .. import blame, graphs, journal, timeline
from ..hooks import Function
from ..ops import Step, names
from ..probes import devices, tf32
from ..state import HOST, UNKNOWN, Call, block_of, tensors_in, thread
from . import (
    api,
    autocast,
    backward,
    capture,
    driver,
    fast_path,
    kernels,
    legacy,
    libraries,
    nccl,
    placement,
    storage,
    streams,
)
from .streams import as_device, parse

_FROM_DATA = names("tensor as_tensor asarray new_tensor")
_READS = names("tolist __repr__ __format__")
_HOST_RESULT = {"_pack_padded_sequence": 1, "_pad_packed_sequence": 1}
_HOST_ARGUMENT = {
    "_pack_padded_sequence": "'lengths' argument should be a 1D CPU int64 tensor, but got 1D cuda:0 tensor",
    "tensor_split": "tensor_split expected tensor_indices_or_sections to be on cpu, but it's on cuda:0",
}


def device_of(tensor: Any) -> int | None:
    """None for a device that is not emulated, such as `meta`."""
    if not tensor.is_cpu:
        return None
    device = block_of(tensor).device
    if device != UNKNOWN:
        return device
    return streams.current.device if timeline.used else HOST


def _default_device() -> Any:
    if torch._C._len_torch_function_stack():
        bottom = torch._C._get_function_stack_at(0)
        if isinstance(bottom, DeviceContext):
            return bottom.device
    return "cuda" if legacy.default_is_cuda else None


def _device_of_values(call: Call, args: Any, kwargs: dict[str, Any]) -> Any:
    """A sparse tensor lands where its values are. They come after its indices."""
    if not call.name.startswith("sparse_"):
        return None
    position = 1 if call.name == "sparse_coo_tensor" else 2
    values = args[position] if len(args) > position else kwargs.get("values")
    if not isinstance(values, torch.Tensor):
        return None
    device = device_of(values)
    return values.device if device is None else as_device(device)


def _moved(call: Call, tensor: Any, target: int | None, convert: Function) -> Any:
    """`convert(copy)` does all but the change of device."""
    source = device_of(tensor)
    if target is None or source is None or source == target:
        return convert(False)
    call.target = target
    result = convert(True)
    call.target = None
    if result.grad_fn is not None:
        home = as_device(source)
        result.grad_fn.register_hook(lambda grads, _: tuple(g if g is None else g.to(home) for g in grads))
    return result


def _to(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    tensor, rest, kwargs = args[0], list(args[1:]), dict(kwargs)
    asked = rest[0] if rest else kwargs.get("device", kwargs.get("tensor", kwargs.get("other")))
    if isinstance(asked, torch.Tensor):
        target = device_of(asked)
    else:
        target = None if asked is None or isinstance(asked, torch.dtype) else parse(asked)
        if target is not None and rest:
            rest[0] = "cpu"
        elif target is not None:
            kwargs["device"] = "cpu"

    def convert(copy: bool) -> Any:
        if not copy:
            return func(tensor, *rest, **kwargs)
        flags = [index for index, value in enumerate(rest) if isinstance(value, bool)]
        return func(tensor, *(rest[: flags[1]] if flags[1:] else rest), **{**kwargs, "copy": True})

    return _moved(call, tensor, target, convert)


def _cuda(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    options = {**dict(zip(("device", "non_blocking"), args[1:], strict=False)), **kwargs}
    asked = options.pop("device", None)
    return _to(call, torch.Tensor.to, (args[0], "cuda" if asked is None else asked), options)


def _cpu(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    return _to(call, torch.Tensor.to, (args[0], "cpu"), kwargs)


def _type_as(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    return _to(call, torch.Tensor.to, (*args, *kwargs.values()), {})


def _type(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    asked = args[1] if len(args) > 1 else kwargs.get("dtype")
    if asked is None:
        return legacy.type_name(func(args[0]), device_of(args[0]))
    if isinstance(asked, torch.dtype):
        return func(*args, **kwargs)
    return _to(call, torch.Tensor.to, (args[0], *legacy.device_and_dtype(asked)), {})


def _from_data(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Builds the tensor where its data is, then moves it."""
    method = call.name == "new_tensor"
    data = args[method] if len(args) > method else kwargs.get("data", kwargs.get("obj"))
    asked = kwargs.get("device")
    if asked is None and not method:
        asked = _default_device()
    target = parse(asked) if asked is not None else device_of(args[0]) if method else None
    if target is None and (asked is not None or method):
        return func(*args, **kwargs)
    options = {**kwargs, "device": None if asked is None else "cpu"}
    requires_grad = options.pop("requires_grad", False)
    call.pinned = bool(options.pop("pin_memory", False))
    if not isinstance(data, torch.Tensor):
        call.target = HOST
        if isinstance(data, (list, tuple)) and any(block_of(t).device >= 0 for t in tensors_in(data[:8])):
            streams.current_stream().synchronize()
    built = func(*args, **options)
    if not isinstance(data, torch.Tensor) and block_of(built).device == UNKNOWN:
        block_of(built).device = HOST
    result = _moved(call, built, target, lambda copy: built.to(copy=copy))
    return result.requires_grad_() if requires_grad else result


def _pin_memory(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    block = block_of(args[0])
    if block.device >= 0:
        problem = "cannot pin a CUDA tensor: only dense CPU tensors can be pinned"
        devices.needs_host(args[0], problem)
        raise RuntimeError(problem)
    call.pinned = True
    return args[0] if block.pinned else args[0].clone()


def _numpy(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    device = block_of(args[0]).device
    if device >= 0 and kwargs.get("force"):
        return func(_cpu(call, func, args[:1], {}), **kwargs)
    if device >= 0 and not blame.in_lifted_test(call):  # There it shares memory, as it did on the CPU.
        problem = (
            f"can't convert cuda:{device} device type tensor to numpy. "
            "Use Tensor.cpu() to copy the tensor to host memory first."
        )
        devices.needs_host(args[0], problem)
        placement.fail(TypeError(problem))
    return func(*args, **kwargs)


def _repr(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    text: str = func(*args, **kwargs)
    device = device_of(args[0])
    if device is None or device == HOST:
        return text
    suffixes = [text.find(f" {name}=") - 1 for name in ("size", "dtype", "grad_fn", "requires_grad")]
    at = len(text[: min((at for at in suffixes if at > 0), default=-1)].rstrip(", \n"))
    return f"{text[:at]}, device='cuda:{device}'{text[at:]}"


def _get_device(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    device = device_of(args[0])
    if device is None or device == HOST:
        return func(*args)
    return {"get:device": as_device(device), "get:is_cuda": True, "get:is_cpu": False}.get(call.name, device)


def _relabel(tensor: Any, device: int) -> None:
    block = block_of(tensor)
    if block.device != device:
        block.device, block.accesses = device, None
        block.stream = block.last_read = block.last_write = None


def _deepcopy(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    result = func(*args, **kwargs)
    _relabel(result, block_of(args[0]).device)
    return result


def _attention(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """The program may allow only kernels that the CPU does not have."""
    allowed = torch._C._get_math_sdp_enabled()
    torch._C._set_sdp_use_math(True)
    try:
        return autocast.call(call.name, func, args, kwargs)
    finally:
        torch._C._set_sdp_use_math(allowed)


def _get_grad(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Autograd keeps a gradient on its tensor's device."""
    grad = func(*args)
    if grad is not None and block_of(args[0]).device != UNKNOWN:
        _relabel(grad, block_of(args[0]).device)
        backward.note_gradient(grad)
    return grad


def _name_ordinals(call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """A bare number means that GPU, and torch refuses it where it was built for none."""
    if args and type(args[0]) is int:
        args = (f"cuda:{args[0]}", *args[1:])
    elif type(kwargs.get("device")) is int:
        kwargs = {**kwargs, "device": f"cuda:{kwargs['device']}"}
    elif args and isinstance(args[0], torch.Tensor) and (device := device_of(args[0])) is not None:
        args = (as_device(device), args[0].dtype, *args[1:])
    return func(*args, **kwargs)


_SPECIAL: dict[str, Function] = {
    **dict.fromkeys(_FROM_DATA, _from_data),
    **dict.fromkeys(("get:device", "get:is_cuda", "get:is_cpu", "get_device"), _get_device),
    **dict.fromkeys(("device", "_parse_to"), _name_ordinals),
    **dict.fromkeys(("numpy", "__array__"), _numpy),
    "to": _to,
    "cuda": _cuda,
    "cpu": _cpu,
    "type": _type,
    "type_as": _type_as,
    "pin_memory": _pin_memory,
    "is_pinned": lambda call, func, args, kwargs: block_of(args[0]).pinned,
    "get:grad": _get_grad,
    "__repr__": _repr,
    "scaled_dot_product_attention": _attention,
    "__deepcopy__": _deepcopy,
}


class Emulated:
    name = "emulated"
    fast_path = staticmethod(fast_path.for_function)
    backward = staticmethod(backward.running)

    def __init__(self) -> None:
        self._factories = _device_constructors()
        for part in (api, graphs, driver, kernels, legacy, libraries, nccl, fast_path, storage):
            part.install()

    def call(self, call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if streams.capturing and call.name in _READS and block_of(args[0]).device >= 0:
            streams.refuse_in_capture()
        special = _SPECIAL.get(call.name)
        if special and not isinstance(func, torch._ops.OpOverloadPacket):
            result = special(call, func, args, kwargs)
        else:
            if kwargs or func in self._factories:
                kwargs = self._placed(call, func, args, kwargs)
            if call.name in _HOST_ARGUMENT:
                self._require_host(call, args)
            elif call.name == "meshgrid":
                placement.require_one_device(call, list(tensors_in(args)))
            result = autocast.call(call.name, func, args, kwargs)
        if call.temporaries:
            self._settle(call, args, kwargs, result)
        if kwargs.get("generator") is not None and isinstance(result, torch.Tensor):
            legacy.check_generator(kwargs["generator"], block_of(result).device, call)
        return result

    def _placed(self, call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        asked = kwargs.get("device")
        if asked is None and func in self._factories:
            asked = _default_device() or _device_of_values(call, args, kwargs) or "cpu"
        if asked is not None:
            call.target = parse(asked)
            if call.target is not None:
                kwargs = {**kwargs, "device": "cpu"}
        if kwargs.get("pin_memory"):
            call.pinned = True
            kwargs = {**kwargs, "pin_memory": False}
        return kwargs

    def _require_host(self, call: Call, args: Any) -> None:
        __tracebackhide__ = True
        for tensor in tensors_in(args[1:2]):
            if block_of(tensor).device >= 0:
                devices.needs_host(tensor, _HOST_ARGUMENT[call.name])
                placement.fail(RuntimeError(_HOST_ARGUMENT[call.name]))

    def _settle(self, call: Call, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """What C++ made from nothing belongs on the device of the call's arguments."""
        if call.name in _HOST_RESULT:
            _relabel(result[_HOST_RESULT[call.name]], HOST)
        loose = [block for block in call.temporaries if block.device == UNKNOWN]
        if loose:
            given = {block_of(tensor).device for tensor in tensors_in([args, kwargs])} or {HOST}
            device = UNKNOWN if UNKNOWN in given and max(given) < 0 else max(given)
            for block in loose:
                block.device = device
                devices.adopted(block)
        if call.pinned:
            call.temporaries[-1].pinned = True

    def place(self, step: Step) -> int:
        __tracebackhide__ = True
        asked = step.kwargs.get("device")
        if asked is not None and asked.type == "cuda":  # from TorchScript, or from inside torch
            step.kwargs["device"] = torch.device("cpu")
            return streams.current.device if asked.index is None else int(asked.index)
        if step.call is None and not step.operands and legacy.is_host_constructor(step):
            if blame.lifting and step.where.direct and step.where.site and step.where.site.in_test:
                return streams.current.device
            return UNKNOWN if legacy.default_is_cuda else HOST  # Only some of them follow the default.
        if step.op.name == "_to_copy" and step.kwargs.get("non_blocking") and step.call:
            step.call.pinned = step.call.target == HOST
        return placement.place(step)

    def run(self, step: Step, switch: str | None) -> Any:
        __tracebackhide__ = True
        if step.on_gpu:
            driver.use(step.gpu)
            placement.require_kernel(step)
            if switch or len({each.block.device for each in step.operands} | {step.device}) > 1:
                backward.note_crossing(step, bool(switch))
            if streams.current_number(step.gpu) in streams.capturing:
                return capture.record(step, self)
        try:
            return step.func(*(tf32.rounded_arguments(step) if switch else step.args), **step.kwargs)
        except NotImplementedError:
            if step.on_gpu:
                name = f"{step.op.namespace}::{step.op.name}"
                journal.write("unsupported", reason=f"`{name}` has no CPU kernel for these arguments")
            raise

    def python_kernel(self, step: Step) -> Function | None:
        return kernels.for_gpu(step)

    def run_exactly(self, func: Function, args: Any, kwargs: dict[str, Any], switch: str) -> Any:
        return func(*args, **kwargs)

    def relocate(self, tensor: Any, device: int) -> None:
        _relabel(tensor, device)
        block_of(tensor).roots = ()

    def has_tf32(self, device: int) -> bool:
        return True

    def current_stream(self, device: int) -> int:
        return streams.current_number(device)

    def stream_number(self, stream: Any) -> int:
        return int(stream.number)

    def is_pinned(self, tensor: Any) -> bool:
        call = thread.call
        return block_of(tensor).pinned or bool(call and call.pinned)

    def uses_nccl(self, group: Any) -> bool:
        return nccl.stands_for_nccl(group)
