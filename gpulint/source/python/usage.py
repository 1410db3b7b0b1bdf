"""Where each node of a module stands, and where each variable is bound and read, on any path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpulint.source.project import Project
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered


@dataclass
class Variable:
    is_local: bool = False
    # The expression assigned to it whole; else the node that binds it, such as a parameter or a loop.
    bindings: list[nodes.Node] = field(default_factory=list)
    reads: list[nodes.Name] = field(default_factory=list)


class Usage:
    """Names bound in a class's body or a comprehension count with the scope around it."""

    def __init__(self, module: nodes.Module) -> None:
        self.parents: dict[nodes.Node, nodes.Node] = {}
        pending: list[nodes.Node] = [module]
        for node in pending:
            pending += (children := list(nodes.children(node)))
            self.parents.update(dict.fromkeys(children, node))
        self._module = module
        self._expressions = {
            (one.start, one.end): one for one in pending if isinstance(one, nodes.Expression)
        }
        self._variables: defaultdict[tuple[nodes.Node, str], Variable] = defaultdict(Variable)
        # `global` and `nonlocal` are not resolved: all that bear such a name are one variable.
        self._shared = {name for one in pending if isinstance(one, nodes.Declare) for name in one.names}
        reads = []
        for node in pending:
            if binding := self._binding(node):
                name, source = binding
                scope = next(self._scopes(node, name))
                self._variables[scope, name].bindings.append(source)
                self._variables[scope, name].is_local = scope is not module
            elif isinstance(node, nodes.Name):
                reads.append(node)
        for read in reads:
            self.variable(read).reads.append(read)

    def expression(self, start: int, end: int) -> nodes.Expression | None:
        return self._expressions.get((start, end))

    def ancestors(self, node: nodes.Node) -> Iterator[nodes.Node]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def variable(self, read: nodes.Name) -> Variable:
        keys = ((scope, read.name) for scope in self._scopes(read, read.name))
        return self._variables[
            next((key for key in keys if key in self._variables), (self._module, read.name))
        ]

    def imported_name(self, node: nodes.Expression | None) -> str:
        """The dotted name of an expression whose root is bound by one import and by nothing else."""
        if isinstance(node, nodes.Attribute):
            owner = self.imported_name(node.owner)
            return owner and f"{owner}.{node.name}"
        if not isinstance(node, nodes.Name):
            return ""
        found = set(map(_imported, self.variable(node).bindings)) or {f"builtins.{node.name}"}
        return found.pop() if len(found) == 1 else ""

    def imports(self, module: str) -> bool:
        """Whether a module's name means that module throughout the file."""
        variables = (found for (_, name), found in self._variables.items() if name == module)
        bindings = self._variables[self._module, module].bindings
        return bool(bindings) and all(
            _imported(one) == module for found in variables for one in found.bindings
        )

    def _scopes(self, node: nodes.Node, name: str) -> Iterator[nodes.Node]:
        if name not in self._shared:
            yield from (one for one in self.ancestors(node) if isinstance(one, nodes.Function))
        yield self._module

    def _binding(self, node: nodes.Node) -> tuple[str, nodes.Node] | None:
        if isinstance(node, nodes.Parameter | nodes.Function | nodes.Class):
            return node.name, node
        if isinstance(node, nodes.Import):
            return node.binds, node
        if not isinstance(node, nodes.Name):
            return None
        target: nodes.Node = node
        while isinstance(holder := self.parents[target], nodes.Display | nodes.Starred):
            target = holder
        if isinstance(holder, nodes.Assign) and target in holder.targets:
            is_whole = holder.targets == [node] and not isinstance(self.parents[holder], nodes.Class)
            return node.name, holder.value if is_whole and holder.value else holder
        return (node.name, holder) if getattr(holder, "target", None) is target else None


def _imported(binding: nodes.Node) -> str:
    if not isinstance(binding, nodes.Import) or binding.level:
        return ""
    if binding.name:
        return f"{binding.module}.{binding.name}"
    return binding.module if binding.alias else binding.binds


def usage_of(project: Project, path: str) -> Usage:
    """A query: `project.derived(usage_of, path)`."""
    return Usage(project.derived(lowered, path))
