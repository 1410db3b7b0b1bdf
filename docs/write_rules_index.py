"""Writes docs/rules.md from the rules' pages. Run it as `make docs`."""

from itertools import groupby
from pathlib import Path

from gpulint.engine.pages import all_pages
from gpulint.report.catalogue import catalogue

INTRODUCTION = """\
<!-- Generated from the rules' pages by `make docs`. -->

# Rules

An **error** raises on a GPU or gives wrong results. A **warning** is slow or fragile. A **note** marks a risk
whose harm is not proved, and fails a run only under `--strict`. A single finding may be more or less
severe than its rule. `gpulint explain CODE` prints a rule's page in the terminal.
"""
FAMILIES = {
    "GPU0": "The check itself",
    "GPU1": "Devices",
    "GPU2": "Streams and ordering",
    "GPU3": "TF32 and global switches",
    "GPU4": "Dynamic shapes",
    "GPU5": "CUDA and C++",
    "GPU6": "Several GPUs and processes",
}


def index() -> str:
    lines = [INTRODUCTION.rstrip()]
    for family, entries in groupby(catalogue(), lambda entry: entry.code[:4]):
        lines += [
            "",
            f"## {FAMILIES.get(family, family)}",
            "",
            "| Code | Name | Severity | Finds |",
            "| --- | --- | --- | --- |",
        ]
        for entry in entries:
            page = "/".join(all_pages()[entry.code].path.parts[-2:])
            severity = entry.severity if entry.default else f"{entry.severity}, off by default"
            summary = entry.summary.replace("|", "\\|")
            lines.append(f"| [{entry.code}](../rules/{page}) | {entry.name} | {severity} | {summary} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("rules.md").write_text(index(), encoding="utf-8")
