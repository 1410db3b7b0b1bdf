"""The flags of `gpulint [PATH…]`, and the options that they come to."""

from __future__ import annotations

import os
import re
from argparse import (
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Callable, Sequence
from typing import NoReturn

from gpulint import __version__
from gpulint.engine.config import parse_toml
from gpulint.engine.config_keys import KEYS, checked_table
from gpulint.engine.settings import PLATFORMS, Options, UsageError, suggestion
from gpulint.report import FORMATS

_EPILOG = """other commands:
  gpulint rules          list the rules
  gpulint explain CODE   show a rule's page
  gpulint switches       show each entry point's TF32 and cuDNN settings

exit status: 0 no errors or warnings; 1 some; 2 wrong usage or configuration"""

_COMMANDS = {
    "explain": "gpulint explain CODE",
    "rules": "gpulint rules",
    "switches": "gpulint switches",
    "help": "gpulint --help",
    "version": "gpulint --version",
}
_VERIFY_FLAGS = (
    "run",
    "verify-timeout",
    "verify-device",
    "verify-gpus",
    "verify-keep",
    "verify-rerun",
    "sanitize",
)
_EXCLUSIVE_FLAGS = {
    "verify": ("fix", "diff", "stdin-filename", "write-baseline"),
    "write-baseline": ("fix", "diff", "stdin-filename", "statistics", "output-file", "show-unfollowed"),
    "changed-since": ("fix", "diff", "stdin-filename", "write-baseline", "verify"),
    "diff": ("statistics", "show-unfollowed"),
}


class Parser(ArgumentParser):
    def __init__(
        self, prog: str, description: str, epilog: str | None = None, usage: str | None = None
    ) -> None:
        super().__init__(
            prog, usage, description, epilog, formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False
        )

    def error(self, message: str) -> NoReturn:
        stop = "" if message.endswith((".", "?")) else "."
        raise UsageError(f"{message}{stop} See `{self.prog} --help`.")


def parse(arguments: Sequence[str]) -> Namespace:
    # `parse_intermixed_args` loses what follows `--`.
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    parser = _parser()
    flags, unknown = parser.parse_known_intermixed_args(arguments[:cut])
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}.{_meant_flag(unknown[0], parser)}")
    if flags.paths and not os.path.lexists(first := flags.paths[0]) and (meant := _meant_command(first)):
        raise UsageError(f"no such file or folder: {first}.{meant}")
    flags.paths += arguments[cut + 1 :]

    def given(flag: str) -> bool:
        value = getattr(flags, flag.replace("-", "_"))
        return value is not None and value is not False

    if "-" in flags.paths and flags.stdin_filename is None:
        flags.stdin_filename = "stdin"
    if flags.stdin_filename is not None and set(flags.paths) - {"-"}:
        raise UsageError("standard input cannot be checked together with paths.")
    for flag in filter(given, _VERIFY_FLAGS):
        if not flags.verify:
            raise UsageError(f"--{flag} needs --verify, which runs your code.")
    for flag, others in _EXCLUSIVE_FLAGS.items():
        if given(flag) and (other := next(filter(given, others), None)):
            raise UsageError(f"--{flag} cannot be used with --{other}.")
    if flags.statistics and flags.output_format not in ("full", "concise", "json"):
        raise UsageError(f"--statistics cannot be written as {flags.output_format}.")
    return flags


def _meant_flag(wrong: str, parser: Parser) -> str:
    name = wrong.partition("=")[0]
    if name.lstrip("-") in _COMMANDS:
        return _meant_command(name.lstrip("-"))
    known = re.findall(r"--[a-z-]+", parser.format_help())
    # `--format` is `--output-format` cut short, however unlike the two are as a whole.
    whole = [flag for flag in known if flag.endswith(name[1:])] if name.startswith("--") else []
    return suggestion(name, whole, cutoff=0) or suggestion(name, known, cutoff=0.8)


def _meant_command(word: str) -> str:
    if re.fullmatch(r"(?i)GPU\d+", word):
        return f" Did you mean `gpulint explain {word}`, or `--select {word}`?"
    nearest = suggestion(word, _COMMANDS, cutoff=0.8)
    return next((f" Did you mean `{usage}`?" for name, usage in _COMMANDS.items() if name in nearest), "")


def _setting(item: str) -> dict[str, object]:
    try:
        return parse_toml(item, f"--config `{item}`")
    except UsageError as error:
        raise UsageError(f"{error}. Write it as in the file: --config 'select = [\"GPU1\"]'") from error


def options_from(flags: Namespace) -> Options:
    files = [item for item in flags.config if "=" not in item or os.path.exists(item)]
    if len(files) > 1 or (files and flags.isolated):
        raise UsageError("--config takes one file, and none with --isolated.")
    inline = [_setting(item) for item in flags.config if item not in files]
    given = {key: value for key in KEYS if (value := getattr(flags, key.replace("-", "_"), None)) is not None}
    tables = [checked_table(raw, os.getcwd(), "--config `{}`") for raw in inline]
    return Options(
        overrides=(*tables, checked_table(given, os.getcwd(), "--{}")),
        config=files[0] if files else None,
        isolated=flags.isolated,
        force_exclude=flags.force_exclude,
        ignore_noqa=flags.ignore_noqa,
        use_baseline=flags.write_baseline is None,
        cache=not flags.no_cache,
        cache_folder=flags.cache_dir,
        jobs=flags.jobs or _cores(),
        isolate_crashes=True,
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _listed(value: str) -> list[str]:
    return [item.strip() for item in value.split(",") if item.strip()]


def _jobs(value: str) -> int:
    if value != "auto" and not (value.isdecimal() and len(value) < 5):
        raise ArgumentTypeError(f"expected a number of processes or `auto`, not `{value}`")
    return 0 if value == "auto" else int(value)


def add_target_flags(add: Callable[..., object]) -> None:
    add("--torch-version", metavar="X.Y", help="the PyTorch release to assume (default: any from 2.0)")
    add("--platform", choices=PLATFORMS, help="the GPU platform (default: cuda)")


def _parser() -> Parser:
    parser = Parser(
        "gpulint", "Finds GPU bugs in PyTorch and CUDA code.", _EPILOG, "gpulint [options] [PATH ...]"
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders (default: the current folder)")
    add("--version", action="version", version=f"gpulint {__version__}")

    add = parser.add_argument_group("rules").add_argument
    for flag, text in [
        ("--select", "run only these: codes, prefixes or names, with commas"),
        ("--extend-select", "run these too"),
        ("--ignore", "do not run these"),
    ]:
        add(flag, action="extend", type=_listed, metavar="RULES", help=text)
    add("--strict", action=BooleanOptionalAction, help="add minor findings and rules; notes fail the run")
    add_target_flags(add)
    add("--ignore-noqa", action="store_true", help="disregard `# noqa` comments")

    add = parser.add_argument_group("files").add_argument
    add(
        "--exclude",
        action="extend",
        type=_listed,
        metavar="PATTERNS",
        help="leave out these, in place of the configured ones",
    )
    add("--extend-exclude", action="extend", type=_listed, metavar="PATTERNS", help="leave out these too")
    add(
        "--force-exclude",
        action=BooleanOptionalAction,
        default=True,
        help="exclusions hold for named files too",
    )
    add("--respect-gitignore", action=BooleanOptionalAction, help="leave out what git ignores (the default)")
    add("--stdin-filename", metavar="PATH", help="check standard input as if it were this file")

    add = parser.add_argument_group("fixes and baselines").add_argument
    add("--fix", action="store_true", help="apply the fixes that cannot change results")
    add("--unsafe-fixes", action="store_true", help="with --fix or --diff: also those that can")
    add("--diff", action="store_true", help="print the fixes as a patch, and change nothing")
    add("--baseline", metavar="FILE", help="report only findings that are not in this file")
    add("--changed-since", metavar="REF", help="report only what is new since the merge base with REF")
    add("--write-baseline", metavar="FILE", help="record the present findings in this file")

    add = parser.add_argument_group("output").add_argument
    add("--output-format", choices=FORMATS, default="full", metavar="FORMAT", help=f"{', '.join(FORMATS)}")
    add("-o", "--output-file", metavar="FILE", help="write the findings here")
    add("--statistics", action="store_true", help="count the findings of each rule")
    add("--show-unfollowed", action="store_true", help="list where the analysis could not follow, and why")
    add("-q", "--quiet", action="store_true", help="no progress and no summary")
    add("--exit-zero", action="store_true", help="exit 0 even with findings")

    add = parser.add_argument_group("verification (runs your code)").add_argument
    add("--verify", action="store_true", help="run the flagged code and report what happens")
    add("--run", metavar="CMD", help="verify by running this command, such as your tests")
    add(
        "--verify-timeout",
        type=float,
        metavar="SECONDS",
        help="for each run (default: 600 with --run, else 60)",
    )
    add("--verify-device", choices=("auto", "cuda", "emulated"), help="default: a GPU if there is one")
    add("--verify-gpus", type=int, metavar="N", help="how many GPUs the code gets, emulated if need be")
    add("--verify-keep", metavar="DIR", help="without --run: keep the generated scripts here")
    add("--verify-rerun", action="store_true", help="allow running CMD again, to compare whole runs")
    add("--sanitize", action="store_true", help="run CMD again to find the true line of a CUDA error")

    add = parser.add_argument_group("configuration and speed").add_argument
    add(
        "--config",
        action="append",
        default=[],
        metavar="FILE",
        help="use this configuration; or one `KEY = VALUE`",
    )
    add("--isolated", action="store_true", help="ignore all configuration files")
    add("--no-cache", action="store_true", help="neither read nor write the cache")
    add("--cache-dir", metavar="DIR", help="default: .gpulint_cache in the project")
    add("-j", "--jobs", type=_jobs, metavar="N", help="worker processes (default: one a core)")
    return parser
