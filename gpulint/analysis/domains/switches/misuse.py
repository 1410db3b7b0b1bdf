"""Statements that are meant to set or read a switch, and do something else."""

from __future__ import annotations

import difflib
import re

from gpulint.analysis.domains.switches import table
from gpulint.analysis.domains.switches.choices import constants
from gpulint.analysis.domains.switches.events import (
    BadValue,
    DisablesCudnn,
    Misspelt,
    NoEffect,
    RaisingRead,
    Setting,
)
from gpulint.analysis.domains.switches.relevance import SwitchTracker
from gpulint.analysis.domains.switches.roots import Roots
from gpulint.analysis.domains.switches.table import SwitchRow
from gpulint.analysis.domains.switches.worlds import World
from gpulint.analysis.domains.switches.writes import FLAGS, Switches
from gpulint.analysis.model import names
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import Call, External, Value, literal
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span
from gpulint.target import Target

_MATMUL, _CUDNN = "torch.backends.cuda.matmul.allow_tf32", "torch.backends.cudnn.allow_tf32"
_PRECISION = "torch.get_float32_matmul_precision"
_STRICT_OWNERS = ("torch.backends.cuda.matmul", "torch.backends.cudnn.conv")
_LENIENT_OWNERS = ("torch", "torch.cuda", "torch.backends", "torch.backends.cuda", "torch.backends.cudnn")
_COMPARISON = re.compile(r"([\w.]+)\s*==\s*[\w\"']+")


class Misuse(SwitchTracker):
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
        elif not self._is_probed(name, span) and (meant := _meant(owner.name, name)):
            raises = owner.name not in (*_LENIENT_OWNERS, "torch.backends.cudnn.rnn")
            vm.facts.add(Misspelt(span, written, meant, raises, vm.via()))

    def _is_probed(self, name: str, span: Span) -> bool:
        """Code that asks whether an attribute exists knows that it may not."""
        return any("hasattr" in text and name in text for text, _ in self.vm.guards)

    def discarded(self, value: Value, span: Span) -> None:
        vm = self.vm
        if isinstance(value, External) and value.name == FLAGS + "()":
            vm.facts.add(NoEffect(span, "not entered", FLAGS, vm.via()))
        elif compared := _COMPARISON.fullmatch(vm.text_of(span.path), span.start, span.end):
            spelling = names.external_name(vm, vm.frame.scope, nodes.Name(0, 0, compared[1]))
            if spelling in table.switches("attribute"):
                vm.facts.add(NoEffect(span, "compared", spelling, vm.via()))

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
        for world in vm.tracker(Switches).worlds.members:
            cause = self._disagreement(spelling, world)
            if cause and not self._is_caught(span) and not _is_for_other_releases(vm.guards):
                vm.tracker(Roots).report(RaisingRead(span, spelling, cause, vm.via()))
                return

    def _disagreement(self, spelling: str, world: World) -> Setting | None:
        general = world.slots.get("cuda_all") or world.slots.get("all")
        if spelling == _CUDNN:
            version = self.vm.facts.target.torch_version
            newest = Target(version or (2, 13))
            old = world.stored("old_cudnn")
            news: list[Setting | None] = [world.setting(one, newest) for one in ("conv", "rnn")]
            if world.stored("cudnn").on is False or "nvidia_tf32" in world.slots:
                return None  # these hide what is stored
        else:
            own = world.slots.get("matmul")
            old, news = world.stored("old_matmul"), [own if own and not own.inherits else general or own]
            if spelling == _PRECISION:  # it looks at the CPU's setting too, and minds only a `tf32`
                on_cpu = world.slots.get("onednn") or world.slots.get("all")
                news = [new for new in (*news, on_cpu) if new and new.on]
        return next((new for new in news if new and {new.on, old.on} == {True, False}), None)

    def _is_caught(self, span: Span) -> bool:
        for place in span, *self.vm.via():
            scope = names.module_scope(self.vm, place.path)
            around = [one for one in scope.body if one.start <= place.start < one.end] if scope else []
            for node in nodes.walk(around):
                if isinstance(node, nodes.Try) and node.handlers and node.body:
                    if node.body[0].start <= place.start < node.body[-1].end:
                        return True
                elif isinstance(node, nodes.With) and node.start <= place.start < node.end:
                    callee = node.manager.callee if isinstance(node.manager, nodes.Call) else None
                    if re.search(r"(?i)suppress|raises", nodes.path_of(callee)):
                        return True
        return False


def _is_for_other_releases(guards: frozenset[tuple[str, bool]]) -> bool:
    """Under a test of the version, the two APIs are used on different installations."""
    return any(
        "version" in text.lower() or ("fp32_precision" in text and not holds) for text, holds in guards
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
