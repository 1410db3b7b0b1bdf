"""Phrases that the rules about tuning share."""

from __future__ import annotations

from gpulint.analysis.domains.shapes.events import Cause, Source
from gpulint.analysis.domains.switches.events import Setting
from gpulint.rule import Label, Rewrite

_SOURCES = {
    Cause.LONGEST: "the size follows the samples of each batch",
    Cause.PACKED: "samples are joined end to end",
    Cause.RANDOM: "the size is drawn at random",
    Cause.COUNTER: "this changes on every pass",
    Cause.GROWTH: "this grows on every pass",
    Cause.FILE: "each file is loaded at its own size",
    Cause.TOKENS: "the length follows the texts of each batch",
    Cause.SELECTION: "the size depends on the data",
    Cause.DETECTOR: "this model keeps each image's aspect ratio, and pads to the largest of the batch",
}


def source_label(source: Source) -> Label:
    return Label(source.span, _SOURCES[source.cause])


def turned_off(setting: Setting) -> Rewrite | None:
    """Another algorithm rounds differently, so this is never safe."""
    return Rewrite((Label(setting.literal, "False"),), safe=False) if setting.literal else None
