"""What gpulint tells the runtime. It travels as a file, named by one environment variable."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

VARIABLE = "GPULINT_RUNTIME"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


class Settings(NamedTuple):
    journal: str  # the folder that each process writes its records to
    device: str = "auto"  # or "cuda", or "emulated"
    files: tuple[str, ...] = ()  # the checked files, as real paths
    root: str = ""  # code below it is the user's too, installed packages excepted
    flagged: tuple[str, ...] = ()  # files for which it matters which lines ran
    variant: str = ""  # for a rerun: "repeat", "refilled" or "delayed"
    synthesised: bool = False  # all of it counts as a `forward`, and the emulator lets devices mix
    gpus: int = 0  # how many to emulate; 0 when the user has not said
    sources: tuple[str, ...] = ()  # folders and files that are the user's wherever they lie
    tests: tuple[str, ...] = ()  # under pytest: patterns for the paths of test code
    codes: tuple[str, ...] = ()  # of the findings to confirm; some probes run only for their own

    def _save(self) -> str:
        path = os.path.join(self.journal, "settings.json")
        with open(path, "w", encoding="utf-8") as file:
            json.dump(self._asdict(), file)
        return path

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What to add to an environment, so that Python processes started in it load the runtime."""
        path = os.pathsep.join(filter(None, [_STARTUP, environment.get("PYTHONPATH")]))
        return {VARIABLE: self._save(), "PYTHONPATH": path}


def load() -> Settings | None:
    """None when this process outlived the run that it was part of."""
    try:
        with open(os.environ[VARIABLE], encoding="utf-8") as file:
            return Settings(**json.load(file))
    except (KeyError, OSError):
        return None
