"""Starts the runtime in pytest's process, and follows what it and its child processes write down."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import pytest

from gpulint.runtime.settings import Settings
from gpulint.runtime.startup.sitecustomize import runtime_module

Record = dict[str, Any]
_TEST_CODE = ("conftest.py", "tests/*", "test/*", "testing/*")


class Journal:
    def __init__(self, folder: str, own: list[Record]) -> None:
        self._folder, self._own = folder, own
        self._read: dict[str, int] = {}

    def news(self) -> list[Record]:
        count = len(self._own)  # Another thread may be adding to it.
        records = [{**record, "child": False} for record in self._own[:count]]
        del self._own[:count]
        for entry in os.scandir(self._folder):
            done = self._read.get(entry.name, 0)
            if entry.name.endswith(".jsonl") and entry.stat().st_size > done:
                with Path(entry.path).open("rb") as file:
                    file.seek(done)
                    lines = [line for line in file if line.endswith(b"\n")]  # Its writer may be mid-line.
                self._read[entry.name] = done + sum(map(len, lines))
                child = entry.name != f"{os.getpid()}.jsonl"
                records += [{**json.loads(line), "child": child} for line in lines]
        return records


def launch(config: pytest.Config, flags: Namespace) -> tuple[Any, Settings, Journal]:
    """The runtime's `testing` module, the settings that it runs with, and its records."""
    if flags.gpulint_gpus is not None and flags.gpulint_gpus < 1:
        raise pytest.UsageError(f"--gpulint-gpus must be 1 or more, not {flags.gpulint_gpus}")
    if importlib.util.find_spec("torch") is None:
        raise pytest.UsageError("--gpulint needs PyTorch: `pip install torch`")
    root, start = config.rootpath.resolve(), config.invocation_params.dir.resolve()
    root = start if start in root.parents else root
    sources = [path for name in flags.gpulint_source or () for path in _named(name)] + _installed_copies(root)
    tests = (*config.getini("python_files"), *_TEST_CODE, *config.getini("gpulint_test_code"))

    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    device = flags.gpulint_device or "auto"
    if device != "cuda" and os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        device = "emulated"  # That hides the real GPUs, as CI for the CPU often does, and not ours.
        environment.delenv("CUDA_VISIBLE_DEVICES")
    if flags.gpulint_lift and "NVIDIA_TF32_OVERRIDE" not in os.environ:
        environment.setenv("NVIDIA_TF32_OVERRIDE", "0")  # The tests' tolerances were chosen for float32.

    folder, owner = tempfile.mkdtemp(prefix="gpulint-"), os.getpid()
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    settings = Settings(
        folder, device, root=str(root), gpus=flags.gpulint_gpus or 0, sources=tuple(sources), tests=tests
    )
    for name, value in settings.variables(os.environ).items():
        environment.setenv(name, value)
    runtime = runtime_module("testing")
    try:
        journal = Journal(folder, runtime.start(flags.gpulint_lift))
        if device == "cuda":
            importlib.import_module("torch")  # Refuse now, and not in each test file.
    except ImportError as error:
        raise pytest.UsageError(f"gpulint: {error}") from error
    return runtime, settings, journal


def _named(name: str) -> list[str]:
    found = [os.path.realpath(name)] if os.path.exists(name) else _package(name)
    if not found:
        raise pytest.UsageError(f"--gpulint-source: {name} is no folder, file or top-level package")
    return found


def _package(name: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
    except ValueError:
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [os.path.realpath(place) for place in places if place]


def _installed_copies(root: Path) -> list[str]:
    """Under tox and its like, the project's packages are imported from site-packages."""
    names = {each.parent.name for top in (root, root / "src") for each in top.glob("*/__init__.py")}
    return [path for name in sorted(names) for path in _package(name) if "-packages" + os.sep in path]
