"""Strings of which only parts are known."""

from __future__ import annotations

import re

from gpulint.analysis.model.values import (
    UNKNOWN,
    Constant,
    Scalar,
    Value,
)

_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%\d*[ds]")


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
