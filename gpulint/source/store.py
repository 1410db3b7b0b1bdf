"""The cache folder: compressed JSON, one file an entry. Whatever goes wrong with it costs only time."""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpulint.source.files import read_bytes, replace_file
from gpulint.source.text import SourceError

FOLDER_NAME = ".gpulint_cache"
_MAX_ENTRY_BYTES = 200_000_000
_MARKER_FILES = {
    ".gitignore": b"*\n",
    "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n",  # backup tools skip the folder
}
_OWN_FILE = re.compile(r"[0-9a-f]{24}|\..*\.[0-9a-f]{12}\.tmp|\.gitignore|CACHEDIR\.TAG")


def digest(content: str | bytes) -> str:
    data = content.encode("utf-8", "surrogatepass") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:24]


def _private(folder: str) -> str | None:
    """A place for entries that only this user can open: they quote source, and decide what is reported."""
    is_dedicated = os.path.basename(os.path.realpath(folder)) == FOLDER_NAME
    try:
        status = os.stat(folder)
        is_ours = not hasattr(os, "geteuid") or status.st_uid == os.geteuid()
        if not is_dedicated:
            is_shared = not is_ours or status.st_mode & stat.S_ISVTX
            if is_shared or not all(map(_OWN_FILE.fullmatch, os.listdir(folder))):
                return _private(os.path.join(folder, FOLDER_NAME))  # its mode is not gpulint's to change
        if not (is_ours and stat.S_ISDIR(status.st_mode)):
            return None
        if status.st_mode & 0o077:
            os.chmod(folder, status.st_mode & 0o700)
    except FileNotFoundError:
        pass  # `Store.save` makes it
    except OSError:
        return None
    return folder


class MemoryStore:
    """In place of a cache folder, for the length of a run."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], bytes] = {}

    def load(self, key: str, version: str, hook: Callable[[Any], Any]) -> Any:
        entry = self._entries.get((key, version))
        return entry and json.loads(zlib.decompress(entry), object_hook=hook)

    def save(self, key: str, value: object, version: str, hook: Callable[[Any], Any]) -> None:
        with suppress(RecursionError):
            self._entries[key, version] = zlib.compress(_encoded(value, hook), 1)


def _encoded(value: object, hook: Callable[[Any], Any] | None) -> bytes:
    return json.dumps(value, separators=(",", ":"), check_circular=False, default=hook).encode()


class Store:
    """An entry is replaced whole, so runs may share the folder. A new version takes the old one's place."""

    def __init__(self, folder: str, build: str, *, writes: bool = True) -> None:
        self.writes = writes
        self._folder = _private(folder)
        self._build = build  # entries that another build of gpulint wrote are not read

    def load(self, key: str, version: str = "", hook: Callable[[Any], Any] | None = None) -> Any:
        """What was saved under this key and version, or `None`. `hook` rebuilds JSON objects."""
        if not self._folder:
            return None
        path = os.path.join(self._folder, digest(key))
        try:
            stream = zlib.decompressobj()
            header, _, body = stream.decompress(read_bytes(path), _MAX_ENTRY_BYTES).partition(b"\n")
            if stream.eof and header == self._header(key, version):  # at its end, zlib has checked the sum
                return json.loads(body, object_hook=hook)
        except (SourceError, zlib.error, ValueError, LookupError, TypeError, RecursionError):
            pass
        return None

    def save(
        self, key: str, value: object, version: str = "", hook: Callable[[Any], Any] | None = None
    ) -> None:
        """`hook` stands in for what JSON cannot hold."""
        if not self._folder or not self.writes:
            return
        path = os.path.join(self._folder, digest(key))
        with suppress(OSError, RecursionError):
            body = _encoded(value, hook)
            if not os.path.isdir(self._folder):
                os.makedirs(self._folder, 0o700)
                for name, content in _MARKER_FILES.items():
                    replace_file(os.path.join(self._folder, name), content)
            replace_file(path, zlib.compress(self._header(key, version) + b"\n" + body, 1))

    def _header(self, key: str, version: str) -> bytes:
        return digest(f"{self._build}\n{key}\n{version}").encode()
