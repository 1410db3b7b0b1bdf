"""Makes a switch unknown wherever code that could have set it was not followed.

Only `gpulint switches` runs this. It states what holds, where a rule needs only the likely setting.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator

from gpulint.analysis.domains.switches import table
from gpulint.analysis.domains.switches.events import Setting
from gpulint.analysis.domains.switches.imports import is_for_typing
from gpulint.analysis.domains.switches.roots import is_test
from gpulint.analysis.domains.switches.states import SwitchState, merged
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.model import classes, names
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    OTHER_KEYS,
    UNKNOWN,
    Call,
    Class,
    Constant,
    External,
    Function,
    Instance,
    LazyScope,
    Mapping,
    Opaque,
    Partial,
    Value,
    leaves,
    literal,
)
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import imports, nodes
from gpulint.source.text import Span

_SHOWN = ("matmul", "conv", "rnn", "benchmark", "deterministic", "algorithms", "jit_profiling")
_DECIDES = {
    "all": ("matmul", "conv", "rnn"),
    "cuda_all": ("matmul", "conv", "rnn"),
    "nvidia_tf32": ("matmul", "conv", "rnn"),
    "cudnn": ("conv", "rnn", "benchmark"),
    "jit_optimize": ("jit_profiling",),
}
_SET_BY = {
    "tf32": ("all",),
    "benchmark": ("benchmark",),
    "determinism": ("deterministic", "algorithms"),
    "jit": ("jit_profiling",),
}
_WRAPPING = knowledge.names("switches", "unfollowed", "wrapping")
_LOOKUPS = ("builtins.", "functools.reduce", "importlib.", "operator.", "sys.modules")  # may give any object


class UnfollowedCode(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._suspects: dict[nodes.Function, tuple[Function, Span]] = {}  # those that may have been called
        self._called_by_name: dict[str, Span] = {}  # on unknown objects; "*" for a computed name

    def finished(self) -> None:
        vm = self.vm
        for path, scope in list(vm.modules.items()):
            for function in _functions(scope) if scope else ():
                node, computed = function.node, None if function.owner else self._called_by_name.get("*")
                # A decorator may register the function, as a command or in a table.
                keeps = any(name not in _WRAPPING for name in names.decorators_of(vm, function))
                span = (
                    Span(path, node.start, node.end)
                    if keeps
                    else self._called_by_name.get(node.name, computed)
                )
                if span and not is_test(node):
                    self._suspect(function, span)
        for node, (function, span) in self._suspects.items():
            if node not in vm.entered:
                slots = {slot for effect in self._effects(function) for slot in _SET_BY.get(effect, ())}
                self._make_unknown(slots, span, node.name)

    def _effects(self, function: Function) -> set[str]:
        """The index knows an inner function only as part of what it is in."""
        vm, node = self.vm, function.node
        if node.definition.rpartition(".")[2] == node.name:
            return set(vm.effects(function))
        paths = [one for one in nodes.walk(node) if isinstance(one, nodes.Name | nodes.Attribute)]
        own = vm.features(node) | {names.external_name(vm, function.scope, one) for one in paths}
        found = {effect for effect in _SET_BY if not own.isdisjoint(table.features(effect).split())}
        values = (names.lookup(vm, function.scope, one.name) for one in paths if isinstance(one, nodes.Name))
        return found.union(*(vm.effects(one) for one in values if isinstance(one, Function | Class)))

    def _suspect(self, value: Value, span: Span) -> None:
        """A library may call any method of a callback."""
        cls = value.of if isinstance(value, Instance) else value
        if isinstance(value, Function):
            self._suspects.setdefault(value.node, (value, span))
        elif isinstance(value, Partial):
            self._suspect(value.callee, span)
        elif isinstance(cls, Class):
            for base in classes.lineage_of(self.vm, cls):
                for method in _functions(base.scope) if isinstance(base, Class) else ():
                    self._suspect(method, span)

    def imported(self, statement: nodes.Import, span: Span) -> None:
        if not is_for_typing(self.vm):
            self._import(statement.module, statement.level, statement.name, span)

    def _import(self, module: str, level: int, member: str, span: Span) -> None:
        vm, what = self.vm, f"import {'.' * level}{module}"
        resolver, parts = names.resolver(vm, span.path), list(filter(None, module.split(".")))
        if not level and parts[0] in table.libraries("imports"):
            return
        location = resolver.relative(level) if level else resolver.top_level(parts[0])
        if not level and not (location and resolver.files(module, 0, [member])) and _is_known(parts[0]):
            return
        for part in parts[not level :]:
            location = (
                imports.child(vm.project, location.folder, part) if location and location.folder else None
            )
        for file in resolver.files(module, level, [member]):
            before = vm.steps
            vm.run_module(file, span)
            vm.step_limit += (
                vm.steps - before
            )  # imports must not use up the steps for the program's own calls
            if names.module_scope(vm, file) is None:
                location = None
        if location is None:
            self._make_unknown(set(_SHOWN), span, what)

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if not isinstance(owner, Instance | Class):
            self._suspect(value, span)
        if _may_be_anything(owner):
            self._make_unknown(_slots_named(name), span, f"the owner of .{name}")
        elif isinstance(owner, External) and not name.isidentifier():  # `setattr` with a computed name
            self._make_unknown(_slots_below(owner.name, directly=True), span, f"an attribute of {owner.name}")

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if isinstance(owner, External) and owner.name == "os.environ" and not isinstance(key, Constant):
            self._export(span)

    def _export(self, span: Span) -> None:
        is_late = self.vm.tracker(Switches).torch_is_imported
        rows = [row for row in table.switches("variable").values() if not (row.before_torch and is_late)]
        self._make_unknown(
            {slot for row in rows for slot in row.slots}, span, "a variable of the environment"
        )

    def intercept(self, callee: Value, call: Call) -> Value | None:
        written = call.node.callee if isinstance(call.node, nodes.Call) else None
        if isinstance(callee, Function):
            self._suspect(callee, call.span)
        elif _may_be_anything(callee):
            if isinstance(written, nodes.Attribute):
                self._called_by_name.setdefault(written.name, call.span)
            elif isinstance(written, nodes.Call | nodes.Subscript):  # as `getattr(module, name)()`
                self._called_by_name.setdefault("*", call.span)
        return None

    def escaped(self, call: Call) -> None:
        for value in (leaf for given in call.values() for leaf in leaves(given)):
            self._suspect(value, call.span)
            if isinstance(value, External) and not call.name.startswith(("builtins.", "torch.")):
                self._make_unknown(_slots_below(value.name), call.span, f"a call that is given {value.name}")

    def called(self, call: Call, result: Value) -> Value:
        name, first = call.name, call.get(0)
        if name in ("importlib.import_module", "builtins.__import__"):
            module = literal(first)
            if isinstance(module, str) and module[:1].isidentifier():
                self._import(module, 0, "", call.span)
            else:
                self._make_unknown(set(_SHOWN), call.span, name)
        elif name in knowledge.names("switches", "unfollowed", "calls") or name.endswith(".exec_module"):
            self._make_unknown(set(_SHOWN), call.span, name)
        elif name.startswith("torch.backends.") and name.endswith(".set_flags"):
            self._make_unknown(_slots_below(name.removesuffix(".set_flags"), directly=True), call.span, name)
        elif name == "os.environ.update" and first and not _has_known_keys(first):
            self._export(call.span)
        return result

    def _make_unknown(self, slots: set[str], span: Span, what: str) -> None:
        affected = {switch for slot in slots for switch in _DECIDES.get(slot, (slot,))}.intersection(_SHOWN)

        def widened(state: SwitchState) -> SwitchState:
            before = {switch: state.setting(switch, self.vm.facts.target).on for switch in affected}
            return state.having(
                {
                    switch: Setting(
                        None, span, f"{what} was not followed; {'on' if on else 'off'} without it"
                    )
                    for switch, on in before.items()
                    if on is not None
                }
            )

        if affected and not self.vm.frame.on_demand:
            switches = self.vm.tracker(Switches)
            switches.states = merged(map(widened, switches.states.members))


def _functions(scope: LazyScope) -> Iterator[Function]:
    """Those that a module or class defines, and the methods of the classes in it."""
    for node in (one.statement for each in scope.bindings.values() for one in each):
        if isinstance(node, nodes.Function):
            yield Function(node, scope, scope.owner)
        elif isinstance(node, nodes.Class):
            body = LazyScope(scope.path, scope, node.body)
            body.owner = Class(node, body)
            yield from _functions(body)


def _may_be_anything(value: Value) -> bool:
    is_looked_up = isinstance(value, External) and value.name.startswith(_LOOKUPS)
    return is_looked_up or value is UNKNOWN or isinstance(value, Opaque)


def _has_known_keys(value: Value) -> bool:
    return isinstance(value, Mapping) and OTHER_KEYS not in value.cells


def _is_known(library: str) -> bool:
    return library in sys.stdlib_module_names or library in knowledge.names("switches", "unfollowed", "inert")


def _slots_below(owner: str, directly: bool = False) -> set[str]:
    """Of the switches that are attributes of a module of torch's, or of the modules in it."""
    return {
        slot
        for spelling, row in table.switches("attribute").items()
        if owner != "torch" and spelling.startswith(f"{owner}.")
        if not directly or spelling.rpartition(".")[0] == owner
        for slot in row.slots
    }


def _slots_named(attribute: str) -> set[str]:
    """Of the switches that are such an attribute. Too many objects have an `enabled` for it to count."""
    rows = (row for row in table.switches("attribute").values() if row.name.endswith(f".{attribute}"))
    return {slot for row in rows for slot in row.slots} - {"cudnn"}
