"""The `json` format."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gpulint.findings import Finding, Fix, Place
from gpulint.report.context import Context
from gpulint.source.files import shown_path


def render(findings: Sequence[Finding], context: Context) -> str:
    return json.dumps([_finding(finding) for finding in findings], indent=2) + "\n"


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "severity": finding.severity.value,
        "message": finding.message,
        "evidence": finding.evidence,
        **_place(finding.place),
        "label": finding.place.label,
        "related": [{**_place(place), "message": place.label} for place in finding.related],
        "help": finding.help,
        "fix": finding.fix and _fix(finding.fix),
        "verification": finding.verification and asdict(finding.verification),
    }


def _place(place: Place) -> dict[str, Any]:
    return {
        "filename": shown_path(place.filename),
        "cell": place.cell or None,
        "location": asdict(place.start),
        "end_location": asdict(place.end),
    }


def _fix(fix: Fix) -> dict[str, Any]:
    return {
        "applicability": "safe" if fix.safe else "unsafe",
        "edits": [
            {
                "content": edit.text,
                "cell": edit.cell or None,
                "location": asdict(edit.start),
                "end_location": asdict(edit.end),
            }
            for edit in fix.edits
        ],
    }
