"""Statements that are meant to set or read a switch, and do something else."""

from __future__ import annotations

import difflib
from itertools import pairwise

from gpulint.analysis.domains.switches import table
from gpulint.analysis.domains.switches.conditions import constants
from gpulint.analysis.domains.switches.events import (
    BadValue,
    DisablesCudnn,
    Misspelt,
    NoEffect,
    RaisingRead,
    Setting,
)
from gpulint.analysis.domains.switches.roots import Roots
from gpulint.analysis.domains.switches.states import SwitchState
from gpulint.analysis.domains.switches.table import SwitchRow
from gpulint.analysis.domains.switches.writes import FLAGS, Switches
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import Call, External, Value, literal
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span
from gpulint.target import Target

_MATMUL, _CUDNN = "torch.backends.cuda.matmul.allow_tf32", "torch.backends.cudnn.allow_tf32"
_PRECISION = "torch.get_float32_matmul_precision"
_STRICT_OWNERS = ("torch.backends.cuda.matmul", "torch.backends.cudnn.conv")
_CATCHING = ".suppress .raises .assertRaises*"
_LENIENT_OWNERS = ("torch", "torch.cuda", "torch.backends", "torch.backends.cuda", "torch.backends.cudnn")


class Misuse(Tracker):
    def entry_started(self, entry: Entry) -> None:
        if entry.function is None:
            self.vm.tracker(Switches).listeners.append(self._check_value)

    def _check_value(self, row: SwitchRow, value: Value, span: Span) -> None:
        if row.name in table.switches("variable"):
            return
        for constant, _ in constants(value) or ():
            if str(constant) not in row.words if row.words else isinstance(constant, str):
                allowed = tuple(f'"{word}"' for word in row.words) or ("True", "False")
                if constant is not None:
                    self.vm.facts.add(BadValue(span, row.name, repr(constant), allowed, self.vm.via()))

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if not isinstance(owner, External) or not owner.name.startswith("torch") or "(" in owner.name:
            return
        vm, written = self.vm, f"{owner.name}.{name}"
        if written in table.switches("call"):
            if isinstance(literal(value), str | bool):
                vm.facts.add(NoEffect(span, "replaced", written, vm.via()))
        elif written in table.switches("attribute"):
            if vm.tracker(Switches).is_too_new(written) and not vm.guards and not self._is_caught(span):
                vm.facts.add(NoEffect(span, "too new", written, vm.via()))
        elif not self._is_probed(name) and (meant := _meant(owner.name, name)):
            raises = owner.name not in (*_LENIENT_OWNERS, "torch.backends.cudnn.rnn")
            vm.facts.add(Misspelt(span, written, meant, raises, vm.via()))

    def _is_probed(self, name: str) -> bool:
        """Code that asks whether an attribute exists knows that it may not."""
        return any({".hasattr", f'"{name}'} <= self.vm.features(test) for test, _ in self.vm.tests_passed())

    def discarded(self, value: Value, span: Span) -> None:
        vm = self.vm
        if isinstance(value, External) and value.name == FLAGS + "()":
            vm.facts.add(NoEffect(span, "not entered", FLAGS, vm.via()))

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        name = parts[0].name if parts and isinstance(parts[0], External) else ""
        if name in table.switches("attribute"):
            match self.vm.enclosing(span := self.vm.span(node))[-2:]:
                case [nodes.Evaluate(), nodes.Comparison(operator="==")]:
                    self.vm.facts.add(NoEffect(span, "compared", name, self.vm.via()))
        return result

    def attribute_read(self, owner: Value, name: str, result: Value, span: Span) -> Value:
        if name == "allow_tf32" and isinstance(owner, External):
            self._read(f"{owner.name}.{name}", span)
        return result

    def called(self, call: Call, result: Value) -> Value:
        if call.name == _PRECISION:
            self._read(call.name, call.span)
        elif call.name == "builtins.hasattr" and isinstance(owner := call.get(0), External):
            self._read(f"{owner.name}.{literal(call.get(1))}", call.span)
        elif call.name == FLAGS:
            self._read(_CUDNN, call.span)
            self._check_flags(call)
        return result

    def _check_flags(self, call: Call) -> None:
        node = call.node
        if call.get(0, "enabled") or call.open_keywords or call.spread or not isinstance(node, nodes.Call):
            return
        for flag in ("benchmark", "allow_tf32", "deterministic"):
            if flag in call.keywords:
                self.vm.facts.add(DisablesCudnn(call.span, flag, node.arguments[0].start, self.vm.via()))
                return

    def _read(self, spelling: str, span: Span) -> None:
        vm = self.vm
        if spelling not in (_MATMUL, _CUDNN, _PRECISION) or vm.tracker(Switches).is_too_new("fp32_precision"):
            return
        for state in vm.tracker(Switches).states.members:
            cause = self._disagreement(spelling, state)
            if cause and not self._is_caught(span) and not self._is_for_other_releases():
                vm.tracker(Roots).report(RaisingRead(span, spelling, cause, vm.via()))
                return

    def _disagreement(self, spelling: str, state: SwitchState) -> Setting | None:
        general = state.slots.get("cuda_all") or state.slots.get("all")
        if spelling == _CUDNN:
            version = self.vm.facts.target.torch_version
            newest = Target(version or (2, 13))
            old = state.stored("old_cudnn")
            news: list[Setting | None] = [state.setting(one, newest) for one in ("conv", "rnn")]
            if state.stored("cudnn").on is False or "nvidia_tf32" in state.slots:
                return None  # these hide what is stored
        else:
            own = state.slots.get("matmul")
            old, news = state.stored("old_matmul"), [own if own and not own.inherits else general or own]
            if spelling == _PRECISION:  # it looks at the CPU's setting too, and minds only a `tf32`
                on_cpu = state.slots.get("onednn") or state.slots.get("all")
                news = [new for new in (*news, on_cpu) if new and new.on]
        return next((new for new in news if new and {new.on, old.on} == {True, False}), None)

    def _is_caught(self, span: Span) -> bool:
        for place in span, *self.vm.via():
            for node, inner in pairwise(self.vm.enclosing(place)):
                if isinstance(node, nodes.Try) and node.handlers and inner in node.body:
                    return True
                if isinstance(node, nodes.With) and self.vm.uses(node.manager, _CATCHING):
                    return True
        return False

    def _is_for_other_releases(self) -> bool:
        """Under a test of the version, the two APIs are used on different installations."""
        vm, tests = self.vm, self.vm.tests_passed()
        if any(not holds and vm.uses(test, '"fp32_precision') for test, holds in tests):
            return True
        return bool(tests) and any(
            "version" in each for each in vm.index.effects_in(vm.frame.scope.path).values()
        )


def _meant(owner: str, name: str) -> str | None:
    """The switch that an unknown attribute was most likely meant to be."""
    written = f"{owner}.{name}"
    others = (
        knowledge.names("switches", "other_attributes", "names"),
        knowledge.names("switches", "process_wide", "attributes"),
    )
    is_near = owner in (*_LENIENT_OWNERS, *_STRICT_OWNERS) or owner.startswith("torch.backends.cud")
    if not is_near or any(written in group for group in others):
        return None
    spellings = [one for one in table.switches("attribute") if one.startswith("torch.backends")]
    spellings += ["torch.set_float32_matmul_precision"]
    alike = [
        one
        for one in spellings
        if difflib.SequenceMatcher(None, name.lower(), one.rpartition(".")[2]).ratio() >= 0.8
        or one.endswith("." + name.replace("matmul_", "matmul."))
    ]
    return next(iter(difflib.get_close_matches(written, alike, n=1, cutoff=0)), None)
