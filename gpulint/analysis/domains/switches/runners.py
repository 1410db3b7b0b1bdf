"""Library calls that run the project's code: launchers, trainers, and functions picked from a table."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from gpulint.analysis.domains.switches import table
from gpulint.analysis.domains.switches.events import Setting
from gpulint.analysis.domains.switches.options import Option, usual_value
from gpulint.analysis.domains.switches.roots import is_under_main_guard
from gpulint.analysis.domains.switches.states import merged
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import classes, containers, flow
from gpulint.analysis.model.devices import SymbolKind, symbolic
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    FALSE,
    UNKNOWN,
    Call,
    Constant,
    DType,
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Opaque,
    Scalar,
    Sequence,
    Value,
    is_none,
    literal,
    noted,
)
from gpulint.analysis.torch import layers, modules
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_FULL_PRECISION = (None, 32, "32", "32-true")
# For each method of the trainer: the module's step, the hook that gives its loader, and the loader's keyword.
_LIGHTNING_STAGES = {
    "fit": ("training_step", "train_dataloader", "train_dataloaders"),
    "validate": ("validation_step", "val_dataloader", "dataloaders"),
    "test": ("test_step", "test_dataloader", "dataloaders"),
    "predict": ("predict_step", "predict_dataloader", "dataloaders"),
}


@frozen
class OneOf(Fact):
    functions: tuple[Function, ...]


def implicit_loop(vm: Machine, span: Span) -> Loop:
    """One that a library runs, and the source does not show."""
    source = nodes.Other(span.start, span.end)
    return Loop(nodes.For(span.start, span.end, source, source, [], []), span, vm.frame, vm.steps)


def _after_loss(slot: str, lost: Setting) -> Setting | None:
    """The default, which for cuDNN may be against the program's request."""
    is_missed = slot in ("conv", "rnn") and lost.on is False
    return Setting(True, missed_by=replace(lost, in_parent=True)) if is_missed else None


class Runners(Tracker):
    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        is_open = result is UNKNOWN or isinstance(result, Function)  # the join of functions is the first
        if operator != "[]" or not is_open or isinstance(operands[1], Constant):
            return result
        if result is not UNKNOWN and operands[1].note(Option):  # the usual row has been picked
            return result
        entries = operands[0].cells.values() if isinstance(operands[0], Mapping) else ()
        setters = tuple(
            one for one in entries if isinstance(one, Function) and "switch" in self.vm.effects(one)
        )
        return noted(UNKNOWN, OneOf(setters)) if setters else result

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if callee.notes and (picked := callee.note(OneOf)):
            arms = [partial(self._run, function, call.arguments, call) for function in picked.functions]
            flow.branch(self.vm, [*arms])
            return UNKNOWN
        if isinstance(callee, External) and isinstance(owner := callee.owner, External) and owner.made_by:
            trainer, _, method = callee.name.rpartition("().")
            if trainer == "lightning.Trainer" and method in _LIGHTNING_STAGES:
                self._run_lightning(owner.made_by, method, call)
            elif trainer in ("transformers.Trainer", "transformers.Seq2SeqTrainer") and method == "train":
                self._run_transformers(owner.made_by, call)
            elif trainer in ("mmengine.runner.Runner", "mmengine.Runner") and method == "train":
                self._run_mmengine(owner.made_by, call)
        return None

    def called(self, call: Call, result: Value) -> Value:
        function = call.get(0, "fn")
        if isinstance(function, Function):
            is_ranked = call.name in knowledge.names("switches", "runners", "ranked")
            if is_ranked or call.name in knowledge.names("switches", "runners", "plain"):
                given = call.get(1 if is_ranked else None, "args")
                rest = given.items.members if isinstance(given, Sequence) else ()
                if is_ranked:
                    self._spawn(function, [Scalar(), *rest], call)
                else:
                    self._run(function, list(rest), call)
        return result

    def _spawn(self, function: Function, arguments: list[Value], call: Call) -> None:
        """A spawned process imports the script again, so it lacks what was set under the main guard."""
        switches = self.vm.tracker(Switches)

        def is_lost(setting: Setting) -> bool:
            outermost = (setting.span, *setting.via)[-1]
            is_guarded = outermost and is_under_main_guard(self.vm, outermost)
            return bool(is_guarded) and setting.spelling not in table.switches("variable")

        if literal(call.keywords.get("start_method")) != "fork":
            switches.states = merged(
                state.having({slot: _after_loss(slot, one) for slot, one in state.written if is_lost(one)})
                for state in switches.states.members
            )
        self._run(function, arguments, call)

    def _run(self, callee: Value, arguments: list[Value], call: Call) -> bool:
        self.vm.call(callee, Call(call.span, arguments, node=call.node))
        return True

    def _run_lightning(self, trainer: Call, method: str, call: Call) -> None:
        """Lightning moves the module, and gives it each batch."""
        vm, module, options = self.vm, call.get(0, "model"), trainer.keywords
        hook, data_hook, keyword = _LIGHTNING_STAGES[method]
        if not isinstance(module, Instance) or literal(options.get("accelerator")) == "cpu":
            return
        data = call.get(1, keyword) or call.keywords.get("datamodule")
        loader = self._loader(module if data is None or is_none(data) else data, data_hook, call)
        device, precision = symbolic(SymbolKind.CHOSEN, "", call.span), options.get("precision")
        is_full = precision is None or (
            bool(isinstance(precision, Constant) or precision.note(Option))
            and usual_value(precision) in _FULL_PRECISION
        )
        modules.place(vm, module, device, None if is_full else DType(None))
        # It moves each batch as a data-parallel wrapper does.
        wrapper = Instance(None, "torch.nn.DataParallel", True, call)
        wrapper.attributes.update({"module": vm.attribute(module, hook, call.span), modules.DEVICE: device})

        def step() -> bool:
            return self._run(wrapper, [vm.element(loader, call.span), Scalar()], call)

        flow.repeat(vm, replace(implicit_loop(vm, call.span), source=loader), step)

    def _run_transformers(self, made: Call, call: Call) -> None:
        arguments = made.get(1, "args")
        options = arguments.made_by if isinstance(arguments, External) else None
        is_full = arguments is None or bool(
            options
            and not options.open_keywords
            and all(literal(options.keywords.get(key, FALSE)) is False for key in ("fp16", "bf16"))
        )
        if options and not options.keywords.keys().isdisjoint({"use_cpu", "no_cuda"}):
            return
        given = {"dataset": made.get(3, "train_dataset"), "collate_fn": made.get(2, "data_collator")}
        keywords = {name: value or UNKNOWN for name, value in given.items()}
        loader = self.vm.call(
            External("torch.utils.data.DataLoader"), Call(made.span, [], keywords, made.node)
        )
        self._spread_batches(made.get(0, "model") or UNKNOWN, loader, is_full, call)

    def _run_mmengine(self, made: Call, call: Call) -> None:
        is_full = not self.vm.index.users(made.span.path, '.Amp* "Amp*')
        self._spread_batches(
            made.get(0, "model") or UNKNOWN, made.get(2, "train_dataloader") or UNKNOWN, is_full, call
        )

    def _spread_batches(self, model: Value, loader: Value, is_full: bool, call: Call) -> None:
        """These trainers move the model, and spread each batch over the parameters of its `forward`."""
        vm, device = self.vm, symbolic(SymbolKind.CHOSEN, "", call.span)
        if isinstance(model, Instance):
            modules.place(vm, model, device, None if is_full else DType(None))

        def step() -> bool:
            batch = layers.scattered(vm.element(loader, call.span), device)
            inner = Call(call.span, [], node=call.node)
            containers.spread_keywords(inner, batch)
            if isinstance(batch, Sequence):
                containers.spread_arguments(vm, inner, batch)
            elif not inner.keywords:
                inner.arguments.append(Opaque(device, likely_tensor=True, notes=batch.notes))
            vm.call(model, inner)
            return True

        flow.repeat(vm, implicit_loop(vm, call.span), step)

    def _loader(self, data: Value, hook: str, call: Call) -> Value:
        vm = self.vm
        if not isinstance(data, Instance) or not classes.member_of(vm, data.of, hook):
            return data
        if classes.member_of(vm, data.of, "setup"):
            self._run(vm.attribute(data, "setup", call.span), [Constant("fit")], call)
        return vm.call(vm.attribute(data, hook, call.span), Call(call.span, [], node=call.node))
