"""The interpreter's third layer: follows calls into the project's own functions and lambdas."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from gpulint.analysis.native.context import Context, Frame, merge
from gpulint.analysis.native.external_calls import forget, unknown_code
from gpulint.analysis.native.library import Call
from gpulint.analysis.native.names import canonical, is_stream_type, library_function
from gpulint.analysis.native.statements import Statements
from gpulint.analysis.native.streams import STREAMS
from gpulint.analysis.native.values import (
    Address,
    Closure,
    Kind,
    Object,
    Value,
    Variable,
    is_kind,
    join,
    objects,
)
from gpulint.source.native.nodes import Node, named_type
from gpulint.source.native.unit import Function, Scope, Unit

MAX_STEPS = 4_000  # statements for one entry point; later calls are not followed
MAX_DEPTH = 24
MAX_OVERLOADS = 3
_MAX_REPEATS = 2  # of one long function
_ACCESSOR_LENGTH = 120
_SHORT = 240
_FOLLOWED_ANYWHERE = (Kind.STATUS, Kind.HANDLE, Kind.SEARCH, Kind.MANAGED, Kind.PINNED, *STREAMS)


class Calls(Statements):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.visited: set[Function] = set()
        self.entered: Counter[Function] = Counter()
        self.safeguards: defaultdict[Function, set[str]] = defaultdict(set)  # what each was seen to do

    def _execute(self, frame: Frame, body: Node | None = None) -> Value:
        context, function = self.context, frame.function
        if body is None:
            self.visited.add(function)
            if frame.this and function.name == function.scope.owner:
                self._initialise_members(frame.this, function)
        self.evaluate(body or function.body)
        context.state = merge([context.state, *(state for _, state in frame.returns)])
        for location in frame.owned:
            context.state.store.pop(location, None)
        return join(value for value, _ in frame.returns)

    def _initialise_members(self, this: Object, constructor: Function) -> None:
        for name, given in constructor.initialisers.items():
            if field := self.symbols.field(constructor.scope.owner, name, constructor.unit):
                value = self.construct(field[1].type, given.children, given)
                self.store((this, name), value, field[1].type, given)
            elif found := self.symbols.methods(name, name, constructor.unit):
                self._call_project(found, given.children, given, this)

    def constant(self, declaration: Node, unit: Unit) -> Value:
        if len(self.context.frames) > MAX_DEPTH:
            return None
        given = declaration.children[0]
        holder = Function(unit, declaration.text, Scope(), declaration, [])
        self.context.frames.append(Frame(holder, scopes=[{}]))
        single = given.kind == "list" and len(given.children) == 1 and not declaration.type.array
        value = self.converted(
            self.evaluate(given.children[0] if single else given), declaration.type, declaration
        )
        self.context.frames.pop()
        return value

    def call_operator(self, receiver: Value, name: str, node: Node) -> tuple[Value] | None:
        if not (isinstance(receiver, Object) and receiver.kind is Kind.OPAQUE and receiver.type.name):
            return None
        found = self.symbols.methods(receiver.type.name, name, self.context.unit)
        if not found or receiver.type.pointer:
            return None
        return (self._enter(found[0], [None] * len(found[0].parameters), node, receiver),)

    def _call_project(
        self, found: list[Function], nodes: Sequence[Node], node: Node, this: Object | None
    ) -> Value:
        running = [frame.function for frame in self.context.frames]
        candidates = [f for f in found if f not in running and not f.kernel and self._fits(f, len(nodes))]
        # A reference parameter is the caller's own variable, which passing it does not read.
        by_reference = [p.type.reference for p in candidates[0].parameters] if candidates else []
        arguments: list[Value | Variable] = [
            (i < len(by_reference) and by_reference[i] and self._referent(each)) or self.evaluate(each)
            for i, each in enumerate(nodes)
        ]
        if len(candidates) > 1:
            scores = [self._agreement(function, arguments) for function in candidates]
            candidates = [f for f, score in zip(candidates, scores, strict=True) if score == max(scores)]
        if not candidates:
            return self._not_followed(found[0].name, arguments, node)
        earlier = self.context.state.in_flight
        value = self.alternatives(
            [partial(self._enter, f, arguments, node, this) for f in candidates[:MAX_OVERLOADS]]
        )
        if len(candidates) > 1:
            # What follows may go with another of the overloads, as in code for both CPU and GPU.
            self.context.state.in_flight = tuple(
                each for each in self.context.state.in_flight if each in earlier
            )
        return value

    def _fits(self, function: Function, count: int) -> bool:
        parameters = function.parameters
        if count == len(parameters) or any(p.text.startswith("...") for p in parameters):
            return True
        return (
            count < len(parameters) and self.symbols.defaults(function, self.context.unit)[count] is not None
        )

    def _agreement(self, function: Function, arguments: list[Value | Variable]) -> int:
        """How many arguments are plainly of their parameter's type."""
        values = [self.context.peek(a.location) if isinstance(a, Variable) else a for a in arguments]
        return sum(
            any(obj.type.name == parameter.type.name for obj in objects(value))
            or (is_kind(value, Kind.STATUS) and "Error" in parameter.type.name)
            for parameter, value in zip(function.parameters, values, strict=False)
        )

    def _hand_over(self, arguments: Sequence[Value | Variable]) -> list[Value]:
        """The arguments of a call that is not followed, and which may test any status among them."""
        for each in arguments:
            self.library.launches.examine(
                self.context.peek(each.location) if isinstance(each, Variable) else each
            )
        return [Address(each.location) if isinstance(each, Variable) else each for each in arguments]

    def _not_followed(self, name: str, arguments: list[Value | Variable], node: Node) -> Value:
        values = self._hand_over(arguments)
        unknown_code(self.library, Call(self.context.point(node), name, values), discarded=True)
        self.library.host_waits(None)
        return None

    def _enter(
        self, function: Function, arguments: list[Value | Variable], node: Node, this: Object | None
    ) -> Value:
        context = self.context
        if function.damaged or self.steps > MAX_STEPS or len(context.frames) > MAX_DEPTH:
            return self._not_followed(function.name, arguments, node)
        if not context.relevance.of(function) and not self._worth_following(function, arguments):
            return self._skip(arguments, this)
        if (
            self.entered[function] >= _MAX_REPEATS
            and len(function.text) > _SHORT
            and not context.state.in_flight
        ):
            return self._repeat(function, arguments, this)
        self.entered[function] += 1
        before = self._safeguards_so_far()
        if len(arguments) < len(function.parameters):
            omitted = self.symbols.defaults(function, context.unit)[len(arguments) :]
            arguments = [*arguments, *(self._default(each) for each in omitted)]
        if this is None and self.symbols.is_method(function):
            this = Object(type=named_type(function.scope.owner))
        frame = Frame(function, this, context.point(node))
        self._bind(frame, function.parameters, arguments, node)
        context.frames.append(frame)
        value = self._execute(frame)
        self.safeguards[function].update(
            key for key, count in self._safeguards_so_far().items() if count > before[key]
        )
        if value is None and function.returns.name not in ("", "void", "auto"):
            value = context.fresh(function.returns)
        elif function.returns.name:
            value = (
                self.converted(value, function.returns, function.head)
                if value != 0 or not function.returns.pointer
                else 0
            )
        context.frames.pop()
        return value

    def _safeguards_so_far(self) -> dict[str, int]:
        library = self.library
        return {
            "check": library.launches.fetches,
            "wait": library.streams.waits,
            "select": self.context.state.selected,
        }

    def _repeat(self, function: Function, arguments: list[Value | Variable], this: Object | None) -> Value:
        """Takes a function to do again what it did before, without going through it."""
        values = self._hand_over(arguments)
        if "check" in self.safeguards[function]:
            self.library.launches.check()
        if "wait" in self.safeguards[function]:
            self.library.host_waits(None)
        self.context.state.selected |= "select" in self.safeguards[function]
        handles = [self.context.peek(v.location) if isinstance(v, Address) else v for v in values]
        if any(is_kind(value, Kind.HANDLE) for value in handles) and "Set" in function.text:
            forget(self.library, handles)
        return self._skip(arguments, this)

    def _worth_following(self, function: Function, arguments: list[Value | Variable]) -> bool:
        """Host-only code matters for what it reads, stores or hands back: mostly in accessors."""
        context = self.context
        values = [context.peek(a.location) if isinstance(a, Variable) else a for a in arguments]
        if any(isinstance(value, Closure) or is_kind(value, *_FOLLOWED_ANYWHERE) for value in values):
            return True
        nesting = sum(not context.relevance.of(frame.function) for frame in context.frames)
        if context.state.in_flight:
            return nesting < 3
        return nesting < 2 and (len(function.text) < _ACCESSOR_LENGTH or not self.entered[function])

    def _skip(self, arguments: list[Value | Variable], this: Object | None) -> Value:
        """Forgets the constants that the function could have changed."""
        store = self.context.state.store
        changed = [each.location for each in arguments if isinstance(each, Variable | Address)]
        holders = [this, *arguments, *(store.get(location) for location in changed)]
        for holder in holders:
            if isinstance(holder, Object) and holder.made:
                lineage = self.symbols.lineage(holder.type.name, self.context.unit)
                changed += [(holder, name) for owner in lineage for name in owner.fields]
        store.update(
            {
                location: None
                for location in changed
                if isinstance(store.get(location), int | str)
                or is_kind(store.get(location), Kind.DEFAULT_STREAM)
            }
        )
        return None

    def _default(self, node: Node | None) -> Value:
        """A default argument may be written in another file, so only its simplest forms are read."""
        if node is None:
            return None
        if node.kind == "call" and len(node.children) == 1:
            if is_stream_type(canonical(node.children[0].text)):
                return 0
            row = library_function(canonical(node.children[0].text)) or {}
            return self.library.current_stream() if row.get("kind") == "current" else None
        return (
            self.evaluate(node)
            if node.kind == "number" or (node.kind == "name" and not self.local(node.text))
            else None
        )

    def _bind(
        self, frame: Frame, parameters: Sequence[Node], arguments: Sequence[Value | Variable], node: Node
    ) -> None:
        scope: dict[str, Variable] = {}
        frame.scopes.append(scope)
        for position, parameter in enumerate(parameters):
            argument = arguments[position] if position < len(arguments) else None
            if parameter.text.startswith("..."):
                self._hand_over(arguments[position:])
            elif isinstance(argument, Variable):
                scope[parameter.text] = Variable(argument.location, argument.type, parameter=True)
            else:
                location = Object(Kind.VARIABLE), parameter.text
                scope[parameter.text] = Variable(location, parameter.type, parameter=True)
                self.context.state.store[location] = self.converted(argument, parameter.type, node)
                frame.owned.append(location)

    def _call_closure(self, closure: Closure, values: list[Value], node: Node) -> Value:
        context = self.context
        if self.steps > MAX_STEPS or len(context.frames) > MAX_DEPTH:
            return self._not_followed("", list(values), node)
        parameters, body = closure.node.children
        call = context.point(node) if closure.function is not context.frames[-1].function else None
        frame = Frame(closure.function, closure.this, call, list(closure.scopes))
        self._bind(frame, parameters.children, values, node)
        context.frames.append(frame)
        value = self._execute(frame, body)
        context.frames.pop()
        return value
