"""A file of known findings, so that only new ones fail a run."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gpulint.engine.identity import identify, refusal_cause
from gpulint.engine.settings import UsageError
from gpulint.findings import Finding, Severity
from gpulint.source.files import read_bytes, save, shown_path
from gpulint.source.project import find_root, marked_root
from gpulint.source.text import SourceError, SourceText

VERSION = 1
_MARK = "gpulint-baseline"
_GRAVITY = [Severity.NOTE, Severity.WARNING, Severity.ERROR]
_NOT_TEXT = {"occurrences": (int, "number"), "observed": (bool, "true or false")}


class Entry(NamedTuple):
    file: str
    scope: str
    code: str
    source: str
    fingerprint: str
    statement: str
    # An entry without `severity` was written before these three were recorded, and is not held to them.
    severity: str = ""
    occurrences: int = 1
    cause: str = ""
    observed: bool = False  # a test run saw it, so a check of the source cannot tell that it is mended

    def covers(self, finding: Finding, cause: str) -> bool:
        return not self.severity or (
            _GRAVITY.index(finding.severity) <= _GRAVITY.index(Severity(self.severity))
            and finding.occurrences <= self.occurrences
            and cause == self.cause
        )

    def reach(self) -> tuple[int, int]:
        return _GRAVITY.index(Severity(self.severity)) if self.severity else len(_GRAVITY), self.occurrences

    def as_json(self) -> str:
        usual = self._field_defaults
        return json.dumps({key: value for key, value in self._asdict().items() if usual.get(key) != value})


class Baseline:
    def __init__(self, path: str, entries: Iterable[Entry] = ()) -> None:
        self._path = path
        self._root = marked_root(os.path.dirname(path))
        self._entries: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            self._entries[entry.file].append(entry)

    @classmethod
    def read(cls, path: str) -> Baseline:
        shown = shown_path(path)
        if not os.path.lexists(path):
            raise UsageError(f"there is no baseline {shown}. `--write-baseline` makes one.")
        try:
            content = read_bytes(path)
            document = json.loads(content)
        except SourceError as error:
            raise UsageError(f"{shown}: {error}") from error
        except (ValueError, RecursionError) as error:
            cause = "it has merge conflict markers" if b"\n<<<<<<< " in content else error
            raise UsageError(f"{shown} is not a gpulint baseline: {cause}") from error
        if not isinstance(document, dict) or _MARK not in document:
            raise UsageError(f"{shown} is not a gpulint baseline: it has no `{_MARK}` key.")
        if document[_MARK] != VERSION:
            version = json.dumps(document[_MARK])
            raise UsageError(
                f"{shown} is a baseline of version {version}; this gpulint reads version {VERSION}."
            )
        rows = document.get("findings")
        if not isinstance(rows, list):
            raise UsageError(f"{shown} has no list of `findings`.")
        return cls(path, [_entry(row, f"{shown}: finding {number}") for number, row in enumerate(rows, 1)])

    @classmethod
    def to_rewrite(cls, path: str) -> Baseline:
        """Refuses a file that is no baseline, which a slip in the arguments could name."""
        path = os.path.abspath(path)
        try:
            return cls.read(path) if os.path.isfile(path) and os.path.getsize(path) else cls(path)
        except UsageError as error:
            raise UsageError(
                f"{str(error).rstrip('.')}. Delete it first if it should be replaced."
            ) from error

    def entries_of(self, path: str) -> list[Entry]:
        return next((self._entries[name] for name in self._names(path) if name in self._entries), [])

    def new_among(self, findings: Sequence[Finding], source: SourceText | None) -> list[Finding]:
        """Takes the findings of one file. Each entry accounts for one of them."""
        entries = self.entries_of(findings[0].place.filename) if findings else []
        if not entries:
            return list(findings)
        known = defaultdict(list)
        for entry in sorted(entries, key=Entry.reach):  # so that a warning does not use up an error's entry
            known[entry.fingerprint].append(entry)
        pending = list(zip(findings, identify(findings, lambda _: source), strict=True))
        for same_statement in True, False:
            unmatched = []
            for finding, identity in pending:
                alike, cause = known[identity.fingerprint], refusal_cause(finding, source)
                matches = (
                    entry
                    for entry in alike
                    if (entry.statement == identity.statement or not same_statement)
                    and entry.covers(finding, cause)
                )
                if match := next(matches, None):
                    alike.remove(match)
                else:
                    unmatched.append((finding, identity))
            pending = unmatched
        return [finding for finding, _ in pending]

    def rewrite(
        self,
        findings: Sequence[Finding],
        files: Sequence[str],
        source_of: Callable[[str], SourceText | None],
        *,
        observed: bool = False,
    ) -> int:
        """Replaces what a check of `files` can find, and keeps the other entries. Returns their number."""
        checked = {name for path in files for name in self._names(path)}
        roots = {self._root or os.getcwd(), os.path.dirname(self._path), *map(find_root, files[:1])}
        entries = []
        for finding, identity in zip(findings, identify(findings, source_of), strict=True):
            scope, excerpt, fingerprint, statement = identity
            entries.append(
                Entry(
                    self._names(finding.place.filename)[0],
                    scope,
                    finding.code,
                    excerpt,
                    fingerprint,
                    statement,
                    finding.severity.value,
                    finding.occurrences,
                    refusal_cause(finding, source_of(finding.place.filename)),
                    observed,
                )
            )
        written = {(entry.file, entry.fingerprint) for entry in entries}
        entries += [
            entry
            for name, known in self._entries.items()
            if any(os.path.lexists(os.path.join(root, name)) for root in roots)
            for entry in known
            if name not in checked or (entry.observed and (name, entry.fingerprint) not in written)
        ]
        rows = ",".join(f"\n    {entry.as_json()}" for entry in sorted(entries))
        try:
            save(self._path, f'{{\n  "{_MARK}": {VERSION},\n  "findings": [{rows}\n  ]\n}}\n'.encode())
        except OSError as error:
            raise UsageError(f"cannot write {shown_path(self._path)}: {error.strerror}") from error
        return len(entries)

    def _names(self, path: str) -> list[str]:
        """How entries may spell a file: from the baseline's project, else its own; or from the baseline."""
        inside = self._root and path.startswith(os.path.join(self._root, ""))
        roots = [self._root] if inside else [find_root(path), os.path.dirname(self._path)]
        return [path.removeprefix(os.path.join(root, "")).replace(os.sep, "/") for root in roots if root]


def _entry(row: object, where: str) -> Entry:
    given = Entry._field_defaults | (row if isinstance(row, dict) else {})
    for name in Entry._fields:
        kind, word = _NOT_TEXT.get(name, (str, "text"))
        if not isinstance(given.get(name), kind):
            raise UsageError(f"{where} has no {word} under `{name}`.")
    if given["severity"] not in ("", *_GRAVITY):
        raise UsageError(f"{where} has an unknown `severity`.")
    return Entry._make(given[name] for name in Entry._fields)
