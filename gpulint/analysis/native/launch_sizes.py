"""What the code before a launch shows about its sizes.

The statements before the launch are run on terms. Sizes are taken to be neither negative nor so large that
they overflow, so any count fits the first dimension of a grid.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from gpulint.analysis.model.kernel_events import Argument
from gpulint.analysis.native.names import in_library, listed
from gpulint.analysis.native.symbols import Symbols
from gpulint.analysis.native.values import Point
from gpulint.source.native.nodes import Node, last_name
from gpulint.source.native.unit import Function, Unit

_MAX_THREADS = 512  # a larger block often asks for more registers than a GPU has
_MAX_SHARED_BYTES = 32 * 1024  # leaves room for the kernel's static shared memory
_MAX_GRID_HEIGHT = 65_535
_BLOCK_LIMIT, _SHARED_LIMIT = 1024, 48 * 1024
# How large data is taken to get: in one dimension, and in all.
_LONG_DIMENSION, _MANY_ELEMENTS = 2**17, 2**31
_MAX_DEPTH = 4  # of helpers and constants
_MAX_TERMS = 2_000
_AXES = ("x", "y", "z")
_INTEGER = re.compile(r"\b(?:u?int(?:\d+_t)?|long|unsigned|size_t)$")
_WHOLE = re.compile(r"(\d{1,18})\.0*f?")
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    ">": operator.gt,
    "!=": operator.ne,
    "min": min,
    "max": max,
}
_EXITS = ("return", "throw", "continue", "break")


class Sizes(NamedTuple):
    fit: bool = False  # nothing can be too large
    excess: str = ""  # what is too large, or grows so with the data


class LaunchTerms(NamedTuple):
    """The numbers that are known at a launch."""

    grid: dict[str, int | None]
    block: dict[str, int | None]
    arguments: list[Argument]
    rounded_axes: frozenset[str]  # along which the blocks cover a size that is not known, and may pass it
    width_axes: frozenset[str]  # those of them whose size is an inner one of a tensor
    minds_limit: bool  # its function asks whether 32 bits are enough


class _Term:
    """Equal expressions share one term. `most` is an upper bound."""

    def __init__(self, sign: str = "", parts: Sequence[_Term] = (), most: float = math.inf) -> None:
        self.sign, self.parts, self.most = sign, parts, most
        self.tensor = Argument()  # that it is, or whose memory or method it is


def path_to(root: Node, target: Node) -> list[Node]:
    """The nodes from `root` down to `target`; empty if it is not there."""
    parents = {child: node for node in root.flattened() for child in node.children}
    path = [target]
    while path[-1] in parents:
        path.append(parents[path[-1]])
    return path[::-1] if path[-1] is root else []


def _run_up_to(
    symbols: Symbols, function: Function, place: Node, given: Sequence[Argument] = ()
) -> _Run | None:
    path = path_to(function.body, place)
    if not path:
        return None
    run = _Run(symbols, function.unit, {each.text: _given(each) for each in function.parameters})
    for parameter, argument in zip(function.parameters, given, strict=False):
        if argument.number is None:
            run.variables[parameter.text].tensor = argument
        else:
            run.variables[parameter.text] = run.number(argument.number)
    for node, towards in pairwise(path):
        run.descend(node, towards)
    return run


def call_arguments(
    symbols: Symbols, function: Function, call: Node, given: Sequence[Argument]
) -> list[Argument]:
    run = _run_up_to(symbols, function, call, given)
    return [_argument(run.term(each)) for each in call.children[1:]] if run else []


def _is_launch(node: Node) -> bool:
    return node.kind == "launch" and len(node.children[1].children) >= 2


def _argument(term: _Term) -> Argument:
    return term.tensor._replace(number=_exact(term))


def launch_terms(
    symbols: Symbols, function: Function, launch: Node, given: Sequence[Argument]
) -> LaunchTerms:
    minds_limit = not function.words.isdisjoint(listed("integers", "guards"))
    run = _run_up_to(symbols, function, launch, given) if _is_launch(launch) else None
    if run is None:
        return LaunchTerms({}, {}, [], frozenset(), frozenset(), minds_limit)
    grid, block = (run.axes(run.term(each)) for each in launch.children[1].children[:2])
    covered = {axis: run.covered(*pair) for axis, *pair in zip(_AXES, grid, block, strict=True)}
    rounded = frozenset(axis for axis, size in covered.items() if size)
    widths = frozenset(axis for axis, size in covered.items() if size and _is_width(size))
    numbers = (
        {axis: _exact(each) for axis, each in zip(_AXES, terms, strict=True)} for terms in (grid, block)
    )
    arguments = [_argument(run.term(each)) for each in launch.children[2:]]
    return LaunchTerms(next(numbers), next(numbers), arguments, rounded, widths, minds_limit)


def _measured(tensor: Argument, given: Sequence[Node]) -> int | None:
    """What `size(axis)` or, with nothing given, `numel()` gives."""
    sizes = tensor.sizes or ()
    if not given:
        return math.prod(sizes) if sizes else None
    text = "".join(one.text for one in given[0].walk())
    return {str(axis): sizes[axis] for axis in range(-len(sizes), len(sizes))}.get(text)


def _is_one_more(term: _Term) -> bool:
    """1, or a test of a remainder."""
    return _exact(term) == 1 or (term.sign in (">", "!=") and term.parts[0].sign == "%")


def _is_width(size: _Term) -> bool:
    """Any `x.size(axis)` but the first."""
    return size.sign == "count" and len(size.parts) == 2 and size.parts[1].most != 0


def _exact(term: _Term) -> int | None:
    return int(term.most) if term.sign == "number" else None


def _run_from_entry(symbols: Symbols, launch: Point, calls: Sequence[Point]) -> _Run:
    function, run = launch.function, _Run(symbols, launch.function.unit, {})
    # A lambda belongs to the function that holds it, whatever calls it.
    stops = {point.function: point.node for point in (*calls, launch)}
    callee, arguments = "", list[_Term]()
    for inside, stop in stops.items():
        given = arguments if callee == inside.name else map(_given, inside.parameters)
        run.unit, run.steps = inside.unit, 0
        run.variables = {each.text: term for each, term in zip(inside.parameters, given, strict=False)}
        for node, towards in pairwise(path_to(inside.body, stop)):
            run.descend(node, towards)
        if inside is function:
            break
        callee = last_name(stop.children[0].text) if stop.kind == "call" else ""
        arguments = [run.term(each) for each in stop.children[1:]]
    return run


def launch_sizes(symbols: Symbols, launch: Point, calls: Sequence[Point]) -> Sizes:
    run = _run_from_entry(symbols, launch, calls) if _is_launch(launch.node) else None
    if run is None:
        return Sizes()
    grid, block, *rest = map(run.term, launch.node.children[1].children[:3])
    blocks, threads = run.axes(grid), run.axes(block)
    fit = (
        all(axis.most <= _MAX_GRID_HEIGHT for axis in blocks[1:])
        and math.prod(axis.most for axis in threads) <= _MAX_THREADS
        and threads[2].most <= 64
        and all(shared.most <= _MAX_SHARED_BYTES for shared in rest)
    )
    # Where a block takes thousands of elements along x, that is the long dimension, and the others are short.
    is_long = blocks[0].sign == "/" and (_exact(blocks[0].parts[1]) or 0) > _BLOCK_LIMIT
    is_tall = [
        run.reach(axis) > _MAX_GRID_HEIGHT and not (is_long and axis.sign == "count") for axis in blocks[1:]
    ]
    excesses = {
        "its grid's y size can pass 65,535": is_tall[0],
        "its grid's z size can pass 65,535": is_tall[1],
        "its block can pass 1,024 threads": math.prod(run.reach(one) or 1 for one in threads) > _BLOCK_LIMIT,
        "its shared memory can pass 48 KiB": any(run.reach(shared) > _SHARED_LIMIT for shared in rest),
    }
    return Sizes(fit, next(filter(excesses.get, excesses), ""))


class _Run:
    def __init__(self, symbols: Symbols, unit: Unit, variables: dict[str, _Term]) -> None:
        self.symbols, self.unit, self.variables = symbols, unit, variables
        self.terms: dict[Hashable, _Term] = {}
        self.limited: set[_Term] = set()  # a test keeps them from growing
        self.reach = cache(self._reach)
        self.depth = self.steps = 0

    def descend(self, node: Node, towards: Node) -> None:
        """Runs what comes before one of a node's children."""
        if node.kind in ("block", "sequence", "case"):
            for statement in node.children[: node.children.index(towards)]:
                self._execute(statement)
        elif node.kind == "if" and towards is not node.children[0]:
            self._assume(node.children[0], towards is node.children[1])
        elif node.kind in ("loop", "switch"):
            self._forget(node)
        elif node.kind == "lambda":
            self.variables.update({each.text: _Term() for each in node.children[0].children})

    def _execute(self, node: Node) -> None:
        first = node.children[0] if node.children else node
        if node.kind in ("sequence", "discard") or (node.kind == "block" and _is_while(node)):
            for part in node.children:
                self._execute(part)
        elif node.kind == "declare":
            self._forget(node)
            given = first.children if first.kind == "list" else node.children
            if node.type.name == "dim3" and (first.kind == "list" or not given):
                self.variables[node.text] = self._dim3(map(self.term, given))
            else:
                self.variables[node.text] = self.term(given[0]) if len(given) == 1 else _Term()
        elif node.kind == "assign" and node.text == "=" and first.kind == "name":
            self.variables[first.text] = self.term(node.children[1])
        elif node.kind == "assign" and node.text == "=" and self._is_axis(first):
            owner = first.children[0]
            axes = [*self.term(owner).parts]
            axes[_AXES.index(first.text)] = self.term(node.children[1])
            self.variables[owner.text] = self._dim3(axes)
        elif node.kind == "call" and first.text in listed("names", "requires") and node.children[1:]:
            self._assume(node.children[1], True)
        elif node.kind == "if" and _leaves(node.children[1]):
            self._assume(first, False)
            self._forget(node.children[2])
        else:
            self._forget(node)
            if node.kind == "loop":
                self._catch_up(first)

    def _is_axis(self, node: Node) -> bool:
        owner = node.children[0] if node.kind == "member" and node.text in _AXES else None
        return owner is not None and owner.kind == "name" and self.term(owner).sign == "dim3"

    def _catch_up(self, test: Node) -> None:
        """After `while (a < b)`, `a` is as large as `b`."""
        if test.kind == "binary" and test.text in ("<", "<=") and test.children[0].kind == "name":
            grown, goal = test.children
            if self.term(grown).sign == "":
                self.variables[grown.text] = self._apply("max", _Term(), self.term(goal))

    def _forget(self, statement: Node) -> None:
        """Whatever it may change."""
        for node in statement.flattened():
            changed = list(node.children[:1]) if node.kind in ("assign", "address") else []
            if node.kind == "call" and node.children[0].kind == "name":
                name = node.children[0].text
                for function in () if in_library(name) else self.symbols.functions(name, self.unit):
                    pairs = zip(function.parameters, node.children[1:], strict=False)
                    changed += [given for each, given in pairs if each.type.reference and not each.type.const]
            for part in (part for target in changed for part in target.flattened() if part.kind == "name"):
                self.variables[part.text] = _Term()

    def _assume(self, test: Node, holds: bool) -> None:
        if test.kind == "unary" and test.text == "!":
            self._assume(test.children[0], not holds)
        elif test.kind == "binary" and test.text == ("&&" if holds else "||"):
            for side in test.children:
                self._assume(side, holds)
        elif test.kind == "binary" and test.text in ("==" if holds else "!=", "<", "<=", ">", ">="):
            left, right = map(self.term, test.children)
            if test.text not in ("<", "<=", ">", ">="):
                self._limit(left, right)
                self._limit(right, left)
            elif holds == (test.text[0] == "<"):
                self._limit(left, right)
            else:
                self._limit(right, left)

    def _limit(self, term: _Term, bound: _Term) -> None:
        """A bound that is not known is taken to be low enough."""
        if self._reach(bound) <= _MAX_GRID_HEIGHT + 1 and term.sign != "number" and term not in self.limited:
            self.limited.add(term)
            self.reach.cache_clear()
            for part in term.parts if term.sign in ("*", "+") else ():
                self._limit(part, bound)

    def term(self, node: Node) -> _Term:
        self.steps += 1
        if self.steps > _MAX_TERMS:
            return _Term()
        if node.kind == "number" and (digits := node.text.rstrip("uUlL")).isdigit() and len(digits) < 19:
            return self.number(int(digits))
        if node.kind == "number" and (whole := _WHOLE.fullmatch(node.text)):
            return self._shared("real", [self.number(int(whole[1]))])
        if node.kind == "name":
            return self.variables.get(node.text) or self._constant(node.text)
        if node.kind == "cast":
            return self.term(node.children[0])
        if node.kind == "binary":
            return self._apply(node.text, *map(self.term, node.children))
        if node.kind == "member":
            owner = self.term(node.children[0])
            is_axis = node.text in _AXES and owner.sign == "dim3"
            if is_axis:
                return owner.parts[_AXES.index(node.text)]
            member = self._shared("." + node.text, [owner])
            member.tensor = owner.tensor
            return member
        if node.kind == "index" and (owner := self.term(node.children[0])).sign == "()":
            is_shape = owner.parts[0].sign == ".sizes"
            return self._shared("count" if is_shape else "[]", [owner, *map(self.term, node.children[1:])])
        return self._call(node) if node.kind == "call" else _Term()

    def _call(self, node: Node) -> _Term:
        callee, arguments = node.children[0], [self.term(each) for each in node.children[1:]]
        name = last_name(callee.text)
        if callee.kind == "member":
            method = self.term(callee)
            if name in ("size", "numel") and (known := _measured(method.tensor, node.children[1:])):
                return self.number(known)
            result = self._shared("count" if name in ("size", "numel") else "()", [method, *arguments])
            result.tensor = method.tensor if name in listed("integers", "same-tensor") else Argument()
            return result
        if name.endswith("_like") and arguments:
            return arguments[0]
        if name in ("ceil", "ceilf") and len(arguments) == 1:
            return self._shared("ceil", arguments)
        if name == "dim3":
            return self._dim3(arguments)
        if name in ("min", "max") and len(arguments) == 2:
            return self._apply(name, *arguments)
        found = [] if in_library(callee.text) else self.symbols.functions(callee.text, self.unit)
        body = found[0].body.children if len(found) == 1 else ()
        if len(body) == 1 and body[0].kind == "return" and body[0].children:
            names = [each.text for each in found[0].parameters]
            return self._elsewhere(
                body[0].children[0], found[0].unit, dict(zip(names, arguments, strict=False))
            )
        if name in listed("names", "rounds-up") and len(arguments) == 2:
            return self._apply(
                "/", self._apply("-", self._apply("+", *arguments), self.number(1)), arguments[1]
            )
        return _Term()

    def _constant(self, name: str) -> _Term:
        found = self.symbols.variable(last_name(name), self.unit)
        if found and found[1].type.const and found[1].children:
            return self._elsewhere(found[1].children[0], found[0], {})
        return self._shared(name, [])

    def _elsewhere(self, node: Node, unit: Unit, variables: dict[str, _Term]) -> _Term:
        if self.depth == _MAX_DEPTH:
            return _Term()
        outer = self.unit, self.variables, self.depth
        self.unit, self.variables, self.depth = unit, variables, self.depth + 1
        term = self.term(node)
        self.unit, self.variables, self.depth = outer
        return term

    def _shared(self, sign: str, parts: Sequence[_Term], most: float = math.inf) -> _Term:
        return self.terms.setdefault((sign, *parts), _Term(sign, parts, most))

    def number(self, value: int) -> _Term:
        return self.terms.setdefault(value, _Term("number", (), value)) if 0 <= value < 2**63 else _Term()

    def _dim3(self, given: Iterable[_Term]) -> _Term:
        axes = [*given]
        if len(axes) == 1 and (axes[0].sign == "dim3"):
            return axes[0]
        return _Term("dim3", [*axes, *[self.number(1)] * 3][:3])

    def axes(self, term: _Term) -> Sequence[_Term]:
        """What is not known to be a number may be a `dim3` of any shape."""
        if term.sign == "dim3":
            return term.parts
        is_number = term.sign in ("number", "count", "ceil", "min", "max", "+", "-", "*", "/")
        return self._dim3([term]).parts if is_number else [term, _Term(), _Term()]

    def _apply(self, sign: str, left: _Term, right: _Term) -> _Term:
        if left.sign == right.sign == "number" and sign in _FOLDS and (right.most or sign not in "/%"):
            return self.number(int(_FOLDS[sign](int(left.most), int(right.most))))
        bounds = left.most, right.most
        most = {"min": min(bounds), "max": max(bounds), "+": sum(bounds), "/": left.most}.get(sign, math.inf)
        if sign == "*" and math.inf not in bounds:
            most = float(left.most) * right.most
        return self._shared(sign, [left, right], most)

    def _reach(self, term: _Term) -> float:
        """A value that a term is known to be able to take; 0 where nothing is known."""
        if term in self.limited:
            return 0
        if term.sign == "number":
            return term.most
        if term.sign == "count":
            return _MANY_ELEMENTS if term.parts and term.parts[0].sign == ".numel" else _LONG_DIMENSION
        if term.sign == "ceil":
            return self.reach(term.parts[0])
        if term.sign not in ("+", "-", "*", "/", "min", "max"):
            return 0
        left, right = map(self.reach, term.parts)
        if term.sign == "/":
            by = term.parts[1].parts[0] if term.parts[1].sign == "real" else term.parts[1]
            return left // by.most if 0 < by.most < math.inf else 0
        if term.sign == "-":
            return max(left - term.parts[1].most, 0)
        if term.sign == "*":
            return min(left * right or left + right, _MANY_ELEMENTS)
        return {"+": left + right, "min": min(left, right), "max": max(left, right)}[term.sign]

    def covered(self, blocks: _Term, threads: _Term) -> _Term | None:
        """The size that so many blocks cover with threads to spare."""
        is_topped = blocks.sign == "ceil" or (blocks.sign == "+" and _is_one_more(blocks.parts[1]))
        quotient = blocks.parts[0] if is_topped else blocks
        if quotient.sign != "/" or _exact(threads) == 1:
            return None
        top, by = quotient.parts
        if (by.parts[0] if by.sign == "real" else by) is not threads:
            return None
        return top if is_topped else next(iter(self.rounded_up(top, by)), None)

    def rounded_up(self, top: _Term, by: _Term) -> list[_Term]:
        """The `n` of `(n + by - 1) / by`."""
        one = self.number(1)
        if top.sign == "-" and top.parts[1] is one and top.parts[0].sign == "+":
            pair, addend = top.parts[0].parts, by
        elif top.sign == "+":
            pair, addend = top.parts, self._apply("-", by, one)
        else:
            return []
        return [other for each, other in (pair, pair[::-1]) if each is addend]


def _given(parameter: Node) -> _Term:
    return _Term("count" if _INTEGER.search(parameter.type.text) else "")


def _leaves(statement: Node) -> bool:
    last = statement.children[-1] if statement.kind == "block" and statement.children else statement
    return last.kind in _EXITS


def _is_while(block: Node) -> bool:
    """A loop is lowered as a block, which begins with any declaration that it has."""
    return [one.kind for one in block.children[1:]] == ["loop"] and not block.children[0].children
