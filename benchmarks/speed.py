"""Measures gpulint beside flake8, TorchFix and a bare LibCST parse, in one run. Run it as `make benchmark`.

Times are CPU seconds with one job, so they hold on a busy machine. The peers and the packages are
downloaded once into the work folder; the packages are only read.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gpulint.rules
from releases import unpacked

SMALL, LARGE = "kornia==0.7.4", "transformers==4.46.3"
EDITED = (
    "models/llama/configuration_llama.py",
    "models/bert/tokenization_bert.py",
    "models/vit/modeling_vit.py",
    "optimization.py",
    "models/llama/modeling_llama.py",
    "models/bert/modeling_bert.py",
    "models/whisper/modeling_whisper.py",
    "generation/utils.py",
    "trainer.py",
    "modeling_utils.py",
)
FLAKE8, TORCHFIX = "flake8==7.5.0", "torchfix==0.7.0"
GPULINT = [sys.executable, "-m", "gpulint", "--isolated", "--jobs", "1"]
BARE_PARSE = (
    "import libcst, pathlib\nfor f in pathlib.Path().rglob('*.py'): libcst.parse_module(f.read_bytes())"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: int  # of the largest process


def measure(command: list[str], folder: Path, repeats: int) -> Cost:
    seconds, peak = [], 0
    for _ in range(repeats):
        with tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            errors.seek(0)
            if process.returncode not in (0, 1) or b"Traceback" in errors.read():
                sys.exit(f"`{' '.join(command)}` failed in {folder}")
        seconds.append(usage.ru_utime + usage.ru_stime)
        peak = max(peak, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10))
    return Cost(statistics.median(seconds), peak)


def peer(requirement: str, work: Path) -> str:
    """Each in an environment of its own: flake8 would run the others as plugins."""
    environment = work / requirement.replace("==", "-")
    program = environment / "bin" / requirement.split("==")[0]
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "--quiet", requirement], check=True)
    return str(program)


def unpack(requirement: str, work: Path, folder: Path) -> Path:
    return shutil.copytree(unpacked(requirement, work), folder, dirs_exist_ok=True)


def lines_in(folder: Path) -> int:
    return sum(file.read_bytes().count(b"\n") for file in folder.rglob("*.py"))


def table(title: str, costs: dict[str, Cost]) -> None:
    """The last column is each row's time over the first row's."""
    print(f"\n{title}\n\n| | CPU seconds | Peak MB | Time, relative |\n| --- | ---: | ---: | ---: |")
    base = next(iter(costs.values())).seconds
    for name, cost in costs.items():
        print(f"| {name} | {cost.seconds:.2f} | {cost.megabytes} | {cost.seconds / base:.2f} |", flush=True)


def peers(work: Path, scratch: Path, repeats: int) -> None:
    folder = unpack(SMALL, work, scratch)
    time.sleep(2)  # the cache does not trust a file that was written a moment ago
    measure(GPULINT, folder, 1)
    costs = {
        "gpulint, no cache": measure([*GPULINT, "--no-cache"], folder, repeats),
        "gpulint, cached": measure(GPULINT, folder, repeats),
        "bare LibCST parse": measure([sys.executable, "-c", BARE_PARSE], folder, repeats),
        FLAKE8: measure([peer(FLAKE8, work), "--isolated", "-j1", "."], folder, repeats),
        TORCHFIX: measure([peer(TORCHFIX, work), "-j1", "."], folder, 1),
    }
    table(f"{SMALL}, {lines_in(folder):,} lines", costs)


def growth(work: Path, scratch: Path, repeats: int) -> None:
    """The copies are packages of one project, under different names."""
    original = unpack(SMALL, work, scratch / "one")
    for number in range(10):
        copy = shutil.copytree(original / "kornia", scratch / "ten" / f"kornia{number}")
        for file in copy.rglob("*.py"):
            file.write_bytes(file.read_bytes().replace(b"kornia", copy.name.encode()))
    costs = {
        f"{lines_in(folder):,} lines": measure([*GPULINT, "--no-cache"], folder, count)
        for folder, count in ((original, repeats), (scratch / "ten", 1))
    }
    table(f"{SMALL} once and ten times over, no cache", costs)


def large(work: Path, scratch: Path, repeats: int) -> None:
    folder = unpack(LARGE, work, scratch)
    time.sleep(2)
    costs = {
        "gpulint, filling the cache": measure(GPULINT, folder, 1),
        "gpulint, cached": measure(GPULINT, folder, repeats),
    }
    table(f"{LARGE}, {lines_in(folder):,} lines", costs)


def edits(work: Path, scratch: Path, repeats: int) -> None:
    """The two tools take turns, so that the machine's load falls on both alike."""
    folder, flake8 = unpack(LARGE, work, scratch), peer(FLAKE8, work)
    time.sleep(2)
    print(f"\n{LARGE}, one file after an edit\n\n| File | Lines | flake8 | gpulint | Ratio |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name in EDITED:
        file = folder / "transformers" / name
        lines, rounds = file.read_bytes().count(b"\n"), []
        commands = [flake8, "--isolated", str(file)], [*GPULINT, str(file)]
        measure(commands[1], folder, 1)
        for _ in range(repeats):
            with file.open("a") as text:
                text.write("EDITED = True\n")
            rounds.append([measure(command, folder, 1).seconds for command in commands])
        theirs, ours = map(statistics.median, zip(*rounds, strict=True))
        print(f"| `{name}` | {lines:,} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.1f} |", flush=True)


def folders(paths: list[Path], work: Path, repeats: int) -> None:
    print("\n| Folder | Lines | flake8 | gpulint, no cache | Ratio | Peak MB |" + "\n| --- |" + " ---: |" * 5)
    for path in paths:
        theirs = measure([peer(FLAKE8, work), "--isolated", "-j1", "."], path, repeats).seconds
        ours = measure([*GPULINT, "--no-cache"], path, repeats)
        times = f"{theirs:.2f} | {ours.seconds:.2f} | {ours.seconds / theirs:.1f}"
        print(f"| {path.name} | {lines_in(path):,} | {times} | {ours.megabytes} |", flush=True)


def main() -> None:
    parts = {"peers": peers, "growth": growth, "large": large, "edits": edits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="run just this part")
    parser.add_argument("--repeats", type=int, default=3, help="of the short runs, for their median")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent.parent / "build/benchmark")
    parser.add_argument("--folder", type=Path, action="append", help="in their place, time this project")
    flags = parser.parse_args()
    flags.work.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(Path(gpulint.__file__).parent, quiet=1)  # as pip has done for flake8
    compileall.compile_dir(Path(gpulint.rules.__file__).parent, quiet=1)
    if flags.folder:
        folders(flags.folder, flags.work.resolve(), flags.repeats)
    for name in flags.only or (() if flags.folder else parts):
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](flags.work.resolve(), Path(scratch), flags.repeats)


if __name__ == "__main__":
    main()
