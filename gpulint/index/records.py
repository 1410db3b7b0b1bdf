"""One file as the index knows it: what it imports and defines, and what each definition refers to.

A record is made with the standard `ast`, which is several times as fast as LibCST. It holds no comment,
docstring or name of a local variable, so none of those can become evidence.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Iterator
from sys import intern
from typing import Any, NamedTuple, cast

from gpulint.source.python.features import (
    LOOP,
    is_long_period,
    keyword_features,
    number_feature,
    string_feature,
)
from gpulint.source.python.parse import python_tree

TOP_LEVEL, MAIN = "<module>", "<main>"  # the code that runs on import, and that under the main guard

# The flags of a reference.
CALLED = 1
IN_LOOP = 2
IN_TRAINING_LOOP = 4  # one that calls `backward` itself
PLACED = 8  # it is given a `device=`
FORWARDS_DEVICE = 16  # that is the caller's own parameter, which may have been left at `None`
DECORATES = 32
ON_SELF = 64
RARE = 128  # as in `if self.table is None: self.table = build()`, or under `if step % 100 == 0`

_TRAINING_CALLS = frozenset({"backward", "manual_backward"})
_TYPE_TESTS = ("isinstance", "issubclass")


class Reference(NamedTuple):
    name: str  # a dotted name that starts at a global; or ".name", an attribute of any other value
    flags: int
    passed_as: str  # the keyword under which it is an argument, or else the last name of the callee
    row: int


class Import(NamedTuple):
    module: str
    level: int
    name: str  # empty for `import module`


class Definition(NamedTuple):
    """A function or method with all that is nested in it; a class; a global variable; or top-level code."""

    kind: str  # "function", "class", "variable" or "code"
    references: list[Reference]
    features: Collection[
        str
    ]  # see `source.python.features`; but a name that starts at a global is a reference
    bases: list[str]  # of a class; or what a variable is another name for


class Record(NamedTuple):
    definitions: dict[str, Definition]  # by qualified name, such as "Encoder.forward"
    names: dict[str, list[Import]]  # what each imported name stands for; star imports under "*"
    imports: list[Import]  # all of them, wherever they stand
    is_parsed: bool = True


def record_of(text: str) -> Record:
    tree = python_tree(text)
    record = Record({}, {}, [], tree is not None)
    builder = _Builder(record)
    builder.body(tree.body if tree else [], builder.define(TOP_LEVEL, "code"))
    for name, definition in record.definitions.items():
        first: dict[tuple[str, int, str], Reference] = {}
        for reference in sorted(definition.references, key=lambda one: one.row):
            first.setdefault(reference[:3], reference)
        kind, _, features, bases = definition
        record.definitions[name] = _compact(kind, first.values(), sorted(features), bases)
    return record


def _compact(kind: str, references: Iterable[Any], features: Iterable[str], bases: list[str]) -> Definition:
    """A large project's records stay in memory, and most of their words are common."""
    shared = [
        tuple.__new__(Reference, (intern(name), flags, intern(passed_as), row))
        for name, flags, passed_as, row in references
    ]
    return Definition(intern(kind), shared, tuple(map(intern, features)), bases)


def from_plain(plain: list[Any]) -> Record:
    definitions, names, imports, is_parsed = plain
    return Record(
        {name: _compact(*fields) for name, fields in definitions.items()},
        {name: list(map(Import._make, bound)) for name, bound in names.items()},
        list(map(Import._make, imports)),
        is_parsed,
    )


def _dotted(node: ast.AST) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def _is_main_guard(test: ast.expr) -> bool:
    is_equality = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq)
    return is_equality and "__name__" in map(_dotted, ast.iter_child_nodes(test))


def _lazy_calls(node: ast.If) -> Iterator[ast.expr]:
    """The calls that set up what the test finds missing from an object."""
    match node.test:
        case ast.UnaryOp(ast.Not(), ast.Attribute() as state) | ast.Compare(
            ast.Attribute() as state, [ast.Is()], [ast.Constant(None)]
        ) if state.attr != "training":
            for statement in node.body:
                match statement:
                    case ast.Expr(ast.Call(ast.Attribute(owner)) as call):
                        yield from [call] * (_dotted(owner) == _dotted(state.value))
                    case ast.Assign([target], call) if _dotted(target) == _dotted(state):
                        yield call


def _periodic_calls(node: ast.If) -> list[ast.AST]:
    match node.test:
        case ast.Compare(ast.BinOp(_, ast.Mod(), period), [ast.Eq()]):
            calls = [one for statement in node.body for one in ast.walk(statement) if type(one) is ast.Call]
            if is_long_period(
                getattr(period, "value", None), (getattr(one.func, "attr", "") for one in calls)
            ):
                return [*calls]
    return []


class _Builder:
    """Finds the definitions of a module."""

    def __init__(self, record: Record) -> None:
        self._record = record

    def define(self, name: str, kind: str) -> Definition:
        """Definitions of one name are merged, as either may be the one that holds."""
        known = self._record.definitions.setdefault(name, Definition(kind, [], set(), []))
        if known.kind == "variable" and kind != "variable":
            known = self._record.definitions[name] = known._replace(kind=kind)
        return known

    def body(self, statements: Iterable[ast.stmt], code: Definition, prefix: str = "") -> None:
        pending = [(statement, code) for statement in statements]
        for node, code in pending:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                _Walk(self._record, self.define(prefix + node.name, "function")).function(node)
            elif isinstance(node, ast.ClassDef):
                self._class(node, prefix + node.name)
            elif isinstance(node, ast.If):
                _Walk(self._record, code).run(node.test)
                guarded = self.define(MAIN, "code") if _is_main_guard(node.test) else code
                pending += [(one, guarded) for one in node.body] + [(one, code) for one in node.orelse]
            elif isinstance(node, ast.Try):
                handlers = (one for handler in node.handlers for one in handler.body)
                pending += [(one, code) for one in (*node.body, *handlers, *node.orelse, *node.finalbody)]
            elif isinstance(node, ast.With):
                _Walk(self._record, code).run(*node.items)
                pending += [(one, code) for one in node.body]
            elif prefix or not self._variable(node, code):
                _Walk(self._record, code).run(node)

    def _class(self, node: ast.ClassDef, name: str) -> None:
        definition = self.define(name, "class")
        bases = (base.value if isinstance(base, ast.Subscript) else base for base in node.bases)
        definition.bases.extend(_dotted(base) or "?" for base in bases)
        _Walk(self._record, definition).run(*node.decorator_list, flags=DECORATES)
        self.body(node.body, definition, name + ".")

    def _variable(self, node: ast.stmt, code: Definition) -> bool:
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", node)]
        if not isinstance(node, ast.Assign | ast.AnnAssign) or not node.value:
            return False
        names = [one for target in targets for one in getattr(target, "elts", [target])]
        for name in names:
            if isinstance(name, ast.Name):
                variable = self.define(name.id, "variable")
                variable.bases.append(_dotted(node.value) if len(names) == 1 else "")
                _Walk(self._record, variable).run(node.value)
                if any(one.flags & CALLED for one in variable.references):
                    code.references.append(Reference(name.id, 0, "", node.lineno))
        return all(isinstance(name, ast.Name) for name in names)


class _Walk:
    """Collects the references and features of some code. It keeps its own stack, as code may nest deeply."""

    def __init__(self, record: Record, definition: Definition) -> None:
        self._record, self._definition = record, definition
        self._features = cast(set[str], definition.features)  # until the record is complete
        self._found: list[tuple[str, int, str, int, tuple[ast.AST, ...]]] = []
        self._locals: set[str] = set()
        self._globals: set[str] = set()
        self._optional: set[str] = set()  # parameters that default to `None`
        self._training: set[ast.AST] = set()
        self._rare: set[ast.AST] = set()
        self._loops: tuple[ast.AST, ...] = ()
        self._pending: list[ast.AST | None] = []
        self._bodies: list[tuple[Iterable[ast.AST], tuple[ast.AST, ...]]] = []

    def function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        _Walk(self._record, self._definition).run(*node.decorator_list, flags=DECORATES)
        self.run(*node.body, node.args, is_function=True)  # the last is walked first

    def run(self, *roots: ast.AST, flags: int = 0, is_function: bool = False) -> None:
        self._bodies.append((roots, ()))
        pending, handlers, other = self._pending, _HANDLERS, _Walk._children
        for body, around in self._bodies:
            self._loops = around
            pending += body
            while pending:
                node = pending.pop()
                handlers.get(type(node), other)(self, node)
        hidden = self._locals - self._globals if is_function else ()
        for name, own_flags, passed_as, row, loops in self._found:
            root, _, rest = name.partition(".")
            if root in hidden:
                if not rest:
                    continue
                own_flags |= ON_SELF * (root in ("self", "cls") and "." not in rest)
                name = "." + rest.rpartition(".")[2]
            if "." not in name:
                self._features.add("." + name)
            if loops:
                own_flags |= IN_LOOP if self._training.isdisjoint(loops) else IN_LOOP | IN_TRAINING_LOOP
            self._definition.references.append(Reference(name, own_flags | flags, passed_as, row))

    def _children(self, node: Any) -> None:
        for field in getattr(node, "_fields", ()):
            value = getattr(node, field, None)
            if isinstance(value, list):
                self._pending += value
            elif isinstance(value, ast.AST):
                self._pending.append(value)

    def _refer(self, node: Any, flags: int = 0, passed_as: str = "") -> None:
        row, parts = node.lineno, []
        if type(getattr(node, "ctx", None)) is ast.Store:
            if type(node) is ast.Name:
                self._locals.add(node.id)
                return
            self._features.add(f".{node.attr}=")
        while type(node) is ast.Attribute:
            parts.append("." + node.attr)
            node = node.value
        self._features.update(parts)
        if type(node) is ast.Name:
            self._found.append((node.id + "".join(reversed(parts)), flags, passed_as, row, self._loops))
        else:
            self._pending.append(node)
            if parts:
                flags |= ON_SELF * (len(parts) == 1 and _dotted(getattr(node, "func", node)) == "super")
                self._found.append((parts[0], flags, passed_as, row, self._loops))

    def _call(self, node: ast.Call, flags: int = 0, passed_as: str = "") -> None:
        callee = node.func
        name = callee.attr if type(callee) is ast.Attribute else getattr(callee, "id", "")
        for keyword in node.keywords:
            value = keyword.value
            if keyword.arg:
                self._features.update(keyword_features(keyword.arg, getattr(value, "value", value)))
            if keyword.arg == "device" and not (type(value) is ast.Constant and value.value is None):
                flags |= FORWARDS_DEVICE if getattr(value, "id", None) in self._optional else PLACED
            self._argument(value, keyword.arg or name)
        for argument in node.args[: 1 if name in _TYPE_TESTS else None]:
            self._argument(argument, passed_as if name == "partial" else name)
        if node.args and getattr(node.args[-1], "value", None) is True:
            self._features.add(f".{name}(True)")
        if name in _TRAINING_CALLS:
            self._training.update(self._loops[-1:])
        self._refer(callee, flags | CALLED | RARE * (node in self._rare), passed_as)

    def _argument(self, node: ast.expr, passed_as: str) -> None:
        for one in node.elts if isinstance(node, ast.List | ast.Tuple) else (node,):
            if type(one) is ast.Call:
                self._call(one, 0, passed_as)
            elif type(one) is ast.Name or type(one) is ast.Attribute:
                self._refer(one, 0, passed_as)
            elif type(one) is ast.Lambda and type(one.body) is ast.Call:
                self._call(one.body, 0, passed_as)
                self._pending.append(one.args)
            else:
                self._pending.append(one)

    def _comparison(self, node: ast.Compare) -> None:
        """To ask whether a value is one of some classes, or has one of some dtypes, is no use of them."""
        self._pending.append(node.left)
        is_dtype = getattr(node.left, "attr", "") == "dtype"
        for operator, side in zip(node.ops, node.comparators, strict=True):
            listed = getattr(side, "elts", [side] if isinstance(operator, ast.Is | ast.IsNot) else None)
            for one in listed or [side]:
                if is_dtype and type(one) is ast.Attribute and getattr(one.value, "id", "") == "torch":
                    self._features.add("." + one.attr)
                elif listed is None or type(one) is not ast.Name:
                    self._pending.append(one)

    def _statement(self, node: ast.Expr) -> None:
        """A string that is a whole statement is a docstring or a comment."""
        for one in node.value.elts if isinstance(node.value, ast.Tuple) else (node.value,):
            inner = one.elt if isinstance(one, ast.ListComp) else one
            if isinstance(inner, ast.Call) and isinstance(inner.func, ast.Attribute):
                self._features.add(f".{inner.func.attr};")
            if not isinstance(one, ast.Constant):
                self._pending.append(one)

    def _constant(self, node: ast.Constant) -> None:
        if isinstance(value := node.value, str | int | float):
            feature = string_feature(value) if isinstance(value, str) else number_feature(value)
            self._features.update(filter(None, [feature]))

    def _branch(self, node: ast.If) -> None:
        self._rare.update(_lazy_calls(node), _periodic_calls(node) if self._loops else ())
        self._pending += (node.test, *node.body, *node.orelse)

    def _loop(self, node: Any) -> None:
        self._features.add(LOOP)
        if isinstance(node, ast.For | ast.AsyncFor):
            once, repeated = [node.iter, *node.orelse], [node.target, *node.body]
        elif isinstance(node, ast.While):
            once, repeated = [], [*ast.iter_child_nodes(node)]
        else:
            first = node.generators[0]
            others = (one for one in ast.iter_child_nodes(node) if one is not first)
            once, repeated = [first.iter], [*others, first.target, *first.ifs]
        self._pending += once
        self._bodies.append((repeated, (*self._loops, node)))

    def _inner_function(self, node: Any) -> None:
        self._locals.add(getattr(node, "name", ""))
        body = node.body if isinstance(node.body, list) else [node.body]
        self._pending += [*getattr(node, "decorator_list", ()), *body, node.args]

    def _parameters(self, node: ast.arguments) -> None:
        positional = [*node.posonlyargs, *node.args]
        for one in filter(None, (*positional, *node.kwonlyargs, node.vararg, node.kwarg)):
            self._locals.add(one.arg)
            self._annotation(one.annotation)
        pairs = (
            *zip(positional[::-1], node.defaults[::-1], strict=False),
            *zip(node.kwonlyargs, node.kw_defaults, strict=True),
        )
        for parameter, default in pairs:
            if default:
                self._argument(default, parameter.arg)
            if isinstance(default, ast.Constant) and default.value is None:
                self._optional.add(parameter.arg)

    def _annotation(self, node: ast.expr | None) -> None:
        """It names a type, and runs nothing."""
        while isinstance(node, ast.Subscript | ast.BinOp):
            node = node.slice if isinstance(node, ast.Subscript) else node.left
        if node and (name := _dotted(node)):
            self._features.add("." + name.rpartition(".")[2])

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.ImportFrom):
                bound = whole = Import(node.module or "", node.level, alias.name)
            else:
                whole = Import(alias.name, 0, "")
                bound = whole if alias.asname else Import(alias.name.partition(".")[0], 0, "")
            self._record.imports.append(whole)
            known = self._record.names.setdefault(alias.asname or bound.name or bound.module, [])
            known += [bound] * (bound not in known)


def _nothing(walk: _Walk, node: Any) -> None:
    pass


_HANDLERS: dict[type, Callable[[_Walk, Any], object]] = {
    ast.Name: _Walk._refer,
    ast.Attribute: _Walk._refer,
    ast.Call: _Walk._call,
    ast.Compare: _Walk._comparison,
    ast.Constant: _Walk._constant,
    ast.Expr: _Walk._statement,
    ast.If: _Walk._branch,
    ast.arguments: _Walk._parameters,
    ast.AnnAssign: lambda walk, node: walk._pending.extend((node.target, node.value)),
    ast.Assign: lambda walk, node: walk._pending.extend((node.value, *node.targets)),
    ast.BinOp: lambda walk, node: walk._pending.extend((node.left, node.right)),
    ast.Subscript: lambda walk, node: walk._pending.extend((node.value, node.slice)),
    ast.Global: lambda walk, node: walk._globals.update(node.names),
    ast.Raise: _nothing,  # its message is prose
    ast.Assert: lambda walk, node: walk._pending.append(node.test),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _Walk._import),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda), _Walk._inner_function),
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), _Walk._loop),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), _Walk._loop),
    **dict.fromkeys((ast.Load, ast.Store, type(None)), _nothing),
}
