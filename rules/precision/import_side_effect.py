from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.switches.events import SetOnImport
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.rule import Diagnostic, Label, rule
from gpulint.source.text import Span

from .._labels import distinct


@rule("GPU304", "import-side-effect", Severity.WARNING)
def import_side_effect(facts: Facts) -> Iterator[Diagnostic]:
    by_statement: dict[Span, list[SetOnImport]] = {}
    for event in facts.of(SetOnImport):
        by_statement.setdefault(event.span, []).append(event)
    for span, events in by_statement.items():
        spellings = ", ".join(dict.fromkeys(f"`{event.spelling}`" for event in events))
        at = Label(span, "runs on import")
        related = [Label(event.write, "sets the switch") for event in events]
        related += [Label(importer, "imported here") for importer in [events[0].importer] if importer]
        yield Diagnostic(
            f"importing this module sets {spellings} for the whole process, unseen by its importer",
            at,
            distinct(at, related),
            "move it into a function that the program calls, or hold it only around the work that needs it",
            occurrences=len({event.write for event in events}),
        )
