"""How often plain `--verify` reaches a verdict on findings in real packages.

    (cd FOLDER && gpulint --isolated --output-format json . > REPORT)
    python benchmarks/emulator_findings.py FOLDER REPORT [FOLDER REPORT ...]

Each folder holds an unpacked package, whose requirements must be installed. The sample is drawn from
all the errors and warnings together. This runs the packages' code.
"""

from __future__ import annotations

import argparse
import json
import random
from collections import Counter
from pathlib import Path

from gpulint.findings import Finding, Place, Position, Severity
from gpulint.verify import VerifyOptions, verify


def read_report(folder: Path, report: Path) -> list[Finding]:
    def place(entry: dict) -> Place:
        start, end = (Position(**entry[key]) for key in ("location", "end_location"))
        return Place(str(folder / entry["filename"]), start, end)

    return [
        Finding(item["code"], Severity(item["severity"]), "", place(item), tuple(map(place, item["related"])))
        for item in json.loads(report.read_text())
        if item["severity"] != "note" and not item["code"].startswith("GPU0")  # These claim no fault.
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--keep")
    args = parser.parse_args()
    folders = [folder.resolve() for folder in args.paths[::2]]
    findings = [each for pair in zip(folders, args.paths[1::2], strict=True) for each in read_report(*pair)]
    sample = random.Random(args.seed).sample(findings, args.count)
    files = [str(path) for folder in folders for path in folder.rglob("*.py")]
    verdicts: Counter[str] = Counter()
    for finding in verify(sample, files, VerifyOptions(timeout=args.timeout, keep=args.keep)):
        if seen := finding.verification:
            verdicts[seen.verdict] += 1
            where = f"{'/'.join(Path(finding.place.filename).parts[-3:])}:{finding.place.start.row}"
            print(f"{seen.verdict:12} {finding.code} {where}  {seen.evidence}")
    print(f"{len(sample)} drawn from {len(findings)} findings: {dict(verdicts)}")


if __name__ == "__main__":
    main()
