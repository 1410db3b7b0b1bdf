"""Resolves names: variables, lazily evaluated top levels, imports and builtins."""

from __future__ import annotations

import builtins

from gpulint.analysis.model.bindings import Binding, Bindings, bindings_in
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.join import join
from gpulint.analysis.model.machine import STEPS_PER_ENTRY, Machine
from gpulint.analysis.model.values import (
    UNKNOWN,
    Class,
    DType,
    External,
    Function,
    Imported,
    Instance,
    LazyScope,
    Package,
    Scope,
    Value,
)
from gpulint.knowledge import torch as knowledge
from gpulint.source.project import Project
from gpulint.source.python import imports, nodes
from gpulint.source.python.modules import lowered
from gpulint.source.text import SourceError

_BUILTINS = frozenset(dir(builtins))


def lookup(vm: Machine, scope: Scope, name: str) -> Value:
    current: Scope | None = scope
    while current:
        value: Value | None = current.cells.get(name)
        # Methods do not see the names of their class's body.
        if isinstance(current, LazyScope):
            if current.owner and current is not scope:
                value = None
            elif value is None:
                value = member(vm, current, name)
        if value is not None:
            return _imported(vm, value) if isinstance(value, Imported) else value
        current = current.parent
    return symbol(vm, f"builtins.{name}") if name in _BUILTINS else UNKNOWN


def bind(vm: Machine, name: str, value: Value | None) -> Value | None:
    """Sets a variable of the present scope, and returns what it held."""
    scope = vm.frame.scope
    if name in scope.declared:
        while scope.parent:
            scope = scope.parent
            if name in scope.cells:
                break
    old: Value | None = scope.cells.get(name)
    vm.store.write(scope.cells, name, value)
    return old


def symbol(vm: Machine, name: str) -> Value:
    """The one value for a name in another library."""
    key = External, name
    if key not in vm.cache:
        usual = knowledge.canonical(name)
        if usual != name:
            return symbol(vm, usual)
        vm.cache[key] = DType(knowledge.dtypes()[name]) if name in knowledge.dtypes() else External(name)
    value: Value = vm.cache[key]
    return value


def member(vm: Machine, scope: LazyScope, name: str) -> Value | None:
    """What a class's body or a module's top level binds to a name."""
    value: Value | None = scope.cells.get(name)
    if value is None and name in scope.bindings:
        value = _work_out(vm, scope, name)
    elif value is None and "*" in scope.bindings:
        return _from_star_import(vm, scope, name)
    return _imported(vm, value) if isinstance(value, Imported) else value


def rebound_globals(vm: Machine, path: str) -> list[str]:
    """The names of a module that its functions assign to."""
    return vm.project.derived(lowered, path).rebound


def _work_out(vm: Machine, scope: LazyScope, name: str) -> Value:
    if scope is vm.top_level and vm.frame.scope is scope and not vm.frame.on_demand:
        return UNKNOWN  # read before the statement that binds it has run
    if definition := _sole_definition(scope, scope.bindings[name]):
        scope.cells[name] = definition
        return definition
    scope.cells[name] = result = UNKNOWN  # what a cycle sees
    began, limit, withheld, vm.steps_withheld = vm.steps, vm.step_limit, vm.steps_withheld, 0
    vm.step_limit = began + STEPS_PER_ENTRY  # its own budget, so that it does not matter who asks first
    loops, guards, vm.loops, vm.guards = vm.loops, vm.guards, [], frozenset()
    with vm.store.permanently(), vm.inside(Frame(scope, depth=vm.frame.depth, in_setup=True, on_demand=True)):
        for index, binding in enumerate(scope.bindings[name]):
            vm.run([binding.statement])
            value = scope.cells.get(name, UNKNOWN)
            if index and binding.conditional:
                result, value = (
                    _imported(vm, one) if isinstance(one, Imported) else one for one in (result, value)
                )
                value = result if isinstance(result, (Function, Class)) else join(result, value)
            scope.cells[name] = result = value
        if isinstance(result, Instance):
            vm.escape([result])  # statements that were not run may have moved it
        elif not isinstance(result, (Imported, Function, Class)) and name in rebound_globals(vm, scope.path):
            scope.cells[name] = result = UNKNOWN
    vm.loops, vm.guards, vm.step_limit, vm.steps_withheld = loops, guards, limit + vm.steps - began, withheld
    return result


def _sole_definition(scope: LazyScope, bindings: list[Binding]) -> Value | None:
    """Most names are bound once, by a statement that runs nothing."""
    statement = bindings[0].statement if len(bindings) == 1 else None
    if isinstance(statement, nodes.Function):
        return Function(statement, scope, scope.owner)
    return Imported(statement, scope.path) if isinstance(statement, nodes.Import) else None


def _from_star_import(vm: Machine, scope: LazyScope, name: str) -> Value | None:
    searching = _from_star_import, scope.path, name
    if searching not in vm.cache:
        vm.cache[searching] = None  # what a cycle sees
        for binding in scope.bindings["*"]:
            assert isinstance(binding.statement, nodes.Import)
            module = _module(vm, scope.path, binding.statement.module, binding.statement.level)
            if isinstance(module, Package) and (inner := module_scope(vm, module.file)):
                vm.cache[searching] = member(vm, inner, name) or vm.cache[searching]
            elif isinstance(module, External) and _is_in_tables(f"{module.name}.{name}"):
                vm.cache[searching] = symbol(vm, f"{module.name}.{name}")
    value: Value | None = vm.cache[searching]
    return value


def _is_in_tables(name: str) -> bool:
    tables = (
        knowledge.operations(),
        knowledge.factories(),
        knowledge.layers(),
        knowledge.legacy_constructors(),
    )
    return name in ("torch.nn.Module", "torch.nn.Parameter") or any(name in table for table in tables)


def module_scope(vm: Machine, path: str) -> LazyScope | None:
    """`None` when the file cannot be read or parsed."""
    if path not in vm.modules:
        try:
            vm.modules[path] = LazyScope(path, None, *vm.project.derived(_top_level, path)) if path else None
        except SourceError:
            vm.modules[path] = None
    return vm.modules[path]


def _top_level(project: Project, path: str) -> tuple[list[nodes.Statement], Bindings]:
    body = project.derived(lowered, path).body
    return body, bindings_in(body)


def resolver(vm: Machine, path: str) -> imports.Resolver:
    key = resolver, path
    if key not in vm.cache:
        vm.cache[key] = imports.Resolver(vm.project, path, vm.facts.target.source_roots)
    found: imports.Resolver = vm.cache[key]
    return found


def package_member(vm: Machine, package: Package, name: str, asking: str = "") -> Value:
    """What is neither bound nor a submodule is taken to be compiled, and so foreign."""
    location = imports.child(vm.project, package.folder, name) if package.folder else None
    scope = module_scope(vm, package.file) if package.file != asking or not location else None
    value = member(vm, scope, name) if scope else None
    if value is not None and (value is not UNKNOWN or not location):
        return value
    dotted = f"{package.name}.{name}"
    return Package(dotted, *location) if location else symbol(vm, dotted)


def _module(vm: Machine, path: str, dotted: str, level: int) -> Value:
    found = vm.project.derived(_located, path, dotted, level, vm.facts.target.source_roots)
    return symbol(vm, found) if isinstance(found, str) else Package(*found)


def _located(
    project: Project, path: str, dotted: str, level: int, source_roots: tuple[str, ...]
) -> tuple[str, str, str] | str:
    """The name, file and folder of a module of the project; or only the name of another library's."""
    resolver = imports.Resolver(project, path, source_roots)
    parts = [part for part in dotted.split(".") if part]
    location = resolver.relative(level) if level else resolver.top_level(parts[0])
    if not location:
        return dotted
    name = imports.dotted_name(project, location.folder) if level else parts.pop(0)
    for part in parts:
        location = imports.child(project, location.folder, part) if location and location.folder else None
    name = ".".join([name, *parts])
    return (name, *location) if location else name


def dotted(vm: Machine, path: str, name: str) -> Value:
    """The module, or the member of one, that an absolute name stands for in a file."""
    first, *rest = parts = name.split(".")
    value = _module(vm, path, first, 0) if all(map(str.isidentifier, parts)) else UNKNOWN
    for part in rest:
        if isinstance(value, Package):
            inner = imports.child(vm.project, value.folder, part) if value.folder else None
            value = Package(f"{value.name}.{part}", *inner) if inner else package_member(vm, value, part)
        elif isinstance(value, External):
            value = symbol(vm, f"{value.name}.{part}")
        else:
            value = (member(vm, value.scope, part) if isinstance(value, Class) else None) or UNKNOWN
    return value


def external_name(vm: Machine, scope: Scope, node: nodes.Expression) -> str:
    """The canonical name of a dotted expression that comes straight from a library. Nothing is parsed."""
    root, _, rest = nodes.path_of(node).partition(".")
    current: Scope | None = scope
    while current:
        value = current.cells.get(root)
        if value is None and isinstance(current, LazyScope) and root in current.bindings:
            statement = current.bindings[root][0].statement
            value = Imported(statement, current.path) if isinstance(statement, nodes.Import) else UNKNOWN
        if isinstance(value, Imported) and _is_external(vm, value):
            value = _imported(vm, value)
        if value is not None:
            return (
                knowledge.canonical(f"{value.name}.{rest}".rstrip(".")) if isinstance(value, External) else ""
            )
        current = current.parent
    return f"builtins.{root}" if root in _BUILTINS else ""


def _is_external(vm: Machine, imported: Imported) -> bool:
    statement = imported.statement
    return isinstance(_module(vm, imported.path, statement.module, statement.level), External)


def _imported(vm: Machine, imported: Imported) -> Value:
    if imported.value is None:
        imported.value = UNKNOWN  # what a cycle sees
        statement = imported.statement
        dotted = statement.module if statement.name or statement.alias else statement.binds
        value = _module(vm, imported.path, dotted, statement.level)
        if statement.name and isinstance(value, Package):
            value = package_member(vm, value, statement.name, imported.path)
        elif statement.name and isinstance(value, External):
            value = symbol(vm, f"{value.name}.{statement.name}")
        imported.value = value
    return imported.value


def resolved(vm: Machine, value: Value) -> Value:
    return _imported(vm, value) if isinstance(value, Imported) else value


def decorators_of(vm: Machine, function: Function) -> tuple[str, ...]:
    """The canonical name of each decorator; "" for one of the project's own."""
    if function.decorators is None:
        written = function.node.decorators
        function.decorators = tuple(
            external_name(vm, function.scope, nodes.callee_or_self(node)) for node in written
        )
    return function.decorators
