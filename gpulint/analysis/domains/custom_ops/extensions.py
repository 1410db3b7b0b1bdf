"""Calls of compiled code: `torch.ops`, loaded and built extensions, and `ctypes` libraries."""

from __future__ import annotations

import sys
from dataclasses import replace

from gpulint.analysis.domains.custom_ops.launching import Launching, Ordering
from gpulint.analysis.domains.ordering.events import CustomOp
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.ordering.streams import Stream, dotted_name, queue_of
from gpulint.analysis.domains.ordering.timeline import MAIN, OP_STREAM, Queue
from gpulint.analysis.domains.ordering.untyped import as_unknown
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import names
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    UNKNOWN,
    Call,
    External,
    Fact,
    Function,
    Opaque,
    Tensor,
    Value,
    is_none,
    literal,
    noted,
)
from gpulint.analysis.native.stream_use import Stream as NativeStream
from gpulint.analysis.native.stream_use import StreamUse
from gpulint.knowledge import torch as knowledge
from gpulint.source.project import Project
from gpulint.source.python import nodes
from gpulint.source.python.imports import ALWAYS_FOREIGN
from gpulint.source.python.modules import lowered
from gpulint.target import covers

_REGISTERS = ".custom_op .triton_op .impl"


@frozen
class _Loaded(Fact):
    """On a compiled module."""

    by: Call


class Extensions(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._private: dict[str, Queue] = {}
        target = vm.facts.target
        self._configured: dict[NativeStream, tuple[str, ...]] = {
            "current": target.current_stream_ops,
            "default": target.default_stream_ops,
            "private": target.own_stream_ops,
        }

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if isinstance(callee, Function) and any(self._configured.values()):
            name = dotted_name(self.vm, callee)
            if call.node and (use := self._configured_use(name)):
                self.vm.notify("escaped", replace(call, name=name))
                return self._launch(name, use, call, UNKNOWN)
        elif isinstance(callee, External) and callee.name.startswith("torch.ops."):
            written = None if self._configured_use(callee.name) else self._written_in_python(callee.name)
            return self.vm.call(written, call) if written else None
        return None

    def called(self, call: Call, result: Value) -> Value:
        name = call.name.removesuffix(".default")
        if name == "torch.cuda._compile_kernel()":
            return self._launch_compiled(call, result)
        if f"{name}()" in knowledge.names("custom_ops", "extensions", "loaders"):
            return noted(result, _Loaded(call))
        if isinstance(call.receiver, Opaque) and (loaded := call.receiver.note(_Loaded)):
            # A module that is loaded on first use has been joined with whatever held its place.
            result, name = External(name), f"{loaded.by.name}(){name}"
        if not isinstance(result, External) or name.startswith(("builtins.", "numpy.array", "torch.cuda.")):
            return result
        if use := self._configured_use(name):
            return self._launch(name, use, call, result)
        namespace, function = _operator(name)
        loader = _loader_of(call.receiver)
        is_custom = namespace not in knowledge.names("custom_ops", "extensions", "current_namespaces")
        is_declared = (function and is_custom) or loader or self._is_built(name)
        if not is_declared and not self._may_be_built(name):
            return result
        if not any(isinstance(one, Tensor | Opaque) or one.notes for one in call.leaves()):
            return result
        inline = loader.span if loader and loader.name.endswith("load_inline") else None
        function = function or name.rpartition(".")[2]
        from gpulint.analysis.native.bindings import stream_of  # slow to import, and seldom needed

        use = stream_of(self.vm.project, function, namespace=namespace, inline=inline)
        if use and use.stream == "unknown" and not use.launch:
            return result  # its source shows no GPU work
        return self._launch(function if loader else name, use, call, result) if use or is_declared else result

    def _launch_compiled(self, call: Call, result: Value) -> Value:
        stream = call.get(4, "stream")
        is_current = is_none(stream) and not call.open_keywords
        op = CustomOp("_compile_kernel", "current" if is_current else "given")
        queue = self.timeline.current.queue if is_current else queue_of(stream)
        self.vm.tracker(Launching).call(
            op, queue, call.span, [call.get(2, "args") or UNKNOWN], None, Ordering()
        )
        return result

    def _may_be_built(self, name: str) -> bool:
        """A module from nowhere may be built by other means than `setup.py`. It matters on a side stream."""
        module = name.rpartition(".")[0]
        is_known = module in sys.stdlib_module_names or module in ("torch", "numpy", "cupy", "einops")
        return module.isidentifier() and not is_known and self.timeline.current.switch is not None

    def _configured_use(self, name: str) -> StreamUse | None:
        uses = (StreamUse(stream) for stream, ops in self._configured.items() if ops and covers(ops, name))
        return next(uses, None)

    def _is_built(self, name: str) -> bool:
        """Whether a name lies in a module that `setup.py` builds, or in a package's module without source."""
        module = name.rpartition(".")[0]
        if not module or "(" in name or module.partition(".")[0] in ALWAYS_FOREIGN:
            return False
        declared = self.vm.index.built_extensions()
        if any(module == one or module.endswith(f".{one}") for one in declared):
            return True
        package = names.resolver(self.vm, self.vm.facts.path).top_level(module.partition(".")[0])
        return "." in module and package is not None and bool(package.file)

    def _written_in_python(self, operator: str) -> Function | None:
        namespace, function = _operator(operator)
        if not function or namespace in knowledge.names("custom_ops", "extensions", "current_namespaces"):
            return None
        vm = self.vm
        for spelt in f"{namespace}::{function}", function:
            for path in sorted({user.path for user in vm.index.users_anywhere(f'"{spelt}')}):
                registered = vm.project.derived(_operators, path) if vm.index.users(path, _REGISTERS) else {}
                scope = names.module_scope(vm, path) if spelt in registered else None
                if scope and isinstance(found := names.member(vm, scope, registered[spelt]), Function):
                    return found
        return None

    def _launch(self, name: str, use: StreamUse | None, call: Call, result: Value) -> Value:
        stream, queue = self._queue_of_op(name, use, call)
        gives_status = call.name.startswith(("ctypes.", "numpy.ctypeslib."))
        result = result if gives_status else as_unknown(result, call)
        order = Ordering(use.waits_before, use.ordered_after, use.synchronises) if use else Ordering()
        op = CustomOp(name, stream, launch=use.launch if use else None)
        if use and use.stream != "unknown":  # it does GPU work, so its first argument is a tensor
            self.memory.tensors.update(
                one.storage for one in self.memory.buffers(call.arguments[:1], call.span)
            )
        self.vm.tracker(Launching).call(
            op, queue, call.span, call.values(), None if gives_status else result, order
        )
        return result

    def _queue_of_op(self, name: str, use: StreamUse | None, call: Call) -> tuple[str, Queue]:
        stream = use.stream if use else "unknown"
        given = next((value for value in call.values() if value.note(Stream)), None)
        if use and stream == "argument":
            given = call.get(use.argument)
            if given and _is_null(given):
                return "default", MAIN
            return "given", queue_of(given)
        if stream == "unknown":
            return ("given", queue_of(given)) if given else ("unknown", OP_STREAM)
        if stream == "private":
            return stream, self._private.setdefault(name, Queue(call.span))
        return stream, MAIN if stream == "default" else self.timeline.current.queue


def _operator(name: str) -> tuple[str, str]:
    """The namespace and the name of one of `torch.ops`."""
    parts = name.split(".")
    return (parts[2], parts[3]) if name.startswith("torch.ops.") and len(parts) > 3 else ("", "")


def _is_null(handle: Value | None) -> bool:
    if isinstance(handle, External) and handle.made_by and handle.name.startswith("ctypes.c_"):
        return _is_null(handle.made_by.get(0))
    return is_none(handle) or literal(handle) == 0


def _loader_of(module: Value | None) -> Call | None:
    loaded = module.note(_Loaded) if module else None
    return loaded.by if loaded else None


def _operators(project: Project, path: str) -> dict[object, str]:
    """The function behind each operator that a file registers with `torch.library`."""
    found: dict[object, str] = {}
    for node in nodes.walk(project.derived(lowered, path).body):
        for call in node.decorators if isinstance(node, nodes.Function) else [node]:
            if isinstance(call, nodes.Call) and f".{nodes.last_name(call.callee)}" in _REGISTERS.split():
                given = [argument.value for argument in call.arguments if not argument.keyword]
                operator = next((one.value for one in given if isinstance(one, nodes.Constant)), None)
                functions = [node] if isinstance(node, nodes.Function) else given[1:2]
                found.update(
                    (operator, one.name) for one in functions if isinstance(one, nodes.Function | nodes.Name)
                )
    return found
