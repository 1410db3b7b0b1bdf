"""The `sarif` format: SARIF 2.1.0."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpulint import __version__
from gpulint.engine.pages import Page, all_pages
from gpulint.findings import Finding, Place
from gpulint.report.checkout import checkout_path
from gpulint.report.context import Context, fingerprints, headline, printable, remarks


def render(findings: Sequence[Finding], context: Context) -> str:
    pages = all_pages()
    codes = sorted({finding.code for finding in findings} & pages.keys())
    results = [
        _result(finding, fingerprint, context)
        | ({"ruleIndex": codes.index(finding.code)} if finding.code in codes else {})
        for finding, fingerprint in zip(findings, fingerprints(findings, context), strict=True)
    ]
    run = {
        "tool": {
            "driver": {
                "name": "gpulint",
                "version": __version__,
                "rules": [_rule(pages[code]) for code in codes],
            }
        },
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=2) + "\n"


def _rule(page: Page) -> dict[str, Any]:
    return {
        "id": page.code,
        "name": page.name,
        "shortDescription": {"text": page.summary},
        "fullDescription": {"text": page.summary},
        "help": {"text": page.explanation, "markdown": page.explanation},
    }


def _result(finding: Finding, fingerprint: str, context: Context) -> dict[str, Any]:
    extras = map(": ".join, remarks(finding))
    result: dict[str, Any] = {
        "ruleId": finding.code,
        "level": finding.severity.value if context.fails(finding) else "note",
        "message": _message(headline(finding), *map(printable, extras)),
        "locations": [_location(finding.place, context)],
        "relatedLocations": [
            {"id": number, **_location(place, context), "message": _message(printable(place.label))}
            for number, place in enumerate(finding.related, 1)
        ],
        "partialFingerprints": {"gpulint/v1": fingerprint},
    }
    if finding.verification:
        result["properties"] = {"verification": asdict(finding.verification)}
    return result


def _message(*lines: str) -> dict[str, str]:
    """SARIF reads `{0}` as a placeholder, and `layers[0](x)` as a link."""
    text = re.sub(r"[{}]", r"\g<0>\g<0>", "\n".join(lines))
    return {"text": re.sub(r"[\[\]\\]", r"\\\g<0>", text) if "](" in text else text}


def _location(place: Place, context: Context) -> dict[str, Any]:
    place = context.in_file(place)
    path = checkout_path(place.filename)
    region = {
        "startLine": place.start.row,
        "startColumn": place.start.column,
        "endLine": place.end.row,
        "endColumn": place.end.column,
    }
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
