"""Reads the body of each CUDA kernel that a file launches, for offsets that wrap or have no bound."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.kernel_events import INT32_LIMIT, Argument, NarrowOffset, UnguardedAccess
from gpulint.analysis.native.launch_sizes import LaunchTerms, launch_terms
from gpulint.analysis.native.names import listed
from gpulint.analysis.native.symbols import Symbols
from gpulint.knowledge import table
from gpulint.source.native.nodes import Node, Type, last_name, named_type
from gpulint.source.native.unit import Function, Unit
from gpulint.source.text import Span

_BUILT_IN = ("blockIdx", "threadIdx", "blockDim", "gridDim")
_DEEPEST = 3
_EXITS = ("return", "break", "continue", "goto")
_ABORTS = ("__trap", "assert", "CUDA_KERNEL_ASSERT")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class _Product(NamedTuple):
    node: Node
    factor: Node
    step: int | None
    peak: int | None
    is_loaded: bool
    is_unsigned: bool
    by: Node | None = None  # the parameter that is the other factor, or the block's width
    widened_at: Node | None = None  # the conversion that follows it
    extent: int | None = None  # of the memory that it addresses
    is_wide_row: bool = False  # a block's number times a parameter, in 64 bits

    @property
    def is_row(self) -> bool:
        return self.factor.kind == "member" and self.by is not None and self.by.kind == "declare"

    @property
    def is_thread_number(self) -> bool:
        return self.factor.kind == "member" and (
            self.by.kind == "member" if self.by else self.step is not None
        )


@frozen
class _Term:
    bits: int | None = None
    is_unsigned: bool = False
    value: int | None = None  # if it is the same in every thread
    peak: int | None = None
    index: Node | None = None  # the block's number, or the load, that makes it grow
    is_loaded: bool = False
    blocks: frozenset[str] = frozenset()  # the axes of `blockIdx` that it rises with
    threads: frozenset[str] = frozenset()  # and of `threadIdx`
    touches: frozenset[str] = frozenset()  # the axes that went into it in any way
    products: frozenset[_Product] = frozenset()
    wide: frozenset[_Product] = frozenset()  # those that are not known to have 32 bits
    is_pointer: bool = False  # into memory that the kernel is given
    extent: int | None = None  # of that memory
    origin: Node | None = None  # the parameter or the built-in variable that it is
    spans_grid: bool = False  # `gridDim` went into it


def kernel_events(symbols: Symbols, unit: Unit) -> Iterator[NarrowOffset | UnguardedAccess]:
    for function in unit.all_functions():
        for node in function.body.walk() if not function.kernel and "<<<" in function.text else ():
            if node.kind == "launch":
                yield from launch_events(symbols, function, node)


def launch_events(
    symbols: Symbols, function: Function, launch: Node, given: Sequence[Argument] = ()
) -> Iterator[NarrowOffset | UnguardedAccess]:
    """`given` is what is known of the arguments of the function that launches."""
    kernels = [one for one in symbols.functions(launch.children[0].text, function.unit) if one.kernel]
    if len(kernels) == 1 and (body := kernels[0].device_body):
        reader = _Reader(symbols, kernels[0], launch_terms(symbols, function, launch, given))
        reader.run(body)
        yield from reader.events(function.unit.expanded.use(launch.start, launch.end), _divides(function))


def _divides(function: Function) -> bool:
    """Whether it takes a remainder, as an assertion of divisibility or a padding does."""
    binaries = [node for node in function.body.flattened() if node.kind == "binary"]
    # `n / size + (n % size > 0)` only rounds up.
    roundings = (node for node in binaries if node.text == "+" and node.children[0].text == "/")
    inside = {part for node in roundings for part in node.flattened()}
    return any(node.text in ("%", "&") and node not in inside for node in binaries)


class _Reader:
    def __init__(self, symbols: Symbols, kernel: Function, launch: LaunchTerms) -> None:
        self.symbols, self.kernel, self.launch = symbols, kernel, launch
        self.terms: dict[str, _Term] = {}
        self.tested: set[str] = set()  # the axes that a comparison has looked at so far
        self.tested_at: dict[str, Node] = {}  # where each axis is compared, whether or not that still holds
        self.set_under: dict[str, frozenset[str]] = {}  # by variable: the axes whose test decides its value
        self.strides_over_grid = "gridDim" in kernel.words
        self.calls: list[Function] = []  # the device functions under way
        self.units: dict[Node, Unit] = {}  # of their nodes
        self.returned: list[_Term] = []
        self.serving: set[Node | None] = set()  # the casts that were made for a product after them
        self.widened: dict[tuple[str, Node | None], Node] = {}  # the 64-bit products in addresses, by factors
        self.unbounded: list[tuple[Node, bool, str]] = []
        self.addressed: list[_Product] = []
        self.wide_bounds: dict[Node, Node] = {}  # for a product, the 64-bit size that it is compared with
        for position, parameter in enumerate(kernel.parameters):
            value, _, extent = launch.arguments[position] if position < len(launch.arguments) else Argument()
            bits, is_unsigned = self._width(parameter.type)
            is_pointer = parameter.type.pointer
            self.terms[parameter.text] = _Term(
                bits,
                is_unsigned,
                value,
                value,
                is_pointer=is_pointer,
                origin=parameter,
                extent=extent,
            )

    def events(self, launch: Span, is_checked: bool) -> Iterator[NarrowOffset | UnguardedAccess]:
        kernel, via = self.kernel.named_at, (launch,)
        for node, writes, axis in () if is_checked else self.unbounded:
            if axis in self.launch.rounded_axes:
                test = self.tested_at.get(axis)
                reason = "admitted" if test else "width" if axis in self.launch.width_axes else "count"
                place, bound = self._span(node), self._span(test) if test else None
                yield UnguardedAccess(
                    place, kernel, writes, "grid", launch, reason, bound, is_cuda=True, via=via
                )
        for one in () if self.launch.minds_limit else self.addressed:
            limit = INT32_LIMIT * (2 if one.is_unsigned else 1)
            if found := self._evidence(one, limit):
                place, index = self._span(one.node), self._span(one.factor)
                evidence = self._span(found[1]) if found[1] else launch
                yield NarrowOffset(
                    place,
                    kernel,
                    index,
                    found[0],
                    evidence,
                    one.peak or one.extent,
                    one.step,
                    limit,
                    True,
                    via,
                )

    def _evidence(self, product: _Product, limit: int) -> tuple[str, Node | None] | None:
        """Why a product may pass the limit, and where that shows if not at the launch."""
        if product.extent is not None and product.extent <= limit:
            return None
        if product.peak is not None:
            return ("launch", None) if product.peak >= limit else None
        if product.is_thread_number and self.strides_over_grid:
            return None  # such a grid is capped, and the loop covers the rest
        if product.extent:
            return "buffer", None
        bound = self.wide_bounds.get(product.node)
        if product.widened_at and product.widened_at not in self.serving and product.factor.kind != "name":
            # Many declare a thread's number with 64 bits out of habit.
            return "habit" if product.is_thread_number else "cast", product.widened_at
        if product.is_row and (twin := self.widened.get((product.factor.text, product.by))):
            return "twin", twin
        if product.factor.kind == "member" and (product.step or 0) >= table("kernels")["limits"]["wide_row"]:
            return "row", None
        if bound:
            return "count", bound
        return ("loaded", product.factor) if product.is_loaded and product.step is None else None

    def run(self, node: Node) -> _Term:
        kind, parts = node.kind, node.children
        if kind == "number":
            digits = node.text.rstrip("uUlL")
            value = int(digits) if digits.isdigit() and len(digits) < 19 else None
            bits = None if value is None else 64 if "l" in node.text.lower() or value >= INT32_LIMIT else 32
            return _Term(bits, value=value, peak=value)
        if kind == "name":
            return self.terms.get(node.text) or self._constant(node.text)
        if kind == "member" and parts[0].text in _BUILT_IN:
            return self._built_in(parts[0].text, node)
        if kind == "declare":
            given = self.run(parts[0]) if parts else _Term()
            self.terms[node.text] = _Term() if node.type.array else self._converted(given, node.type, node)
            return _Term()
        if kind == "cast":
            return self._converted(self.run(parts[0]), node.type, node)
        if kind == "call" and len(parts) == 2 and self._width(named_type(parts[0].text))[0]:
            return self._converted(self.run(parts[1]), named_type(parts[0].text), node)
        if kind == "binary":
            return self._binary(node.text, self.run(parts[0]), self.run(parts[1]), node)
        if kind in _STATEMENTS:
            return _STATEMENTS[kind](self, node)
        if kind in ("index", "deref"):
            return self._access(node, writes=False)
        if kind == "address" and parts[0].kind == "index":
            return self._address(parts[0])
        terms = [self.run(part) for part in parts]
        if kind == "call" and (result := self._call(node, terms[1:])):
            return result
        touches = frozenset[str]().union(*(one.touches for one in terms))
        if kind == "call" and not last_name(parts[0].text).startswith("atomic"):
            self.tested |= touches  # it may be a test, or a clamp
        return _Term(touches=touches if kind in ("call", "choice", "unary") else frozenset())

    def _branch(self, node: Node) -> _Term:
        """A test holds for its arms alone, unless one of them leaves or clamps."""
        before = set(self.tested)
        touches = self.run(node.children[0]).touches
        for part in node.children[0].flattened():
            self.tested |= self.set_under.get(part.text, frozenset())
        terms = dict(self.terms)
        for arm in node.children[1:]:
            self.run(arm)
        changed = [name for name, one in terms.items() if self.terms[name] is not one]
        self.set_under |= {name: self.set_under.get(name, frozenset()) | touches for name in changed}
        clamps = any(terms[name].touches & touches for name in changed)
        if not clamps and not any(one.kind in _EXITS or one.text in _ABORTS for one in node.flattened()):
            self.tested = before
        return _Term()

    def _return(self, node: Node) -> _Term:
        self.returned += map(self.run, node.children)
        return _Term()

    def _loop(self, node: Node) -> _Term:
        test, body, step = node.children
        for part in test, step, body:
            self.run(part)
        return _Term()

    def _call(self, node: Node, given: list[_Term]) -> _Term | None:
        """Follows a device function."""
        name, unit = last_name(node.children[0].text), self.kernel.unit
        units = self.symbols.visible(name, unit) if node.children[0].kind == "name" else ()
        found = [one for each in units for one in each.device_functions.get(name, ())]
        if len(found) != 1 or len(self.calls) == _DEEPEST or len(found[0].parameters) != len(given):
            return None
        callee, outer = found[0], (self.terms, self.returned, set(self.tested))
        if not callee.device_body or any(one.type.reference for one in callee.parameters):
            return None
        pairs = zip(callee.parameters, given, strict=True)
        self.terms = {one.text: self._converted(term, one.type, one) for one, term in pairs}
        self.returned = []
        self.calls.append(callee)
        self.units.update(dict.fromkeys((*callee.device_body.flattened(), *callee.parameters), callee.unit))
        self.strides_over_grid |= "gridDim" in callee.words
        self.run(callee.device_body)
        self.calls.pop()
        results = self.returned
        self.terms, self.returned = outer[:2]
        if not results:
            self.tested = outer[2]
        return self._converted(results[0], callee.returns, node) if len(results) == 1 else _Term()

    def _assign(self, node: Node) -> _Term:
        target, value = node.children[0], self.run(node.children[1])
        if target.kind in ("index", "deref"):
            self._access(target, writes=True)
        elif target.kind == "name" and (old := self.terms.get(target.text)):
            new = value if node.text == "=" else self._binary(node.text[:-1], old, value, node)
            if node.text == "+=" and not old.is_pointer:  # a counter, which grows with the data
                new = replace(new, index=new.index or target)
                if value.spans_grid and old.bits == 32:
                    new = replace(
                        new,
                        products=new.products | {_Product(node, target, None, None, False, old.is_unsigned)},
                    )
            self.terms[target.text] = replace(new, bits=old.bits, value=None, peak=None)
        else:
            self.run(target)
        return _Term()

    def _address(self, node: Node) -> _Term:
        terms = [self.run(part) for part in node.children]
        return self._binary("+", terms[0], terms[1], node) if len(terms) == 2 else terms[0]

    def _access(self, node: Node, writes: bool) -> _Term:
        address = self._address(node)
        if not address.is_pointer:
            return _Term(touches=address.touches)
        products = sorted(address.products, key=lambda one: (one.node.start, -one.node.end))
        self.widened |= {(one.factor.text, one.by): one.node for one in address.wide if one.is_wide_row}
        if not address.wide:
            self.addressed += [one._replace(extent=address.extent) for one in products]
        self.unbounded += [
            (node, writes, axis) for axis in sorted(address.blocks & address.threads - self.tested)
        ]
        is_table = address.bits == 32
        touches = (
            frozenset[str]() if address.threads else address.touches
        )  # a test of it may end a whole block
        return _Term(address.bits, index=node if is_table else None, is_loaded=is_table, touches=touches)

    def _built_in(self, name: str, node: Node) -> _Term:
        axis = frozenset({node.text})
        count = (self.launch.grid if name in ("blockIdx", "gridDim") else self.launch.block).get(node.text)
        if name.endswith("Dim"):
            return _Term(32, True, count, count, origin=node, spans_grid=name == "gridDim")
        peak = None if count is None else count - 1
        if name == "blockIdx":
            return _Term(32, True, peak=peak, index=node, blocks=axis, touches=axis)
        return _Term(32, True, peak=1023 if peak is None else peak, threads=axis, touches=axis)

    def _constant(self, name: str) -> _Term:
        found = self.symbols.variable(last_name(name), self.kernel.unit)
        if found and found[1].type.const and found[1].children and found[1].children[0].kind == "number":
            return self._converted(self.run(found[1].children[0]), found[1].type, found[1])
        return _Term()

    def _width(self, declared: Type) -> tuple[int | None, bool]:
        """For a pointer, that of its elements."""
        words = (
            self.symbols.resolve(declared, self.kernel.unit).text.replace("::", " ").replace("*", " ").split()
        )
        is_unsigned = any(word.startswith(("u", "size_t")) for word in words)
        for bits in (64, 32):
            if any(word in listed("integers", f"bits{bits}") for word in words):
                return bits, is_unsigned
        return None, False

    def _converted(self, term: _Term, to: Type, node: Node) -> _Term:
        if to.name == "auto" or to.pointer or "*" in to.text:
            return term
        bits, is_unsigned = self._width(to)
        products = term.products
        if bits == 64 and term.bits == 32:
            products = frozenset(one._replace(widened_at=node) for one in products)
        elif bits == 32 and not is_unsigned:
            products = frozenset(one._replace(is_unsigned=False) for one in products)
        return replace(term, bits=bits, is_unsigned=is_unsigned, products=products)

    def _binary(self, sign: str, left: _Term, right: _Term, node: Node) -> _Term:
        touches = left.touches | right.touches
        if sign in _COMPARISONS:
            self.tested |= touches
            for index, size in (left, right), (right, left):
                self.tested_at |= dict.fromkeys(index.blocks & index.threads, node)
                if size.origin and size.bits == 64 and size.value is None:
                    self.wide_bounds |= dict.fromkeys((one.node for one in index.products), size.origin)
            return _Term(touches=touches)
        widths = {left.bits, right.bits}
        bits = 64 if 64 in widths else None if None in widths else 32
        grower, other = (left, right) if left.index else (right, left)
        is_unsigned = left.is_unsigned or right.is_unsigned
        result = _Term(bits, is_unsigned, index=grower.index, is_loaded=grower.is_loaded, touches=touches)
        if sign not in ("+", "*"):
            peak = left.peak // right.value if sign == "/" and left.peak is not None and right.value else None
            return replace(
                result,
                peak=right.value - 1 if sign == "%" and right.value else peak,
                is_pointer=left.is_pointer,
            )
        value, peak = (
            None if one is None or two is None else one + two if sign == "+" else one * two
            for one, two in ((left.value, right.value), (left.peak, right.peak))
        )
        products, wide = left.products | right.products, left.wide | right.wide
        if sign == "*" and grower.index:
            made = _Product(
                node, grower.index, other.value, peak, grower.is_loaded, is_unsigned, other.origin
            )
            if bits == 32:
                products |= {made}
            else:
                wide |= {made._replace(is_wide_row=bits == 64 and made.is_row)}
                self.serving |= {one.widened_at for one in products}
        pointer = next((one for one in (left, right) if one.is_pointer), None)
        return replace(
            result,
            bits=pointer.bits if pointer else bits,
            value=value,
            peak=peak,
            blocks=left.blocks | right.blocks,
            threads=left.threads | right.threads,
            products=products,
            is_pointer=pointer is not None,
            extent=pointer.extent if pointer else None,
            wide=wide,
            spans_grid=left.spans_grid or right.spans_grid,
        )

    def _span(self, node: Node) -> Span:
        return self.units.get(node, self.kernel.unit).expanded.use(node.start, node.end)


_STATEMENTS = {
    "if": _Reader._branch,
    "loop": _Reader._loop,
    "return": _Reader._return,
    "assign": _Reader._assign,
}
