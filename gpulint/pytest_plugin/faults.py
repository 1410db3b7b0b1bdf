"""Turns the faults that a run recorded into findings, with the linter's selection, comments and baseline."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpulint import report
from gpulint.engine.baseline import Baseline
from gpulint.engine.linter import Linter
from gpulint.engine.settings import Options
from gpulint.findings import Finding, Place
from gpulint.pytest_plugin.launch import Record
from gpulint.report.context import Context
from gpulint.runtime import journal
from gpulint.verify import exemptions, judge, runs
from gpulint.verify.places import Sources, overlaps
from gpulint.verify.process import Outcome
from gpulint.verify.runs import Run

# They cost only time, which in a test's own loops and fixtures is nobody's concern.
_ONLY_SLOW = ("GPU102", "GPU103", "GPU107")


class _AllSources(Sources):
    """The runtime names no file that is not the user's."""

    def is_checked(self, place: Place) -> bool:
        return True


def identity(record: Record) -> str:
    return repr([record["code"], record["marks"], record["proved"]])


class Faults:
    def __init__(self, options: Options, root: str, is_test: Callable[[str], bool], *, lifted: bool) -> None:
        self.linter = Linter(options)
        self.sources = _AllSources(())
        self._is_test, self._lifted = is_test, lifted
        self._static: dict[str, list[Finding]] = {}
        baseline = self.linter.settings(os.path.join(root, "conftest.py")).baseline
        if baseline and options.use_baseline:
            Baseline.read(baseline)  # A bad one is refused before the tests start.

    def weigh(self, records: Iterable[Record], failure: str) -> list[Record]:
        """Notes in each fault whether it is `proved`. `failure` is the test's traceback, if it failed."""
        run = Run(Outcome(int(bool(failure)), "failed" if failure else "", failure, ""))
        weighed = []
        for record in runs.standing(record for record in records if record["kind"] == "fault"):
            if self.is_excluded(record["marks"][0][0]) or self._is_the_tests_affair(record):
                continue
            # A test for the GPU may expect a device error, and then fail for another reason.
            caught = not record["child"] and record["facts"].get("error", "") not in failure
            proved = (
                (self._lifted or not caught)
                and record["weight"] != journal.SUPPORT
                and self._proves(record, run)
            )
            weighed.append({**record, "proved": proved})
        return weighed

    def _proves(self, record: Record, run: Run) -> bool:
        observation = runs.observation(record, self.sources)
        return judge.is_conclusive(observation, run) and not exemptions.is_exempt(observation, self.sources)

    def _is_the_tests_affair(self, record: Record) -> bool:
        # A clock in a test for the CPU had nothing to wait for.
        harmless = record["code"] in _ONLY_SLOW or (self._lifted and record["code"] == "GPU205")
        return harmless and any(self._is_test(mark[0]) for mark in record["marks"])

    def is_excluded(self, path: str) -> bool:
        return "-packages" + os.sep not in path and self.linter.configurations.excludes(path)

    def lint(self, records: Iterable[Record]) -> None:
        """Only a file that takes part in a fault can hold a finding that the run confirms."""
        files = sorted({path for record in records for path in self._files(record)} - self._static.keys())
        self._static |= {path: [] for path in files}
        for finding in self.linter.check(files) if files else ():
            self._static.setdefault(finding.place.filename, []).append(finding)

    def _files(self, record: Record) -> list[str]:
        callers = [span for span in record["callers"] if record["proved"] and not self._is_test(span[0])]
        paths = dict.fromkeys(span[0] for span in (*record["marks"], *callers))
        return [path for path in paths if path.endswith(".py") and not self.is_excluded(path)]

    def findings(self, record: Record, backend: str, *, at_callers: bool = False) -> list[Finding]:
        """The static findings that a fault confirms, or else its own.

        One that stands at a caller does not name the cause, so those are asked for separately.
        """
        self.lint([record])
        static = [finding for path in self._files(record) for finding in self._static[path]]
        observation = runs.observation(record, self.sources)
        static = [
            finding
            for finding in static
            if at_callers != any(overlaps(finding.place, mark) for mark in observation.marks)
        ]
        weight = journal.ALONE if record["proved"] else journal.SUPPORT
        if not record["proved"] and observation.weight not in (journal.SUPPORT, journal.ALONE):
            return []  # It counts only in a test that fails by it.
        run = Run(Outcome(0, "", "", ""), [replace(observation, weight=weight)])
        run.others["started"] = [{"backend": backend}]
        confirmed = [
            finding
            for finding in judge.judge_command(static, run, self.sources)
            if finding.verification and finding.verification.verdict == judge.CONFIRMED
        ]
        admitted = self.linter.admit(confirmed, known=static)
        return list(filter(self.is_static, admitted)) if at_callers else admitted

    def is_static(self, finding: Finding) -> bool:
        known = self._static.get(finding.place.filename, ())
        return any((each.code, each.place) == (finding.code, finding.place) for each in known)

    def render(self, output_format: str, findings: Sequence[Finding], *, colour: bool = False) -> str:
        return report.render(output_format, findings, Context(self.linter.source, self.linter.fails, colour))
