"""Classes and functions that a program picks by a string: from a module, or from a registry."""

from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.switches.options import Option, usual_value
from gpulint.analysis.facts import Configured, Unfollowed
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import names
from gpulint.analysis.model.aside import rewound
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    UNKNOWN,
    Call,
    Class,
    Constant,
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Package,
    Value,
    noted,
)
from gpulint.findings import Obstacle
from gpulint.source.python import nodes
from gpulint.source.text import Span

_MOST_DEFINITIONS = 4


@frozen
class Unnamed(Fact):
    """It was picked by a name that is not known, which matters once it is called."""

    span: Span


def picked(vm: Machine, name: Value | None, found: Value | None, span: Span) -> Value:
    """Notes the line of a configuration that named a class, or that nothing was found."""
    if found is None or found is UNKNOWN:
        return noted(UNKNOWN, Unnamed(span))
    option = name.note(Option) if name else None
    if option and option.entry and isinstance(found, Class | Function):
        whole = Span(found.scope.path, found.node.start, found.node.end)
        vm.facts.add(Configured(whole, option.entry, f"names `{found.node.name}`"))
    return found


def by_dotted_name(vm: Machine, name: Value | None, span: Span) -> Value:
    text = usual_value(name)
    found = names.dotted(vm, vm.frame.scope.path, text) if isinstance(text, str) else None
    return picked(vm, name, found, span)


def is_library_registry(value: Value | None) -> bool:
    return isinstance(value, External) and (value.name.endswith("Registry()") or ".registry." in value.name)


def from_library_registry(vm: Machine, registry: Value | None, name: Value | None, span: Span) -> Value:
    """The definition under `@registry.register…`; with no registry, under that of any library."""
    for definition, decorator in _decorated(vm, name):
        head = nodes.callee_or_self(decorator)
        if isinstance(head, nodes.Attribute) and head.name.startswith("register"):
            with vm.inside(_frame_of(definition)):
                owner = vm.evaluate(head.owner)
            given = [getattr(one.value, "value", None) for one in getattr(decorator, "arguments", ())]
            keys = [one for one in given if isinstance(one, str)] or [definition.node.name]
            if usual_value(name) in keys and (owner is registry if registry else is_library_registry(owner)):
                return picked(vm, name, definition, span)
    return picked(vm, name, None, span)


def _decorated(vm: Machine, name: Value | None) -> Iterator[tuple[Class | Function, nodes.Expression]]:
    text = usual_value(name)
    for symbol in vm.index.decorated(text)[:_MOST_DEFINITIONS] if isinstance(text, str) else ():
        scope = names.module_scope(vm, symbol.path)
        definition = names.member(vm, scope, symbol.name) if scope else None
        if isinstance(definition, Class | Function):
            yield from ((definition, one) for one in definition.node.decorators)


def _frame_of(definition: Class | Function) -> Frame:
    scope = definition.scope.parent or definition.scope
    return Frame(scope, in_setup=True, on_demand=True)


class Lookups(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._is_registering = False

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if callee.notes and (unnamed := callee.note(Unnamed)):
            spelt = (
                self.vm.spelling(nodes.callee_or_self(call.node)) if isinstance(call.node, nodes.Call) else ""
            )
            self.vm.facts.add(Unfollowed(unnamed.span, Obstacle.CLASS_NAME, spelt))
        return None

    def called(self, call: Call, result: Value) -> Value:
        vm, name, first = self.vm, call.name, call.get(0)
        if name == "builtins.getattr" and isinstance(first, Package | External) and _is_module(first):
            return (
                result if isinstance(call.get(1), Constant) else self._member(first, call.get(1), call.span)
            )
        if name in ("importlib.import_module", "pydoc.locate") and first and first.note(Option):
            return by_dotted_name(vm, first, call.span)
        if name == "builtins.eval" and isinstance(text := usual_value(first), str) and text.isidentifier():
            return picked(vm, first, names.lookup(vm, vm.frame.scope, text), call.span)
        if name.endswith(".get") and first:
            if is_library_registry(call.receiver):
                return from_library_registry(vm, call.receiver, first, call.span)
            return self._entry(call.receiver, first, result, call.span)
        return result

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator != "[]":
            return result
        vm, (owner, key) = self.vm, operands
        if isinstance(owner, External) and owner.name.endswith(".__dict__") and _is_module(owner):
            return self._member(names.dotted(vm, span.path, owner.name.rpartition(".")[0]), key, span)
        if isinstance(owner, External) and owner.name == "builtins.globals()":
            scope, text = names.module_scope(vm, span.path), usual_value(key)
            return picked(vm, key, names.member(vm, scope, str(text)) if scope else None, span)
        return self._entry(owner, key, result, span)

    def _member(self, module: Value, name: Value | None, span: Span) -> Value:
        text = usual_value(name)
        is_known = isinstance(text, str) and text.isidentifier()
        found = self.vm.attribute(module, str(text), span) if is_known else None
        # Anything but a definition, such as a dtype or a setting, may well be chosen otherwise.
        is_code = isinstance(found, Class | Function | External | Package)
        return picked(self.vm, name, found if is_code else None, span)

    def _entry(self, table: Value | None, key: Value, result: Value, span: Span) -> Value:
        if not isinstance(table, Mapping) or self._is_registering or self.vm.frame.in_step:
            return result
        text = usual_value(key)
        if isinstance(text, str) and isinstance(row := table.cells.get(text), Class | Function):
            return picked(self.vm, key, row, span)
        if table.cells or not self._is_global(table):
            return result
        found = self._registered(table, key)
        return picked(self.vm, key, found, span) if found or result is UNKNOWN else result

    def _is_global(self, table: Mapping) -> bool:
        """Whether a module holds it: by itself, in an object, or in a class."""
        for value in (one for scope in self.vm.modules.values() if scope for one in scope.cells.values()):
            holder = value.of if isinstance(value, Instance) else value
            held = [value, *(value.attributes.values() if isinstance(value, Instance) else ())]
            if table in held or (isinstance(holder, Class) and table in holder.scope.cells.values()):
                return True
        return False

    def _registered(self, table: Mapping, name: Value) -> Value | None:
        """Runs the decorators of the definitions that may go by a name, and sees what the table gets."""
        vm, found = self.vm, None
        # As an import would run them: a call with no effects is otherwise not followed.
        self._is_registering, was_script_run, vm.is_script_run = True, vm.is_script_run, True
        for definition, decorator in _decorated(vm, name):
            with rewound(vm):
                with vm.inside(_frame_of(definition)):
                    vm.call(vm.evaluate(decorator), Call(vm.span(decorator), [definition], node=decorator))
                found = found or table.cells.get(usual_value(name))
        self._is_registering, vm.is_script_run = False, was_script_run
        return found


def _is_module(value: Package | External) -> bool:
    return isinstance(value, Package) or "(" not in value.name
