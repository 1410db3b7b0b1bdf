"""The rank of an operation's result, by the `rank` column of the table of operations."""

from __future__ import annotations

from gpulint.analysis.model.values import SOME, Call, DType, Sequence, Tensor, Value, literal
from gpulint.analysis.torch import arguments
from gpulint.knowledge.torch import OperationRow


def of_result(call: Call, row: OperationRow, inputs: list[Tensor], others: list[Value]) -> int | None:
    """`others` are the arguments that could be tensors."""
    first = inputs[0].rank if inputs else None
    if row.rank == "broadcast":
        ranks = [tensor.rank for tensor in inputs] + [None] * len(others)
        if ranks and all(rank is not None and rank >= 0 for rank in ranks):
            return max(rank or 0 for rank in ranks)
        return SOME if any(ranks) or row.mixing == "strict" else None
    if row.rank == "kept":
        return SOME if first is None else first
    if row.rank == "sizes" and isinstance(call.get(1, "dtype"), DType):
        return first  # `view` reads the same memory as another type
    if row.rank == "sizes":
        return arguments.rank_of_sizes(call, 1)
    if row.rank == "grow":
        return SOME if first is None or first == SOME else first + 1
    if row.rank == "dimensions":
        return SOME
    if row.rank == "matrix":
        return SOME if "as_tuple" in call.keywords else 2
    if row.rank == "reduce":
        return _reduced(call, first)
    if row.rank == "product":  # only two vectors give a number
        return SOME if any((tensor.rank or 0) > 1 for tensor in inputs) else None
    if row.rank == "pattern":
        return _of_pattern(call)
    if row.rank == "queries":
        queries = call.get(0 if call.name.endswith("bucketize") else 1, "input")
        return queries.rank if isinstance(queries, Tensor) else None
    if row.rank == "shrink" and first and first > 1 and (len(call.values()) > 1 or row.result == "tensors"):
        return SOME
    return None


def _reduced(call: Call, rank: int | None) -> int | None:
    dimension = call.get(1, "dim") if not call.name.endswith("norm") else call.get(2, "dim")
    if literal(call.get(2, "keepdim")) is True:
        return rank if rank else SOME
    if dimension is None and not call.keywords.keys() & {"axis", "keepdims"}:
        return 0
    if isinstance(dimension, Sequence) and dimension.items.exact:
        return SOME if 0 < len(dimension.items.members) < (rank or 0) else None
    if not isinstance(position := literal(dimension), int):
        return None
    return rank - 1 if rank and rank > 0 else None if position == 0 else SOME


def _of_pattern(call: Call) -> int | None:
    """Whether anything is named after the arrow of "i, j -> i j"."""
    pattern = next((text for text in map(literal, call.values()) if isinstance(text, str)), "")
    return SOME if any(map(str.isalnum, pattern.partition("->")[2])) else None
