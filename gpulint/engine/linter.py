"""One run: from paths and options to findings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from gpulint.engine.config import Configurations
from gpulint.engine.discovery import Discovery, discover
from gpulint.engine.examiner import Examiner, Progress, Task
from gpulint.engine.merge import merged
from gpulint.engine.outcome import Candidate, Outcome, settle
from gpulint.engine.settings import Options, Settings
from gpulint.engine.suppressions import Suppressions
from gpulint.findings import BlindSpot, Finding, Place, Severity, in_order
from gpulint.source.files import read_bytes
from gpulint.source.project import Overlays, Project
from gpulint.source.text import SourceError, SourceText

if TYPE_CHECKING:
    from gpulint.engine.baseline import Baseline


class Linter:
    """Sees each file as it is when first read. `overlays` stand in for what is on disk."""

    def __init__(self, options: Options, overlays: Overlays | None = None) -> None:
        self.options = options
        self.overlays = dict(overlays or {})
        self.configurations = Configurations(options)
        self.baselined = 0  # how many findings a baseline hid in the last check
        self.minor = 0  # and how many more `--strict` would have shown
        self.blind_spots: set[BlindSpot] = set()  # what could not be followed from its files
        self._silenced: list[Finding] = []
        self._examiner = Examiner(options, self.overlays)
        self._baselines: dict[str, Baseline] = {}

    def seeing(self, overlays: Overlays) -> Linter:
        """A linter with other overlays, which examines again only what the difference can affect."""
        linter = Linter(self.options, overlays)
        linter._examiner.results.update(self._examiner.results)
        linter._examiner.poll = self._examiner.poll
        return linter

    def after_edit(
        self, options: Options, overlays: Overlays, poll: Callable[[], None], *, relist: bool
    ) -> Linter:
        """Like `seeing`, but it takes over this linter's parsed code, so this one must not be used again.

        See `Project.refresh` for the last two arguments.
        """
        linter = Linter(options, overlays)
        linter._examiner.take_over(self._examiner, poll, relist=relist)
        return linter

    def project(self, path: str) -> Project:
        return self._examiner.project(path)

    def discover(self, paths: Iterable[str]) -> Discovery:
        return discover(paths, self.configurations, force_exclude=self.options.force_exclude)

    def settings(self, path: str) -> Settings:
        return self.configurations.settings(path)

    def source(self, path: str) -> SourceText | None:
        try:
            return self._examiner.project(path).text(path)
        except SourceError:
            return None

    def content(self, path: str) -> bytes:
        """The bytes that `path`'s findings are about. Raises `SourceError` if they have changed since."""
        content = self.overlays[path] if path in self.overlays else read_bytes(path)
        if content is None or not self._examiner.results[path, self.settings(path).target].saw(path, content):
            raise SourceError("the file changed while it was being checked")
        return content

    def fails(self, finding: Finding) -> bool:
        return finding.fails(strict=self.settings(finding.place.filename).strict)

    def check(self, files: Sequence[str], progress: Progress | None = None) -> list[Finding]:
        return merged(self.faults(files, progress))

    def faults(self, files: Sequence[str], progress: Progress | None = None) -> list[Finding]:
        """The findings one by one, as baselines and fixes take them."""
        settings = {path: self.settings(path) for path in files}
        for chosen in settings.values():
            self._baseline(chosen)  # a bad one is refused before the work starts
        tasks = [(path, settings[path].target) for path in files]
        outcomes = self._examiner.outcomes(tasks, progress, self._neighbours)
        homes = {home for path in files for home, _ in self._neighbours(outcomes[path])}
        settings |= {home: self.settings(home) for home in homes}
        selected = {path: _selected(outcome, settings[path]) for path, outcome in outcomes.items()}
        reporting = {home: selected[home] for home in homes}
        self.baselined = self.minor = 0
        self.blind_spots = {spot for path in files for spot in outcomes[path].blind_spots}
        findings = []
        for path in files:
            found = settle(path, selected[path], self._seen_from(path, selected[path], reporting))
            if settings[path].enables("GPU003"):
                found += self._unused(path, settle(path, outcomes[path], reporting))
            unsuppressed = [
                finding
                for finding in self._unsuppressed(path, in_order(found))
                if not finding.callers or self._open_callers(finding, with_baseline=False)
            ]
            new = [one for one in self._new(path, unsuppressed) if not one.callers or self._open_callers(one)]
            self.baselined += len(unsuppressed) - len(new)
            self._silenced += set(found) - set(new)
            if not settings[path].strict:
                # A run shows nothing new about a slight cost, but it can prove a doubtful error.
                minor = [one.finding for one in outcomes[path].candidates if one.is_minor]
                shown = {finding.place.start for finding in found}
                others = (
                    one for one in minor if settings[path].enables(one.code) and one.place.start not in shown
                )
                self.minor += len(self._new(path, self._unsuppressed(path, in_order(others))))
                self._silenced += [finding for finding in minor if finding.severity is Severity.WARNING]
            findings += new
        return in_order(findings)

    def _neighbours(self, outcome: Outcome) -> list[Task]:
        homes = (home for home in sorted(outcome.neighbours) if not self.configurations.excludes(home))
        return [(home, self.settings(home).target) for home in homes]

    def home_of(self, finding: Finding) -> Place | None:
        """The place to change, for a checked finding that stands at a call into another checked file."""
        path = finding.place.filename
        for found, origin, *_ in self._examiner.results[path, self.settings(path).target].outcome.candidates:
            if found == finding and origin and origin.path != path:
                return None if self.configurations.excludes(origin.path) else finding.related[0]
        return None

    def admit(self, findings: Sequence[Finding], known: Sequence[Finding]) -> list[Finding]:
        """Applies selection, suppressions and baseline to those of `findings` that `check` did not give."""
        places = {(finding.code, finding.place) for finding in known}
        admitted = [finding for finding in findings if (finding.code, finding.place) in places]
        others = in_order(finding for finding in findings if (finding.code, finding.place) not in places)
        # A run may see a silenced fault at any of its places, and over another stretch of the line.
        silenced = {
            _line(finding, place) for finding in self._silenced for place in (finding.place, *finding.related)
        }
        for path, group in groupby(others, lambda finding: finding.place.filename):
            settings = self.settings(path)
            selected = [
                finding
                for finding in group
                if settings.enables(finding.code) and _line(finding, finding.place) not in silenced
            ]
            admitted += self._new(path, self._unsuppressed(path, selected))
        return in_order(admitted)

    def accepted_at_callers(self, files: Sequence[str], baseline: Baseline) -> list[Finding]:
        """What a baseline hides at calls in `files` of faults elsewhere: a rewrite must keep it."""
        named, recorded = set(files), [path for path in files if baseline.entries_of(path)]
        elsewhere = (one for one in self._reached_from(recorded) if one.place.filename not in named)
        return [
            finding
            for path, group in _at_callers(elsewhere).items()
            if path in named
            for new in [baseline.new_among(group, self.source(path))]
            for finding in group
            if finding not in new
        ]

    def _open_callers(self, finding: Finding, with_baseline: bool = True) -> list[Finding]:
        left: list[Finding] = []
        for path, group in _at_callers([finding]).items():
            group = self._unsuppressed(path, group) if self.settings(path).enables(finding.code) else []
            left += self._new(path, group) if with_baseline else group
        return left

    def _unused(self, path: str, findings: list[Finding]) -> list[Finding]:
        suppressions = self._suppressions(path)
        if not suppressions or not suppressions.unused(findings):
            return []
        return suppressions.unused(findings + _at_callers(self._reached_from([path])).get(path, []))

    def _reached_from(self, files: Sequence[str]) -> list[Finding]:
        """The findings of some files, and of all that those import."""
        paths, seen = list(files), set(files)
        for path in paths:
            paths += sorted(set(self._examiner.imported((path, self.settings(path).target))) - seen)
            seen.update(paths[len(seen) :])
        tasks = [(one, self.settings(one).target) for one in paths if not self.configurations.excludes(one)]
        outcomes = self._examiner.outcomes(tasks)
        return [finding for path, outcome in outcomes.items() for finding in settle(path, outcome, outcomes)]

    def _seen_from(self, path: str, outcome: Outcome, outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
        """What a caller's file shows of this one must pass the settings of both."""
        near = {file: outcomes[file] for file in outcome.neighbours if file in outcomes}
        return near | {
            file: _selected(near[file], self.settings(path)) for file in outcome.callers if file in near
        }

    def _unsuppressed(self, path: str, findings: list[Finding]) -> list[Finding]:
        suppressions = self._suppressions(path) if findings else None
        return suppressions.kept(findings) if suppressions else findings

    def _new(self, path: str, findings: list[Finding]) -> list[Finding]:
        baseline = self._baseline(self.settings(path)) if findings else None
        return baseline.new_among(findings, self.source(path)) if baseline else findings

    def _suppressions(self, path: str) -> Suppressions | None:
        source = self.source(path)
        return Suppressions(source, noqa=not self.options.ignore_noqa) if source else None

    def _baseline(self, settings: Settings) -> Baseline | None:
        if not (settings.baseline and self.options.use_baseline):
            return None
        from gpulint.engine.baseline import Baseline

        if settings.baseline not in self._baselines:
            self._baselines[settings.baseline] = Baseline.read(settings.baseline)
        return self._baselines[settings.baseline]


def _at_callers(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """By file, the findings as they would be if each stood at each of its callers."""
    moved = in_order(replace(one, place=caller) for one in findings for caller in one.callers)
    return {path: list(group) for path, group in groupby(moved, lambda one: one.place.filename)}


def _line(finding: Finding, place: Place) -> tuple[str, str, int]:
    return finding.code, place.filename, place.start.row


def _selected(outcome: Outcome, settings: Settings) -> Outcome:
    def wanted(candidate: Candidate) -> bool:
        if candidate.broken_rule and not settings.enables(candidate.broken_rule):
            return False
        is_asked_for = candidate.finding.severity is Severity.NOTE and settings.names(candidate.finding.code)
        if candidate.is_minor and not (settings.strict or is_asked_for):
            return False
        return settings.enables(candidate.finding.code, strict_only=candidate.strict_only)

    return outcome.only(wanted)
