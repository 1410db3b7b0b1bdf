"""Values to try for a parameter, the likeliest first.

A name is only a hint here: the trial decides. Nothing is claimed about a guess that does not run.
"""

from __future__ import annotations

import ast
import enum
import inspect
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from os.path import commonpath
from typing import Any

import torch

from .usage import Body, Usage, documented_shape, documented_type
from .values import BATCH, SIZE, WIDTH, Value, literal, tensor

_DEEPEST = 3
_SEQUENCES = ("List", "list", "Sequence", "Iterable", "Collection")
_TUPLES = ("Tuple", "tuple")
_TABLES = ("Dict", "dict", "Mapping")
_ANY_CALL = "PassThrough()"
# For the first pattern that a name matches: the kind of value, or the values themselves.
_BY_NAME: tuple[tuple[str, Any], ...] = (
    (r"device$", "device"),
    (r"dtype$", "dtype"),
    (r"^(is|use|has|do|return|output|with|add|apply)_|^(training|causal|normali[sz]e|bias|reverse)$", "bool"),
    (r"^(dim|axis)$", (-1, 0, 1, WIDTH)),
    (r"heads?$|^nhead|groups$|layers$|depth$|^(batch_size|bsz|bs|stride|ndim)$", (BATCH, 1)),
    (r"head_(dim|size)", (WIDTH // 2, WIDTH)),
    (r"(dimensions|_dims)$", ((2, 2), (SIZE, SIZE))),  # a grid with as many cells as a sequence has steps
    (r"kernel|window_size", (3, (3, 3), SIZE)),
    (r"(idx|index|_id|offset|start|^pad|padding)$", (0, 1)),
    (
        r"(shape|^sizes?|resolution)$",
        ((SIZE, SIZE), SIZE, (BATCH, SIZE), (BATCH, 3, SIZE, SIZE), (SIZE,) * 3),
    ),
    (r"(dims?|hidden_size|channels|chans|chs|features|d_model|planes|^width|^height)$", (WIDTH, SIZE, 3)),
    (r"^(n|num|max|min)_|(_size|_len|length|steps|count)$|^[nkhwbcd]$", "int"),
    (r"(rate|prob|ratio|scale|eps|threshold|alpha|beta|sigma|dropout|temperature)$", "float"),
)
_ELEMENTS_BY_NAME = (
    (r"mask", "true"),
    (r"(ids|labels?|targets?|ind(ex|ices)|tokens|classes)$", "long"),
    (r"(lengths|sizes|counts|shapes|timesteps?|positions?)$", "index"),
)
_SHAPES_BY_NAME: tuple[tuple[str, tuple[int, ...]], ...] = (
    (r"embed|feat|hidden|states", (BATCH, SIZE, WIDTH)),
    (r"pixel|image|^im(g|gs)?$", (BATCH, 3, WIDTH, WIDTH)),
    (r"(lengths|lens|timesteps?|^t)$", (BATCH,)),
    (r"mask|ids$|labels?$|tokens$|targets?$", (BATCH, SIZE)),
    (r"box", (BATCH, SIZE, 4)),
    (r"points?|coords?", (BATCH, SIZE, 2)),
)
_SCALARS: dict[str, tuple[Any, ...]] = {
    "int": (SIZE, BATCH, 1, 3, WIDTH, 0, 8),
    "float": (0.5, 1.0, 0.1),
    "bool": (False, True),
}
_SOURCES = {
    "device": "DEVICE",
    "dtype": "torch.float32",
    "Size": f"torch.Size([{BATCH}, {SIZE}])",
    "Generator": "None",
    "Callable": _ANY_CALL,
    "Module": _ANY_CALL,
    "ndarray": f"torch.rand({SIZE}, {SIZE}).numpy()",
}


def reference(value: Any) -> str:
    return f"import_module({value.__module__!r}).{value.__qualname__}"


def shrunk(name: str, value: Any) -> Any:
    """A default size, cut down so that a trial takes milliseconds."""
    if isinstance(value, (list, tuple)) and value and all(type(each) is int for each in value):
        return type(value)(1 if "depth" in name else shrunk(name, each) for each in value)
    if type(value) is not int or re.search(r"_id$|idx|index|vocab|max_|sampl\w+_rate", name):
        return value
    for pattern, most in (
        (r"head_(dim|size)|^d_(kv|head)", WIDTH // 2),
        (r"heads?$|layers?$|depth$|blocks$|num_groups$", BATCH),
        (r"experts$", SIZE),
        (r"patch_size", 8),
        (r"hidden|embd|embed|d_model|intermediate|ff|inner|proj|width|dims?$|channel|im(age|g)_size", WIDTH),
    ):
        if re.search(pattern, name):
            return min(value, most)
    return value


@dataclass(eq=False)
class Slot:
    """A parameter, or a part of one."""

    name: str
    body: Body
    expressions: list[str]  # how the function's text refers to it
    namespace: dict[str, Any]
    annotation: ast.expr | None = None
    default: Any = inspect.Parameter.empty
    positional: bool = False
    depth: int = 0
    owner: str = ""  # the class whose parameter it is

    @property
    def optional(self) -> bool:
        return self.default is not inspect.Parameter.empty

    @cached_property
    def usage(self) -> Usage:
        return self.body.usage(self.expressions)

    def first(self) -> Value:
        smaller = shrunk(self.name, self.default)
        if not self.optional:
            value = self.options[0].copy()
        else:
            value = (
                Value("omitted") if smaller is self.default or smaller == self.default else literal(smaller)
            )
        value.slot = self
        return value

    @cached_property
    def options(self) -> list[Value]:
        found = self._annotated(self.annotation) or self._unannotated()
        compared = [literal(each) for each in self.usage.constants] if not self.usage.is_tensor else []
        options = [*found, *compared, *([Value("omitted")] if self.optional else [])]
        if self.usage.may_be_none and not (self.optional and self.default is None):
            options.insert(1, literal(None))
        return options

    def part(self, name: str, expressions: list[str], annotation: ast.expr | None = None) -> Value:
        return Slot(name, self.body, expressions, self.namespace, annotation, depth=self.depth + 1).first()

    def field(self, name: str, kind: str, annotation: ast.expr | None = None) -> Value:
        suffix = f"[{name!r}]" if kind == "dict" else f".{name}"
        return self.part(name, [text + suffix for text in self.expressions], annotation)

    def _annotated(self, node: ast.expr | None) -> list[Value]:
        if isinstance(node, ast.Constant):
            return self._annotated(_parsed(node.value)) if isinstance(node.value, str) else []
        if isinstance(node, ast.BinOp):
            return self._annotated(node.left) + self._annotated(node.right)
        if node is None or self.depth > _DEEPEST:
            return []
        head, inner = (node.value, node.slice) if isinstance(node, ast.Subscript) else (node, None)
        name = ast.unparse(head).rpartition(".")[2]
        parts = list(inner.elts) if isinstance(inner, ast.Tuple) else [inner] if inner else []
        if name in ("Optional", "Union"):
            return [value for part in parts for value in self._annotated(part)]
        if name == "Literal":
            return [Value("literal", ast.unparse(part)) for part in parts]
        return self._container(name, parts) or self._of_type(name) or self._instances(head)

    def _container(self, name: str, parts: list[ast.expr]) -> list[Value]:
        if name in _TABLES:
            return [self._record("dict", self.usage.keys, parts[1] if parts[1:] else None)]
        if name in _TUPLES and len(parts) > 1 and getattr(parts[1], "value", None) is not ...:
            items = {str(index): self.part(self.name, [], part) for index, part in enumerate(parts)}
            return [Value("tuple", parts=items)]
        if name in _SEQUENCES + _TUPLES:
            item = self.part(self.name, self.usage.items, parts[0] if parts else None)
            return [
                Value("tuple" if name in _TUPLES else "list", "", (self.usage.length or BATCH,), {"": item})
            ]
        return []

    def _record(self, kind: str, names: list[str], annotation: ast.expr | None = None) -> Value:
        return Value(kind, parts={name: self.field(name, kind, annotation) for name in dict.fromkeys(names)})

    def _of_type(self, name: str) -> list[Value]:
        if name.endswith("Tensor"):
            return self._tensors({"LongTensor": "long", "IntTensor": "long", "BoolTensor": "true"}.get(name))
        if name in _SOURCES:
            return [Value("literal", _SOURCES[name])]
        if name == "str":
            quoted = re.findall(r"[\"'`](\w+)[\"'`]", self.body.description(self.name))
            texts = [each for each in self.usage.constants if isinstance(each, str)]
            quoted = [each for each in quoted if each not in ("str", "None")]
            return [literal(each) for each in (*texts, *quoted[:4], "cuda" if "device" in self.name else "a")]
        by_name = self._by_name() if name == "int" else ()
        likely = [each for each in by_name if type(each) is int] if isinstance(by_name, tuple) else []
        return [literal(each) for each in (*likely, *_SCALARS.get(name, ()))]

    def _by_name(self) -> Any:
        return next((guess for pattern, guess in _BY_NAME if re.search(pattern, self.name.lower())), None)

    def _tensors(self, elements: str | None = None) -> list[Value]:
        name, usage = self.name.lower(), self.usage
        elements = elements or next(
            (e for pattern, e in _ELEMENTS_BY_NAME if re.search(pattern, name)), "float"
        )
        by_rank = [(), (BATCH,), (BATCH, SIZE), (BATCH, SIZE, WIDTH), (BATCH, 3, WIDTH, WIDTH)]
        by_rank.append((BATCH, 3, SIZE, 8, 8))
        shapes = [shape for pattern, shape in _SHAPES_BY_NAME if re.search(pattern, name)][:1]
        shapes += [by_rank[index] for index in (3, 4, 2, 1, 5, 0)]
        shapes += [(SIZE,) * rank for rank in (1, 2, 3, 4)] + [
            (BATCH, 3, 3),
            (BATCH, 1, WIDTH, WIDTH),
            (BATCH, 2048),
        ]
        documented = documented_shape(self.body.description(self.name))
        shapes = [documented, *shapes] if documented else shapes
        shapes.sort(
            key=lambda shape: len(shape) != usage.rank if usage.rank else len(shape) < usage.least_rank
        )
        return [tensor(*shape, elements=elements) for shape in shapes]

    def _unannotated(self) -> list[Value]:
        usage, by_name = self.usage, self._by_name()
        if self.optional and type(self.default).__name__ in (*_SCALARS, "str"):
            return self._of_type(type(self.default).__name__)
        own_attributes = [name for name in usage.attributes if not hasattr(torch.Tensor, name)]
        found = self._namesakes() if not usage.is_tensor or own_attributes else []
        if self.depth <= _DEEPEST:
            if usage.keys:
                found.append(self._record("dict", usage.keys))
            elif [
                name for name in own_attributes if not any(hasattr(kind, name) for kind in (list, dict, str))
            ]:
                found.append(self._record("object", usage.attributes))
        if usage.is_called:
            found.append(Value("literal", _ANY_CALL))
        if usage.is_tensor:
            return found + self._tensors()
        found += [literal(each) for each in usage.constants if isinstance(each, str)]
        found += self._annotated(_parsed(documented_type(self.body.description(self.name))))
        if usage.length and self.depth <= _DEEPEST:
            found += [
                Value("tuple", "", (usage.length,), {"": self.part(self.name, [], ast.Name(kind))})
                for kind in ("int", "Tensor")
            ]
        found += self._of_type(by_name) if isinstance(by_name, str) else list(map(literal, by_name or ()))
        numbers, tensors = [*self._of_type("int")[:2], literal(0.5), literal(True)], self._tensors()[:5]
        found += [*numbers, *tensors] if usage.is_number else [*tensors, *numbers]
        return [*found, *(self._container("list", []) if self.depth < 2 else []), literal(None)]

    def _namesakes(self) -> list[Value]:
        """For `config`, the classes in sight that are called `...Config`, the closest name first."""
        suffix = self.name.replace("_", "").lower()
        classes = {
            value
            for name, value in self.namespace.items()
            if isinstance(value, type) and len(suffix) > 3 and name.lower().endswith(suffix)
        }
        ranked = sorted(classes, key=lambda c: (-len(commonpath([c.__name__, self.owner])), c.__name__))
        return [
            value for cls in ranked[:3] if not issubclass(cls, torch.Tensor) for value in self._built(cls)
        ]

    def _instances(self, head: ast.expr) -> list[Value]:
        try:
            cls = eval(ast.unparse(head), dict(self.namespace))
        except Exception:
            return []
        if not isinstance(cls, type) or cls.__module__ in ("builtins", "typing"):
            return []
        if issubclass(cls, enum.Enum):
            return [Value("literal", f"{reference(cls)}.{member.name}") for member in cls]
        return [
            *self._built(cls),
            self._record("object", self.usage.attributes),
            *self._namesakes(),
            literal(None),
        ]

    def _built(self, cls: type) -> list[Value]:
        if self.depth >= _DEEPEST - 1:
            return []
        if not issubclass(cls, torch.nn.Module) and (settings := self._settings(cls)):
            return [settings]
        return [construction(cls, self.depth + 1)]

    def _settings(self, cls: type) -> Value | None:
        """A class that holds plain settings and needs no arguments: its defaults, shrunk."""
        try:
            fields = _plain_fields(cls())
        except Exception:
            return None
        parts = {}
        for path, default in fields.items():
            name = path.rpartition(".")[2]
            mentions = [f"{text}.{name}" for text in (*self.expressions, "self.config")]
            parts[path] = Slot(name, self.body, mentions, {}, None, default, depth=_DEEPEST).first()
        return Value("settings", reference(cls), parts=parts) if parts else None


def _plain_fields(settings: Any, prefix: str = "") -> dict[str, Any]:
    found = {}
    for name, value in vars(settings).items():
        if isinstance(value, (int, float, str, list, tuple, type(None))) and not name.startswith("_"):
            found[prefix + name] = value
        elif prefix.count(".") < 2 and set(type(value).__mro__[:-1]) & set(type(settings).__mro__):
            found.update(_plain_fields(value, f"{prefix}{name}."))
    return found


def _parsed(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body
    except SyntaxError:
        return None


def arguments(function: Any, skip: int, depth: int = 0, owner: type | None = None) -> dict[str, Value]:
    """First guesses for all of a function's named parameters, after the first `skip`."""
    function = inspect.unwrap(function)
    body = Body(function)
    if owner and function.__name__ == "__init__":
        body.doc += "\n" + (inspect.getdoc(owner) or "")
    namespace = vars(sys.modules.get(getattr(function, "__module__", ""), sys))
    definition = next((node for node in body.parents if isinstance(node, ast.arguments)), None)
    written = (
        {node.arg: node.annotation for node in ast.walk(definition) if isinstance(node, ast.arg)}
        if definition
        else {}
    )
    found = {}
    for parameter in list(inspect.signature(function).parameters.values())[skip:]:
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            name = parameter.name
            # A dataclass's constructor has no source.
            hint = getattr(parameter.annotation, "__name__", parameter.annotation)
            annotation = written.get(name) or (
                None if parameter.annotation is parameter.empty else _parsed(str(hint))
            )
            slot = Slot(
                name, body, [name, f"self.{name}"], namespace, annotation, parameter.default, depth=depth
            )
            slot.positional = parameter.kind is not parameter.KEYWORD_ONLY and not slot.optional
            slot.owner = owner.__name__ if owner else ""
            found[name] = slot.first()
    return found


def construction(cls: type, depth: int = 0) -> Value:
    constructor = next((vars(base)["__init__"] for base in cls.__mro__ if _has_parameters(base)), None)
    return Value("call", reference(cls), parts=arguments(constructor, 1, depth, cls) if constructor else {})


def _has_parameters(cls: type) -> bool:
    """A constructor that takes only `*args` and `**kwargs` passes them on."""
    constructor = vars(cls).get("__init__")
    if not inspect.isfunction(constructor):
        return False
    kinds = [each.kind for each in inspect.signature(constructor).parameters.values()][1:]
    return not kinds or any(
        kind not in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD) for kind in kinds
    )
