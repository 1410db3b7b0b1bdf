"""Has the operating system keep code that gpulint chose to run from writing outside one folder."""

from __future__ import annotations

import glob
import importlib.util
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpulint.verify import process

_RESTRICT = str(Path(__file__).with_name("restrict.py"))
_SINKS = ("/dev/null", "/dev/zero")
# NVIDIA's, then those of WSL, Jetson and ROCm. CUDA does not start unless it can name its threads in /proc.
_GPU_FILES = (
    "/dev/nvidia*",
    "/dev/dxg",
    "/dev/nvmap",
    "/dev/nvgpu",
    "/dev/nvhost*",
    "/dev/kfd",
    "/dev/dri",
    "/proc",
)
_SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_PROFILE = """
(version 1)
(allow default)
(deny file-write* network-outbound signal)
(allow signal (target same-sandbox))
(allow file-write* (subpath (param "FOLDER")))
(allow file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""
_TRY_TO_WRITE = """
import contextlib, sys
for path in sys.argv[1:]:
    with contextlib.suppress(PermissionError):
        open(path, "w").close()
"""
_CHECK_SECONDS = 60.0


def confined(words: Sequence[str], folder: str, *, gpu: bool = False) -> list[str]:
    """The command that runs `words`, whose first is a full path, able to write only below `folder`."""
    if sys.platform == "darwin":
        return [_SANDBOX_EXEC, "-D", f"FOLDER={os.path.realpath(folder)}", "-p", _PROFILE, *words]
    # Nothing of the user's may run before the restriction, so Python starts without its usual search path.
    specs = map(importlib.util.find_spec, ("landlockpy", "seccompy"))
    libraries = [str(Path(spec.origin).parent.parent) for spec in specs if spec and spec.origin]
    devices = [path for pattern in _SINKS + (_GPU_FILES if gpu else ()) for path in glob.glob(pattern)]
    job = {"folder": folder, "devices": list(filter(os.path.exists, devices)), "libraries": libraries}
    return [sys.executable, "-I", "-S", _RESTRICT, json.dumps(job), *words]


def why_unavailable() -> str | None:
    """Tries it, since a container or the kernel's settings may forbid what the platform offers."""
    if sys.platform != "linux" and not os.path.exists(_SANDBOX_EXEC):
        return "that takes Landlock on Linux, or sandbox-exec on macOS"
    with tempfile.TemporaryDirectory(prefix="gpulint-") as top:
        folder = Path(top, "allowed")
        folder.mkdir()
        inside, outside = folder / "file", Path(top, "file")
        words = [sys.executable, "-I", "-S", "-c", _TRY_TO_WRITE, str(inside), str(outside)]
        outcome = process.run(confined(words, str(folder)), top, os.environ, process.Limits(_CHECK_SECONDS))
        if outcome.problem:
            return outcome.output.strip().rpartition("\n")[2] or f"a trial {outcome.problem}"
        return None if inside.exists() and not outside.exists() else "the restriction did not hold in a trial"
