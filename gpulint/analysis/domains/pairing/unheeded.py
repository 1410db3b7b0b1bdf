"""An event is recorded, or a collective is started, so that something can wait; and nothing does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

from gpulint.analysis.domains.ordering.events import BusyBuffer, CopyInFlight, Hazard, StreamRace
from gpulint.analysis.domains.pairing import outside
from gpulint.analysis.domains.pairing.events import IgnoredEvent, IgnoredHandle, NeverAwaited
from gpulint.analysis.domains.pairing.flow import Flow
from gpulint.analysis.domains.pairing.outline import name_of, receiver_of
from gpulint.analysis.domains.pairing.tree import Tree, tree_of
from gpulint.analysis.facts import Facts
from gpulint.analysis.model.tracker import Tracker
from gpulint.knowledge import table
from gpulint.source.python import nodes
from gpulint.source.search import matches
from gpulint.source.text import Span

_EVENT_TYPE = re.compile(r"\W*(?:Optional\[)?torch\.(?:cuda\.)?Event\b")
_NOT_FOR_ORDER = re.compile(r"(?:enable_timing|interprocess|external)=(?!False)")
_MOST_RETURNS = 3


class Unheeded(Tracker):
    @classmethod
    def applies(cls, facts: Facts) -> bool:
        return matches(table("ordering")["pairing"]["topic"], facts.project.text_or_empty(facts.path))

    @cached_property
    def _tree(self) -> Tree:
        return tree_of(self.vm)

    def finished(self) -> None:
        for event in (*self._made(), *self._given()):
            if not self._is_reported(event):
                self.vm.facts.add(event)

    def _span(self, node: nodes.Node) -> Span:
        return Span(self.vm.facts.path, node.start, node.end)

    def _flow(self, node: nodes.Node) -> Flow:
        return Flow(self.vm.facts, self._tree, self._tree.enclosing(node, nodes.Function))

    def _made(self) -> Iterator[NeverAwaited]:
        seen: set[nodes.Call] = set()
        for call in self._tree.calls:
            name, receiver = name_of(call), receiver_of(call)
            if name == "record_event" and receiver and not call.arguments:
                yield from self._ignored(IgnoredEvent, call, self._flow(call).from_result(call))
            elif name in ("record", "record_event") and receiver and len(call.arguments) < 2:
                flow = self._flow(call).from_holder(receiver if name == "record" else call.arguments[0].value)
                is_for_order = not any(_NOT_FOR_ORDER.search(self._tree.text(one)) for one in flow.makers)
                if flow.makers and is_for_order and seen.isdisjoint(flow.makers):
                    found = list(self._ignored(IgnoredEvent, call, flow))
                    seen.update(flow.makers if found else ())
                    yield from found
            elif self._starts_collective(call) and not isinstance(self._tree.parents[call], nodes.Evaluate):
                yield from self._ignored(IgnoredHandle, call, self._flow(call).from_result(call))

    def _starts_collective(self, call: nodes.Call) -> bool:
        """One that writes a buffer, and certainly gives a handle."""
        name = name_of(call)
        if name in ("irecv", "batch_isend_irecv"):
            return True
        is_async = any(self._tree.text(one) == "async_op=True" for one in call.arguments)
        return is_async and ">" in table("ordering")["collectives"].get(name, "")

    def _ignored(
        self, kind: type[NeverAwaited], call: nodes.Call, flow: Flow, depth: int = 0
    ) -> Iterator[NeverAwaited]:
        """What a function returns is each caller's to wait for."""
        function = self._tree.enclosing(call, nodes.Function)
        if flow.is_used or function is None:
            return
        if not flow.returned:
            if not self._waits_otherwise(call, function):
                yield kind(self._span(call), is_given=depth > 0)
        elif depth < _MOST_RETURNS:
            for site in self._callers(function):
                onward = self._flow(site)
                for path in flow.returned:
                    onward.from_result(site, path)
                if self._is_taken(site):
                    yield from self._ignored(kind, site, onward, depth + 1)

    def _is_taken(self, site: nodes.Call) -> bool:
        """A caller that openly throws it away has no use for it."""
        parent = self._tree.parents[site]
        targets = nodes.walk(parent.targets if isinstance(parent, nodes.Assign) else [])
        is_unnamed = any(isinstance(one, nodes.Name) and one.name.startswith("_") for one in targets)
        return not is_unnamed and not isinstance(parent, nodes.Evaluate)

    def _callers(self, function: nodes.Function) -> list[nodes.Call]:
        tree = self._tree
        owner = tree.parents[function]
        rivals = [one for one in tree.named(function.name, nodes.Function) if tree.parents[one] is owner]
        if len(rivals) > 1:
            return []
        if not isinstance(owner, nodes.Class):
            return [call for call in tree.calls if nodes.path_of(call.callee) == function.name]
        calls = (call for call in tree.calls if nodes.path_of(call.callee) == f"self.{function.name}")
        return [call for call in calls if tree.enclosing(call, nodes.Class) is owner]

    def _waits_otherwise(self, call: nodes.Call, function: nodes.Function) -> bool:
        """Whether the host waits for everything afterwards."""
        later = (one for one in self._tree.calls if call.end <= one.start < function.end)
        return any(_is_for_all(one) for one in later)

    def _given(self) -> Iterator[NeverAwaited]:
        """Parameters that are declared to be events."""
        for node in self._tree.parents:
            if not isinstance(node, nodes.Parameter) or not node.annotation:
                continue
            if _EVENT_TYPE.match(self._tree.text(node.annotation)) and self._is_by_choice(node):
                flow = self._flow(node).from_parameter(node)
                if not (flow.is_used or flow.returned or flow.is_recorded):
                    yield IgnoredEvent(self._span(node), is_given=True)

    def _is_by_choice(self, parameter: nodes.Parameter) -> bool:
        """Rather than to match an interface that others implement too."""
        function, owner = self._tree.parents[parameter], self._tree.enclosing(parameter, nodes.Class)
        assert isinstance(function, nodes.Function)
        if parameter.name.startswith("_") or len(self._tree.named(function.name, nodes.Function)) > 1:
            return function.name == "__init__"
        works = any(isinstance(one, nodes.Call | nodes.Assign) for one in nodes.walk(function.body))
        return works and (owner is None or outside.stands_alone(owner))

    def _is_reported(self, event: NeverAwaited) -> bool:
        """Whether a race that was found in the same function says so already."""
        facts, origin = self.vm.facts, event.origin
        functions = (one for one in self._tree.parents if isinstance(one, nodes.Function))
        around = [span for span in map(self._span, functions) if span.contains(origin)]
        hazards: list[Hazard] = [*facts.of(StreamRace), *facts.of(BusyBuffer), *facts.of(CopyInFlight)]
        touches = (touch for one in hazards for touch in (one.earlier, one.later))
        return any(span.contains(at) for one in touches for at in (one.span, *one.via) for span in around)


def _is_for_all(call: nodes.Call) -> bool:
    owner = receiver_of(call)
    is_device = nodes.path_of(owner).startswith("torch.") or isinstance(owner, nodes.Call)
    return name_of(call) == "barrier" or (name_of(call) == "synchronize" and is_device)
