"""The `gpulint` command."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence


class _Terminated(KeyboardInterrupt):
    """SIGTERM, raised so that workers are stopped and no temporary file is left."""


def _terminate(number: int, frame: object) -> None:
    raise _Terminated


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 for no errors or warnings, 1 for some, and 2 for wrong usage or gpulint's own failure."""
    try:
        usual = signal.signal(signal.SIGTERM, _terminate)
        try:
            return _run(list(sys.argv[1:] if arguments is None else arguments))
        finally:
            signal.signal(signal.SIGTERM, usual)
    except KeyboardInterrupt as interrupt:
        return 128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT)


def _switches(arguments: Sequence[str]) -> int:
    from gpulint.cli import switches  # it brings in the analysis, which a cached check does without

    return switches.run(arguments)


def _run(arguments: list[str]) -> int:
    # Imported here so that an early Ctrl-C is quiet too.
    from gpulint.engine.stack import collect_seldom

    collect_seldom()
    from gpulint.cli import check, rules, terminal
    from gpulint.engine.settings import UsageError

    atexit.register(gc.freeze)  # or Python ends with several passes over all that was imported

    commands = {"explain": rules.explain, "rules": rules.list_rules, "switches": _switches}
    if not os.path.lexists("check"):  # a habit from ruff
        commands["check"] = check.run
    try:
        if arguments and arguments[0] in commands:
            return commands[arguments[0]](arguments[1:])
        return check.run(arguments)
    except UsageError as error:
        terminal.say(f"gpulint: {error}")
    except Exception as error:
        if os.environ.get("GPULINT_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        terminal.say(f"gpulint failed: {type(error).__name__}: {error}. GPULINT_DEBUG=1 shows the traceback.")
    return 2
