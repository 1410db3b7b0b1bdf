"""The lowered form of Python: only what the analysis reads, with character offsets for positions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any

Literal = str | int | float | bool | None


@dataclass(slots=True, eq=False, repr=False)
class Node:
    start: int
    end: int


@dataclass(slots=True, eq=False, repr=False)
class Expression(Node):
    pass


@dataclass(slots=True, eq=False, repr=False)
class Statement(Node):
    pass


@dataclass(slots=True, eq=False, repr=False)
class Other(Expression):
    """An expression of no interest: bytes, an imaginary number, the test of a `case`."""


@dataclass(slots=True, eq=False, repr=False)
class Dots(Expression):
    """The ellipsis."""


@dataclass(slots=True, eq=False, repr=False)
class Constant(Expression):
    value: Literal


@dataclass(slots=True, eq=False, repr=False)
class Name(Expression):
    name: str


@dataclass(slots=True, eq=False, repr=False)
class Attribute(Expression):
    owner: Expression
    name: str
    path: str  # see `path_of`


@dataclass(slots=True, eq=False, repr=False)
class Subscript(Expression):
    owner: Expression
    index: Expression
    path: str


@dataclass(slots=True, eq=False, repr=False)
class Slice(Expression):
    lower: Expression | None
    upper: Expression | None
    step: Expression | None


@dataclass(slots=True, eq=False, repr=False)
class Argument(Node):
    keyword: str  # "" for a positional one; or "*" or "**"
    value: Expression


@dataclass(slots=True, eq=False, repr=False)
class Call(Expression):
    callee: Expression
    arguments: list[Argument]


@dataclass(slots=True, eq=False, repr=False)
class Unary(Expression):
    operator: str
    operand: Expression


@dataclass(slots=True, eq=False, repr=False)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression


@dataclass(slots=True, eq=False, repr=False)
class Logical(Expression):
    operator: str  # "and" or "or"
    left: Expression
    right: Expression


@dataclass(slots=True, eq=False, repr=False)
class Comparison(Expression):
    """One comparison; a chain is lowered to an `and` of its links."""

    operator: str
    left: Expression
    right: Expression


@dataclass(slots=True, eq=False, repr=False)
class Conditional(Expression):
    test: Expression
    then: Expression
    otherwise: Expression


@dataclass(slots=True, eq=False, repr=False)
class Starred(Expression):
    value: Expression


@dataclass(slots=True, eq=False, repr=False)
class Display(Expression):
    kind: str  # "tuple", "list" or "set"
    items: list[Expression]


@dataclass(slots=True, eq=False, repr=False)
class Dictionary(Expression):
    keys: list[Expression | None]  # None stands for `**`
    values: list[Expression]


@dataclass(slots=True, eq=False, repr=False)
class Clause(Node):
    target: Expression
    source: Expression
    tests: list[Expression]


@dataclass(slots=True, eq=False, repr=False)
class Comprehension(Expression):
    key: Expression | None  # only for a dictionary
    element: Expression
    clauses: list[Clause]


@dataclass(slots=True, eq=False, repr=False)
class Template(Expression):
    """An f-string."""

    parts: list[Expression]


@dataclass(slots=True, eq=False, repr=False)
class Walrus(Expression):
    target: Expression
    value: Expression


@dataclass(slots=True, eq=False, repr=False)
class Yield(Expression):
    value: Expression | None
    delegates: bool


@dataclass(slots=True, eq=False, repr=False)
class Parameter(Node):
    name: str
    kind: str  # "", "keyword" (keyword-only), "*" or "**"
    annotation: Expression | None
    default: Expression | None


@dataclass(slots=True, eq=False, repr=False)
class Function(Statement):
    name: str
    parameters: list[Parameter]
    decorators: list[Expression]
    returns: Expression | None
    statements: list[Statement] | Callable[[], list[Statement]]  # read through `body`
    paths: list[str]  # of every attribute in the body and below it; with a final "=" where one is assigned
    is_generator: bool
    definition: str  # its name in the index: that of the outermost function or the method that it is in

    @property
    def body(self) -> list[Statement]:
        """From the cache it is loaded on first use, as few of an imported module's functions are called."""
        if not isinstance(self.statements, list):
            self.statements = self.statements()
        return self.statements


@dataclass(slots=True, eq=False, repr=False)
class Lambda(Expression):
    function: Function


@dataclass(slots=True, eq=False, repr=False)
class Class(Statement):
    name: str
    bases: list[Expression]
    decorators: list[Expression]
    body: list[Statement]
    definition: str  # as for a function


@dataclass(slots=True, eq=False, repr=False)
class Evaluate(Statement):
    value: Expression


@dataclass(slots=True, eq=False, repr=False)
class Assign(Statement):
    targets: list[Expression]
    value: Expression | None
    annotation: Expression | None


@dataclass(slots=True, eq=False, repr=False)
class Update(Statement):
    """An augmented assignment; `operator` is without its `=`."""

    target: Expression
    operator: str
    value: Expression


@dataclass(slots=True, eq=False, repr=False)
class Delete(Statement):
    target: Expression


@dataclass(slots=True, eq=False, repr=False)
class Return(Statement):
    value: Expression | None


@dataclass(slots=True, eq=False, repr=False)
class Raise(Statement):
    pass


@dataclass(slots=True, eq=False, repr=False)
class Break(Statement):
    pass


@dataclass(slots=True, eq=False, repr=False)
class Continue(Statement):
    pass


@dataclass(slots=True, eq=False, repr=False)
class Assert(Statement):
    test: Expression


@dataclass(slots=True, eq=False, repr=False)
class Declare(Statement):
    """`global` or `nonlocal`."""

    names: list[str]


@dataclass(slots=True, eq=False, repr=False)
class Import(Statement):
    """One imported name: `import module` when `name` is empty, else `from module import name`."""

    module: str
    level: int
    name: str
    alias: str

    @property
    def binds(self) -> str:
        return self.alias or self.name or self.module.partition(".")[0]


@dataclass(slots=True, eq=False, repr=False)
class If(Statement):
    test: Expression
    then: list[Statement]
    otherwise: list[Statement]


@dataclass(slots=True, eq=False, repr=False)
class For(Statement):
    target: Expression
    source: Expression
    body: list[Statement]
    otherwise: list[Statement]


@dataclass(slots=True, eq=False, repr=False)
class While(Statement):
    test: Expression
    body: list[Statement]
    otherwise: list[Statement]


@dataclass(slots=True, eq=False, repr=False)
class With(Statement):
    """One context manager; several are lowered to nested statements."""

    manager: Expression
    target: Expression | None
    body: list[Statement]


@dataclass(slots=True, eq=False, repr=False)
class Try(Statement):
    body: list[Statement]  # with the `else` block at its end
    handlers: list[list[Statement]]
    caught: list[Expression | None]  # what each handler names
    final: list[Statement]


@dataclass(slots=True, eq=False, repr=False)
class Module(Node):
    body: list[Statement]
    paths: list[str]  # as for a function
    rebound: list[str]  # the names that its functions declare `global`
    numpy_names: list[str]  # under which it imports NumPy


CLASSES = [member for member in globals().values() if isinstance(member, type) and issubclass(member, Node)]
# For each class, the attributes that may hold other nodes.
_PARTS = {
    kind: [
        "body" if part.name == "statements" else part.name
        for part in fields(kind)
        if part.type not in ("int", "str", "bool", "Literal", "list[str]")
    ]
    for kind in CLASSES
}


def path_of(node: Expression | None) -> str:
    """A spelling such as `self.layers[].weight` for a chain that starts at a name, else ""."""
    if isinstance(node, Name):
        return node.name
    return node.path if isinstance(node, Attribute | Subscript) else ""


def last_name(node: Node) -> str:
    """Of a variable or an attribute, else ""."""
    return node.name if isinstance(node, Name | Attribute) else ""


def callee_or_self(node: Expression) -> Expression:
    """What a decorator names, whether or not it takes arguments."""
    return node.callee if isinstance(node, Call) else node


def walk(root: Node | list[Any], only: type[Node] = Node) -> Iterator[Node]:
    """Every node at or below `root`, in no set order. With `only`, other kinds are not looked into."""
    pending: list[Any] = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, only):
            yield item
            for name in _PARTS[type(item)]:
                pending.append(getattr(item, name))
        elif isinstance(item, list):
            pending.extend(item)


def children(node: Node) -> list[Node]:
    """The nodes directly below one, in no set order."""
    found: list[Node] = []
    pending: list[Any] = [getattr(node, name) for name in _PARTS[type(node)]]
    for item in pending:
        if type(item) is list:
            pending += item
        elif isinstance(item, Node):
            found.append(item)
    return found
