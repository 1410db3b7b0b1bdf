from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.facts import Facts
from gpulint.analysis.model.kernel_events import NarrowOffset
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, rule
from gpulint.source.text import Span

# From the strongest evidence to the weakest: the end of the message, and the label of the evidence.
_REASONS = {
    "launch": ("it reaches {reaches:,} at this launch", "the sizes come from here"),
    "buffer": ("the tensor has {reaches:,} elements", "the tensor is made here"),
    "memory": ("the tensor is sized to fill the GPU", "its size comes from here"),
    "row": ("a row has {reaches:,} elements", "the size of a row comes from here"),
    "vocabulary": ("a row is as long as the vocabulary", "the size of a row comes from here"),
    "cast": ("it is widened only afterwards", "too late"),
    "twin": ("the same index is widened for another tensor", "widened here"),
    "forward": ("the forward pass widens it", "widened here"),
    "habit": ("it is widened only afterwards", "too late"),
    "count": ("the size that bounds it has 64 bits", "this size may be larger"),
    "pool": ("each entry of a 32-bit table picks a whole matrix", "read here"),
    "classes": ("a row holds the score of every class", "a label picks from the row here"),
    "loaded": ("the index is read from a table of 32-bit integers", "read here"),
}
_LATENT = ("habit", "count", "loaded")


@rule("GPU506", "index-overflow", Severity.ERROR)
def index_overflow(facts: Facts) -> Iterator[Diagnostic]:
    kernels: dict[Span, list[NarrowOffset]] = {}
    for event in sorted(facts.of(NarrowOffset), key=lambda one: (list(_REASONS).index(one.reason), one.span)):
        kernels.setdefault(event.kernel, []).append(event)
    for event, *others in kernels.values():
        why, label = _REASONS[event.reason]
        limit = f"2^{event.limit.bit_length() - 1}"
        wraps = f"from index {-(-event.limit // event.step):,}" if event.step else f"at {limit} elements"
        related = {event.evidence: label, event.index: "this has 32 bits"}
        related |= {one.span: "so is this" for one in others if one.span not in related}
        related.pop(event.span, None)
        cast = "`static_cast<int64_t>(index) * size`" if event.is_cuda else "`index.to(tl.int64) * size`"
        yield Diagnostic(
            f"`{facts.text(event.span)}` is computed in 32 bits and wraps {wraps}: "
            + why.format(reaches=event.reaches),
            Label(event.span, "computed in 32 bits"),
            tuple(Label(*one) for one in related.items()),
            f"widen a factor before multiplying: {cast}",
            event.via,
            grade=latent(f"if the tensor passes {limit} elements") if event.reason in _LATENT else PROVED,
        )
