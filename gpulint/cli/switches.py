"""`gpulint switches [PATH…]`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from gpulint.cli import terminal
from gpulint.cli.arguments import Parser, add_target_flags
from gpulint.engine.config_keys import checked_table
from gpulint.engine.linter import Linter
from gpulint.engine.settings import Options, UsageError
from gpulint.engine.switches import entry_points
from gpulint.knowledge import table
from gpulint.report import switches as report
from gpulint.source.files import shown_path


def run(arguments: Sequence[str]) -> int:
    """Returns 1 if an entry point could not be read."""
    flags = _parser().parse_intermixed_args(arguments)
    if flags.config and flags.isolated:
        raise UsageError("--config takes no file with --isolated.")
    given = {"torch-version": flags.torch_version, "platform": flags.platform}
    overrides = checked_table({key: value for key, value in given.items() if value}, os.getcwd(), "--{}")
    linter = Linter(Options((overrides,), flags.config, flags.isolated, cache=False))
    files, skipped = linter.discover(flags.paths or ["."])
    for name, reason in skipped.items():
        terminal.say(f"Skipped {name}: {reason}.")
    entries = []
    for entry in entry_points(linter, files, [os.path.abspath(path) for path in flags.paths]):
        terminal.status(shown_path(entry.path))
        entries.append(entry)
    terminal.status("")
    read = [entry for entry in entries if not entry.error]
    terminal.write((report.as_json if flags.output_format == "json" else report.as_text)(read), sys.stdout)
    for entry in entries:
        if entry.error:
            terminal.say(f"Could not read {shown_path(entry.path)}: {entry.error}")
    if read:
        variables = ", ".join(row["variable"] for row in table("switches")["switch"] if "variable" in row)
        terminal.say(
            f"A default holds only if the shell that starts the program exports none of {variables}."
        )
    if not entries:
        terminal.say("No scripts or tests found. Name a file to see what importing it sets.")
    return int(len(read) < len(entries))


def _parser() -> Parser:
    parser = Parser(
        "gpulint switches",
        "Shows the TF32, cuDNN, determinism and JIT settings that each script and test file ends up with.",
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders (default: the current folder)")
    add("--output-format", choices=("full", "json"), default="full")
    add_target_flags(add)
    add("--config", metavar="FILE", help="use this configuration")
    add("--isolated", action="store_true", help="ignore all configuration files")
    return parser
