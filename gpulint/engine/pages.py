"""The rules' pages. They name every rule, and reading them does not import the analysis."""

from __future__ import annotations

import importlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Page(NamedTuple):
    code: str
    name: str
    path: Path
    text: str

    @property
    def summary(self) -> str:
        """The paragraph under the title."""
        return " ".join(self.text.split("\n\n")[1].split())

    @property
    def explanation(self) -> str:
        """The page for readers: the examples' test expectations become plain remarks."""
        text = re.sub(r"(#|//) expect: ", r"\1 flagged: ", self.text)
        return re.sub(r'^(```\w*).* title="([^"]*)".*$', r"`\2`:\n\1", text, flags=re.MULTILINE)


def rules_folder() -> Path:
    return Path(importlib.import_module("gpulint.rules").__path__[0])


@cache
def all_pages() -> dict[str, Page]:
    """Every page by its rule's code, in order."""
    pages = {}
    for path in rules_folder().glob("*/*.md"):
        text = path.read_text(encoding="utf-8")
        if not (title := re.match(r"# (GPU\d+) (\S+)\n", text)):
            raise ValueError(f"{path} must begin with a title such as `# GPU109 the-name`")
        code, name = title.groups()
        pages[code] = Page(code, name, path, text)
    return dict(sorted(pages.items()))
