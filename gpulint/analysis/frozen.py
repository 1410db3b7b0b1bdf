"""A frozen dataclass that only mypy keeps frozen.

The analysis makes such objects at every step, and defines over a hundred classes of them at each start.
The guard of `frozen=True` makes an instance three times as dear, and a class twice.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    @dataclass_transform(frozen_default=True, field_specifiers=(field,))
    def frozen(cls: type[T]) -> type[T]: ...

else:
    frozen = dataclass(unsafe_hash=True, repr=False)
