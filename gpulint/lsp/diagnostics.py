"""Findings as an editor takes them, and the actions that it may offer on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from lsprotocol import types

from gpulint.engine.pages import all_pages
from gpulint.findings import Finding, Place, Position, Severity
from gpulint.lsp.documents import Buffer
from gpulint.lsp.session import Session
from gpulint.source.outline import outline
from gpulint.source.text import NATIVE_SUFFIXES, NOTEBOOK_SUFFIX

FIX_ALL = "source.fixAll.gpulint"
_QUICK_FIX = types.CodeActionKind.QuickFix
_SEVERITIES = {
    Severity.ERROR: types.DiagnosticSeverity.Error,
    Severity.WARNING: types.DiagnosticSeverity.Warning,
    Severity.NOTE: types.DiagnosticSeverity.Information,
}


def diagnostics(session: Session, path: str) -> Iterator[tuple[str, types.Diagnostic, Finding]]:
    """Each with the URI of its buffer."""
    for finding in session.findings(path):
        if not (at := session.location(finding.place)):
            continue
        related = ((session.location(place), place.label) for place in finding.related)
        diagnostic = types.Diagnostic(
            range=at.range,
            message=finding.message + (f"\nhelp: {finding.help}" if finding.help else ""),
            severity=_SEVERITIES[finding.severity],
            code=finding.code,
            code_description=types.CodeDescription(all_pages()[finding.code].path.absolute().as_uri()),
            source="gpulint",
            related_information=[types.DiagnosticRelatedInformation(*one) for one in related if one[0]],  # type: ignore[arg-type]
        )
        yield at.uri, diagnostic, finding


def code_actions(session: Session, path: str, asked: types.CodeActionParams) -> list[types.CodeAction]:
    """None for text that does not parse, or for a notebook that is open as JSON."""
    buffers = session.documents[path].buffers
    if not session.is_current(path) or (path.endswith(NOTEBOOK_SUFFIX) and 0 in buffers):
        return []
    first, last = asked.range.start.line, asked.range.end.line
    here = [
        (diagnostic, finding)
        for uri, diagnostic, finding in diagnostics(session, path)
        if uri == asked.text_document.uri
        and diagnostic.range.start.line <= last
        and first <= diagnostic.range.end.line
    ]
    only, actions = asked.context.only, []
    if _is_wanted(_QUICK_FIX, only):
        actions += [action for one in here for action in _quick_fixes(session, *one)]
    fixable = session.findings(path) if only else [finding for _, finding in here]
    if _is_wanted(FIX_ALL, only) and any(one.fix and one.fix.safe for one in fixable):
        edits = {
            buffers[cell].uri: _difference(buffers[cell], text)
            for cell, text in session.safely_fixed(path).items()
        }
        if changes := {uri: found for uri, found in edits.items() if found}:
            title = "Apply gpulint's safe fixes in this file"
            actions.append(types.CodeAction(title, kind=FIX_ALL, edit=types.WorkspaceEdit(changes=changes)))
    return actions


def _is_wanted(kind: str, only: Sequence[str] | None) -> bool:
    return not only or any(kind == one or kind.startswith(one + ".") for one in only)


def _quick_fixes(
    session: Session, diagnostic: types.Diagnostic, finding: Finding
) -> Iterator[types.CodeAction]:
    path, fix = finding.place.filename, finding.fix

    def action(title: str, places: list[Place], is_preferred: bool = False) -> types.CodeAction:
        changes: dict[str, list[types.TextEdit]] = {}
        for place in places:
            buffer = session.documents[path].buffers[place.cell]
            stretch = types.Range(buffer.to_editor(place.start), buffer.to_editor(place.end))
            edit = types.TextEdit(stretch, place.label.replace("\n", buffer.line_end))
            changes.setdefault(buffer.uri, []).append(edit)
        edits = types.WorkspaceEdit(changes=changes)
        return types.CodeAction(
            title, kind=_QUICK_FIX, diagnostics=[diagnostic], is_preferred=is_preferred, edit=edits
        )

    if fix:
        title = f"Fix {finding.code}" + ("" if fix.safe else " (unsafe: may change results)")
        places = [Place(path, edit.start, edit.end, edit.text, edit.cell) for edit in fix.edits]
        yield action(f"{title}: {finding.help}" if finding.help else title, places, fix.safe)
    if finding.code > "GPU003" and (comment := _suppression(session, finding)):
        yield action(f"Silence {finding.code} in this statement", [comment])


def _suppression(session: Session, finding: Finding) -> Place | None:
    """On a line of its own above the statement, which is right however that is laid out."""
    path, directive = finding.place.filename, f"gpulint: ignore[{finding.code}]"
    source = session.linter.source(path)
    found = source and outline(source)
    index = found.statement_index(source.span(finding.place).start) if source and found else -1
    if not source or not found or index < 0:
        return None
    start = found.statements[index].start
    place = source.place(start, start)
    line, at = source.first_line(place), Position(place.start.row, 1)
    indent = line[: len(line) - len(line.lstrip())]
    if not path.endswith(NATIVE_SUFFIXES):
        return Place(path, at, at, f"{indent}# {directive}\n", place.cell)
    in_macro = source.text.endswith("\\\n", 0, source.offset(at))
    return Place(path, at, at, f"/* {directive} */" if in_macro else f"{indent}// {directive}\n")


def _difference(buffer: Buffer, text: str) -> list[types.TextEdit]:
    """Whole lines, so that the cursor and marks elsewhere stay."""
    old, new = (
        [line.rstrip("\r\n") for line in one.lines] for one in (buffer, Buffer("", text, buffer.units))
    )
    old[0] = old[0].removeprefix("\ufeff")
    edits = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            lines = "".join(line + buffer.line_end for line in new[new_start:new_end])
            is_last = end == len(old)
            stop = Position(end, len(old[-1]) + 1) if is_last else Position(end + 1, 1)
            stretch = types.Range(buffer.to_editor(Position(start + 1, 1)), buffer.to_editor(stop))
            edits.append(types.TextEdit(stretch, lines.removesuffix(buffer.line_end) if is_last else lines))
    return edits
