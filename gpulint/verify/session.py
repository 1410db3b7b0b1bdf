"""One use of `--verify`, from the findings to the findings with their verdicts."""

from __future__ import annotations

from collections.abc import Sequence

from gpulint.findings import Finding
from gpulint.verify import judge
from gpulint.verify.command import Command
from gpulint.verify.options import VerifyOptions
from gpulint.verify.places import Sources
from gpulint.verify.reruns import Reruns
from gpulint.verify.sanitize import sanitize
from gpulint.verify.synthesis import Synthesis


def verify(findings: Sequence[Finding], files: Sequence[str], options: VerifyOptions) -> list[Finding]:
    """The findings with their verdicts, and the faults in `files` that only a run showed.

    This executes the user's code. `files` holds the absolute path of every checked file.
    """
    options.check()
    sources = Sources(files)
    try:
        if options.command is None:
            judged = Synthesis(sources, options).verify(findings)
        else:
            judged = _verify_command(findings, sources, options)
    finally:
        options.progress("")
    return sorted(judged, key=lambda finding: (finding.place, finding.code))


def _verify_command(findings: Sequence[Finding], sources: Sources, options: VerifyOptions) -> list[Finding]:
    command = Command(findings, sources, options)
    run = command.first_run()
    judged = judge.judge_command(findings, run, sources)
    command.tell_outcome(run, judged)
    if options.rerun and run.backend:
        judged = Reruns(command, run).revise(judged)
    if options.sanitize:
        judged = sanitize(judged, command, run)
    return judged
