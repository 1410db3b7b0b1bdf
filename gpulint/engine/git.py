"""Reads a project as it was at a merge base. Only git's plumbing is used, which writes nothing."""

from __future__ import annotations

import io
import os
import subprocess
from collections.abc import Sequence

from gpulint.engine.discovery import SUFFIXES
from gpulint.engine.settings import UsageError
from gpulint.source.files import shown_path
from gpulint.source.text import CONFIGURATION_SUFFIXES
from gpulint.source.walk import ancestors

_LAUNCH_FILES = (".sh", ".slurm", ".sbatch", ".ini", ".env", ".python-version", "requirements.txt")
_READ_BY_THE_ANALYSIS = (*SUFFIXES, *CONFIGURATION_SUFFIXES, ".json", *_LAUNCH_FILES)
_LINK, _SUBMODULE = "120000", "160000"
_DEEPEN = "Run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."


class History:
    """A repository's working tree against the merge base of `HEAD` and a ref. Raises `UsageError`."""

    def __init__(self, path: str, ref: str) -> None:
        """`path` is any file or folder in the working tree."""
        path = os.path.abspath(path)
        self._top = folder = path if os.path.isdir(path) else os.path.dirname(path)
        top = self._git("rev-parse", "--show-toplevel", failure=f"no git repository holds {folder}")
        top_folder = os.fsdecode(top).removesuffix("\n")
        # Spelt as the checked files are, which may be through a link.
        self._top = next((one for one in ancestors(folder) if os.path.samefile(one, top_folder)), top_folder)
        self._base = self._merge_base(ref)

    def earlier_contents(self, checked: Sequence[str]) -> dict[str, bytes | None]:
        """What each file that may differ held at the merge base; `None` where there was none."""
        if outside := next((one for one in checked if not one.startswith(os.path.join(self._top, ""))), None):
            raise UsageError(f"--changed-since: {shown_path(outside)} is outside the repository {self._top}.")
        tree = {}
        for row in self._names("ls-tree", "-r", "-z", self._base):
            details, _, name = row.partition("\t")
            mode, _, blob = details.split()
            tree[self._path(name)] = mode, blob
        differing = self._names("diff-index", "-z", "--name-only", "--ignore-submodules", self._base, "--")
        differing += self._names("ls-files", "-z", "--others", "--exclude-standard")
        submodules = tuple(os.path.join(path, "") for path, (mode, _) in tree.items() if mode == _SUBMODULE)
        named = set(checked)
        paths = {
            one for one in map(self._path, differing) if one in named or one.endswith(_READ_BY_THE_ANALYSIS)
        }
        paths |= {one for one in named - tree.keys() if not one.startswith(submodules)}
        kept = sorted(one for one in paths & tree.keys() if tree[one][0] not in (_LINK, _SUBMODULE))
        contents = self._contents([tree[one][1] for one in kept])
        return dict.fromkeys(paths - tree.keys()) | dict(zip(kept, contents, strict=True))

    def _merge_base(self, ref: str) -> str:
        is_shallow = self._git("rev-parse", "--is-shallow-repository").strip() == b"true"
        commits = []
        for name in "HEAD", ref:
            commits.append(self._git("rev-parse", "-q", "--verify", "--end-of-options", name + "^{commit}"))
            if not commits[-1].strip().isalnum():
                cause = (
                    "the repository has no commit yet" if name == "HEAD" else f"git knows no commit `{ref}`"
                )
                advice = f" This clone is shallow. {_DEEPEN}" if is_shallow else ""
                raise UsageError(f"--changed-since: {cause}.{advice}")
        if base := self._git("merge-base", *(commit.decode().strip() for commit in commits)):
            return base.decode().strip()
        if is_shallow:
            raise UsageError(
                f"--changed-since: this shallow clone lacks the merge base with `{ref}`. {_DEEPEN}"
            )
        raise UsageError(f"--changed-since: HEAD and `{ref}` have no commit in common.")

    def _contents(self, blobs: list[str]) -> list[bytes]:
        answers = io.BytesIO(self._git("cat-file", "--batch", given="".join(f"{one}\n" for one in blobs)))
        contents = []
        for blob in blobs:
            size = answers.readline().split()[-1]
            if not size.isdigit():
                raise UsageError(f"--changed-since: the repository lacks the object {blob}.")
            contents.append(answers.read(int(size) + 1)[:-1])
        return contents

    def _path(self, name: str) -> str:
        return os.path.join(self._top, *name.split("/"))

    def _names(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._git(*arguments)).split("\0")[:-1]

    def _git(self, *arguments: str, given: str = "", failure: str = "git failed") -> bytes:
        """Empty where git answers "no", which is its status 1."""
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", self._top, *arguments]
        try:
            done = subprocess.run(command, input=given.encode(), capture_output=True)
        except OSError as error:
            raise UsageError(f"--changed-since cannot run git: {error.strerror}.") from error
        if done.returncode not in (0, 1):
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise UsageError(f"--changed-since: {failure} ({said})")
        return done.stdout
