"""An event is recorded, or a collective is started, so that something can wait; and nothing does.

The interpreter says what a variable or an attribute holds. That it is never used is read from its name's
other uses, which hold on every path.
"""

from __future__ import annotations

from gpulint.analysis.domains.ordering.collectives import Collectives, Handle
from gpulint.analysis.domains.ordering.events import IgnoredEvent, IgnoredHandle, NeverAwaited
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.ordering.streams import Event
from gpulint.analysis.domains.ordering.syntax import (
    Use,
    function_at,
    statement_at,
    uses_of_attribute,
    uses_of_variable,
)
from gpulint.analysis.model import classes, names
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import Call, Class, Instance, Value, leaves, literal
from gpulint.source.python import nodes
from gpulint.source.text import Span

_RECORDS = (".record", "(record_event")
_IDLE = ("=", "test")
_EVENT_TYPES = ("torch.Event", "torch.cuda.Event")


class Unawaited(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._found: dict[NeverAwaited, str] = {}  # with the attribute that holds it

    def variable_set(self, name: str, old: Value | None, new: Value | None, span: Span) -> None:
        if new is None or span.path != self.vm.facts.path:
            return
        if maker := self._maker_of_event(new, span):
            self._check_event(maker, uses_of_variable(self.vm, name, span))
        elif any(one.note(Handle) for one in leaves(new, 1)):
            self._check_handle(name, new, span)

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if isinstance(owner, Instance) and (maker := self._maker_of_event(value, span)):
            uses = (
                uses_of_attribute(self.vm, name, span.path) if self._has_no_library_base(owner.of) else None
            )
            # What a constructor records is for whoever gets the object.
            recorders = (function_at(self.vm, at) for at in _records(maker, uses))
            if not any(one and one.name in ("__init__", "__post_init__") for one in recorders):
                self._check_event(maker, uses, name)

    def _maker_of_event(self, value: Value, target: Span) -> Call | None:
        """If the target is the only holder of a new event that is meant for ordering."""
        event = value.note(Event)
        statement = statement_at(self.vm, target) if event and target.path == self.vm.facts.path else None
        if not event or not isinstance(statement, nodes.Assign) or len(statement.targets) > 1:
            return None
        for maker in (one for one in event.made_by if one.node is statement.value):
            options = (one for one in maker.values() if one is not maker.keywords.get("blocking"))
            return maker if all(literal(one) is False for one in options) else None
        return None

    def _check_event(self, maker: Call, uses: list[Use] | None, attribute: str = "") -> None:
        if uses and all(use.kind in _IDLE + _RECORDS for use in uses):
            for span in _records(maker, uses)[:1]:
                self._found[IgnoredEvent(span, is_given=False)] = attribute

    def _check_handle(self, name: str, value: Value, target: Span) -> None:
        vm, statement = self.vm, statement_at(self.vm, target)
        if not isinstance(statement, nodes.Assign) or not isinstance(statement.value, nodes.Call):
            return
        call, uses = vm.span(statement.value), uses_of_variable(vm, name, target)
        others = [one for variable, one in vm.frame.scope.cells.items() if variable != name]
        work = vm.tracker(Collectives).only_held_by(value, [*others, *vm.top_level.cells.values()])
        if not work or not uses or call not in (work.span, *work.via) or len(statement.targets) > 1:
            return
        if all(use.kind in _IDLE for use in uses) or self._is_overwritten(target, uses):
            self._found[IgnoredHandle(call, is_given=call != work.span)] = ""

    def _is_overwritten(self, target: Span, uses: list[Use]) -> bool:
        """Whether the function's own body assigns the variable twice, with no use up to the second's end."""
        function = function_at(self.vm, target)
        later = [statement_at(self.vm, use.span) for use in uses if use.span > target and use.kind == "="]
        second = later[0] if later else None
        if not function or not second or not {statement_at(self.vm, target), second} <= set(function.body):
            return False
        return all(use.kind in _IDLE or use.span.start > second.end for use in uses)

    def entry_finished(self, entry: Entry, result: Value) -> None:
        """A parameter that is declared to be an event, by choice rather than to match an interface."""
        vm, function = self.vm, entry.function
        if function is None:
            return
        for parameter in function.node.parameters:
            parts = nodes.walk(parameter.annotation or [])
            written = (one for one in parts if isinstance(one, nodes.Name | nodes.Attribute))
            if not any(names.external_name(vm, function.scope, one) in _EVENT_TYPES for one in written):
                continue
            span = Span(function.scope.path, parameter.start, parameter.end)
            uses = uses_of_variable(vm, parameter.name, span)
            if (
                uses is not None
                and all(use.kind in _IDLE for use in uses)
                and any(isinstance(one, nodes.Call) for one in nodes.walk(function.node.body))
                and self._has_no_library_base(function.owner)
                and len(vm.index.named(function.node.name)) == 1
                and all(caller.calls for caller in vm.index.callers(span.path, function.node.definition))
            ):
                self._found[IgnoredEvent(span, is_given=True)] = ""

    def _has_no_library_base(self, cls: Class | None) -> bool:
        """Whether no library's base class may know of its attributes, or lay down its methods' parameters."""
        bases = classes.external_bases(self.vm, cls) if cls else ()
        return all(base.startswith(("torch.", "builtins.", "abc.")) for base in bases)

    def finished(self) -> None:
        vm = self.vm
        explained = {function_at(vm, span) for span in self.hazards.places}
        for event, attribute in self._found.items():
            function = function_at(vm, event.origin)
            if not function or function in explained or vm.uses(function, ".synchronize .barrier"):
                continue
            users = vm.index.users_anywhere(f'.{attribute} "{attribute}') if attribute else ()
            if all(user.path == vm.facts.path for user in users):
                vm.facts.add(event)


def _records(maker: Call, uses: list[Use] | None) -> list[Span]:
    made = [maker.span] if maker.last_name == "record_event" else []
    return made + [use.span for use in uses or () if use.kind in _RECORDS]
