"""What the output formats share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpulint.findings import Finding, Place
from gpulint.report.checkout import checkout_path
from gpulint.source.files import shown_path
from gpulint.source.store import digest
from gpulint.source.text import SourceText


class Context(NamedTuple):
    source: Callable[[str], SourceText | None]
    fails: Callable[[Finding], bool]
    colour: bool = False

    def in_file(self, place: Place) -> Place:
        """For services that know nothing of a notebook's cells."""
        source = self.source(place.filename) if place.cell else None
        return source.in_file(place) if source else place


def printable(text: str) -> str:
    """Spells out whatever a terminal or a log viewer would act on rather than show."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def location(place: Place) -> str:
    cell = f":cell {place.cell}" if place.cell else ""
    return f"{shown_path(place.filename)}{cell}:{place.start.row}:{place.start.column}"


def verdict(finding: Finding) -> str:
    """What `--verify` saw; empty without it."""
    seen = finding.verification
    return f"{seen.verdict} ({seen.backend}): {seen.evidence}" if seen else ""


def remarks(finding: Finding) -> list[tuple[str, str]]:
    """The help and the verdict, where there is one, each with its heading."""
    return [(name, text) for name, text in (("help", finding.help), ("verify", verdict(finding))) if text]


def details(finding: Finding) -> list[str]:
    """The lines that follow the message where there is no room for excerpts."""
    lines = [f"{location(place)}: {place.label}" for place in finding.related]
    return [printable(line) for line in (*lines, *map(": ".join, remarks(finding)))]


def headline(finding: Finding) -> str:
    """The message, with the cell and row that a position in a notebook's JSON would hide."""
    place = finding.place
    return printable((f"cell {place.cell}, line {place.start.row}: " if place.cell else "") + finding.message)


def fingerprints(findings: Sequence[Finding], context: Context) -> list[str]:
    """Distinct, and the same after lines move, so that a service can follow a finding across commits."""
    from gpulint.engine.identity import identify

    seen: Counter[str] = Counter()
    prints = []
    for finding, identity in zip(findings, identify(findings, context.source), strict=True):
        name = f"{checkout_path(finding.place.filename)}\n{identity.fingerprint}"
        seen[name] += 1
        prints.append(digest(f"{name}\n{seen[name]}"))
    return prints
