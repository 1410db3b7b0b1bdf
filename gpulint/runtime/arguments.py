"""Where a factory's `device=None` came from, read from the source of the calls that handed it down."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
import warnings

from . import sites
from .sites import Site


@functools.lru_cache(maxsize=32)
def _calls(file: str) -> list[ast.Call]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call)]


@functools.cache
def _call_at(site: Site) -> ast.Call | None:
    file, row, _, end_row, end_column = site.span()
    if end_column is None:  # Python 3.10 records no columns.
        found = [call for call in _calls(file) if call.lineno == row]
    else:
        found = [
            call for call in _calls(file) if (call.end_lineno, call.end_col_offset) == (end_row, end_column)
        ]
    return max(found, key=lambda call: len(call.keywords), default=None)


def origin_of_none() -> tuple[bool, Site | None]:
    """Whether the library had the choice of device, and if so the call that left it out, where that is known.

    It had none if the test left the argument out, or if the value is a setting that an object keeps.
    """
    frame = sys._getframe(1)
    keyword, position, named = "device", None, False
    while frame.f_back is not None:
        if sites.is_own(frame):
            site = sites.site_of(frame)
            call = _call_at(site)
            if site.in_test or call is None:
                return not site.in_test, None
            given = next((each.value for each in call.keywords if each.arg == keyword), None)
            if given is None and position is not None and position < len(call.args):
                given = call.args[position]
            if given is None:
                return True, site if named and all(each.arg for each in call.keywords) else None
            parameters = site.code.co_varnames[: site.code.co_argcount + site.code.co_kwonlyargcount]
            if not (isinstance(given, ast.Name) and given.id in parameters):
                return not isinstance(given, ast.Attribute), None
            keyword, named = given.id, True
            at = parameters.index(keyword)
            position = at - (parameters[0] in ("self", "cls")) if at < site.code.co_argcount else None
        frame = frame.f_back
    return True, None
