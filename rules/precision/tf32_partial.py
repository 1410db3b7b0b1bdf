from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.precision.events import LeftOn, TurnedBackOn
from gpulint.analysis.domains.switches.events import BadValue, DisablesCudnn, Misspelt, NoEffect, RaisingRead
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, Rewrite, rule

from .._labels import distinct, outermost, setting_labels
from . import _wording

_NO_EFFECT = {
    "compared": ("`{}` is compared here, not set, so the switch stays as it was", "write `=`"),
    "replaced": ("this replaces the function `{}` and sets nothing", "call the function with this value"),
    "not entered": (
        "`{}` does nothing until it is entered",
        "use it in a `with` statement or as a decorator",
    ),
    "too new": ("`{}` is not a switch before PyTorch 2.9", "use the `allow_tf32` switches on this release"),
}


@rule("GPU302", "tf32-partial", Severity.WARNING)
def tf32_partial(facts: Facts) -> Iterator[Diagnostic]:
    yield from _unmet_requests(facts)
    yield from _wrong_spellings(facts)
    for read in facts.of(RaisingRead):
        yield Diagnostic(
            f"reading `{read.spelling}` raises RuntimeError once `{read.cause.spelling}` has made "
            "the old and the new TF32 settings disagree",
            Label(read.span, "reads the old setting"),
            tuple(setting_labels(read.cause, "sets it apart from the rest")),
            "keep to one spelling of the switch; `hasattr` and `cudnn.flags` read the old one too",
            read.via,
            severity=Severity.ERROR,
        )
    for flags in facts.of(DisablesCudnn):
        start = flags.span._replace(start=flags.insertion, end=flags.insertion)
        yield Diagnostic(
            f"`cudnn.flags` without `enabled=True` turns cuDNN off, besides setting `{flags.flag}`: "
            "convolutions fall back to slower kernels",
            Label(flags.span, "`enabled` defaults to False"),
            help="pass `enabled=True`",
            via=flags.via,
            rewrite=Rewrite((Label(start, "enabled=True, "),), safe=False),
        )


def _unmet_requests(facts: Facts) -> Iterator[Diagnostic]:
    for left in facts.of(LeftOn):
        request, work = left.switch, left.work
        assert request.span
        is_general = work.setting.span is None and work.setting.missed_by is not None
        at = Label(request.span, f"does not reach {_wording.KINDS[work.switch]}")
        related = [
            Label(work.span, "still runs in TF32"),
            *outermost(request.via, "the switch is set through this"),
            *setting_labels(work.setting, "keeps TF32 on"),
        ]
        where = (
            " in spawned processes" if request.in_parent else " on PyTorch 2.9 to 2.12" if is_general else ""
        )
        yield Diagnostic(
            f"`{request.spelling}` leaves {_wording.KINDS[work.switch]} in TF32{where}, "
            "so they silently keep three digits",
            at,
            distinct(at, related),
            f"also set `{_wording.turning_off(facts, work)}`{' in the worker' * request.in_parent}",
            request.via,
        )
    for undone in facts.of(TurnedBackOn):
        request, work = undone.switch, undone.work
        assert request.span
        at = Label(request.span, "turns TF32 off")
        related = [
            *setting_labels(work.setting, "turns it on again"),
            Label(work.span, "runs in TF32"),
        ]
        yield Diagnostic(
            f"TF32 is turned off here, but {_wording.blamed(work.setting)} turns it on again",
            at,
            distinct(at, related),
            "pass `allow_tf32=False` to `cudnn.flags`"
            if work.setting.spelling.endswith("flags")
            else "turn TF32 off after that",
            request.via,
        )


def _wrong_spellings(facts: Facts) -> Iterator[Diagnostic]:
    for typo in facts.of(Misspelt):
        outcome = "raises AttributeError" if typo.raises else "is silently accepted and changes nothing"
        can_rewrite = facts.text(typo.span) == typo.written and ".set_" not in typo.meant
        yield Diagnostic(
            f"`{typo.written}` is not a switch: setting it {outcome}",
            Label(typo.span, "no such setting"),
            help=f"did you mean `{typo.meant}`?",
            via=typo.via,
            rewrite=Rewrite((Label(typo.span, typo.meant),), safe=False) if can_rewrite else None,
            severity=Severity.ERROR,
        )
    for bad in facts.of(BadValue):
        outcome = "warns and changes nothing" if bad.spelling.endswith("matmul_precision") else "raises"
        yield Diagnostic(
            f"`{bad.spelling}` does not take {bad.given}: it {outcome}",
            Label(bad.span, "not a value of this switch"),
            help=f"use one of {', '.join(bad.allowed)}",
            via=bad.via,
            severity=Severity.ERROR,
        )
    for idle in facts.of(NoEffect):
        message, remedy = _NO_EFFECT[idle.kind]
        yield Diagnostic(
            message.format(idle.spelling), Label(idle.span, "sets nothing"), (), remedy, idle.via
        )
