"""Reads and writes files."""

from __future__ import annotations

import json
import os
import stat
import tokenize
from contextlib import suppress

from gpulint.source.notebook import notebook_text
from gpulint.source.text import (
    NATIVE_SUFFIXES,
    NOTEBOOK_SUFFIX,
    LimitError,
    SourceError,
    SourceText,
    normal_form,
)

MAX_SOURCE_BYTES = 10_000_000
MAX_NOTEBOOK_BYTES = 100_000_000  # most of a notebook is outputs, which are not analysed
# A file's times are coarse: a second write within the same tick would leave its stamp as it was.
_SETTLED_NANOSECONDS = 2_000_000_000


def read_bytes(path: str) -> bytes:
    """Raises `SourceError`, and never blocks on a pipe or a device."""
    limit = MAX_NOTEBOOK_BYTES if path.endswith(NOTEBOOK_SUFFIX) else MAX_SOURCE_BYTES
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            os.listdir(path)  # for its error: a folder gets here when it could not be searched
        if not stat.S_ISREG(status.st_mode):
            raise SourceError("cannot read the file: it is not a regular file")
        if status.st_size > limit:
            raise LimitError(f"the file is larger than the limit of {limit // 1_000_000} MB")
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        dangling = isinstance(error, FileNotFoundError) and os.path.islink(path)
        cause = "it is a link to a file that does not exist" if dangling else error.strerror
        raise SourceError(f"cannot read the file: {cause}") from error
    except ValueError as error:  # no file can have this name
        raise SourceError(f"cannot read the file: {error}") from error


def encoding_of(path: str, content: bytes) -> str:
    """As the file's own reader takes it: `json`, a compiler, or Python. Raises `SourceError`."""
    if path.endswith(NOTEBOOK_SUFFIX):
        return json.detect_encoding(content)
    if b"\0" in content:
        raise SourceError("the file has null bytes, so it is binary or UTF-16; save it as UTF-8")
    if path.endswith(NATIVE_SUFFIXES):
        return "utf-8"
    # Python takes any bytes beside a `coding:` comment, and any line end; `tokenize` alone does not.
    head = content[:4096].decode(errors="replace").encode().splitlines(keepends=True)
    try:
        return tokenize.detect_encoding(iter(head).__next__)[0]
    except SyntaxError as error:
        raise SourceError(f"cannot decode the file ({error}); save it as UTF-8") from error


def _text(path: str, content: bytes) -> str:
    encoding = encoding_of(path, content)
    try:  # compilers take any bytes in comments
        text = content.decode(encoding, "surrogateescape" if path.endswith(NATIVE_SUFFIXES) else "strict")
    except (LookupError, ValueError) as error:
        row = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise SourceError(f"the file is not valid {encoding}; save it as UTF-8", row) from error
    return normal_form(text.encode(errors="replace").decode())  # no parser takes a lone surrogate


def read_text(path: str) -> str:
    """A source file's text; a notebook's JSON."""
    return _text(path, read_bytes(path))


def decode(path: str, content: bytes) -> SourceText:
    text = _text(path, content)
    if path.endswith(NOTEBOOK_SUFFIX):
        return notebook_text(path, text)
    return SourceText(path, text)


def replace_file(path: str, content: bytes, *, like: os.stat_result | None = None) -> None:
    """Leaves the old content or the new, never a part. `like` gives the mode and owner to keep."""
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if like:
                with suppress(OSError, AttributeError):  # only root may give a file away
                    os.chown(temporary, like.st_uid, like.st_gid)
                os.chmod(temporary, stat.S_IMODE(like.st_mode))
            file.write(content)
            if like:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def save(path: str, content: bytes) -> None:
    """Writes a file of the user's: whole or not at all, through links, and keeping its mode."""
    # A stream may lead to a log file, which must not be replaced.
    if path.startswith(("/dev/std", "/dev/fd/")) or (os.path.exists(path) and not os.path.isfile(path)):
        with open(path, "ab") as device:
            device.write(content)
        return
    path = os.path.realpath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    replace_file(path, content, like=os.stat(path) if os.path.exists(path) else None)


def shown_path(path: str) -> str:
    """Relative to the working directory where it lies below it."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def stamp_of(path: str, now: int) -> list[int] | None:
    """`None` for a file that had only just been written at `now`."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if max(status.st_mtime_ns, status.st_ctime_ns) > now - _SETTLED_NANOSECONDS:
        return None
    return [status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino]
