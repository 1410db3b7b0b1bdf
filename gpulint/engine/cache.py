"""Keeps each file's outcome with the fingerprint of every answer that it rests on."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from gpulint.engine.outcome import Candidate, Outcome
from gpulint.engine.pages import rules_folder
from gpulint.findings import BlindSpot, Edit, Finding, Fix, Obstacle, Place, Position, Severity
from gpulint.source.project import Project, evidence_of
from gpulint.source.store import digest
from gpulint.source.text import Span
from gpulint.target import Target

_PARSERS = ("libcst", "tree_sitter", "tree_sitter_cuda")


class Result(NamedTuple):
    outcome: Outcome
    evidence: list[str]  # see `Project.evidence`
    snapshot: str = ""  # of the project, when the index last gave these answers

    def saw(self, path: str, content: bytes) -> bool:
        return evidence_of(("text", path), digest(content)) in self.evidence

    def holds(self, project: Project, target: Target) -> bool:
        if not self.outcome.reproducible or not project.confirms(self.evidence):
            return False
        return bool(self.snapshot and self.snapshot == project.snapshot) or _index_confirms(
            self.evidence, project, target
        )

    def compact(self) -> Result:
        """Most evidence is common to many files."""
        return self._replace(evidence=list(map(sys.intern, self.evidence)))


def _index_confirms(evidence: list[str], project: Project, target: Target) -> bool:
    from gpulint.engine.stack import with_deep_stack
    from gpulint.index import index_of  # a run on an unchanged project does without it

    return with_deep_stack(lambda: index_of(project, target).confirms(evidence))


@cache
def build() -> str:
    """Changes with gpulint's own files, its parsers and Python, so even an edited checkout starts afresh."""
    folders = {os.path.dirname(os.path.dirname(__file__)), str(rules_folder())}
    parsers = [spec.origin for name in _PARSERS if (spec := find_spec(name)) and spec.origin]
    stamps = [
        (path, (status := os.stat(path)).st_mtime_ns, status.st_size)
        for path in sorted({*parsers, *(path for folder in folders for path in _own_files(folder))})
    ]
    return digest(repr((sys.version, stamps)))


def _own_files(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".toml")) and entry.is_file():
                yield entry.path
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _own_files(entry.path)


def load(path: str, project: Project, target: Target) -> Result | None:
    """Only a result that a fresh run would give again."""
    stored = project.store and project.store.load(_key(path, project, target))
    if not stored:
        return None
    try:
        candidates, callers, spots, *rest = stored
        outcome = Outcome(
            tuple(map(_candidate, candidates)), True, tuple(callers), tuple(map(_blind_spot, spots))
        )
        result = Result(outcome, *rest).compact()
        if not result.holds(project, target):
            return None
    except (ValueError, TypeError, IndexError):
        return None
    if project.snapshot not in ("", result.snapshot):
        save(path, project, target, result := result._replace(snapshot=project.snapshot))
    return result


def save(path: str, project: Project, target: Target, result: Result) -> None:
    if project.store and result.outcome.reproducible:
        candidates = [[_plain_finding(finding), *rest] for finding, *rest in result.outcome.candidates]
        project.store.save(_key(path, project, target), [candidates, *result.outcome[2:], *result[1:]])


def _key(path: str, project: Project, target: Target) -> str:
    return repr(("result", path, project.root, target))


def _plain_finding(finding: Any) -> list[Any]:
    every = finding.place, *finding.related
    places = [[at.filename, *_plain_range(at), at.label, at.cell] for at in every]
    fix = finding.fix and [
        finding.fix.safe,
        *([*_plain_range(at), at.text, at.cell] for at in finding.fix.edits),
    ]
    return [
        finding.code,
        finding.severity.value,
        finding.message,
        finding.help,
        fix,
        places,
        finding.occurrences,
        [every.index(at) for at in finding.callers if at in every],
        finding.group,
        finding.evidence,
    ]


def _plain_range(item: Place | Edit) -> list[list[int]]:
    return [[item.start.row, item.start.column], [item.end.row, item.end.column]]


def _blind_spot(plain: list[Any]) -> BlindSpot:
    filename, cell, row, column, obstacle, *rest = plain
    return BlindSpot(filename, cell, row, column, Obstacle(obstacle), *rest)


def _candidate(plain: list[Any]) -> Candidate:
    (code, severity, message, help, plain_fix, places, occurrences, called_at, *last), origin, *rest = plain
    place, *related = (
        Place(name, Position(*start), Position(*end), *more) for name, start, end, *more in places
    )
    fix = None
    if plain_fix:
        safe, *edits = plain_fix
        fix = Fix(tuple(Edit(Position(*start), Position(*end), *more) for start, end, *more in edits), safe)
    callers = tuple([place, *related][index] for index in called_at)
    finding = Finding(
        code, Severity(severity), message, place, tuple(related), help, fix, None, occurrences, callers, *last
    )
    return Candidate(finding, origin and Span(*origin), *rest)
