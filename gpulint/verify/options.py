"""What the user asked of `--verify`."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass

DEVICES = ("auto", "cuda", "emulated")
COMMAND_SECONDS = 600.0
FUNCTION_SECONDS = 60.0
NO_TORCH = (
    "--verify runs your code, and that needs PyTorch: run gpulint in your project's environment, "
    "or `pip install torch`"
)
EMULATING = "no GPU was found, so one is emulated on the CPU"
_SHELL_OPERATORS = frozenset({"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"})


class VerifyError(Exception):
    """Wrong usage, or something missing that the user has to supply."""


def _silent(_text: str) -> None:
    pass


@dataclass(frozen=True)
class VerifyOptions:
    command: str | None = None
    timeout: float | None = None  # for each run of the command, or for each flagged function
    device: str = "auto"
    keep: str | None = None  # a folder for the synthesised scripts
    rerun: bool = False
    sanitize: bool = False
    say: Callable[[str], None] = _silent  # gets whole messages
    remark: Callable[[str], None] = _silent  # gets those that `--quiet` leaves out
    failed: Callable[[str], None] = _silent  # gets how the command ended, unless it succeeded
    progress: Callable[[str], None] = _silent  # gets a passing status; "" clears it
    gpus: int | None = None

    def check(self) -> None:
        if os.name != "posix":
            raise VerifyError("--verify needs Linux or macOS; on Windows, run it under WSL")
        if self.device not in DEVICES:
            raise VerifyError(f"--verify-device must be one of {', '.join(DEVICES)}, not {self.device!r}")
        if self.gpus is not None and self.gpus < 1:
            raise VerifyError(f"--verify-gpus must be 1 or more, not {self.gpus}")
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise VerifyError("--verify-timeout must be a number of seconds above 0")
        for flag, given in (("--verify-rerun", self.rerun), ("--sanitize", self.sanitize)):
            if given and self.command is None:
                raise VerifyError(f'{flag} runs your command again, so it needs --run "CMD"')
        if self.keep is not None and self.command is not None:
            raise VerifyError("--verify-keep saves synthesised scripts, and with --run there are none")


def split_command(command: str) -> tuple[list[str], dict[str, str]]:
    """The command's words, and the `NAME=value` settings before them."""
    try:
        words = shlex.split(command)
        unquoted = shlex.split(command, posix=False)
    except ValueError as error:
        raise VerifyError(f"cannot split --run into words: {str(error).lower()}") from error
    if operator := next((word for word in unquoted if word in _SHELL_OPERATORS), None):
        raise VerifyError(
            f"--run is not handed to a shell, so `{operator}` means nothing there; use a script"
        )
    variables = {}
    while words and "=" in words[0] and words[0].partition("=")[0].isidentifier():
        name, _, variables[name] = words.pop(0).partition("=")
    if not words:
        raise VerifyError('--run needs a command, such as --run "python train.py"')
    return words, variables
