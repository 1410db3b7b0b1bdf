"""Under lifting: whether a tensor on the wrong device is the library's doing, or lifting's.

A test written for the GPU would have moved whatever the library made without knowing of one. So the library
answers only for a host tensor that it makes with a GPU tensor in hand, or on import, or that `Module.to`
cannot reach.
"""

from __future__ import annotations

import itertools
import sys
from types import FrameType, ModuleType
from typing import Any

import torch

from . import journal, sites
from .ops import names
from .state import Block, Call, block_of, thread

_COMPARISONS = names(
    "equal allclose isclose eq ne lt le gt ge sub __eq__ __ne__ __lt__ __le__ __gt__ __ge__ __sub__ __rsub__"
)
_TO_NUMPY = names("numpy __array__")
_IN_PLACE = names("__setitem__ __iadd__ __isub__ __imul__ __idiv__ __itruediv__ __iand__ __ior__ __ixor__")
_RUNTIME = __name__.partition(".")[0]
_TEST_RUNNERS = ("_pytest", "unittest")
_MOST_OBJECTS = 200

lifting = False
constructing = 0  # how many modules that will be lifted are being built


def lifts(frame: FrameType) -> bool:
    return lifting and sites.is_test(frame.f_code.co_filename)


def in_lifted_test(call: Call) -> bool:
    return lifting and (call.where.site is None or call.where.site.in_test)


def is_librarys_doing(kind: str, name: str, site: sites.Site) -> bool:
    """For a host tensor that is being made now."""
    # A device that came as an argument or a setting was the test's to choose.
    if constructing or (kind == "chosen" and name != "cpu" and "cpu" not in site.code.co_consts):
        return False
    frame: FrameType | None = sys._getframe(1)
    while frame and not sites.is_test(frame.f_code.co_filename):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _TEST_RUNNERS:
            break
        if frame.f_code.co_name == "<module>":
            return sites.is_own(frame)
        if package not in ("torch", _RUNTIME) and _holds_gpu(list(frame.f_locals.values())):
            journal.covered(site, True)
            return True
        frame = frame.f_back
    return False


def _holds_gpu(values: list[Any]) -> bool:
    """A search, breadth first, of containers and of objects' attributes."""
    with torch._C.DisableTorchFunction():
        for value in itertools.islice(values, _MOST_OBJECTS):
            kind = type(value)
            if issubclass(kind, torch.Tensor):
                if block_of(value).device >= 0:
                    return True
            elif kind is torch.device or kind is str:
                if str(value).partition(":")[0] == "cuda":
                    return True
            else:
                values += _parts(value)
    return False


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if issubclass(kind, (list, tuple, dict)):
        return list(itertools.islice(dict.values(value) if issubclass(kind, dict) else value, 16))
    if issubclass(kind, (type, ModuleType)) or not kind.__dictoffset__:
        return []
    attributes = object.__getattribute__(value, "__dict__").values()
    return [each for each in attributes if type(each) not in (int, float, bool, type(None)) and _filled(each)]


def _filled(value: Any) -> bool:
    """A module has a dozen empty tables of hooks."""
    return not issubclass(type(value), dict) or dict.__len__(value) > 0


def excuses_mixing(on_host: list[Block]) -> bool:
    call = thread.call
    if not (lifting and call and on_host):
        return False
    compares = call.name in _COMPARISONS and in_lifted_test(call)
    if not compares and any(root.blamed for block in on_host for root in block.roots):
        return False
    in_place = call.name in _IN_PLACE or (call.name.endswith("_") and not call.name.endswith("__"))
    call.retry_on = "first" if in_place else "cuda"
    return True


def excuses_gpu_argument(block: Block) -> bool:
    """Lengths and the like belong on the host, so lifting them was the mistake. NumPy is another matter."""
    call = thread.call
    if not (call and (in_lifted_test(call) or (block.lifted and call.name not in _TO_NUMPY))):
        return False
    call.retry_on = "cpu"
    return True
