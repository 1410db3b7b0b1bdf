"""Plants bugs of the four core kinds in real training projects, one at a time, and counts those found.

A bug is found if a finding of its kind points at a line that planting it wrote.
"""

import argparse
import difflib
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from releases import findings

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HERE = Path(__file__).parent
CODES = {
    "device": ("GPU101", "GPU102", "GPU103", "GPU104"),
    "synchronisation": ("GPU107", "GPU2"),
    "tf32": ("GPU301", "GPU302"),
    "shapes": ("GPU401", "GPU403"),
}
_NOT_SOURCE = shutil.ignore_patterns(".git", "*.png", "*.jpg", "*.gif", "*.wav", "*.pt", "*.pth", "*.ipynb")


def plant(root: Path, edits: list[list[str]]) -> set[tuple[str, int]]:
    """Each edit is a file, a text and what replaces it; `@@` there stands for the text. Gives new lines."""
    originals = {file: (root / file).read_text(encoding="utf-8") for file, _, _ in edits}
    texts, written = dict(originals), set()
    for file, old, new in edits:
        if old not in texts[file]:
            sys.exit(f"{root.name}/{file} does not hold {old!r}; check out the commit in planted.toml")
        texts[file] = texts[file].replace(old, new.replace("@@", old), 1)
    for file, text in texts.items():
        (root / file).write_text(text, encoding="utf-8")
        matcher = difflib.SequenceMatcher(None, originals[file].split("\n"), text.split("\n"), autojunk=False)
        for change, _, _, first, last in matcher.get_opcodes():
            written |= {(file, row + 1) for row in range(first, last) if change != "equal"}
    return written


def code_found(checkout: Path, program: str, bug: dict) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        root = shutil.copytree(checkout, Path(scratch) / checkout.name, ignore=_NOT_SOURCE)
        written = plant(root, bug["edits"])
        for finding in findings(root, *{program, *(file for file, _ in written if file.endswith(".py"))}):
            places = {(one["filename"], one["location"]["row"]) for one in [finding, *finding["related"]]}
            if finding["code"].startswith(CODES[bug["kind"]]) and places & written:
                return finding["code"]
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", type=Path, help="a folder with a clone of each repository")
    parser.add_argument("words", nargs="*", help="only bugs whose round, repository or kind has one of these")
    arguments = parser.parse_args()
    planted, found = Counter(), Counter()
    for project in tomllib.loads((HERE / "planted.toml").read_text(encoding="utf-8"))["project"]:
        checkout = arguments.checkouts / project["repository"].partition("/")[2]
        for bug in project["bug"]:
            name = f"{project['round']} {project['repository']} {bug['kind']}"
            if arguments.words and not any(word in name for word in arguments.words):
                continue
            if not checkout.is_dir():
                sys.exit(f"clone {project['repository']} from GitHub to {checkout}, at {project['commit']}")
            code = code_found(checkout, project["program"], bug)
            print(f"{code or 'missed':7}{name}", flush=True)
            planted.update([bug["kind"], "all"])
            found.update([bug["kind"], "all"] if code else [])
    print(", ".join(f"{kind} {found[kind]} of {planted[kind]}" for kind in (*CODES, "all")))


if __name__ == "__main__":
    main()
