"""Reads a test's exception: is it the emulator's limit, or about a device?"""

from __future__ import annotations

import dis
import linecache
import re
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, TracebackType

from gpulint.verify.runs import NEEDS_REAL_CUDA

_BELOW = ("_gpulint_runtime", "torch")
_REFUSED = re.compile(r"gpulint's emulated GPU (cannot run .*)")
_DRIVER_LIBRARY = re.compile(
    r"lib(cuda|cudart|cublas|cudnn|nvrtc|nccl|c10_cuda|torch_cuda|nvidia)[\w.-]*\.so"
)
_DEVICE_WORDS = re.compile(
    r"(?<![a-z])(cpu|cuda|gpu|devices?)(?![a-z])|DID NOT RAISE|not raised", re.IGNORECASE
)
# A tensor's repr, a call's arguments, and pytest's account of each part of an assertion.
_INCIDENTAL = re.compile(
    r"device=('cuda:\d+'|[\w.]+)|torch\.cuda\.\w+|\.(cpu|cuda)\(\)|^ *\+ .*", re.MULTILINE
)


class Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error
        self.text = "".join(traceback.format_exception(error))
        self.headline = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        self._entries = list(_entries(error.__traceback__))

    @property
    def frames(self) -> list[tuple[CodeType, int]]:
        return [(entry.tb_frame.f_code, entry.tb_lineno) for entry in self._entries]

    def limit_of_emulator(self) -> str | None:
        """Why the emulator cannot run the test, if that is what the error says."""
        for error in _chain(self.error):
            message = str(error)
            if refused := _REFUSED.search(message):
                return f"the emulator {refused[1]}"
            if isinstance(error, (ImportError, OSError)) and (library := _DRIVER_LIBRARY.search(message)):
                return f"the emulator cannot load a compiled CUDA extension (it needs {library[0]})"
            if (lacking := NEEDS_REAL_CUDA.search(message)) and not _is_own_check(error):
                return f"the emulator cannot run code that needs real CUDA ({lacking[0]})"
        return None

    def is_about_devices(self, is_test: Callable[[str], bool]) -> bool:
        """By its message, or by the test's line if that is where it was raised."""
        code, row = self.frames[-1] if self.frames else (None, 0)
        line = linecache.getline(code.co_filename, row) if code and is_test(code.co_filename) else ""
        return bool(_DEVICE_WORDS.search(_INCIDENTAL.sub("", f"{self.error}\n{line}")))

    def is_the_gpus_refusal(self, is_test: Callable[[str], bool]) -> bool:
        """Whether the emulator raised it, as a GPU would have, at a call that the library made."""
        packages = [str(each.tb_frame.f_globals.get("__name__")).partition(".")[0] for each in self._entries]
        callers = [code for (code, _), name in zip(self.frames, packages, strict=True) if name not in _BELOW]
        return packages[-1:] == [_BELOW[0]] and bool(callers) and not is_test(callers[-1].co_filename)


def _entries(entry: TracebackType | None) -> Iterator[TracebackType]:
    while entry:
        yield entry
        entry = entry.tb_next


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _is_own_check(error: BaseException) -> bool:
    """Python sees the emulated device, so its "must be a CUDA tensor" is true. Only C++ is misled."""
    last = [*_entries(error.__traceback__)][-1:]
    raised = any(dis.opname[each.tb_frame.f_code.co_code[each.tb_lasti]] == "RAISE_VARARGS" for each in last)
    return raised and bool(re.search("must be (a CUDA tensor|on CUDA)", str(error)))
