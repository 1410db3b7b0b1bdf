"""Gives up, on Linux, the right to change anything outside one folder, and then becomes a command.

This is a program of its own, because the loss is for good and passes to every child. Its arguments are one
JSON object and the command's words.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import resource
import socket
import sys
from collections.abc import Sequence

_LARGEST_FILE = 4 << 30
# No version of Landlock covers these, and seccomp cannot tell one path from another. They succeed and do
# nothing, so that `shutil.copy` and the like still work.
_METADATA_CALLS = (
    *("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat"),
    *("utime", "utimes", "futimesat", "utimensat", "setxattr", "lsetxattr", "fsetxattr", "setxattrat"),
    *("removexattr", "lremovexattr", "fremovexattr", "removexattrat", "file_setattr"),
)
_CHATTR_REQUESTS = (0x40086602, 0x401C5820)  # FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR
_TRUNCATE_ABI = 3  # Linux 6.2


def _restrict_paths(folder: str, devices: Sequence[str]) -> int:
    """Gives the kernel's version of Landlock."""
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope, abi_version, fs_for_abi

    changes = fs_for_abi(abi_version()) & ~(AccessFS.EXECUTE | AccessFS.READ_FILE | AccessFS.READ_DIR)
    with Ruleset(handled_fs=changes, handled_net=AccessNet.NONE, scoped=Scope.SIGNAL) as rules:
        rules.allow_path(folder, changes & ~(AccessFS.MAKE_BLOCK | AccessFS.MAKE_CHAR))
        for device in devices:
            rules.allow_path(device, AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV)
        rules.restrict()
        return rules.abi_version


def _restrict_calls(abi: int) -> None:
    from seccompy import ArgCmp, CmpOp, Filter, syscall_nr

    calls = Filter()

    def answer(name: str, error: int, *conditions: ArgCmp) -> None:
        try:
            number = syscall_nr(name)
        except ValueError:  # Arm has only the newer form of some calls.
            return
        calls.errno(number, error, args=conditions)

    for name in _METADATA_CALLS:
        answer(name, 0)
    for request in _CHATTR_REQUESTS:
        answer("ioctl", errno.EPERM, ArgCmp(1, CmpOp.MASKED_EQ, request, 0xFFFFFFFF))
    # A database, a daemon or a remote store would make the change on the code's behalf.
    answer("connect", errno.EACCES)
    answer("socket", errno.EACCES, ArgCmp(0, CmpOp.NE, socket.AF_UNIX))
    answer("io_uring_setup", errno.ENOSYS)  # Its operations would pass by this filter.
    if abi < _TRUNCATE_ABI:  # These are the ways to empty a file without opening it for writing.
        answer("truncate", errno.EACCES)
        answer("openat2", errno.ENOSYS)
        for name, flags in (("open", 1), ("openat", 2)):
            for mode in (os.O_RDONLY, os.O_ACCMODE):
                emptying = ArgCmp(flags, CmpOp.MASKED_EQ, os.O_TRUNC | mode, os.O_TRUNC | os.O_ACCMODE)
                answer(name, errno.EACCES, emptying)
    calls.load()


def main() -> None:
    job, words = json.loads(sys.argv[1]), sys.argv[2:]
    sys.path += job["libraries"]
    try:
        abi = _restrict_paths(job["folder"], job["devices"])
    except OSError as error:
        sys.exit(f"Landlock, which needs Linux 5.13 or later and must be enabled, is not available: {error}")
    try:
        _restrict_calls(abi)
    except OSError as error:
        sys.exit(f"seccomp is not available: {error}")
    for limit, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_FSIZE, _LARGEST_FILE)):
        with contextlib.suppress(ValueError):  # It is lower already.
            resource.setrlimit(limit, (most, most))
    os.execv(words[0], words)


if __name__ == "__main__":
    main()
