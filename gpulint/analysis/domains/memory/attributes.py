"""Who else may reach a buffer that an object keeps."""

from __future__ import annotations

from gpulint.analysis.model import names
from gpulint.analysis.model.machine import Machine
from gpulint.source.python import nodes


def reads_of(code: list[nodes.Statement], name: str) -> list[nodes.Attribute]:
    """The uses of an attribute, leaving out calls of a method with the same name."""
    every = list(nodes.walk(code))
    callees = {one.callee for one in every if isinstance(one, nodes.Call)}
    return [
        one for one in every if isinstance(one, nodes.Attribute) and one.name == name and one not in callees
    ]


def importers_read(vm: Machine, name: str) -> bool:
    files = (path for path in vm.index.importers(vm.facts.path) if vm.index.users(path, "." + name))
    return any(
        scope and reads_of(scope.body, name) for scope in (names.module_scope(vm, path) for path in files)
    )
