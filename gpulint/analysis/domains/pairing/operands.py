"""What an expression computes with, judged by its syntax alone."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpulint.analysis.domains.ordering.base import listed
from gpulint.analysis.domains.pairing.outline import Outline, assignments_before, name_of, receiver_of
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.torch.type_inference import PROVED, attribute_evidence, evidence_in
from gpulint.knowledge import torch as knowledge
from gpulint.knowledge.torch import METHOD
from gpulint.source.python import nodes


def changes_state(call: nodes.Call) -> bool:
    """Whether a call updates a list of tensors that the object keeps, as an average of weights does."""
    name, path = name_of(call), nodes.path_of(call.callee)
    is_in_place = path.startswith("torch._foreach_") and name.endswith("_") and "copy" not in name
    return is_in_place and any(nodes.path_of(one.value).startswith("self.") for one in call.arguments[:1])


def is_work(node: nodes.Node | None) -> bool:
    """Whether a call may compute with its arguments, rather than describe, keep or move them."""
    if not isinstance(node, nodes.Call) or not (name := name_of(node)):
        return isinstance(node, nodes.Call)
    row = knowledge.operations().get(METHOD + name)
    is_class = name.lstrip("_")[:1].isupper()
    is_idle = name in listed("forks", "idle") or (
        name in listed("calls", "keeping") and not nodes.path_of(node.callee).startswith("torch.")
    )
    return not (is_class or is_idle or (row and row.view))


def operands_of(node: nodes.Node) -> Iterator[nodes.Name]:
    """The variables whose values an expression computes with, or a `return` gives away."""
    parts: list[nodes.Expression | None] = []
    if isinstance(node, nodes.Call) and is_work(node):
        parts = [argument.value for argument in node.arguments]
        parts += [receiver_of(node)] * (METHOD + name_of(node) in knowledge.operations())
    elif isinstance(node, nodes.Binary):
        parts = [node.left, node.right]
    elif isinstance(node, nodes.Update):
        parts = [node.target, node.value]
    elif isinstance(node, nodes.Return):
        parts = [node.value]
    while parts:
        part = parts.pop(0)
        if isinstance(part, nodes.Name):
            yield part
        elif isinstance(part, nodes.Display):
            parts += part.items
        elif isinstance(part, nodes.Starred):
            parts.append(part.value)
        elif isinstance(part, nodes.Subscript):
            parts.append(part.owner)
        elif isinstance(part, nodes.Call) and (row := knowledge.operations().get(METHOD + name_of(part))):
            parts += [receiver_of(part)] * row.view
        elif isinstance(part, nodes.Call) and nodes.path_of(part.callee) in ("list", "tuple"):
            parts += (argument.value for argument in part.arguments)


def is_tensor(vm: Machine, outline: Outline, name: nodes.Name) -> bool:
    """By its annotation, its methods, or being computed from another; and never sent to the host."""
    function, made = outline.function, assignments_before(outline, name)
    if any(re.search(r"cpu|pin_memory|numpy", outline.text(one)) for one in made):
        return False
    if evidence_in(vm, function, vm.facts.path).get(name.name, 0) & PROVED:
        return True
    if made:
        value = made[-1].value
        if isinstance(value, nodes.Call) and (
            re.match(r"torch\.\w+\(.*device=", outline.text(value), re.DOTALL)
            or (receiver_of(value) and attribute_evidence(uses_numpy=True).get(name_of(value)) == PROVED)
        ):
            return name_of(value) not in ("numel", "data_ptr", "is_floating_point")
        is_derived = isinstance(value, nodes.Binary | nodes.Subscript) or is_work(value)
        operands = [one for one in nodes.walk(value or []) if isinstance(one, nodes.Name)]
        return is_derived and len(made) < 8 and any(is_tensor(vm, outline, one) for one in operands[-3:])
    for position, parameter in enumerate(function.parameters):
        if parameter.name == name.name:
            kind = outline.text(parameter.annotation) if parameter.annotation else ""
            return "Tensor" in kind or (not kind and function.name == "forward" and position == 1)
    return False


def computes(vm: Machine, outline: Outline, assignment: nodes.Assign, is_on_gpu: bool = False) -> bool:
    """Whether an assignment queues work. In a block that has been forked, any variable may be a tensor."""
    value = assignment.value
    given = (name for node in nodes.walk(value or []) for name in operands_of(node))
    return (
        (isinstance(value, nodes.Binary) or is_work(value))
        and "async" not in outline.text(assignment)
        and any((is_on_gpu and is_work(value)) or is_tensor(vm, outline, one) for one in given)
    )
