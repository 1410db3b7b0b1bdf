"""`gpulint [PATH…]`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from gpulint import report
from gpulint.cli import terminal
from gpulint.cli.arguments import options_from, parse
from gpulint.cli.destinations import check_destinations
from gpulint.engine.linter import Linter
from gpulint.engine.merge import merged
from gpulint.engine.settings import UsageError
from gpulint.findings import Finding, Severity
from gpulint.report.context import Context, counted, printable
from gpulint.source.files import MAX_SOURCE_BYTES, save, shown_path
from gpulint.source.text import SourceError

if TYPE_CHECKING:
    from gpulint.engine.fixer import Change, Plan

_SKIPPED_SHOWN = 5


def run(arguments: Sequence[str]) -> int:
    return _Run(parse(arguments)).exit_status()


class _Run:
    def __init__(self, flags: Namespace) -> None:
        check_destinations(flags)
        self.flags = flags
        self.older = 0  # findings that `--changed-since` left out
        self.progress = None if flags.quiet else terminal.ProgressBar()
        options = options_from(flags)
        if flags.stdin_filename is None:
            self.linter = Linter(options)
            self.files, skipped = self.linter.discover(flags.paths or ["."])
        else:
            path = os.path.abspath(flags.stdin_filename)
            self.linter = Linter(options, {path: _standard_input()})
            excluded = options.force_exclude and self.linter.configurations.excludes(path)
            self.files, skipped = ([], {flags.stdin_filename: "it is excluded"}) if excluded else ([path], {})
        for name, reason in list(skipped.items())[:_SKIPPED_SHOWN]:
            self._remark(f"Skipped {name}: {reason}.")
        if len(skipped) > _SKIPPED_SHOWN:
            self._remark(f"Skipped {len(skipped) - _SKIPPED_SHOWN} more.")

    def exit_status(self) -> int:
        flags = self.flags
        if flags.write_baseline is not None:
            return self._write_baseline()
        if flags.diff:
            return self._diff()
        if flags.fix:
            return self._fix()
        if flags.verify:
            return self._verify()
        if flags.changed_since is not None:
            return self._changed_since()
        return self._report(self.linter.check(self.files, self.progress), sys.stdout)

    def _changed_since(self) -> int:
        from gpulint.engine.changes import introduced
        from gpulint.engine.git import History

        history = History([*self.flags.paths, "."][0], self.flags.changed_since)
        earlier = history.earlier_contents(self.files)
        findings = self.linter.faults(self.files, self.progress)
        new, self.older = introduced(findings, self.linter, earlier, self.progress)
        self.linter.minor = 0  # minor findings are not compared
        return self._report(merged(new), sys.stdout)

    def _write_baseline(self) -> int:
        from gpulint.engine.baseline import Baseline

        baseline = Baseline.to_rewrite(self.flags.write_baseline)
        findings = self.linter.faults(self.files, self.progress)
        findings += self.linter.accepted_at_callers(self.files, baseline)
        count = baseline.rewrite(findings, self.files, self.linter.source)
        self._remark(f"Wrote {counted(count, 'finding')} to {self.flags.write_baseline}.")
        if count and not self.flags.baseline:
            self._hint(
                f"To hide them, pass `--baseline {self.flags.write_baseline}` or set the `baseline` key."
            )
        return 0

    def _plan(self) -> Plan:
        from gpulint.engine.fixer import plan_fixes

        plan = plan_fixes(self.linter, self.files, unsafe=self.flags.unsafe_fixes, progress=self.progress)
        for path, reason in plan.refusals.items():
            terminal.say(f"Left out fixes in {shown_path(path)}: {reason}.")
        return plan

    def _diff(self) -> int:
        from gpulint.report import diff

        plan = self._plan()
        patch = b"".join(diff.render(path, *change[:2]) for path, change in sorted(plan.changes.items()))
        if terminal.is_terminal(sys.stdout) and not self.flags.output_file:
            lines = patch.decode(errors="backslashreplace").expandtabs().split("\n")
            self._output("\n".join(printable(line.removesuffix("\r")) for line in lines), sys.stdout)
        else:
            self._output(patch, sys.stdout)
        self._remark(f"Would fix {_fixes(plan.changes)}." if plan.changes else "Would fix nothing.")
        self._remark_on_fixes(plan.findings)
        return int(bool(plan.changes) and not self.flags.exit_zero)

    def _fix(self) -> int:
        from gpulint.engine.fixer import write_change

        plan = self._plan()
        if self.flags.stdin_filename is not None:  # standard output carries the fixed source
            self.linter = plan.linter
            terminal.write(
                plan.linter.overlays[os.path.abspath(self.flags.stdin_filename)] or b"", sys.stdout
            )
            return self._report(plan.findings, sys.stderr)
        written = {}
        for path, change in plan.changes.items():
            try:
                write_change(path, change)
                written[path] = change
            except SourceError as error:
                terminal.say(f"Did not fix {shown_path(path)}: {error}.")
        if written or plan.findings:
            self._remark(f"Fixed {_fixes(written)}." if written else "Fixed nothing.")
        if written == plan.changes:
            self.linter = plan.linter
            return self._report(plan.findings, sys.stdout)
        self.linter = plan.linter.seeing({})
        return self._report(self.linter.check(self.files), sys.stdout)

    def _verify(self) -> int:
        from gpulint.verify import VerifyError, VerifyOptions, verify

        flags = self.flags
        failures: list[str] = []
        try:
            options = VerifyOptions(
                command=flags.run,
                timeout=flags.verify_timeout,
                device=flags.verify_device or "auto",
                gpus=flags.verify_gpus,
                keep=flags.verify_keep,
                rerun=flags.verify_rerun,
                sanitize=flags.sanitize,
                say=terminal.say_lines,
                remark=(lambda message: None) if flags.quiet else terminal.say_lines,
                failed=failures.append,
                progress=(lambda message: None) if flags.quiet else terminal.status,
            )
            findings = self.linter.check(self.files, self.progress)
            verified = verify(findings, self.files, options)
        except VerifyError as error:
            terminal.say_lines(f"gpulint: {error}")
            return 2
        status = self._report(self.linter.admit(verified, known=findings), sys.stdout)
        if failures:
            self._remark(f"Failed: the command {failures[0]}.")
        return 1 if failures else status

    def _report(self, findings: list[Finding], stream: TextIO) -> int:
        flags = self.flags
        if flags.statistics:
            from gpulint.report import statistics

            self._output(statistics.render(findings, as_json=flags.output_format == "json"), stream)
        else:
            colour = not flags.output_file and terminal.wants_colour(stream)
            context = Context(self.linter.source, self.linter.fails, colour)
            self._output(report.render(flags.output_format, findings, context), stream)
        if flags.show_unfollowed:
            from gpulint.report import unfollowed

            terminal.write(unfollowed.render(self.linter.blind_spots), sys.stderr)
        self._remark(self._summary(findings))
        self._remark_on_fixes(findings)
        if findings:
            self._hint(f"`gpulint explain {findings[0].code}` shows a rule's reasons and an example.")
        return int(not flags.exit_zero and any(map(self.linter.fails, findings)))

    def _summary(self, findings: list[Finding]) -> str:
        if not self.files:
            return (
                "No files to check: found no Python, notebook, CUDA or C++ that is not excluded or ignored."
            )
        linter, counts = self.linter, Counter(finding.severity for finding in findings)
        found = ", ".join(counted(counts[one], one.value) for one in Severity if counts[one])
        verdicts = Counter(finding.verification.verdict for finding in findings if finding.verification)
        asides = [f"{count} {verdict}" for verdict, count in sorted(verdicts.items())]
        asides += [f"{linter.baselined} in the baseline"] if linter.baselined else []
        asides += [f"{self.older} from before the change"] if self.older else []
        asides += [f"{linter.minor} more with --strict"] if linter.minor else []
        aside = f" ({', '.join(asides)})" if asides else ""
        summary = f"Checked {counted(len(self.files), 'file')}: {found or 'no findings'}{aside}."
        if places := len({spot[:4] for spot in linter.blind_spots}):
            advice = "" if self.flags.show_unfollowed else "; see --show-unfollowed"
            summary += f" Could not follow the code at {counted(places, 'place')}{advice}."
        return summary

    def _output(self, content: str | bytes, stream: TextIO) -> None:
        if not self.flags.output_file:
            terminal.write(content, stream)
            return
        try:
            save(self.flags.output_file, content.encode() if isinstance(content, str) else content)
        except OSError as error:
            raise UsageError(f"cannot write {self.flags.output_file}: {error.strerror}.") from error

    def _remark_on_fixes(self, findings: list[Finding]) -> None:
        flags = self.flags
        safe = Counter(finding.fix.safe for finding in findings if finding.fix)
        if safe[True] and not (flags.fix or flags.diff):
            self._remark(f"{safe[True]} can be fixed with --fix.")
        if safe[False] and not ((flags.fix or flags.diff) and flags.unsafe_fixes):
            self._remark(f"{safe[False]} can be fixed with --fix --unsafe-fixes, which may change results.")

    def _hint(self, message: str) -> None:
        """A next step, for a person at a terminal."""
        if terminal.is_terminal(sys.stderr):
            self._remark(message)

    def _remark(self, message: str) -> None:
        if not self.flags.quiet:
            terminal.say(message)


def _standard_input() -> bytes:
    content = sys.stdin.buffer.read(MAX_SOURCE_BYTES + 1) if sys.stdin else b""
    if len(content) > MAX_SOURCE_BYTES:
        raise UsageError(f"standard input is larger than the limit of {MAX_SOURCE_BYTES // 1_000_000} MB.")
    return content


def _fixes(changes: dict[str, Change]) -> str:
    fixes = sum(len(change.fixes) for change in changes.values())
    return f"{counted(fixes, 'finding')} in {counted(len(changes), 'file')}"
