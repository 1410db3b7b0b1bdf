"""What a process tells gpulint: one JSON record a line, written at once, so a killed run loses little."""

from __future__ import annotations

import atexit
import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .settings import Settings
from .sites import Site

Mark = tuple["Site | None", str]  # a place, and what happens there

ALONE = "alone"  # enough for a finding of its own
IF_FAILED = "if-failed"  # the same, provided that the command failed: an error may have been handled
IF_ASSERTED = "if-asserted"  # the same, provided that one of the program's own checks failed
SUPPORT = "support"  # only confirms what the analysis already suspects
SUPPORT_IF_ASSERTED = "support-if-asserted"
WITHDRAWN = "withdrawn"  # later events explained it

settings = Settings("")
_flagged: set[str] = set()
_diverted: list[dict[str, Any]] | None = None
_diverter = 0
_counts: dict[tuple[Any, ...], int] = {}
_resets: list[Callable[[], object]] = [_counts.clear]
_deferred: list[Callable[[], None]] = []
_covered: set[tuple[str, int, bool]] = set()
_open, _getpid = open, os.getpid  # A test may mock these.


def configure(new: Settings) -> None:
    global settings
    settings = new
    _flagged.update(new.flagged)


def divert() -> list[dict[str, Any]]:
    """Starts afresh, and collects this process's records in a list."""
    global _diverted, _diverter
    _counts.clear()
    _diverted, _diverter = [], _getpid()
    return _diverted


def before_each_test(*resets: Callable[[], object]) -> None:
    """What the probes say of a test must not depend on the tests that ran before it."""
    _resets.extend(resets)


def restart() -> None:
    for reset in _resets:
        reset()


def defer(check: Callable[[], None]) -> None:
    """Runs a check when the test ends, or else the program."""
    _deferred.append(check)


@atexit.register
def conclude() -> None:
    while _deferred:
        _deferred.pop()()


def write(kind: str, **fields: Any) -> None:
    if _diverted is not None and (_getpid() == _diverter or not settings.tests):
        _diverted.append({"kind": kind, **fields})
        return
    try:
        with _open(os.path.join(settings.journal, f"{_getpid()}.jsonl"), "a", encoding="utf-8") as file:
            file.write(json.dumps({"kind": kind, **fields}) + "\n")
    except OSError:
        pass  # The run is over and its folder gone; the user's program must not suffer for it.


def count(*key: Any) -> int:
    """How often this has now happened."""
    _counts[key] = total = _counts.get(key, 0) + 1
    return total


def counted(*key: Any) -> bool:
    return key in _counts


def due(total: int) -> bool:
    """Whether a recurring event is worth writing again: often at first, then ever more rarely."""
    return total <= 16 or total & (total - 1) == 0


def observe(
    code: str,
    marks: Iterable[Mark],
    evidence: str,
    weight: str,
    callers: Sequence[Site] = (),
    **facts: Any,
) -> None:
    """Records a fault. The first mark is the place to change.

    It replaces an earlier record with the same code, the same marks and the same fact `about`.
    """
    labels: dict[Site, str] = {}
    for site, label in marks:
        if site:
            labels.setdefault(site, label)
    if labels:
        write(
            "fault",
            code=code,
            marks=[[*site.span(), label] for site, label in labels.items()],
            callers=[site.span() for site in callers if site not in labels],
            evidence=evidence,
            weight=weight,
            facts=facts,
        )


def reached(site: Site | None, what: str, detail: str = "") -> None:
    """Records, once, that something harmless happened at a place, to explain an inconclusive verdict."""
    if site and what not in site.seen:
        site.seen.add(what)
        if site.file in _flagged:
            write("reached", span=site.span(), what=what, detail=detail)


def covered(site: Site, on_gpu: bool) -> None:
    """Records that a function ran an op, for the plugin's GPU coverage."""
    site.coverage = max(site.coverage, 1 + on_gpu)
    function = site.file, site.code.co_firstlineno, on_gpu
    if settings.tests and not site.in_test and function not in _covered:
        _covered.add(function)
        write("covered", function=function)
