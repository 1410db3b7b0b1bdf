"""A configuration as a value. Its entries are options: a run may override them, so none decides a branch."""

from __future__ import annotations

import re

from gpulint.analysis.domains.switches.options import Option
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import containers
from gpulint.analysis.model.devices import on_gpu
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    OTHER_KEYS,
    UNKNOWN,
    Call,
    Constant,
    DeviceValue,
    Fact,
    Mapping,
    Method,
    Opaque,
    Scalar,
    Value,
    literal,
    sequence,
)
from gpulint.source.configuration.tree import Entry
from gpulint.source.python import nodes
from gpulint.source.text import Span

_GPU = re.compile(r"cuda(:\d+)?")
_METHODS = frozenset({"get", "pop", "setdefault", "items", "keys", "values", "update", "copy"})


@frozen
class Section(Fact):
    """On a mapping that came from a configuration, whose keys may be read as attributes too."""


def value_of(entry: Entry, is_open: bool = False) -> Value:
    """With `is_open`, a section may have further keys."""
    content = entry.content
    if isinstance(content, dict):
        cells = {key: value_of(one, is_open) for key, one in content.items()}
        return Mapping({**cells, **({OTHER_KEYS: UNKNOWN} if is_open else {})}, notes=(Section(),))
    if isinstance(content, list):
        kept = content[: containers.LONGEST_KEPT]
        return sequence("list", [value_of(one, is_open) for one in kept], len(kept) == len(content))
    if content is ...:
        return Opaque()
    option = Option(entry.span, content, entry.span)
    if isinstance(content, str) and _GPU.fullmatch(content):
        return DeviceValue(on_gpu(entry.span), notes=(option,))
    return Opaque(notes=(option,))


def is_section(value: Value | None) -> bool:
    return isinstance(value, Mapping) and value.note(Section) is not None


class Sections(Tracker):
    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if not (isinstance(result, Method) and isinstance(owner, Mapping) and is_section(owner)):
            return result
        return result if name in _METHODS else owner.cells.get(name) or Opaque(owner=(owner, name))

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if isinstance(owner, Mapping) and is_section(owner):
            containers.set_entry(self.vm, owner, Constant(name), value)

    def called(self, call: Call, result: Value) -> Value:
        section = call.receiver
        if not (isinstance(section, Mapping) and is_section(section)):
            return result
        if call.name == ".copy":
            result.notes = section.notes
        elif call.name in (".get", ".pop") and isinstance(result, Constant):
            return Opaque(notes=(Option((id(section.cells), literal(call.get(0))), result.value),))
        return result

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        is_search = isinstance(node, nodes.Comparison) and node.operator.endswith("in")
        return Scalar() if is_search and is_section(parts[1]) else result
