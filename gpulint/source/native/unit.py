"""One file, parsed: its functions, classes, variables and aliases. Bodies are lowered on first use."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING

from gpulint.source.native.lower import Lowering
from gpulint.source.native.macros import Expanded, without_device_code
from gpulint.source.native.nodes import UNTYPED, Node, Type, last_name, named_type, plain_name, words_in
from gpulint.source.text import Span

if TYPE_CHECKING:
    from tree_sitter import Node as Syntax
    from tree_sitter import Parser, Tree

_LONG_BLANK = re.compile(" " * 48 + " *")
_ALIAS = re.compile(r"using\s+(\w+)\s*=([^;]{1,2000});|typedef\s([^;{(]{1,2000}?)\b(\w+)\s*;")
# What the grammar does not know, and something no longer that does as well.
_STAND_INS = [
    (re.compile(r"using\s+\w+\s*=[^;]{1,2000};"), "using _=_;"),  # aliases are read from the text
    (re.compile(r"\](?<!\]\])(?:\s*__(?:device|host)__)+"), "]"),  # a lambda for the GPU
    (re.compile(r"typeid(?<!\wtypeid)\s*\([^()]*\)"), "_()"),
    (re.compile(r"new(?<!\wnew)\s+[\w:]+\s*\*+\s*\["), "new _["),
    (re.compile(r"= ?\{\}(?=\s*[,)])"), "=0"),  # a default argument
]
_CONTAINERS = frozenset(
    {
        *("translation_unit", "declaration_list", "field_declaration_list", "template_declaration"),
        *("preproc_if", "preproc_elif", "preproc_else", "compound_statement", "friend_declaration"),
    }
)
_CLASSES = ("class_specifier", "struct_specifier")
_MAX_NESTING = 60
_TREES_KEPT = 128  # they are large, and parsing again is quick


@dataclass(frozen=True)
class Scope:
    names: tuple[str, ...] = ()  # namespaces and classes
    owner: str = ""  # the innermost class
    private: bool = False  # in an unnamed namespace
    c_linkage: bool = False


@dataclass(eq=False)
class Function:
    unit: Unit
    name: str
    scope: Scope  # with any qualifier of the name: `void A::f()` is in the scope `A`
    head: Node  # the name
    parameters: list[Node]
    returns: Type = UNTYPED
    extent: tuple[int, int] | None = None  # of its definition
    damaged: bool = False  # the grammar failed on some of its body
    given_body: Node | None = None  # of a lambda
    kernel: bool = False

    def _parts(self, *kinds: str) -> list[Syntax]:
        definition = (
            self.unit.tree().root_node.descendant_for_byte_range(*self.extent) if self.extent else None
        )
        return [child for child in definition.named_children if child.type in kinds] if definition else []

    @cached_property
    def body(self) -> Node:
        if written := self._parts("compound_statement", "try_statement"):
            return self.unit.lowering.lower(written[0])
        return self.given_body or Node("block", self.head.start, self.head.end)

    @cached_property
    def device_body(self) -> Node | None:
        """Code for the GPU, which the unit's tree leaves out. `None` if the grammar fails on any of it."""
        start, end = self.body.start, self.body.end
        code = _with_stand_ins(self.unit.expanded.text[start:end])
        lowering = Lowering(" " * start + code)
        tree = _parse(lowering.text).root_node
        return None if tree.has_error or not tree.named_children else lowering.lower(tree.named_children[0])

    @cached_property
    def initialisers(self) -> dict[str, Node]:
        """What a constructor gives its members and bases."""
        lowering = self.unit.lowering
        return {
            last_name(plain_name(lowering.source(item.named_children[0]))): lowering.lower(
                item.named_children[-1]
            )
            for child in (self._parts("field_initializer_list") if self.name == self.scope.owner else ())
            for item in child.named_children
            if item.named_child_count > 1
        }

    @cached_property
    def named_at(self) -> Span:
        """Its name, or the use of the macro that gives it."""
        return self.unit.expanded.use(self.head.start, self.head.end)

    @cached_property
    def text(self) -> str:
        """From its name to its end, with macros expanded."""
        return self.unit.expanded.text[self.head.end : self.extent[1] if self.extent else self.body.end]

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(words_in(self.text))

    @cached_property
    def names(self) -> frozenset[str]:
        """Those that its body uses, with their qualifiers."""
        parts = self.body, *self.initialisers.values()
        return frozenset([node.text for part in parts for node in part.flattened() if node.kind == "name"])


@dataclass(eq=False)
class Class:
    unit: Unit
    name: str
    bases: list[str]
    fields: dict[str, Node] = field(default_factory=dict)


class Unit:
    def __init__(self, path: str, source: str, expanded: Expanded, headers: tuple[str, ...]) -> None:
        self.path = path
        self.source = source
        self.expanded = expanded
        self.headers = headers  # the project's files that it includes, at any depth
        self.functions: dict[str, list[Function]] = {}
        self.prototypes: dict[str, list[Function]] = {}
        self.device_functions: dict[str, list[Function]] = {}
        self.classes: dict[str, Class] = {}
        self.variables: dict[str, Node] = {}
        self.statements: list[Node] = []  # outside any function: registrations and initialisers
        self.stray_words: set[str] = set()  # in those, and in what could not be parsed
        self.aliases = {
            match[1] or match[4]: (match[2] or match[3]).strip() for match in _ALIAS.finditer(expanded.text)
        }
        self.lowering = Lowering(_with_stand_ins(without_device_code(expanded.text)))
        self._collect(self.tree().root_node, Scope(), 0)

    def tree(self) -> Tree:
        return _parse(self.lowering.text)

    def all_functions(self) -> list[Function]:
        found = [function for overloads in self.functions.values() for function in overloads]
        return sorted(found, key=lambda function: function.head.start)

    def _collect(self, syntax: Syntax, scope: Scope, depth: int) -> None:
        kind, source = syntax.type, self.lowering.source
        inside: list[Syntax] = []
        if kind == "ERROR" or depth > _MAX_NESTING:
            self.stray_words.update(words_in(source(syntax)))
        elif kind in _CONTAINERS:
            inside = syntax.named_children
        elif kind == "namespace_definition":
            name = plain_name(source(syntax.child_by_field_name("name")))
            scope = Scope((*scope.names, *name.split("::")), "", scope.private or not name)
            inside = syntax.children_by_field_name("body")
        elif kind == "linkage_specification":
            scope = Scope(scope.names, "", scope.private, c_linkage=True)
            inside = syntax.children_by_field_name("body")
        elif kind in _CLASSES:
            self._class(syntax, source(syntax.child_by_field_name("name")), scope, depth)
        elif kind == "function_definition":
            self._function(syntax, syntax.child_by_field_name("declarator"), scope, depth)
        elif kind in ("declaration", "field_declaration", "type_definition"):
            self._declaration(syntax, scope, depth)
        elif kind == "expression_statement":
            self._statement(self.lowering.lower(syntax))
        for child in inside:
            self._collect(child, scope, depth + 1)

    def _statement(self, node: Node) -> None:
        self.statements.append(node)
        self.stray_words.update(words_in(self.lowering.text[node.start : node.end]))

    def _class(self, syntax: Syntax, written: str, scope: Scope, depth: int) -> None:
        name, body = last_name(plain_name(written)), syntax.child_by_field_name("body")
        if not name or body is None:
            return
        bases = [
            named_type(self.lowering.source(base)).name
            for clause in syntax.named_children
            if clause.type == "base_class_clause"
            for base in clause.named_children
            if base.type != "access_specifier"
        ]
        self.classes.setdefault(name, Class(self, name, bases))
        self._collect(body, Scope((*scope.names, name), name, scope.private), depth + 1)

    def _declaration(self, syntax: Syntax, scope: Scope, depth: int) -> None:
        written, declarators = syntax.child_by_field_name("type"), syntax.children_by_field_name("declarator")
        if written is not None and written.type in _CLASSES:
            name = written.child_by_field_name("name") or next(iter(declarators), None)
            self._class(written, self.lowering.source(name), scope, depth)
        if syntax.type == "type_definition":
            return
        for declarator in declarators:
            self._function(syntax, declarator, scope, depth)
            self.stray_words.update(words_in(self.lowering.source(declarator.child_by_field_name("value"))))
        for variable in self.lowering.variables(syntax, local=False):
            if scope.owner:
                self.classes[scope.owner].fields.setdefault(variable.text, variable)
            elif variable.children or last_name(variable.text) not in self.variables:
                self.variables[last_name(variable.text)] = variable
            for initialiser in variable.children:
                self._statement(initialiser)

    def _function(self, syntax: Syntax, declarator: Syntax | None, scope: Scope, depth: int) -> None:
        lowering = self.lowering
        declarator, returns = lowering.declared(syntax, declarator)
        body = syntax.child_by_field_name("body")
        if declarator is not None and declarator.type == "operator_cast":
            named, written = declarator, "operator"
        elif declarator is not None and declarator.type == "function_declarator":
            named = declarator.child_by_field_name("declarator") or declarator
            before, keyword, sign = lowering.source(named).partition("::operator")
            written = plain_name(before) + keyword + "".join(sign.split())
        else:
            # An unknown macro in a class's head makes it look like a function.
            self.stray_words.update(words_in(lowering.source(body)))
            return
        *qualifiers, name = written.split("::")
        prefix = lowering.text[syntax.start_byte : named.start_byte]
        owner = qualifiers[-1] if qualifiers else scope.owner
        private = scope.private or (returns.static and not owner)
        function = Function(
            self,
            name,
            Scope((*scope.names, *qualifiers), owner, private, scope.c_linkage),
            Node("name", named.start_byte, named.end_byte, name),
            lowering.parameters(declarator),
            returns,
            (syntax.start_byte, syntax.end_byte) if body else None,
            damaged=body is not None and any(part.is_error for part in _faulty(body)),
            kernel="__global__" in prefix,
        )
        if "__device__" in prefix and body:
            self.device_functions.setdefault(name, []).append(function)
        if "__device__" in prefix and "__host__" not in prefix:
            return
        (self.functions if body else self.prototypes).setdefault(name, []).append(function)


def _with_stand_ins(text: str) -> str:
    """Every offset stays where it was."""
    for unknown, stand_in in _STAND_INS:
        text = unknown.sub(partial(_padded, stand_in), text)
    return text


def _padded(stand_in: str, match: re.Match[str]) -> str:
    return stand_in.ljust(len(match[0]))


@cache
def _parser() -> Parser:
    import tree_sitter
    import tree_sitter_cuda

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))


@lru_cache(maxsize=_TREES_KEPT)
def _parse(code: str) -> Tree:
    """Over half of the text is blanked comments and device code, which the lexer is told to jump."""
    from tree_sitter import Range

    gaps = [offset for blank in _LONG_BLANK.finditer(code) for offset in (blank.start() + 1, blank.end() - 1)]
    bounds = [0, *gaps, len(code)]
    parser = _parser()
    parser.included_ranges = [
        Range((0, start), (0, end), start, end) for start, end in zip(bounds[::2], bounds[1::2], strict=True)
    ]
    return parser.parse(code.encode())


def _faulty(syntax: Syntax) -> list[Syntax]:
    found = [syntax] if syntax.has_error else []
    for part in found:
        found += [child for child in part.children if child.has_error]
    return found
