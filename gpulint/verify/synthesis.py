"""Plain `--verify`: finds a script that calls each flagged function, and runs it."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpulint.findings import Finding
from gpulint.runtime.settings import Settings
from gpulint.verify import confinement, judge, process, runs, targets
from gpulint.verify.options import EMULATING, FUNCTION_SECONDS, NO_TORCH, VerifyError, VerifyOptions
from gpulint.verify.places import Sources
from gpulint.verify.process import Limits, most_memory
from gpulint.verify.runs import Launch, Run
from gpulint.verify.scratch import Scratch, scratch_with

_SEARCH = "from _gpulint_runtime.synthesis.search import main; main()"
_HAS_TORCH = "import importlib.util, sys; importlib.util.find_spec('torch') and print(sys.executable)"
_NOT_RUN = "nothing was run, because this system cannot keep made-up calls from changing your files"
_USE_RUN = 'To watch a command of your own, add --run "CMD"'
_HEADING = """\
# Written by gpulint for {}.
# Give it the argument `cpu` for the control. Run by hand, it is not confined, and may change your files."""
_SCRIPT, _REPORT = "gpulint_script.py", "report.json"
_MOST_WORKERS = 4
_MEMORY = 6 << 30
_START_SECONDS = 120.0
_SEARCH_SHARE = {"emulated": 0.8, "cuda": 0.6}  # of the time limit; the script gets the rest


class _Stopped(Exception):
    """Another thread was interrupted, or failed."""


def _interpreter() -> str:
    """gpulint may be installed apart from the user's packages, as pipx and pre-commit do."""
    if importlib.util.find_spec("torch"):
        return sys.executable
    for path in filter(None, map(shutil.which, ("python", "python3"))):
        with scratch_with() as scratch:  # Even starting Python runs the user's `sitecustomize`.
            words = confinement.confined([os.path.abspath(path), "-c", _HAS_TORCH], scratch.folder)
            environment = {**os.environ, **scratch.variables()}
            outcome = process.run(words, scratch.folder, environment, Limits(_START_SECONDS))
        if os.path.isfile(found := outcome.stdout.rstrip("\n").rpartition("\n")[2]):
            return found
    raise VerifyError(NO_TORCH)


class Synthesis:
    def __init__(self, sources: Sources, options: VerifyOptions) -> None:
        self._sources, self._options = sources, options
        self._python = sys.executable
        self._seconds = options.timeout or FUNCTION_SECONDS
        self._workers = min(os.cpu_count() or 1, _MOST_WORKERS)
        self._memory = min(_MEMORY, most_memory() // self._workers)
        self._backend = "emulated"
        self._stop = threading.Event()
        self._done = 0
        self._unimportable: dict[str, str] = {}  # why, by file; each try would start torch again
        if options.keep is not None:
            try:
                os.makedirs(options.keep, exist_ok=True)
            except OSError as error:
                raise VerifyError(f"cannot make the folder {options.keep}: {error.strerror}") from error

    def verify(self, findings: Sequence[Finding]) -> list[Finding]:
        by_file: dict[str, list[Finding]] = {}
        for finding in filter(judge.can_verify, findings):
            by_file.setdefault(finding.place.filename, []).append(finding)
        if not by_file:
            return list(findings)
        if reason := confinement.why_unavailable():
            self._options.say(f"{_NOT_RUN}: {reason}. {_USE_RUN}")
            return [
                self._inconclusive(each, _NOT_RUN) if judge.can_verify(each) else each for each in findings
            ]
        self._python = _interpreter()
        self._find_backend()
        total = sum(map(len, by_file.values()))
        with ThreadPoolExecutor(self._workers) as pool:
            try:
                tasks = [pool.submit(self._verify_file, group) for group in by_file.values()]
                while wait(tasks, timeout=0.25).not_done:
                    self._options.progress(f"verifying: {self._done} of {total} findings done")
                judged = [finding for task in tasks for finding in task.result()]
            finally:
                self._stop.set()
                pool.shutdown(cancel_futures=True)
        return [*judged, *(finding for finding in findings if not judge.can_verify(finding))]

    def _watch(
        self, arguments: list[str], scratch: Scratch, settings: Settings, seconds: float, folder: str = ""
    ) -> Run:
        def waiting(_seconds: float) -> None:
            if self._stop.is_set():
                raise _Stopped

        # The driver and a real GPU's libraries map far more than they use.
        memory = most_memory() if self._backend == "cuda" and settings.device != "emulated" else self._memory
        limits = Limits(seconds, memory, processes=64, output=1 << 26)
        variables = {
            **scratch.variables(),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONHASHSEED": "0",
            "HF_HUB_OFFLINE": "1",  # It would spend the time limit on retries.
        }
        words = [self._python, *arguments]
        launch = Launch(words, folder or scratch.folder, settings, limits, variables, scratch)
        return runs.watch(launch, self._sources, waiting)

    def _find_backend(self) -> None:
        self._options.progress("starting torch")
        with scratch_with() as scratch:
            run = self._watch(
                ["-c", "import torch"],
                scratch,
                Settings("", self._options.device, gpus=self._options.gpus or 0),
                _START_SECONDS,
            )
        if run.backend is None:
            last = run.outcome.output.strip().rpartition("\n")[2]
            raise VerifyError(f"{self._python} cannot import torch: {last or run.outcome.problem}")
        self._backend = run.backend
        if run.backend == "emulated" and self._options.device == "auto":
            self._options.progress("")
            self._options.say(EMULATING)

    def _verify_file(self, findings: list[Finding]) -> list[Finding]:
        judged = []
        complete: list[Run] = []  # One run often shows its neighbours' faults too.
        for finding in findings:
            seen = next(filter(None, (judge.evidence_for(finding, run) for run in complete)), None)
            if seen:
                judged.append(judge.shown(finding, seen, judge.REPRODUCED, self._backend))
            else:
                judged.append(self._verify_one(finding, complete))
            self._done += 1
        return judged

    def _inconclusive(self, finding: Finding, reason: str) -> Finding:
        return judge.with_verdict(finding, judge.INCONCLUSIVE, self._backend, reason)

    def _verify_one(self, finding: Finding, complete: list[Run]) -> Finding:
        if judge.needs_kernels(finding):
            advice = (
                "only your own command can run it: use --run" if self._backend == "cuda" else judge.NO_KERNELS
            )
            return self._inconclusive(finding, advice)
        if not finding.place.filename.endswith(".py"):
            return self._inconclusive(finding, "only functions in .py files can be called: use --run")
        entries = targets.targets(finding, self._sources)
        if entries and (reason := self._unimportable.get(finding.place.filename)):
            return self._inconclusive(finding, reason)
        files = {*_flagged(finding), *(target.path for target in entries)}
        roots = [targets.top_of(finding.place.filename), os.getcwd()]
        with scratch_with(roots, files) as scratch:
            began = time.monotonic()
            job, report = Path(scratch.folder, "job.json"), Path(scratch.folder, _REPORT)
            job.write_text(json.dumps(self._job(finding, entries, scratch)), encoding="utf-8")
            settings = self._settings(finding, scratch, "emulated")
            run = self._watch(["-c", _SEARCH, str(job)], scratch, settings, self._seconds)
            if reason := run.first("unimportable", "problem"):
                self._unimportable[finding.place.filename] = reason
                return self._inconclusive(finding, reason)
            cut_short = (
                run.first("search", "problem")
                if "search" in run.others
                else f"the code {run.outcome.problem}"
            )
            if not report.exists():
                return self._inconclusive(finding, cut_short or "no function could be called")
            found = json.loads(report.read_text(encoding="utf-8"))
            found["problem"] = found["problem"].replace(scratch.prefix, "")
            self._keep(finding, found["script"].replace(scratch.prefix, ""))
            if not (found["reached"] and Path(scratch.folder, _SCRIPT).exists() and "search" in run.others):
                return self._inconclusive(finding, _why_unreached(found, cut_short))
        if self._backend == "cuda":  # On the emulator, the search's own process has run the script.
            left = max(self._seconds - (time.monotonic() - began), 0.1)
            with scratch_with(roots, files) as fresh:
                script = Path(fresh.folder, _SCRIPT)
                script.write_text(found["script"].replace(scratch.prefix, fresh.prefix), encoding="utf-8")
                settings = self._settings(finding, fresh, "cuda")
                run = self._watch([str(script)], fresh, settings, left, fresh.copy_of(os.getcwd()))
        if (
            not found["problem"]
            and not found["stand_in"]
            and (self._backend == "cuda" or not run.outcome.problem)
        ):
            complete.append(run)
        return self._judge(finding, run, found, run in complete)

    def _judge(self, finding: Finding, run: Run, found: dict[str, Any], complete: bool) -> Finding:
        seen = judge.evidence_for(finding, run)
        if seen and complete:
            if "subject = stand_in(" in found["script"]:
                seen = replace(
                    seen, evidence=f"{seen.evidence} (the instance was made without its constructor)"
                )
            return judge.shown(finding, seen, judge.REPRODUCED, self._backend)
        if seen:
            if found["problem"] or not found["stand_in"]:
                doubt = (
                    f"the CPU did not get to the function's end ({found['problem'] or run.outcome.problem})"
                )
            else:
                doubt = "the class could not be built, so its tensors were guessed"
            seen = replace(seen, evidence=f"{seen.evidence}; but {doubt}")
            return judge.shown(finding, seen, judge.ILLUSTRATED, self._backend)
        if found["problem"] and "unsupported" not in run.others:
            return self._inconclusive(
                finding, f"no inputs were found that run on the CPU: {found['problem']}"
            )
        return self._inconclusive(finding, judge.why_unshown(finding, run, "the script"))

    def _settings(self, finding: Finding, scratch: Scratch, device: str) -> Settings:
        def with_copies(paths: Sequence[str]) -> tuple[str, ...]:
            """A file that the copy only links to runs under its own name."""
            return (*paths, *(scratch.prefix + path for path in paths))

        root = scratch.copy_of(targets.module_of(finding.place.filename)[0])
        files, flagged = with_copies(self._sources.real_paths), with_copies(_flagged(finding))
        settings = Settings("", device, files, root, flagged, synthesised=True, codes=(finding.code,))
        return settings._replace(gpus=self._options.gpus or 0)

    def _job(self, finding: Finding, found: list[targets.Target], scratch: Scratch) -> dict[str, Any]:
        place = finding.place
        folder, module = targets.module_of(place.filename)
        folders = [folder, *(targets.module_of(target.path)[0] for target in found), os.getcwd()]
        title = f"{finding.code} at {ascii(os.path.basename(place.filename))[1:-1]}, line {place.start.row}"
        return {
            "file": scratch.copy_of(place.filename),
            "places": [
                (scratch.copy_of(each.filename), each.start.row, each.end.row + 1)
                for each in (place, *finding.related)
            ],
            "codes": judge.codes_that_show(finding.code),
            "module": module,
            "folder": scratch.copy_of(os.getcwd()),
            "paths": list(dict.fromkeys(map(scratch.copy_of, folders))),
            "targets": [target.describe() for target in found],
            "heirs": targets.heirs(found, self._sources),
            "examples": targets.examples(found, self._sources),
            "heading": _HEADING.format(title),
            "report": os.path.join(scratch.folder, _REPORT),
            "script": os.path.join(scratch.folder, _SCRIPT),
            "then_run": self._backend == "emulated",
            "memory": self._memory,
            "until": time.time() + self._seconds * _SEARCH_SHARE[self._backend],
        }

    def _keep(self, finding: Finding, script: str) -> None:
        if self._options.keep is not None:
            start, module = finding.place.start, targets.module_of(finding.place.filename)[1]
            name = f"{module.replace('.', '_')}_{start.row}_{start.column}_{finding.code}.py"
            try:
                Path(self._options.keep, name).write_text(script, encoding="utf-8")
            except OSError as error:
                raise VerifyError(f"cannot write to {self._options.keep}: {error.strerror}") from error


def _flagged(finding: Finding) -> list[str]:
    return sorted({os.path.realpath(place.filename) for place in (finding.place, *finding.related)})


def _why_unreached(found: dict[str, Any], cut_short: str) -> str:
    what = "no inputs were found that reach this line" if found["built"] else "the class could not be built"
    return (
        what + (f": {found['problem']}" if found["problem"] else "") + (f"; {cut_short}" if cut_short else "")
    )
