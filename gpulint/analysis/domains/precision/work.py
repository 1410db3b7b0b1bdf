"""Decides whether an operation may run in TF32: by its dtype, its device and the switches."""

from __future__ import annotations

import re
from functools import partial

from gpulint.analysis.domains.precision import table
from gpulint.analysis.domains.precision.events import Float32Op
from gpulint.analysis.domains.switches.conditions import is_unusual
from gpulint.analysis.domains.switches.events import Setting
from gpulint.analysis.domains.switches.networks import Networks
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.domains.switches.roots import Roots, Start, is_program, is_test
from gpulint.analysis.domains.switches.states import TF32_SWITCHES
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, Device, on_gpu
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    External,
    Mapping,
    Tensor,
    Value,
    accelerator_among,
    leaves,
    literal,
)
from gpulint.analysis.torch import modules
from gpulint.knowledge import torch as knowledge
from gpulint.source.project import Project
from gpulint.source.python import nodes, syntax
from gpulint.source.python.modules import lowered
from gpulint.source.text import Span

_MAKES_FLOAT64 = re.compile(
    r"numpy\.(?:random\.[\w().]*?(?:randn?|random|normal|uniform)|linspace|eye|ones|zeros)(?:\(\)\.(?:reshape|transpose))*"
)
_AUTOCASTS = frozenset(
    {
        "torch.autocast()",
        "torch.amp.autocast()",
        "torch.cuda.amp.autocast()",
        "accelerate.Accelerator().autocast()",
    }
)
_listed = partial(knowledge.names, "precision", "dtypes")


class Tf32Ops(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.seen: list[tuple[Start, Float32Op]] = []  # all that is in TF32
        self.in_force: set[Span | None] = set()  # the settings under which something has run
        self._autocast = [False]

    def wants_detail(self) -> bool:
        return is_test(self.vm.tracker(Roots).start) or self.vm.tracker(Switches).sets_tf32

    def context_entered(self, manager: Value, span: Span) -> bool:
        if not (isinstance(manager, External) and manager.name in _AUTOCASTS and manager.made_by):
            return False
        enabled = manager.made_by.get(0 if ".cuda." in manager.name else 2, "enabled")
        self._autocast.append(usual_value(enabled) is not False)
        return True

    def context_left(self, manager: Value, span: Span) -> None:
        self._autocast.pop()

    def escaped(self, call: Call) -> None:
        switches = self.vm.tracker(Switches)
        if not switches.sets_tf32:
            return
        if any(isinstance(one, Tensor) for one in call.arguments):
            self.in_force.update(one.span for switch in TF32_SWITCHES for one, _ in switches.usual(switch))
        # Whatever the callee does, it runs under a setting that its author has not asked for.
        device = accelerator_among(call.values())
        for switch in ("matmul", "conv") if device.is_accelerator else ():
            for setting, _ in switches.usual(switch):
                if setting.on and setting.undoes and setting.is_implied:
                    work = Float32Op(
                        call.span, table.short(call.name), switch, setting, device, self.vm.via(), True
                    )
                    self.seen.append((self.vm.tracker(Roots).start, work))

    def operated(self, operation: Operation) -> None:
        result, data = operation.result, operation.call.get(0)
        if operation.kind == "create" and isinstance(result, Tensor) and result.dtype is None:
            made = (
                data.made_by
                if isinstance(data, External) and "dtype" not in operation.call.keywords
                else None
            )
            if (
                made
                and _MAKES_FLOAT64.fullmatch(made.name)
                and not (made.node and self.vm.uses(made.node, "dtype="))
            ):
                result.dtype = "float64"

    def of_backward(self, forward: Float32Op, call: Call) -> Float32Op | None:
        if forward.switch not in TF32_SWITCHES:
            return None
        return self._work(call, "backward", forward.switch, ["float32"], forward.device, forward.is_learned)

    def of_operation(self, operation: Operation) -> Float32Op | None:
        call, layer, name = operation.call, operation.layer, table.short(operation.call.name)
        switch = table.switch_of().get(name)
        if switch is None or not _multiplies_matrices(name, call, operation.inputs):
            return None
        if name.lower() in ("conv1d", "conv2d", "conv3d") and self._may_bypass_cudnn(operation):
            return None
        dtypes = [tensor.dtype for tensor in operation.inputs] + ([modules.dtype_of(layer)] if layer else [])
        device = accelerator_among([operation.result])
        return self._work(call, name, switch, dtypes, device, layer is not None)

    def _may_bypass_cudnn(self, operation: Operation) -> bool:
        """In float32, PyTorch runs a depthwise convolution with its own kernel, unless channels come last."""
        made = operation.layer.made_by if operation.layer else None
        groups = (made or operation.call).get(6, "groups")
        if groups is None or literal(groups) == 1:
            return False
        channels = made.get(0, "in_channels") if made else None
        if (
            isinstance(literal(channels), int)
            and isinstance(literal(groups), int)
            and literal(channels) != literal(groups)
        ):
            return False
        return not self.vm.index.users_anywhere(".channels_last .channels_last_3d")

    def of_call(self, call: Call) -> Float32Op | None:
        """Of a model from another library."""
        if call.name == "onnxruntime.InferenceSession().run":
            return self._of_session(call)
        networks = self.vm.tracker(Networks)
        if not (network := networks.run_by(call)) or not (placing := networks.placement(network)).is_float32:
            return None
        given = [leaf for value in call.values()[:1] for leaf in leaves(value)]
        dtypes = [one.dtype for one in given if isinstance(one, Tensor)]
        device = accelerator_among(given) if placing.device is UNKNOWN_DEVICE else placing.device
        return self._work(call, network.name, network.switch, [*dtypes, "float32"], device, True)

    def _of_session(self, call: Call) -> Float32Op | None:
        made = call.receiver.made_by if isinstance(call.receiver, External) else None
        providers = made.get(2, "providers") if made else None
        if not (made and providers) or "CUDAExecutionProvider" not in map(literal, leaves(providers)):
            return None
        is_decided = self.vm.index.users(made.span.path, '"use_tf32 use_tf32=')
        if is_decided or isinstance(providers, Mapping) or not self._keeps_to_float32():
            return None
        setting = Setting(True, made.span, "ONNX Runtime's CUDA provider", by_library=True)
        work = Float32Op(call.span, "run", "onnxruntime", setting, on_gpu(made.span), self.vm.via(), True)
        self.seen.append((self.vm.tracker(Roots).start, work))
        return work

    def _work(
        self, call: Call, name: str, switch: str, dtypes: list[str | None], device: Device, is_learned: bool
    ) -> Float32Op | None:
        known = set(dtypes) - {None}
        if not device.is_accelerator or self._autocast[-1] or known - {"float32"}:
            return None
        if not known and not self._keeps_to_float32():
            return None
        settings = [setting for setting, _ in self.vm.tracker(Switches).usual(switch)]
        self.in_force.update(setting.span for setting in settings)
        setting = _deciding(settings)
        partly_off = self._partly_off(switch)
        if setting is None and partly_off is None:
            return None
        work = Float32Op(
            call.span, name, switch, setting or Setting(None), device, self.vm.via(), is_learned, partly_off
        )
        if work.setting.on or partly_off:
            self.seen.append((self.vm.tracker(Roots).start, work))
        return work

    def _partly_off(self, switch: str) -> Setting | None:
        """A setting that turns TF32 off for other work, where nobody has chosen it for this."""
        target = self.vm.facts.target
        for state in self.vm.tracker(Switches).states.members:
            own = state.setting(switch, target)
            if own.on and own.missed_by:
                return own.missed_by
            for other in TF32_SWITCHES if own.on and (own.span is None or own.by_library) else ():
                setting = state.slots.get(other)
                if setting and setting.on is False and not setting.by_library and _is_request(setting):
                    return setting
        return None

    def _keeps_to_float32(self) -> bool:
        """Whether data of unknown dtype, in a program or a test, can be taken for float32."""
        vm, start = self.vm, self.vm.tracker(Roots).start
        files = {frame.scope.path for frame in vm.frame.stack()}
        return is_program(start) and not any(vm.project.derived(_names_other_dtypes, file) for file in files)


def _is_request(setting: Setting) -> bool:
    """Not so where it only takes back the program's own `True`, or passes on an option about matmuls."""
    takes_back = setting.inherits or (setting.undoes and not setting.undoes.by_library)
    is_unasked = "matmul" in setting.spelling and not is_unusual(setting.when)
    return not takes_back and not (
        setting.is_option and (is_unasked or setting.spelling.endswith("matmul_precision"))
    )


def _deciding(settings: list[Setting]) -> Setting | None:
    """The setting to blame; or one that the program made to keep TF32 off; or `None`."""
    guarding = next((one for one in settings if one.span and not one.on), None)
    if guarding:
        return guarding if guarding.on is False else None
    on = [one for one in settings if one.on and not one.guessed]
    return next((one for one in on if one.span), on[0] if on else None)


def _names_other_dtypes(project: Project, path: str) -> bool:
    module = project.derived(lowered, path)
    dtypes = (
        one.value for one in nodes.walk(module) if isinstance(one, nodes.Argument) and one.keyword == "dtype"
    )
    is_plain = all(isinstance(one, nodes.Attribute) and one.name in _listed("plain") for one in dtypes)
    return not is_plain or any(one in _listed("others") for one in syntax.features(module))


def _multiplies_matrices(name: str, call: Call, inputs: list[Tensor]) -> bool:
    """Products with a vector, outer products and direct distances use no tensor cores."""
    if name == "einsum":
        equation = literal(call.get(0))
        if not isinstance(equation, str):
            return False
        given, arrow, kept = equation.replace(" ", "").partition("->")
        terms = given.split(",")
        summed = [one for one in set(given) if one.isalpha() and (one not in kept or not arrow)]
        shared = any(sum(letter in term for term in terms) > 1 for letter in summed)
        return shared and len(set(terms)) > 1 and min(map(len, terms)) > 1
    if name == "cdist":
        mode, power = call.get(3, "compute_mode"), call.get(2, "p")
        is_by_product = mode is None or str(literal(mode)).startswith("use_mm")
        return is_by_product and (power is None or literal(power) == 2)
    return name not in ("matmul", "inner") or all(tensor.rank != 1 for tensor in inputs)
