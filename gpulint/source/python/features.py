"""The features of code: small words for what it does, the same from the index and from lowered nodes.

| Feature | Stands for |
| --- | --- |
| `.name` | an attribute of that name on anything, or a function that is called by that bare name |
| `.name=` | an assignment to such an attribute |
| `keyword=`, `keyword=False` | a keyword argument; with its value too, if that is a plain constant |
| `"text` | a short string with no white space in it |
| `<loop>` | a loop or a comprehension |

The index also has `.name;` for a method whose result is dropped, and `.name(True)` for a call whose last
positional argument is `True`. A number far from 1 is `<hundreds>` or, well out of float16's range,
`<extreme>`. It knows another library's name in full, such as `torch.cuda.Stream`.
"""

from __future__ import annotations

from collections.abc import Iterable

LOOP = "<loop>"
_LONG_PERIOD = 20
_LONGEST_STRING = 80


def string_feature(text: str) -> str:
    return '"' + text if 0 < len(text) <= _LONGEST_STRING and len(text.split()) == 1 else ""


def number_feature(number: float) -> str:
    return "<extreme>" if number >= 1e5 or 0 < number < 3e-8 else "<hundreds>" if number >= 255 else ""


def keyword_features(keyword: str, value: object) -> tuple[str, ...]:
    is_plain = value is None or isinstance(value, bool) or (isinstance(value, str) and string_feature(value))
    return (f"{keyword}=", f"{keyword}={value}") if is_plain else (f"{keyword}=",)


def is_long_period(period: object, methods: Iterable[str]) -> bool:
    """Of `if i % period == 0`, whose block calls some methods. One that steps only accumulates gradients."""
    return period >= _LONG_PERIOD if isinstance(period, int) else {"step", "backward"}.isdisjoint(methods)
