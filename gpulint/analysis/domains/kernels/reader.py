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
_WIDTHS = {"int64": 64, "uint64": 64, "int32": 32}


class Access(NamedTuple):
    span: Span
    address: Term
    writes: bool
    mask: Term | None
    is_conditional: bool


@dataclass
class Run:
    """One launch, and what the kernel does at it."""

    grid: list[Size]
    arguments: dict[str, Value]
    tuned: set[str]  # the parameters that the launch leaves to a tuner
    compared: set[str] = field(default_factory=set)  # the blocks whose lanes it compares with something
    accesses: list[Access] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)  # those of Triton's that it calls
    asserts: bool = False


def width_of(vm: Machine, function: Function, dtype: nodes.Expression | None) -> int | None:
    name = names.external_name(vm, function.scope, dtype) if dtype else ""
    return _WIDTHS.get(
        name.removeprefix(_LANGUAGE) or str(getattr(dtype, "value", "")).replace("i", "int", 1)
    )


class Reader:
    def __init__(self, vm: Machine, run: Run, function: Function, given: dict[str, Term], depth: int = 0):
        self.vm, self.run, self.function, self.terms, self.depth = vm, run, function, given, depth
        self.is_conditional = False
        self.result: Term | None = None

    def read(self, body: list[nodes.Statement]) -> None:
        for node in body:
            if isinstance(node, nodes.Assign) and node.value:
                term = self.term(node.value)
                for target in node.targets:
                    self._assign(target, term)
            elif isinstance(node, nodes.Update):
                sides = self.term(node.target), self.term(node.value)
                self._assign(node.target, computed(node.operator, *sides, self._span(node)))
            elif isinstance(node, nodes.Evaluate):
                self.term(node.value)
            elif isinstance(node, nodes.Return) and node.value:
                term = self.term(node.value)
                self.result = joined(self.result or term, term)
            elif isinstance(node, nodes.Assert):
                self.run.asserts |= _has_remainder(node)
            elif isinstance(node, nodes.If):
                self._branch(node)
            elif isinstance(node, nodes.For | nodes.While | nodes.With):
                if isinstance(node, nodes.For):
                    self._assign(node.target, self._counter(node.source))
                self.read(node.body)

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
        before, outer, self.is_conditional = dict(self.terms), self.is_conditional, True
        self.read(node.then)
        taken, self.terms = self.terms, before
        self.read(node.otherwise)
        self.terms = {
            name: joined(term, self.terms.get(name, term)) for name, term in (self.terms | taken).items()
        }
        # What follows a branch that has done the last block's work is itself an arm.
        self.is_conditional = outer or (len(node.then) > 1 and isinstance(node.then[-1], nodes.Return))

    def _counter(self, source: nodes.Expression) -> Term:
        if not isinstance(source, nodes.Call):
            return OTHER
        bounds = [self.term(one.value) for one in source.arguments if not one.keyword]
        if not bounds or self._name(source.callee) not in knowledge.names("kernels", "triton", "ranges"):
            return OTHER
        end = bounds[len(bounds) > 1]
        peak = None if end.peak is None else end.peak - 1
        term = Term(bounded(*bounds).bits, peak=peak, index=Index("loop", self._span(source)))
        if len(bounds) == 3 and bounds[0].peak == 0 and end.size and (step := bounds[2].size):
            rounding = applied("cdiv", end.size, step, self._span(source))
            return replace(term, starts=frozenset({Overhang(bounds[2].block, rounding, "loop")}))
        return term

    def term(self, node: nodes.Expression) -> Term:
        if isinstance(node, nodes.Name):
            return self.terms.get(node.name) or self._global(node.name)
        if isinstance(node, nodes.Constant):
            return uniform(Size(int(node.value))) if isinstance(node.value, int) else OTHER
        if isinstance(node, nodes.Binary):
            return computed(node.operator, self.term(node.left), self.term(node.right), self._span(node))
        if isinstance(node, nodes.Logical):
            return replace(
                computed("&", self.term(node.left), self.term(node.right), self._span(node)), size=None
            )
        if isinstance(node, nodes.Comparison):
            sides = self.term(node.left), self.term(node.right)
            self.run.compared |= bounded(*sides).lanes
            return Term(lanes=bounded(*sides).lanes, is_mask=all(one.bits or one.lanes for one in sides))
        if isinstance(node, nodes.Subscript):
            owner = self.term(node.owner)
            return OTHER if owner.items else owner
        if isinstance(node, nodes.Display):
            return Term(items=tuple(map(self.term, node.items)))
        if isinstance(node, nodes.Conditional):
            outer, self.is_conditional = self.is_conditional, True
            term, self.is_conditional = joined(self.term(node.then), self.term(node.otherwise)), outer
            return term
        if isinstance(node, nodes.Unary):
            return Term(lanes=self.term(node.operand).lanes)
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
            return _cast(first, width_of(self.vm, self.function, node.arguments[-1].value), span)
        if name == "program_id":
            return self._program(first.peak or 0, span)
        if name == "arange" and len(given) == 2:
            return _lanes(given[1], span)
        if name in knowledge.names("kernels", "triton", "accesses"):
            return self._access(name, first, given, keywords, span)
        if name == "make_block_ptr":
            return _block_pointer(dict(zip(_BLOCK_POINTER, given, strict=False)) | keywords, span)
        if name == "cdiv" and len(given) == 2 and first.size and given[1].size:
            return computed("cdiv", first, given[1], span)
        self.run.asserts |= name.endswith(("_assert", "assume")) and _has_remainder(node)
        if name in knowledge.names("kernels", "triton", "unchanged"):
            return first
        if name in ("minimum", "min", "maximum", "max", "where") and len(given) > 1:
            return bounded(*given[name == "where" :])
        return OTHER if name else self._helper(node, given, keywords)

    def _program(self, axis: int, span: Span) -> Term:
        count = self.run.grid[axis] if axis < len(self.run.grid) else Size()
        roundings = frozenset(one for one in count.factors() if one.sign == "cdiv")
        peak = None if count.value is None else count.value - 1
        return Term(32, peak=peak, index=Index("program", span), roundings=roundings)

    def _access(
        self, name: str, address: Term, given: list[Term], keywords: dict[str, Term], span: Span
    ) -> Term:
        position = 1 if name == "load" else 2
        mask = keywords.get("mask") or (given[position] if len(given) > position else None)
        self.run.compared |= {"boundary_check"} & keywords.keys()
        mask = OTHER if "boundary_check" in keywords or "**" in keywords else mask
        self.run.accesses.append(Access(span, address, name != "load", mask, self.is_conditional))
        tensor = self.run.arguments.get(address.pointer)
        dtype = tensor.dtype if isinstance(tensor, Tensor) else None
        if dtype and not dtype.startswith("int"):
            return Term(lanes=address.lanes)
        bits = _WIDTHS.get(dtype, 32) if dtype else None
        return Term(bits, index=Index("loaded", span), lanes=address.lanes, is_picked=True)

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
        reader.is_conditional = self.is_conditional
        reader.read(callee.node.body)
        return reader.result or OTHER

    def _name(self, node: nodes.Expression) -> str:
        is_local = nodes.path_of(node).partition(".")[0] in self.terms
        name = "" if is_local else names.external_name(self.vm, self.function.scope, node)
        return name.removeprefix(_LANGUAGE).removeprefix("builtins.")

    def _span(self, node: nodes.Node) -> Span:
        return Span(self.function.scope.path, node.start, node.end)


_BLOCK_POINTER = ("base", "shape", "strides", "offsets", "block_shape")


def _has_remainder(root: nodes.Node) -> bool:
    return any(isinstance(one, nodes.Binary) and one.operator in ("%", "&") for one in nodes.walk(root))


def _cast(term: Term, bits: int | None, span: Span) -> Term:
    late = (one._replace(widened_at=one.widened_at or span) for one in term.products)
    is_late = bits == 64 and term.bits != 64
    return replace(term, bits=bits or 64, products=frozenset(late) if is_late else term.products)


def _lanes(count: Term, span: Span) -> Term:
    size = count.size or Size()
    # A cap on the block leaves it rounded up for every smaller size.
    rounded = [
        one for one in (size, *(size.parts if size.sign in ("min", "max") else ())) if one.sign == "pow2"
    ]
    return Term(
        32,
        peak=None if count.peak is None else count.peak - 1,
        index=Index("lane", span),
        lanes=frozenset({count.block}),
        overhangs=frozenset(Overhang(count.block, one, "block") for one in rounded),
    )


def _block_pointer(given: dict[str, Term], span: Span) -> Term:
    """Its own offsets are widened before they are multiplied."""
    base, offsets, blocks = (given.get(name, OTHER) for name in ("base", "offsets", "block_shape"))
    axes = zip(offsets.items, blocks.items, strict=False)
    sums = (computed("+", offset, _lanes(block, span), span) for offset, block in axes)
    return replace(base, overhangs=frozenset(one for term in sums for one in term.overhangs))
