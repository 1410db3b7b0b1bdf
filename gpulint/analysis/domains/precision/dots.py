"""Triton's `tl.dot` on float32, which uses TF32 unless it is told otherwise."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.domains.launches.trackers import triton_launch
from gpulint.analysis.domains.precision.comparisons import Comparisons
from gpulint.analysis.domains.precision.events import ImpreciseDot
from gpulint.analysis.domains.precision.kernel_types import Dot, dots_in
from gpulint.analysis.domains.switches.roots import Roots, Start, is_test
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, External, Fact, Function, Tensor, Value
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered
from gpulint.source.text import Span

_NARROW = '.float16 .bfloat16 .half .float8* .int8 .autocast .custom_fwd "fp16 "bf16 "fp8 "float16 "bfloat16'


def _rules_out_float32(test: nodes.Expression, holds: bool) -> bool:
    match test:
        case nodes.Comparison(
            left=nodes.Attribute(name="dtype"), right=nodes.Attribute(name="float32" | "float")
        ):
            return (test.operator in ("==", "is")) != holds
    return False


def _lists_float32(module: nodes.Module) -> bool:
    """Among the dtypes that a launcher takes."""
    lists = (one.items for one in nodes.walk(module) if isinstance(one, nodes.Display))
    return any(
        all(isinstance(one, nodes.Attribute) for one in items)
        and any(getattr(one, "name", "") == "float32" for one in items)
        for items in lists
    )


def _dtype(argument: Value | None) -> str | None:
    """Of a tensor, or the type that a kernel is told to cast to."""
    if isinstance(argument, External) and argument.name.startswith("triton.language."):
        return argument.name.rpartition(".")[2]
    return argument.dtype if isinstance(argument, Tensor) else None


class _NotFloat32(Fact):
    """The present path has asserted that a tensor has another dtype."""


class Dots(Tracker):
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

    def asserted(self, test: nodes.Expression, span: Span) -> None:
        if _rules_out_float32(test, True):
            self.remember(_NotFloat32, _NotFloat32())

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if launch := triton_launch(callee):
            self._launched.add(launch.kernel.node)
            self._judge_all(launch.kernel, launch.arguments(call), call.span)
        return None

    def _judge_all(self, kernel: Function, arguments: dict[str, Value], launch: Span | None) -> None:
        dots = self._dots(kernel)
        # A kernel that casts its sums down to its inputs' dtype loses more there than TF32 does.
        is_mixed = any(operand.is_matched for dot in dots for operand in dot.operands)
        for dot in dots:
            if not is_mixed or all(operand.parameters for operand in dot.operands):
                self._judge(dot, arguments, launch, is_mixed)

    def _judge(self, dot: Dot, arguments: dict[str, Value], launch: Span | None, is_mixed: bool) -> None:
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
        elif dtypes or self.cells or any(_rules_out_float32(*one) for one in self.vm.tests_passed()):
            self._narrow.add(dot.span)
            return
        elif any(given) and launch:
            reason, evidence = "unchecked", launch
        else:
            return
        via = (launch, *self.vm.via()) if launch else ()
        event = ImpreciseDot(
            dot.span, dot.insertion, evidence, reason, via, is_mixed and reason == "unchecked"
        )
        self._found.append((self.vm.tracker(Roots).start, event))

    def finished(self) -> None:
        vm = self.vm
        for kernel in self._kernels:
            if kernel.node not in self._launched:
                self._judge_all(kernel, {}, None)
        if not self._found or self._has_another_default():
            return
        found: dict[Span, ImpreciseDot] = {}
        for start, event in sorted(self._found, key=lambda pair: pair[1].reason == "unchecked"):
            # A test tries every dtype that a kernel takes; only a tight check asks for float32's digits.
            if is_test(start) and start not in vm.tracker(Comparisons).tight_in:
                event = replace(event, is_only_possible=True)
            is_new = event.span not in found or found[event.span].is_only_possible > event.is_only_possible
            if is_new and (
                event.reason != "unchecked" or (vm.tracker(Roots).is_root(start) and self._is_open(event))
            ):
                found[event.span] = event
        for event in found.values():
            vm.facts.add(event)

    def _has_another_default(self) -> bool:
        name, vm = "TRITON_F32_DEFAULT", self.vm
        return bool(
            vm.index.users_anywhere(f'"{name}') or vm.project.mentioning(name, ".sh", ".toml", ".ini")
        )

    def _is_open(self, event: ImpreciseDot) -> bool:
        """Whether a launcher with unknown arguments can be taken to get float32."""
        index, launcher = self.vm.index, event.evidence.path
        if self.vm.memo(_lists_float32, self.vm.project.derived(lowered, launcher)):
            return True
        files = (launcher, self.vm.facts.path, *index.importers(launcher))
        return event.span not in self._narrow and not any(index.users(file, _NARROW) for file in files)
