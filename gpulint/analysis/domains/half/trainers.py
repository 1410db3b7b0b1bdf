"""Runs a model as a library would that has been given a precision setting."""

from __future__ import annotations

from dataclasses import replace

from gpulint.analysis.domains.half.notes import Half, is_in, plain
from gpulint.analysis.domains.half.ranges import HalfRanges
from gpulint.analysis.domains.half.settings import may_be_on, values_of
from gpulint.analysis.domains.half.types import Autocast, HalfTypes
from gpulint.analysis.domains.sizes.trackers import Sizes
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.model import classes
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    Class,
    DType,
    External,
    Function,
    Instance,
    Mapping,
    Opaque,
    Value,
    mapped,
    noted,
)
from gpulint.knowledge import table


class Trainers(Tracker):
    """Its cells hold the type of each module whose `forward` has been wrapped in autocast."""

    def called(self, call: Call, result: Value) -> Value:
        name = call.name.rpartition(".")[2]
        if name == "from_pretrained" and isinstance(call.receiver, Class) and (half := result.note(Half)):
            self._load(call.receiver, half, call)
        elif name == "autocast" and (precision := _precision(call.receiver)) and not call.values():
            return noted(result, Autocast(precision[0])) if precision[1] else result
        return result

    def intercept(self, callee: Value, call: Call) -> Value | None:
        """Before the call, after which the types of the model's state are not known."""
        if (
            isinstance(callee, External)
            and (name := callee.name.rpartition(".")[2]) in table("half")["steps"]
        ):
            self._hand_over(replace(call, name=callee.name, receiver=callee.owner), name)
        return None

    def _hand_over(self, call: Call, name: str) -> None:
        types, policy = (
            self.vm.tracker(HalfTypes),
            call.get(None, "mixed_precision") or call.get(None, "mp_policy"),
        )
        sharding = policy.made_by if isinstance(policy, External) else None
        if sharding:
            half = types.half_of(sharding.get(0, "param_dtype"), sharding.span)
            precision = (half, False) if half else None
        elif call.name == "deepspeed.initialize":
            precision = _deepspeed(call)
        else:
            precision = _precision(call.get(1, "args") if name.endswith("Trainer") else call.receiver)
        for model in call.values():
            if precision and isinstance(model, Instance) and model.is_module:
                half, is_mixed = precision
                if not is_mixed:
                    types.cast_module(model, half, not sharding or "buffer_dtype" in sharding.keywords)
                self._run(model, table("half")["steps"][name], half if is_mixed else None, call)

    def _load(self, cls: Class, half: Half, call: Call) -> None:
        """A library builds the project's own class with the type as the default."""
        vm = self.vm
        with vm.trial(Sizes, HalfTypes, HalfRanges):
            vm.store.write(vm.process, "dtype", DType(half.dtype, notes=(half,)))
            model = vm.call(cls, Call(call.span, [], node=call.node, open_keywords=True))
            if isinstance(model, Instance) and model.is_module:
                vm.tracker(HalfTypes).cast_module(model, half, with_buffers=False)
                vm.store.write(vm.process, "dtype", None)
                self._run(model, "forward", None, call)

    def _run(self, model: Instance, methods: str, autocast: Half | None, call: Call) -> None:
        vm = self.vm
        if methods == "forward":
            self.remember(model, autocast)
        steps = [classes.member_of(vm, model.of, name) for name in methods.split()]
        for step in steps if any(steps) else [classes.member_of(vm, model.of, "forward")]:
            if isinstance(step, Function):
                inputs = [Opaque(likely_tensor=True) for _ in step.node.parameters[1:2]]
                with vm.trial(Sizes, HalfTypes, HalfRanges):
                    if autocast:
                        vm.tracker(HalfTypes).enter_autocast(autocast)
                    vm.call(step, Call(call.span, [model, *inputs], node=call.node, open_keywords=True))

    def _wrapping(self, function: Function) -> Half | None:
        call = self.vm.frame.call
        return self.cells.get(call.get(0)) if call and function.node.name == "forward" else None

    def function_entered(self, function: Function, call: Call) -> None:
        if half := self._wrapping(function):
            self.vm.tracker(HalfTypes).enter_autocast(half)

    def function_left(self, function: Function, result: Value) -> Value:
        if not self._wrapping(function):
            return result
        self.vm.tracker(HalfTypes).leave_autocast()
        return mapped(result, plain)  # the wrapper gives float32 back


def _flagged(flags: dict[str, Value | None]) -> str | None:
    """Of "fp16" and "bf16", the one that is usually on, or else one that may be."""
    return next((name for test in (usual_value, may_be_on) for name in flags if test(flags[name])), None)


def _precision(trainer: Value | None) -> tuple[Half, bool] | None:
    """The type, and whether it means autocast."""
    made = trainer.made_by if isinstance(trainer, External) else None
    if made is None or not is_in(made.name, "libraries", "trainers"):
        return None
    given, known = made.keywords, table("half")["precisions"]
    flag = _flagged({name: given.get(name) for name in ("bf16", "fp16")})
    names = [flag] if flag else values_of(given.get("precision") or given.get("mixed_precision"))
    return next(((Half(known[one][0], made.span), known[one][1]) for one in names if one in known), None)


def _deepspeed(call: Call) -> tuple[Half, bool] | None:
    config = call.keywords.get("config") or call.keywords.get("config_params")
    sections = (
        {name: config.cells.get(name) for name in ("bf16", "fp16")} if isinstance(config, Mapping) else {}
    )
    flag = _flagged(
        {name: one.cells.get("enabled") for name, one in sections.items() if isinstance(one, Mapping)}
    )
    return (Half(table("half")["precisions"][flag][0], call.span), False) if flag else None
