"""Which parts of an allocation have been written, and when that is known to leave a gap."""

from __future__ import annotations

from dataclasses import field, replace
from enum import Enum

from gpulint.analysis.domains.memory.unwritten.allocations import Allocation
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.bindings import target_names
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import (
    ELLIPSIS,
    Constant,
    Fact,
    Scalar,
    Slice,
    Tensor,
    Value,
    is_none,
    literal,
)
from gpulint.analysis.torch.indexing import parts_of
from gpulint.source.python import nodes, syntax
from gpulint.source.text import Span


class Region(Enum):
    """What a subscript selects in one dimension."""

    ALL = "all"
    POSITION = "position"
    PREFIX = "prefix"
    HOLED = "holed"  # a mask, a stride, or all but some at an end: something is certainly left out
    WINDOW = "window"  # between two bounds that are not constant
    INDEXED = "indexed"  # by a tensor
    SKIPPED = "skipped"  # all but the rows for which a kernel returns early
    OTHER = "other"


@frozen
class Selection:
    """One dimension of a subscript. Two that are spelt alike select the same."""

    region: Region
    spelling: str = ""
    node: nodes.Node | None = field(default=None, compare=False)
    is_counted: bool = True  # no `...` or `None` hides which dimension it is

    @property
    def is_fixed(self) -> bool:
        return isinstance(getattr(self.node, "operand", self.node), nodes.Constant)


Parts = tuple[Selection, ...]


@frozen
class View(Fact):
    """On a view of an allocation: what it selects; `None` if that cannot be told."""

    parts: Parts | None


@frozen
class Write:
    span: Span
    parts: Parts
    loops: tuple[Loop, ...]  # that have begun since the allocation
    is_skippable: bool = False  # some passes of its loop leave it out
    is_certain: bool = False  # its conditions are those under which the memory exists at all
    is_per_pass: bool = False  # it goes to its loop's counter, and no test compares that counter


@frozen
class Written(Fact):
    """An allocation's state. `writes` is `None` once it may all be written, on any path."""

    writes: tuple[Write, ...] | None = ()

    def joined(self, other: Written | None) -> Written:
        if other is None or self.writes is None:
            return self
        if other.writes is None:
            return other
        ours = [one for one in self.writes if one not in other.writes]
        theirs = [one for one in other.writes if one not in self.writes]
        if bool(ours) != bool(theirs):
            common = tuple(one for one in self.writes if one in other.writes)
            return Written(
                (*common, *(replace(one, is_skippable=not one.is_certain) for one in ours + theirs))
            )
        return Written(tuple(dict.fromkeys(self.writes + other.writes)))


FILLED = Written(None)


def parts(vm: Machine, index: Value, node: nodes.Node | None) -> Parts:
    written = node.index if isinstance(node, nodes.Subscript) else None
    values = parts_of(index)
    items = written.items if isinstance(written, nodes.Display) else [written] if written else []
    if len(items) != len(values):
        return (Selection(Region.OTHER),)
    found = [
        Selection(
            Region.HOLED if _is_comparison(vm, item) else _region_of(value, item), vm.spelling(item), item
        )
        for value, item in zip(values, items, strict=True)
    ]
    if any(value is ELLIPSIS or is_none(value) for value in values):  # dimensions cannot be counted
        restricted = [replace(part, is_counted=False) for part in found if part.region is not Region.ALL]
        return tuple(restricted) if len(restricted) < 2 else (Selection(Region.OTHER),)
    return tuple(found)


def _is_comparison(vm: Machine, index: nodes.Expression) -> bool:
    """Whether an index is a mask, even if what it compares is not known to be a tensor."""
    function = vm.frame.function
    if isinstance(index, nodes.Name) and function:
        made = [
            node.value
            for node in nodes.walk(function.node.body)
            if isinstance(node, nodes.Assign) and index.name in target_names(node.targets[0])
        ]
        return bool(made) and all(isinstance(value, nodes.Comparison) for value in made)
    return isinstance(index, nodes.Comparison)


def _region_of(index: Value, node: nodes.Expression) -> Region:
    if index is ELLIPSIS or is_none(index):
        return Region.ALL
    if isinstance(index, Slice):
        lower, upper, step = index.bounds
        if isinstance(literal(step), int) and literal(step) != 1:
            # Strides from several starts may cover everything between them.
            start = getattr(node, "lower", None)
            return Region.HOLED if start is None or isinstance(start, nodes.Constant) else Region.OTHER
        if is_none(lower) or literal(lower) == 0:
            return Region.ALL if is_none(upper) else Region.PREFIX
        return Region.HOLED if isinstance(lower, Constant) and is_none(upper) else Region.WINDOW
    if isinstance(index, Tensor):
        return Region.HOLED if index.dtype == "bool" else Region.INDEXED
    return Region.POSITION if isinstance(index, Constant | Scalar) else Region.INDEXED


def gap(writes: tuple[Write, ...], running: list[Loop], made: Allocation) -> tuple[int, Region] | None:
    """A dimension in which all writes select the same part, and that part is not all of it."""
    first = writes[0]
    for dimension, part in enumerate(first.parts):
        is_shared = all(write.parts[dimension : dimension + 1] == (part,) for write in writes)
        if is_shared and all(_leaves_out(write, part, running, made) for write in writes):
            return dimension, Region.HOLED if first.loops and first.is_skippable else part.region
    return None


def is_plain(write: Write, dimension: int, made: Allocation) -> bool:
    """Whether the gap that a write leaves is there whatever the bounds of loops and slices come to."""
    part = write.parts[dimension]
    if made.attribute or part.is_fixed or part.region in (Region.HOLED, Region.SKIPPED):
        return True
    if part.region is Region.PREFIX:
        return part.node is not None and _varies(part.node, write.loops)
    return write.is_skippable and write.is_per_pass


def is_per_pass(vm: Machine, selected: Parts, loops: tuple[Loop, ...]) -> bool:
    counters = {
        name for one in loops if isinstance(one.node, nodes.For) for name in target_names(one.node.target)
    }
    used = counters & {part.spelling for part in selected}
    tests = (one for test, _ in vm.tests_passed() for one in nodes.walk(test))
    sides = (side for one in tests if isinstance(one, nodes.Comparison) for side in (one.left, one.right))
    return bool(used) and used.isdisjoint(map(nodes.path_of, sides))


def _leaves_out(write: Write, part: Selection, running: list[Loop], made: Allocation) -> bool:
    has_ended, region = any(loop not in running for loop in write.loops), part.region
    if region is Region.POSITION:
        if part.is_fixed:
            return "1" not in made.sizes and bool(made.sizes)
        return not has_ended or write.is_skippable
    if region is Region.PREFIX:
        bound = getattr(part.node, "upper", None) or part.node
        assert bound
        is_ragged = any(one.region is Region.POSITION for one in write.parts) and _varies(bound, write.loops)
        return syntax.spelling(bound) not in made.sizes and bool(made.sizes) and (not has_ended or is_ragged)
    if region in (Region.WINDOW, Region.INDEXED):  # alone they may well be all of a fresh output
        return bool(made.attribute) and not has_ended
    # Masks that change from pass to pass may cover everything between them.
    return region is Region.SKIPPED or (
        region is Region.HOLED and (not write.loops or isinstance(part.node, nodes.Slice))
    )


def _varies(bound: nodes.Node, loops: tuple[Loop, ...]) -> bool:
    """Whether an expression names a variable that one of the loops sets."""
    inside = (node for loop in loops for node in nodes.walk(loop.node))
    targets = [
        node.targets[0] if isinstance(node, nodes.Assign) else node.target
        for node in inside
        if isinstance(node, nodes.Assign | nodes.For)
    ]
    used = {node.name for node in nodes.walk(bound) if isinstance(node, nodes.Name)}
    return not used.isdisjoint(name for one in targets for name in target_names(one))
