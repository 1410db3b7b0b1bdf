"""The files that a program saves from a GPU: their names, and what they hold."""

from __future__ import annotations

import re

from gpulint.analysis.domains.gpus.choices import device_in
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model.devices import UNKNOWN_DEVICE
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.strings import text_pattern
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    Call,
    External,
    Fact,
    Mapping,
    Scalar,
    Tensor,
    Value,
    accelerator_among,
    is_none,
    leaves,
    literal,
    noted,
)
from gpulint.knowledge import torch as knowledge
from gpulint.source.text import Span

Part = tuple[object, Value]  # a key of a file, or `None` for the whole; and the model whose state that is


@frozen
class Save:
    span: Span
    file: Value | None
    keys: frozenset[object]
    parts: frozenset[Part]


@frozen
class _State(Fact):
    """On a `state_dict`."""

    model: Value
    is_on_gpu: bool

    def joined(self, other: _State | None) -> _State | None:
        return self if other and other.is_on_gpu else other


@frozen
class _Moved(Fact):
    """Where a model was last put. The core does not know it of one that is moved in place, or on the CPU."""

    is_on_gpu: bool


@frozen
class _Named(Fact):
    """On `folder / name`."""

    name: str

    def joined(self, other: _Named | None) -> _Named | None:
        return self if self == other else None


class _Nccl(Fact):
    """A cell: the job's backend needs its models on a GPU."""


class Saves(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self.from_gpu: list[Save] = []
        self._models: dict[Value, Value] = {}  # for a wrapper or a moved model, the one that it stands for

    def model_of(self, value: Value) -> Value:
        return self._models.get(value, value)

    def called(self, call: Call, result: Value) -> Value:
        name, last, first = call.name, call.name.rpartition(".")[2], call.get(0)
        is_ddp = name in knowledge.names("ranks", "models", "ddp")
        if name == "torch.distributed.init_process_group":
            self.remember(_Nccl, _Nccl() if literal(call.get(0, "backend")) == "nccl" else None)
        elif (is_ddp or name in knowledge.names("ranks", "models", "fsdp")) and first:
            moved = self.cells.get(self.model_of(first))
            is_placed = _Nccl in self.cells or not is_none(call.get(1, "device_ids")) or moved == _Moved(True)
            self._move(first, result, is_ddp and is_placed)  # FSDP may gather its state on the CPU
        elif last in ("cuda", "to", "cpu") and call.receiver and not isinstance(result, Tensor):
            if last != "to" or _is_given(result) or literal(first) == "cpu":
                self._move(call.receiver, result, _is_given(result))
            else:
                self._models[result] = self.model_of(call.receiver)
        elif name.startswith("torch.optim.") and "(" not in name and first and "lr_scheduler" not in name:
            is_on_gpu = accelerator_among([first]).is_given  # its state is where the parameters are
            self.remember(result, _Moved(is_on_gpu))
        elif last == "unwrap_model" and first:
            self._models[result] = self.model_of(first)
        elif last == "state_dict" and call.receiver:
            return noted(result, self._state(call.receiver))
        elif last == "get_state_dict" and first:
            return noted(result, self._state(first))
        elif name in knowledge.names("ranks", "gpus", "savers") and first:
            self._save(call, first)
        return result

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        is_path = operator == "/" and isinstance(result, Scalar) and result.kind == "text"
        return noted(result, _Named(file_name(operands[1]))) if is_path else result

    def _move(self, model: Value, result: Value, is_on_gpu: bool) -> None:
        self._models[result] = model = self.model_of(model)
        self.remember(model, _Moved(is_on_gpu))

    def _state(self, owner: Value) -> _State:
        model = self.model_of(owner)
        moved: _Moved | None = self.cells.get(model)
        return _State(model, moved.is_on_gpu if moved else _is_given(model))

    def _save(self, call: Call, content: Value) -> None:
        entries = content.cells if isinstance(content, Mapping) else {None: content}
        states = {key: note for key, one in entries.items() if (note := one.note(_State))}
        if any(map(_holds_gpu_memory, leaves(content))):
            parts = frozenset((key, state.model) for key, state in states.items())
            self.from_gpu.append(Save(call.span, call.get(1, "f"), frozenset(entries), parts))


def file_name(file: Value | None) -> str:
    """The last part of a path, with `{}` for what is not known; empty if no more than its suffix is."""
    while isinstance(file, External) and file.made_by and file.name in ("os.path.join()", "pathlib.Path()"):
        file = file.made_by.arguments[-1] if file.made_by.arguments else None
    if file and (named := file.note(_Named)):
        return named.name
    name = text_pattern(file).rpartition("/")[2] if file else ""
    return name if re.match(r"[^.]*[^\W_]", name) else ""


def _is_given(value: Value) -> bool:
    device = device_in(value)
    return device is not None and device.is_given


def _holds_gpu_memory(value: Value) -> bool:
    if state := value.note(_State):  # an entry of it has the note too, and may have been moved
        return state.is_on_gpu and not (device_in(value) or UNKNOWN_DEVICE).is_host
    return isinstance(value, Tensor) and not value.guessed and _is_given(value)
