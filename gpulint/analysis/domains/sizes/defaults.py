"""The defaults of command-line options and of fields, as what a program is meant to run with."""

from __future__ import annotations

from gpulint.analysis.domains.sizes.terms import Size
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    NONE,
    Call,
    Class,
    External,
    Fact,
    Function,
    Value,
    leaves,
    literal,
    noted,
)
from gpulint.source.text import Span


@frozen
class Offered(Fact):
    texts: tuple[str, ...]  # an option's default, and then its choices


class Defaults(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._notes: dict[str, Fact] = {}

    def called(self, call: Call, result: Value) -> Value:
        if call.name.startswith("argparse.") and call.name.endswith(".add_argument") and call.arguments:
            flag, default = (
                call.keywords.get("dest") or call.arguments[-1],
                literal(call.keywords.get("default")),
            )
            name = str(literal(flag)).lstrip("-").replace("-", "_")
            choices = [*map(literal, leaves(call.keywords.get("choices", NONE)))]
            if texts := tuple(one for one in (default, *choices) if isinstance(one, str)):
                self._notes[name] = Offered(texts)
            elif type(default) is int and default > 1:
                self._notes[name] = Size(default, span=call.span)
        return result

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if isinstance(result, External) and result.name == "dataclasses.field()" and result.made_by:
            given = result.made_by.keywords
            factory = given.get("default_factory")
            if isinstance(factory, Class | Function):
                return self.vm.call(factory, Call(span, [], node=result.made_by.node))
            return given.get("default", result)
        is_parsed = isinstance(owner, External) and owner.name.endswith(".parse_args()")
        is_unset = is_parsed and name not in getattr(owner, "attributes", ())
        return noted(result, self._notes[name]) if is_unset and name in self._notes else result
