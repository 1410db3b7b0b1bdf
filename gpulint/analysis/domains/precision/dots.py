"""Triton's `tl.dot` on float32, which uses TF32 unless it is told otherwise."""

from __future__ import annotations

import re

from gpulint.analysis.domains.precision.events import ImpreciseDot
from gpulint.analysis.domains.precision.kernel_types import Dot, dots_in
from gpulint.analysis.domains.switches import relevance
from gpulint.analysis.domains.switches.launches import Launches
from gpulint.analysis.domains.switches.roots import Roots, Start
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.values import Call, External, Function, Tensor, Value
from gpulint.source.python import imports, nodes
from gpulint.source.text import Span

_NARROW = re.compile(
    r"float16|\bhalf\b|float8|[bf][fp]16|fp8|int8|autocast|custom_fwd|assert .*!= torch\.float"
)
_ADMITS_FLOAT32 = re.compile(
    r"(?:dtype\s+(?:not\s+)?in|dtype\s*==|[A-Z_]{3}\s*=)\s*[(\[{]?[\w.,\s]*torch\.float(?:32)?\b"
    r"(?!:\s*(?:raise|return|.*(?:float16|half)))"  # unless that case is turned away or cast
)


_IS_FLOAT32 = re.compile(r"[\w.]+\.dtype == torch\.float(?:32)?")


def _dtype(argument: Value | None) -> str | None:
    """Of a tensor, or the type that a kernel is told to cast to."""
    if isinstance(argument, External) and argument.name.startswith("triton.language."):
        return argument.name.rpartition(".")[2]
    return argument.dtype if isinstance(argument, Tensor) else None


class Dots(relevance.SwitchTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._found: list[tuple[Start, ImpreciseDot]] = []
        self._narrow: set[Span] = set()  # dots that are seen to get other dtypes
        self._launched: set[nodes.Function] = set()
        self._kernels: list[Function] = []

    def _dots(self, kernel: Function) -> list[Dot]:
        key = dots_in, kernel.node
        if key not in self.vm.cache:
            self.vm.cache[key] = dots_in(self.vm, kernel)
        dots: list[Dot] = self.vm.cache[key]
        return dots

    def function_entered(self, function: Function, call: Call) -> None:
        is_kernel = function.node.decorators and "triton.jit" in decorators_of(self.vm, function)
        if is_kernel and self.vm.tracker(Roots).is_entry_call(function):
            self._kernels.append(function)

    def intercept(self, callee: Value, call: Call) -> Value | None:
        launch = self.vm.tracker(Launches).launch(callee, call)
        if launch:
            self._launched.add(launch.kernel.node)
            self._judge_all(launch.kernel, launch.arguments, call.span)
        return None

    def _judge_all(self, kernel: Function, arguments: dict[str, Value], launch: Span | None) -> None:
        dots = self._dots(kernel)
        # A kernel that casts its sums down to its inputs' dtype loses more there than TF32 does.
        is_mixed = any(operand.is_matched for dot in dots for operand in dot.operands)
        for dot in dots:
            if not is_mixed or all(operand.parameters for operand in dot.operands):
                self._judge(dot, arguments, launch)

    def _judge(self, dot: Dot, arguments: dict[str, Value], launch: Span | None) -> None:
        if any(operand.is_other for operand in dot.operands):
            return
        given = [arguments.get(name) for operand in dot.operands for name in sorted(operand.parameters)]
        dtypes = set(map(_dtype, given)) - {None}
        computed = next((one.cast for one in dot.operands if one.cast and not one.parameters), None)
        # Operands have one dtype, so one that keeps its tensor's decides for both.
        follows_input = any(one.parameters and not one.cast for one in dot.operands)
        if computed and not follows_input:
            reason, evidence = "cast", computed
        elif dtypes == {"float32"} and launch:
            reason, evidence = "launch", launch
        elif dtypes or any(not holds and _IS_FLOAT32.fullmatch(text) for text, holds in self.vm.guards):
            self._narrow.add(dot.span)
            return
        elif any(given) and launch:
            reason, evidence = "unchecked", launch
        else:
            return
        via = (launch, *self.vm.via()) if launch else ()
        self._found.append(
            (self.vm.tracker(Roots).start, ImpreciseDot(dot.span, dot.insertion, evidence, reason, via))
        )

    def finished(self) -> None:
        vm = self.vm
        for kernel in self._kernels:
            if kernel.node not in self._launched:
                self._judge_all(kernel, {}, None)
        if not self._found or vm.project.mentioning("TRITON_F32_DEFAULT", ".py", ".sh", ".toml", ".ini"):
            return
        found: dict[Span, ImpreciseDot] = {}
        for start, event in sorted(self._found, key=lambda pair: pair[1].reason == "unchecked"):
            if event.reason != "unchecked" or (vm.tracker(Roots).is_root(start) and self._is_open(event)):
                found.setdefault(event.span, event)
        for event in found.values():
            vm.facts.add(event)

    def _is_open(self, event: ImpreciseDot) -> bool:
        """Whether a launcher with unknown arguments can be taken to get float32."""
        project, launcher = self.vm.project, event.evidence.path
        if _ADMITS_FLOAT32.search(project.text_or_empty(launcher)):
            return True
        users = imports.importers(project, launcher, *self.vm.facts.target.source_roots)
        texts = (project.text_or_empty(file) for file in (launcher, self.vm.facts.path, *users))
        return event.span not in self._narrow and not any(map(_NARROW.search, texts))
