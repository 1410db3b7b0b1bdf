"""What a member or global holds when an entry point begins: whatever the others leave in it."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from gpulint.analysis.native.context import Context, MemberValue
from gpulint.analysis.native.interpreter import interpret
from gpulint.analysis.native.names import is_stream_type, pattern
from gpulint.analysis.native.precision import DESCRIBED, FIELDS, MATH, STREAM
from gpulint.analysis.native.relevance import Relevance
from gpulint.analysis.native.streams import STREAMS, saved
from gpulint.analysis.native.values import (
    ELEMENT,
    Kind,
    Object,
    Setting,
    Value,
    is_kind,
    join,
    objects,
    options,
)
from gpulint.source.native.nodes import Type
from gpulint.source.native.unit import Function, Unit

_ALLOCATES_SHARED = re.compile(r"(?:MallocManaged|MallocHost|HostAlloc|HostMalloc)\s*[(<]")
_CONFIGURES = re.compile(r"(?:blas|dnn)(?:Set|Create|Find)")
_LASTING_KINDS = (Kind.HANDLE, Kind.SEARCH, Kind.PINNED, Kind.MANAGED, *STREAMS)
_MAX_RUNS = 12  # for one member


class ExitState(NamedTuple):
    values: dict[tuple[str, str], list[MemberValue]]  # by class and member; a global's class is ""
    visited: set[Function]


class Members:
    def __init__(self, relevance: Relevance) -> None:
        self.relevance = relevance
        self.symbols = relevance.symbols
        self._exit_state = cache(self._run)
        self._held = cache(self._find_held)

    def lookup_member(self, owner: str, name: str, declared: Type, unit: Unit) -> MemberValue | None:
        if is_stream_type(declared.name):
            sort = "" if declared.pointer or declared.array else "stream"
        else:
            sort = "handle" if pattern("types", "kept").fullmatch(declared.name) else ""
            sort = "memory" if declared.pointer and not sort else sort
        if not sort:
            return None
        held = self._held(owner, name, sort, unit)
        variable = None if owner else self.symbols.variable(name, unit)
        if (
            sort == "stream"
            and not held
            and variable
            and [v.text for v in variable[1].children] in (["0"], ["NULL"])
        ):
            return MemberValue(Object(Kind.DEFAULT_STREAM, kept=True), {})
        values = [option for value, _ in held for option in options(value)]
        made = [obj for value in values for obj in objects(value) if obj.made]
        made = [obj for obj in made if obj.kind in _LASTING_KINDS]
        if sort == "stream":
            certain = len(made) == len(values) and len({obj.kind for obj in made}) == 1
            if not certain:
                return None
            if made[0].kind is Kind.CURRENT_STREAM:
                once = all(setter.name == owner for setter in self._setters(owner, name, sort, unit))
                return MemberValue(saved(made[0]), {}) if once else None
        if not made:
            enumerators = values and all(isinstance(value, str) for value in values)
            return MemberValue(join(values), {}) if enumerators else None
        if any(_is_complete(each, "unset") for each in held):
            # What is set on one descriptor does nothing for another that takes its place.
            held = [each for each in held if not _is_complete(each, "float32")]
        fields = {key: join(found[key] for _, found in held if key in found) for key in FIELDS}
        if not all(is_kind(found[STREAM], Kind.DEFAULT_STREAM) for _, found in held if STREAM in found):
            fields[STREAM] = None
        return MemberValue(Object(made[0].kind, declared, made[0].made, kept=True), fields)

    def _find_held(self, owner: str, name: str, sort: str, unit: Unit) -> list[MemberValue]:
        setters = self._setters(owner, name, sort, unit)
        if any(function.damaged for function in setters):
            return [MemberValue(None, dict.fromkeys(FIELDS))]
        # Callers matter for what they pass, but dozens of them add nothing.
        entries = self.symbols.entry_points([function for function in setters if function.parameters])
        entries = entries if len(entries) <= _MAX_RUNS else []
        reached = {function for entry in entries for function in self._exit_state(entry).visited}
        entries += [function for function in setters if function not in reached]
        return [each for entry in entries for each in self._exit_state(entry).values.get((owner, name), ())]

    def _setters(self, owner: str, name: str, sort: str, unit: Unit) -> list[Function]:
        symbols = self.symbols
        if sort == "memory" and not symbols.project_mentions(_ALLOCATES_SHARED):
            return []

        def users_of(word: str) -> list[Function]:
            return [
                function
                for each in symbols.everywhere(word, unit)
                if (symbols.lineage(owner, each) if owner else word != name or symbols.variable(name, each))
                for function in symbols.host_functions(each)
                if word in function.words
            ]

        users = list(dict.fromkeys(users_of(name)))
        if sort == "memory":
            return [function for function in users if _ALLOCATES_SHARED.search(function.text)]
        if sort == "stream":
            changes = re.compile(rf"\b{name}\s*(?:=(?!=)|[({{])|&[\w.>()-]*\b{name}\b")
            return (
                users
                if len(users) <= _MAX_RUNS and not owner
                else [f for f in users if changes.search(f.text)]
            )
        getters = [each.name for each in users if re.search(rf"return\W*(?:this->)?{name}\b", each.text)]
        users = list(dict.fromkeys([*users, *(each for getter in getters for each in users_of(getter))]))
        return users if len(users) <= _MAX_RUNS else [each for each in users if _CONFIGURES.search(each.text)]

    def _run(self, entry: Function) -> ExitState:
        interpreter = interpret(Context(self.relevance, entry, None))
        found: defaultdict[tuple[str, str], list[MemberValue]] = defaultdict(list)
        if interpreter is None:
            return ExitState(found, set())
        context = interpreter.context
        store = context.state.store
        for (holder, name), held in {**context.initial, **store}.items():
            if not (holder.type.name or holder is context.globals):
                continue
            # One handle stands for all those of an array or vector.
            many = isinstance(held, Object) and (held.type.array or held.type.name == "vector")
            element = context.peek((objects(held)[0], ELEMENT)) if many else None
            is_handle = any((obj, key) in store for obj in objects(element) for key in FIELDS)
            value = element if is_handle else held
            fields = {
                key: _as_seen_later(store[obj, key], obj)
                for obj in objects(value)
                for key in FIELDS
                if (obj, key) in store
            }
            if fields or (holder, name) in store:
                member = self.symbols.field(holder.type.name, name, entry.unit)
                found[member[0].name if member else holder.type.name, name].append(MemberValue(value, fields))
        return ExitState(found, interpreter.visited)


def _is_complete(left: MemberValue, level: str) -> bool:
    """Whether one entry point both makes and describes the descriptor, and leaves it at a math level."""
    math = left.fields.get(MATH)
    made = isinstance(left.value, Object) and left.value.made is not None
    return made and DESCRIBED in left.fields and isinstance(math, Setting) and math.level == level


def _as_seen_later(value: Value, subject: Object) -> Value:
    """A function that does nothing with a handle but turn TF32 on is a switch for its callers."""
    if isinstance(value, Setting) and "TF32" in value.name and not subject.made and not value.served:
        return replace(value, chosen=True)
    return value
