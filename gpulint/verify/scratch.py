"""The folder that a made-up call works in, with a throwaway copy of the project.

Each file has its place in the copy under its whole real path. What is not worth copying is a link to the
original, which confined code can read and cannot change.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from gpulint.verify.options import VerifyError

_PREFIX = "gpulint-"
_MOST_ENTRIES = 2000
_MOST_BYTES = 64 << 20
_LARGEST_FILE = 4 << 20
_BLOCK = 4096  # what even an empty file costs
# Compilers and libraries fail when they cannot write to these.
_CACHES = (
    *("TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH"),
    *("CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "NUMBA_CACHE_DIR", "MPLCONFIGDIR", "TMPDIR"),
)


class Scratch:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.prefix = os.path.join(folder, "copy")  # of every path in the copy
        self._entries, self._bytes = _MOST_ENTRIES, _MOST_BYTES

    def copy_of(self, path: str) -> str:
        return self.prefix + os.path.realpath(path)

    def variables(self) -> dict[str, str]:
        """The environment that leads a process to the copy."""
        paths = map(os.path.realpath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
        copied = (self.copy_of(path) if os.path.exists(self.copy_of(path)) else path for path in paths)
        home, cache = map(self.copy_of, _homes())
        return {
            **{name: os.path.join(self.folder, name.lower()) for name in _CACHES},
            "HOME": home,
            "XDG_CACHE_HOME": cache,
            "PYTHONPATH": os.pathsep.join(copied),
        }

    def fill(self, roots: Sequence[str], files: Collection[str]) -> None:
        """Copies `files`, and as much of `roots` as the budget allows, from the top down."""
        for name in _CACHES:
            os.mkdir(os.path.join(self.folder, name.lower()))
        tops = [Path(root).resolve() for root in roots]
        needed = {Path(file).resolve() for file in files}
        ends = {*tops, *(Path(home).resolve() for home in _homes()), *(file.parent for file in needed)}
        way = sorted({*ends, *(parent for end in ends for parent in end.parents)})
        for folder in way:
            os.makedirs(f"{self.prefix}{folder}", exist_ok=True)
        for file in needed:
            shutil.copy2(file, f"{self.prefix}{file}")
        within = [folder for folder in way if any(map(folder.is_relative_to, tops))]
        for folder in set(way) - set(within):
            for entry in _listing(folder, _MOST_ENTRIES):
                self._link(entry)
        queue = deque((folder, _listing(folder)) for folder in within)
        while queue:
            folder, entries = queue.popleft()
            for entry in entries:
                try:
                    queue += self._copy(entry, folder)
                except OSError:  # It cannot be read, or has just gone.
                    self._link(entry)

    def _link(self, entry: os.DirEntry[str]) -> None:
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            os.symlink(os.readlink(entry) if entry.is_symlink() else entry, self.prefix + entry.path)

    def _copy(self, entry: os.DirEntry[str], folder: Path) -> list[tuple[Path, list[os.DirEntry[str]]]]:
        """Gives the folder that is now to be filled, if any."""
        copy, status = self.prefix + entry.path, entry.stat(follow_symlinks=False)
        if status.st_dev == folder.stat().st_dev and not os.path.lexists(copy):  # A mount may be slow.
            if entry.is_file(follow_symlinks=False) and status.st_size <= min(_LARGEST_FILE, self._bytes):
                self._bytes -= max(status.st_size, _BLOCK)
                shutil.copy2(entry, copy)
                return []
            if entry.is_dir(follow_symlinks=False) and not _is_tooling(entry):
                inner = _listing(Path(entry), self._entries)
                if len(inner) < self._entries:
                    self._entries -= len(inner) + 1
                    os.mkdir(copy)
                    return [(Path(entry), inner)]
        self._link(entry)
        return []


def _homes() -> tuple[str, str]:
    """New files can be made in the copies of these, and the checkpoints cached there can still be read."""
    home = os.path.expanduser("~")
    return home, os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")


def _listing(folder: Path, most: int | None = None) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sorted(islice(entries, most), key=lambda entry: entry.name)
    return []


def _is_tooling(folder: os.DirEntry[str]) -> bool:
    named = folder.name.startswith((".", "__pycache__", _PREFIX))
    return named or os.path.exists(os.path.join(folder, "pyvenv.cfg"))


@contextlib.contextmanager
def scratch_with(roots: Sequence[str] = (), files: Collection[str] = ()) -> Iterator[Scratch]:
    # `TemporaryDirectory` is no use here: in older Pythons, its clean-up changes modes through links.
    scratch = Scratch(os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX)))
    try:
        try:
            scratch.fill(roots, files)
        except OSError as error:
            raise VerifyError(f"cannot make a throwaway copy of the project: {error}") from error
        yield scratch
    finally:
        shutil.rmtree(scratch.folder, ignore_errors=True)
