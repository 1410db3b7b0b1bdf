"""Strings of which only parts are known."""

from __future__ import annotations

import re

from gpulint.analysis.model.values import (
    UNKNOWN,
    Constant,
    Scalar,
    Value,
    literal,
)

_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%\d*[ds]")
_FOLDED = frozenset({"split", "rsplit", "partition", "rpartition", "replace", "lower", "upper", "strip"})
_LONGEST_NAME = 200


def folded(text: str, method: str, arguments: list[Value]) -> str | list[str] | None:
    """The result of one of the methods that take a name apart, if all its arguments are known."""
    if (
        method not in _FOLDED
        or len(text) > _LONGEST_NAME
        or not all(isinstance(one, Constant) for one in arguments)
    ):
        return None
    try:
        result = getattr(text, method)(*map(literal, arguments))
    except (TypeError, ValueError, OverflowError):
        return None
    return result if isinstance(result, str) else list(result)


def text_pattern(value: Value) -> str:
    """A value as part of a string, with `{}` for what is not known."""
    if isinstance(value, Constant):
        return str(value.value)
    return value.pattern if isinstance(value, Scalar) and value.pattern else "{}"


def formatted(template: str, arguments: list[Value]) -> Value:
    """The result of `str.format`, or of `%`."""
    parts = iter(arguments)
    pattern = _PLACEHOLDER.sub(lambda _: text_pattern(next(parts, UNKNOWN)), template)
    return Scalar("text", pattern) if "{}" in pattern else Constant(pattern)
