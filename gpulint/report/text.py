"""The `full` and `concise` formats, for people."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from gpulint.findings import Finding, Place, Severity
from gpulint.report.context import Context, location, printable, remarks, verdict

_BOLD, _FRAME = "1", "1;34"
_SEVERITY_STYLES = {Severity.ERROR: "1;31", Severity.WARNING: "1;33", Severity.NOTE: "1;36"}
_EXCERPT_WIDTH = 160
_EXCERPT_LEAD = 40


def render_concise(findings: Sequence[Finding], context: Context) -> str:
    lines = (
        _headline(finding, context) + (f" [{printable(verdict(finding))}]" if finding.verification else "")
        for finding in findings
    )
    return "".join(f"{line}\n" for line in lines)


def render_full(findings: Sequence[Finding], context: Context) -> str:
    return "\n".join("".join(f"{line}\n" for line in _full(finding, context)) for finding in findings)


def paint(text: str, style: str, context: Context) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if context.colour else text


def _headline(finding: Finding, context: Context) -> str:
    where = paint(printable(location(finding.place)), _BOLD, context)
    code = paint(finding.code, _SEVERITY_STYLES[finding.severity], context)
    note = "note: " if finding.severity is Severity.NOTE else ""
    return f"{where}: {code} {note}{printable(finding.message)}"


def _full(finding: Finding, context: Context) -> Iterator[str]:
    yield _headline(finding, context)
    if finding.severity is not Severity.NOTE and finding.code != "GPU002":
        yield from _excerpts(finding, context)
    for name, text in remarks(finding):
        first, *rest = map(printable, text.split("\n"))
        yield f"  {paint(name, _BOLD, context)}: {first}"
        yield from (f"    {line}" for line in rest)


def _excerpts(finding: Finding, context: Context) -> Iterator[str]:
    primary = finding.place

    def document(place: Place) -> tuple[bool, str, int]:
        return (place.filename, place.cell) != (primary.filename, primary.cell), place.filename, place.cell

    places = sorted([primary, *finding.related], key=lambda place: (document(place), place.start.row))
    gutter = max(5, *(len(str(place.start.row)) + 2 for place in places))
    for (elsewhere, filename, _), group in groupby(places, document):
        source, previous = context.source(filename), None
        for index, place in enumerate(group):
            if elsewhere and index == 0:
                yield f"{paint('-->'.rjust(gutter + 1), _FRAME, context)} {printable(location(place))}"
            if source is None or not source.first_line(place).strip():
                continue
            line, indent, width = _underlined(source.first_line(place), place)
            if (place.start.row, line) != previous:
                yield f"{paint(f'{place.start.row:>{gutter}} |', _FRAME, context)} {line}".rstrip()
            previous = place.start.row, line
            mark, style = ("^", _SEVERITY_STYLES[finding.severity]) if place is primary else ("-", _FRAME)
            marks = paint(f"{mark * width} {printable(place.label)}".rstrip(), style, context)
            yield f"{paint('|'.rjust(gutter + 2), _FRAME, context)} {' ' * indent}{marks}"


def _underlined(line: str, place: Place) -> tuple[str, int, int]:
    """The line as shown, and the terminal columns before and under the place."""
    start = place.start.column - 1
    end = place.end.column - 1 if place.end.row == place.start.row else len(line.rstrip())
    if len(line) > _EXCERPT_WIDTH:
        cut = start - _EXCERPT_LEAD if start > 2 * _EXCERPT_LEAD else 0
        head, tail = "..." if cut else "", "..." if len(line) > cut + _EXCERPT_WIDTH else ""
        line = head + line[cut : cut + _EXCERPT_WIDTH] + tail
        start, end = start - cut + len(head), end - cut + len(head)
    before, inside, after = (
        printable(part.replace("\t", "    ")) for part in (line[:start], line[start:end], line[end:])
    )
    return before + inside + after, _width(before), max(1, _width(inside))


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
    )
