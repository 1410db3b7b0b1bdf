"""Runs a model as a trainer with a precision setting would."""

from __future__ import annotations

from gpulint.analysis.domains.half.notes import Half, is_in
from gpulint.analysis.domains.half.ranges import HalfRanges
from gpulint.analysis.domains.half.types import HalfTypes
from gpulint.analysis.domains.sizes.trackers import Sizes
from gpulint.analysis.model import classes
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, External, Function, Instance, Opaque, Value, literal
from gpulint.knowledge import table

_HANDS_OVER = frozenset(
    {"fit", "validate", "test", "predict", "prepare", "setup", "Trainer", "Seq2SeqTrainer"}
)


class Trainers(Tracker):
    def called(self, call: Call, result: Value) -> Value:
        if call.name.rpartition(".")[2] in _HANDS_OVER:
            settings = call.get(1, "args") if call.name.startswith("transformers.") else call.receiver
            made = settings.made_by if isinstance(settings, External) else None
            if made and is_in(made.name, "libraries", "trainers") and (precision := _precision(made)):
                for model in call.values():
                    if isinstance(model, Instance) and model.is_module:
                        self._run(model, Half(precision[0], made.span), precision[1], call)
        return result

    def _run(self, model: Instance, half: Half, is_mixed: bool, call: Call) -> None:
        vm, types = self.vm, self.vm.tracker(HalfTypes)
        step = classes.member_of(vm, model.of, "training_step") or classes.member_of(vm, model.of, "forward")
        if isinstance(step, Function):
            inputs = [Opaque(likely_tensor=True) for one in step.node.parameters[1:2]]
            with vm.trial(Sizes, HalfTypes, HalfRanges):
                if is_mixed:
                    types.enter_autocast(half)
                else:
                    types.cast_module(model, half)
                vm.call(step, Call(call.span, [model, *inputs], node=call.node, open_keywords=True))


def _precision(settings: Call) -> tuple[str, bool] | None:
    given = settings.keywords
    flags = [name for name in ("fp16", "bf16") if literal(given.get(name)) is True]
    name = flags[0] if flags else str(literal(given.get("precision") or given.get("mixed_precision")))
    found = table("half")["precisions"].get(name)
    return (found[0], found[1]) if found else None
