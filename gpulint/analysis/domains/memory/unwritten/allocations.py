"""Recognises the calls that allocate memory and leave it as it was."""

from __future__ import annotations

from dataclasses import dataclass

from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Instance,
    Scalar,
    Sequence,
    Value,
    leaves,
    literal,
)
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import METHOD
from gpulint.source.python import nodes
from gpulint.source.text import Span


@dataclass(eq=False)
class Allocation:
    span: Span
    allocator: str
    via: tuple[Span, ...]
    sizes: list[str]  # as they are written
    run: int  # which entry made it
    guards: frozenset[Guard]
    attribute: str = ""
    owner: Instance | None = None
    registered: bool = False  # as a parameter or buffer, which its views do not show


def allocation_of(vm: Machine, call: Call, run: int) -> Allocation | None:
    sizes = call.arguments[call.name.startswith(METHOD) :]
    is_legacy = call.name in knowledge.legacy_constructors() or call.name == METHOD + "new"
    if is_legacy and not _are_sizes(sizes, call):
        return None
    if not is_legacy and call.name not in table("unwritten")["allocators"].split():
        return None
    if isinstance(layout := call.keywords.get("layout"), External) and layout.name.startswith("torch.sparse"):
        return None  # it has no elements
    given = [size for value in (*sizes, call.keywords.get("size")) if value for size in leaves(value)]
    if any(literal(size) == 0 for size in given) or _is_for_shapes(vm, call):
        return None
    return Allocation(call.span, call.name, vm.via(), _written_sizes(vm, call), run, vm.guards)


def _are_sizes(arguments: list[Value], call: Call) -> bool:
    """`torch.Tensor(3)` allocates; `torch.Tensor([3])` copies."""
    if len(arguments) != 1:
        # `new(indices, values, size)` makes a sparse tensor of its arguments.
        has_data = any(isinstance(one, Sequence) for one in arguments)
        return bool(arguments or call.spread) and not has_data
    first = arguments[0]
    if isinstance(first, Sequence):
        return first.kind == "size"
    return isinstance(first, Constant) or (isinstance(first, Scalar) and first.kind == "number")


def _is_for_shapes(vm: Machine, call: Call) -> bool:
    functions = (frame.function for frame in vm.frame.stack() if frame.function)
    return literal(call.keywords.get("device")) == "meta" or any(
        nodes.path_of(nodes.callee_or_self(node)).rpartition(".")[2]
        in knowledge.names("unwritten", "calls", "shapes_only")
        or vm.uses(node, '"Meta')
        for function in functions
        for node in function.node.decorators
    )


def _written_sizes(vm: Machine, call: Call) -> list[str]:
    if not isinstance(call.node, nodes.Call):
        return []
    given = [argument.value for argument in call.node.arguments if argument.keyword in ("", "size", "*")]
    return [vm.spelling(size) for value in given for size in getattr(value, "items", [value])]
