"""What is known of NumPy's values."""

from __future__ import annotations

from gpulint.analysis.model.values import External, Tensor, Value
from gpulint.knowledge import torch as knowledge

_SAME_SHAPE = (".astype()", ".copy()")


def has_dimensions(value: Value | None) -> bool:
    """Whether it is an array, and not one of NumPy's scalars."""
    while isinstance(value, External) and value.name.endswith(_SAME_SHAPE) and value.made_by:
        value = value.made_by.receiver
    if not isinstance(value, External) or not value.name.startswith("numpy."):
        return False
    if value.made_by and value.made_by.name.endswith(".numpy"):
        source = value.made_by.get(0)
        return isinstance(source, Tensor) and source.has_dimensions
    is_sized_draw = (
        value.name.startswith("numpy.random.") and value.made_by and "size" in value.made_by.keywords
    )
    made = value.name.removeprefix("numpy.").removesuffix("()")
    return value.name.endswith("()") and bool(
        is_sized_draw or made in knowledge.names("libraries", "numpy", "arrays")
    )
