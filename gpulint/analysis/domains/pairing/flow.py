"""Follows an event or a handle to everything that can get hold of it, to learn whether anything uses it.

An attribute is known by its name alone, and containers by the keys that are written out. Whatever cannot be
followed counts as a use, so a value that comes out unused is unused on every path.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from gpulint.analysis.domains.ordering.base import listed
from gpulint.analysis.domains.pairing import outside
from gpulint.analysis.domains.pairing.outline import name_of, receiver_of
from gpulint.analysis.domains.pairing.tree import Tree
from gpulint.analysis.facts import Facts
from gpulint.knowledge import table
from gpulint.source.python import nodes

Step = nodes.Literal  # a key or position in a container; `None` is any
Path = tuple[Step, ...]  # from a value down to the event or handle in it
_DEEPEST = 4
_ADDING = table("ordering")["pairing"]["adding"].split()
_ONLY_LOOKS = (
    nodes.Evaluate,
    nodes.If,
    nodes.While,
    nodes.Assert,
    nodes.Comparison,
    nodes.Unary,
    nodes.Template,
)


class Flow:
    def __init__(self, facts: Facts, tree: Tree, home: nodes.Function | None) -> None:
        self._facts, self._tree, self._home = facts, tree, home
        self.is_used = False
        self.makers: list[nodes.Call] = []  # the constructors of events that were met on the way back
        self.returned: list[Path] = []  # from `home`
        self._seen: set[tuple[Callable[[Any, Path], None], object, Path]] = set()
        self._pending: list[tuple[Callable[[Any, Path], None], object, Path]] = []
        self.is_recorded = False
        self._was_taken_out = False  # of a container, so that it may be anything that was put in
        self._insertions: list[tuple[Callable[[Any, Path], None], object, Path]] = []
        self._shared: list[Callable[[], bool]] = []  # questions about other files, which are asked last

    def from_result(self, node: nodes.Expression, path: Path = ()) -> Flow:
        return self._run(self._onward, node, path)

    def from_holder(self, node: nodes.Expression) -> Flow:
        """Of a value that was there before, so that others may hold it too."""
        return self._run(self._back, node, ())

    def from_field(self, attribute: nodes.Attribute) -> Flow:
        return self._run(self._field, attribute, ())

    def from_parameter(self, parameter: nodes.Parameter) -> Flow:
        return self._run(self._variable, parameter, ())

    def _run(self, step: Callable[[Any, Path], None], node: object, path: Path) -> Flow:
        self._go(step, node, path)
        while self._pending and not self.is_used:
            step, node, path = self._pending.pop()
            step(node, path)
            while self._was_taken_out and self._insertions:
                self._go(*self._insertions.pop())
        self.is_used = self.is_used or any(is_shared() for is_shared in self._shared)
        return self

    def _go(self, step: Callable[[Any, Path], None], node: object, path: Path) -> None:
        self.is_used |= len(path) > _DEEPEST
        if node is not None and (step, node, path) not in self._seen:
            self._seen.add((step, node, path))
            self._pending.append((step, node, path))

    def _onward(self, node: nodes.Expression, path: Path) -> None:
        """What is done with the value of an expression."""
        parent = self._tree.parents[node]
        if isinstance(parent, nodes.Assign):
            for target in parent.targets:
                self._go(self._bind, target, path)
        elif isinstance(parent, nodes.For | nodes.Clause):
            self._go(self._bind, parent.target if node is parent.source else None, path[1:])
        elif isinstance(parent, nodes.Walrus):
            self._go(self._bind, parent.target, path)
            self._go(self._onward, parent, path)
        elif isinstance(parent, nodes.Update):
            self._go(self._back, parent.target, _anywhere(path))
        elif isinstance(parent, nodes.Logical | nodes.Conditional | nodes.Binary):
            is_test = isinstance(parent, nodes.Conditional) and node is parent.test
            moved = _anywhere(path) if isinstance(parent, nodes.Binary) else path
            self._go(self._onward, None if is_test else parent, moved)
        elif isinstance(parent, nodes.Subscript) and node is parent.owner:
            self._element(parent, path)
        elif isinstance(parent, nodes.Attribute):
            self._member(parent, path)
        elif isinstance(parent, nodes.Argument):
            self._passed(parent, path)
        elif isinstance(parent, nodes.Return):
            self._returned(parent, path)
        elif steps := _steps_to(parent, node):
            self._go(self._onward, parent, (*steps, *path))
        else:
            self.is_used |= not isinstance(parent, _ONLY_LOOKS)

    def _element(self, node: nodes.Subscript, path: Path) -> None:
        if self._tree.binder(node):
            self._insertions.append((self._source, node, path[1:]))
        elif isinstance(node.index, nodes.Slice):
            self._go(self._onward, node, _anywhere(path))
        elif not path or _may_match(path[0], _step(node.index)):
            self._go(self._onward, node, path[1:])

    def _member(self, node: nodes.Attribute, path: Path) -> None:
        call, name = self._tree.parents[node], node.name
        if not path or not isinstance(call, nodes.Call):
            self.is_used |= name != "record"
            self.is_recorded = True
        elif name in (*_ADDING, "extend") and call.arguments:
            inner = _anywhere(path) if name == "extend" else path[1:]
            self._insertions.append((self._back, call.arguments[-1].value, inner))
            self._go(self._onward, call if name == "setdefault" else None, inner)
        elif name in listed("pairing", "taking"):
            self._go(self._onward, call, path[1:])
        elif name in ("values", "copy", "items"):
            self._go(self._onward, call, (None, 1, *path[1:]) if name == "items" else _anywhere(path))
        else:
            self.is_used |= name not in listed("pairing", "blind")

    def _passed(self, argument: nodes.Argument, path: Path) -> None:
        call = self._tree.parents[argument]
        assert isinstance(call, nodes.Call)
        name, receiver = name_of(call), receiver_of(call)
        if argument.keyword.startswith("*"):
            self.is_used = True
        elif targets := self._parameters(call, argument):
            for target in targets:
                self._go(self._variable if isinstance(target, nodes.Parameter) else self._field, target, path)
        elif receiver and name in _ADDING:
            self._go(self._back, receiver, (None, *path))
            self._go(self._onward, call, path)
        elif receiver and name == "extend":
            self._go(self._back, receiver, _anywhere(path))
        elif not receiver and name in listed("pairing", "copying"):
            self._go(self._onward, call, _anywhere(path))
        elif name == "record_event":
            self.is_recorded = True
            self._go(self._onward, call, path)
        else:
            self.is_used |= name not in listed("pairing", "blind")

    def _parameters(self, call: nodes.Call, argument: nodes.Argument) -> list[nodes.Node]:
        """Where an argument arrives, if the callee is plainly this file's: a parameter or a field."""
        tree, name, owner = self._tree, name_of(call), nodes.path_of(receiver_of(call))
        definitions: list[nodes.Function | nodes.Class] = [*tree.named(name, nodes.Function)]
        definitions += tree.named(name, nodes.Class)
        if len(definitions) != 1 or (receiver_of(call) and owner != "self") or name.startswith("__"):
            return []
        callee, skipped = definitions[0], int(owner == "self")
        slots: list[nodes.Name] | list[nodes.Parameter]
        if isinstance(callee, nodes.Class):
            methods = (one for one in callee.body if isinstance(one, nodes.Function))
            if constructor := next((one for one in methods if one.name == "__init__"), None):
                slots = constructor.parameters[1:]
            else:  # a base may have fields of its own, or be a tuple that is unpacked
                assigned = (one.targets[0] for one in callee.body if isinstance(one, nodes.Assign))
                slots = [one for one in assigned if isinstance(one, nodes.Name) and not callee.bases]
        elif callee.decorators or isinstance(tree.parents[callee], nodes.Class) != bool(skipped):
            return []
        else:
            slots = callee.parameters[skipped:]
            self._shared.append(lambda: bool(skipped) and outside.overrides(self._facts, name))
        position = call.arguments.index(argument)
        if any(one.keyword == "*" for one in call.arguments):
            return []
        if argument.keyword:
            return [one for one in slots if one.name == argument.keyword]
        is_plain = all(getattr(one, "kind", "") == "" for one in slots[: position + 1])
        return [*slots[position : position + 1]] if is_plain else []

    def _returned(self, statement: nodes.Return, path: Path) -> None:
        function = self._tree.enclosing(statement, nodes.Function)
        if function is self._home:
            self.returned.append(path)
        else:
            self.is_used = True

    def _bind(self, target: nodes.Expression, path: Path) -> None:
        if isinstance(target, nodes.Name):
            self.is_used |= self._tree.bindings(target) is None
            self._go(self._variable, target, path)
        elif isinstance(target, nodes.Attribute):
            self._go(self._field, target, path)
        elif isinstance(target, nodes.Subscript):
            is_slice = isinstance(target.index, nodes.Slice)
            self._go(self._back, target.owner, _anywhere(path) if is_slice else (_step(target.index), *path))
        elif isinstance(target, nodes.Display) and path and not _is_starred(target):
            for position, item in enumerate(target.items):
                self._go(self._bind, item if _may_match(path[0], position) else None, path[1:])
        else:
            self.is_used = True

    def _variable(self, binding: nodes.Name | nodes.Parameter, path: Path) -> None:
        if not self._tree.enclosing(binding, nodes.Function):  # a module's, which others may import
            self.is_used |= not binding.name.startswith("_") or binding.name in self._tree.strings
            self._shared.append(lambda: outside.names(self._facts, binding.name))
        for use in self._tree.uses(binding):
            self._go(self._onward, use, path)

    def _field(self, node: nodes.Attribute | nodes.Name, path: Path) -> None:
        tree = self._tree
        self.is_used |= node.name in tree.strings
        self._shared.append(lambda: self._is_read_outside(node))
        for use in tree.named(node.name, nodes.Attribute):
            if not tree.binder(use) and not isinstance(tree.parents[use], nodes.Call):  # else a method
                self._go(self._onward, use, path)

    def _is_read_outside(self, attribute: nodes.Attribute | nodes.Name) -> bool:
        return outside.reads(self._facts, self._tree, attribute)

    def _back(self, node: nodes.Expression, path: Path) -> None:
        """Who else holds the value of an expression."""
        tree = self._tree
        if isinstance(node, nodes.Name):
            bindings = tree.bindings(node)
            self.is_used |= bindings is None
            for binding in (one for one in bindings or () if node in tree.uses(one)):
                self._go(self._variable, binding, path)
                self._go(self._source, binding, path)
        elif isinstance(node, nodes.Attribute):
            self._go(self._field, node, path)
            self._sources_of_field(node.name, path)
        elif isinstance(node, nodes.Subscript):
            is_slice, self._was_taken_out = isinstance(node.index, nodes.Slice), True
            self._go(self._back, node.owner, _anywhere(path) if is_slice else (_step(node.index), *path))
        elif isinstance(node, nodes.Call):
            self._made_by(node, path)
        elif isinstance(node, nodes.Conditional):
            self._go(self._back, node.then, path)
            self._go(self._back, node.otherwise, path)
        elif isinstance(node, nodes.Logical | nodes.Binary):
            for side in node.left, node.right:
                is_count = isinstance(node, nodes.Binary) and node.operator == "*" and side is node.right
                self._go(self._back, None if is_count else side, _anywhere(path))
        elif isinstance(node, nodes.Display | nodes.Dictionary | nodes.Comprehension):
            members = [node.element] if isinstance(node, nodes.Comprehension) else _members(node)
            for member in members:
                steps = _steps_to(node, member)
                is_other = path and steps and not _may_match(path[0], steps[0])
                self._go(self._back, None if is_other else member, path[1:])
        else:
            self.is_used |= not isinstance(node, nodes.Constant)

    def _sources_of_field(self, name: str, path: Path) -> None:
        tree = self._tree
        stores = [one for one in tree.named(name, nodes.Attribute) if tree.binder(one)]
        keywords = tree.named(name, nodes.Argument)
        declared = (tree.parents[one] for one in tree.named(name, nodes.Name) if tree.binder(one))
        defaults = [
            one.value
            for one in declared
            if isinstance(one, nodes.Assign) and one.value and isinstance(tree.parents[one], nodes.Class)
        ]
        self.is_used |= not (stores or keywords or defaults)
        for store in stores:
            self._go(self._source, store, path)
        for value in *(one.value for one in keywords), *defaults:
            self._go(self._back, value, path)

    def _source(self, target: nodes.Node, path: Path) -> None:
        """Goes back from a target to the value that it was given."""
        parent = self._tree.parents[target]
        if isinstance(parent, nodes.Display) and isinstance(target, nodes.Expression):
            self._go(self._source, parent, (*_steps_to(parent, target), *path))
        elif isinstance(parent, nodes.Assign):
            self._go(self._back, parent.value, path)
            for other in parent.targets:
                self._go(self._bind, other, path)
        elif isinstance(parent, nodes.For | nodes.Clause):
            self._was_taken_out = True
            self._go(self._back, parent.source, (None, *path))
        else:
            self.is_used |= not isinstance(parent, nodes.Delete)

    def _made_by(self, call: nodes.Call, path: Path) -> None:
        name, receiver = name_of(call), receiver_of(call)
        if name.endswith("Event") or re.search(r"default_factory=[\w.]*Event\b", self._tree.text(call)):
            self.makers.append(call)
        elif receiver and name in listed("pairing", "taking"):
            self._was_taken_out = True
            self._go(self._back, receiver, (None, *path))
            for default in call.arguments[1:]:
                self._go(self._back, default.value, path)
        elif name in listed("pairing", "copying") and not receiver and call.arguments:
            self._go(self._back, call.arguments[0].value, _anywhere(path))
        else:
            self.is_used |= name not in listed("pairing", "making") or (
                name == "dict" and bool(call.arguments)
            )


def _step(index: nodes.Expression | None) -> Step:
    return index.value if isinstance(index, nodes.Constant) else None


def _may_match(first: Step, second: Step) -> bool:
    return first is None or second is None or first == second


def _anywhere(path: Path) -> Path:
    return (None, *path[1:]) if path else path


def _is_starred(display: nodes.Display) -> bool:
    return any(isinstance(item, nodes.Starred) for item in display.items)


def _members(node: nodes.Display | nodes.Dictionary) -> list[nodes.Expression]:
    return node.items if isinstance(node, nodes.Display) else node.values


def _steps_to(container: nodes.Node, member: nodes.Expression) -> Path:
    """The one step from a display to a member of it; none for anything else."""
    if isinstance(container, nodes.Display):
        is_fixed = container.kind == "tuple" and not _is_starred(container)
        return (container.items.index(member) if is_fixed else None,)
    if isinstance(container, nodes.Dictionary) and member in container.values:
        key = container.keys[container.values.index(member)]
        return (_step(key),) if key else ()
    return (None,) if isinstance(container, nodes.Comprehension) and member is container.element else ()
