"""Follows sizes from a launch into its Triton kernel, and judges the kernel's addresses there."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from gpulint.analysis.domains.kernels.offsets import OTHER, Overhang, Product, Term, uniform
from gpulint.analysis.domains.kernels.reader import Access, Reader, Run, width_of
from gpulint.analysis.domains.sizes.terms import Shape, Size, size_of
from gpulint.analysis.domains.sizes.trackers import Sizes
from gpulint.analysis.domains.switches.launches import BoundToGrid, Launches
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.kernel_events import INT32_LIMIT, NarrowOffset, UnguardedAccess
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import (
    Call,
    Constant,
    Fact,
    Function,
    Mapping,
    Opaque,
    Scalar,
    Sequence,
    Tensor,
    Value,
    leaves,
    noted,
)
from gpulint.knowledge import table
from gpulint.source.python import nodes
from gpulint.source.text import Span

_MARGIN = 1 << 20  # that a guard may leave below the limit
Event = NarrowOffset | UnguardedAccess


@dataclass(frozen=True)
class _Grid(Fact):
    value: Value


class KernelLaunches(Launches):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._checked: set[Hashable] = set()  # sizes that the entry has tested or divided, and their divisors
        self._minds_limit = False  # it has compared something with 2^31
        self._seen: dict[tuple[Span, bool], list[Event]] = {}  # by launch, and whether a caller led to it

    def entry_started(self, entry: Entry) -> None:
        self._checked, self._minds_limit = set(), False

    def wants_detail(self) -> bool:
        return True

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator in ("%", "&"):
            self._check(size_of(operands[0]))
            self._checked.add(("by", _key(size_of(operands[1]))))
        result = super().computed(operator, operands, result, span)
        return noted(result, _Grid(operands[1])) if operator == "[]" and result.note(BoundToGrid) else result

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        if isinstance(node, nodes.Comparison):
            sizes = [size_of(leaf) for part in parts for leaf in leaves(part)]
            is_limit = any(abs((one.value or 0) - INT32_LIMIT) <= _MARGIN for one in sizes)
            self._minds_limit |= is_limit or self.vm.uses(node, ".iinfo")
            is_fixed = any(one.value or one.sign in ("pow2", "*") for one in sizes)
            for size in sizes if is_fixed and node.operator in ("==", "!=", "in", "not in") else ():
                self._check(size)
        return result

    def _check(self, size: Size) -> None:
        for leaf in size.walk():
            if leaf.key is not None:
                self._checked |= {leaf.key, _whole(leaf.key)}

    def intercept(self, callee: Value, call: Call) -> Value | None:
        launch, grid = self.launch(callee, call), callee.note(_Grid)
        if launch is None or grid is None:
            return None
        kernel, given = launch.kernel, dict(launch.arguments)
        tuned = {one.name for one in kernel.node.parameters} - given.keys()
        given |= {name: Scalar() for name in sorted(tuned)}
        with self.vm.trial(Sizes):
            given |= self._heuristics(kernel, given, call)
            axes = grid.value
            if not isinstance(axes, Sequence):
                axes = self.vm.call(axes, Call(call.span, [Mapping(dict(given))], node=call.node))
        is_exact = isinstance(axes, Sequence) and axes.items.exact
        run = Run([size_of(one) for one in leaves(axes)] if is_exact else [], given, tuned)
        terms = {one.name: self._term(kernel, one, given[one.name]) for one in kernel.node.parameters}
        Reader(self.vm, run, kernel, terms).read(kernel.node.body)
        name = Span(kernel.scope.path, kernel.node.start, kernel.node.start)
        via = (call.span, *self.vm.via())
        events = self._seen.setdefault((call.span, len(via) > 1), [])
        events += (*self._overflows(run, name, via), *self._overhangs(run, name, via))
        return None

    def finished(self) -> None:
        """Callers know more of the sizes than their launcher does, and may have padded or checked them."""
        for (launch, is_called), events in self._seen.items():
            for event in events if is_called or (launch, True) not in self._seen else ():
                self.vm.facts.add(event)

    def _heuristics(self, kernel: Function, given: dict[str, Value], call: Call) -> dict[str, Value]:
        found: dict[str, Value] = {}
        for node, name in zip(kernel.node.decorators, decorators_of(self.vm, kernel), strict=True):
            if name == "triton.heuristics" and isinstance(node, nodes.Call) and node.arguments:
                with self.vm.inside(Frame(kernel.scope, on_demand=True)):
                    rules = self.vm.evaluate(node.arguments[0].value)
                for key, rule in rules.cells.items() if isinstance(rules, Mapping) else ():
                    found[key] = self.vm.call(rule, Call(call.span, [Mapping(given | found)], node=call.node))
        return found

    def _term(self, kernel: Function, parameter: nodes.Parameter, value: Value) -> Term:
        """An argument of unknown type serves as a pointer or a number, whichever the kernel takes it for."""
        if isinstance(value, Tensor):
            return Term(pointer=parameter.name)
        if isinstance(value, Constant) and not isinstance(value.value, int):
            return OTHER
        term = uniform(size_of(value), parameter.name)
        bits = width_of(self.vm, kernel, parameter.annotation) or term.bits
        is_open = (
            isinstance(value, Opaque) and not value.note(Size) and _is_address(kernel.node, parameter.name)
        )
        return Term(pointer=parameter.name) if is_open else Term(bits, term.size, term.name, term.peak)

    def _overflows(self, run: Run, kernel: Span, via: tuple[Span, ...]) -> Iterator[NarrowOffset]:
        for access in () if self._minds_limit else run.accesses:
            for product in sorted(access.address.products, key=lambda one: one.span):
                if found := _evidence(run, access, product, via[0]):
                    reason, evidence, reaches = found
                    step = product.step.value if product.step else None
                    yield NarrowOffset(
                        product.span, kernel, product.factor.span, reason, evidence, reaches, step, via=via
                    )

    def _overhangs(self, run: Run, kernel: Span, via: tuple[Span, ...]) -> Iterator[UnguardedAccess]:
        for access in () if run.asserts else run.accesses:
            mask, tensor = access.mask, run.arguments.get(access.address.pointer)
            if access.is_conditional or (mask and not mask.is_mask) or tensor is None or _has_room(tensor):
                continue
            for one in sorted(access.address.overhangs, key=lambda one: one.block):
                if (mask and one.block in mask.lanes) or not self._can_overhang(one):
                    continue
                size, at = one.rounding.parts[0].value, one.rounding.span or via[0]
                event = UnguardedAccess(
                    access.span, kernel, access.writes, one.kind, at, size, one.width.value
                )
                is_tuned = one.block in run.tuned and size is None
                # Its author bounds this axis somewhere, or has not thought of bounds at all.
                is_lapse = access.writes and (one.block in run.compared or not run.compared)
                yield replace(event, is_masked=bool(mask), may_divide=is_tuned and not is_lapse, via=via)

    def _can_overhang(self, overhang: Overhang) -> bool:
        size, block = overhang.rounding.parts[0], overhang.width
        if block.value and any(one.value and one.value % block.value == 0 for one in (size, *size.factors())):
            return False
        if size.value is not None and block.value:
            return True
        if overhang.kind == "loop" or any(
            one.equals(block) or one.sign in ("pow2", "cdiv") for one in size.walk()
        ):
            return False  # nothing says that a loop's end is ragged, as a rounded launch does
        if overhang.kind == "grid" and size.value is not None and size.value % 16 == 0:
            return False  # the block is tuned, and may well divide it
        keys = {leaf.key for leaf in size.walk()} | {("by", _key(block))}
        return self._checked.isdisjoint(keys)


def _key(size: Size) -> Hashable:
    return size if size.value is None else size.value


def _whole(key: Hashable) -> Hashable:
    """The key of the number of elements, for that of one axis."""
    return (key[0], None) if isinstance(key, tuple) else key


def _is_address(kernel: nodes.Function, name: str) -> bool:
    """A pointer stands first in a sum, and in no product or comparison."""
    found = False
    for node in nodes.walk(kernel.body):
        if isinstance(node, nodes.Binary | nodes.Comparison):
            sides = nodes.path_of(node.left), nodes.path_of(node.right)
            if name in sides and node.operator not in ("+", "is", "is not"):
                return False
            found |= sides[0] == name
        elif isinstance(node, nodes.Update):
            found |= nodes.path_of(node.target) == name
        elif isinstance(node, nodes.Call) and nodes.path_of(node.callee).endswith(("load", "make_block_ptr")):
            found |= any(nodes.path_of(one.value) == name for one in node.arguments[:1])
    return found


def _has_room(tensor: Value) -> bool:
    """Whether it was padded, or made with a size that is rounded up."""
    shape = tensor.note(Shape)
    if shape is None or shape.sizes is None:
        return shape is not None
    return any(one.sign in ("cdiv", "pow2", "%") for size in shape.sizes for one in size.walk())


def _evidence(
    run: Run, access: Access, product: Product, launch: Span
) -> tuple[str, Span, int | None] | None:
    """Why the product may pass 2^31, where that shows, and how far it goes."""
    shape = run.arguments.get(access.address.pointer, Scalar()).note(Shape)
    count, step = shape.extent if shape else None, product.step or Size()
    if product.peak is not None:
        fits = product.peak < INT32_LIMIT or (count is not None and count <= INT32_LIMIT)
        return None if fits else ("launch", shape.span if shape else launch, product.peak)
    if product.factor.kind == "lane" or (count is not None and count <= INT32_LIMIT):
        return None
    if product.widened_at and not access.address.has_wide_product:
        return "cast", product.widened_at, None
    is_loaded = product.factor.kind == "loaded"
    if not product.is_certain or (step.value or INT32_LIMIT) == 1:
        return None
    if shape and count and (is_loaded or product.factor.kind == "program") and _is_outermost(access, product):
        return "buffer", shape.span, count
    sizes = (one for size in (shape and shape.sizes) or () for one in size.walk())
    if is_loaded and (memory := next((one.span for one in sizes if one.kind == "memory"), None)):
        return "memory", memory, None
    if product.factor.kind == "program":
        if vocabulary := next((one.span for one in step.factors() if one.kind == "vocabulary"), None):
            return "vocabulary", vocabulary, None
        is_block = any(
            one.block in access.address.lanes and one.rounding.parts[1] == step
            for one in access.address.starts
        )
        if (step.value or 0) >= table("kernels")["limits"]["wide_row"] and not is_block:
            return "row", step.span or (shape.span if shape else launch), None
        if step.value is None and not is_block and (label := _picks_a_class(run, access.address.pointer)):
            return "classes", label, None
    return ("loaded", product.factor.span, None) if is_loaded and step.value is None else None


def _is_outermost(access: Access, product: Product) -> bool:
    steps = [one.step.value or 0 for one in access.address.products if one.step]
    return product.step is not None and (product.step.value or 0) >= max(steps)


def _picks_a_class(run: Run, pointer: str) -> Span | None:
    """A cross-entropy: it takes a row's log-sum-exp, and reads the one element that a loaded label names."""
    if not {"exp", "log"} <= run.functions:
        return None
    for one in run.accesses:
        address = one.address
        is_picked = address.is_picked and not address.lanes
        if address.pointer == pointer and is_picked and not one.writes:
            return one.span
    return None
