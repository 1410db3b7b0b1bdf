"""Makes a switch unknown wherever code that could have set it was not followed.

Only `gpulint switches` runs this. It states what holds, where a rule needs only the likely setting.
"""

from __future__ import annotations

import sys

from gpulint.analysis.domains.switches import table
from gpulint.analysis.domains.switches.events import Setting
from gpulint.analysis.domains.switches.unfollowed import UnfollowedSetters
from gpulint.analysis.domains.switches.worlds import World, gathered
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.model import names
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
    Mapping,
    Opaque,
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
_LOOKUPS = ("builtins.", "functools.reduce", "importlib.", "operator.", "sys.modules")  # may give any object


class Gaps(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._calls: dict[
            str, Span
        ] = {}  # the names of project functions that were, or may have been, called

    def finished(self) -> None:
        for slots, span, name in UnfollowedSetters(self.vm).reached_by(self._calls):
            self._lose(slots, span, name)

    def imported(self, statement: nodes.Import, span: Span) -> None:
        if not any(holds and "TYPE_CHECKING" in text for text, holds in self.vm.guards):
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
            self._lose(set(_SHOWN), span, what)

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if _may_be_anything(owner):
            self._lose(_slots_named(name), span, f"the owner of .{name}")
        elif isinstance(owner, External) and not name.isidentifier():  # `setattr` with a computed name
            self._lose(_slots_below(owner.name, directly=True), span, f"an attribute of {owner.name}")

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if isinstance(owner, External) and owner.name == "os.environ" and not isinstance(key, Constant):
            self._export(span)

    def _export(self, span: Span) -> None:
        is_late = self.vm.tracker(Switches).torch_is_imported
        rows = [row for row in table.switches("variable").values() if not (row.before_torch and is_late)]
        self._lose({slot for row in rows for slot in row.slots}, span, "a variable of the environment")

    def intercept(self, callee: Value, call: Call) -> Value | None:
        written = call.node.callee if isinstance(call.node, nodes.Call) else None
        if isinstance(callee, Function | Class):
            self._calls.setdefault(callee.node.name, call.span)
        elif _may_be_anything(callee):
            if isinstance(written, nodes.Attribute):
                self._calls.setdefault(f".{written.name}", call.span)
            elif isinstance(written, nodes.Call | nodes.Subscript):  # as `getattr(module, name)()`
                self._calls.setdefault("*", call.span)
        return None

    def escaped(self, call: Call) -> None:
        for value in (leaf for given in call.values() for leaf in leaves(given)):
            if isinstance(value, Instance) and value.of:  # a library may call any method of a callback
                self._calls.setdefault(f"{value.of.node.name}.*", call.span)
            elif isinstance(value, External) and not call.name.startswith(("builtins.", "torch.")):
                self._lose(_slots_below(value.name), call.span, f"a call that is given {value.name}")

    def called(self, call: Call, result: Value) -> Value:
        name, first = call.name, call.get(0)
        if name in ("importlib.import_module", "builtins.__import__"):
            module = literal(first)
            if isinstance(module, str) and module[:1].isidentifier():
                self._import(module, 0, "", call.span)
            else:
                self._lose(set(_SHOWN), call.span, name)
        elif name in knowledge.names("switches", "unfollowed", "calls") or name.endswith(".exec_module"):
            self._lose(set(_SHOWN), call.span, name)
        elif name.startswith("torch.backends.") and name.endswith(".set_flags"):
            self._lose(_slots_below(name.removesuffix(".set_flags"), directly=True), call.span, name)
        elif name == "os.environ.update" and first and not _has_known_keys(first):
            self._export(call.span)
        return result

    def _lose(self, slots: set[str], span: Span, what: str) -> None:
        affected = {switch for slot in slots for switch in _DECIDES.get(slot, (slot,))}.intersection(_SHOWN)

        def blurred(world: World) -> World:
            before = {switch: world.setting(switch, self.vm.facts.target).on for switch in affected}
            return world.having(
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
            switches.worlds = gathered(map(blurred, switches.worlds.members))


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
