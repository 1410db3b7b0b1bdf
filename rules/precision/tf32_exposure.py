from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.precision.events import Exposed, Need
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule

from .._labels import distinct, outermost, setting_labels
from . import _wording

# What goes wrong, the label of the place that needs float32, and the other way out.
_NEEDS = {
    Need.COMPARISON: (
        "so this comparison ({}) can fail on Ampere and later GPUs",
        "needs more than TF32's three digits",
        "or allow for errors of about 1e-3 of the values' size",
    ),
    Need.LARGE_VALUES: (
        "which silently rounds its values of up to {} to three digits",
        "",
        "or do this step in float64",
    ),
    Need.ANGLES: (
        "which silently rounds the positions and rates, so late positions get wrong angles",
        "the product is used as an angle",
        "or write the outer product with `*` or `torch.outer`, which never use TF32",
    ),
    Need.INTEGERS: (
        "which holds whole numbers only up to 2048, so larger ones come out silently wrong",
        "the result is taken for a whole number",
        "or use indexing or float64 for this step",
    ),
    Need.COORDINATES: (
        "which silently rounds coordinates to three digits, a large part of a pixel or more",
        "sampled at these coordinates",
        "or compute the coordinates in float64",
    ),
    Need.OFFSETS: (
        "which silently rounds two large offsets before they cancel, so the motion between them is wrong",
        "the leading digits cancel here",
        "or subtract a nearby origin first",
    ),
    Need.CANCELLATION: (
        "and the subtraction of nearly equal squares turns its error into silently wrong results",
        "the leading digits cancel here",
        "or subtract first and square afterwards",
    ),
    Need.SOLVER: (
        "and a solver magnifies that error: it can fail or be silently wrong",
        "solved or factorised here",
        "or build the matrix in float64",
    ),
}


@rule("GPU301", "tf32-exposure", Severity.WARNING)
def tf32_exposure(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(Exposed):
        work, (harm, need_text, other_way) = event.work, _NEEDS[event.need]
        runs = Label(work.span, "runs in TF32")
        needs = Label(event.span, need_text or runs.text)
        is_comparison = event.need is Need.COMPARISON
        at = needs if is_comparison else runs
        related = [
            runs,
            needs,
            *outermost(work.via, "leads to the work in TF32"),
            *setting_labels(work.setting, "turns TF32 on"),
            *setting_labels(work.partly_off, f"does not reach {_wording.KINDS[work.switch]}"),
            *setting_labels(work.setting.undoes, "this is overwritten"),
        ]
        if work.name == "cdist":
            other_way = 'or pass `compute_mode="donot_use_mm_for_euclid_dist"`'
        yield Diagnostic(
            f"{_wording.named(work)} may run in TF32 ({_wording.blamed(work.setting)}), "
            + harm.format(event.detail or "exact"),
            at,
            distinct(at, related),
            f"use `{_wording.turning_off(facts, work)}` for it, {other_way}",
            event.via if is_comparison else work.via,
            grade=event.grade,
        )
