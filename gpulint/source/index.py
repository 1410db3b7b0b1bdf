"""Small facts about the text of every file in a project, read again only where a file has changed."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gpulint.source.files import decode, read_bytes
from gpulint.source.store import Store
from gpulint.source.text import SourceError

# A file's times are coarse: a second write within the same tick would leave its stamp as it was.
_SETTLED_NANOSECONDS = 2_000_000_000
_NAME = r"(?!import\b)\w+"
_IMPORT = re.compile(rf"import\b(?:[ \t\\\n]*\((?:[\s,\\]+|#.*|{_NAME})*|(?:[ \t,.]+|\\\n|{_NAME})*)")
_FROM = re.compile(r"from\b([\w. \t\\\n]{0,500})\Z")
_STATEMENT = re.compile(
    r"[ \t]*(?:from[ \t]+(\.*)[ \t]*([\w.]*)[ \t]+import[ \t]*(\([^)]*\)|[^\n#;]*)|import[ \t]+([^\n#;]*))"
)
_DECORATION = re.compile(r"#.*|[()\\]")
# A function or a main guard, with all that is indented below it.
_NOT_RUN = re.compile(r"^([ \t]*)(?:(?:async )?def |if __name__ ?==).*\n(?:(?:\1[ \t)].*|[ \t]*)\n)*", re.M)
_CALLED = re.compile(r"^[ \t]*(?:[\w.]+ = )?(?:\w+\.)*(\w+)\(", re.MULTILINE)
_IMPORT_LINE = re.compile(r"^[ \t]*(?:from|import) .*", re.MULTILINE)
_PROSE = re.compile(r'""".*?"""|#[^\n]*', re.DOTALL)
_WORD = re.compile(r"\w+")


def imported_words(text: str) -> list[str]:
    """The identifiers in a text's import statements, and in prose that looks like one."""
    words: set[str] = set()
    for statement in _IMPORT.finditer(text):
        start = statement.start()
        words.update(_WORD.findall(statement[0]))
        if origin := _FROM.search(text, max(start - 500, 0), start):
            words.update(_WORD.findall(origin[1]))
    return sorted(words - {"import", "as"})


def import_lines(text: str) -> str:
    """The imports that begin a line, as lines of the form `..module name name`, or just `module`."""
    lines: list[str] = []
    end = 0
    # Searching for the word is several times as fast as trying the pattern at each line.
    while (word := text.find("import", end)) >= 0:
        if statement := _STATEMENT.match(text, text.rfind("\n", 0, word) + 1):
            dots, module, names, plain = statement.groups()
            items = _DECORATION.sub("", names or plain or "").split(",")
            named = [name for item in items for name in item.split()[:1]]
            if plain:
                lines += (name.lstrip(".") for name in named)
            elif named:
                lines.append(" ".join((dots + module, *named)))
        end = text.find("\n", statement.end() if statement else word) + 1 or len(text)
    return "\n".join(dict.fromkeys(lines))


def run_on_import(text: str) -> str:
    """Roughly, the code outside functions and main guards, less the imports."""
    return _IMPORT_LINE.sub("", _NOT_RUN.sub("", _PROSE.sub("", text) + "\n"))


def called_names(code: str) -> list[str]:
    """The last name of each call that is a whole statement, or the value of an assignment."""
    return sorted(set(_CALLED.findall(code)))


def scan(
    key: str,
    paths: Iterable[str],
    extract: Callable[[str], Any],
    store: Store | None,
    overlays: Mapping[str, bytes],
) -> dict[str, Any]:
    """`extract(text)` for each file, with an empty text for one that cannot be read."""
    stored = store.load(key) if store else None
    known: dict[str, list[Any]] = stored or {}
    now = time.time_ns()
    values, stamped = {}, {}
    for path in paths:
        stamp = stamp_of(path, now) if store and path not in overlays else None
        if stamp and path in known and known[path][0] == stamp:
            values[path] = known[path][1]
        else:
            values[path] = extract(_text(path, overlays))
        if stamp:
            stamped[path] = [stamp, values[path]]
    if store and stamped != known:
        store.save(key, stamped)
    return values


def stamp_of(path: str, now: int) -> list[int] | None:
    """`None` for a file that had only just been written at `now`."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if max(status.st_mtime_ns, status.st_ctime_ns) > now - _SETTLED_NANOSECONDS:
        return None
    return [status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino]


def _text(path: str, overlays: Mapping[str, bytes]) -> str:
    try:
        return decode(path, overlays[path] if path in overlays else read_bytes(path)).text
    except SourceError:
        return ""
