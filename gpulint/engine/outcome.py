"""What examining one file gives, and how that becomes its findings.

An outcome rests on source text and the target alone, so workers and the cache deal in outcomes.
Only `settle` looks at what other files report.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from gpulint.findings import BlindSpot, Finding, Place, Position, Severity, in_order
from gpulint.source.text import Span


class Candidate(NamedTuple):
    finding: Finding
    origin: Span | None = None  # the place to change, which may be in another file
    strict_only: bool = False  # its whole rule is
    is_minor: bool = False
    broken_rule: str = ""  # the code of the rule whose failure this reports


class Outcome(NamedTuple):
    candidates: tuple[Candidate, ...] = ()
    reproducible: bool = True  # false after a failure of gpulint's own, which is never cached
    callers: tuple[str, ...] = ()  # files that may show a fault of this one; it then reports that for them
    blind_spots: tuple[BlindSpot, ...] = ()

    @property
    def neighbours(self) -> set[str]:
        """Its `callers`, and the other files in which faults seen from this one begin."""
        return set(self.callers) | {
            origin.path
            for finding, origin, *_ in self.candidates
            if origin and origin.path != finding.place.filename
        }

    def only(self, wanted: Callable[[Candidate], bool]) -> Outcome:
        return self._replace(candidates=tuple(filter(wanted, self.candidates)))

    def reports(self, candidate: Candidate) -> bool:
        """A minor finding does not stand in for one that a caller proves."""
        same = (one for one in self.candidates if one.finding.code == candidate.finding.code)
        return any(one.origin == candidate.origin and one.is_minor <= candidate.is_minor for one in same)


def not_analysed(path: str, message: str, help: str = "") -> Candidate:
    top = Position(1, 1)
    return Candidate(Finding("GPU002", Severity.ERROR, message, Place(path, top, top), help=help))


def settle(path: str, outcome: Outcome, neighbours: Mapping[str, Outcome]) -> list[Finding]:
    """The findings of one file. A fault is reported once: by its home file, if that knows of it."""
    candidates = [one for one in outcome.candidates if not _is_reported_at_home(path, one, neighbours)]
    for caller in filter(None, map(neighbours.get, outcome.callers)):
        candidates += (
            one._replace(finding=moved_home(one.finding))
            for one in caller.candidates
            if one.origin and one.origin.path == path
        )
    findings: dict[object, Finding] = {}
    for finding, origin, *_ in sorted(candidates, key=lambda one: one.is_minor):
        place = finding.place
        key = (finding.code, place.cell, place.start, place.end) if origin else finding
        first = findings.setdefault(key, finding)
        if calls := tuple(call for call in finding.callers if call not in first.callers):
            # A fault that needs no caller is not silenced at its callers.
            callers = first.callers and first.callers + calls
            findings[key] = replace(first, related=first.related + calls, callers=callers)
    return in_order(findings.values())


def _is_reported_at_home(path: str, candidate: Candidate, neighbours: Mapping[str, Outcome]) -> bool:
    origin = candidate.origin
    home = neighbours.get(origin.path) if origin and origin.path != path else None
    return bool(origin and home and (path in home.callers or home.reports(candidate)))


def moved_home(finding: Finding) -> Finding:
    """The first related place of a finding that stands at a caller is the one to change."""
    place, *others = finding.related
    call = replace(finding.place, label="reached from here")
    return replace(finding, place=place, related=(call, *others), callers=(call,))
