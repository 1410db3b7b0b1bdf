"""What the checked code will run on, and what its project has taught gpulint."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """Every setting that can change what the analysis concludes."""

    torch_version: tuple[int, ...] | None = None  # None: any release from 2.0
    platform: str = "cuda"  # or "rocm"
    source_roots: tuple[str, ...] = ()  # absolute folders that imports start from, beside the usual ones
    # The rest hold dotted names, such as "pkg.ops.fused_norm"; a name also covers all that is below it.
    host_only_modules: tuple[str, ...] = ()  # code that never sees a GPU
    sync_helpers: tuple[str, ...] = ()  # functions that make the host wait for the GPU
    current_stream_ops: tuple[str, ...] = ()  # custom ops that launch on the caller's stream
    default_stream_ops: tuple[str, ...] = ()  # custom ops that launch on stream 0
    own_stream_ops: tuple[str, ...] = ()  # custom ops that launch on a private stream


def covers(names: tuple[str, ...], dotted: str) -> bool:
    """Whether `dotted` is one of `names`, or lies below one."""
    return any(dotted == name or dotted.startswith(name + ".") for name in names)
