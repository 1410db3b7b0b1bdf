"""Calls each function in the table of operations on plain arguments, and prints what came of it as JSON.

`mixing` and `autocast` are for the emulator. `fake` asks torch's own CUDA autocast, on fake tensors.
"""

import itertools
import json
import pkgutil
import sys
import warnings

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from gpulint.knowledge.torch import operations

# A tuple is a float tensor's shape; "index" and "mask" are followed by one.
V, M, B, IMAGE, VOLUME = (2,), (2, 2), (2, 2, 2), (2, 2, 2, 2), (2, 2, 2, 2, 2)
INDEX, ROWS, MASK = ("index", 2, 2), ("index", 2), ("mask", 2, 2)
CANDIDATES = [
    ["ij,ij->ij", M, M],
    *([shape] * count for count in (2, 3, 1) for shape in (M, V, B, IMAGE, VOLUME)),
    [INDEX, INDEX], [M, V], [V, M, V], [M, V, V], [M, B, B], [M, M, B], [M, ROWS], [M, INDEX], [ROWS, M],
    [ROWS, V], [M, MASK], [M, MASK, M], [M, MASK, ()], [MASK, M, M], [M, INDEX, M], [M, ()], [M, M, V],
    [M, 0, INDEX], [M, 0, ROWS], [M, 0, INDEX, M], [M, 0, ROWS, M], [M, 0, ROWS, ()],
    [M, 0, INDEX, M, "prod"], [M, 0, ROWS, M, "prod"], [[M, M]], [M, V, 0, 0],
    [M, 1], [B, 1], [IMAGE, 1], [VOLUME, 1], [M, [2]], [M, [1, 1], "reflect"], [M, M, M, M],
]  # fmt: skip


def build(spec, device_of, dtype_of=lambda number: torch.float32):
    numbers = itertools.count()

    def make(one):
        if isinstance(one, list):
            return [make(item) for item in one]
        if not isinstance(one, tuple):
            return one
        number = next(numbers)
        kind = {("index",): torch.int64, ("mask",): torch.bool}.get(one[:1])
        device, shape = device_of(number), one[bool(kind) :]
        shape = () if device == "scalar" else shape
        device = "cpu" if device == "scalar" else device
        if kind or shape != M:
            return torch.ones(shape, dtype=kind or dtype_of(number), device=device)
        return torch.eye(2, dtype=dtype_of(number), device=device)

    return make(spec), next(numbers)


def attempt(function, spec, *choices):
    """The result's first tensor, or the error."""
    try:
        result = function(*build(spec, *choices)[0])
    except Exception as error:
        return error
    return result[0] if isinstance(result, (list, tuple)) and result else result


def plain_calls():
    for name in operations():
        if name.startswith("torch.") and not name.startswith(("torch.Tensor.", "torch.nn.init.")):
            function = pkgutil.resolve_name(name)
            for spec in CANDIDATES:
                if isinstance(attempt(function, spec, lambda _: "cpu"), (torch.Tensor, bool)):
                    yield name, function, spec
                    break


def mixing(function, spec):
    """Whether it raises with the second tensor on the host, and with that one 0-dim. None: no such call."""

    def raises(second):
        def on(device):
            return attempt(function, spec, lambda number: second if number == 1 else device)

        if build(spec, lambda _: "cpu")[1] < 2 or isinstance(on("cpu"), Exception):
            return None
        return isinstance(on("cuda"), Exception)

    return [raises("cpu"), raises("scalar")]


def autocast(function, spec):
    """The result's dtype from float32, from float16, and from a first operand alone in float16."""
    torch.set_autocast_enabled("cuda", True)
    results = [
        attempt(
            function,
            spec,
            lambda _: "cuda",
            lambda n, halves=halves: torch.half if n < halves else torch.float32,
        )
        for halves in (0, 9, 1)
    ]
    torch.set_autocast_enabled("cuda", False)
    return [str(each.dtype) if isinstance(each, torch.Tensor) else None for each in results]


def fake(function, spec):
    with FakeTensorMode():
        return autocast(function, spec)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    output, *questions = sys.argv[1:]
    calls = list(plain_calls())
    answers = {ask: {name: globals()[ask](*call) for name, *call in calls} for ask in questions}
    with open(output, "w") as file:
        json.dump(answers, file)
