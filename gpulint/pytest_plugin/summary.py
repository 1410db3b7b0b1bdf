"""Gathers what all tests showed, in one process or many, and reports it by cause."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gpulint.engine.baseline import Baseline
from gpulint.findings import Finding, in_order
from gpulint.pytest_plugin import coverage
from gpulint.pytest_plugin.faults import Faults, identity
from gpulint.pytest_plugin.launch import Record
from gpulint.report.context import counted, printable
from gpulint.source.files import shown_path

OUTSIDE = "(outside any test)"
_TESTS_SHOWN, _FUNCTIONS_SHOWN = 3, 10


class Cause(NamedTuple):
    finding: Finding
    tests: dict[str, None]  # those in which it was proved; none if it only confirms a static finding


class Summary:
    def __init__(self, faults: Faults, is_test: Callable[[str], bool]) -> None:
        self._faults, self._is_test = faults, is_test
        self._records: dict[str, tuple[Record, dict[str, None]]] = {}
        self._ran: set[tuple[str, int, bool]] = set()
        self._imported: set[str] = set()
        self._skips: Counter[str] = Counter()
        self.backend: str | None = None
        self.causes: list[Cause] = []

    def add(self, test: str, news: dict[str, Any]) -> None:
        for record in news.get("faults", ()):
            tests = self._records.setdefault(identity(record), (record, {}))[1]
            if record["proved"]:
                tests[test] = None
        self._ran.update((file, row, on_gpu) for file, row, on_gpu in news.get("covered", ()))
        self._imported.update(news.get("imported", ()))
        self._skips.update(news.get("skips", ()))
        self.backend = self.backend or news.get("backend")

    def conclude(self) -> None:
        self._faults.lint(record for record, _ in self._records.values())
        causes: dict[object, Cause] = {}
        # In an order that does not depend on which worker was first.
        for _, (record, tests) in sorted(self._records.items(), key=lambda each: (not each[1][1], each[0])):
            for at_callers in (False, True):
                for finding in self._faults.findings(
                    record, self.backend or "emulated", at_callers=at_callers
                ):
                    key = finding.code, finding.place.filename, finding.place.start
                    causes.setdefault(key, Cause(finding, {})).tests.update({} if at_callers else tests)
        self.causes = sorted(causes.values(), key=lambda cause: (-len(cause.tests), cause.finding.place))

    @property
    def findings(self) -> list[Finding]:
        return in_order(cause.finding for cause in self.causes)

    def fails_outside_tests(self) -> bool:
        return any(OUTSIDE in each.tests and self._faults.linter.fails(each.finding) for each in self.causes)

    def extend(self, baseline: Baseline) -> int:
        """Adds the findings that it lacks, and says how many."""
        source = self._faults.linter.source
        by_file = itertools.groupby(self.findings, lambda finding: finding.place.filename)
        new = [each for path, found in by_file for each in baseline.new_among(list(found), source(path))]
        baseline.rewrite(new, [], source, observed=True)
        return len(new)

    def lines(self, *, colour: bool, verbose: bool) -> Iterator[str]:
        if self.backend is None:
            yield "No test imported torch, so nothing was watched."
            return
        faults = [cause for cause in self.causes if cause.tests]
        device = "an emulated GPU" if self.backend == "emulated" else "a real GPU"
        yield f"{counted(len(faults), 'fault') if faults else 'No faults'} on {device}."
        for finding, tests in faults:
            yield ""
            yield from self._faults.render("full", [finding], colour=colour).splitlines()
            shown = sorted(tests)[: None if verbose else _TESTS_SHOWN]
            more = f" and {len(tests) - len(shown)} more" if len(tests) > len(shown) else ""
            yield printable(f"  in {counted(len(tests), 'test')}: {', '.join(shown)}{more}")
        if static := list(filter(self._faults.is_static, self.findings)):
            yield ""
            yield f"The run confirmed {counted(len(static), 'static finding')}:"
            yield from (f"  {line}" for line in self._faults.render("concise", static).splitlines())
        if self._skips:
            yield ""
            yield f"gpulint skipped {counted(self._skips.total(), 'test')}:"
            yield from (printable(f"  {count}: {reason}") for reason, count in self._skips.most_common())
        yield ""
        yield from self._coverage(verbose)

    def _coverage(self, verbose: bool) -> Iterator[str]:
        functions = coverage.measure(
            self._imported, self._ran, lambda path: self._is_test(path) or self._faults.is_excluded(path)
        )
        if not functions:
            yield "GPU coverage: no library code makes a tensor. If it is installed, see --gpulint-source."
            return
        missed = [each for each in functions if each.state != coverage.ON_GPU]
        done = len(functions) - len(missed)
        yield (
            f"GPU coverage: {done} of {counted(len(functions), 'tensor-making function')} "
            f"({100 * done // len(functions)}%) ran with GPU inputs."
        )
        missed.sort(key=lambda each: each.state != coverage.ON_CPU)
        for each in missed[: None if verbose else _FUNCTIONS_SHOWN]:
            yield printable(f"  {shown_path(each.file)}:{each.row}: {each.name} {each.state}")
        if not verbose and len(missed) > _FUNCTIONS_SHOWN:
            yield f"  and {len(missed) - _FUNCTIONS_SHOWN} more, which -v lists"
