"""A module's nodes with their parents, and which assignment of a variable can reach which use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeVar

from gpulint.analysis.model.machine import Machine
from gpulint.source.python import nodes

N = TypeVar("N", bound=nodes.Node)
_LOOPS = (nodes.For, nodes.While, nodes.Comprehension)


class Tree:
    def __init__(self, module: nodes.Module, text: str) -> None:
        self.source = text
        self.parents: dict[nodes.Node, nodes.Node] = {}
        self.calls: list[nodes.Call] = []
        self.strings: set[str] = set()
        self._declared: set[str] = set()  # global or nonlocal, somewhere
        self._named: defaultdict[str, list[nodes.Node]] = defaultdict(list)
        pending: list[tuple[Any, nodes.Node]] = [(module.body, module)]
        while pending:
            item, parent = pending.pop()
            if isinstance(item, list):
                pending += ((member, parent) for member in item)
            elif isinstance(item, nodes.Node):
                self._note(item, parent)
                pending += ((getattr(item, name), item) for name in item.__slots__ if name != "paths")
        self.calls.sort(key=lambda call: call.start)

    def _note(self, node: nodes.Node, parent: nodes.Node) -> None:
        self.parents[node] = parent
        if isinstance(node, nodes.Name | nodes.Attribute | nodes.Function | nodes.Class | nodes.Parameter):
            self._named[node.name].append(node)
        elif isinstance(node, nodes.Argument):
            self._named[node.keyword].append(node)
        elif isinstance(node, nodes.Declare):
            self._declared.update(node.names)
        elif isinstance(node, nodes.Call):
            self.calls.append(node)
        elif isinstance(node, nodes.Constant) and isinstance(node.value, str):
            statement = self.enclosing(node, nodes.Statement)
            if statement and not self.source.startswith("__slots__", statement.start):
                self.strings.add(node.value)

    def text(self, node: nodes.Node) -> str:
        return self.source[node.start : node.end]

    def named(self, name: str, kind: type[N]) -> list[N]:
        return [node for node in self._named.get(name, ()) if isinstance(node, kind)]

    def above(self, node: nodes.Node) -> Iterator[nodes.Node]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def enclosing(self, node: nodes.Node, kind: type[N]) -> N | None:
        return next((one for one in self.above(node) if isinstance(one, kind)), None)

    def binder(self, node: nodes.Node) -> nodes.Node | None:
        """The statement or clause that assigns to a node, or deletes it."""
        while isinstance(parent := self.parents[node], nodes.Display | nodes.Starred):
            node = parent
        if isinstance(parent, nodes.Assign):
            return parent if node in parent.targets else None
        binds = isinstance(parent, nodes.For | nodes.Clause | nodes.With | nodes.Walrus | nodes.Delete)
        return parent if binds and getattr(parent, "target", None) is node else None

    def bindings(self, use: nodes.Name) -> list[nodes.Name | nodes.Parameter] | None:
        """All that bind a variable; `None` if that is not plain to see."""
        if use.name in self._declared:
            return None
        scopes: list[nodes.Function | None] = [
            one for one in self.above(use) if isinstance(one, nodes.Function)
        ]
        candidates: list[nodes.Name | nodes.Parameter] = [*self.named(use.name, nodes.Parameter)]
        candidates += filter(self.binder, self.named(use.name, nodes.Name))
        for scope in *scopes, None:
            if found := [one for one in candidates if self.enclosing(one, nodes.Function) is scope]:
                return found
        return None

    def uses(self, binding: nodes.Name | nodes.Parameter) -> list[nodes.Name]:
        """The reads that may see what a binding gave a variable."""
        scope, same = self.enclosing(binding, nodes.Function), self.named(binding.name, nodes.Name)
        same = [one for one in same if not scope or scope.start <= one.start < scope.end]
        rivals = [one for one in same if one is not binding and self.binder(one)]
        return [one for one in same if not self.binder(one) and self._reaches(binding, one, rivals)]

    def _reaches(self, binding: nodes.Node, use: nodes.Name, rivals: list[nodes.Name]) -> bool:
        if self.enclosing(use, nodes.Function) is not self.enclosing(binding, nodes.Function):
            return True  # a closure may run at any time
        shared = set(self.above(binding)).intersection(self.above(use))
        if any(isinstance(one, _LOOPS) for one in shared):
            return True
        binder = self.binder(binding)
        bound = binder.end if isinstance(binder, nodes.Assign) else binding.end
        if use.start < bound or any(_parts(one, binding, use) for one in shared):
            return False
        return not any(rival.start > bound and self._precedes(rival, use) for rival in rivals)

    def _precedes(self, binding: nodes.Name, use: nodes.Name) -> bool:
        """Whether every path to a use comes through a binding."""
        binder = self.binder(binding)
        if isinstance(binder, nodes.For):
            return _holds(binder.body, use)
        if not isinstance(binder, nodes.Assign) or not binder.value or binder.end > use.start:
            return False
        owner = self.parents[binder]
        bodies = (getattr(owner, name, []) for name in ("body", "then", "otherwise"))
        return any(binder in body and _holds(body, use) for body in bodies)


def tree_of(vm: Machine) -> Tree:
    """The checked file's."""
    if Tree not in vm.cache:
        vm.cache[Tree] = Tree(vm.module, vm.text_of(vm.facts.path))
    tree: Tree = vm.cache[Tree]
    return tree


def _holds(body: list[nodes.Statement], node: nodes.Node) -> bool:
    return bool(body) and body[0].start <= node.start and node.end <= body[-1].end


def _parts(branch: nodes.Node, first: nodes.Node, second: nodes.Node) -> bool:
    return isinstance(branch, nodes.If) and _holds(branch.then, first) and _holds(branch.otherwise, second)
