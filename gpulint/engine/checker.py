"""Checks one file: runs the analysis and the rules, and places what they report."""

from __future__ import annotations

import os
import traceback
from collections.abc import Sequence
from dataclasses import replace

from gpulint.analysis.facts import Configured, Facts, OpenQuestion, Unfollowed
from gpulint.analysis.run import analyse
from gpulint.engine.outcome import Candidate, Outcome, not_analysed, settle
from gpulint.findings import BlindSpot, Edit, Finding, Fix, Place, Severity
from gpulint.rule import Diagnostic, Label, Rewrite, Rule
from gpulint.source.outline import outline
from gpulint.source.project import Project
from gpulint.source.text import LimitError, SourceError, SourceText
from gpulint.target import Target


def check_file(
    path: str, project: Project, target: Target, rules: Sequence[Rule], *, minor: bool = False
) -> list[Finding]:
    """One file's findings before any merge, where the same target and rules hold for the whole project."""

    def shown(file: str) -> Outcome:
        return examine(file, project, target, rules).only(lambda candidate: minor or not candidate.is_minor)

    outcome = shown(path)
    return settle(path, outcome, {file: shown(file) for file in outcome.neighbours})


def examine(path: str, project: Project, target: Target, rules: Sequence[Rule]) -> Outcome:
    """Never raises: a fault in the analysis or in one rule becomes GPU002."""
    try:
        facts = analyse(path, project, target)
        asked = (facts.index.calling_files(path, one.definition) for one in facts.of(OpenQuestion))
        callers = tuple(sorted({file for files in asked for file in files}))
    except SourceError as error:
        return Outcome((_refusal(path, project, error),))
    except Exception as error:
        return Outcome((_failure(path, "the analysis", error),), reproducible=False)
    candidates: list[Candidate] = []
    failures: list[Candidate] = []
    for rule in rules:
        try:
            for diagnostic in rule.check(facts):
                if anchor := _anchor(diagnostic, path):
                    finding = _finding(_with_configuration(diagnostic, facts), anchor, rule, project)
                    origin = diagnostic.at.span
                    is_minor = not rule.threshold.is_met_by(diagnostic.grade)
                    candidates.append(Candidate(finding, origin, rule.strict_only, is_minor))
        except Exception as error:
            failures.append(_failure(path, f"rule {rule.code}", error)._replace(broken_rule=rule.code))
    spots = {_blind_spot(one, project) for one in facts.of(Unfollowed)}
    return Outcome((*candidates, *failures), not failures, callers, tuple(sorted(spots)))


def _blind_spot(event: Unfollowed, project: Project) -> BlindSpot:
    path, start, _ = event.span
    try:
        place = project.text(path).place(start, start)
    except SourceError:
        return BlindSpot(path, 0, 1, 1, *event[1:])
    return BlindSpot(path, place.cell, place.start.row, place.start.column, *event[1:])


def _refusal(path: str, project: Project, error: SourceError) -> Candidate:
    try:
        source = project.text(path)
        offset = source.offset(error.position)
        place = source.place(offset, offset)
    except SourceError:
        place = Place(path, error.position, error.position)
    code = "GPU002" if isinstance(error, LimitError) else "GPU001"
    return Candidate(Finding(code, Severity.ERROR, str(error), place))


def _failure(path: str, culprit: str, error: Exception) -> Candidate:
    if os.environ.get("GPULINT_DEBUG"):
        traceback.print_exception(error)
    if isinstance(error, RecursionError):
        return not_analysed(path, f"the code is nested too deeply for {culprit}")
    return not_analysed(
        path,
        f"internal failure in {culprit}: {type(error).__name__}: {error!s:.200}",
        "this is a bug in gpulint; run with GPULINT_DEBUG=1 for the traceback",
    )


def _with_configuration(diagnostic: Diagnostic, facts: Facts) -> Diagnostic:
    places = [label.span for label in (diagnostic.at, *diagnostic.related)]
    entries = {
        one.entry: Label(one.entry, one.text)
        for one in facts.of(Configured)
        if one.entry not in places and any(map(one.code.contains, places))
    }
    return replace(diagnostic, related=(*diagnostic.related, *entries.values())) if entries else diagnostic


def _anchor(diagnostic: Diagnostic, path: str) -> Label | None:
    calls = [Label(span, "reached through this call") for span in diagnostic.via]
    labels = diagnostic.at, *calls, *diagnostic.callers, *diagnostic.related
    return next((label for label in labels if label.span.path == path), None)


def _finding(diagnostic: Diagnostic, anchor: Label, rule: Rule, project: Project) -> Finding:
    def place(label: Label) -> Place:
        return project.text(label.span.path).place(label.span.start, label.span.end, label.text)

    fix = None
    if diagnostic.rewrite and anchor is diagnostic.at and not _drops_a_comment(diagnostic.rewrite, project):
        places = map(place, diagnostic.rewrite.replacements)
        edits = tuple(Edit(at.start, at.end, at.label, at.cell) for at in places)
        fix = Fix(edits, diagnostic.rewrite.safe)
    others = (*diagnostic.related, *diagnostic.callers)
    return Finding(
        rule.code,
        diagnostic.severity or rule.severity,
        diagnostic.message + diagnostic.grade.remark,
        place(anchor),
        tuple(place(label) for label in (diagnostic.at, *others) if label is not anchor),
        diagnostic.help,
        fix,
        occurrences=diagnostic.occurrences,
        callers=tuple(map(place, diagnostic.callers)),
        group="file" if rule.once_per_file else diagnostic.group,
        evidence=diagnostic.grade.evidence.name.lower(),
    )


def _drops_a_comment(rewrite: Rewrite, project: Project) -> bool:
    return any(
        outline(SourceText(path, project.text(path).text[start:end])).comments
        for (path, start, end), _ in rewrite.replacements
    )
