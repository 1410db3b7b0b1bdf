"""The interpreter's first layer: what an expression comes to, and which place it names."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from gpulint.analysis.native.context import Context
from gpulint.analysis.native.external_calls import policy_named
from gpulint.analysis.native.library import Library
from gpulint.analysis.native.memory import is_managed
from gpulint.analysis.native.names import is_stream_type
from gpulint.analysis.native.streams import STREAMS, as_stream, saved
from gpulint.analysis.native.values import (
    ELEMENT,
    Address,
    Closure,
    Kind,
    Location,
    Object,
    Value,
    Variable,
    index_of,
    is_kind,
    join,
    objects,
    options,
    truth,
)
from gpulint.source.native.directives import COMPARISONS
from gpulint.source.native.nodes import UNTYPED, Node, Type, last_name
from gpulint.source.native.unit import Unit

_MEMORY = (Kind.TENSOR, Kind.HOST, Kind.PINNED, Kind.MANAGED, Kind.DEVICE, Kind.DEVICE_ITERATOR)


class Expressions(ABC):
    def __init__(self, context: Context) -> None:
        self.context = context
        self.symbols = context.symbols
        self.library = Library(context)
        self.handlers: dict[str, Callable[[Node], Value]] = {
            "name": self._name,
            "number": self._number,
            "member": self._read,
            "index": self._read,
            "deref": self._read,
            "address": self._address,
            "cast": self._cast,
            "unary": self._unary,
            "binary": self._binary,
            "assign": self._assign,
            "lambda": self._lambda,
        }

    @abstractmethod
    def call_operator(self, receiver: Value, name: str, node: Node) -> tuple[Value] | None:
        """The result, if the receiver's class defines that operator."""

    @abstractmethod
    def constant(self, declaration: Node, unit: Unit) -> Value:
        """The value of a constant that is declared outside any function."""

    def evaluate(self, node: Node) -> Value:
        if handler := self.handlers.get(node.kind):
            return handler(node)
        for child in node.children:
            self.library.launches.examine(self.evaluate(child))
        return None

    def local(self, name: str) -> Variable | None:
        for scope in reversed(self.context.frames[-1].scopes):
            if name in scope:
                return scope[name]
        return None

    def variable(self, name: str) -> Variable | None:
        """A local, a member of `this` or a global."""
        if found := self.local(name):
            return found
        context = self.context
        frame = context.frames[-1]
        if frame.this and (field := self.symbols.field(frame.function.scope.owner, name, context.unit)):
            return Variable((frame.this, name), field[1].type)
        if not name.startswith(("std::", "at::", "torch::")) and (
            declared := self.symbols.variable(last_name(name), context.unit)
        ):
            unit, node = declared
            location = context.globals, last_name(name)
            if location not in context.initial:
                if node.type.const and node.children and not node.type.pointer:
                    context.initial[location] = None  # in case it is defined in terms of itself
                    context.initial[location] = saved(self.constant(node, unit))
                elif node.type.array and is_managed(node, unit.expanded.text):
                    context.initial[location] = Object(Kind.MANAGED, node.type)
            return Variable(location, node.type)
        return None

    def place(self, node: Node) -> Variable | None:
        """The place that an expression names. Finding it reads the objects on the way, but not the place."""
        if node.kind == "name":
            return self.variable(node.text)
        if node.kind not in ("member", "index", "deref"):
            return None
        return self._place_in(self._operand(node), node)

    def _operand(self, node: Node) -> Value:
        for subscript in node.children[1:]:
            self.evaluate(subscript)
        return self.evaluate(node.children[0])

    def _place_in(self, base: Value, node: Node) -> Variable | None:
        candidates = [option for option in options(base) if isinstance(option, (Object, Address))]
        target = next(
            (c for c in candidates if isinstance(c, Object) and c.made), next(iter(candidates), None)
        )
        if target is None:
            return None
        if node.kind != "member":
            location = target.location if isinstance(target, Address) else (target, ELEMENT)
            return Variable(location, UNTYPED, index=index_of(base, _literal_subscript(node)))
        holder = self.object_at(target, node)
        return Variable((holder, node.text), UNTYPED) if isinstance(holder, Object) else None

    def object_at(self, pointer: Value, node: Node) -> Value:
        return (
            self.load(Variable(pointer.location, UNTYPED), node) if isinstance(pointer, Address) else pointer
        )

    def load(self, variable: Variable, node: Node) -> Value:
        context = self.context
        if context.state.in_flight:
            self.library.memory.touch(variable.location, node, "reads", variable.index)
        holder, name = variable.location
        if holder.type.name and variable.location not in context.initial:
            field = self.symbols.field(holder.type.name, name, context.unit)
            if field and field[1].type.const and field[1].children and not field[1].type.pointer:
                context.initial[variable.location] = None
                context.initial[variable.location] = self.constant(field[1], field[0].unit)
        return context.load(variable.location, variable.type)

    def store(self, location: Location, value: Value, declared: Type, node: Node) -> None:
        context = self.context
        if context.state.in_flight:
            self.library.memory.touch(location, node, "writes")
        if location[0].kind is not Kind.VARIABLE:
            self.library.launches.examine(value)
        value = self.converted(value, declared, node)
        earlier = context.state.store.get(location) if location[1] == ELEMENT else None
        context.state.store[location] = value if earlier is None else join((earlier, value))

    def converted(self, value: Value, declared: Type, node: Node) -> Value:
        """The value as one of a declared type. What is unknown gets an identity."""
        if value is None:
            return self.context.fresh(declared)
        if not declared.name or declared.name == "auto":
            return value
        resolved = self.symbols.resolve(declared, self.context.unit)
        if is_stream_type(resolved.name) and not (resolved.pointer or resolved.array):
            if isinstance(value, Object) and value.kind is Kind.OPAQUE:
                value.kind = Kind.GIVEN_STREAM if not self._is_object(value) else value.kind
                return value if value.kind is Kind.GIVEN_STREAM else Object(Kind.GIVEN_STREAM, resolved)
            return as_stream(value, self.context.point(node))
        if (
            isinstance(value, Object)
            and value.kind is Kind.OPAQUE
            and value.type.name in ("", "auto", "void")
        ):
            value.type = resolved
        return value

    def _name(self, node: Node) -> Value:
        if node.text == "this":
            return self.context.frames[-1].this
        if variable := self.variable(node.text):
            return self.load(variable, node)
        if node.text.startswith("thrust::") and (policy := policy_named(node.text)):
            return policy
        return "kCUDA" if node.text.endswith(("::kCUDA", "DeviceType::CUDA")) else _symbol(node.text)

    def _number(self, node: Node) -> Value:
        digits = node.text.rstrip("uUlL")
        return int(digits) if digits.isdigit() and len(digits) < 19 else None

    def _read(self, node: Node) -> Value:
        if node.children[0].kind == "list":  # a loop over `{a, b}`
            return join(map(self.evaluate, node.children[0].children))
        base = self._operand(node)
        if node.kind == "index" and (result := self.call_operator(base, "operator[]", node)):
            return result[0]
        if node.kind == "deref" and isinstance(base, Object) and self._is_object(base):
            return base
        place = self._place_in(base, node)
        value = self.load(place, node) if place else None
        for obj in objects(value) if node.kind == "index" else ():
            obj.several = True
        return value

    def _is_object(self, obj: Object) -> bool:
        return obj.kind is Kind.OPAQUE and bool(self.symbols.lineage(obj.type.name, self.context.unit))

    def _address(self, node: Node) -> Value:
        operand = node.children[0]
        place = self.place(operand)
        if place is None:
            return None if operand.kind in ("member", "index", "deref") else self.evaluate(operand)
        if place.type.array:
            return self.context.load(place.location, place.type)
        if place.type.name and place.location not in self.context.state.store:
            self.context.load(place.location, place.type)  # so that it has its type when it is read
        at_start = operand.kind != "index" or operand.children[-1].text == "0"
        return Address(place.location, not at_start, place.index)

    def _cast(self, node: Node) -> Value:
        value = self.evaluate(node.children[0])
        return self.converted(value, node.type, node) if is_stream_type(node.type.name) else value

    def _unary(self, node: Node) -> Value:
        value = self.evaluate(node.children[0])
        decided = self.test(value)
        if node.text == "!" and decided is not None:
            return int(not decided)
        return value if is_kind(value, Kind.SEARCH) else None

    def test(self, value: Value) -> bool | None:
        self.library.launches.examine(value)
        self.library.streams.tested |= is_kind(value, *STREAMS)
        return truth(value)

    def _binary(self, node: Node) -> Value:
        sign = node.text
        if sign in ("*", "/", "%") and not self.context.state.in_flight:
            # Most of a launcher's text is arithmetic, in which only calls can matter.
            for operand in node.children:
                if operand.kind not in ("name", "number", "member"):
                    self.evaluate(operand)
            return Object(Kind.COUNT)
        left = self.evaluate(node.children[0])
        if sign in ("&&", "||"):
            first = self.test(left)
            if first is (sign == "||"):
                return int(sign == "||")
            right = self.evaluate(node.children[1])
            second = self.test(right)
            if second is not None and (first is not None or second is (sign == "||")):
                return int(second)
            return left if is_kind(left, Kind.SEARCH) and is_kind(right, Kind.SEARCH) else None
        right = self.evaluate(node.children[1])
        if sign in ("==", "!=") and is_kind(left, Kind.STATUS) != is_kind(right, Kind.STATUS):
            return left if is_kind(left, Kind.STATUS) else right  # it has yet to be acted on
        self.library.launches.examine(left)
        self.library.launches.examine(right)
        if sign in COMPARISONS:
            return self._compare(sign, left, right)
        if sign == "|":
            return next(
                (side for side in (left, right) if isinstance(side, str) and side.endswith("_MATH")), None
            )
        step = right if sign == "+" and node.children[1].text.isdigit() else None
        return (_offset(left, step) if sign in "+-" else None) or Object(Kind.COUNT)

    def _compare(self, sign: str, left: Value, right: Value) -> Value:
        sides = left, right
        if isinstance(left, int) and isinstance(right, int):
            return int(COMPARISONS[sign](left, right))
        if sign in ("==", "!=") and all(
            isinstance(side, str) and side.startswith("CUDNN_") for side in sides
        ):
            return int((left == right) == (sign == "=="))
        for obj in *objects(left), *objects(right):
            self.library.streams.tested |= obj.kind in STREAMS
            self.library.devices.compared |= obj.kind is Kind.CURRENT_DEVICE
        return left if is_kind(left, Kind.SEARCH) else right if is_kind(right, Kind.SEARCH) else None

    def _assign(self, node: Node) -> Value:
        target, source = node.children
        value = self.evaluate(source)
        place = self.place(target)
        if place is None:
            if target.kind == "call" and target.children[0].text == "std::tie":
                self.evaluate(target)
            elif is_kind(value, *STREAMS):
                self._forget_default_streams()
            if target.text != "std::ignore":
                self.library.launches.examine(value)
            return value
        declared = place.type
        if node.text != "=":
            self.library.launches.examine(value)
            value = _offset(self.load(place, target))
        elif target.kind == "member":
            field = self.symbols.field(place.location[0].type.name, target.text, self.context.unit)
            declared = field[1].type if field else declared
        self.store(place.location, value, declared, target if target.kind != "name" else node)
        return value

    def _forget_default_streams(self) -> None:
        """A stream is assigned to a place that is not known, such as the result of an accessor."""
        store = self.context.state.store
        for location, value in store.items():
            if location[0].kind is not Kind.VARIABLE and is_kind(value, Kind.DEFAULT_STREAM):
                store[location] = None

    def _lambda(self, node: Node) -> Value:
        frame = self.context.frames[-1]
        return Closure(node, frame.function, list(frame.scopes), frame.this)


def _symbol(name: str) -> Value:
    if name == "NULL":
        return 0
    last = last_name(name)
    return last if last.startswith(("CU", "kCPU")) else name


def _literal_subscript(node: Node) -> int | None:
    written = node.children[-1].text
    return int(written) if node.kind == "index" and written.isdecimal() else None


def _offset(pointer: Value, step: Value = None) -> Value:
    """A pointer after arithmetic, if the value is one."""
    if isinstance(pointer, Address):
        return Address(pointer.location, True, index_of(pointer, step))
    blocks = [obj for obj in objects(pointer) if obj.kind in _MEMORY or obj.type.pointer]
    return join(Address((block, ELEMENT), True, index_of(pointer, step)) for block in blocks)
