"""Lowers a file's statements, in one hand-written walk of LibCST's tree."""

from __future__ import annotations

from typing import Any

from gpulint.source.python import nodes
from gpulint.source.python.lower_expressions import OPERATORS, ExpressionLowering, kind, present
from gpulint.source.python.nodes import Statement
from gpulint.source.python.parse import parse, parse_in_parts
from gpulint.source.text import SourceText


def lower(source: SourceText, parts: dict[str, Any] | None = None) -> nodes.Module:
    """Raises `SourceError` when the text is not Python. `parts` keeps parsed code from edit to edit."""
    lowering = _Lowering(source.text)
    body = lowering.block(parse(source) if parts is None else parse_in_parts(source, parts))
    return nodes.Module(
        0,
        len(source.text),
        body,
        sorted(lowering.paths),
        sorted(lowering.rebound),
        sorted(lowering.numpy_names),
    )


class _Lowering(ExpressionLowering):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.rebound: set[str] = set()
        self.numpy_names: set[str] = set()
        self._in_function = False

    def block(self, suite: Any) -> list[Statement]:
        lowered: list[Statement] = []
        for node in suite.body:
            for statement in node.body if kind(node) == "SimpleStatementLine" else (node,):
                lowered += getattr(self, f"_lower_{kind(statement)}")(statement)
        return lowered

    def _keyword(self, node: Any, keyword: str) -> int:
        if getattr(node, "asynchronous", None):
            start = self.take("async")
            self.take(keyword)
            return start
        return self.take(keyword)

    def _clause(self, node: Any, keyword: str) -> list[Statement]:
        if node is None:
            return []
        self.take(keyword)
        return self.block(node.body)

    def _skip(self, node: Any) -> list[nodes.Name]:
        """Moves past syntax that is not lowered, and returns the names that it binds."""
        if hasattr(self, f"_lower_{kind(node)}"):
            self.expression(node)
            return []
        names = []
        for child in node.children:
            if kind(child) == "Name" and kind(node) in ("MatchAs", "MatchStar", "MatchMapping"):
                if getattr(node, "pattern", None):
                    self.take("as")
                names.append(nodes.Name(self.take(child.value), self.cursor.offset, child.value))
            else:
                names += self._skip(child)
        return names

    def _target(self, target: nodes.Expression) -> nodes.Expression:
        if isinstance(target, nodes.Display):
            for item in target.items:
                self._target(item)
        elif "." in (path := nodes.path_of(target.owner if isinstance(target, nodes.Subscript) else target)):
            self.paths.add(path + "=")
        return target

    def _lower_Expr(self, node: Any) -> list[Statement]:
        if kind(node.value) == "SimpleString":
            self.take(node.value.value)
            return []
        value = self.expression(node.value)
        return [nodes.Evaluate(value.start, self.cursor.offset, value)]

    def _lower_Assign(self, node: Any) -> list[Statement]:
        targets = [self._target(self.expression(target.target)) for target in node.targets]
        value = self.expression(node.value)
        return [nodes.Assign(targets[0].start, self.cursor.offset, targets, value, None)]

    def _lower_AnnAssign(self, node: Any) -> list[Statement]:
        target = self._target(self.expression(node.target))
        annotation = self.expression(node.annotation.annotation)
        value = self.optional(node.value)
        return [nodes.Assign(target.start, self.cursor.offset, [target], value, annotation)]

    def _lower_AugAssign(self, node: Any) -> list[Statement]:
        target, value = self._target(self.expression(node.target)), self.expression(node.value)
        operator = OPERATORS[kind(node.operator).removesuffix("Assign")]
        return [nodes.Update(target.start, self.cursor.offset, target, operator, value)]

    def _lower_TypeAlias(self, node: Any) -> list[Statement]:
        self.take("type")
        for child in node.children:
            self._skip(child)
        return []

    def _lower_Pass(self, node: Any) -> list[Statement]:
        self.take("pass")
        return []

    def _lower_Break(self, node: Any) -> list[Statement]:
        return [nodes.Break(self.take("break"), self.cursor.offset)]

    def _lower_Continue(self, node: Any) -> list[Statement]:
        return [nodes.Continue(self.take("continue"), self.cursor.offset)]

    def _lower_Del(self, node: Any) -> list[Statement]:
        start, target = self.take("del"), self.expression(node.target)
        return [nodes.Delete(start, self.cursor.offset, target)]

    def _lower_Return(self, node: Any) -> list[Statement]:
        start, value = self.take("return"), self.optional(node.value)
        return [nodes.Return(start, self.cursor.offset, value)]

    def _lower_Raise(self, node: Any) -> list[Statement]:
        start = self.take("raise")
        self.optional(node.exc)
        if node.cause:
            self.take("from")
            self.expression(node.cause.item)
        return [nodes.Raise(start, self.cursor.offset)]

    def _lower_Assert(self, node: Any) -> list[Statement]:
        start, test = self.take("assert"), self.expression(node.test)
        self.optional(node.msg)
        return [nodes.Assert(start, self.cursor.offset, test)]

    def _lower_Global(self, node: Any) -> list[Statement]:
        start = self.take(kind(node).lower())
        names = [self._dotted(item.name) for item in node.names]
        self.rebound.update(names if kind(node) == "Global" else ())
        return [nodes.Declare(start, self.cursor.offset, names)]

    _lower_Nonlocal = _lower_Global

    def _dotted(self, node: Any) -> str:
        if kind(node) == "Attribute":
            return f"{self._dotted(node.value)}.{self._dotted(node.attr)}"
        self.take(node.value)
        return str(node.value)

    def _alias(self, node: Any) -> str:
        if not node.asname:
            return ""
        self.take("as")
        return self._dotted(node.asname.name)

    def _lower_Import(self, node: Any) -> list[Statement]:
        start = self.take("import")
        names = [(self._dotted(item.name), self._alias(item)) for item in node.names]
        self.numpy_names.update(alias or module for module, alias in names if module == "numpy")
        return [nodes.Import(start, self.cursor.offset, module, 0, "", alias) for module, alias in names]

    def _lower_ImportFrom(self, node: Any) -> list[Statement]:
        start = self.take("from")
        module = self._dotted(node.module) if node.module else ""
        self.take("import")
        if kind(node.names) == "ImportStar":
            self.take("*")
            names = [("*", "")]
        else:
            names = [(self._dotted(item.name), self._alias(item)) for item in node.names]
        if node.rpar:
            self.take(")")
        end, level = self.cursor.offset, len(node.relative)
        return [nodes.Import(start, end, module, level, name, alias) for name, alias in names]

    _lower_LazyImport, _lower_LazyImportFrom = _lower_Import, _lower_ImportFrom

    def _lower_If(self, node: Any, keyword: str = "if") -> list[Statement]:
        start, test, then = self.take(keyword), self.expression(node.test), self.block(node.body)
        if kind(node.orelse) == "If":
            otherwise = self._lower_If(node.orelse, "elif")
        else:
            otherwise = self._clause(node.orelse, "else")
        return [nodes.If(start, self.cursor.offset, test, then, otherwise)]

    def _lower_Match(self, node: Any) -> list[Statement]:
        """As a chain of `if`s whose tests, and whose captured values, are unknown."""
        start, subject = self.take("match"), self.expression(node.subject)
        chain: list[Statement] = [nodes.Evaluate(start, subject.end, subject)]
        tail = chain
        for case in node.cases:
            start = self.take("case")
            names: list[nodes.Expression] = [*self._skip(case.pattern)]
            unknown = nodes.Other(start, self.cursor.offset)
            if case.guard:
                self.take("if")
                self.expression(case.guard)
            body = [nodes.Assign(start, unknown.end, names, unknown, None), *self.block(case.body)]
            if kind(case.pattern) == "MatchAs" and not case.pattern.pattern and not case.guard:
                tail += body
                break
            tail.append(arm := nodes.If(start, self.cursor.offset, unknown, body, []))
            tail = arm.otherwise
        return chain

    def _lower_For(self, node: Any) -> list[Statement]:
        start, target = self._keyword(node, "for"), self.expression(node.target)
        self.take("in")
        source, body, otherwise = (
            self.expression(node.iter),
            self.block(node.body),
            self._clause(node.orelse, "else"),
        )
        return [nodes.For(start, self.cursor.offset, target, source, body, otherwise)]

    def _lower_While(self, node: Any) -> list[Statement]:
        start, test = self.take("while"), self.expression(node.test)
        body, otherwise = self.block(node.body), self._clause(node.orelse, "else")
        return [nodes.While(start, self.cursor.offset, test, body, otherwise)]

    def _lower_With(self, node: Any) -> list[Statement]:
        start, items = self._keyword(node, "with"), []
        for item in node.items:
            manager = self.expression(item.item)
            if item.asname:
                self.take("as")
            items.append((manager, self.optional(item.asname and item.asname.name)))
        if present(node.rpar):
            self.take(")")
        body = self.block(node.body)
        for manager, target in reversed(items):
            body = [nodes.With(start, self.cursor.offset, manager, target, body)]
        return body

    def _lower_Try(self, node: Any) -> list[Statement]:
        start, body, handlers, caught = self.take("try"), self.block(node.body), [], []
        for handler in node.handlers:
            self.take("except")
            caught.append(self.optional(handler.type))
            if handler.name:
                self.take("as")
                self._dotted(handler.name.name)
            handlers.append(self.block(handler.body))
        body += self._clause(node.orelse, "else")
        final = self._clause(node.finalbody, "finally")
        return [nodes.Try(start, self.cursor.offset, body, handlers, caught, final)]

    _lower_TryStar = _lower_Try

    def _header(self, node: Any, keyword: str) -> tuple[int, str, list[nodes.Expression]]:
        decorators = [self.expression(decorator.decorator) for decorator in node.decorators]
        start, name = self._keyword(node, keyword), self._dotted(node.name)
        if node.type_parameters:
            self._skip(node.type_parameters)
        return start, name, decorators

    def _lower_FunctionDef(self, node: Any) -> list[Statement]:
        start, name, decorators = self._header(node, "def")
        parameters = self.parameters(node.params)
        returns = self.optional(node.returns and node.returns.annotation)
        outer_paths, outer_yields = self.paths, self.yields
        self.paths, self.yields = set(), False
        definition, body = self._definition(name, node.body, is_function=True)
        function = nodes.Function(
            start,
            self.cursor.offset,
            name,
            parameters,
            decorators,
            returns,
            body,
            sorted(self.paths),
            self.yields,
            definition,
        )
        outer_paths |= self.paths
        self.paths, self.yields = outer_paths, outer_yields
        return [function]

    def _lower_ClassDef(self, node: Any) -> list[Statement]:
        start, name, decorators = self._header(node, "class")
        arguments = self.arguments([*node.bases, *node.keywords])
        bases = [argument.value for argument in arguments if not argument.keyword]
        definition, body = self._definition(name, node.body, is_function=False)
        return [nodes.Class(start, self.cursor.offset, name, bases, decorators, body, definition)]

    def _definition(self, name: str, suite: Any, *, is_function: bool) -> tuple[str, list[Statement]]:
        outer = self.definition, self._in_function
        if not self._in_function:
            self.definition, self._in_function = f"{self.definition}.{name}".lstrip("."), is_function
        result = self.definition, self.block(suite)
        self.definition, self._in_function = outer
        return result
