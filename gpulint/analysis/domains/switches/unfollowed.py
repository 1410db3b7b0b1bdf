"""Finds, by their names, the functions that set a switch and may have run although no call was followed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gpulint.analysis.domains.switches import table
from gpulint.analysis.domains.switches.relevance import main_guards, sets_switches
from gpulint.analysis.domains.switches.roots import is_test
from gpulint.analysis.model import names
from gpulint.analysis.model.machine import Machine
from gpulint.knowledge import torch as knowledge
from gpulint.source.project import Project
from gpulint.source.python import imports, nodes
from gpulint.source.python.modules import lowered
from gpulint.source.python.usage import Usage, usage_of
from gpulint.source.text import Span


class _Code(NamedTuple):
    """A function's own statements, or a module's."""

    node: nodes.Function | nodes.Module
    names: set[str]  # that lead to it: `f`; or `.method` and `Class.*`; or `Class` for a constructor
    slots: set[str]  # that it writes itself
    mentions: set[str]
    values: dict[str, nodes.Node]  # the names that it hands on without calling them


class UnfollowedSetters:
    def __init__(self, vm: Machine) -> None:
        self._vm = vm
        files = sorted(imports.reachable(vm.project, vm.facts.path, *vm.facts.target.source_roots))
        self._was_run = {path for path, scope in vm.modules.items() if scope}
        has_setters = any(vm.project.derived(sets_switches, path) for path in files)
        self._code = [
            (path, code)
            for path in files
            if has_setters and names.module_scope(vm, path)
            for code in vm.project.derived(_code_in, path, path == vm.facts.path)
        ]

    def reached_by(self, calls: dict[str, Span]) -> Iterator[tuple[set[str], Span, str]]:
        """The slots that may have been written, with the place and name that lead to the write."""
        slots, leads = self._slots_by_name(), dict(calls)
        for path, code in self._code:
            if code.node in self._vm.entered or (
                isinstance(code.node, nodes.Module) and path in self._was_run
            ):
                for name, node in code.values.items():
                    leads.setdefault(name, Span(path, node.start, node.end))
        for name, span in leads.items():
            if name in slots:
                yield slots[name], span, "a computed call" if name == "*" else name.strip(".*")

    def _slots_by_name(self) -> dict[str, set[str]]:
        """What calling each name may write, through functions that were never entered."""
        unseen = [code for _, code in self._code if code.node not in self._vm.entered]
        found: dict[str, set[str]] = {}
        changed = True
        while changed:
            changed = False
            for code in unseen:
                slots = code.slots.union(*(found[name] for name in found.keys() & code.mentions))
                for name in code.names if slots else ():
                    changed |= not slots <= found.setdefault(name, set())
                    found[name] |= slots
        return found


def _code_in(project: Project, path: str, is_run: bool) -> list[_Code]:
    module, usage = project.derived(lowered, path), project.derived(usage_of, path)
    skipped = set() if is_run else {statement for guard in main_guards(module) for statement in guard.then}
    found = [_Code(module, set(), set(), set(), {})]
    for code in found:
        pending = list(nodes.children(code.node))
        for node in pending:
            if isinstance(node, nodes.Function):
                found.append(_Code(node, _names(usage, node), set(), set(), {}))
                if _is_handed_on(usage, node):
                    code.values.setdefault(_own_name(usage, node), node)
            elif node not in skipped:
                _note(usage, node, code)
                pending += nodes.children(node)
    return found


def _own_name(usage: Usage, function: nodes.Function) -> str:
    if isinstance(usage.parents[function], nodes.Lambda):
        return f"the lambda at character {function.start}"
    return "." * isinstance(usage.parents[function], nodes.Class) + function.name


def _names(usage: Usage, function: nodes.Function) -> set[str]:
    owner, name = usage.parents[function], _own_name(usage, function)
    if is_test(function):
        return set()
    if not isinstance(owner, nodes.Class):
        return {name, f".{name}", "*"}
    return {owner.name, f".{owner.name}"} if function.name == "__init__" else {name, f"{owner.name}.*"}


def _is_handed_on(usage: Usage, function: nodes.Function) -> bool:
    """A decorator may register the function, as a command or in a table."""
    decorators = (usage.imported_name(nodes.callee_or_self(node)) for node in function.decorators)
    wrapping = knowledge.names("switches", "unfollowed", "wrapping")
    return isinstance(usage.parents[function], nodes.Lambda) or any(
        name not in wrapping for name in decorators
    )


def _note(usage: Usage, node: nodes.Node, code: _Code) -> None:
    if isinstance(node, nodes.Name | nodes.Attribute):
        holder, name = usage.parents[node], "." * isinstance(node, nodes.Attribute) + node.name
        dotted = usage.imported_name(node)
        if isinstance(holder, nodes.Assign) and node in holder.targets:
            if isinstance(node, nodes.Attribute) and (row := table.switches("attribute").get(dotted)):
                code.slots.update(row.slots)
        elif isinstance(holder, nodes.Call) and (row := table.switches("call").get(dotted)):
            code.slots.update(row.slots)
        elif isinstance(node, nodes.Attribute) or _may_be_a_function(usage, node):
            code.mentions.add(name)
            # An attribute of anything but a module or `self` is far more often data than a method.
            is_named = isinstance(node, nodes.Name) or dotted or node.path == f"self.{node.name}"
            if is_named and not isinstance(
                holder, nodes.Call | nodes.Attribute | nodes.Class | nodes.Parameter
            ):
                code.values.setdefault(name, node)


def _may_be_a_function(usage: Usage, read: nodes.Name) -> bool:
    bindings = usage.variable(read).bindings
    return not bindings or any(
        isinstance(one, nodes.Function | nodes.Class | nodes.Import) for one in bindings
    )
