"""What a run was asked to do, and what that comes to for one file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from gpulint.engine.pages import all_pages
from gpulint.target import Target

Table = dict[str, Any]  # configuration keys with checked values, and every path made absolute

PLATFORMS = ("cuda", "rocm")

# A file that was not checked must not pass for a clean one, whatever was selected.
_ALWAYS_SELECTED = ("GPU001", "GPU002")
_ONLY_ON_REQUEST = ("GPU003",)


class UsageError(Exception):
    """A path, flag or configuration is wrong. The message says which, and how."""


class Options(NamedTuple):
    """What the caller asks for."""

    overrides: tuple[Table, ...] = ()  # of the configuration; a later one wins
    config: str | None = None  # a file to use in place of the nearest one
    isolated: bool = False
    force_exclude: bool = True
    ignore_noqa: bool = False
    use_baseline: bool = True
    cache: bool = True
    write_cache: bool = True
    cache_folder: str | None = None
    jobs: int = 1
    isolate_crashes: bool = False  # use a worker process even for one job
    folders: tuple[str, ...] | None = None  # an editor's, which stand for the working directory


class Choice(NamedTuple):
    """One source's say on which rules run, as code prefixes. The longest that matches decides."""

    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()


class Settings(NamedTuple):
    """All that decides one file's findings, apart from source text."""

    target: Target
    choices: tuple[Choice, ...] = ()  # a later one overrides an earlier one
    strict: bool = False
    ignored_here: tuple[str, ...] = ()  # code prefixes
    baseline: str | None = None

    def enables(self, code: str, *, strict_only: bool = False) -> bool:
        if strict_only and not (self.strict or self.names(code)):
            return False
        enabled = code not in _ONLY_ON_REQUEST
        for choice in self.choices:
            if choice.select is not None:
                enabled = code in _ALWAYS_SELECTED
            wanted = _longest_prefix(code, (*(choice.select or ()), *choice.extend_select))
            unwanted = _longest_prefix(code, choice.ignore)
            if wanted or unwanted:
                enabled = wanted > unwanted
        return enabled and not code.startswith(self.ignored_here)

    def names(self, code: str) -> bool:
        """Whether a rule is selected by its own code or name, not merely by a prefix."""
        return any(code in (*(choice.select or ()), *choice.extend_select) for choice in self.choices)


def _longest_prefix(code: str, prefixes: Iterable[str]) -> int:
    return max((len(prefix) for prefix in prefixes if code.startswith(prefix)), default=0)


def code_prefixes(selectors: Iterable[str]) -> tuple[str, ...]:
    """Turns codes, prefixes, rule names and `ALL` into code prefixes."""
    prefixes = []
    for selector in filter(None, map(str.strip, selectors)):
        prefix = code_prefix(selector)
        if prefix is None:
            known = [word for page in all_pages().values() for word in (page.code, page.name)]
            hint = suggestion(selector.replace("O", "0"), known)
            raise UsageError(f"unknown rule `{selector}`.{hint} `gpulint rules` lists the rules.")
        prefixes.append(prefix)
    return tuple(prefixes)


def code_prefix(selector: str) -> str | None:
    prefix = "GPU" if selector.upper() == "ALL" else selector.upper()
    if prefix.startswith("GPU") and any(code.startswith(prefix) for code in all_pages()):
        return prefix
    return next((page.code for page in all_pages().values() if page.name == selector.lower()), None)


def nearest(wrong: str, valid: Iterable[str], *, cutoff: float) -> str:
    import difflib

    return next(iter(difflib.get_close_matches(wrong, list(valid), n=1, cutoff=cutoff)), "")


def suggestion(wrong: str, valid: Iterable[str], *, cutoff: float = 0.6) -> str:
    """A sentence naming the nearest valid word, after a space; empty when none is near."""
    word = nearest(wrong, valid, cutoff=cutoff)
    return f" Did you mean `{word}`?" if word else ""


def torch_version(text: str) -> tuple[int, ...]:
    """Reads a version as `torch.__version__` gives it, such as `2.4` or `2.4.1+cu121`."""
    match = re.fullmatch(
        r"(\d{1,3}\.\d{1,3}(?:\.\d{1,3})?)(?:(?:a|b|rc|\.dev|\.post|\+)[\w.+]*)?", text.strip()
    )
    if not match:
        raise UsageError(f"`{text}` is not a PyTorch version. Write it as `2.4` or `2.4.1`.")
    return tuple(map(int, match[1].split(".")))
