"""Where in the user's code something happens."""

from __future__ import annotations

import dis
import fnmatch
import functools
import itertools
import os
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .settings import Settings

_DEEPEST = 8
_RUNTIME = os.path.dirname(os.path.realpath(__file__)) + os.sep
# Other instructions, such as the jump of an `if`, claim the whole statement with its body.
_EXPRESSIONS = ("CALL", "BINARY", "COMPARE", "UNARY", "STORE_SUBSCR", "STORE_ATTR", "FORMAT")
_TORCH_WRAPPERS = tuple(
    os.path.join("torch", *name.split("/"))
    for name in ("_tensor.py", "overrides.py", "functional.py", "nn/functional.py", "utils/_device.py")
)
_PYTHON_WRAPPERS = ("<timeit-src>", "<frozen _collections_abc>", os.sep + "_collections_abc.py")
_OWN, _WRAPPER, _LIBRARY = range(3)
_real_path = functools.cache(os.path.realpath)


class Site:
    """One instruction of the user's code. There is one object for each, so identity is equality."""

    __slots__ = ("code", "coverage", "file", "in_test", "made", "offset", "seen")

    def __init__(self, code: CodeType, offset: int) -> None:
        self.code, self.offset = code, offset
        self.file = _real_path(code.co_filename)
        self.in_test = is_test(code.co_filename)
        self.coverage = 0  # 1 once it has run an op, and 2 once it has on a GPU
        self.made = 0  # how many host tensors it has made
        self.seen: set[str] = set()  # what the journal already knows to have happened here

    def span(self) -> list[Any]:
        """File, row, column, end row, end column. Columns count bytes from 0, and may be None."""
        if self not in _spans:
            _spans[self] = self._find_span()
        return _spans[self]

    def _find_span(self) -> list[Any]:
        if hasattr(self.code, "co_positions") and self._names()[0].startswith(_EXPRESSIONS):
            row, end_row, column, end_column = next(
                itertools.islice(self.code.co_positions(), self.offset // 2, None)
            )
            if row:
                return [self.file, row, column, end_row, end_column]
        rows = [row for offset, row in dis.findlinestarts(self.code) if offset <= self.offset and row]
        row = rows[-1] if rows else self.code.co_firstlineno
        return [self.file, row, None, row, None]

    def drops_result(self) -> bool:
        """Whether this is a call that is a statement of its own."""
        if self not in _drops:
            names = self._names()
            _drops[self] = names[0].startswith("CALL") and names[1:2] == ["POP_TOP"]
        return _drops[self]

    def _names(self) -> list[str]:
        """Of this instruction and the next. The offset may point into an instruction's inline cache."""
        opcodes, at = self.code.co_code[::2], self.offset // 2
        while dis.opname[opcodes[at]] == "CACHE":
            at -= 1
        names = (dis.opname[opcode] for opcode in opcodes[at:])
        return list(itertools.islice((name for name in names if name != "CACHE"), 2))


class Where(NamedTuple):
    site: Site | None  # the innermost place in the user's code
    direct: bool  # no library stands between it and torch
    frame: int  # tells apart the activations that are live at one time


in_test_phase = False  # pytest is running a test or its fixtures
_spans: dict[Site, list[Any]] = {}
_drops: dict[Site, bool] = {}
_sites: dict[tuple[int, int], Site] = {}
_kinds: dict[str, int] = {}
_files: set[str] = set()
_roots: list[str] = []
_sources: list[str] = []
_test_patterns: list[str] = []
_tests: dict[str, bool] = {}


def configure(settings: Settings) -> None:
    _files.update(settings.files)
    _roots[:] = [os.path.join(settings.root, "")] if settings.root else []
    _sources[:] = [os.path.join(source, "") for source in settings.sources]
    _test_patterns[:] = settings.tests
    _kinds.clear()
    _tests.clear()


def add_test(filename: str) -> None:
    """pytest collects a file that it is given, whatever its name and wherever it lies."""
    _files.add(os.path.realpath(filename))
    _kinds[filename], _tests[filename] = _OWN, True


def is_test(filename: str) -> bool:
    if filename not in _tests:
        path = _real_path(filename)
        # The folders above the project say nothing about it.
        tops = [*_roots, *(os.path.dirname(os.path.dirname(source)) + os.sep for source in _sources)]
        inner = min((path.removeprefix(top) for top in tops), key=len, default=path)
        named = any(fnmatch.fnmatch(os.sep + inner, f"*{os.sep}{pattern}") for pattern in _folder_patterns())
        named = named or any(fnmatch.fnmatch(os.path.basename(path), pattern) for pattern in _test_patterns)
        _tests[filename] = named and _classify(filename) == _OWN
    return _tests[filename]


def _folder_patterns() -> list[str]:
    return [pattern for pattern in _test_patterns if "/" in pattern]


def _classify(filename: str) -> int:
    path = _real_path(filename)
    if path.startswith(_RUNTIME) or path.endswith(_TORCH_WRAPPERS + _PYTHON_WRAPPERS):
        kind = _WRAPPER
    elif path in _files or (path + os.sep).startswith(tuple(_sources)):
        kind = _OWN
    else:
        below = path.startswith(tuple(_roots)) and not path.startswith(os.path.dirname(os.__file__))
        kind = _OWN if below and "-packages" + os.sep not in path and os.path.isfile(path) else _LIBRARY
    _kinds[filename] = kind
    return kind


def is_own(frame: FrameType) -> bool:
    filename = frame.f_code.co_filename
    return (_kinds[filename] if filename in _kinds else _classify(filename)) == _OWN


def site_of(frame: FrameType) -> Site:
    code, offset = frame.f_code, frame.f_lasti
    site = _sites.get((id(code), offset))
    if site is None:
        # Once it is hot, Python 3.11 makes a call from the instruction before it.
        call = offset + 4 if dis.opname[code.co_code[offset]] == "PRECALL" else offset
        site = _sites[id(code), offset] = _sites.setdefault((id(code), call), Site(code, call))
    return site


def locate() -> Where:
    frame: FrameType | None = sys._getframe(1)
    direct = True
    while frame is not None:
        filename = frame.f_code.co_filename
        kind = _kinds[filename] if filename in _kinds else _classify(filename)
        if kind == _OWN:
            return Where(site_of(frame), direct, id(frame))
        direct = direct and kind == _WRAPPER
        frame = frame.f_back
    return Where(None, False, 0)


def innermost(frame: FrameType | None) -> Site | None:
    """`locate().site`, for where every microsecond counts."""
    while frame is not None:
        code = frame.f_code
        kind = _kinds.get(code.co_filename)
        if kind == _OWN or (kind is None and _classify(code.co_filename) == _OWN):
            return _sites.get((id(code), frame.f_lasti)) or site_of(frame)
        frame = frame.f_back
    return None


def stack() -> tuple[Site, ...]:
    """The user's frames, innermost first."""
    found: list[Site] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(found) < _DEEPEST:
        kind = _kinds.get(frame.f_code.co_filename)
        if kind == _OWN or (kind is None and is_own(frame)):
            found.append(site_of(frame))
        frame = frame.f_back
    return tuple(found)
