"""pytest's hooks, once a flag has asked for gpulint: each test's verdict, and the summary."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from gpulint.cli.destinations import check_baseline, check_report
from gpulint.engine.baseline import Baseline
from gpulint.engine.config_keys import checked_table
from gpulint.engine.settings import Options, UsageError
from gpulint.pytest_plugin import coverage
from gpulint.pytest_plugin.failures import Failure
from gpulint.pytest_plugin.faults import Faults, identity
from gpulint.pytest_plugin.launch import Record, launch
from gpulint.pytest_plugin.summary import OUTSIDE, Summary
from gpulint.source.files import save

Wrapper = Generator[None, Any, None]
_REPORTS = ("json", "sarif")
_ASSUMES_CPU = "it assumes the CPU, and passes when it is not lifted"


class Session:
    def __init__(self, config: pytest.Config, flags: Namespace, marker: str) -> None:
        self._config, self._flags, self._marker = config, flags, marker
        self._folder = str(config.invocation_params.dir)
        self._runtime, self._settings, self._journal = launch(config, flags)
        with _usage_errors():
            self._faults = Faults(
                self._options(), self._settings.root, self._runtime.is_test, lifted=flags.gpulint_lift
            )
        self._summary = Summary(self._faults, self._runtime.is_test)
        self._backend: str | None = None
        self._outside: list[Record] = []
        self._sent: set[str] = set()
        self._lifting = False
        self._may_assume_cpu = False
        self._remarks: list[str] = []

    def _options(self) -> Options:
        flags = self._flags
        for name in _REPORTS:
            if (path := getattr(flags, f"gpulint_{name}")) is not None:
                check_report(f"--gpulint-{name}", path)
        if flags.gpulint_write_baseline is not None:
            check_baseline("--gpulint-write-baseline", flags.gpulint_write_baseline)
            Baseline.to_rewrite(flags.gpulint_write_baseline)
        given = {} if flags.gpulint_baseline is None else {"baseline": flags.gpulint_baseline}
        return Options(
            (checked_table(given, self._folder, "--gpulint-{}"),),
            use_baseline=flags.gpulint_write_baseline is None,
            cache=self._config.pluginmanager.has_plugin("cacheprovider"),
        )

    def _news(self) -> list[Record]:
        records = self._journal.news()
        for record in records:
            if record["kind"] == "started":
                self._backend = min(record["backend"], self._backend or record["backend"])
        return records

    def _digest(self, records: list[Record], faults: list[Record]) -> dict[str, Any]:
        """What the summary needs. It travels on a report, so it is plain data."""
        fresh = [record for record in faults if record["proved"] or identity(record) not in self._sent]
        self._sent.update(map(identity, fresh))
        covered = [record["function"] for record in records if record["kind"] == "covered"]
        return {"faults": fresh, "covered": covered, "backend": self._backend}

    @contextmanager
    def _at_home(self) -> Iterator[None]:
        """Paths are shown from where pytest started, although a test may have left it."""
        with pytest.MonkeyPatch.context() as patch, _usage_errors():
            patch.chdir(self._folder)
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path) -> None:
        if module_path.name != "__init__.py":
            self._runtime.add_test(str(module_path))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        report = (yield).get_result()
        records = self._news()
        caught = getattr(getattr(report, "call", None), "excinfo", None) if report.failed else None
        if caught is None:
            self._outside += records
            return
        failure = Failure(caught.value)
        faults = self._faults.weigh(records, failure.text)
        report.gpulint = self._digest(records, faults)
        if shown := self._shown(faults):
            report.sections.append(("gpulint", shown))
        elif reason := self._limit(records, failure):
            report.outcome, report.longrepr = (
                "skipped",
                (str(collector.path), 1, f"Skipped: gpulint: {reason}"),
            )
            report.gpulint["skips"] = [reason]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self) -> Wrapper:
        self._outside += self._news()
        self._runtime.restart()
        with self._runtime.running():
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Wrapper:
        with self._runtime.running():
            yield

    pytest_runtest_teardown = pytest_runtest_call

    # The innermost wrapper, so that `xfail` and other plugins see the verdict as they would any exception.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        outcome = yield
        report = outcome.get_result()
        if call.when == "setup" and report.passed:
            return  # What its fixtures did is judged with the test.
        failure = Failure(call.excinfo.value) if report.failed and call.excinfo else None
        about_devices = failure is not None and failure.is_about_devices(self._runtime.is_test)
        records = self._news()
        if failure and about_devices and not any(_raised(record, failure) for record in records):
            self._runtime.check_failed(failure.headline, failure.frames)
            records += self._news()
        faults = self._faults.weigh(records, failure.text if failure else "")
        digest, shown = self._digest(records, faults), self._shown(faults)
        if shown and failure:
            _explain(report, shown)
        elif shown and report.passed and self._flags.gpulint_write_baseline is None:
            report = _ended(item, call, pytest.fail.Exception(shown, pytrace=False))
        elif not report.skipped and (reason := self._limit(records, failure)):
            if failure or call.when == "call":
                report = _skipped(item, call, reason)
                digest["skips"] = [reason]
        elif failure and self._lifting and not any(record["proved"] for record in faults):
            self._may_assume_cpu |= about_devices and not failure.is_the_gpus_refusal(self._runtime.is_test)
            _explain(report, self._unexplained())
        report.gpulint = digest
        outcome.force_result(report)

    def _unexplained(self) -> str:
        return (
            "This test was lifted, and gpulint saw no fault in the library. If it passes without "
            f"--gpulint-lift and is meant for the CPU, mark it with `@pytest.mark.{self._marker}`."
        )

    def _shown(self, faults: list[Record]) -> str:
        """The findings that fail a test, as text."""
        proved = [record for record in faults if record["proved"]]
        if not proved:
            return ""
        with self._at_home():
            found = {
                (finding.code, finding.place.filename, finding.place.start): finding
                for record in proved
                for finding in self._faults.findings(record, self._backend or "emulated")
                if self._faults.linter.fails(finding)
            }
            return self._faults.render("full", list(found.values())).rstrip()

    def _limit(self, records: list[Record], failure: Failure | None) -> str | None:
        """Why the emulator cannot say whether the test passes."""
        reasons = {record["kind"]: record["reason"] for record in reversed(records) if "reason" in record}
        if "unsupported" in reasons or failure is None:
            return reasons.get("unsupported")
        if any(_raised(record, failure) for record in records):
            return None
        return (failure.limit_of_emulator() if self._backend != "cuda" else None) or reasons.get("inexact")

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """A lifted test that fails over a device, through no fault that was seen, is tried as written."""
        if not self._flags.gpulint_lift:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        self._lifting, self._may_assume_cpu = not item.get_closest_marker(self._marker), False
        rewind = self._runtime.random_state()
        with nullcontext() if self._lifting else self._runtime.unlifted():
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
        if self._may_assume_cpu:
            self._lifting = False
            rewind()
            with self._runtime.unlifted():
                again = runtestprotocol(item, log=False, nextitem=nextitem)
            if not any(report.failed for report in again):
                _excuse(item, [report for report in reports if report.failed])
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        self._summary.add(report.nodeid, getattr(report, "gpulint", {}))

    pytest_collectreport = pytest_runtest_logreport

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._summary.add(OUTSIDE, getattr(node, "workeroutput", {}).get("gpulint", {}))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        records = self._outside + self._news()
        rest = self._digest(records, self._faults.weigh(records, ""))
        rest["imported"] = coverage.imported_files(self._settings)
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["gpulint"] = rest
            return
        self._summary.add(OUTSIDE, rest)
        try:
            with self._at_home():
                self._summary.conclude()
                self._write_files()
        except pytest.UsageError as error:
            self._remarks.append(str(error))
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        accepted = self._flags.gpulint_write_baseline is not None
        if self._summary.fails_outside_tests() and not accepted and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _write_files(self) -> None:
        for name in _REPORTS:
            if (path := getattr(self._flags, f"gpulint_{name}")) is not None:
                try:
                    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
                    save(path, self._faults.render(name, self._summary.findings).encode())
                except OSError as error:
                    raise UsageError(f"cannot write {path}: {error.strerror}.") from error
        if (path := self._flags.gpulint_write_baseline) is not None:
            added = self._summary.extend(Baseline.to_rewrite(path))
            self._remarks.append(f"Findings added to {path}: {added}.")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._config.option.collectonly:
            return
        terminalreporter.section("gpulint")
        with self._at_home():
            verbose = self._config.option.verbose > 0
            for line in (
                *self._summary.lines(colour=terminalreporter.hasmarkup, verbose=verbose),
                *self._remarks,
            ):
                terminalreporter.write_line(line)


@contextmanager
def _usage_errors() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(f"gpulint: {error}") from error


def _raised(record: Record, failure: Failure) -> bool:
    error = record.get("facts", {}).get("error")
    return bool(error) and error in failure.text


def _explain(report: Any, text: str) -> None:
    if hasattr(report.longrepr, "addsection"):  # Unlike a report's own sections, `--show-capture` keeps it.
        report.longrepr.addsection("gpulint", text)
    else:
        report.sections.append(("gpulint", text))


def _ended(item: pytest.Item, call: pytest.CallInfo[None], verdict: BaseException) -> Any:
    try:
        raise verdict
    except BaseException:
        call.excinfo = pytest.ExceptionInfo.from_current()
    return pytest.TestReport.from_item_and_call(item, call)


def _skipped(item: pytest.Item, call: pytest.CallInfo[None], reason: str) -> Any:
    report = _ended(item, call, pytest.skip.Exception(reason))
    report.longrepr = _skip_line(item, reason)
    return report


def _skip_line(item: pytest.Item, reason: str) -> tuple[str, int, str]:
    return str(item.path), (item.location[1] or 0) + 1, f"Skipped: gpulint: {reason}"


def _excuse(item: pytest.Item, failed: list[Any]) -> None:
    for report in failed:
        crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", "").partition("\n")[0]
        report.outcome, report.longrepr = "skipped", _skip_line(item, f"{_ASSUMES_CPU} ({crash[:200]})")
    if failed:
        failed[0].gpulint["skips"] = [_ASSUMES_CPU]
