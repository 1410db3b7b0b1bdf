"""Tells the findings that a change introduced from those that were there before it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from gpulint.engine.discovery import SUFFIXES
from gpulint.engine.examiner import Progress
from gpulint.engine.identity import Identity, identify, refusal_cause
from gpulint.engine.linter import Linter
from gpulint.engine.outcome import moved_home
from gpulint.findings import Finding, Place, Severity, in_order
from gpulint.source.project import Overlays
from gpulint.source.rows import kept_rows

_GRAVITY = {Severity.NOTE: 0, Severity.WARNING: 1, Severity.ERROR: 2}


class _Known(NamedTuple):
    finding: Finding
    identity: Identity
    cause: str
    place: Hashable  # where it stands, or stood, in the earlier text

    def covers(self, later: _Known) -> bool:
        return (
            _GRAVITY[later.finding.severity] <= _GRAVITY[self.finding.severity]
            and later.finding.occurrences <= self.finding.occurrences
            and later.cause == self.cause
        )


# From the surest sign that two findings are the same one to the least.
_SAMENESS: tuple[Callable[[_Known], Hashable], ...] = (
    lambda one: one.place,
    lambda one: (one.finding.place.filename, one.identity.fingerprint, one.identity.statement),
    lambda one: (one.finding.place.filename, one.identity.fingerprint),
    lambda one: (one.identity.fingerprint, one.identity.statement),  # its file was renamed, or it was moved
    lambda one: (one.identity.excerpt, one.identity.statement),  # its function was renamed
    lambda one: one.identity.fingerprint,
)


def introduced(
    findings: Sequence[Finding], linter: Linter, earlier: Overlays, progress: Progress | None = None
) -> tuple[list[Finding], int]:
    """The new ones of `linter`'s faults, and how many are old. Both sides have today's settings."""
    flagged = {finding.place.filename for finding in findings}
    # A finding may have moved here from a changed file, or from a caller's.
    related = {place.filename for finding in findings for place in finding.related} | earlier.keys()
    sources = (one for one in related if one.endswith(SUFFIXES) and not linter.configurations.excludes(one))
    files = sorted(one for one in {*flagged, *sources} if earlier.get(one, b"") is not None)
    if not findings:
        return [], 0
    before = linter.seeing(earlier)

    @cache
    def earlier_rows(path: str) -> dict[int, int]:
        old, new = (
            source.text.split("\n") if (source := one.source(path)) else [] for one in (before, linter)
        )
        return kept_rows(new, old)

    old = _known(before.faults(files, progress), before, lambda path, row: row)
    new = _known(findings, linter, lambda path, row: earlier_rows(path).get(row))
    for sameness in _SAMENESS:
        waiting = defaultdict(list)
        for one in sorted(old, key=lambda one: _GRAVITY[one.finding.severity]):
            waiting[one.finding.code, sameness(one)].append(one)
        unmatched = []
        for one in new:
            alike = waiting[one.finding.code, sameness(one)]
            if match := next((each for each in alike if each.covers(one)), None):
                alike.remove(match)
            else:
                unmatched.append(one)
        old, new = [one for alike in waiting.values() for one in alike], unmatched

    def is_changed(place: Place) -> bool:
        source = linter.source(place.filename)
        _, start, end = source.span(place) if source else (None, 0, 0)
        rows = range(source.position(start).row, source.position(end).row + 1) if source else ()
        return any(row not in earlier_rows(place.filename) for row in rows)

    return _at_changed_lines([one.finding for one in new], linter, is_changed), len(findings) - len(new)


def _at_changed_lines(
    findings: list[Finding], linter: Linter, is_changed: Callable[[Place], bool]
) -> list[Finding]:
    """Findings that stand at untouched calls of one changed helper become one, in the helper."""
    gathered: dict[Hashable, Finding] = {}
    for finding in findings:
        home = linter.home_of(finding)
        if home and is_changed(home) and not is_changed(finding.place):
            moved = moved_home(finding)
            key = finding.code, home.filename, home.cell, home.start
            first = gathered.setdefault(key, moved)
            if first is not moved:
                gathered[key] = replace(
                    first, related=first.related + moved.callers, callers=first.callers + moved.callers
                )
        else:
            gathered[len(gathered)] = finding
    return in_order(gathered.values())


def _known(
    findings: Sequence[Finding], linter: Linter, earlier_row: Callable[[str, int], int | None]
) -> list[_Known]:
    known = []
    for finding, identity in zip(findings, identify(findings, linter.source), strict=True):
        path, source = finding.place.filename, linter.source(finding.place.filename)
        start = source.position(source.span(finding.place).start) if source else finding.place.start
        place = path, earlier_row(path, start.row), start.column
        known.append(_Known(finding, identity, refusal_cause(finding, source), place))
    return known
