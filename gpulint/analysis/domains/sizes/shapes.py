"""The shape of an operation's result, where that of its operand or its own arguments give it."""

from __future__ import annotations

from dataclasses import replace
from itertools import zip_longest

from gpulint.analysis.domains.sizes.terms import (
    ONE,
    Row,
    Shape,
    Size,
    applied,
    is_number,
    product,
    size_of,
    sizes_of,
)
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.values import (
    ELLIPSIS,
    Call,
    Constant,
    Instance,
    Opaque,
    Scalar,
    Sequence,
    Slice,
    Value,
    is_none,
    leaves,
    literal,
)
from gpulint.analysis.torch.indexing import parts_of
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge

Sizes = tuple[Size, ...]
Axes = list[tuple[Size, Size]]  # the size and the stride of each


def shape_of(operation: Operation) -> Shape | None:
    call = operation.call
    name = call.name.rpartition(".")[2]
    model = next((one.note(Shape) for one in call.arguments[:1]), None)
    if name in knowledge.names("kernels", "sizes", "padding"):
        return Shape(_joined(call) if name == "cat" else None, call.span)
    if model and (operation.kind == "move" or name in knowledge.names("kernels", "sizes", "same_shape")):
        return replace(model, view_strides=None)
    if (
        model
        and model.sizes
        and (axes := _viewed(name, call, list(zip(model.sizes, model.strides, strict=True))))
    ):
        return Shape(tuple(one for one, _ in axes), model.span, tuple(one for _, one in axes))
    sizes = (
        None
        if call.spread
        else _made(call, name)
        if operation.kind == "create"
        else _computed(operation, name)
    )
    return (
        None
        if sizes is None
        else Shape(sizes, model.span if model and operation.kind != "create" else call.span)
    )


def row_of(operation: Operation) -> Row | None:
    """For a result whose shape is not known."""
    call = operation.call
    name = call.name.rpartition(".")[2]
    if operation.layer and (weight := weight_shape(operation.layer)) and weight.sizes:
        return Row(weight.sizes[name != "Linear"])
    keeps = operation.kind == "move" or name in knowledge.names("kernels", "sizes", "same_shape")
    if name == "flatten":
        keeps = literal(call.get(2, "end_dim")) in (1, -2)
    if name == "__getitem__":  # such as `logits[..., :-1, :]`
        parts = parts_of(call.arguments[1])
        last = parts[-1] if parts else None
        keeps = isinstance(last, Slice) and all(map(is_none, last.bounds))
    return call.arguments[0].note(Row) if keeps and call.arguments else None


def weight_shape(layer: Instance) -> Shape | None:
    made = layer.made_by
    given = {
        "torch.nn.Embedding": [made.get(0, "num_embeddings"), made.get(1, "embedding_dim")],
        "torch.nn.Linear": [made.get(1, "out_features"), made.get(0, "in_features")],
    }.get(layer.layer, [None])
    return None if None in given else Shape(tuple(map(size_of, filter(None, given))), made.span)


def _joined(call: Call) -> Sizes | None:
    """Only if every size is known, since it may otherwise be a padding."""
    parts = call.get(0, "tensors")
    shapes = (
        [sizes_of(one) or () for one in leaves(parts)]
        if isinstance(parts, Sequence) and parts.items.exact
        else []
    )
    if len(set(map(len, shapes))) != 1 or any(one.value is None for sizes in shapes for one in sizes):
        return None
    first, axis = shapes[0], _axis(call.get(1, "dim"), len(shapes[0]), 0)
    return (
        None
        if axis is None
        else (*first[:axis], Size(sum(one[axis].value or 0 for one in shapes)), *first[axis + 1 :])
    )


def _given(values: list[Value]) -> Sizes | None:
    if not values or any(isinstance(one, Sequence) and not one.items.exact for one in values):
        return None
    numbers = [leaf for value in values for leaf in leaves(value)]
    first = values[0]
    is_size = (
        isinstance(first, Sequence)
        or first.note(Size)
        or (is_number(first) and not isinstance(first, Opaque))
    )
    return tuple(map(size_of, numbers)) if is_size or len(values) > 1 else None  # else it may be a tuple


def _made(call: Call, name: str) -> Sizes | None:
    row, rest = knowledge.factories().get(call.name), call.arguments[name.startswith("new_") :]
    if size := call.keywords.get("size"):
        return _given([size])
    if (row and row.rank == "sizes") or (name in ("arange", "randperm") and len(rest) == 1):
        return _given(rest)
    shapes: list[Value] = [one for one in rest if isinstance(one, Sequence)]
    return _given(shapes[:1]) if row and row.rank == "shape" and row.contents != "data" else None


def _computed(operation: Operation, name: str) -> Sizes | None:
    call, first, row = operation.call, sizes_of(operation.call.get(0)), operation.row
    if name in ("view", "reshape"):
        return _reshaped(first, _given(call.arguments[1:]))
    if name == "flatten" and first:
        start, end = (
            _axis(call.get(*one), len(first), usual)
            for one, usual in (((1, "start_dim"), 0), ((2, "end_dim"), -1))
        )
        return (
            None
            if start is None or end is None
            else (*first[:start], product(first[start : end + 1]), *first[end + 1 :])
        )
    if operation.layer and first:
        if (weight := weight_shape(operation.layer)) and weight.sizes:
            return (*first[:-1], weight.sizes[0]) if name == "Linear" else (*first, weight.sizes[1])
        return first if name.endswith(tuple(table("kernels")["sizes"]["same_shape_layers"].split())) else None
    if name == "embedding" and first and (second := sizes_of(call.get(1))):
        return (*first, second[-1])
    if name in ("expand", "repeat") and first and (given := _given(call.arguments[1:])):
        pairs = zip((*[ONE] * len(given), *first)[-len(given) :], given, strict=True)
        return tuple(
            applied("*", old, new) if name == "repeat" else old if new.value == -1 else new
            for old, new in pairs
        )
    if name in ("matmul", "mm", "bmm", "linear") and first and (second := sizes_of(call.get(1))):
        return (*first[:-1], second[0 if name == "linear" else -1]) if 1 < len(second) <= len(first) else None
    is_elementwise = row is not None and row.mixing == "elementwise" and row.rank == "broadcast"
    return (
        _broadcast([sizes_of(one) for one in operation.inputs if one.rank != 0]) if is_elementwise else None
    )


def _broadcast(shapes: list[Sizes | None]) -> Sizes | None:
    known = [one for one in shapes if one]
    # Beside an operand that is not known, a batch of matrices is taken to be the larger.
    if not known or (None in shapes and max(map(len, known)) < 3):
        return None
    axes = zip_longest(*(one[::-1] for one in known), fillvalue=ONE)
    return tuple(next((one for one in axis if one.value != 1), ONE) for axis in axes)[::-1]


def _reshaped(old: Sizes | None, new: Sizes | None) -> Sizes | None:
    if new is None or not any(one.value == -1 for one in new):
        return new
    rest = product(one for one in new if one.value != -1)
    whole = product(old) if old else Size(key=object(), kind="count")
    return tuple(
        one if one.value != -1 else whole if rest is ONE else applied("//", whole, rest) for one in new
    )


def _axis(given: Value | None, rank: int, usual: int | None = None) -> int | None:
    axis = usual if given is None else literal(given)
    return axis % rank if isinstance(axis, int) and -rank <= axis < rank else None


def _viewed(name: str, call: Call, axes: Axes) -> Axes | None:
    """A view keeps the strides of the whole, however small it is."""
    if name == "__getitem__":
        return _indexed(axes, parts_of(call.arguments[1]))
    if name in ("split", "chunk") and (axis := _axis(call.get(2, "dim"), len(axes), 0)) is not None:
        (whole, stride), given = axes[axis], call.get(1)
        part = size_of(given) if given and is_number(given) else Size(key=object())
        axes[axis] = applied("//", whole, part) if name == "chunk" else part, stride
        return axes
    if name == "unbind" and (axis := _axis(call.get(1, "dim"), len(axes), 0)) is not None:
        return axes[:axis] + axes[axis + 1 :]
    if name == "unsqueeze" and (axis := _axis(call.get(1, "dim"), len(axes) + 1)) is not None:
        return [*axes[:axis], (ONE, ONE), *axes[axis:]]
    if name == "squeeze" and (axis := _axis(call.get(1, "dim"), len(axes))) is not None:
        return [one for position, one in enumerate(axes) if position != axis or one[0].value not in (1, None)]
    if name == "transpose":
        first, second = (_axis(one, len(axes)) for one in (call.get(1, "dim0"), call.get(2, "dim1")))
        if first is not None and second is not None:
            axes[first], axes[second] = axes[second], axes[first]
            return axes
    if name == "permute":
        order = [_axis(leaf, len(axes)) for one in call.arguments[1:] for leaf in leaves(one)]
        return (
            [axes[one] for one in order if one is not None] if set(order) == set(range(len(axes))) else None
        )
    return axes[::-1] if name == "t" else None


def _indexed(axes: Axes, parts: tuple[Value, ...]) -> Axes | None:
    kept: Axes = []
    for position, part in enumerate(parts):
        if part is ELLIPSIS:
            count = len(axes) - sum(not is_none(one) for one in parts[position + 1 :])
            kept, axes = kept + axes[:count], axes[count:]
        elif is_none(part):
            kept.append((ONE, ONE))
        elif not axes or not isinstance(part, Slice | Constant | Scalar):
            return None
        elif isinstance(part, Slice):
            (size, stride), (lower, upper, step) = axes.pop(0), part.bounds
            if not is_none(step):
                return None
            is_front = is_none(lower) and (size_of(upper).value or 0) >= 0
            length = (
                size
                if is_front and is_none(upper)
                else applied("min", size, size_of(upper))
                if is_front
                else Size(key=part)
            )
            kept.append((length, stride))
        else:
            axes.pop(0)
    return kept + axes
