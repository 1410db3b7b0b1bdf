"""The `github` format: workflow commands, which GitHub Actions shows as annotations."""

from __future__ import annotations

from collections.abc import Sequence

from gpulint.findings import Finding
from gpulint.report.checkout import checkout_path
from gpulint.report.context import Context, details, location, printable

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render(findings: Sequence[Finding], context: Context) -> str:
    return "".join(_command(finding, context) for finding in findings)


def _command(finding: Finding, context: Context) -> str:
    place = context.in_file(finding.place)
    level = "notice" if not context.fails(finding) else "error" if finding.severity == "error" else "warning"
    properties = {
        "title": f"gpulint ({finding.code})",
        "file": printable(checkout_path(place.filename, "GITHUB_WORKSPACE")),
        "line": place.start.row,
        "endLine": place.end.row,
    }
    if place.start.row == place.end.row:  # GitHub rejects columns on several lines
        properties |= {"col": place.start.column, "endColumn": place.end.column}
    listed = ",".join(f"{name}={str(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    # The log shows only the message, so it repeats the place.
    first = f"{printable(location(finding.place))}: {finding.code} {printable(finding.message)}"
    message = "\n".join([first, *details(finding)])
    return f"::{level} {listed}::{message.translate(_IN_MESSAGE)}\n"
