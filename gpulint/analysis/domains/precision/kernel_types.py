"""The dtypes of the operands of each `tl.dot` in a Triton kernel, as far as its own source shows them."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import names
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import Function
from gpulint.source.python import nodes
from gpulint.source.text import Span

_LANGUAGE = "triton.language."
_PRECISION_KEYWORDS = frozenset({"input_precision", "allow_tf32", "**"})
_DEEPEST = 3


@frozen
class OperandType:
    """Float32 by a cast, another dtype, or that of the tensors behind some parameters."""

    cast: Span | None = None
    is_other: bool = False
    parameters: frozenset[str] = frozenset()
    is_pointer: bool = False
    is_matched: bool = False  # cast to the dtype of one of those tensors


@frozen
class Dot:
    span: Span
    insertion: int
    operands: tuple[OperandType, OperandType]


_NOTHING, _OTHER = OperandType(), OperandType(is_other=True)


def dots_in(vm: Machine, kernel: Function) -> list[Dot]:
    """Those that name no precision, in the kernel and in the helpers that it calls."""
    given = [OperandType(parameters=frozenset({one.name}), is_pointer=True) for one in kernel.node.parameters]
    reader = _Reader(vm, kernel, given, [], 0)
    reader.read(kernel.node.body)
    return reader.dots


class _Reader:
    def __init__(
        self, vm: Machine, function: Function, given: list[OperandType], dots: list[Dot], depth: int
    ):
        self.vm, self.function, self.dots, self.depth = vm, function, dots, depth
        self.kinds = dict(zip((one.name for one in function.node.parameters), given, strict=False))
        self.result = _NOTHING

    def read(self, body: list[nodes.Statement]) -> None:
        for statement in body:
            if isinstance(statement, nodes.Assign) and statement.value:
                self._assign(statement.targets, statement.value)
            elif isinstance(statement, nodes.Update):
                name = nodes.path_of(statement.target)
                self.kinds[name] = _promoted(self.kinds.get(name, _NOTHING), self.kind(statement.value))
            elif isinstance(statement, nodes.Evaluate | nodes.Return) and statement.value:
                self.result = self.kind(statement.value)
            elif isinstance(statement, nodes.If):
                self._read_branch(statement)
            elif isinstance(statement, nodes.For | nodes.While | nodes.With):
                self.read(statement.body)

    def _assign(self, targets: list[nodes.Expression], value: nodes.Expression) -> None:
        kinds = [self.kind(one) for one in (value.items if isinstance(value, nodes.Display) else [value])]
        for target in targets:
            parts = target.items if isinstance(target, nodes.Display) else [target]
            matched = kinds if len(kinds) == len(parts) else [_NOTHING] * len(parts)
            self.kinds.update(zip(map(nodes.path_of, parts), matched, strict=True))

    def _read_branch(self, statement: nodes.If) -> None:
        known = len(self.dots)
        self.read(statement.then)
        chosen = len(self.dots) == known
        self.read(statement.otherwise)
        names_precision = any(_is_precise(node) for node in nodes.walk([statement.then, statement.otherwise]))
        if self.vm.uses(statement.test, ".dtype .element_ty") or (
            names_precision and (chosen or statement.otherwise)
        ):
            del self.dots[known:]  # the kernel itself tells the cases apart

    def kind(self, node: nodes.Expression) -> OperandType:
        if isinstance(node, nodes.Name):
            is_float32 = self._name(node) == _LANGUAGE + "float32"
            return OperandType(cast=self._span(node)) if is_float32 else self.kinds.get(node.name, _NOTHING)
        if isinstance(node, nodes.Binary):
            return _promoted(self.kind(node.left), self.kind(node.right))
        if isinstance(node, nodes.Subscript | nodes.Attribute):
            name = self._name(node)
            if name.startswith(_LANGUAGE):
                return OperandType(cast=self._span(node)) if name == _LANGUAGE + "float32" else _OTHER
            return self.kind(node.owner)
        if isinstance(node, nodes.Unary):
            return self.kind(node.operand)
        return self._call(node) if isinstance(node, nodes.Call) else _NOTHING

    def _call(self, node: nodes.Call) -> OperandType:
        name = self._name(node.callee).removeprefix(_LANGUAGE)
        given = [self.kind(one.value) for one in node.arguments if not one.keyword]
        keywords = {one.keyword: self.kind(one.value) for one in node.arguments if one.keyword}
        first = given[0] if given else keywords.get("base", _NOTHING)
        if not name and isinstance(node.callee, nodes.Attribute):
            owner = self.kind(node.callee.owner)
            return _cast(owner, first) if node.callee.name in ("to", "cast") else _loaded(owner)
        if name == "dot":
            if len(given) > 1 and not _is_precise(node):
                self.dots.append(Dot(self._span(node), node.arguments[-1].end, (given[0], given[1])))
            return OperandType(cast=self._span(node))
        if name in ("zeros", "full", "cast"):
            return keywords.get("dtype") or (given[-1] if len(given) > 1 else _NOTHING)
        if name in ("make_block_ptr", "advance", "multiple_of", "make_tensor_descriptor"):
            return first
        if name == "where" and len(given) == 3:
            return _promoted(given[1], given[2])
        if name in ("arange", "program_id", "cdiv"):
            return _NOTHING
        return _loaded(first) if name else self._helper(node, given)

    def _helper(self, node: nodes.Call, given: list[OperandType]) -> OperandType:
        callee = names.lookup(self.vm, self.function.scope, nodes.path_of(node.callee))
        if not isinstance(callee, Function) or self.depth >= _DEEPEST:
            return _NOTHING
        reader = _Reader(self.vm, callee, given, self.dots, self.depth + 1)
        reader.read(callee.node.body)
        return reader.result

    def _name(self, node: nodes.Expression) -> str:
        is_local = nodes.path_of(node).partition(".")[0] in self.kinds
        return "" if is_local else names.external_name(self.vm, self.function.scope, node)

    def _span(self, node: nodes.Node) -> Span:
        return Span(self.function.scope.path, node.start, node.end)


def _is_precise(node: nodes.Node) -> bool:
    if not isinstance(node, nodes.Call) or not nodes.path_of(node.callee).endswith("dot"):
        return False
    positional = sum(not one.keyword for one in node.arguments)
    return positional > 3 or any(one.keyword in _PRECISION_KEYWORDS for one in node.arguments)


def _loaded(pointer: OperandType) -> OperandType:
    return replace(pointer, is_pointer=False)


def _cast(value: OperandType, dtype: OperandType) -> OperandType:
    if dtype.cast:  # widening adds no digits, so the source still matters
        is_loaded = bool(value.parameters) and not value.cast
        return OperandType(dtype.cast, value.is_other, value.parameters if is_loaded else frozenset())
    return replace(_loaded(dtype), is_matched=True) if dtype.parameters else _OTHER


def _promoted(left: OperandType, right: OperandType) -> OperandType:
    """Of arithmetic. A pointer comes first and its offsets after it; a scalar leaves a block's dtype."""
    blocks = [one for one in (left, right) if one != _NOTHING and not one.is_pointer]
    if left.is_pointer and not any(one.parameters or one.cast for one in blocks):
        return left
    cast = next((one.cast for one in blocks if one.cast), None)
    return OperandType(cast) if cast else blocks[0] if blocks else right
