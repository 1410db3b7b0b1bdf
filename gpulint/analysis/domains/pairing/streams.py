"""Follows a stream that an object keeps, to learn whether anything can wait for it."""

from __future__ import annotations

from collections.abc import Container

from gpulint.analysis.domains.pairing import outside
from gpulint.analysis.domains.pairing.flow import Flow, Path
from gpulint.analysis.domains.pairing.outline import name_of
from gpulint.analysis.domains.pairing.tree import Tree
from gpulint.analysis.facts import Facts
from gpulint.source.python import nodes


class StreamFlow(Flow):
    """To give a stream work, or to make it wait, is no use of it; nor are the joins in `spent`.

    Where it is the custom that each function joins what it forks, so is lending it to a part of the object.
    """

    def __init__(self, facts: Facts, tree: Tree, spent: Container[object], is_custom: bool) -> None:
        super().__init__(facts, tree, None)
        self._spent, self._is_custom = spent, is_custom

    def _is_read_outside(self, attribute: nodes.Attribute | nodes.Name) -> bool:
        return outside.reads(self._facts, self._tree, attribute, only_importers=True)

    def _onward(self, node: nodes.Expression, path: Path) -> None:
        parent = self._tree.parents[node]
        call = self._tree.parents.get(parent)
        if isinstance(parent, nodes.Attribute):
            is_idle = parent.name in ("wait_stream", "wait_event", "device")
        else:
            is_switch = isinstance(call, nodes.Call) and name_of(call) in ("stream", "record_stream", "wait")
            is_idle = isinstance(parent, nodes.With) or (isinstance(parent, nodes.Argument) and is_switch)
            is_idle |= self._is_custom and isinstance(call, nodes.Call) and _is_a_module(self._tree, call)
        if not is_idle and call not in self._spent:
            super()._onward(node, path)


def _is_a_module(tree: Tree, call: nodes.Call) -> bool:
    function = tree.enclosing(call, nodes.Function)
    return function is not None and function.name == "__init__" and name_of(call)[:1].isupper()
