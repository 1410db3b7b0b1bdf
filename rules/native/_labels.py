"""Turns the sites of native events into labels."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from gpulint.analysis.native.events import Insertion, NativeEvent, Site
from gpulint.rule import Label, Rewrite
from gpulint.source.text import Span

Event = TypeVar("Event", bound=NativeEvent)
_MAX_RELATED = 12


def grouped(events: Iterable[Event], cause: Callable[[Event], Hashable]) -> list[list[Event]]:
    """One group for each cause in each function, in the order of the source but with the harmless last."""
    groups: dict[Hashable, list[Event]] = {}
    for event in sorted(events, key=lambda event: (event.harmless, event.at.use)):
        groups.setdefault((event.at.function, cause(event)), []).append(event)
    return list(groups.values())


def related(at: Site, *others: tuple[Site | None, str]) -> tuple[Label, ...]:
    """Each place once. Code from a macro is shown both where it is used and where it is written."""
    labels = {at.use: ""}
    for site, text in (at, ""), *others:
        if site:
            labels.setdefault(site.use, text)
            labels.setdefault(site.written, "written in this macro")
    return tuple(Label(span, text) for span, text in labels.items() if text)[:_MAX_RELATED]


def occurrences(group: Sequence[NativeEvent]) -> int:
    return len({event.at.use for event in group})


def calls_to(group: Sequence[NativeEvent]) -> tuple[Span, ...]:
    """Where the finding stands when only a caller's file is checked: at its last call on the way."""
    return tuple(call.use for event in group for call in reversed(event.callers))


def rewrite(fixes: Sequence[Insertion | None]) -> Rewrite | None:
    """Mends all of a group or none of it."""
    edits = tuple(dict.fromkeys(Label(*fix) for fix in fixes if fix))
    return Rewrite(edits, safe=False) if all(fixes) else None
