"""Hover and inlay hints."""

from __future__ import annotations

import os

from lsprotocol import types

from gpulint.analysis.placements import Described, Hint, Property, placements
from gpulint.engine.stack import with_deep_stack
from gpulint.findings import Place
from gpulint.lsp.session import Session
from gpulint.source.text import NATIVE_SUFFIXES, NOTEBOOK_SUFFIX, SourceError, Span

_MOST_SHOWN = 3


def hover(session: Session, path: str, uri: str, position: types.Position) -> types.Hover | None:
    described = _placements(session, path)[0]
    offset = session.offset(path, uri, position) if described else None
    found = [one for one in described if offset is not None and one.span.start <= offset < one.span.end]
    if not found:
        return None
    inner = min(found, key=lambda one: (one.span.end - one.span.start, one.is_result))
    alike = (one for one in found if (one.span, one.is_result) == (inner.span, inner.is_result))
    texts = (_markdown(session, one) for one in alike)
    shown = list(dict.fromkeys(texts))[:_MOST_SHOWN]
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, "\n\nor ".join(shown)))


def inlay_hints(session: Session, path: str, uri: str, within: types.Range) -> list[types.InlayHint]:
    labels = {(one.span.end, one.label): one for one in _placements(session, path)[1]}
    hints = []
    for _, one in sorted(labels.items()):
        at = session.location(_place(session, one.span))
        if at and at.uri == uri and within.start <= at.range.end <= within.end:
            hints.append(types.InlayHint(at.range.end, one.label, padding_left=True))
    return hints


def _placements(session: Session, path: str) -> tuple[list[Described], list[Hint]]:
    is_json = path.endswith(NOTEBOOK_SUFFIX) and 0 in session.documents[path].buffers
    if is_json or path.endswith(NATIVE_SUFFIXES) or not session.is_checked(path):
        return [], []
    project, target = session.linter.project(path), session.linter.settings(path).target
    try:
        return with_deep_stack(lambda: project.derived(placements, path, target))
    except SourceError:
        return [], []


def _place(session: Session, span: Span) -> Place:
    return session.linter.project(span.path).text(span.path).place(span.start, span.end)


def _markdown(session: Session, described: Described) -> str:
    lines = (
        f"- {one.name}: {one.value}{_origin(session, one, described.span.path)}"
        for one in described.properties
    )
    return "\n".join([f"**{described.kind}**" + " (the result)" * described.is_result, *lines])


def _origin(session: Session, known: Property, path: str) -> str:
    if not known.decided_at:
        return ""
    place = _place(session, known.decided_at)
    at = session.location(place) if place.filename == path else None
    file = "" if place.filename == path else f"`{os.path.basename(place.filename).replace('`', '')}`, "
    cell = f"cell {place.cell}, " if place.cell else ""
    return f" ({file}{cell}line {at.range.start.line + 1 if at else place.start.row})"
