"""Ties what a run showed to the findings, and makes findings of the faults that are left over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpulint.findings import Finding, Place, Severity, Verification
from gpulint.runtime import journal
from gpulint.verify import exemptions
from gpulint.verify.places import Sources, contains, overlaps
from gpulint.verify.runs import Observation, Run, Visit
from gpulint.verify.wording import FAULTS

CONFIRMED = "confirmed"
REPRODUCED = "reproduced"
ILLUSTRATED = "illustrated"
INCONCLUSIVE = "inconclusive"
NO_KERNELS = "the emulator cannot run compiled kernels, nor see inside a Triton kernel"

# Beside its own, the codes whose claim an observed fault bears out.
_ALSO_SHOWS = {
    "GPU101": ("GPU102", "GPU104", "GPU105", "GPU108"),
    "GPU102": ("GPU104", "GPU108"),
    "GPU103": ("GPU104", "GPU108"),
    "GPU104": ("GPU101", "GPU102"),
    "GPU105": ("GPU101", "GPU106"),
    "GPU202": ("GPU201",),
    "GPU301": ("GPU302", "GPU305"),
    "GPU401": ("GPU404",),
}
# Pairs of an observed code and a reported one that tell the user the same thing.
_SAME_ADVICE = {("GPU101", "GPU102"), ("GPU104", "GPU101"), ("GPU301", "GPU302")}
# What shows, at a finding's own line or at any of its places, that this run escaped the fault.
_HARMLESS_AT_HOME = {
    **dict.fromkeys(("GPU101", "GPU102"), ("placed", "scalar")),
    "GPU103": ("placed",),
}
_HARMLESS_ANYWHERE = {"GPU207": "offsets", "GPU301": "tolerated", "GPU401": "steady"}
_NEEDS_KERNELS = ("GPU201", "GPU209", "GPU303", "GPU5")
_WEIGHTS = (
    journal.SUPPORT_IF_ASSERTED,
    journal.SUPPORT,
    journal.IF_ASSERTED,
    journal.IF_FAILED,
    journal.ALONE,
)
_MOST_CALLERS = 4


def can_verify(finding: Finding) -> bool:
    return not finding.code.startswith("GPU0")


def needs_kernels(finding: Finding) -> bool:
    is_triton = finding.code in ("GPU506", "GPU507") and finding.place.filename.endswith(".py")
    return finding.code.startswith(_NEEDS_KERNELS) and not is_triton


def codes_that_show(code: str) -> list[str]:
    return [code, *(observed for observed, shown in _ALSO_SHOWS.items() if code in shown)]


def shows(observation: Observation, finding: Finding) -> bool:
    if observation.code not in codes_that_show(finding.code):
        return False
    if finding.code.startswith("GPU6"):  # Any of the ranks, or of the GPUs, may come first.
        places = finding.place, *finding.related
        if any(overlaps(place, mark) for place in places for mark in observation.marks):
            return True
    # An argument of a call that is on the stack is another expression, so overlap is not enough there.
    return (
        any(overlaps(finding.place, mark) for mark in observation.marks)
        or any(
            contains(finding.place, call) or _same_start(finding.place, call) for call in observation.callers
        )
        or any(overlaps(place, observation.marks[0]) for place in finding.related)
    )


def _same_start(first: Place, second: Place) -> bool:
    return (first.filename, first.start) == (second.filename, second.start)


def is_conclusive(observation: Observation, run: Run) -> bool:
    if observation.weight == journal.IF_ASSERTED:
        return run.failed_a_check_after(observation)
    if (
        observation.weight == journal.IF_FAILED
    ):  # A run that succeeded has handled the error, or tests for it.
        return bool(run.outcome.problem)
    return observation.weight == journal.ALONE


def _supports(observation: Observation, finding: Finding, run: Run) -> bool:
    if not shows(observation, finding):
        return False
    if is_conclusive(observation, run):
        return True
    if observation.weight == journal.SUPPORT_IF_ASSERTED:
        return run.failed_a_check_after(observation)
    if observation.weight == journal.IF_FAILED:
        return True
    return finding.severity is not Severity.NOTE and _why_harmless(finding, run) is None


def _strength(observation: Observation) -> tuple[int, int]:
    return _WEIGHTS.index(observation.weight), len(observation.marks)


def evidence_for(finding: Finding, run: Run) -> Observation | None:
    found = [each for each in reversed(run.observations) if _supports(each, finding, run)]
    return max(found, key=lambda each: (each.code == finding.code, _strength(each)), default=None)


def with_verdict(finding: Finding, verdict: str, backend: str, evidence: str) -> Finding:
    promoted = finding.severity is Severity.NOTE and verdict == CONFIRMED
    severity = Severity.WARNING if promoted else finding.severity
    return replace(finding, severity=severity, verification=Verification(verdict, backend, evidence))


def shown(finding: Finding, observation: Observation, verdict: str, backend: str) -> Finding:
    """The finding with its verdict, and with the places that only the run knew."""
    known = finding.place, *finding.related
    extra = tuple(mark for mark in observation.marks if not any(overlaps(mark, place) for place in known))
    return with_verdict(
        replace(finding, related=finding.related + extra), verdict, backend, observation.evidence
    )


def visits(finding: Finding, run: Run, *, anywhere: bool) -> list[Visit]:
    places = (finding.place, *finding.related) if anywhere else (finding.place,)
    return [visit for visit in run.visits if any(overlaps(place, visit.place) for place in places)]


def _why_harmless(finding: Finding, run: Run) -> str | None:
    """Why a complete run escaped the fault. That rests on its shapes, values or timing: it is no disproof."""
    if run.outcome.problem or "unsupported" in run.others:
        return None
    if finding.code in _HARMLESS_AT_HOME:
        exact = [
            each
            for each in run.visits
            if each.place.end == finding.place.end and overlaps(each.place, finding.place)
        ]
        wanted = _HARMLESS_AT_HOME[finding.code]
        return next((each.detail for each in exact if each.what in wanted), None)
    if finding.code == "GPU104":
        here = {each.what: each.detail for each in visits(finding, run, anywhere=False)}
        return None if "stranded" in here else here.get("moved")
    what = (
        "settled"
        if finding.code == "GPU205" and run.backend == "cuda"
        else _HARMLESS_ANYWHERE.get(finding.code)
    )
    return next((each.detail for each in visits(finding, run, anywhere=True) if each.what == what), None)


def why_unshown(finding: Finding, run: Run, subject: str) -> str:
    """`subject` names what ran, such as "the command"."""
    if finding.code == "GPU506":
        return f"the offset was computed from the sizes in the source; {subject} was not seen to reach it"
    if needs_kernels(finding) and run.backend != "cuda":
        return NO_KERNELS
    if unsupported := run.first("unsupported", "reason"):
        return str(unsupported)
    here = visits(finding, run, anywhere=True)
    if run.outcome.problem:
        return f"{subject} {run.outcome.problem} without showing the fault"
    if needs_kernels(finding):
        return "the probes cannot see inside a kernel; --verify-rerun and --sanitize compare whole runs"
    if harmless := _why_harmless(finding, run):
        return f"{harmless}; another run may differ"
    if fragile := next((each.detail for each in here if each.what == "fragile"), None):
        return fragile
    if measured := next((each.detail for each in here if each.what == "tf32"), None):
        return f"{measured}; nothing that needs float32 was seen to fail"
    if any(each.what == "settled" for each in here):
        return "no work was queued when the clock stopped, but times mean nothing on the emulator"
    at_home = visits(finding, run, anywhere=finding.code == "GPU104")  # An assignment is no operation.
    if finding.code == "GPU105" and {each.what for each in at_home} == {"unchanged"}:
        return at_home[0].detail
    if at_home:
        return "the line ran without showing the fault"
    return f"{subject} ran no torch operation at this line"


def judge_command(findings: Sequence[Finding], run: Run, sources: Sources) -> list[Finding]:
    backend = run.backend or "emulated"
    alone = [
        each
        for each in run.observations
        if is_conclusive(each, run) and not exemptions.is_exempt(each, sources)
    ]
    judged = [
        _judge(finding, run, backend) if can_verify(finding) else finding
        for finding in findings
        if not _gives_way(finding, alone, sources)
    ]
    found: dict[tuple[str, Place], Finding] = {}
    for observation in sorted(alone, key=_strength):
        covered = any(_covers(finding, observation) for finding in findings)
        if not covered and (new := as_finding(observation, backend, sources)):
            found[new.code, replace(new.place, label="")] = new
    return [*judged, *found.values()]


def _gives_way(finding: Finding, alone: list[Observation], sources: Sources) -> bool:
    """A note that warned of a fault is replaced by that fault's own finding."""
    return finding.severity is Severity.NOTE and any(
        shows(each, finding) and any(map(sources.is_checked, (*each.marks, *each.callers))) for each in alone
    )


def _covers(finding: Finding, observation: Observation) -> bool:
    same = finding.code == observation.code or (observation.code, finding.code) in _SAME_ADVICE
    return same and shows(observation, finding)


def _judge(finding: Finding, run: Run, backend: str) -> Finding:
    if observation := evidence_for(finding, run):
        return shown(finding, observation, CONFIRMED, backend)
    if run.backend is None:
        return with_verdict(finding, INCONCLUSIVE, backend, "no process of the command imported torch")
    return with_verdict(finding, INCONCLUSIVE, backend, why_unshown(finding, run, "the command"))


def as_finding(observation: Observation, backend: str, sources: Sources) -> Finding | None:
    """None when no part of the fault is in a checked file."""
    place = next(filter(sources.is_checked, (*observation.marks, *observation.callers)), None)
    if place is None:
        return None
    related = [place]
    for other in (*observation.marks, *observation.callers[:_MOST_CALLERS]):
        if not any((other.filename, other.start.row) == (each.filename, each.start.row) for each in related):
            related.append(other)
    severity, message, advice = FAULTS[observation.code]
    return Finding(
        observation.code,
        Severity.ERROR if observation.facts.get("raised") else severity,
        message,
        place,
        tuple(related[1:]),
        advice,
        verification=Verification(CONFIRMED, backend, observation.evidence),
    )
