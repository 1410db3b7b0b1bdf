"""GPU203 through NumPy: an array that aliases pinned memory reports its reads and writes."""

from __future__ import annotations

import functools
from typing import Any

from .. import hooks, sites
from ..hooks import Function
from ..ops import names
from ..state import block_of
from .ordering import Extent, Use, check

_READS = names(
    "tolist tobytes item copy astype flatten argmax argmin argsort nonzero take dot "
    "__bool__ __int__ __float__ __repr__ __str__"
)
_SHAPE_ONLY = names(
    "shape ndim size result_type empty_like zeros_like ones_like full_like may_share_memory shares_memory "
    "split array_split"
)


def watched(array: Any, tensor: Any) -> Any:
    ndarray = next(kind for kind in type(array).__mro__ if kind.__name__ == "ndarray")
    result = array.view(_watching(ndarray))
    storage = tensor.untyped_storage()
    result._owner = block_of(tensor), storage.data_ptr(), storage.nbytes()
    return result


def _offset(array: Any) -> int | None:
    """Where in the pinned storage an array starts. A copy keeps the class, but lies elsewhere."""
    owner = getattr(array, "_owner", None)
    if owner is None:
        return None
    offset: int = array.__array_interface__["data"][0] - owner[1]
    return offset if 0 <= offset < owner[2] else None


def _touch(array: Any, written: bool, exact: bool = True) -> None:
    if isinstance(array, (list, tuple)):
        for item in array:
            _touch(item, written, exact)
    elif (offset := _offset(array)) is not None and array._owner[0].accesses and array.size:
        offset += sum((n - 1) * min(stride, 0) for n, stride in zip(array.shape, array.strides, strict=False))
        extent = Extent(offset, array.shape, tuple(map(abs, array.strides)), array.itemsize, 1)
        check(array._owner[0], Use(None, written, extent, exact), sites.locate().site)


def _read(method: Function, array: Any, *args: Any, **kwargs: Any) -> Any:
    _touch(array, False)
    return method(_plain(array), *args, **kwargs)


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.view(type(value).__base__) if hasattr(type(value), "_owner") else value


@functools.cache
def _watching(ndarray: Any) -> Any:
    def touch_part(array: Any, key: Any, written: bool) -> None:
        key = key if isinstance(key, tuple) else (key,)
        # With an ellipsis, even one element comes back as a view.
        part = ndarray.__getitem__(array, key if any(each is ... for each in key) else (*key, ...))
        exact = _offset(part) is not None
        _touch(part if exact else array, written, exact)

    class PinnedArray(ndarray):  # type: ignore[misc]
        _owner = None

        def __array_finalize__(self, source: Any) -> None:
            self._owner = getattr(source, "_owner", None)

        def __getitem__(self, key: Any) -> Any:
            result = super().__getitem__(key)
            if _offset(result) is None:
                touch_part(self, key, False)
            return result

        def __setitem__(self, key: Any, value: Any) -> None:
            _touch(value, False)
            touch_part(self, key, True)
            super().__setitem__(key, value)

        def fill(self, value: Any) -> None:
            _touch(self, True)
            super().fill(value)

        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
            _touch(inputs, False)
            _touch(outputs := kwargs.get("out", ()), True)
            result = getattr(ufunc, method)(*_plain(inputs), **{k: _plain(v) for k, v in kwargs.items()})
            return outputs[0] if len(outputs) == 1 else result

        def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
            result = super().__array_function__(function, types, args, kwargs)
            if function.__name__ == "copyto":
                _touch(args[0], True)
                _touch(args[1:], False)
            elif function.__name__ not in _SHAPE_ONLY and _offset(result) is None:
                _touch(args, False)
            return result

        def __reduce_ex__(self, protocol: Any) -> Any:
            return _read(ndarray.__reduce_ex__, self, protocol)

    for name in _READS:
        hooks.wrap(PinnedArray, name, _read)
    return PinnedArray
