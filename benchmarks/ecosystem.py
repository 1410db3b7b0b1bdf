"""Checks pinned packages and prints the findings added and removed since the stored run.

Run it as `make ecosystem`, before a change and after. The first run is stored in `build/ecosystem.tsv`,
whose last column takes your labels: fault, harmless or wrong.
"""

import argparse
import csv
import random
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from releases import findings, unpacked

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HERE = Path(__file__).parent
STORED = HERE.parent / "build" / "ecosystem.tsv"
LABELS = ("fault", "harmless", "wrong")


class Place(NamedTuple):
    release: str
    file: str
    row: int
    column: int
    code: str

    def __str__(self) -> str:
        return f"{self.release} {self.file}:{self.row}:{self.column} {self.code}"


def stored_run() -> dict[Place, str]:
    """Each place with its label, which is empty if nobody has read it."""
    if not STORED.exists():
        return {}
    with STORED.open(newline="", encoding="utf-8") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    return {
        Place(release, name, int(row), int(column), code): label
        for release, name, row, column, code, label in rows
    }


def store(labels: dict[Place, str]) -> None:
    STORED.parent.mkdir(exist_ok=True)
    with STORED.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow([*Place._fields, "label"])
        writer.writerows([*place, label] for place, label in sorted(labels.items()))


def check(release: str, work: Path) -> dict[Place, str]:
    """Each place with its message."""
    print(f"checking {release}", file=sys.stderr)
    found = {}
    for one in findings(unpacked(release, work)):
        file = one["filename"] + (f":cell {one['cell']}" if one["cell"] else "")
        found[Place(release, file, **one["location"], code=one["code"])] = one["message"]
    return found


def print_precision(labels: dict[Place, str]) -> None:
    counts = Counter((place.code, label) for place, label in labels.items() if label)
    print(
        "| Rule | Findings | Read | Faults | Harmless | Wrong |\n| --- | ---: | ---: | ---: | ---: | ---: |"
    )
    for code in [*sorted({place.code for place in labels}), ""]:
        found = sum(place.code.startswith(code) for place in labels)
        tally = [
            sum(n for key, n in counts.items() if key[0].startswith(code) and key[1] == label)
            for label in LABELS
        ]
        print(f"| {code or 'All'} | {found} | {sum(tally)} | {' | '.join(map(str, tally))} |")


def main() -> None:
    groups = tomllib.loads((HERE / "ecosystem.toml").read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", choices=list(groups), help="only these packages")
    parser.add_argument(
        "--work", type=Path, default=HERE.parent / "build" / "releases", help="where they are unpacked"
    )
    parser.add_argument(
        "--update", action="store_true", help="store this run, keeping the labels that still apply"
    )
    parser.add_argument(
        "--draw", type=int, metavar="N", help="check nothing; list N stored findings, drawn at random"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", action="store_true", help="check nothing; tabulate the stored labels")
    options = parser.parse_args()

    releases = [
        release for name, group in groups.items() if options.group in (None, name) for release in group
    ]
    stored = stored_run()
    before = {place: label for place, label in stored.items() if place.release in releases}
    if options.draw:
        print(*random.Random(options.seed).sample(sorted(before), min(options.draw, len(before))), sep="\n")
    elif options.precision:
        print_precision(before)
    else:
        now = {
            place: message for release in releases for place, message in check(release, options.work).items()
        }
        for place in sorted(before.keys() ^ now.keys()):
            print(f"+ {place} {now[place]}" if place in now else f"- {place} {before[place]}")
        added, removed = len(now.keys() - before.keys()), len(before.keys() - now.keys())
        print(f"{len(now)} findings: {added} added, {removed} removed")
        if options.update or not before:
            others = {place: label for place, label in stored.items() if place not in before}
            store(others | {place: before.get(place, "") for place in now})


if __name__ == "__main__":
    main()
