"""Works out what `--fix` changes, wholly in memory, and then writes it."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpulint.engine.edits import compatible_edits, edited
from gpulint.engine.examiner import Progress
from gpulint.engine.identity import identify
from gpulint.engine.linter import Linter
from gpulint.findings import Edit, Finding
from gpulint.source.files import read_bytes, save
from gpulint.source.text import SourceError

_MAX_PASSES = 20  # one fix can overlap another, or bring the next to light


class FixName(NamedTuple):
    """Names a fix in a way that holds while other statements change."""

    path: str
    scope: str
    code: str
    fingerprint: str
    statement: str


class Change(NamedTuple):
    before: bytes
    after: bytes
    fixes: tuple[FixName, ...]  # in the order in which they were applied


class Plan(NamedTuple):
    changes: dict[str, Change]
    refusals: dict[str, str]  # why some of a file's fixes were left out
    linter: Linter  # sees the files as changed
    findings: list[Finding]  # those that remain


def plan_fixes(
    linter: Linter, files: Sequence[str], *, unsafe: bool, progress: Progress | None = None
) -> Plan:
    """Fixes until nothing changes. Each fix that breaks the syntax or brings a new finding is left out."""
    return _Planner(Plan({}, {}, linter, linter.faults(files, progress)), unsafe).plan(files)


class _Planner:
    def __init__(self, start: Plan, unsafe: bool) -> None:
        self._start = start
        self._unsafe = unsafe
        self._before = _tally(start)
        self._latest = start.linter  # holds the results of earlier attempts, most of which still stand
        self._withheld: set[tuple[str, ...]] = set()  # names of fixes, or their beginnings

    def plan(self, files: Sequence[str]) -> Plan:
        while True:
            plan = self._fixed(files)
            faults = self._new_findings(plan)
            unsettled = self._next_changes(plan)
            for path, change in unsettled.items():
                earlier = len(plan.changes[path].fixes) if path in plan.changes else 0
                self._withheld.update(name[:3] for name in change.fixes[earlier:])
                plan.refusals[path] = "the fixes do not settle"
            for path in faults.keys() - unsettled.keys():
                self._withheld.add(self._culprit(path, plan.changes[path].fixes))
                plan.refusals[path] = f"a fix would have brought a new {faults[path]}"
            if not faults and not unsettled:
                return plan

    def _culprit(self, path: str, fixes: tuple[FixName, ...]) -> tuple[str, ...]:
        """Finds by bisection the fix that brings the fault; names the file if its own fixes bring none."""
        index = bisect_left(
            range(len(fixes)),
            True,
            key=lambda last: path in self._new_findings(self._fixed([path], last + 1)),
        )
        return fixes[index] if index < len(fixes) else (path,)

    def _fixed(self, files: Sequence[str], limit: int | None = None) -> Plan:
        """`limit` is the most fixes to apply in a file."""
        start, wanted = self._start, set(files)
        plan = start._replace(findings=[one for one in start.findings if one.place.filename in wanted])
        for _ in range(_MAX_PASSES):
            changes = self._next_changes(plan, limit)
            if not changes:
                break
            changes = plan.changes | changes
            overlays = start.linter.overlays | {path: change.after for path, change in changes.items()}
            self._latest = self._latest.seeing(overlays)
            plan = Plan(changes, plan.refusals, self._latest, self._latest.faults(files))
        return plan

    def _new_findings(self, plan: Plan) -> dict[str, str]:
        """For each changed file that has one, its code."""
        return {path: code for path, _, code in _tally(plan) - self._before if path in plan.changes}

    def _next_changes(self, plan: Plan, limit: int | None = None) -> dict[str, Change]:
        fixable = [one for one in plan.findings if one.fix and (one.fix.safe or self._unsafe)]
        edits: defaultdict[str, set[Edit]] = defaultdict(set)
        applied = defaultdict(list, {path: list(change.fixes) for path, change in plan.changes.items()})
        for finding, identity in zip(fixable, identify(fixable, plan.linter.source), strict=True):
            path = finding.place.filename
            name = FixName(path, identity.scope, finding.code, identity.fingerprint, identity.statement)
            is_wanted = self._withheld.isdisjoint([name[:1], name[:3], name]) and len(applied[path]) != limit
            if finding.fix and is_wanted and compatible_edits(edits[path], finding.fix):
                edits[path].update(finding.fix.edits)
                applied[path].append(name)
        changes = {}
        for path, chosen in edits.items():
            try:
                current = plan.linter.content(path)
                if (after := edited(path, current, chosen)) != current:
                    before = plan.changes[path].before if path in plan.changes else current
                    changes[path] = Change(before, after, tuple(applied[path]))
            except SourceError as error:
                self._withheld.add((path,))
                plan.refusals[path] = str(error)
        return changes


def _tally(plan: Plan) -> Counter[tuple[str, str, str]]:
    return Counter(
        (finding.place.filename, identity.scope, finding.code)
        for finding, identity in zip(plan.findings, identify(plan.findings, plan.linter.source), strict=True)
    )


def write_change(path: str, change: Change) -> None:
    """Raises `SourceError`, and leaves the file as it is, when it cannot be changed safely."""
    current = read_bytes(path)
    if current == change.after:  # reached before, through a link
        return
    if current != change.before:
        raise SourceError("the file changed while it was being checked")
    try:
        if not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222):
            raise SourceError("the file is read-only")
        save(path, change.after)
    except OSError as error:
        raise SourceError(f"cannot write the file: {error.strerror}") from error
