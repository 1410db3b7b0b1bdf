"""Lowers LibCST expressions.

Nodes are told apart by class name, and typed loosely, because the classes differ between releases of LibCST.
"""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable
from typing import Any

from gpulint.source.python import nodes
from gpulint.source.python.cursor import Cursor
from gpulint.source.python.nodes import Expression

OPERATORS = {
    "Add": "+", "Subtract": "-", "Multiply": "*", "Divide": "/", "FloorDivide": "//", "Modulo": "%",
    "Power": "**", "LeftShift": "<<", "RightShift": ">>", "BitOr": "|", "BitAnd": "&", "BitXor": "^",
    "MatrixMultiply": "@", "Plus": "+", "Minus": "-", "BitInvert": "~", "Not": "not", "And": "and",
    "LessThan": "<", "GreaterThan": ">", "LessThanEqual": "<=", "GreaterThanEqual": ">=", "Equal": "==",
    "NotEqual": "!=", "In": "in", "NotIn": "not in", "Is": "is", "IsNot": "is not", "Or": "or",
}  # fmt: skip
_NAMED_CONSTANTS: dict[str, nodes.Literal] = {"None": None, "True": True, "False": False}


def kind(node: object) -> str:
    return type(node).__name__


def present(node: object) -> bool:
    """Whether an optional part of a node is there."""
    return node is not None and kind(node) != "MaybeSentinel"


class ExpressionLowering:
    def __init__(self, text: str) -> None:
        self.cursor = Cursor(text)
        self.take = self.cursor.take
        self.paths: set[str] = set()  # of the function being lowered
        self.yields = False
        self.definition = ""  # the qualified name of the one being lowered
        self._outer_start = 0  # of the last expression, with its parentheses
        self._handlers: dict[type, Callable[[Any], Expression]] = {}

    def expression(self, node: Any) -> Expression:
        handler = self._handlers.get(type(node))
        if handler is None:
            handler = self._handlers[type(node)] = getattr(self, f"_lower_{kind(node)}")
        if not node.lpar:
            lowered = handler(node)
            self._outer_start = lowered.start
            return lowered
        openings = [self.take("(") for _ in node.lpar]
        lowered = handler(node)
        closings = [self.take(")") for _ in node.rpar]
        if kind(node) in ("Tuple", "GeneratorExp"):
            lowered.start, lowered.end = openings[-1], closings[0] + 1
        self._outer_start = openings[0]
        return lowered

    def optional(self, node: Any) -> Expression | None:
        return None if node is None else self.expression(node)

    def parameters(self, node: Any) -> list[nodes.Parameter]:
        groups = [
            ("", [*node.posonly_params, *node.params]),
            ("*", [node.star_arg] if kind(node.star_arg) == "Param" else []),
            ("keyword", node.kwonly_params),
            ("**", [node.star_kwarg] if node.star_kwarg else []),
        ]
        return [self._parameter(parameter, group) for group, members in groups for parameter in members]

    def arguments(self, arguments: Any) -> list[nodes.Argument]:
        lowered = []
        for argument in arguments:
            keyword = argument.keyword.value if argument.keyword else argument.star
            start = self.take(keyword) if keyword else None
            value = self.expression(argument.value)
            start = self._outer_start if start is None else start
            lowered.append(nodes.Argument(start, self.cursor.offset, keyword, value))
        return lowered

    def _parameter(self, node: Any, group: str) -> nodes.Parameter:
        start = self.take(node.name.value)
        annotation = self.optional(node.annotation and node.annotation.annotation)
        default = self.optional(node.default)
        return nodes.Parameter(start, self.cursor.offset, node.name.value, group, annotation, default)

    def _operator(self, node: Any) -> str:
        operator = OPERATORS[kind(node)]
        for word in operator.split():
            self.take(word)
        return operator

    def _lower_Name(self, node: Any) -> Expression:
        name = node.value
        start = self.take(name)
        if name in _NAMED_CONSTANTS:
            return nodes.Constant(start, self.cursor.offset, _NAMED_CONSTANTS[name])
        return nodes.Name(start, self.cursor.offset, name)

    def _lower_Integer(self, node: Any) -> Expression:
        start = self.take(node.value)
        if len(node.value) > 40:  # `int` refuses very long literals
            return nodes.Other(start, self.cursor.offset)
        return nodes.Constant(start, self.cursor.offset, int(node.value, 0))

    def _lower_Float(self, node: Any) -> Expression:
        return nodes.Constant(self.take(node.value), self.cursor.offset, float(node.value))

    def _lower_Imaginary(self, node: Any) -> Expression:
        return nodes.Other(self.take(node.value), self.cursor.offset)

    def _lower_Ellipsis(self, node: Any) -> Expression:
        return nodes.Dots(self.take("..."), self.cursor.offset)

    def _lower_SimpleString(self, node: Any) -> Expression:
        start = self.take(node.value)
        if "b" in node.prefix:
            return nodes.Other(start, self.cursor.offset)
        return nodes.Constant(start, self.cursor.offset, _string_value(node))

    def _lower_ConcatenatedString(self, node: Any) -> Expression:
        parts = []
        while kind(node) == "ConcatenatedString":
            parts.append(self.expression(node.left))
            node = node.right
        parts.append(self.expression(node))
        texts = [str(part.value) for part in parts if isinstance(part, nodes.Constant)]
        if len(texts) == len(parts):
            return nodes.Constant(parts[0].start, self.cursor.offset, "".join(texts))
        return nodes.Template(parts[0].start, self.cursor.offset, parts)

    def _lower_FormattedString(self, node: Any) -> Expression:
        start = self.take(node.start)
        parts = self._template_parts(node.parts)
        self.take(node.end)
        return nodes.Template(start, self.cursor.offset, parts)

    _lower_TemplatedString = _lower_FormattedString

    def _template_parts(self, parts: Any) -> list[Expression]:
        lowered: list[Expression] = []
        for part in parts:
            if kind(part).endswith("Text"):
                lowered.append(nodes.Constant(self.take(part.value), self.cursor.offset, part.value))
                continue
            self.take("{")
            lowered.append(self.expression(part.expression))
            if part.conversion:
                self.take(part.conversion)
            if part.format_spec:
                self.take(":")
                self._template_parts(part.format_spec)
            self.take("}")
        return lowered

    def _lower_Attribute(self, node: Any) -> Expression:
        owner = self.expression(node.value)
        start, name = self._outer_start, node.attr.value
        self.take(name)
        if path := nodes.path_of(owner):
            path = f"{path}.{name}"
            self.paths.add(path)
        return nodes.Attribute(start, self.cursor.offset, owner, name, path)

    def _lower_Subscript(self, node: Any) -> Expression:
        owner = self.expression(node.value)
        start, opening = self._outer_start, self.take("[")
        items = [self._index(element.slice) for element in node.slice]
        index = items[0]
        if len(items) > 1 or present(node.slice[0].comma):
            index = nodes.Display(opening + 1, self.cursor.offset, "tuple", items)
        self.take("]")
        path = nodes.path_of(owner)
        key = index.value if isinstance(index, nodes.Constant) and isinstance(index.value, str) else ""
        return nodes.Subscript(start, self.cursor.offset, owner, index, path and f"{path}[{key}]")

    def _index(self, node: Any) -> Expression:
        if kind(node) == "Index":
            value = self.expression(node.value)
            return nodes.Starred(value.start, value.end, value) if node.star else value
        lower = self.optional(node.lower)
        start, colon = self._outer_start, self.take(":")
        upper, step = self.optional(node.upper), self.optional(node.step)
        return nodes.Slice(start if lower else colon, self.cursor.offset, lower, upper, step)

    def _lower_Call(self, node: Any) -> Expression:
        callee = self.expression(node.func)
        start = self._outer_start
        self.take("(")
        arguments = self.arguments(node.args)
        self.take(")")
        return nodes.Call(start, self.cursor.offset, callee, arguments)

    def _lower_UnaryOperation(self, node: Any) -> Expression:
        operator = OPERATORS[kind(node.operator)]
        start = self.take(operator)
        operand = self.expression(node.expression)
        if operator == "-" and isinstance(operand, nodes.Constant) and isinstance(operand.value, int | float):
            return nodes.Constant(start, self.cursor.offset, -operand.value)
        return nodes.Unary(start, self.cursor.offset, operator, operand)

    def _lower_BinaryOperation(self, node: Any) -> Expression:
        left = self.expression(node.left)
        start, operator, right = self._outer_start, self._operator(node.operator), self.expression(node.right)
        form = nodes.Logical if operator in ("and", "or") else nodes.Binary
        return form(start, self.cursor.offset, operator, left, right)

    _lower_BooleanOperation = _lower_BinaryOperation

    def _lower_Comparison(self, node: Any) -> Expression:
        left = self.expression(node.left)
        start = self._outer_start
        chain: Expression | None = None
        for target in node.comparisons:
            operator, right = self._operator(target.operator), self.expression(target.comparator)
            link = nodes.Comparison(left.start if chain else start, self.cursor.offset, operator, left, right)
            chain = nodes.Logical(start, link.end, "and", chain, link) if chain else link
            left = right
        return chain or left

    def _lower_IfExp(self, node: Any) -> Expression:
        then = self.expression(node.body)
        start = self._outer_start
        self.take("if")
        test = self.expression(node.test)
        self.take("else")
        otherwise = self.expression(node.orelse)
        return nodes.Conditional(start, self.cursor.offset, test, then, otherwise)

    def _lower_StarredElement(self, node: Any) -> Expression:
        start = self.take("*")
        value = self.expression(node.value)
        return nodes.Starred(start, self.cursor.offset, value)

    def _element(self, node: Any) -> Expression:
        return self.expression(node.value if kind(node) == "Element" else node)

    def _lower_Tuple(self, node: Any) -> Expression:
        items, start = [], self.cursor.offset
        for element in node.elements:
            items.append(self._element(element))
            if len(items) == 1:
                start = self._outer_start
        if node.elements and present(node.elements[-1].comma):
            self.take(",")
        return nodes.Display(start, self.cursor.offset, "tuple", items)

    def _lower_List(self, node: Any) -> Expression:
        name, brackets = ("list", "[]") if kind(node) == "List" else ("set", "{}")
        start = self.take(brackets[0])
        items = [self._element(element) for element in node.elements]
        self.take(brackets[1])
        return nodes.Display(start, self.cursor.offset, name, items)

    _lower_Set = _lower_List

    def _lower_Dict(self, node: Any) -> Expression:
        start, keys, values = self.take("{"), [], []
        for element in node.elements:
            keys.append(self.optional(getattr(element, "key", None)))
            values.append(self.expression(element.value))
        self.take("}")
        return nodes.Dictionary(start, self.cursor.offset, keys, values)

    def _lower_GeneratorExp(self, node: Any) -> Expression:
        brackets = {"GeneratorExp": "", "ListComp": "[]"}.get(kind(node), "{}")
        opening = self.take(brackets[0]) if brackets else None
        key = self.optional(getattr(node, "key", None))
        element = self.expression(getattr(node, "elt", None) or node.value)
        start = self._outer_start if opening is None else opening
        clauses = self._clauses(node.for_in)
        if brackets:
            self.take(brackets[1])
        return nodes.Comprehension(start, self.cursor.offset, key, element, clauses)

    _lower_ListComp = _lower_SetComp = _lower_DictComp = _lower_StarredDictComp = _lower_GeneratorExp

    def _clauses(self, node: Any) -> list[nodes.Clause]:
        clauses = []
        while node:
            start = self.take("for")
            target = self.expression(node.target)
            self.take("in")
            source, tests = self.expression(node.iter), []
            for condition in node.ifs:
                self.take("if")
                tests.append(self.expression(condition.test))
            clauses.append(nodes.Clause(start, self.cursor.offset, target, source, tests))
            node = node.inner_for_in
        return clauses

    def _lower_Lambda(self, node: Any) -> Expression:
        start = self.take("lambda")
        parameters = self.parameters(node.params)
        outer, self.paths = self.paths, set()
        value = self.expression(node.body)
        paths, self.paths = sorted(self.paths), outer
        outer.update(paths)
        end = self.cursor.offset
        body: list[nodes.Statement] = [nodes.Return(value.start, end, value)]
        return nodes.Lambda(
            start,
            end,
            nodes.Function(start, end, "<lambda>", parameters, [], None, body, paths, False, self.definition),
        )

    def _lower_NamedExpr(self, node: Any) -> Expression:
        target, value = self.expression(node.target), self.expression(node.value)
        return nodes.Walrus(target.start, self.cursor.offset, target, value)

    def _lower_Await(self, node: Any) -> Expression:
        start = self.take("await")
        operand = self.expression(node.expression)
        return nodes.Unary(start, self.cursor.offset, "await", operand)

    def _lower_Yield(self, node: Any) -> Expression:
        self.yields = True
        start, delegates = self.take("yield"), kind(node.value) == "From"
        if delegates:
            self.take("from")
        value = self.optional(node.value.item if delegates else node.value)
        return nodes.Yield(start, self.cursor.offset, value, delegates)


def _string_value(node: Any) -> str:
    raw: str = node.raw_value
    if "\\" not in raw or "r" in node.prefix:
        return raw
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return str(ast.literal_eval(node.value))
        except (SyntaxError, ValueError):
            return raw
