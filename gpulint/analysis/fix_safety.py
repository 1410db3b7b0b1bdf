"""Proves that a fix keeps a program's behaviour.

The interpreter follows likely paths with likely values, which is enough to find a fault. A proof must hold
for every caller, so it rests on the code around the fix alone. Whatever is not shown there is not proved.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpulint.knowledge import torch as knowledge
from gpulint.source.project import Project
from gpulint.source.python import nodes
from gpulint.source.python.usage import Usage, usage_of
from gpulint.source.text import Span

_LONGEST_CHAIN = 4  # of variables followed
_REPEATING = (nodes.For, nodes.While, nodes.Comprehension, nodes.Function)
_PLAIN_KEYWORDS = frozenset({"", "*", "dtype", "size", "fill_value", "data", "n", "m"})
_EXACT_COUNTS = frozenset(
    f"torch.{name}" for name in ("int", "long", "int32", "int64", "float", "float32", "double", "float64")
)
_FITS_EVERY_DTYPE = range(128)


class ArrayWrite(NamedTuple):
    """`tensor.numpy()[index] = value`, which `tensor.data[index] = value` does on any device."""

    conversion: Span  # `.numpy()`
    statement: Span
    is_proved: bool  # if it is done in inference mode, outside which torch may refuse the write


def can_create_on_device(project: Project, factory: Span, destination: Span) -> bool:
    """Whether `factory(…).to(destination)` is the same as `factory(…, device=destination)`."""
    usage = project.derived(usage_of, factory.path)
    call, device = usage.expression(*factory[1:]), usage.expression(*destination[1:])
    if not isinstance(call, nodes.Call) or device is None:
        return False
    keywords = {argument.keyword: argument.value for argument in call.arguments}
    name = usage.imported_name(call.callee)
    if name == "torch.arange":  # the devices round other steps, and narrow types, differently
        counts = [argument.keyword for argument in call.arguments if argument.keyword != "dtype"] == [""]
        is_exact = counts and (
            "dtype" not in keywords or usage.imported_name(keywords["dtype"]) in _EXACT_COUNTS
        )
    else:
        is_exact = name in knowledge.factories() and knowledge.factories()[name].exact
    argument = usage.parents[device]
    by_keyword = isinstance(argument, nodes.Argument) and argument.keyword == "device"
    # The device is now evaluated before the tensor is made, which only a call could notice.
    is_plain = by_keyword and not any(isinstance(node, nodes.Call) for node in nodes.walk(device))
    return is_exact and keywords.keys() <= _PLAIN_KEYWORDS and (is_plain or _Proof(usage).is_device(device))


def can_copy_to_host(project: Project, operand: Span, reader: str) -> bool:
    """Whether adding `.cpu()` changes nothing on the CPU, and gives the CPU's result on a GPU.

    The operand must always be a tensor. An array shares memory with a host tensor but not with one that was
    copied from a GPU, so no write to either may be seen through the other.
    """
    usage = project.derived(usage_of, operand.path)
    node = usage.expression(*operand[1:])
    if node is None or _is_observed(usage, node):
        return False
    proof, holder = _Proof(usage, has_numpy=reader == knowledge.METHOD + "numpy"), usage.parents[node]
    call = usage.parents[holder]
    if not isinstance(call, nodes.Call) or not proof.is_tensor(node):
        return False
    return proof.is_unshared(node) or proof.only_reads(call) or proof.is_read_at_once(call)


def array_write(project: Project, operand: Span) -> ArrayWrite | None:
    """`None` unless the operand's array is made only to be assigned into."""
    usage = project.derived(usage_of, operand.path)
    node = usage.expression(*operand[1:])
    above = list(usage.ancestors(node)) if node else []
    match above:
        case [
            nodes.Attribute(name="numpy", owner=tensor) as method,
            nodes.Call(arguments=[]) as call,
            nodes.Subscript(index=index) as item,
            nodes.Assign(value=value) | nodes.Update(value=value) as statement,
            *_,
        ] if item.owner is call and item is not value and method.start == tensor.start:
            # NumPy and torch differ on steps, on arrays as values and on numbers that do not fit.
            is_plain = (
                isinstance(statement, nodes.Assign)
                and isinstance(value, nodes.Constant)
                and value.value in _FITS_EVERY_DTYPE
                and all(isinstance(part, nodes.Slice) or _is_position(part) for part in nodes.walk(index))
            )
            is_buffer = isinstance(tensor, nodes.Attribute) and _Proof(usage).is_buffer(tensor)
            conversion = operand._replace(start=tensor.end, end=call.end)
            whole = operand._replace(start=statement.start, end=statement.end)
            is_proved = is_plain and is_buffer and usage.imports("torch") and not _is_observed(usage, tensor)
            return ArrayWrite(conversion, whole, is_proved)
    return None


def _is_observed(usage: Usage, node: nodes.Node) -> bool:
    """A handler may be what a GPU run relies on today, and `f"{x=}"` prints its own source."""
    return any(
        isinstance(above, nodes.Template) or (isinstance(above, nodes.Try) and above.handlers)
        for above in usage.ancestors(node)
    )


def _is_position(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Constant) and type(node.value) is int and node.value >= 0


def _listed(kind: str, name: str) -> bool:
    return name in knowledge.names("fix_safety", "calls", kind)


class _Proof:
    def __init__(self, usage: Usage, has_numpy: bool = False) -> None:
        self._usage = usage
        self._has_numpy = has_numpy  # the value has a `numpy` method, so it is no list and no array
        self._depth = 0

    def is_device(self, node: nodes.Node) -> bool:
        """`to` also takes a dtype or a tensor, which `device=` does not."""
        if isinstance(node, nodes.Constant):
            return isinstance(node.value, str)
        if isinstance(node, nodes.Attribute):
            return node.name == "device" and bool(node.path)
        if isinstance(node, nodes.Call):
            return self._usage.imported_name(node.callee) == "torch.device"
        if isinstance(node, nodes.Conditional):
            return self.is_device(node.then) and self.is_device(node.otherwise)
        if isinstance(node, nodes.Parameter):
            return self._usage.imported_name(node.annotation) in ("torch.device", "builtins.str")
        return isinstance(node, nodes.Name) and self._always(node, self.is_device)

    def is_tensor(self, node: nodes.Node) -> bool:
        if isinstance(node, nodes.Call):
            name, receiver = self._operation(node)
            if receiver is None:
                return _listed("new", name) or _listed("factories", name) or _listed("sharing", name)
            if self._has_numpy and name in ("detach", "cuda"):
                return True
            return (_listed("new", name) or _listed("sharing", name)) and self.is_tensor(receiver)
        if isinstance(node, nodes.Binary):
            sides = [side for side in (node.left, node.right) if not _is_number(side)]
            return bool(sides) and all(map(self.is_tensor, sides))
        if isinstance(node, nodes.Subscript):
            return self.is_tensor(node.owner)
        if isinstance(node, nodes.Attribute):
            return self._has_numpy and self.is_buffer(node)
        if isinstance(node, nodes.Parameter):  # callers do pass lists, whatever the annotation says
            return self._has_numpy and self._usage.imported_name(node.annotation) == "torch.Tensor"
        return isinstance(node, nodes.Name) and self._always(node, self.is_tensor)

    def is_unshared(self, node: nodes.Node) -> bool:
        """Whether nothing else can reach this tensor's memory."""
        if isinstance(node, nodes.Call):
            name, receiver = self._operation(node)
            if _listed("new", name) or (receiver is None and _listed("factories", name)):
                return not _names_an_output(node)
            return receiver is not None and _listed("sharing", name) and self.is_unshared(receiver)
        if isinstance(node, nodes.Subscript):
            return self.is_unshared(node.owner)
        if isinstance(node, nodes.Name):
            variable = self._usage.variable(node)
            is_read_once = variable.is_local and variable.reads == [node]
            return is_read_once and self._always(
                node, lambda value: self._loop(value) is self._loop(node) and self.is_unshared(value)
            )
        return isinstance(node, nodes.Binary)

    def only_reads(self, call: nodes.Call) -> bool:
        """Whether a library's function neither writes to its arguments nor returns their memory."""
        name = knowledge.canonical(self._usage.imported_name(call.callee))
        is_short = sum(not argument.keyword for argument in call.arguments) <= 2  # NumPy's `out` comes later
        return (
            _listed("readers", name)
            and (is_short or not name.startswith("numpy."))
            and not _names_an_output(call)
        )

    def is_read_at_once(self, array: nodes.Call) -> bool:
        """Whether a view of the operand goes straight into something that only reads it."""
        name = self._usage.imported_name(array.callee)
        if not (self._has_numpy or name == "numpy.asarray"):
            return False
        holder = self._usage.parents[array]
        call = self._usage.parents[holder]
        if not isinstance(call, nodes.Call):
            return False
        # The other arguments run after the view is made, and could write to the tensor.
        others = [argument for argument in call.arguments if argument is not holder]
        if any(isinstance(node, nodes.Call) for node in nodes.walk(others)):
            return False
        if isinstance(holder, nodes.Attribute):
            return holder is call.callee and _listed("array_readers", holder.name)
        return isinstance(holder, nodes.Argument) and self.only_reads(call)

    def is_buffer(self, node: nodes.Attribute) -> bool:
        """Whether a method reads a buffer that its class registers, which torch keeps a tensor or `None`."""
        bindings = self._usage.variable(node.owner).bindings if isinstance(node.owner, nodes.Name) else []
        match [*self._usage.ancestors(bindings[0])] if len(bindings) == 1 else []:
            case [nodes.Function(parameters=[first, *_], decorators=[]), nodes.Class() as owner, *_]:
                return first is bindings[0] and any(
                    isinstance(call, nodes.Call)
                    and nodes.path_of(call.callee) == f"{first.name}.register_buffer"
                    and any(getattr(name.value, "value", None) == node.name for name in call.arguments[:1])
                    for call in nodes.walk(owner)
                )
        return False

    def _operation(self, call: nodes.Call) -> tuple[str, nodes.Expression | None]:
        """The name of a method, with its receiver; or that of a function of torch's."""
        if dotted := self._usage.imported_name(call.callee):
            return dotted.removeprefix("torch.") if dotted.startswith("torch.") else "", None
        return (
            (call.callee.name, call.callee.owner) if isinstance(call.callee, nodes.Attribute) else ("", None)
        )

    def _always(self, read: nodes.Name, holds: Callable[[nodes.Node], bool]) -> bool:
        bindings = self._usage.variable(read).bindings
        self._depth += 1
        result = (
            self._depth <= _LONGEST_CHAIN
            and 0 < len(bindings) <= _LONGEST_CHAIN
            and all(map(holds, bindings))
        )
        self._depth -= 1
        return result

    def _loop(self, node: nodes.Node) -> nodes.Node | None:
        return next((above for above in self._usage.ancestors(node) if isinstance(above, _REPEATING)), None)


def _is_number(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Constant) and isinstance(node.value, int | float)


def _names_an_output(call: nodes.Call) -> bool:
    return any(argument.keyword in ("out", "copy", "**") for argument in call.arguments)
