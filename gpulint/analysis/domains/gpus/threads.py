"""Finds the threads that use the current device without setting it: each thread starts on GPU 0."""

from __future__ import annotations

from gpulint.analysis.domains.gpus.choices import Choices, Kind
from gpulint.analysis.domains.gpus.events import WrongGpu
from gpulint.analysis.model import classes
from gpulint.analysis.model.aside import aside
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, DeviceValue, External, Instance, Opaque, Sequence, Value


class Threads(Tracker):
    def intercept(self, callee: Value, call: Call) -> Value | None:
        selected = self.vm.tracker(Choices).selected
        if selected is None or (selected.kind is Kind.FIXED and selected.index == 0):
            return None
        if job := self._job(callee, call):
            for use in self._bare_uses(*job, call)[:1]:
                self.vm.facts.add(
                    WrongGpu("thread", use.span, selected.span, None, (call.span, *self.vm.via()))
                )
        return None

    def _job(self, callee: Value, call: Call) -> tuple[Value, list[Value]] | None:
        """What a call has another thread run, with its arguments."""
        if isinstance(callee, Opaque) and callee.owner:
            thread, name = callee.owner
            cls = thread.of if isinstance(thread, Instance) and name == "start" else None
            is_thread = cls and "threading.Thread" in classes.external_bases(self.vm, cls)
            return (self.vm.attribute(thread, "run", call.span), []) if is_thread else None
        if not isinstance(callee, External):
            return None
        if callee.name == "threading.Thread" and (target := call.get(1, "target")):
            given = call.keywords.get("args")
            return target, list(given.items.members) if isinstance(given, Sequence) else []
        made = callee.owner.made_by if isinstance(callee.owner, External) else None
        if made and made.name.endswith(".ThreadPoolExecutor") and "initializer" not in made.keywords:
            method = callee.name.rpartition(".")[2]
            if call.arguments and method in ("submit", "map"):
                return call.arguments[0], call.arguments[1:] if method == "submit" else []
        return None

    def _bare_uses(self, function: Value, arguments: list[Value], start: Call) -> list[Call]:
        vm, choices = self.vm, self.vm.tracker(Choices)
        found: list[Call] = []

        def called(call: Call, result: Value) -> Value:
            gpu = choices.gpu_of(choices.called(call, result))
            is_placing = call.name.endswith((".cuda", ".to")) or "device" in call.keywords
            given = call.keywords.get("device") or (call.arguments[-1] if call.arguments else None)
            is_bare = (
                gpu and gpu.kind is Kind.CURRENT and (gpu.span is call.span or isinstance(given, DeviceValue))
            )
            if is_placing and is_bare and not choices.is_selected:
                found.append(call)
            return result

        hooks = {name: [getattr(choices, name)] for name in ("context_entered", "operated")}
        with aside(vm, called=[called], **hooks), choices.in_a_new_thread():
            vm.call(function, Call(start.span, arguments, node=start.node, open_keywords=True))
        return found
