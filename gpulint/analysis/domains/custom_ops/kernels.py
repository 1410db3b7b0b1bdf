"""What a Triton or Numba kernel does with each of its pointers, read from its body."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gpulint.analysis.domains.launches.trackers import Launch
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import Call, Constant, Value
from gpulint.source.python import nodes
from gpulint.source.text import Span

_MORE_THAN_ONE = "<more than one>"
_ADDRESSING = ("make_block_ptr", "advance", "multiple_of", "max_contiguous", "to", "where", "cast")


@dataclass
class Use:
    stores: bool = False  # or is passed to code that may store
    changes: bool = False  # the kernel's own body stores or adds to it
    accumulates: bool = False
    loads: bool = False
    reads_first: Span | None = None  # where it needs the memory's earlier contents
    skipped_at: Span | None = None  # a `return` for some data, before anything is stored


def uses(vm: Machine, launch: Launch, call: Call, splits_freely: bool = False) -> Iterator[tuple[Value, Use]]:
    """With `splits_freely`, a keyword whose value is not known may be above 1, as a split reduction's is."""
    node, given = launch.kernel.node, launch.arguments(call)
    constants = {name: value.value for name, value in given.items() if isinstance(value, Constant)}
    for name, value in call.keywords.items():
        if not isinstance(value, Constant) and splits_freely:
            constants[name] = _MORE_THAN_ONE
    key = uses, node, *constants.items()
    if key not in vm.cache:
        vm.cache[key] = _Reader(launch, constants).uses
    return ((value, vm.cache[key][name]) for name, value in given.items())


class _Reader:
    def __init__(self, launch: Launch, constants: dict[str, nodes.Literal]) -> None:
        self.uses: defaultdict[str, Use] = defaultdict(Use)
        self._path, self._constants = launch.kernel.scope.path, constants
        self._indexes = launch.runtime == "Numba"
        self._parameters = [parameter.name for parameter in launch.kernel.node.parameters]
        self._pointers = {name: {name} for name in self._parameters}  # the parameters that each is made from
        self._loaded: set[str] = set()
        self._block(launch.kernel.node.body, certain=True)

    def _block(self, body: list[nodes.Statement], certain: bool) -> None:
        for statement in body:
            if isinstance(statement, nodes.If):
                self._if(statement, certain)
            elif isinstance(statement, nodes.For | nodes.While | nodes.With):
                self._calls(getattr(statement, "source", None) or getattr(statement, "test", []), certain)
                self._block(statement.body, certain)
            else:
                self._simple(statement, certain)

    def _if(self, node: nodes.If, certain: bool) -> None:
        self._calls(node.test, certain)
        outcome = self._outcome(node.test)
        if outcome is not None:
            return self._block(node.then if outcome else node.otherwise, certain)
        # A bounds check guards a kernel's whole body, and says nothing about the memory's contents.
        is_bound = (
            isinstance(node.test, nodes.Comparison) and node.test.operator == "<" and not node.otherwise
        )
        self._block(node.then, certain and is_bound)
        self._block(node.otherwise, False)
        if node.then and isinstance(node.then[-1], nodes.Return) and self._singles_out(node.test):
            for name in self._parameters:
                if not self.uses[name].stores:
                    self.uses[name].skipped_at = self._span(node.then[-1])
        return None

    def _singles_out(self, test: nodes.Expression) -> bool:
        """Whether a test picks rows by a marker in the data, such as an ignored label."""
        return isinstance(test, nodes.Comparison) and (
            nodes.path_of(test.left) in self._loaded
            and (test.operator == "==" or (test.operator == "<" and isinstance(test.right, nodes.Constant)))
        )

    def _outcome(self, test: nodes.Expression) -> bool | None:
        if isinstance(test, nodes.Unary) and test.operator == "not":
            inner = self._outcome(test.operand)
            return None if inner is None else not inner
        if isinstance(test, nodes.Comparison) and isinstance(test.right, nodes.Constant):
            left, right = self._constants.get(nodes.path_of(test.left)), test.right.value
            left = 2 if left is _MORE_THAN_ONE and right == 1 else left
            if isinstance(left, int) and isinstance(right, int):
                return {"==": left == right, "!=": left != right, ">": left > right}.get(test.operator)
        name = nodes.path_of(test)
        is_known = self._constants.get(name, _MORE_THAN_ONE) is not _MORE_THAN_ONE
        return bool(self._constants[name]) if is_known else None

    def _simple(self, statement: nodes.Statement, certain: bool) -> None:
        value = getattr(statement, "value", None)
        self._calls(value or [], certain)
        if value is None or not isinstance(statement, nodes.Assign | nodes.Update):
            return
        for target in statement.targets if isinstance(statement, nodes.Assign) else [statement.target]:
            if isinstance(target, nodes.Subscript):
                self._access(
                    target.owner, "store" if isinstance(statement, nodes.Assign) else "add", target, certain
                )
            for name in (
                one.name for one in getattr(target, "items", [target]) if isinstance(one, nodes.Name)
            ):
                self._pointers[name] = self._pointers.get(name, set()) | self._sources(value)
                if isinstance(value, nodes.Call) and nodes.path_of(value.callee).endswith(".load"):
                    self._loaded.add(name)

    def _calls(self, root: nodes.Node | list[nodes.Node], certain: bool) -> None:
        for node in sorted(nodes.walk(root), key=lambda one: one.end):
            if isinstance(node, nodes.Subscript) and self._indexes:
                self._access(node.owner, "load", node, certain=False)
            if not isinstance(node, nodes.Call) or not node.arguments:
                continue
            path, first = nodes.path_of(node.callee), node.arguments[0].value
            module, _, name = path.rpartition(".")
            if name in ("load", "store") or ("atomic" in path and not name.endswith(("cas", "xchg", "exch"))):
                self._access(first, name if name in ("load", "store") else "add", node, certain)
            elif name not in _ADDRESSING and (not module or "atomic" in path or "desc" in name):
                for argument in node.arguments if name not in ("range", "min", "max", "len") else ():
                    self._access(argument.value, "pass", node, certain)

    def _access(self, pointer: nodes.Expression, kind: str, node: nodes.Node, certain: bool) -> None:
        for name in self._sources(pointer):
            use = self.uses[name]
            if kind in ("load", "add") and certain and not use.stores and not use.reads_first:
                use.reads_first = self._span(node)
            use.stores |= kind in ("store", "pass")
            use.changes |= kind in ("store", "add")
            use.accumulates |= kind == "add"
            use.loads |= kind == "load"

    def _sources(self, node: nodes.Expression) -> set[str]:
        """The parameters that an address is made from. What is loaded from one is not an address in it."""
        if isinstance(node, nodes.Name):
            return self._pointers.get(node.name, set())
        if isinstance(node, nodes.Binary) and node.operator in "+-":
            return self._sources(node.left) | self._sources(node.right)
        if isinstance(node, nodes.Subscript):
            return (
                self._sources(node.owner)
                if not self._indexes or isinstance(node.owner, nodes.Name)
                else set()
            )
        parts: list[nodes.Expression] = []
        if isinstance(node, nodes.Conditional):
            parts = [node.then, node.otherwise]
        elif isinstance(node, nodes.Display):
            parts = node.items
        elif (
            isinstance(node, nodes.Call)
            and isinstance(node.callee, nodes.Attribute)
            and node.callee.name in _ADDRESSING
        ):
            parts = [node.callee.owner, *(argument.value for argument in node.arguments)]
        return {name for part in parts for name in self._sources(part)}

    def _span(self, node: nodes.Node) -> Span:
        return Span(self._path, node.start, node.end)
