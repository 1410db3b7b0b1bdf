"""The interpreter's last layer: what a call or a constructor refers to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from gpulint.analysis.native.calls import Calls
from gpulint.analysis.native.context import Context, Frame
from gpulint.analysis.native.external_calls import call_function, call_method, unknown_code
from gpulint.analysis.native.library import Call
from gpulint.analysis.native.names import (
    canonical,
    in_library,
    is_stream_type,
    library_function,
    listed,
    pattern,
)
from gpulint.analysis.native.symbols import BINDERS
from gpulint.analysis.native.values import (
    Closure,
    Kind,
    Object,
    Value,
    Variable,
    is_kind,
    objects,
    options,
)
from gpulint.source.native.nodes import Node, Type, last_name, named_type, words_in

_CONSTRUCTIBLE = "guards", "stream-guards", "streams", "host-containers", "device-containers"


class Interpreter(Calls):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.arguments: list[Value] = []
        self.handlers.update({"call": self._call, "launch": self._launch, "new": self._new})

    def run(self) -> None:
        context, entry = self.context, self.context.entry
        is_method = self.symbols.is_method(entry)
        this = Object(type=named_type(entry.scope.owner)) if is_method else None
        frame = Frame(entry, this, scopes=[{}])
        context.frames.append(frame)
        for parameter in entry.parameters:
            # What a reference names outlives the call.
            location = Object(Kind.OPAQUE if parameter.type.reference else Kind.VARIABLE), parameter.text
            frame.scopes[0][parameter.text] = Variable(location, parameter.type, parameter=True)
            self.arguments.append(context.fresh(parameter.type, among=context.globals))
            context.state.store[location] = self.arguments[-1]
        self._execute(frame)

    def _launch(self, node: Node) -> None:
        callee, settings, *arguments = node.children
        kernel = self.evaluate(callee)
        configuration = self._library_arguments(settings.children)
        call = Call(self.context.point(node), "", self._values(arguments))
        self.library.start_kernel(
            call, kernel, configuration[3] if len(configuration) > 3 else 0, call.arguments, {}
        )

    def _values(self, nodes: Sequence[Node]) -> list[Value]:
        return [self.evaluate(node) for node in nodes]

    def _library_arguments(self, nodes: Sequence[Node]) -> list[Value]:
        """A wrapper class stands for the handle, stream or pointer to which it converts."""
        values = self._values(nodes)
        for position, value in enumerate(values):
            if converted := self.call_operator(value, "operator", nodes[position]):
                values[position] = converted[0]
        return values

    def _call(self, node: Node) -> Value:
        discarded = self.discarded is node
        callee, *arguments = node.children
        if callee.kind == "member":
            return self._call_method(node, discarded=discarded)
        if callee.kind == "name" and not self.variable(callee.text):
            return self._call_named(callee.text, node, discarded=discarded)
        target = self.evaluate(callee)
        if all(isinstance(option, (Closure, str)) for option in options(target)):
            return self.alternatives(
                [partial(self._call_value, each, node, discarded) for each in options(target)]
            )
        if is_kind(target, Kind.POLICY):
            return target
        for obj in objects(target):
            if found := self.symbols.methods(obj.type.name, "operator()", self.context.unit):
                return self._call_project(found, arguments, node, obj)
        call = self._external_call("operator()", node)
        if is_kind(target, Kind.CUTLASS):
            return call_method(self.library, call, target, discarded=discarded)
        unknown_code(self.library, call, discarded=discarded)
        return None

    def _call_value(self, target: Value, node: Node, discarded: bool) -> Value:
        if isinstance(target, Closure):
            return self._call_closure(target, self._values(node.children[1:]), node)
        return self._call_named(str(target), node, discarded=discarded)

    def _call_named(self, name: str, node: Node, *, discarded: bool) -> Value:
        context, symbols, library = self.context, self.symbols, self.library
        callee, *arguments = node.children
        frame, spelled = context.frames[-1], canonical(name)
        last = last_name(spelled)
        if row := library_function(spelled):
            call = Call(context.point(node), name, self._library_arguments(arguments))
            return None if discarded and row.get("only-reports") else library.apply(call, row)
        if spelled in ("swap", "std::swap", "std::tie"):
            return self._exchange(arguments, swaps=last == "swap")
        if spelled == "std::addressof" and arguments:
            return self.evaluate(Node("address", node.start, node.end, children=arguments))
        if last in ("make_unique", "make_shared"):
            made = callee.type.text.partition("<")[2].rpartition(">")[0]
            return self.construct(named_type(made)._replace(array=made.endswith("]")), arguments, node)
        if not in_library(spelled):
            owner = frame.function.scope.owner
            if frame.this and "::" not in name and (found := symbols.methods(owner, name, context.unit)):
                this = (
                    frame.this if name != owner else Object(type=named_type(owner), made=context.point(node))
                )
                return self._call_project(found, arguments, node, this) or (this if name == owner else None)
            if last == "apply" and (found := symbols.functions(name[:-5] + "forward", context.unit)):
                return self._call_project(
                    found, [Node("other", node.start, node.end), *arguments], node, None
                )
            if not symbols.lineage(last, context.unit) and (found := symbols.functions(name, context.unit)):
                return self._call_project(found, arguments, node, frame.this if "::" in name else None)
        if arguments and symbols.owns_pointer(last, context.unit):
            return self._values(arguments)[0]
        if self._is_constructible(callee.type if callee.type.name else named_type(name)):
            return self._temporary(callee.type if callee.type.name else named_type(name), node, discarded)
        return call_function(library, self._external_call(name, node), discarded=discarded)

    def _exchange(self, arguments: Sequence[Node], *, swaps: bool) -> Value:
        """The variables get each other's values, or unknown ones."""
        places = [place for place in map(self.place, arguments) if place]
        values = [self.context.load(place.location, place.type) for place in places]
        for place, value in zip(places, reversed(values), strict=True):
            self.context.state.store[place.location] = value if swaps and len(places) == 2 else None
        return None

    def _is_constructible(self, written: Type) -> bool:
        name = self.symbols.resolve(written, self.context.unit).name
        known = name in listed("types", *_CONSTRUCTIBLE)
        return known or (not in_library(written.text) and bool(self.symbols.lineage(name, self.context.unit)))

    def _temporary(self, written: Type, node: Node, discarded: bool) -> Value:
        state = self.context.state
        selected, current = state.selected, state.current
        value = self.construct(written, node.children[1:], node)
        if discarded and is_kind(value, Kind.GUARD):
            self.context.state.selected, self.context.state.current = selected, current
            self.library.devices.failed = "temporary", self.context.point(node)
        return value

    def _external_call(self, name: str, node: Node) -> Call:
        """Evaluates the arguments of code that is not followed, which is taken to run any lambda."""
        values = self._library_arguments(node.children[1:])
        ran, on_host = False, not name.startswith(("thrust::", "cub::"))
        for value in values:
            self.library.launches.examine(value)
            if isinstance(value, Closure) and on_host and self.context.state.live:
                before = self.context.state.copy()
                self.library.launches.examine(self._call_closure(value, [], node))
                self.context.state = self.context.state if self.context.state.live else before
                ran = True
        # All that a dispatch macro does is in its lambda.
        return Call(self.context.point(node), "AT_DISPATCH" if ran and name.isupper() else name, values)

    def _call_method(self, node: Node, *, discarded: bool) -> Value:
        callee, *arguments = node.children
        if callee.text in BINDERS and arguments and arguments[0].kind == "string":
            return None
        if callee.text in ("size", "stride", "numel", "dim"):
            return Object(Kind.COUNT)
        receiver = self.object_at(self.evaluate(callee.children[0]), callee)
        for obj in objects(receiver):
            if found := self.symbols.methods(obj.type.name, callee.text, self.context.unit):
                return self._call_project(found, arguments, node, obj)
        owner = self._referent(callee.children[0]) if callee.text == "reset" and arguments else None
        if owner and not is_kind(receiver, Kind.GUARD):
            self.store(owner.location, self.evaluate(arguments[0]), owner.type, node)
            return None
        if callee.text in listed("names", "elements"):
            self._values(arguments)
            return next((self.load(Variable((obj, "*"), Type()), node) for obj in objects(receiver)), None)
        return call_method(
            self.library, self._external_call(callee.text, node), receiver, discarded=discarded
        )

    def _new(self, node: Node) -> Value:
        made = self.construct(node.type, node.children, node)
        allocators = self.symbols.methods(node.type.name, "operatornew", self.context.unit)
        if isinstance(made, Object) and any("MallocManaged" in each.text for each in allocators):
            made.kind = Kind.MANAGED
        return made or Object(Kind.HOST, made=self.context.point(node))

    def construct(self, declared: Type, arguments: Sequence[Node], node: Node) -> Value:
        context = self.context
        resolved, point = self.symbols.resolve(declared, context.unit), context.point(node)
        name = resolved.name
        wrapped = declared.name in listed("types", "owning-pointers")
        plain = resolved.pointer or resolved.reference or resolved.array or wrapped
        if not plain and not is_stream_type(name) and self.symbols.lineage(name, context.unit):
            return self._construct_object(resolved, arguments, node)
        values = self._values(arguments)
        if name in listed("types", "guards") or name in listed("types", "stream-guards"):
            if values and name in listed("types", "stream-guards"):
                context.state.current = values[0] or Object(Kind.GIVEN_STREAM)
            if values:
                self.library.devices.select(
                    values[-1] if len(values) == 1 or values[0] == "kCUDA" else None, point
                )
            return Object(Kind.GUARD)
        if resolved.array or name in listed("types", "host-containers"):
            if len(values) == 2:
                self.library.memory.touch_through(values[0], node, "reads")
            text = (resolved.text + self._allocator_text(resolved)).lower()
            kind = Kind.PINNED if "pinned" in text else Kind.MANAGED if "managed" in text else Kind.HOST
            return Object(kind, resolved, point)
        if name == "device_ptr":
            return Object(Kind.DEVICE_ITERATOR, content=values[0] if values else None)
        if name == "cudaLaunchConfig_t":
            return self._launch_configuration(arguments, node)
        if resolved.text.startswith("cutlass::") and "::device::" in resolved.text.partition("<")[0]:
            return Object(Kind.CUTLASS, resolved, point)
        if (
            values
            and not in_library(resolved.text)
            and pattern("names", "may-select").search(name)
            and not plain
        ):
            context.state.selected = True
        if is_stream_type(name) and (node.kind != "declare" or node.children) and not values:
            return 0
        copied = len(values) == 1 and name not in listed("types", "device-containers")
        return values[0] if copied else None

    def _allocator_text(self, container: Type) -> str:
        """How the project's own allocator, if the container has one, gets its memory."""
        names = words_in(container.text.partition(",")[2])
        found = [each for name in names for each in self.symbols.methods(name, "allocate", self.context.unit)]
        return " ".join(each.text for each in found)

    def _launch_configuration(self, arguments: Sequence[Node], node: Node) -> Object:
        config = Object(made=self.context.point(node))
        named = [each.children[0] for each in arguments if each.kind == "field" and each.text == "stream"]
        given = named or [each for each in arguments[3:4] if each.kind != "field"]
        self.context.state.store[config, "stream"] = self.evaluate(given[0]) if given else 0
        return config

    def _construct_object(self, declared: Type, arguments: Sequence[Node], node: Node) -> Value:
        context = self.context
        obj = Object(type=declared, made=context.point(node))
        lineage = self.symbols.lineage(declared.name, context.unit)
        fields = [
            (owner.unit, field)
            for owner in lineage
            for field in owner.fields.values()
            if not field.type.static
        ]
        for unit, field in fields:
            if field.children:
                context.state.store[obj, field.text] = self.constant(field, unit)
        if constructors := self.symbols.methods(declared.name, declared.name, context.unit):
            if not any(self._fits(constructor, len(arguments)) for constructor in constructors):
                values = self._values(arguments)
                return values[0] if len(values) == 1 else Object(type=declared)
            self._call_project(constructors, arguments, node, obj)
        elif declared.name in lineage[0].unit.prototypes:
            self._not_followed(declared.name, [obj, *self._values(arguments)], node)
        else:
            if node.kind != "declare" or node.children:
                context.zero_streams(obj, context.point(node))
            for (_, field), given in zip(fields, arguments, strict=False):
                name = given.text if given.kind == "field" else field.text
                value = self.evaluate(given.children[0] if given.kind == "field" else given)
                if isinstance(value, Object) and value.type.name == declared.name and len(arguments) == 1:
                    return value
                self.store((obj, name), value, field.type if name == field.text else Type(), given)
        return obj

    def destroy(self, value: Value, node: Node) -> None:
        self.call_operator(value, "~" + objects(value)[0].type.name, node)


def interpret(context: Context) -> Interpreter | None:
    """Runs an entry point, unless it cannot be read."""
    if context.entry.damaged:
        return None
    interpreter = Interpreter(context)
    try:
        interpreter.run()
    except RecursionError:
        return None
    finally:
        interpreter.handlers.clear()  # they refer back to it, which would leave the run to the collector
    return interpreter
