"""The defaults of command-line options, as the sizes and names that a program is meant to run with."""

from __future__ import annotations

from dataclasses import dataclass

from gpulint.analysis.domains.sizes.terms import Size
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, External, Fact, Value, literal, noted
from gpulint.source.text import Span


@dataclass(frozen=True)
class DefaultText(Fact):
    text: str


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
            if isinstance(default, str):
                self._notes[name] = DefaultText(default)
            elif type(default) is int and default > 1:
                self._notes[name] = Size(default, span=call.span)
        return result

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        is_parsed = isinstance(owner, External) and owner.name.endswith(".parse_args()")
        is_unset = is_parsed and name not in getattr(owner, "attributes", ())
        return noted(result, self._notes[name]) if is_unset and name in self._notes else result
