"""Runs a Triton kernel on terms, and lists its loads and stores."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpulint.analysis.domains.kernels.offsets import (
    OTHER,
    Index,
    Overhang,
    Term,
    bounded,
    computed,
    joined,
    uniform,
)
from gpulint.analysis.domains.sizes.terms import Size, applied, size_of
from gpulint.analysis.model import names
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import UNKNOWN, Constant, External, Function, Package, Tensor, Value
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_LANGUAGE = "triton.language."
_DEEPEST = 3
_NONE = Term()  # told by its identity
_WIDTHS = {"int64": 64, "uint64": 64, "int32": 32}


class Access(NamedTuple):
    span: Span
    address: Term
    writes: bool
    mask: Term | None
    arms: frozenset[tuple[int, bool]]  # the branches that it lies in, by where each begins
    is_chosen: bool  # one of them tests a position or a remainder, and so may be its guard
    gates: tuple[Term, ...]  # the tests of the returns before it, and the bounds of the loops around it


@dataclass
class Run:
    """One launch, and what the kernel does at it."""

    kernel: Span
    via: tuple[Span, ...]  # the launch, then the calls that led to it
    grid: list[Size]
    arguments: dict[str, Value]
    tuned: set[str]  # the parameters that the launch leaves to a tuner
    serving: set[Span] = field(default_factory=set)  # the casts that were made for a product after them
    accesses: list[Access] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)  # those of Triton's that it calls
    limits: dict[str, tuple[Size, Size]] = field(default_factory=dict)  # by block: `arange(block) < size`
    lane_steps: set[Size | None] = field(default_factory=set)  # the strides between the lanes of a block
    asserts: bool = False
    is_pruned: bool = False  # a hook of the tuner's may choose the blocks to suit the sizes


def width_of(vm: Machine, function: Function, dtype: nodes.Expression | None) -> int | None:
    name = names.external_name(vm, function.scope, dtype) if dtype else ""
    return _WIDTHS.get(
        name.removeprefix(_LANGUAGE) or str(getattr(dtype, "value", "")).replace("i", "int", 1)
    )


class Reader:
    def __init__(self, vm: Machine, run: Run, function: Function, given: dict[str, Term], depth: int = 0):
        self.vm, self.run, self.function, self.terms, self.depth = vm, run, function, given, depth
        self.arms: frozenset[tuple[int, bool]] = frozenset()
        self.is_chosen = False
        self.gates: tuple[Term, ...] = ()
        self.result: Term | None = None

    def read(self, body: list[nodes.Statement]) -> None:
        for node in body:
            if isinstance(node, nodes.Assign) and node.value:
                term = self.term(node.value)
                for target in node.targets:
                    self._assign(target, term)
            elif isinstance(node, nodes.Update):
                sides = self.term(node.target), self.term(node.value)
                self._assign(node.target, self._computed(node, *sides))
            elif isinstance(node, nodes.Evaluate):
                self.term(node.value)
            elif isinstance(node, nodes.Return) and node.value:
                term = self.term(node.value)
                self.result = joined(self.result or term, term)
            elif isinstance(node, nodes.Assert):
                self.run.asserts |= _fixes_a_size(node)
            elif isinstance(node, nodes.If):
                self._branch(node)
            elif isinstance(node, nodes.For | nodes.While | nodes.With):
                outer = self.gates
                if isinstance(node, nodes.For):
                    self._assign(node.target, counter := self._counter(node.source))
                    self._step(node.body, counter.roundings | {one.rounding for one in counter.starts})
                elif isinstance(node, nodes.While):
                    self.gates += (self.term(node.test),)
                self.read(node.body)
                self.gates = outer

    def _assign(self, target: nodes.Expression, term: Term) -> None:
        if isinstance(target, nodes.Display):
            parts = term.items if len(term.items) == len(target.items) else [OTHER] * len(target.items)
            for item, part in zip(target.items, parts, strict=True):
                self._assign(item, part)
        elif isinstance(target, nodes.Name):
            self.terms[target.name] = term

    def _branch(self, node: nodes.If) -> None:
        test = self.term(node.test)
        if test.size and test.size.value is not None:
            self.read(node.then if test.size.value else node.otherwise)
            return
        before, arms, was_chosen = dict(self.terms), self.arms, self.is_chosen
        self.is_chosen |= bool(test.index or test.axes) or _has_remainder(node.test)
        self.arms = arms | {(node.start, True)}
        self.read(node.then)
        taken, self.terms, self.arms = self.terms, before, arms | {(node.start, False)}
        self.read(node.otherwise)
        self.terms = {
            name: joined(term, self.terms.get(name, term)) for name, term in (self.terms | taken).items()
        }
        self.is_chosen = was_chosen
        if any(isinstance(one, nodes.Return) for one in nodes.walk(node)):
            self.gates += (test,)  # and what follows is the other arm
        else:
            self.arms = arms

    def _computed(self, node: nodes.Binary | nodes.Update, left: Term, right: Term) -> Term:
        term = computed(node.operator, left, right, self._span(node))
        self.run.lane_steps |= {one.step for one in term.products | term.wide if one.lanes}
        if node.operator == "*" and term.bits == 64:
            self.run.serving |= {one.widened_at for one in term.products if one.widened_at}
        return term

    def _step(self, body: list[nodes.Statement], roundings: frozenset[Size]) -> None:
        """Gives each pointer that a loop moves on by a block the lanes of its last pass."""
        for node in body if roundings else ():
            name = (
                nodes.path_of(node.target) if isinstance(node, nodes.Update) and node.operator == "+" else ""
            )
            if isinstance(node, nodes.Update) and (old := self.terms.get(name)) and old.lanes:
                factors = [self.terms.get(nodes.path_of(one), OTHER) for one in _factors(node.value)]
                blocks = [(one.name, one.size) for one in factors if one.size and one.name in old.lanes]
                ends = {
                    Overhang(block, one, "loop")
                    for block, size in blocks
                    for one in roundings
                    if one.parts[1].equals(size)
                }
                self.terms[name] = replace(old, overhangs=old.overhangs | ends)

    def _counter(self, source: nodes.Expression) -> Term:
        if not isinstance(source, nodes.Call):
            return OTHER
        bounds = [self.term(one.value) for one in source.arguments if not one.keyword]
        if not bounds or self._name(source.callee) not in knowledge.names("kernels", "triton", "ranges"):
            return OTHER
        end = bounds[len(bounds) > 1]
        self.gates += tuple(one for one in bounds if one.index)
        peak = None if end.peak is None else end.peak - 1
        term = Term(bounded(*bounds).bits, peak=peak, index=Index("loop", self._span(source)))
        if len(bounds) < 3 and end.size and end.size.sign == "cdiv":
            return replace(term, roundings=frozenset({end.size}))
        if len(bounds) == 3 and bounds[0].peak == 0 and end.size and (step := bounds[2].size):
            rounding = applied("cdiv", end.size, step, self._span(source))
            return replace(term, starts=frozenset({Overhang(bounds[2].block, rounding, "loop")}))
        return term

    def term(self, node: nodes.Expression) -> Term:
        if isinstance(node, nodes.Name):
            return self.terms.get(node.name) or self._global(node.name)
        if isinstance(node, nodes.Constant):
            return (
                uniform(Size(int(node.value)))
                if isinstance(node.value, int)
                else OTHER
                if node.value is not None
                else _NONE
            )
        if isinstance(node, nodes.Binary):
            return self._computed(node, self.term(node.left), self.term(node.right))
        if isinstance(node, nodes.Logical):
            return replace(
                computed("&", self.term(node.left), self.term(node.right), self._span(node)), size=None
            )
        if isinstance(node, nodes.Comparison):
            left, right = self.term(node.left), self.term(node.right)
            if node.operator == "<" and left.count and right.size and right.name:
                self.run.limits[min(left.lanes)] = right.size, replace(left.count, span=self._span(node))
            return _compared(left, right)
        if isinstance(node, nodes.Subscript):
            owner = self.term(node.owner)
            return OTHER if owner.items else owner
        if isinstance(node, nodes.Display):
            return Term(items=tuple(map(self.term, node.items)))
        if isinstance(node, nodes.Conditional):
            outer, self.is_chosen = self.is_chosen, True
            term, self.is_chosen = joined(self.term(node.then), self.term(node.otherwise)), outer
            return term
        if isinstance(node, nodes.Unary):
            operand = self.term(node.operand)
            return Term(lanes=operand.lanes, axes=operand.axes)
        return self._call(node) if isinstance(node, nodes.Call) else OTHER

    def _global(self, name: str) -> Term:
        value = names.lookup(self.vm, self.function.scope, name)
        if isinstance(value, External) and value.name == _LANGUAGE + "constexpr()" and value.made_by:
            value = value.made_by.get(0) or value
        return uniform(size_of(value), name) if isinstance(value, Constant) else OTHER

    def _call(self, node: nodes.Call) -> Term:
        name, span = self._name(node.callee), self._span(node)
        given = [self.term(one.value) for one in node.arguments if not one.keyword]
        keywords = {one.keyword: self.term(one.value) for one in node.arguments if one.keyword}
        first = (*given, *keywords.values(), OTHER)[0]
        self.run.functions.add(name.rpartition(".")[2])
        root = nodes.path_of(node.callee).partition(".")[0].removesuffix("[]")
        if not name and isinstance(node.callee, nodes.Attribute) and (not root or root in self.terms):
            name, first = node.callee.name, self.term(node.callee.owner)
        if name in ("to", "cast") and node.arguments:
            dtype = next((one for one in node.arguments if one.keyword == "dtype"), None)
            dtype = dtype or next(one for one in reversed(node.arguments) if not one.keyword or not given)
            return _cast(first, width_of(self.vm, self.function, dtype.value), span)
        if name == "program_id":
            return self._program(first.peak or 0, span)
        if name == "arange" and len(given) == 2:
            return _lanes(given[1], span, given[1].name in self.run.tuned and given[1].peak is None)
        if name in knowledge.names("kernels", "triton", "accesses"):
            return self._access(name, first, given, keywords, span)
        if name == "make_block_ptr":
            parts = dict(zip(_BLOCK_POINTER, given, strict=False)) | keywords
            self.run.lane_steps |= {one.size for one in parts.get("strides", OTHER).items}
            return _block_pointer(parts, span)
        if name == "cdiv" and len(given) == 2 and first.size and given[1].size:
            return computed("cdiv", first, given[1], span)
        self.run.asserts |= name.endswith(("_assert", "assume")) and _fixes_a_size(node)
        if name in knowledge.names("kernels", "triton", "unchanged"):
            return first
        if name in ("minimum", "min", "maximum", "max", "where") and len(given) > 1:
            clamped = bounded(*given[name == "where" :])
            return replace(clamped, axes=bounded(*given).axes, roundings=frozenset())
        return OTHER if name else self._helper(node, given, keywords)

    def _program(self, axis: int, span: Span) -> Term:
        count = self.run.grid[axis] if axis < len(self.run.grid) else Size()
        roundings = frozenset(one for one in count.factors() if one.sign == "cdiv")
        peak = None if count.value is None else count.value - 1
        return Term(32, peak=peak, index=Index("program", span), axes=frozenset({axis}), roundings=roundings)

    def _access(
        self, name: str, address: Term, given: list[Term], keywords: dict[str, Term], span: Span
    ) -> Term:
        position = 1 if name == "load" else 2
        mask = keywords.get("mask") or (given[position] if len(given) > position else None)
        mask = None if mask is _NONE else mask
        if checked := keywords.get("boundary_check"):
            mask = _boundary(address, checked)
        mask = OTHER if "**" in keywords else mask
        access = Access(span, address, name != "load", mask, self.arms, self.is_chosen, self.gates)
        self.run.accesses.append(access)
        tensor = self.run.arguments.get(address.pointer)
        dtype = tensor.dtype if isinstance(tensor, Tensor) else None
        loaded = Term(lanes=address.lanes, axes=address.axes)
        if dtype and not dtype.startswith("int"):
            return loaded
        bits = _WIDTHS.get(dtype, 32) if dtype else None
        return replace(loaded, bits=bits, index=Index("loaded", span), is_picked=True)

    def _helper(self, node: nodes.Call, given: list[Term], keywords: dict[str, Term]) -> Term:
        root, *members = nodes.path_of(node.callee).split(".")
        callee = names.lookup(self.vm, self.function.scope, root)
        for member in members:
            callee = names.package_member(self.vm, callee, member) if isinstance(callee, Package) else UNKNOWN
        if not isinstance(callee, Function) or self.depth >= _DEEPEST:
            return OTHER
        parameters = [one.name for one in callee.node.parameters]
        bound = dict.fromkeys(parameters, OTHER) | dict(zip(parameters, given, strict=False)) | keywords
        reader = Reader(self.vm, self.run, callee, bound, self.depth + 1)
        reader.arms, reader.is_chosen, reader.gates = self.arms, self.is_chosen, self.gates
        reader.read(callee.node.body)
        return reader.result or OTHER

    def _name(self, node: nodes.Expression) -> str:
        is_local = nodes.path_of(node).partition(".")[0] in self.terms
        name = "" if is_local else names.external_name(self.vm, self.function.scope, node)
        return name.removeprefix(_LANGUAGE).removeprefix("builtins.")

    def _span(self, node: nodes.Node) -> Span:
        return Span(self.function.scope.path, node.start, node.end)


_BLOCK_POINTER = ("base", "shape", "strides", "offsets", "block_shape")


def _factors(node: nodes.Expression) -> list[nodes.Expression]:
    if isinstance(node, nodes.Binary) and node.operator == "*":
        return _factors(node.left) + _factors(node.right)
    return [node]


def _has_remainder(root: nodes.Node) -> bool:
    return any(isinstance(one, nodes.Binary) and one.operator in ("%", "&") for one in nodes.walk(root))


def _fixes_a_size(assertion: nodes.Node) -> bool:
    """It says that a size divides, or that two parameters are equal."""
    equal = (
        one for one in nodes.walk(assertion) if isinstance(one, nodes.Comparison) and one.operator == "=="
    )
    return _has_remainder(assertion) or any(
        isinstance(one.left, nodes.Name) and isinstance(one.right, nodes.Name) for one in equal
    )


def _cast(term: Term, bits: int | None, span: Span) -> Term:
    late = (one._replace(widened_at=one.widened_at or span) for one in term.products)
    is_late = bits == 64 and term.bits != 64
    products = frozenset(late) if is_late else term.products
    return replace(term, bits=bits or 64, products=products, is_widened=bits == 64)


def _compared(left: Term, right: Term) -> Term:
    both = bounded(left, right)
    is_mask = all(one.bits or one.lanes for one in (left, right))
    return Term(index=both.index, lanes=both.lanes, axes=both.axes, is_mask=is_mask)


def _boundary(pointer: Term, checked: Term) -> Term:
    """The mask that a block pointer's `boundary_check` amounts to."""
    axes = [one.peak for one in checked.items or (checked,)]
    sides = [side for axis, side in enumerate(pointer.sides) if axis in axes]
    return replace(bounded(*sides), is_mask=True) if len(sides) == len(axes) else OTHER


def _lanes(count: Term, span: Span, is_tuned: bool = False) -> Term:
    size = count.size or Size()
    # A cap on the block leaves it rounded up for every smaller size.
    rounded = [
        one for one in (size, *(size.parts if size.sign in ("min", "max") else ())) if one.sign == "pow2"
    ]
    return Term(
        32,
        peak=0 if is_tuned else None if count.peak is None else count.peak - 1,
        index=Index("lane", span),
        lanes=frozenset({count.block}),
        plain=frozenset({count.block}),
        count=count.size,
        overhangs=frozenset(Overhang(count.block, one, "block") for one in rounded),
    )


def _block_pointer(given: dict[str, Term], span: Span) -> Term:
    """Its own offsets are widened before they are multiplied."""
    base, offsets, blocks = (given.get(name, OTHER) for name in ("base", "offsets", "block_shape"))
    axes = zip(offsets.items, blocks.items, strict=False)
    sides = tuple(computed("+", offset, _lanes(block, span), span) for offset, block in axes)
    overhangs = frozenset(one for side in sides for one in side.overhangs)
    lanes = bounded(*sides).lanes
    return replace(base, lanes=lanes, plain=lanes, overhangs=overhangs, sides=sides)
