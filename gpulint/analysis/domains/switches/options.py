"""Values that the user chooses at run time, and the defaults that the source gives them."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import replace

from gpulint.analysis.domains.switches import yaml_defaults
from gpulint.analysis.domains.switches.roots import Roots
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import strings
from gpulint.analysis.model.devices import on_gpu
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.notes import MustFact, without
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    NONE,
    UNKNOWN,
    Call,
    Class,
    Constant,
    DeviceValue,
    External,
    Function,
    Mapping,
    Opaque,
    Partial,
    Scalar,
    Sequence,
    Value,
    literal,
    noted,
    sequence,
)
from gpulint.source.python import nodes
from gpulint.source.text import Span

_PARSED = ("parse_args()", "parse_known_args()[]", "parse_intermixed_args()")
_CONVERSIONS = ("builtins.bool", "builtins.int")
# The analysis is of a run on a GPU, whatever the default of the option that asks for one.
_PICKS_HARDWARE = re.compile(r"(?i)(?:use_?|n_?|num_?)?(?:cuda|gpus?|devices?)(?:_ids?)?")


@frozen
class Option(MustFact):
    key: Hashable
    default: nodes.Literal
    entry: Span | None = None  # of the configuration file that gives it


@frozen
class Item(MustFact):
    """An entry of a configuration that was not read, and so the same at each look-up."""

    key: Hashable


def subject(value: Value | None) -> Hashable:
    """What is the same at each read of one variable, attribute or entry."""
    if value is None or value is UNKNOWN:
        return object()
    if known := value.note(Option) or value.note(Item):
        return known.key
    if isinstance(value, External) and not value.name.endswith("[]"):
        return value.made_by or (
            (subject(value.owner), value.name.rpartition(".")[2]) if value.owner else value
        )
    return (subject(value.owner[0]), value.owner[1]) if isinstance(value, Opaque) and value.owner else value


def usual_value(value: Value | None) -> nodes.Literal:
    """A constant's value, or an option's default."""
    option = value.note(Option) if value else None
    return option.default if option else literal(value)


def _taken_apart(text: Value, call: Call) -> Value | None:
    """The parts of a name are options too, and come from the same place."""
    option = text.note(Option)
    if not option or not isinstance(option.default, str) or call.keywords:
        return None
    known = strings.folded(option.default, call.last_name, call.arguments)
    if isinstance(known, list):
        return sequence("list", [Opaque(notes=(_derived(option, part),)) for part in known])
    return None if known is None else Opaque(notes=(_derived(option, known),))


def _derived(option: Option, text: str) -> Option:
    return Option((option.key, text), text, option.entry)


def _joined_text(parts: tuple[Value, ...], result: Value) -> Value:
    options, texts = [option for one in parts if (option := one.note(Option))], [*map(usual_value, parts)]
    is_known = options and all(isinstance(one, str) for one in texts)
    return noted(result, _derived(options[0], "".join(map(str, texts)))) if is_known else result


def _destination(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


class Options(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._defaults: dict[str, Value] = {}  # of the command line, by attribute

    def called(self, call: Call, result: Value) -> Value:
        name, first = call.name, call.get(0)
        if name.endswith((".add_argument", ".addoption")):
            self._declare(call)
        elif name.endswith(".getoption") and not _PICKS_HARDWARE.fullmatch(
            key := _destination(str(literal(first)))
        ):
            return self._option(result, ("pytest", key), self._defaults.get(key))
        elif name.endswith(".set_defaults"):
            self._defaults.update(call.keywords)
        elif name.endswith((".lower", ".strip")) and call.receiver and (option := call.receiver.note(Option)):
            return noted(result, option)
        elif call.receiver and call.receiver.notes and (parts := _taken_apart(call.receiver, call)):
            return parts
        elif isinstance(result, Constant) or first is None:
            pass
        elif name in ("os.getenv", "os.environ.get"):
            return self._option(result, ("os.environ", literal(first)), call.get(1, "default") or NONE)
        elif name.endswith(".get") and isinstance(first, Constant) and not isinstance(call.receiver, Mapping):
            entry_key = subject(call.receiver), first.value
            entry = self._configured(
                call.receiver or UNKNOWN, first.value, noted(without(result, Option), Item(entry_key))
            )
            return entry if entry.note(Option) else self._option(entry, entry_key, call.get(1))
        elif name == "builtins.getattr" and not result.note(Option):
            return self._option(result, (subject(first), literal(call.get(1))), call.get(2))
        elif name in _CONVERSIONS and (option := first.note(Option)):
            is_zero = name == "builtins.int" and option.default == "0"
            return noted(result, replace(option, default=0) if is_zero else option)
        elif name in _CONVERSIONS and isinstance(first, Constant):
            return first if isinstance(first.value, bool | int) else result
        return result

    def _declare(self, call: Call) -> None:
        flags = [flag for flag in map(literal, call.arguments) if isinstance(flag, str)]
        flag = next((flag for flag in flags if flag.startswith("--")), flags[0] if flags else "")
        name = str(literal(call.keywords.get("dest")) or _destination(flag))
        action = literal(call.keywords.get("action"))
        implied = Constant(action == "store_false") if action in ("store_true", "store_false") else NONE
        if flag.startswith("-") and "required" not in call.keywords:
            default = call.keywords.get("default")
            is_flag = implied is not NONE and not isinstance(default, Constant)
            self._defaults.setdefault(name, implied if is_flag else default or implied)

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if owner.notes and isinstance(owner, External | Opaque) and result.notes == owner.notes:
            without(result, Option, Item)
        if not isinstance(owner, External) or not owner.made_by or name in owner.attributes:
            return self._configured(owner, name, result)
        if owner.name.endswith(_PARSED):
            default = self._defaults.get(name)
            if str(literal(default)).startswith("cuda"):
                return DeviceValue(on_gpu(span))
            return (
                result
                if _PICKS_HARDWARE.fullmatch(name)
                else self._option(result, ("argparse", name), default)
            )
        # Namespaces and configuration objects hand back what they were made with.
        given, first = owner.made_by.keywords.get(name), owner.made_by.get(0)
        if given is None and isinstance(first, Mapping):
            given = first.cells.get(name)
        if (
            given
            and (given.note(Option) or isinstance(given, Mapping))
            and owner.name == "argparse.Namespace()"
        ):
            return given
        return (
            self._option(result, (owner.made_by, name), given)
            if given
            else self._configured(owner, name, result)
        )

    def _configured(self, owner: Value, key: nodes.Literal, result: Value) -> Value:
        """An entry that is named for a switch has the value on which the configuration files agree."""
        if not (isinstance(key, str) and yaml_defaults.names_a_switch(key)) or result.note(Option):
            return result
        is_loaded = isinstance(owner, Opaque) or (isinstance(owner, External) and "(" in owner.name)
        if not is_loaded or not isinstance(result, Opaque | External):
            return result
        found = self.vm.project.derived(yaml_defaults.agreed_values).get(key)
        return noted(result, Option(found[1], *found)) if found else result

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if operator in ("+", "f") and any(one.notes for one in operands):
            return _joined_text(operands, result)
        if operator != "[]":
            return result
        owner, key = operands
        if (
            isinstance(owner, External | Opaque)
            and isinstance(literal(key), str)
            and not self.vm.frame.in_step
        ):
            is_inherited = isinstance(result, External | Opaque) and result.notes == owner.notes
            if is_inherited and (isinstance(owner, External) or owner.note(Item)):
                result = noted(without(result, Option), Item((subject(owner), literal(key))))
            return self._configured(owner, literal(key), result)
        # A table that an option picks from gives its usual row, as unlike rows cannot be joined.
        row = owner.cells.get(usual_value(key)) if isinstance(owner, Mapping) and key.note(Option) else None
        return row if isinstance(row, Sequence | Function | Class | Partial) else result

    def function_entered(self, function: Function, call: Call) -> None:
        if function.node.decorators:
            self._click_options(function)
        if not self.vm.tracker(Roots).is_entry_call(function):
            return
        cells = self.vm.frame.scope.cells
        for parameter in function.node.parameters:
            value, default = cells.get(parameter.name), parameter.default
            is_plain = isinstance(value, Scalar | Opaque) and not _PICKS_HARDWARE.fullmatch(parameter.name)
            if value and is_plain and isinstance(default, nodes.Constant):
                value.notes += (Option(parameter, default.value),)

    def _click_options(self, function: Function) -> None:
        vm, cells = self.vm, self.vm.frame.scope.cells
        for node, name in zip(function.node.decorators, decorators_of(vm, function), strict=True):
            if name != "click.option" or not isinstance(node, nodes.Call):
                continue
            written = [
                (one.keyword, one.value.value)
                for one in node.arguments
                if isinstance(one.value, nodes.Constant)
            ]
            flags, given = [str(value) for keyword, value in written if not keyword], dict(written)
            words = [flag for flag in flags if flag[:1] != "-"] or [
                flag for flag in flags if flag[:2] == "--"
            ]
            key = _destination(words[0].partition("/")[0]) if words else ""
            default = given.get("default", False if given.get("is_flag") or "/" in "".join(flags) else None)
            if (
                isinstance(cells.get(key), Scalar | Opaque)
                and default is not None
                and not _PICKS_HARDWARE.fullmatch(key)
            ):
                cells[key] = noted(cells[key], Option(("click", key), default))

    def _option(self, result: Value, key: Hashable, default: Value | None) -> Value:
        return noted(result, Option(key, default.value)) if isinstance(default, Constant) else result
