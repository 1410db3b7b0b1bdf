"""`--run`: watches the user's own command."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpulint.findings import Finding
from gpulint.runtime import journal
from gpulint.runtime.settings import Settings
from gpulint.verify import judge, runs
from gpulint.verify.options import (
    COMMAND_SECONDS,
    EMULATING,
    NO_TORCH,
    VerifyError,
    VerifyOptions,
    split_command,
)
from gpulint.verify.places import Sources
from gpulint.verify.process import Limits
from gpulint.verify.runs import Launch, Run

_CAN_FAIL = (journal.ALONE, journal.IF_FAILED, journal.IF_ASSERTED)
_LINES_ON_FAILURE, _LINES_ON_SUCCESS = 40, 3
_NOT_INJECTED = "the probes need Python 3.10 or later, started without `-I`, `-E` or `-S`"


class Command:
    def __init__(self, findings: Sequence[Finding], sources: Sources, options: VerifyOptions) -> None:
        assert options.command is not None
        self.sources, self.options = sources, options
        words, variables = split_command(options.command)
        variables.setdefault("PYTHONUNBUFFERED", "1")  # A process that is killed loses what it had buffered.
        flagged = {
            os.path.realpath(place.filename) for each in findings for place in (each.place, *each.related)
        }
        folder = os.path.realpath(os.getcwd())
        settings = Settings("", options.device, sources.real_paths, folder, tuple(sorted(flagged)))
        settings = settings._replace(gpus=options.gpus or 0, codes=tuple({each.code for each in findings}))
        self._launch = Launch(words, folder, settings, Limits(options.timeout or COMMAND_SECONDS), variables)

    def run(
        self,
        status: str,
        variant: str = "",
        variables: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
    ) -> Run:
        launch = replace(
            self._launch,
            words=[*prefix, *self._launch.words],
            settings=self._launch.settings._replace(variant=variant),
            variables={**self._launch.variables, **(variables or {})},
        )
        return runs.watch(
            launch, self.sources, lambda seconds: self.options.progress(f"{status} ({seconds:.0f} s)")
        )

    def first_run(self) -> Run:
        run = self.run("running the command")
        self.options.progress("")
        if run.backend is None and "No module named 'torch'" in run.outcome.output:
            raise VerifyError(f"{NO_TORCH}, in the interpreter that the command uses")
        if run.backend == "emulated" and self.options.device == "auto":
            self.options.say(EMULATING)
        if run.backend is None:
            ignored = "" if "interpreter" in run.others else f" ({_NOT_INJECTED})"
            self.options.say(f"nothing was watched: no process of the command imported torch{ignored}")
        return run

    def tell_outcome(self, run: Run, findings: Sequence[Finding]) -> None:
        if not run.outcome.problem:
            self.options.remark(f"the command succeeded{_last_lines(run, _LINES_ON_SUCCESS)}")
            return
        raised = [each for each in run.observations if each.weight in _CAN_FAIL]
        confirmed = [
            each for each in findings if each.verification and each.verification.verdict == judge.CONFIRMED
        ]
        fatal = any(each.facts.get("raised") or each.code in ("GPU301", "GPU302") for each in raised)
        if unsupported := run.first("unsupported", "reason"):
            cause = f": {unsupported}"
        elif run.outcome.status is None:
            cause = ", so what comes later was not checked"
        elif confirmed and fatal:
            cause = " after a fault that is reported here"
        else:
            cause = ", and not through a fault that gpulint saw"
        self.options.say(f"the command {run.outcome.problem}{cause}{_last_lines(run, _LINES_ON_FAILURE)}")
        self.options.failed(run.outcome.problem)


def _last_lines(run: Run, count: int) -> str:
    lines = _without_runtime_frames(run.outcome.output.rstrip().splitlines())[-count:]
    return ". Its output ends:" + "".join(f"\n  | {line[:500]}" for line in lines) if lines else ""


def _without_runtime_frames(lines: list[str]) -> list[str]:
    """A traceback is the user's, and the probes' frames in it are noise."""
    kept, skipping = [], False
    for line in lines:
        if not line.startswith("    "):
            skipping = line.startswith("  File ") and os.path.join("gpulint", "runtime") in line
        if not skipping:
            kept.append(line)
    return kept
