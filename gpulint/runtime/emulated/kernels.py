"""The program's own kernels: Triton's are interpreted, Python's are called, and compiled ones cannot run."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

import torch

from .. import graphs, hooks, journal, timeline
from ..hooks import Function
from ..ops import Step
from ..probes import devices, kernel_bounds
from ..state import HOST, block_of, tensors_in, unwatched
from . import capture, driver, placement, streams
from .api import answering

_ANY_DEVICE = "CompositeExplicitAutograd"
_python_kernels: dict[tuple[str, str], Function] = {}  # by the op's full name and the dispatch key
_reachable: list[tuple[int, int]] = []  # the addresses of the running Triton kernel's arguments


def _register(
    original: Function, library: Any, op_name: Any, fn: Function, dispatch_key: str = "", **options: Any
) -> Any:
    name = op_name if isinstance(op_name, str) else op_name.name()
    if not options.get("with_keyset") and not str(getattr(fn, "__name__", "")).startswith("fallthrough"):
        full_name = name if "::" in name else f"{library.ns}::{name}"
        _python_kernels[full_name, dispatch_key or library.dispatch_key] = fn
    return original(library, op_name, fn, dispatch_key, **options)


def for_gpu(step: Step) -> Function | None:
    """The kernel that a GPU would run for a custom op, if it is written in Python."""
    name = step.func.name()
    if not torch._C._dispatch_has_kernel(name) or step.op.namespace in ("c10d", "quantized"):
        return None
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    if not has_kernel("CUDA"):
        return _python_kernels.get((name, _ANY_DEVICE)) if has_kernel(_ANY_DEVICE) else None
    if (name, "CUDA") not in _python_kernels and journal.settings.tests:
        # Its CPU kernel may run, but would prove nothing of the one under test.
        journal.write("unsupported", reason=f"the emulator cannot run the compiled CUDA kernel of `{name}`")
    return _python_kernels.get((name, "CUDA"))


def _launch(run: Function, kernel: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if kwargs.get("warmup"):
        return run(kernel, *args, **kwargs)
    gpu = streams.current_device()
    tensors = [getattr(each, "base", each) for each in (*args, *kwargs.values())]  # A descriptor has a base.
    tensors = list(tensors_in(tensors))
    _check_arguments(tensors, gpu, f"`{kernel.fn.__name__}`")
    for tensor in tensors:
        block_of(tensor).twin = None  # It may write any of them.
    stream = streams.current_number(gpu)
    if stream in streams.capturing:
        with unwatched():
            args, kwargs = capture.pinned_down((args, kwargs))
        graphs.may_write(map(block_of, tensors))
        return capture.add(functools.partial(_interpret, run, kernel, args, kwargs, tensors))
    timeline.launch(stream, kernel=True)
    return _interpret(run, kernel, args, kwargs, tensors)


def _check_arguments(tensors: list[Any], gpu: int, title: str) -> None:
    __tracebackhide__ = True
    problem = "Pointer argument cannot be accessed from Triton (cpu tensor?)"
    blocks = [block_of(tensor) for tensor in tensors]
    on_host = [
        t for t, block in zip(tensors, blocks, strict=True) if block.device == HOST and not block.pinned
    ]
    if on_host:
        devices.mixed(on_host, title, problem)
        placement.fail(ValueError(problem))
    if any(0 <= block.device != gpu for block in blocks):
        placement.fail(ValueError(f"{problem}: the kernel is launched on the current GPU, cuda:{gpu}"))
    if any(tensor.dtype == torch.bfloat16 for tensor in tensors):
        driver.refusing("Triton kernels on bfloat16, which the interpreter computes wrongly")()


def _interpret(run: Function, kernel: Any, args: Any, kwargs: dict[str, Any], tensors: list[Any]) -> Any:
    __tracebackhide__ = True
    with unwatched():
        storages = [tensor.untyped_storage() for tensor in tensors]
        _reachable[:] = [(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages]
        try:
            return run(kernel, *args, **kwargs)
        except Exception as error:
            reason = f"Triton's interpreter failed on `{kernel.fn.__name__}`: {str(error)[:200]}"
            journal.write("inexact", reason=reason)
            raise


def _access(mask_at: int, original: Function, builder: Any, pointers: Any, *args: Any, **kwargs: Any) -> Any:
    """The interpreter follows raw addresses, and a stray one would corrupt this process."""
    stray = args[mask_at].data.astype(bool)
    for start, end in _reachable:
        stray = stray & ((pointers.data < start) | (pointers.data >= end))
    kernel_bounds.check(pointers.data, stray, [end for _, end in _reachable], writes=mask_at == 1)
    if stray.any():
        driver.refusing("a Triton kernel that touches memory outside its arguments")()
    return original(builder, pointers, *args, **kwargs)


def _watch_interpreter(interpreter: Any) -> None:
    kernel_bounds.install(interpreter)
    hooks.wrap(interpreter.InterpretedFunction, "run", _launch)
    hooks.wrap(interpreter.InterpreterBuilder, "create_masked_load", functools.partial(_access, 0))
    hooks.wrap(interpreter.InterpreterBuilder, "create_masked_store", functools.partial(_access, 1))


class _TritonDriver:
    def get_current_device(self) -> int:
        return streams.current.device

    def get_active_torch_device(self) -> Any:
        return streams.as_device(streams.current.device)

    def get_current_target(self) -> Any:
        return sys.modules["triton.backends.compiler"].GPUTarget("cuda", 80, 32)

    def get_benchmarker(self) -> Function:
        return driver.refusing("Triton's benchmarks")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return driver.refusing(f"`{name}` of Triton's driver")()


def install() -> None:
    hooks.wrap(torch.library.Library, "impl", _register)
    os.environ.setdefault("TRITON_INTERPRET", "1")
    replacements = {
        "triton.runtime.jit": ("JITFunction", "run", driver.refusing("compiled Triton kernels")),
        # Every configuration ties, so the first is used.
        "triton.runtime.autotuner": ("Autotuner", "_bench", answering([0.0, 0.0, 0.0])),
    }
    for module, replacement in replacements.items():
        hooks.after_import(module, functools.partial(_replace, *replacement))
    hooks.after_import(
        "triton.runtime.driver", lambda module: setattr(module, "_create_driver", _TritonDriver)
    )
    hooks.after_import("triton.runtime.interpreter", _watch_interpreter)


def _replace(owner: str, name: str, value: Function, module: Any) -> None:
    setattr(getattr(module, owner), name, value)
