"""What a run returns: findings, placed by row and column."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple


class Severity(str, Enum):
    ERROR = "error"  # raises, or gives wrong results
    WARNING = "warning"  # slow, or fragile
    NOTE = "note"  # real exposure, unproved harm


@dataclass(frozen=True, order=True)
class Position:
    """Both count from 1, the column in characters."""

    row: int
    column: int


@dataclass(frozen=True, order=True)
class Place:
    """A stretch of a file, and what to say about it. `end` is just past its last character."""

    filename: str
    start: Position
    end: Position
    label: str = ""
    cell: int = 0  # in a notebook: the cell, from 1, within which the rows count


@dataclass(frozen=True)
class Edit:
    start: Position
    end: Position
    text: str
    cell: int = 0


@dataclass(frozen=True)
class Fix:
    """Edits to the finding's own file. A safe fix cannot change the program's results."""

    edits: tuple[Edit, ...]
    safe: bool


@dataclass(frozen=True)
class Verification:
    """What happened when the flagged code ran."""

    verdict: str  # confirmed, reproduced, illustrated or inconclusive
    backend: str  # cuda or emulated
    evidence: str


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    place: Place
    related: tuple[Place, ...] = ()
    help: str = ""
    fix: Fix | None = None
    verification: Verification | None = None
    occurrences: int = 1  # how many copies of the fault it stands for
    callers: tuple[Place, ...] = ()  # those of `related` at which it can be silenced, by silencing them all
    group: str = ""  # its rule's findings in the file that share one are shown as one
    evidence: str = "proved"  # or "contract" or "latent"

    def fails(self, *, strict: bool) -> bool:
        """Whether this finding makes the run exit 1. No verdict clears it: a run tries only some inputs."""
        return strict or self.severity is not Severity.NOTE


class Obstacle(str, Enum):
    """Why the analysis could not follow some code, from what usually hides most to what hides least."""

    CONFIGURATION = "configuration"  # a file of values that cannot be read
    CLASS_NAME = "class name"  # a class or function chosen by a name that is not known
    UNREADABLE = "unreadable"  # a module of the project that cannot be read or parsed
    IMPORT = "import"  # a module of the project that is not found
    STEPS = "steps"
    DEPTH = "depth"
    LIBRARY = "library"  # another library, which is given tensors


class BlindSpot(NamedTuple):
    """A place past which the analysis could not see. It is flat, as a cached run loads thousands."""

    filename: str
    cell: int
    row: int
    column: int
    obstacle: Obstacle
    subject: str
    folder: str = ""  # as a source root, it would help

    @property
    def place(self) -> Place:
        at = Position(self.row, self.column)
        return Place(self.filename, at, at, cell=self.cell)


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(
        findings, key=lambda it: (it.place.filename, it.place.cell, it.place.start, it.code, it.place)
    )
