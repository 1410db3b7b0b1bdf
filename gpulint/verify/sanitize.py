"""`--sanitize`: finds the launch behind an asynchronous CUDA error."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from gpulint.findings import Finding, Place
from gpulint.runtime import journal
from gpulint.verify import judge
from gpulint.verify.command import Command
from gpulint.verify.places import Sources
from gpulint.verify.runs import PYTEST_FRAME, TRACEBACK_FRAME, Observation, Run

# CUDA's words for a kernel that failed or could not start. Running out of memory, or naming a GPU that is not
# there, has the same prefix and is no launch's fault.
_KERNEL_ERROR = re.compile(
    r"(?:CUDA error|Triton Error \[CUDA\]): (?:an illegal (?:memory access|instruction)|misaligned address"
    r"|device-side assert|unspecified launch failure|hardware stack error|invalid program counter"
    r"|operation not supported on global/shared|the launch timed out|invalid configuration argument"
    r"|too many (?:resources requested|blocks in cooperative)).*"
    r"|Triton Error \[CUDA\]: invalid argument"  # such as a grid that is too large
)
# These have other causes too, so only the sanitizer can pin them on a launch.
_POSSIBLE_ERROR = re.compile(
    r"CUDA error: (?:invalid argument|invalid device function|no kernel image)"
    r"|(?:CUBLAS|CUDNN)_STATUS_(?:EXECUTION_FAILED|INTERNAL_ERROR)"
)
_SOURCE_LINE = re.compile(r"(?: in | at |Frame: ?)((?:(?! in ).)+?\.(?:py|cuh?|cpp|cc|h|hpp)):(\d+)")
# Libraries provoke and handle other API errors as a matter of course.
_FAULT = re.compile(
    r"Invalid __\w+__ |Program hit (?!.*out of memory).* on CUDA API call to cu(da)?Launch"
    r"|Misaligned|Illegal instruction|Trace"
)
_SANITIZER_OPTIONS = {
    "--tool": "memcheck",
    "--target-processes": "all",
    "--error-exitcode": "1",
    "--strip-paths": "no",  # A bare `module.py` could be torch's or the user's.
    "--launch-timeout": "0",  # It would give up on a program that takes a minute to reach CUDA.
}
_PREFIX = "========="
_BLOCKING = {"CUDA_LAUNCH_BLOCKING": "1"}


def sanitize(findings: Sequence[Finding], command: Command, first: Run) -> list[Finding]:
    say = command.options.say
    if first.backend != "cuda":
        say("--sanitize is not available without a GPU: the emulator has no asynchronous errors")
        return list(findings)
    if not (_kernel_error(first) or (first.outcome.problem and _POSSIBLE_ERROR.search(first.outcome.output))):
        say("--sanitize has nothing to trace: the command raised no CUDA error that a kernel can cause")
        return list(findings)
    blocking = command.run("running the command with CUDA_LAUNCH_BLOCKING=1", variables=_BLOCKING)
    faults = [_under_sanitizer(command), _blocking_fault(blocking, command.sources)]
    found = [fault for fault in faults if fault]
    if not found:
        say("--sanitize could not trace the CUDA error to a line of the checked code")
        return list(findings)
    # A launch that nothing checks is not named even when launches block, so the sanitizer's word comes first.
    best = found[0]
    if len(found) == 2:
        marks = best.marks + tuple(mark for mark in found[1].marks if mark.filename != best.marks[0].filename)
        best = Observation(best.code, marks, found[1].callers, best.evidence, best.weight, {})
    if any(judge.shows(best, finding) for finding in findings):
        return [
            judge.shown(each, best, judge.CONFIRMED, "cuda") if judge.shows(best, each) else each
            for each in findings
        ]
    return [*findings, *filter(None, [judge.as_finding(best, "cuda", command.sources)])]


def _kernel_error(run: Run) -> str | None:
    match = _KERNEL_ERROR.search(run.outcome.output) if run.outcome.problem else None
    return match[0].strip() if match else None


def _fault(places: Sequence[Place], evidence: str) -> Observation | None:
    """`places` are innermost first."""
    return (
        Observation("GPU502", tuple(places[:1]), tuple(places[1:]), evidence, journal.ALONE, {})
        if places
        else None
    )


def _blocking_fault(run: Run, sources: Sources) -> Observation | None:
    error = _kernel_error(run)
    if error is None:
        return None
    output = run.outcome.output
    # An extension that is called directly is seen only by the traceback.
    before = output[: output.find(error)]
    frames = TRACEBACK_FRAME.findall(before.rpartition("Traceback (most recent call last)")[2])
    places = list(_checked_places(reversed(frames or PYTEST_FRAME.findall(output)), sources))
    stacks = (each["stack"] for each in run.others.get("cuda-error", ()) if error in each["message"])
    places = places or [sources.place(span, "launched here") for span in next(stacks, ())]
    return _fault(places, f"with CUDA_LAUNCH_BLOCKING=1, this line raised: {error}")


def _checked_places(frames: Iterator[tuple[str, str]], sources: Sources) -> Iterator[Place]:
    for name, row in frames:
        place = sources.place([os.path.realpath(name), int(row), None, int(row), None], "launched here")
        if sources.is_checked(place):
            yield place


def _find_sanitizer() -> str | None:
    homes = os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"
    folders = [os.environ.get("PATH", ""), *(os.path.join(home, "bin") for home in homes if home)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def _under_sanitizer(command: Command) -> Observation | None:
    program = _find_sanitizer()
    if program is None:
        command.options.say(
            "compute-sanitizer, part of the CUDA toolkit, is not on PATH, so that step is left out"
        )
        return None
    with tempfile.TemporaryDirectory(prefix="gpulint-") as folder:
        log = os.path.join(folder, "%p.log")
        prefix = [program, *chain.from_iterable(_SANITIZER_OPTIONS.items())]
        # The caching allocator would hide an overrun inside one of its large blocks.
        variables = {**_BLOCKING, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        command.run(
            "running the command under compute-sanitizer", "", variables, [*prefix, "--log-file", log]
        )
        logs = (path.read_text(errors="replace") for path in sorted(Path(folder).glob("*.log")))
        return next(filter(None, (read_report(text, command.sources) for text in logs)), None)


def read_report(text: str, sources: Sources) -> Observation | None:
    """The first fault in a log. Those after it are mostly its echoes."""
    for record in re.split(rf"^{_PREFIX} (?=\S)", text, flags=re.MULTILINE):
        headline, _, body = record.partition("\n")
        if not _FAULT.match(headline):
            continue
        device, _, host = body.partition("Saved host backtrace")
        launches = list(_checked_places(iter(_SOURCE_LINE.findall(host)), sources))
        inside = [
            Place(place.filename, place.start, place.end, "the kernel fails here")
            for place in _checked_places(iter(_SOURCE_LINE.findall(device)), sources)
        ]
        details = [line.removeprefix(_PREFIX).strip() for line in device.splitlines()[:3]]
        evidence = "compute-sanitizer: " + "; ".join(filter(None, [headline.rstrip("."), *details]))[:400]
        marks = (*launches[:1], *inside[:1])
        return (
            Observation("GPU502", marks, tuple(launches[1:]), evidence, journal.ALONE, {}) if marks else None
        )
    return None
