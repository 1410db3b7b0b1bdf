"""Phrases that the rules about tuning share."""

from __future__ import annotations

from gpulint.analysis.domains.shapes.events import Source, Why
from gpulint.analysis.domains.switches.events import Setting
from gpulint.rule import Label, Rewrite

_SOURCES = {
    Why.LONGEST: "the size follows the samples of each batch",
    Why.PACKED: "samples are joined end to end",
    Why.RANDOM: "the size is drawn at random",
    Why.COUNTER: "this changes on every pass",
    Why.GROWTH: "this grows on every pass",
    Why.FILE: "each file is loaded at its own size",
    Why.TOKENS: "the length follows the texts of each batch",
    Why.SELECTION: "the size depends on the data",
    Why.DETECTOR: "this model keeps each image's aspect ratio, and pads to the largest of the batch",
}


def source_label(source: Source) -> Label:
    return Label(source.span, _SOURCES[source.why])


def turned_off(setting: Setting) -> Rewrite | None:
    """Another algorithm rounds differently, so this is never safe."""
    return Rewrite((Label(setting.literal, "False"),), safe=False) if setting.literal else None
