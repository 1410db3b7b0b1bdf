"""Related places, for the rules about switches."""

from __future__ import annotations

from gpulint.analysis.domains.switches.events import Setting
from gpulint.rule import Label
from gpulint.source.text import Span


def setting_labels(setting: Setting | None, text: str) -> list[Label]:
    """The line that sets a switch, and the outermost call that leads to it."""
    if setting is None or setting.span is None:
        return []
    return [Label(setting.span, text), *outermost(setting.via, "the switch is set through this")]


def outermost(via: tuple[Span, ...], text: str) -> list[Label]:
    """Not the start of a file, which stands for what pytest runs first; nor a program's call of `main`."""
    calls = [span for span in via if span.end]
    return [Label(span, text) for span in calls[:-1][-1:] or calls[:1]]


def distinct(at: Label, labels: list[Label]) -> tuple[Label, ...]:
    return tuple({label.span: label for label in reversed(labels) if label.span != at.span}.values())[::-1]
