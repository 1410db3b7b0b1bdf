"""The project's classes: their ancestry and their members."""

from __future__ import annotations

from gpulint.analysis.model import names
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    Class,
    External,
    Function,
    Value,
)
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes

NEVER_MODULES = ("builtins.", "abc.", "typing.", "collections.", "torch.autograd.")
_UNKNOWN_BASE = External("")


def lineage_of(vm: Machine, cls: Class) -> tuple[Class | External, ...]:
    """The class and its ancestors, in the order in which members are looked up."""
    if cls.lineage is None:
        cls.lineage = (cls,)  # what a cycle sees
        found: list[Class | External] = [cls]
        with vm.inside(Frame(cls.scope.parent or cls.scope, depth=vm.frame.depth, on_demand=True)):
            for node in cls.node.bases:
                base = vm.evaluate(node.owner if isinstance(node, nodes.Subscript) else node)
                found += lineage_of(vm, base) if isinstance(base, Class) else [_external(base)]
        # A shared ancestor comes after all that derive from it.
        cls.lineage = tuple(reversed(dict.fromkeys(reversed(found))))
    return cls.lineage


def _external(base: Value) -> External:
    return base if isinstance(base, External) else _UNKNOWN_BASE


def external_bases(vm: Machine, cls: Class) -> list[str]:
    return [base.name for base in lineage_of(vm, cls) if isinstance(base, External)]


def derives_from(vm: Machine, cls: Class | None, group: str) -> bool:
    """Whether the class has an ancestor in one of the groups of `[bases]` in the libraries' table."""
    if cls is not None and group not in cls.groups:
        bases = knowledge.names("libraries", "bases", group)
        cls.groups[group] = any(name in bases for name in external_bases(vm, cls))
    return cls is not None and cls.groups[group]


def is_module(vm: Machine, cls: Class | None) -> bool:
    """A class with a `forward` and a base from some library is taken to be a module too."""
    if cls is None or derives_from(vm, cls, "modules"):
        return cls is not None
    bases = external_bases(vm, cls)
    may_be = any(not name.startswith(NEVER_MODULES) for name in bases) and not derives_from(
        vm, cls, "host_side"
    )
    return may_be and any(
        isinstance(base, Class) and "forward" in base.scope.bindings for base in lineage_of(vm, cls)
    )


def member_of(vm: Machine, cls: Class | None, name: str, after: Class | None = None) -> Value | None:
    """A member that the project's code defines, on the class or an ancestor."""
    lineage = lineage_of(vm, cls) if cls else ()
    if after in lineage:
        lineage = lineage[lineage.index(after) + 1 :]
    for base in lineage:
        if isinstance(base, Class) and name in base.scope.bindings:
            return names.member(vm, base.scope, name)
    return None


def is_record(vm: Machine, cls: Class) -> bool:
    """Whether the class's constructor is generated from its annotated fields."""
    decorators = (node.callee if isinstance(node, nodes.Call) else node for node in cls.node.decorators)
    is_dataclass = any(nodes.path_of(node).endswith("dataclass") for node in decorators)
    return "__init__" not in cls.scope.bindings and (
        is_dataclass or "typing.NamedTuple" in external_bases(vm, cls)
    )


def fields_of(vm: Machine, cls: Class) -> list[nodes.Assign]:
    """The annotated names in the bodies of a class and its ancestors."""
    bodies = (base.node.body for base in reversed(lineage_of(vm, cls)) if isinstance(base, Class))
    return [one for body in bodies for one in body if isinstance(one, nodes.Assign) and one.annotation]


def is_step(vm: Machine, function: Function) -> bool:
    """Whether it is a module's `forward`, or another method that runs on every step."""
    cls, name = function.owner, function.node.name
    if cls and name in ("forward", "backward") and "torch.autograd.Function" in external_bases(vm, cls):
        return not is_host_side(vm, cls)
    return name in knowledge.names("libraries", "bases", "step_methods") and is_module(vm, cls)


def is_host_side(vm: Machine, cls: Class | None) -> bool:
    """Whether its methods are meant for the host: a dataset, a transform, or an op's stand-in for export."""
    if cls is None or derives_from(vm, cls, "host_side"):
        return cls is not None
    if "protocol" not in cls.groups:
        defined = {
            name for base in lineage_of(vm, cls) if isinstance(base, Class) for name in base.scope.bindings
        }
        is_stand_in = (
            "symbolic" in defined
            and "backward" not in defined
            and "torch.autograd.Function" in external_bases(vm, cls)
        )
        may_be_dataset = {"__getitem__", "__len__"} <= defined and not is_module(vm, cls)
        cls.groups["protocol"] = is_stand_in or (
            may_be_dataset and vm.index.is_dataset(cls.scope.path, cls.node.definition)
        )
    return cls.groups["protocol"]
