"""Names a finding in a way that survives moved lines and reformatting.

Baselines store these digests, so a change to how they are made needs a new baseline version.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from gpulint.findings import Finding
from gpulint.source.outline import Outline, Stretch, outline
from gpulint.source.store import digest
from gpulint.source.text import NATIVE_SUFFIXES, SourceText

_DEFINITION = re.compile(r"(?:async\s+)?(?:def|class)\s+(\w+)")
_NUMBER = re.compile(r"(?<![\w.])(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d{1,3})?")
# What formatters add and take away. `u` is a string prefix that they drop.
_LAYOUT = re.compile(r"""[\s(),;\\"']|\bu(?=["'])""")
_EXCERPT_LENGTH = 100


class Identity(NamedTuple):
    scope: str  # the classes and functions around it
    excerpt: str  # for people
    fingerprint: str  # of the code, the scope and the flagged text
    statement: str  # of the whole statement, to tell findings with one fingerprint apart


def identify(findings: Sequence[Finding], source_of: Callable[[str], SourceText | None]) -> list[Identity]:
    """One for each finding, in order."""
    identities: list[Identity] = []
    for filename, group in groupby(findings, lambda finding: finding.place.filename):
        source = source_of(filename) or SourceText(filename, "")
        found = outline(source)
        scopes = _scopes(source, found)
        identities += (_identity(finding, source, found, scopes) for finding in group)
    return identities


def refusal_cause(finding: Finding, source: SourceText | None) -> str:
    """Tells apart the reasons why a file was not checked, which flag no code. Empty for other findings."""
    if finding.code not in ("GPU001", "GPU002"):
        return ""
    # Each Python words a syntax error in its own way, so its line stands for it.
    line = source.first_line(finding.place) if source and finding.message.startswith("syntax error") else ""
    return digest("".join(line.split()) or re.sub(r"\d+", "", finding.message))[:8]


def _identity(finding: Finding, source: SourceText, found: Outline, scopes: list[str]) -> Identity:
    _, start, end = source.span(finding.place)
    index = found.statement_index(start)
    scope = flagged = statement = ""
    if start < end and index >= 0 and start < found.statements[index].end:
        whole = found.statements[index]
        scope, statement = scopes[index], _code(source.text, whole, found)
        flagged = _code(source.text, Stretch(start, min(end, whole.end)), found)
    flagged = flagged or source.text[start:end]  # a finding about a comment
    fingerprint = digest(f"{finding.code}\n{scope}\n{_essence(flagged)}")[:16]
    excerpt = " ".join(flagged.split())[:_EXCERPT_LENGTH]
    return Identity(scope, excerpt, fingerprint, digest(_essence(statement))[:8])


def _code(text: str, within: Stretch, found: Outline) -> str:
    """Without its comments."""
    parts, offset = [], within.start
    first, last = (bisect_left(found.comments, (at, 0)) for at in within)
    for comment in found.comments[first:last]:
        parts.append(text[offset : comment.start])
        offset = comment.end
    return "".join(parts) + text[offset : within.end]


def _essence(code: str) -> str:
    return _LAYOUT.sub("", _NUMBER.sub(lambda number: repr(float(number[0])), code.lower()))


def _scopes(source: SourceText, found: Outline) -> list[str]:
    """The dotted name of the definitions around each statement."""
    if source.path.endswith(NATIVE_SUFFIXES):
        return [""] * len(found.statements)
    scopes: list[str] = []
    around: list[tuple[int, str]] = []
    for statement in found.statements:
        indent = source.position(statement.start).column
        around = [(column, name) for column, name in around if column < indent]
        if definition := _DEFINITION.match(source.text, statement.start):
            around.append((indent, definition[1]))
        scopes.append(".".join(name for _, name in around))
    return scopes
