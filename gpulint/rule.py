"""What a rule is, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from gpulint.findings import Severity
from gpulint.grades import PROVED, Grade, Threshold
from gpulint.source.text import Span

if TYPE_CHECKING:
    from gpulint.analysis.facts import Facts


class Label(NamedTuple):
    span: Span
    text: str


class Rewrite(NamedTuple):
    """Replacements in the checked file: each label's text takes the place of its span."""

    replacements: tuple[Label, ...]
    safe: bool


@dataclass(frozen=True)
class Diagnostic:
    """One fault.

    `at` is the place to change. If that is in another file, the finding stands at the first of `via`
    (the calls that lead from the checked file to the fault) or of `related` that is in the checked
    file; and it is dropped if the other file's own check reports the same code at `at`.
    """

    message: str  # stands alone as flake8's single line
    at: Label
    related: tuple[Label, ...] = ()
    help: str = ""
    via: tuple[Span, ...] = ()
    rewrite: Rewrite | None = None
    severity: Severity | None = None  # where it differs from the rule's own
    grade: Grade = PROVED  # below its rule's threshold, it is shown only by `--strict`
    occurrences: int = 1  # where it stands for several copies of a fault; a baseline hides no further one
    # The calls through which alone the fault arises, in any file; they are shown as related places. Comments
    # or baseline entries at all of them hide it, as one at `at` does. They do not count as `occurrences`.
    callers: tuple[Label, ...] = ()
    group: str = ""  # faults that share one are shown as one finding, but are silenced one by one


_ANY_CONTRACT = Threshold()
Check = Callable[["Facts"], Iterable[Diagnostic]]


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    severity: Severity
    check: Check
    threshold: Threshold = _ANY_CONTRACT
    strict_only: bool = False
    once_per_file: bool = False  # a file's findings are shown as one, which lists the others


def rule(
    code: str, name: str, severity: Severity, threshold: Threshold = _ANY_CONTRACT, **options: bool
) -> Callable[[Check], Rule]:
    """Makes a rule of a function. Its page is the Markdown file beside its module."""
    return lambda check: Rule(code, name, severity, check, threshold, **options)
