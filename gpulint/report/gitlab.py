"""The `gitlab` format: a Code Quality report."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from gpulint.findings import Finding, Severity
from gpulint.report.checkout import checkout_path
from gpulint.report.context import Context, fingerprints, headline, printable, verdict


def render(findings: Sequence[Finding], context: Context) -> str:
    prints = fingerprints(findings, context)
    return (
        json.dumps([_issue(*pair, context) for pair in zip(findings, prints, strict=True)], indent=2) + "\n"
    )


def _issue(finding: Finding, fingerprint: str, context: Context) -> dict[str, Any]:
    place = context.in_file(finding.place)
    seen = f" [{printable(verdict(finding))}]" if finding.verification else ""
    severity = "major" if finding.severity is Severity.ERROR else "minor"
    return {
        "check_name": finding.code,
        "description": f"{finding.code} {headline(finding)}{seen}",
        "severity": severity if context.fails(finding) else "info",
        "fingerprint": fingerprint,
        "location": {
            "path": checkout_path(place.filename, "CI_PROJECT_DIR"),
            "lines": {"begin": place.start.row, "end": place.end.row},
        },
    }
