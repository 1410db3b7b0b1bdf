"""Puts the probes between the program and torch.

A function mode sees each call as the user wrote it, and the reads that bypass the dispatcher.
A dispatch mode sees the ops that the call comes down to, and those of the backward pass.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from . import blame, graphs, hooks, journal, lifting, sites, timeline
from .backend import Backend
from .hooks import Function
from .ops import Operand, Step, describe, names
from .probes import (
    collectives,
    comparisons,
    devices,
    environment,
    half,
    modules,
    offsets,
    ordering,
    pinned_arrays,
    processes,
    ranks,
    shapes,
    switches,
    syncs,
    tf32,
    twins,
    unwritten,
)
from .state import HOST, Call, block_of, tensors_in, thread

OLDEST_TORCH = (2, 4)
_METADATA = names(
    "size dim stride numel untyped_storage storage_offset is_contiguous is_floating_point is_complex "
    "element_size __len__ __hash__ _set_grad_enabled get:shape get:dtype get:ndim get:requires_grad "
    "get:layout get:is_sparse get:is_leaf get:grad_fn get:is_nested get:is_meta "
    "get:is_quantized get:is_mps get:is_xpu get:is_mkldnn get:itemsize get:nbytes get:_version get:_base "
    "set:data _has_compatible_shallow_copy_type is_inference "
    "set:requires_grad requires_grad_ promote_types result_type nelement ndimension data_ptr is_conj is_neg"
)
# They read a tensor's memory without the dispatcher seeing it.
_HOST_READS = names("tolist __repr__ __format__")
_EXPORTS = names("numpy __array__")
_ASK_DEVICE = names("get:device get:is_cuda get:is_cpu")
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__
_PLAIN_HANDLERS = (torch.Tensor.__torch_function__.__func__, torch._C._disabled_torch_function_impl)
_names: dict[Any, str] = {}


def _name_of(func: Any) -> str:
    name = str(getattr(func, "__name__", ""))
    if name in ("__get__", "__set__"):
        attribute = getattr(func.__self__, "fget", func.__self__)
        name = f"{name.strip('_')}:{attribute.__name__}"
    _names[func] = name
    return name


def _has_handler(kind: Any) -> bool:
    handler = kind.__torch_function__
    return getattr(handler, "__func__", handler) not in _PLAIN_HANDLERS


class _Calls(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self.backend = backend
        self._fast_paths: dict[Any, Any] = {}

    def __torch_function__(self, func: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        for kind in types:
            # Its own handler is the program's code, and would run unwatched if it were called from here.
            if kind is not torch.Tensor and _has_handler(kind) and torch._C._is_torch_function_enabled():
                return NotImplemented
        try:
            fast_path = self._fast_paths[func]
        except KeyError:
            fast_path = _METADATA if _name_of(func) in _METADATA else self.backend.fast_path(func)
            if fast_path is not _METADATA and "GPU306" in journal.settings.codes:
                fast_path = None  # Its probe must see every op.
            self._fast_paths[func] = fast_path
        if fast_path is _METADATA:
            return func(*args, **kwargs) if kwargs else func(*args)
        if fast_path and (result := fast_path(func, args, kwargs)) is not NotImplemented:
            return result
        if thread.paused_mode is None:
            return self._watch(func, args, kwargs)
        mode, thread.paused_mode = thread.paused_mode, None  # The program's code, in a backward pass.
        try:
            with mode:
                return self._watch(func, args, kwargs)
        finally:
            thread.paused_mode = mode

    def _watch(self, func: Function, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        name = _names[func]
        if name == "get:data" and type(args[0]) is torch.nn.Parameter and torch.is_inference_mode_enabled():
            with torch._C._DisableTorchDispatch():  # Torch 2.4 fails at this under any dispatch mode.
                return func(*args)
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            return _opaque(func, args, kwargs)
        outer = thread.call
        call = thread.call = Call(name, kwargs.get("device") is not None)
        call.passes_none = "device" in kwargs and not call.names_device
        try:
            result = self.backend.call(call, func, args, kwargs)
            if blame.lifting and func in lifting.FACTORIES:
                lifting.made(call, args, kwargs, result)
            return result if torch._C._is_tracing() else self._after(call, args, kwargs, result)
        except (RuntimeError, TypeError):
            if call.retry_on is None:
                raise
            with self.resumed():
                moved = lifting.moved(call, args, kwargs)
            if moved is None:
                raise
        finally:
            thread.call = outer
        return self._watch(func, *moved)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """For the program's callbacks: torch keeps a mode off for the whole of a call that it has seen."""
        if self in torch.overrides._get_current_function_mode_stack():
            yield
        else:
            with self:
                yield

    def _after(self, call: Call, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        name = call.name
        if name in _ASK_DEVICE:
            if (block := block_of(args[0])).device == HOST and block.roots:
                thread.asked = block.roots, call.where
        elif name in devices.CONVERSIONS:
            devices.converted(call, args[0], result)
        elif name in ("as_tensor", "asarray", "tensor") and not call.names_device:
            devices.passed_on(call, result)
        elif name in _HOST_READS:
            ordering.host_read(args[0], call.where, self.backend)
            syncs.read(call, args[0])
            unwritten.read(args[0], "read by the host")
            comparisons.shown(args[0])
        elif name in _EXPORTS:
            if name == "__array__":
                ordering.host_read(args[0], call.where, self.backend)
            else:
                ordering.aliased(args[0], call.where.site)
            unwritten.exported(args[0])
            comparisons.exported(args[0], result)
            return pinned_arrays.watched(result, args[0]) if self.backend.is_pinned(args[0]) else result
        elif name in ("item", "__float__"):
            return comparisons.scalar(args[0], result, name)
        elif name in ("isclose", "allclose", "equal"):
            comparisons.compared(name, args, kwargs)
        elif name == "backward":
            unwritten.read(args[0], "differentiated")
        elif name == "record_stream":
            ordering.recorded(block_of(args[0]), self.backend.stream_number([*args, *kwargs.values()][1]))
        elif name in shapes.CONVOLUTIONS:
            shapes.convolved(call, args, kwargs)
        return result


class _Ops(TorchDispatchMode):  # type: ignore[misc]
    is_gpulints = True

    def __init__(self, calls: _Calls) -> None:
        super().__init__()
        self.backend, self._calls = calls.backend, calls

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Saying yes would import Dynamo, which takes seconds; nothing is compiled here.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        if types and any(kind.__torch_dispatch__ is not _PLAIN_DISPATCH for kind in types):
            return NotImplemented  # A subclass first turns the op into ops on plain tensors.
        kwargs = kwargs or {}
        op = describe(func)
        with torch._C.DisableTorchFunction():
            if op.composite is not None:
                with self:
                    return func._op_dk(op.composite, *args, **kwargs)
            if op.moves_no_data:
                result = func(*args, **kwargs)
                if op.name in ("set_", "resize_"):
                    devices.adopted(block_of(args[0]))
                elif args and getattr(args[0], "layout", torch.strided) != torch.strided:
                    for part in tensors_in(result):  # A sparse tensor has no storage to share with its views.
                        block_of(part).device = block_of(args[0]).device
                return result
            outer, thread.probing = thread.probing, True
            try:
                return self._run(Step(op, func, args, kwargs, thread.call))
            finally:
                thread.probing = outer

    def _run(self, step: Step) -> Any:
        __tracebackhide__ = True
        backend = self.backend
        step.device = backend.place(step)
        step.on_gpu = step.device >= 0 or any(each.block.device >= 0 for each in step.operands)
        devices.before(step)
        if step.on_gpu and not step.op.builtin and (kernel := backend.python_kernel(step)):
            if step.op.offsets and not graphs.capturing():
                offsets.check_op(step)
            with torch._C._EnableTorchFunction(), self._calls.resumed(), self:
                return kernel(*step.args, **step.kwargs)
        if step.on_gpu and graphs.capturing():
            result = _tagged(step, backend.run(step, None), backend)
            graphs.recorded(step)
            devices.after(step)
            return result
        if step.op.offsets:
            offsets.check_op(step)
        switch = tf32.switch_for(step, backend) if step.op.name in tf32.OPS else None
        rehearsal = twins.rehearse(step, switch, backend)
        is_half = "GPU306" in journal.settings.codes and half.before(step)
        result = _tagged(step, backend.run(step, switch), backend)
        if is_half:
            half.after(step, result)
        if rehearsal:
            twins.compare(step, rehearsal, result)
        unwritten.after(step)
        devices.after(step)
        ordering.after(step, backend)
        if step.on_gpu:
            environment.note_gpu_use()
            syncs.after(step)
        return result


def _opaque(func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs an op that has no schema, such as `flex_attention`. Its results are on its inputs' device."""
    with _disable_current_modes():
        result = func(*args, **kwargs)
        device = max((block_of(tensor).device for tensor in tensors_in(args)), default=HOST)
        for tensor in tensors_in(result):
            block_of(tensor).device = device
    return result


def _tagged(step: Step, result: Any, backend: Backend) -> Any:
    for tensor in tensors_in(result):
        block = block_of(tensor)
        if not any(each.block is block for each in step.operands) and not tensor.is_meta:
            if backend.name == "emulated":  # A real tensor knows its own device.
                block.device = step.device
            step.fresh.append(Operand(tensor, block, "", False, True))
    if step.call:
        step.call.temporaries += [each.block for each in step.fresh]
    return result


class _Engine:
    """Autograd's engine. Its hooks and custom functions are the program's code."""

    def __init__(self, engine: Any, calls: _Calls) -> None:
        self._engine, self._calls = engine, calls

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        before = thread.call, thread.in_backward
        thread.call, thread.in_backward = None, True
        timeline.backward_passes += 1
        try:
            # On one thread, so that the probes know a backward pass when they see one.
            with (
                self._calls.backend.backward(args[0] if args else kwargs.get("tensors")),
                torch.autograd.set_multithreading_enabled(False),
            ):
                with self._calls.resumed():
                    gradients = self._engine.run_backward(*args, **kwargs)
                for gradient in tensors_in(gradients):
                    block_of(gradient)  # If no op was seen to make it, it takes the device of the pass.
                return gradients
        finally:
            thread.call, thread.in_backward = before


def _choose(device: str) -> Backend:
    # Unlike `is_available`, counting leaves the driver alone, so the program may still choose its GPUs.
    real = torch.cuda.device_count() if device != "emulated" and torch.backends.cuda.is_built() else 0
    if real >= max(journal.settings.gpus, 1):
        from .cuda import Cuda

        return Cuda()
    if device == "cuda":
        wanted = f"{journal.settings.gpus} GPUs" if journal.settings.gpus > 1 else "a GPU"
        _refuse(f"the device `cuda` needs {wanted}, and torch {torch.__version__} finds {real or 'none'}")
    from .emulated.device import Emulated

    return Emulated()


def _refuse(reason: str) -> None:
    journal.write("refused", reason=reason)
    if journal.settings.tests:
        raise ImportError(reason)
    os._exit(2)


def start() -> None:
    settings = journal.settings
    if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST_TORCH:
        oldest = ".".join(map(str, OLDEST_TORCH))
        _refuse(f"running code needs torch {oldest} or later, and {sys.executable} has {torch.__version__}")
    backend = _choose(settings.device)
    journal.write("started", backend=backend.name)
    if settings.variant:
        torch.manual_seed(0)
    environment.watch_driver(torch)
    collectives.install(backend)
    ranks.install()
    processes.install()
    lifting.backend = backend
    for probe in (comparisons, modules, offsets, shapes, switches):
        probe.install()
    calls = _Calls(backend)
    ops = _Ops(calls)
    variable = torch.autograd.Variable
    variable._execution_engine = _Engine(variable._execution_engine, calls)

    def in_thread(run: Function, self: threading.Thread) -> None:
        with calls, _Ops(calls):
            run(self)

    def with_saved_tensor_hooks(push: Function, *callbacks: Function) -> None:
        push(*(calls.resumed()(callback) for callback in callbacks))

    def save(original: Function, obj: Any, *args: Any, **kwargs: Any) -> Any:
        for tensor in tensors_in(obj):
            ordering.host_read(tensor, sites.locate(), backend)
        return original(obj, *args, **kwargs)

    def resize(original: Function, storage: Any, size: int) -> Any:
        old_size, result = storage.nbytes(), original(storage, size)
        ordering.resized(storage, old_size, backend)
        return result

    def trace(original: Function, *args: Any, **kwargs: Any) -> Any:
        with _disable_current_modes():  # The tracer would record the probes' own work.
            return original(*args, **kwargs)

    def stop() -> None:
        # Modes that are still on when the interpreter is torn down can crash it.
        while torch._C._len_torch_function_stack():
            torch._C._pop_torch_function_stack()
        while torch._C._len_torch_dispatch_stack():
            torch._C._pop_torch_dispatch_stack(None)

    hooks.wrap(threading.Thread, "_bootstrap_inner", in_thread)
    hooks.wrap(torch._C._autograd, "_push_saved_tensors_default_hooks", with_saved_tensor_hooks)
    hooks.wrap(torch, "save", save)
    hooks.wrap(torch.UntypedStorage, "resize_", resize)
    hooks.wrap(torch.jit, "trace", trace)
    hooks.wrap(torch.jit, "trace_module", trace)
    thread.forward = -1 if settings.synthesised else 0
    calls.__enter__()
    ops.__enter__()
    atexit.register(stop)
