"""What the analysis hands to the rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeVar

from gpulint.findings import Obstacle
from gpulint.index import index_of
from gpulint.source.project import Project
from gpulint.source.text import Span
from gpulint.target import Target

Event = TypeVar("Event", bound=Hashable)


class OpenQuestion(NamedTuple):
    """An event: whether a definition of the checked file has a fault depends on its callers."""

    definition: str


class Unfollowed(NamedTuple):
    """An event: the analysis stopped at `span`, which may be in any file, a configuration's too."""

    span: Span
    obstacle: Obstacle
    subject: str  # the module, function or class name; for a configuration, what is wrong with it
    folder: str = ""  # as a source root, it would help


class Configured(NamedTuple):
    """An event: a finding with a place inside `code` rests on an entry of a configuration file."""

    code: Span
    entry: Span
    text: str


class RegisteredSometimes(NamedTuple):
    """An event: an attribute that is assigned at `plain` becomes a parameter on one path only."""

    plain: Span
    registered: Span


class Facts:
    """The events seen while analysing one file. They may lie in other files of the project."""

    def __init__(self, path: str, project: Project, target: Target) -> None:
        self.path = path
        self.project = project
        self.target = target
        self.index = index_of(project, target)
        self._events: defaultdict[type, dict[Any, None]] = defaultdict(dict)

    def add(self, event: Hashable) -> None:
        self._events[type(event)][event] = None

    def of(self, kind: type[Event]) -> list[Event]:
        """The distinct events of one class, in the order in which they were first seen."""
        return list(self._events[kind])

    def text(self, span: Span) -> str:
        """The source at `span`, on one line, for a rule to quote."""
        return " ".join(self.project.text(span.path).text[span.start : span.end].split())

    def row(self, span: Span) -> int:
        return self.project.text(span.path).position(span.start).row
