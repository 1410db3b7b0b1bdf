"""The one way to read files. Every answer is recorded, so a cache can tell what a result rests on."""

from __future__ import annotations

import gc
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse
from typing import Any, TypeVar, cast

from gpulint.source.files import decode, read_bytes, stamp_of
from gpulint.source.search import matches
from gpulint.source.store import MemoryStore, Store, digest
from gpulint.source.text import CONFIGURATION_SUFFIXES, NOTEBOOK_SUFFIX, SourceError, SourceText
from gpulint.source.walk import INSTALL_FOLDERS, ancestors, walk
from gpulint.source.words import WordSearch

T = TypeVar("T")
Query = tuple[str, ...]  # the name of a method of `Project`, then its arguments
Overlays = Mapping[str, bytes | None]  # in place of what is on disk; `None` takes a file away

INDEX_QUERY = "index"  # its answers come from `gpulint.index`, which also confirms them
_INDEXED = (".py", NOTEBOOK_SUFFIX, *CONFIGURATION_SUFFIXES)
_ROOT_MARKERS = ("pyproject.toml", "setup.py", "gpulint.toml", ".git")
_WORTH_A_COLLECTION = 5_000_000  # characters
_QUERIES = ("is_file", "importable", "files", "mentioning")


def marked_root(folder: str) -> str | None:
    """The nearest folder, from this one up, that is a project's top. An installed package has none."""
    for candidate in ancestors(folder):
        if os.path.basename(candidate) in INSTALL_FOLDERS:
            break
        if any(os.path.exists(os.path.join(candidate, marker)) for marker in _ROOT_MARKERS):
            return candidate
    return None


def find_root(path: str, working: Iterable[str] | None = None) -> str:
    """The top of the project that holds a file. `working` stands for the working directory."""
    folder = os.path.dirname(path)
    if root := marked_root(folder):
        return root
    working = {os.getcwd()} if working is None else set(working)
    for candidate in ancestors(folder):
        if candidate in working and candidate != os.path.dirname(candidate):
            return candidate
        if os.path.basename(candidate) in INSTALL_FOLDERS:
            break
    packages = (above for above in ancestors(folder) if os.path.isfile(os.path.join(above, "__init__.py")))
    for package in packages:
        if package in (folder, os.path.dirname(folder)):
            folder = package
    return folder


def never_interrupt() -> None:
    """Not a lambda, which could not be sent to a worker that is not forked."""


def evidence_of(query: Query, fingerprint: str) -> str:
    return "\0".join((fingerprint, *query))


@dataclass(slots=True, eq=False)
class Reads:
    """What one computation asked: directly, and through the derived results that it used."""

    direct: set[Query] = field(default_factory=set)
    used: set[Reads] = field(default_factory=set)
    holds_code: bool = False  # its result may keep lowered code alive

    def queries(self) -> set[Query]:
        seen, fresh = set[Reads](), {self}
        while fresh:
            seen |= fresh
            fresh = set[Reads]().union(*[reads.used for reads in fresh]) - seen
        return set[Query]().union(*[reads.direct for reads in seen])


class Lasting(ABC):
    """A derived result that goes on reading after it is made, and so answers for what an edit does to it."""

    @abstractmethod
    def outlasts(self, edited: set[str]) -> bool:
        """Takes in the new text of some files. If it cannot, it is dropped."""


class Project:
    """The files under one root, as they are during one run. All paths are absolute.

    `overlays` hold standard input, unsaved text, files with their fixes applied, or an earlier commit.
    """

    def __init__(self, root: str, store: Store | None = None, overlays: Overlays | None = None) -> None:
        self.root = root
        self.store = store
        self.code_store: Store | MemoryStore | None = store  # for lowered code; see `release`
        self.poll: Callable[[], None] = never_interrupt  # called often; it may raise, to end stale work
        self.parsed_parts: dict[str, dict[str, Any]] = {}  # of each overlay, once the project is refreshed
        self.syntax_memo: dict[Hashable, Any] = {}  # by lowered node: what follows from the node alone
        self._overlays = overlays or {}
        self._stamps: dict[str, tuple[int, ...] | None] = {}  # of the files read and the folders listed
        self._texts: dict[str, SourceText | SourceError] = {}  # the least recently used first
        self._held_characters = 0
        self._answers: dict[Query, Any] = {}
        self._fingerprints: dict[Query, str] = {}
        self._confirmed: set[str] = set()
        self._derived: dict[tuple[Callable[..., Any], tuple[Hashable, ...]], tuple[Any, Reads]] = {}
        self._reads = Reads()
        self._began = time.time_ns()

    @contextmanager
    def recording(self) -> Iterator[Reads]:
        """Collects the queries made inside the block, in place of any recording around it."""
        outer, self._reads = self._reads, Reads()
        try:
            yield self._reads
        finally:
            self._reads = outer

    def holding_code(self) -> None:
        """Marks the result being derived, and all that use it, as large enough for `release` to drop."""
        self._reads.holds_code = True

    def text(self, path: str) -> SourceText:
        """Raises `SourceError` when the file cannot be read."""
        self._reads.direct.add(("text", path))
        answer = self._texts.get(path)
        if answer is None:
            try:
                answer = decode(path, self._content(path))
                self._held_characters += len(answer.text)
            except SourceError as error:
                answer = _detached(error)
            self._texts[path] = answer
        if isinstance(answer, SourceError):
            raise _detached(answer)
        return answer

    def text_fingerprint(self, path: str) -> str:
        """Recorded as a read of the text."""
        self._reads.direct.add(("text", path))
        return self.fingerprint(("text", path))

    def text_or_empty(self, path: str) -> str:
        try:
            return self.text(path).text
        except SourceError:
            return ""

    def texts(self, *suffixes: str) -> dict[str, str]:
        """The text of each readable one of `files`, as one query. It is held until the project is left."""

        def read_all() -> dict[str, str]:
            found, paths = {}, self._listing(suffixes)
            for path in paths:
                with suppress(SourceError):
                    found[path] = decode(path, self._content(path)).text
            self._fingerprints[("texts", *suffixes)] = self._joint_fingerprint(paths)
            return found

        return self._ask(("texts", *suffixes), read_all)

    def is_file(self, path: str) -> bool:
        return self._ask(("is_file", path), lambda: self._is_file(path))

    def importable(self, folder: str) -> dict[str, bool]:
        """A folder's Python files, and the subfolders that could be packages; true for the latter."""

        def list_names() -> dict[str, bool]:
            found, inside = {}, os.path.join(folder, "")
            self._stamp(folder)
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    is_module = entry.name.endswith(".py")
                    if is_module or (entry.name.isidentifier() and entry.name != "__pycache__"):
                        with suppress(OSError):
                            if entry.is_file() if is_module else entry.is_dir():
                                found[entry.name] = not is_module
            for path in (one for one in self._overlays if one.startswith(inside)):
                name, is_below, _ = path.removeprefix(inside).partition(os.sep)
                if self._overlays[path] is None:
                    found.pop(path.removeprefix(inside), None)
                elif name.isidentifier() if is_below else name.endswith(".py"):
                    found[name] = bool(is_below)
            return dict(sorted(found.items()))

        return self._ask(("importable", folder), list_names)

    def files(self, *suffixes: str) -> tuple[str, ...]:
        """The project's files with one of the suffixes, sorted."""
        return self._ask(("files", *suffixes), lambda: self._listing(suffixes))

    def mentioning(self, pattern: str, *suffixes: str) -> dict[str, str]:
        """The text of those of `files` that match a regular expression. For Python, ask the index."""
        assert ".py" not in suffixes

        def search() -> dict[str, str]:
            with self.recording():
                texts = {path: self.text_or_empty(path) for path in self._listing(suffixes)}
            return {path: text for path, text in texts.items() if matches(pattern, text)}

        return self._ask(("mentioning", pattern, *suffixes), search)

    def words(self, *suffixes: str) -> WordSearch:
        """A search of the bytes of `files`. It is not recorded: only the index may use it."""
        if (key := ("bytes", *suffixes)) not in self._answers:
            contents = {path: self._bytes_or_empty(path) for path in self._listing(suffixes)}
            self._answers[key] = WordSearch(contents)
        return cast(WordSearch, self._answers[key])

    def depend(self, query: Query, fingerprint: str, files: set[str]) -> None:
        """Records one of the index's answers, and the files behind it that `snapshot` does not cover."""
        self.poll()
        self._fingerprints[query] = fingerprint
        self._reads.direct.add(query)
        if files:
            self._reads.direct.update(("text", path) for path in files)

    @cached_property
    def snapshot(self) -> str:
        """Changes with any file that the index may read. Empty where stamps cannot tell that."""
        if self._overlays:
            return ""
        stamps = [(path, stamp_of(path, self._began)) for path in self._listing(_INDEXED)]
        return digest(repr(stamps)) if all(stamp for _, stamp in stamps) else ""

    def derived(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """`compute(project, *arguments)`, worked out once. Each use records the queries behind it."""
        key = compute, arguments
        result: T | SourceError
        if known := self._derived.get(key):
            result, reads = known
        else:
            with self.recording() as reads:
                try:
                    result = compute(self, *arguments)
                except SourceError as error:
                    result = _detached(error)
            self._derived[key] = result, reads
        self._reads.used.add(reads)
        self._reads.holds_code |= reads.holds_code
        if isinstance(result, SourceError):
            raise _detached(result)
        return result

    def fingerprint(self, query: Query) -> str:
        """A short text that changes whenever the answer to a query does."""
        if query not in self._fingerprints:
            name, *arguments = query
            if name in _QUERIES:
                answer = getattr(self, name)(*arguments)
                self._fingerprints[query] = (
                    str(int(answer)) if isinstance(answer, bool) else digest(repr(answer))
                )
            elif name == "text":
                with suppress(SourceError):
                    self._content(*arguments)
            elif name == "texts":
                self._fingerprints[query] = self._joint_fingerprint(self._listing(tuple(arguments)))
            else:
                raise ValueError(f"{name} is not a query")
        return self._fingerprints[query]

    def evidence(self, queries: Iterable[Query]) -> list[str]:
        """Each query with the fingerprint of its answer, in a form to store."""
        return [evidence_of(query, self.fingerprint(query)) for query in queries]

    def confirms(self, evidence: Iterable[str]) -> bool:
        """Whether every query, but those to the index, would be answered as it was."""
        for item in filterfalse(self._confirmed.__contains__, evidence):
            fingerprint, *query = item.split("\0")
            if query[0] != INDEX_QUERY and self.fingerprint(tuple(query)) != fingerprint:
                return False
            self._confirmed.add(item)
        return True

    def release(self, just_used: Iterable[Query], keep_characters: int) -> None:
        """Forgets the texts longest unused, and the code lowered from them. Call it between files."""
        for name, *arguments in just_used:
            if name == "text" and arguments[0] in self._texts:
                self._texts[arguments[0]] = self._texts.pop(arguments[0])
        if self._held_characters <= keep_characters:
            return
        if not (self.store and self.store.writes) and not isinstance(self.code_store, MemoryStore):
            self.code_store = MemoryStore()  # or a large project's common files are parsed again and again
        forgotten = set()
        for path, source in list(self._texts.items()):
            if self._held_characters <= keep_characters * 3 // 4:
                break
            self._held_characters -= len(source.text) if isinstance(source, SourceText) else 0
            forgotten.add(("text", path))
            del self._texts[path]
        self._drop(lambda reads: reads.holds_code and not forgotten.isdisjoint(reads.direct))
        gc.collect(0)  # what the last files' analyses left would otherwise keep that code alive

    def refresh(self, overlays: Overlays, ask_again: Callable[[Query], None], *, relist: bool) -> None:
        """Moves on to other overlays and to the disk as it is now, forgetting only what rests on a change.

        A new file is noticed in the folders that were looked at; with `relist`, anywhere.
        `ask_again` puts one of its earlier questions to the index.
        """
        changed = {path for path, stamp in self._stamps.items() if stamp != _stamp(path)}
        earlier, self._overlays = self._overlays, overlays
        changed |= {path for path in {*earlier, *overlays} if earlier.get(path, 0) != overlays.get(path, 0)}
        self.parsed_parts = {path: self.parsed_parts.get(path, {}) for path in overlays}
        for path in changed:
            self._stamps.pop(path, None)
        poll, self.poll = self.poll, never_interrupt
        relist |= any(os.path.isdir(path) or not os.path.lexists(path) for path in changed - overlays.keys())
        relist |= earlier.keys() != overlays.keys()
        stale = self._forget_listings() if relist else set()
        is_same_layout = not stale
        stale |= self._forget_texts(changed)
        self._confirmed.clear()
        self._reads = Reads()
        vars(self).pop("snapshot", None)
        self._drop(lambda reads: not stale.isdisjoint(reads.direct))
        edited = {query[1] for query in stale if query[0] == "text"}
        for key, (result, _) in list(self._derived.items()):
            if isinstance(result, Lasting) and not (is_same_layout and result.outlasts(edited)):
                del self._derived[key]
        answered = {
            query: self._fingerprints.pop(query)
            for query in list(self._fingerprints)
            if query[0] == INDEX_QUERY
        }

        def has_changed(query: Query) -> bool:
            if query not in self._fingerprints:
                ask_again(query)
            return self._fingerprints.get(query, "") != answered.get(query)

        self._drop(
            lambda reads: any(query[0] == INDEX_QUERY and has_changed(query) for query in reads.direct)
        )
        self.poll = poll

    def _drop(self, is_stale: Callable[[Reads], bool]) -> None:
        """Forgets some derived results, and all that used them."""
        self.syntax_memo.clear()
        dropped: set[Reads] = set()
        for key, (_, reads) in list(self._derived.items()):  # each comes after those that it used
            if not dropped.isdisjoint(reads.used) or is_stale(reads):
                dropped.add(reads)
                del self._derived[key]

    def _forget_listings(self) -> set[Query]:
        """Returns the queries whose answers have changed."""
        kinds = "listing", "files", "is_file", "importable"
        before = {query: self._answers.pop(query) for query in list(self._answers) if query[0] in kinds}
        stale = set()
        for query, answer in before.items():
            now = self._listing(query[1:]) if query[0] == "listing" else getattr(self, query[0])(*query[1:])
            if now != answer:
                stale.add(query)
        if stale:
            stale |= {query for query in self._answers if query[0] in ("texts", "mentioning", "bytes")}
        for query in stale:
            self._fingerprints.pop(query, None)
            if query[0] not in kinds:
                del self._answers[query]
        return stale

    def _forget_texts(self, paths: set[str]) -> set[Query]:
        stale: set[Query] = set()
        for path in paths:
            seen = self._fingerprints.pop(("text", path), None)
            if not os.path.isdir(path) and (seen is None or seen != self.fingerprint(("text", path))):
                stale.add(("text", path))
                source = self._texts.pop(path, None)
                self._held_characters -= len(source.text) if isinstance(source, SourceText) else 0
        edited = [path for _, path in stale]
        for query, answer in list(self._answers.items()):
            if query[0] in ("texts", "mentioning") and any(path.endswith(query[1:]) for path in edited):
                stale.add(query)
                del self._answers[query]
                self._fingerprints.pop(query, None)
            elif query[0] == "bytes":
                for path in answer.contents.keys() & edited:
                    answer.replace(path, self._bytes_or_empty(path))
        return stale

    def _stamp(self, path: str) -> None:
        if path not in self._stamps and self._overlays:
            self._stamps[path] = _stamp(path)

    def release_all(self) -> None:
        is_large = self._held_characters > _WORTH_A_COLLECTION
        self._texts.clear()
        self._held_characters = 0
        self._answers.clear()
        self.syntax_memo.clear()
        self._derived.clear()
        if is_large:
            gc.collect()  # the index refers to itself

    def _joint_fingerprint(self, paths: Iterable[str]) -> str:
        return digest("\n".join(self.evidence(("text", path) for path in paths)))

    def _is_file(self, path: str) -> bool:
        return self._overlays[path] is not None if path in self._overlays else os.path.isfile(path)

    def _read(self, path: str) -> bytes:
        self.poll()
        if path not in self._overlays:
            self._stamp(path)
        content = self._overlays[path] if path in self._overlays else read_bytes(path)
        if content is None:
            raise SourceError("cannot read the file: it does not exist")
        return content

    def _content(self, path: str) -> bytes:
        try:
            content = self._read(path)
        except SourceError as error:
            self._saw(path, digest(str(error)))
            raise
        self._saw(path, digest(content))
        return content

    def _bytes_or_empty(self, path: str) -> bytes:
        """Of a notebook, only the code: its outputs may be very large."""
        try:
            if path.endswith(NOTEBOOK_SUFFIX):
                return decode(path, self._content(path)).text.encode()
            return self._read(path)
        except SourceError:
            return b""

    def _saw(self, path: str, fingerprint: str) -> None:
        """A file that changes between two reads gets a fingerprint that no later run will confirm."""
        earlier = self._fingerprints.setdefault(("text", path), fingerprint)
        if earlier != fingerprint:
            self._fingerprints["text", path] = digest(earlier + fingerprint)

    def _ask(self, query: Query, answer: Callable[[], T]) -> T:
        self._reads.direct.add(query)
        if query not in self._answers:
            self._answers[query] = answer()
        found: T = self._answers[query]
        return found

    def _listing(self, suffixes: tuple[str, ...]) -> tuple[str, ...]:
        key = "listing", *suffixes
        if key not in self._answers:
            inside = os.path.join(self.root, "")
            unsaved = (
                path
                for path in self._overlays
                if path.startswith(inside) and path.endswith(suffixes) and not os.path.lexists(path)
            )
            is_indexed = suffixes != _INDEXED and set(suffixes) <= set(_INDEXED)
            if is_indexed:  # one walk serves them all
                found = [path for path in self._listing(_INDEXED) if path.endswith(suffixes)]
            else:
                found = sorted(filter(self._is_file, [*walk(self.root, suffixes), *unsaved]))
                for folder in {self.root, *map(os.path.dirname, found)}:
                    self._stamp(folder)
            self._answers[key] = tuple(found)
        return cast(tuple[str, ...], self._answers[key])


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def _detached(error: SourceError) -> SourceError:
    """A copy without the traceback, which would keep every frame on it alive."""
    return type(error)(str(error), error.position.row, error.position.column)
