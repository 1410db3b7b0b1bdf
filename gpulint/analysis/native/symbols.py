"""Finds what a name means in a file, which functions are bound to Python, and who calls whom."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from gpulint.analysis.native.names import canonical, is_stream_type, listed
from gpulint.source.native.codebase import Codebase, nearness
from gpulint.source.native.nodes import Node, Type, last_name, named_type, words_in
from gpulint.source.native.unit import Class, Function, Scope, Unit
from gpulint.source.search import matches

BINDERS = frozenset({"def", "def_static", "impl", "op"})
MAX_CALLERS = 32  # visited on the way up from a function to its entry points
_BINDS = re.compile(rf"[.>]\s*(?:{'|'.join(sorted(BINDERS))})\s*\(")
_TORCH = re.compile(r"#\s*include\s*[<\"](?:torch|ATen|c10|THC)/|:(?:(?<=\bat:)|(?<=\btorch:)|(?<=\bc10:)):")
_TENSOR = re.compile(r"\b(?:Tensor|TensorList|TensorBase|tensor_list|variable_list|StableIValue)\b")


class Binding(NamedTuple):
    name: str
    namespace: str  # of `torch.ops`; empty for a pybind11 module's function
    function: Function


class Symbols:
    def __init__(self, codebase: Codebase) -> None:
        self.codebase = codebase
        # Cached for each instance, so that the answers go when the project does.
        self.visible = cache(self._visible)
        self._users = cache(self._find_users)
        self.functions = cache(self._functions)
        self.methods = cache(self._methods)
        self.field = cache(self._field)
        self.variable = cache(self._variable)
        self.host_functions = cache(self._host_functions)
        self.bound_names = cache(self._bound_names)
        self.holds_tensors = cache(self._holds_tensors)
        self.owns_pointer = cache(self._owns_pointer)
        self.project_mentions = cache(self._project_mentions)
        self._own_methods = cache(self._find_own_methods)
        self.lineage = cache(self._lineage)
        self.resolve = cache(self._resolve)
        self.callers = cache(self._callers)
        self.bindings = cache(self._bindings)
        self.uses_torch = cache(self._uses_torch)
        self.mentions = cache(self._mentions)
        self.holds = cache(lambda question: bool(question(codebase)))

    def _visible(self, name: str, unit: Unit) -> list[Unit]:
        """The unit, and those of its headers in which the name appears."""
        using = self.codebase.using(name) if unit.headers else {}
        return [unit, *map(self.codebase.unit, filter(using.__contains__, unit.headers))]

    def everywhere(self, name: str, unit: Unit) -> list[Unit]:
        return [unit, *[each for each in self._users(name) if each.path != unit.path]]

    def _find_users(self, name: str) -> list[Unit]:
        return list(map(self.codebase.unit, self.codebase.using(name)))

    def _uses_torch(self, unit: Unit) -> bool:
        return matches(_TORCH.pattern, unit.source) or any(
            self.mentions(_TORCH, path) for path in unit.headers
        )

    def _project_mentions(self, wanted: re.Pattern[str]) -> bool:
        return any(matches(wanted.pattern, text) for text in self.codebase.texts.values())

    def _mentions(self, wanted: re.Pattern[str], path: str) -> bool:
        return matches(wanted.pattern, self.codebase.texts[path])

    def _resolve(self, declared: Type, unit: Unit) -> Type:
        """The type behind any aliases and owning pointers, in its CUDA spelling."""
        for _ in range(6):
            name = canonical(declared.name)
            if name in listed("types", "owning-pointers") and "<" in declared.text:
                target: str | None = declared.text.partition("<")[2].rpartition(">")[0]
            elif not name or is_stream_type(name):
                break
            else:
                target = next((u.aliases[name] for u in self.visible(name, unit) if name in u.aliases), None)
            if not target:
                break
            pointer = declared.pointer or target.endswith(("*", "[]"))
            declared = declared._replace(name=named_type(target).name, text=target, pointer=pointer)
        return declared._replace(name=canonical(declared.name))

    def _owns_pointer(self, name: str, unit: Unit) -> bool:
        """Whether it names a smart pointer type, itself or as an alias."""
        written = [name, *(each.aliases[name] for each in self.visible(name, unit) if name in each.aliases)]
        return any(named_type(text).name in ("unique_ptr", "shared_ptr") for text in written)

    def _holds_tensors(self, declared: Type, unit: Unit, *, fields: bool = True) -> bool:
        declared = self.resolve(declared, unit)
        if _TENSOR.search(declared.text) and "cute" not in declared.text:
            return self.uses_torch(unit) and not self.lineage("Tensor", unit)
        return fields and any(
            self.holds_tensors(field.type, found.unit, fields=False)
            for found in self.lineage(declared.name, unit)
            for field in found.fields.values()
        )

    def _lineage(self, name: str, unit: Unit) -> list[Class]:
        """A class of the project, then its bases."""
        found: list[Class] = []
        wanted = [(name, unit)] if name else []
        for each, place in wanted:
            match = next((u.classes[each] for u in self.visible(each, place) if each in u.classes), None)
            if match and match not in found:
                found.append(match)
                wanted += [(base, match.unit) for base in match.bases]
        return found

    def _field(self, owner: str, name: str, unit: Unit) -> tuple[Class, Node] | None:
        return next(((c, c.fields[name]) for c in self.lineage(owner, unit) if name in c.fields), None)

    def _variable(self, name: str, unit: Unit) -> tuple[Unit, Node] | None:
        return next(((u, u.variables[name]) for u in self.visible(name, unit) if name in u.variables), None)

    def is_method(self, function: Function) -> bool:
        return bool(self.lineage(function.scope.owner, function.unit))

    def _methods(self, owner: str, name: str, unit: Unit) -> list[Function]:
        return next(
            (found for each in self.lineage(owner, unit) if (found := self._own_methods(each, name))), []
        )

    def _find_own_methods(self, owner: Class, name: str) -> list[Function]:
        codebase, home = self.codebase, owner.unit
        units = [home]
        if any(prototype.scope.owner == owner.name for prototype in home.prototypes.get(name, ())):
            paths = [
                path
                for path in codebase.using(name)
                if path in codebase.using(owner.name) and path != home.path
            ]
            defines = re.compile(rf"{owner.name}\s*(?:<[^;{{}}]*>)?\s*::\s*{re.escape(name)}")
            units += [codebase.unit(path) for path in paths if defines.search(codebase.texts[path])]
        found = [f for each in units for f in each.functions.get(name, ()) if f.scope.owner == owner.name]
        return _nearest(found, home)

    def _functions(self, written: str, unit: Unit) -> list[Function]:
        """The definitions that a name, perhaps qualified, may stand for."""
        *qualifiers, name = written.split("::")

        def matching(units: list[Unit], table: Callable[[Unit], dict[str, list[Function]]]) -> list[Function]:
            return [
                function
                for each in units
                for function in table(each).get(name, ())
                if (qualifiers[-1] in function.scope.names if qualifiers else not self.is_method(function))
            ]

        near = self.visible(name, unit)
        found = matching(near, lambda each: each.functions)
        declared = matching(near, lambda each: each.prototypes)
        lacking = [d for d in declared if not any(_same_signature(d, function) for function in found)]
        if found and not lacking:
            return found
        others = [each for each in self.everywhere(name, unit) if each not in near]
        far = [
            function
            for function in matching(others, lambda each: each.functions)
            if not function.scope.private
        ]
        far = [function for function in far if any(_same_signature(d, function) for d in lacking)] or far
        return found + self._without_namesakes(_nearest(far, unit), lacking, others)

    def _without_namesakes(
        self, found: list[Function], declared: list[Function], others: list[Unit]
    ) -> list[Function]:
        """A CPU and a CUDA extension may each define the name. The caller's header tells which is meant."""
        headers = {prototype.unit.path for prototype in declared}
        meant = [function for function in found if not headers.isdisjoint(function.unit.headers)]
        homes = {function.unit for function in found}
        # Without a prototype of their own, the others are more likely a second build of the same interface.
        return (
            meant if meant and any(meant[0].name in u.prototypes for u in others if u not in homes) else found
        )

    def defaults(self, function: Function, unit: Unit) -> list[Node | None]:
        """The default arguments, which a prototype usually holds."""
        declared = [function]
        for each in self.visible(function.name, unit):
            declared += [d for d in each.prototypes.get(function.name, ()) if _same_signature(d, function)]
        return [
            next((d.parameters[i].children[0] for d in declared if d.parameters[i].children), None)
            for i in range(len(function.parameters))
        ]

    def _bindings(self, unit: Unit, only: str = "") -> list[Binding]:
        """With `only`, just those of that name, as finding each one's function may parse many files."""
        found = []
        holders = [(f, f.body) for f in unit.all_functions() if BINDERS & f.words and _BINDS.search(f.text)]
        for holder, body in [*holders, *((None, statement) for statement in unit.statements)]:
            first = holder.parameters[0].type.text if holder and holder.parameters else ""
            is_library = holder is not None and "TORCH_LIBRARY" in holder.name
            for call in body.walk():
                if call.kind != "call" or len(call.children) < 3:
                    continue
                callee, label, *rest = call.children
                if last_name(callee.text) not in (*BINDERS, "RegisterOperators"):
                    continue
                text = next((node.text for node in label.walk() if node.kind == "string"), "")
                namespace, _, name = (text.split() or [""])[0].partition(".")[0].rpartition("::")
                namespace = namespace or (first if is_library else "")
                if name and only in ("", name):
                    found += [Binding(name, namespace, f) for f in self._targets(rest[:2], name, unit)]
        return found

    def _targets(self, arguments: list[Node], name: str, unit: Unit) -> list[Function]:
        for node in (node for argument in arguments for node in argument.walk()):
            if node.kind == "lambda":
                head = Node("name", node.start, node.start + 1, name)
                parameters, body = node.children
                return [Function(unit, name, Scope(), head, list(parameters.children), given_body=body)]
            if node.kind == "name" and (found := self.functions(node.text, unit)):
                return found
        return []

    def _bound_names(self, function: Function) -> list[str]:
        units = self.everywhere(function.name, function.unit)
        return [b.name for unit in units for b in self.bindings(unit) if b.function is function]

    def _host_functions(self, unit: Unit) -> list[Function]:
        lambdas = [binding.function for binding in self.bindings(unit) if binding.function.given_body]
        return [function for function in unit.all_functions() if not function.kernel] + lambdas

    def _callers(self, function: Function) -> list[Function]:
        """The functions that may call it. For methods this errs towards too many."""
        owner, name = function.scope.owner, function.name
        method = self.is_method(function)
        words = [name]
        if method and (name.startswith(("~", "operator")) or function.returns.static):
            words = [owner] if not name.isidentifier() else [name, owner]
        found: list[Function] = []
        for word in words:
            for unit in self.everywhere(word, function.unit):
                if method and function.unit is not unit and not self.lineage(owner, unit):
                    continue
                found += [
                    caller
                    for caller in self.host_functions(unit)
                    if caller is not function
                    and word in caller.words
                    and (method or self._refers(caller, function))
                ]
        return list(dict.fromkeys(found))

    def _refers(self, caller: Function, function: Function) -> bool:
        return caller.damaged or any(
            function in self.functions(name, caller.unit)
            for name in caller.names
            if last_name(name) == function.name
        )

    def has_hidden_callers(self, function: Function) -> bool:
        """Whether code that is not followed names it: a table, a template argument, a part not parsed."""
        if function.given_body or self.bound_names(function):
            return False
        units = [function.unit] if function.scope.private else self.everywhere(function.name, function.unit)
        return any(function.name in unit.stray_words for unit in units) or any(
            function.name in words_in(node.type.text.partition("<")[2].rpartition(">")[0])
            for unit in units
            for other in self.host_functions(unit)
            if other is not function and function.name in other.words
            for node in other.body.flattened()
        )

    def virtual_callers(self, method: Function) -> list[Function]:
        """The functions that may reach it through a base class, then their own callers."""
        name = method.name
        found = [
            caller
            for base in self.lineage(method.scope.owner, method.unit)[1:]
            if name in base.unit.prototypes or name in base.unit.functions
            for unit in self.everywhere(name, base.unit)
            if self.lineage(base.name, unit)
            for caller in self.host_functions(unit)
            if name in caller.words and caller.name != name
        ]
        for function in found:
            room = max(0, MAX_CALLERS - len(found))
            found += [caller for caller in self.callers(function) if caller not in found][:room]
        return found

    def entry_points(self, functions: list[Function]) -> list[Function]:
        """Those that lead to any of `functions` and are bound to Python or have no callers."""
        return list(
            dict.fromkeys(entry for function in functions for entry in self._nearest_entries(function))
        )

    def _nearest_entries(self, start: Function) -> list[Function]:
        queue, found = [start], []
        for function in queue:
            callers = [] if function.given_body else self.callers(function)
            if not callers or self.bound_names(function):
                found.append(function)
            queue += [caller for caller in callers if caller not in queue][: MAX_CALLERS - len(queue)]
        return found


def _same_signature(one: Function, other: Function) -> bool:
    return len(one.parameters) == len(other.parameters) and (
        one.scope.names[-1:] == other.scope.names[-1:] or not (one.scope.owner and other.scope.owner)
    )


def _nearest(functions: list[Function], unit: Unit) -> list[Function]:
    """Several extensions in one project may use the same names."""
    scores = [nearness(function.unit.path, unit.path) for function in functions]
    best = max(scores, default=0)
    return [function for function, score in zip(functions, scores, strict=True) if score == best]
