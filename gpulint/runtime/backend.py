"""What the watcher needs from a device, real or emulated."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, Protocol

from .hooks import Function
from .ops import Step
from .state import Call


class Backend(Protocol):
    name: str

    def call(self, call: Call, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        """Makes a call from Python into torch."""

    def fast_path(self, func: Function) -> Function | None:
        """A quicker way to make such a call. Given `func, args, kwargs`, it may return `NotImplemented`."""

    def backward(self, outputs: Any) -> AbstractContextManager[object]:
        """Around a backward pass."""

    def python_kernel(self, step: Step) -> Function | None:
        """For a custom op: the function to call, watched, in its place."""

    def place(self, step: Step) -> int:
        """The device that an op's result will be on."""

    def run(self, step: Step, switch: str | None) -> Any:
        """Runs an op. `switch` names the one that lets it use TF32, if any does."""

    def run_exactly(self, func: Function, args: Any, kwargs: dict[str, Any], switch: str) -> Any:
        """Runs an op in full float32, although a switch allows TF32."""

    def relocate(self, tensor: Any, device: int) -> None:
        """Moves a tensor in place, unseen by the probes."""

    def has_tf32(self, device: int) -> bool: ...

    def current_stream(self, device: int) -> int: ...

    def stream_number(self, stream: Any) -> int: ...

    def is_pinned(self, tensor: Any) -> bool: ...

    def uses_nccl(self, group: Any) -> bool:
        """Whether a process group may do its work on the GPU. None is the default group."""
