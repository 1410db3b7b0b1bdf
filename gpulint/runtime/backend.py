"""What the watcher needs from a device, real or emulated."""

from __future__ import annotations

from typing import Any, Protocol

from .hooks import Function
from .ops import Step
from .state import Call


class Backend(Protocol):
    name: str

    def call(self, call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        """Makes a call from Python into torch."""

    def place(self, step: Step) -> int:
        """The device that an op's result will be on."""

    def run(self, step: Step, switch: str | None) -> Any:
        """Runs an op. `switch` names the one that lets it use TF32, if any does."""

    def run_exactly(self, func: Function, args: Any, kwargs: dict[str, Any], switch: str) -> Any:
        """Runs an op in full float32, although a switch allows TF32."""

    def has_tf32(self, device: int) -> bool: ...

    def current_stream(self, device: int) -> int: ...

    def stream_number(self, stream: Any) -> int: ...

    def is_pinned(self, tensor: Any) -> bool: ...

    def uses_nccl(self, group: Any) -> bool:
        """Whether a process group may do its work on the GPU. None is the default group."""
