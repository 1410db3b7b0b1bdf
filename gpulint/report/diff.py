"""`--diff`: a patch that `git apply` and `patch -p1` take, whatever the file's encoding and line ends."""

from __future__ import annotations

import difflib
import io
import os

from gpulint.source.files import shown_path


def render(path: str, before: bytes, after: bytes) -> bytes:
    name = os.fsencode(shown_path(path).replace(os.sep, "/")).lstrip(b"/")
    old, new = (io.BytesIO(content).readlines() for content in (before, after))
    lines = difflib.diff_bytes(difflib.unified_diff, old, new, _header(b"a/" + name), _header(b"b/" + name))
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )


def _header(name: bytes) -> bytes:
    """Quoted as git does it."""
    if any(byte < 32 or byte in b'"\\\x7f' for byte in name):
        return b'"%s"' % b"".join(
            b"\\%03o" % byte if byte < 32 or byte in b'"\\\x7f' else bytes([byte]) for byte in name
        )
    return name + b"\t" if b" " in name else name
