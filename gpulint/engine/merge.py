"""Shows as one the findings of a rule that speaks once for a file, or once for a cause.

Comments and baselines act before this, so each hides only the faults that it was written for.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from gpulint.findings import Finding, Fix, Severity, in_order


def merged(findings: Iterable[Finding]) -> list[Finding]:
    groups: dict[object, list[Finding]] = {}
    for number, finding in enumerate(findings):
        key = (finding.code, finding.place.filename, finding.group) if finding.group else number
        groups.setdefault(key, []).append(finding)
    return in_order(_as_one(group) if len(group) > 1 else group[0] for group in groups.values())


def _as_one(group: list[Finding]) -> Finding:
    first, *others = sorted(group, key=lambda one: list(Severity).index(one.severity))
    places = [*first.related, *(place for one in others for place in (one.place, *one.related))]
    fixes = [one.fix for one in group if one.fix]
    edits = tuple(dict.fromkeys(edit for fix in fixes for edit in fix.edits))
    occurrences = sum(one.occurrences for one in group)
    return replace(
        first,
        message=f"{first.message} (and {occurrences - 1} more in this file)",
        related=tuple(dict.fromkeys(places)),
        fix=Fix(edits, all(fix.safe for fix in fixes)) if fixes else None,
        occurrences=occurrences,
    )
