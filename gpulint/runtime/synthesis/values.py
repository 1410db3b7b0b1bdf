"""A guessed argument, as a tree that can be changed and written out as source."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

BATCH, SIZE, WIDTH = 2, 4, 32

_TENSORS = {
    "float": "torch.rand({shape}, device=DEVICE)",
    "signed": "torch.randn({shape}, device=DEVICE)",
    "long": "torch.randint(0, 2, {shape}, device=DEVICE)",
    "index": f"torch.randint(1, {SIZE}, {{shape}}, device=DEVICE)",
    "ones": "torch.ones({shape}, dtype=torch.long, device=DEVICE)",
    "unit": "torch.ones({shape}, device=DEVICE)",
    "bool": "torch.rand({shape}, device=DEVICE) > 0.3",
    "true": "torch.ones({shape}, dtype=torch.bool, device=DEVICE)",
}
ELEMENTS = tuple(_TENSORS)
CONTAINERS = ("dict", "object", "stand-in")

PREAMBLE = """\
import sys
from importlib import import_module
from types import SimpleNamespace

import torch

DEVICE = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cuda")
"""
HELPERS = {
    "on_gpu": """
def on_gpu(value):
    return value.to(DEVICE) if isinstance(value, (torch.Tensor, torch.nn.Module)) else value
""",
    "PassThrough": """
class PassThrough(torch.nn.Module):
    def forward(self, *args, **kwargs):
        return next(iter([*args, *kwargs.values()]), None)
""",
    "configured": """
def configured(config, settings):
    for path, value in settings.items():
        *owners, name = path.split(".")
        owner = config
        for each in owners:
            owner = getattr(owner, each)
        setattr(owner, name, value)
    return config
""",
    "stand_in": '''
def stand_in(cls, attributes):
    """An instance of the class with these attributes, made without its constructor."""
    subclass = type(cls.__name__, (cls,), attributes)
    subclass.__abstractmethods__ = frozenset()
    value = object.__new__(subclass)
    if isinstance(value, torch.nn.Module):
        torch.nn.Module.__init__(value)
    return value
''',
}


@dataclass
class Value:
    """`kind` is one of omitted, literal, tensor, list, tuple, call, settings, or `CONTAINERS`."""

    kind: str
    text: str = ""  # a literal's source, a tensor's elements, or what is called
    shape: tuple[int, ...] = ()  # for a list or a tuple of like items, its length
    parts: dict[str, Value] = field(default_factory=dict)
    slot: Any = None  # what is known of the parameter that it fills

    def copy(self) -> Value:
        return replace(self, parts={name: part.copy() for name, part in self.parts.items()})

    def become(self, other: Value) -> None:
        self.kind, self.text, self.shape, self.parts = other.kind, other.text, other.shape, other.copy().parts

    def walk(self) -> Iterator[Value]:
        yield self
        for part in self.parts.values():
            yield from part.walk()

    def _given(self) -> dict[str, Value]:
        return {name: part for name, part in self.parts.items() if part.kind != "omitted"}

    def _table(self) -> str:
        return "{" + ", ".join(f"{name!r}: {part}" for name, part in self._given().items()) + "}"

    def arguments(self) -> list[str]:
        """By position for as long as that is possible: a decorator may look at `args`."""
        found, positional = [], True
        for name, part in self.parts.items():
            positional = positional and part.kind != "omitted" and bool(part.slot and part.slot.positional)
            if part.kind != "omitted":
                found.append(str(part) if positional else f"{name}={part}")
        return found

    def __str__(self) -> str:
        if self.kind == "tensor":
            return _TENSORS[self.text].format(shape=self.shape)
        if self.kind in ("list", "tuple"):
            items = [str(part) for part in self.parts.values()] * (self.shape[0] if self.shape else 1)
            return (
                f"[{', '.join(items)}]"
                if self.kind == "list"
                else f"({''.join(f'{i}, ' for i in items)[:-1]})"
            )
        if self.kind == "call":
            return f"on_gpu({self.text}({', '.join(self.arguments())}))"
        if self.kind == "settings":
            return f"configured({self.text}(), {self._table()})"
        if self.kind == "stand-in":
            return f"stand_in({self.text}, {self._table()})"
        if self.kind in CONTAINERS:
            return self._table() if self.kind == "dict" else f"SimpleNamespace(**{self._table()})"
        return self.text or "None"


def literal(value: Any) -> Value:
    return Value("literal", repr(value))


def tensor(*shape: int, elements: str = "float") -> Value:
    return Value("tensor", elements, shape)
