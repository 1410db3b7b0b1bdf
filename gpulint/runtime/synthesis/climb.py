"""Improves a guessed call step by step: each error says which argument to change, and often to what."""

from __future__ import annotations

import inspect
import math
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from . import guesses
from .trial import Bench, Result
from .usage import Body
from .values import BATCH, CONTAINERS, ELEMENTS, SIZE, WIDTH, Value, literal

_MOST_ELEMENTS = 1 << 18
_PATIENCE = 12  # trials before a walk that has gained nothing goes back to the best
_RESTART = 250
_ABOUT_TYPES = re.compile(r"dtype|[Ll]ong|[Bb]ool|Float|integ|out of (range|bounds)")
_ABOUT_RANKS = re.compile(r"unpack|[Dd]imension|too many indices|\b\dD\b|index out of range")
_TOO_SMALL = re.compile(r"too small|greater than|less than|out of range|Kernel size")
_NO_ATTRIBUTE = re.compile(r"'(\w+)' object has no attribute '(\w+)'")
_ABOUT_KINDS = (TypeError, AttributeError, KeyError, NotImplementedError, UnboundLocalError)


@dataclass
class Attempt:
    """A script's statements, and how they fared."""

    setup: str
    call: str
    result: Result
    stand_in: bool = False  # tensors that the class would have made were guessed

    @property
    def complete(self) -> bool:
        return self.result.error is None and not self.stand_in

    @property
    def rank(self) -> tuple[int, ...]:
        result = self.result
        shown, ended = result.shown, result.error is None
        progress = result.reached, result.places, ended, result.built, len(result.lines)
        return shown and self.complete, shown and ended, shown, *progress


def _guessed_tensors(plan: Value) -> list[Value]:
    subject = plan.parts["self"]
    return [part for part in subject.walk() if part.kind == "tensor"] if subject.kind == "stand-in" else []


def _fitted(shape: list[int], kept: int) -> tuple[int, ...]:
    """Halves the other axes until the tensor is small enough to try."""
    sizes, others = list(shape), [axis for axis in range(len(shape)) if axis != kept]
    while math.prod(sizes) > max(_MOST_ELEMENTS, sizes[kept]):
        sizes[max(others, key=sizes.__getitem__)] //= 2
    return tuple(sizes)


class Climb:
    """The search for one function. `owner` is its class, if it has one."""

    def __init__(
        self, bench: Bench, module: Any, owner: Any, name: str, rows: list[int], stand_in: bool
    ) -> None:
        self.bench, self.name = bench, name
        self.random = random.Random(0)
        member = inspect.getattr_static(owner, name) if owner else getattr(module, name)
        self.is_property = isinstance(member, property)
        function = inspect.unwrap(getattr(member, "fget", None) or getattr(member, "__func__", member))
        self.function, self.body = function, Body(function)
        self.file = function.__code__.co_filename
        self.guards = [guard for row in rows for guard in self.body.guards(row)]
        self.start = self._first_guess(module, owner, member, stand_in)
        self.best = self.current = self.start
        self.best_score: tuple[Any, ...] = ()
        self.best_result = self.current_result = Result()
        self.trials = self.stale = self.restarts = 0
        self._tried: set[tuple[str, str]] = set()

    def _first_guess(self, module: Any, owner: Any, member: Any, stand_in: bool) -> Value:
        skip = int(bool(owner) and not isinstance(member, staticmethod))
        callee = f"import_module({module.__name__!r}).{self.name}"
        subject = Value("omitted")
        if owner and issubclass(owner, torch.autograd.Function) and self.name == "forward":
            callee, skip = f"{guesses.reference(owner)}.apply", 1
        elif owner and isinstance(member, (staticmethod, classmethod)):
            callee = f"{guesses.reference(owner)}.{self.name}"
        elif owner:
            whole = self.name == "forward" and issubclass(owner, torch.nn.Module)
            callee = "subject" if whole else f"subject.{self.name}"
            subject = Value("stand-in", guesses.reference(owner)) if stand_in else guesses.construction(owner)
            subject.slot = guesses.Slot("self", self.body, ["self"], vars(module))
        call = Value("call", callee, parts=guesses.arguments(self.function, skip, owner=owner))
        first = next(iter(call.parts.values()), None)
        if first and first.slot.default is None and self.name == "forward":  # It needs some input.
            first.become(first.slot.options[0])
        if self.name == "__init__":
            call = Value("omitted")
        return Value("object", parts={"self": subject, "training": literal(True), "call": call})

    def _source(self, plan: Value) -> tuple[str, str]:
        subject, call = plan.parts["self"], plan.parts["call"]
        setup = "" if subject.kind == "omitted" else f"subject = {subject}\n"
        if setup and plan.parts["training"].text == "False":
            setup += "subject.eval()\n"
        if call.kind == "omitted":
            return "", setup
        given = "".join(f"\n    {argument}," for argument in call.arguments())
        text = call.text if self.is_property else f"{call.text}({given}{given and chr(10)})"
        return setup, (f"list({text})" if inspect.isgeneratorfunction(self.function) else text) + "\n"

    def step(self) -> Attempt:
        plan = self.start if not self.trials else self._next()
        setup, call = self._source(plan)
        self._tried.add((setup, call))
        result = self.bench.run(setup, call)
        rows = {row for file, row in result.lines if file == self.file}
        entered = sum(not rows.isdisjoint(guard) for guard, _ in self.guards)
        failed_at = max(
            (row for file, row in result.frames if file == self.file and row in self._rows()), default=0
        )
        guessed = _guessed_tensors(plan)
        progress = entered, result.error is None, failed_at, -len(guessed) * result.shown, len(result.lines)
        score = result.built, result.shown, result.places, *progress
        self.trials += 1
        self.stale += 1
        if score > self.best_score:
            self.best, self.best_score, self.best_result, self.stale = plan, score, result, 0
        if score[:-1] >= self.best_score[:-1] and (
            not self.stale or result.problem != self.current_result.problem
        ):
            self.current, self.current_result = plan, result
        elif self.stale % _PATIENCE == 0:
            self.current, self.current_result = self.best, self.best_result
        if self.stale > _RESTART:
            self.best_score, self.current = (), self.start
            self.restarts += 1
        return Attempt(setup, call, result, bool(guessed))

    def _rows(self) -> range:
        rows = [row for _, _, row in self.function.__code__.co_lines() if row]
        return range(min(rows), max(rows) + 1)

    def _next(self) -> Value:
        for _ in range(20):
            plan = self.current.copy()
            mended = self._supply_missing(plan) or self._drop_guessed_tensor(plan)
            if not mended or self._source(plan) in self._tried:
                for _ in range(self.random.choice((1, 1, 1, 2, 2, 3))):
                    self._mutate(plan)
            small = all(math.prod(value.shape) <= _MOST_ELEMENTS for value in plan.walk())
            if small and self._source(plan) not in self._tried:
                return plan
        self.stale += _RESTART // 10  # There is little left to try.
        return self.current

    def _supply_missing(self, plan: Value) -> bool:
        """Gives a guessed object the attribute or key that was asked of it."""
        error = self.current_result.error
        if isinstance(error, KeyError) and error.args and isinstance(error.args[0], str):
            name, owners = error.args[0], [value for value in plan.walk() if value.kind == "dict"]
        elif isinstance(error, AttributeError) and (found := _NO_ATTRIBUTE.search(str(error))):
            kind = "object" if found[1] == "SimpleNamespace" else "stand-in"
            owners = [value for value in plan.walk() if value.kind == kind]
            name, owners = (
                found[2],
                [each for each in owners if kind == "object" or each.text.endswith(found[1])],
            )
        else:
            return False
        lacking = [value for value in owners if value.slot and name not in value.parts]
        for value in lacking:
            value.parts[name] = value.slot.field(name, value.kind)
        return bool(lacking)

    def _drop_guessed_tensor(self, plan: Value) -> bool:
        """Once the fault shows, tries whether it still does with a plain value for a guessed tensor."""
        guessed = _guessed_tensors(plan)
        if not (guessed and self.current_result.shown and self.current_result.error is None):
            return False
        self.random.choice(guessed).become(literal(self.random.choice((1, SIZE, 0.5, "a", None))))
        return True

    def _suspects(self) -> tuple[set[str], set[str]]:
        """The names in the statement that failed or turned the wrong way, and those that they came from."""
        result = self.current_result
        rows = {row for file, row in result.lines if file == self.file}
        failed = [row for file, row in result.frames if file == self.file and row in self._rows()]
        missed = next(((guard, names) for guard, names in self.guards if rows.isdisjoint(guard)), None)
        if missed and (not failed or failed[0] >= missed[0].start):
            names, row = missed[1], missed[0].start
        elif failed:
            names, row = self.body.statement_names(failed[0]), failed[0]
        else:
            return set(), set()
        return names, self.body.sources_of(names, row)

    def _weighted(self, plan: Value) -> Iterator[tuple[Value, float]]:
        direct, indirect = self._suspects()
        result = self.current_result
        mentioned = set(re.findall(r"\w+", str(result.error or "")))
        building = not result.built or self.name == "__init__"
        roots = [] if building else list(plan.parts["call"].parts.items())
        for root, top in [*roots, ("self", plan.parts["self"])]:
            base = 6.0 if root in direct else 3.0 if root in indirect else 0.4
            if root == "self":
                base = 1.0 if building else base / 4
            members = [value for value in top.walk() if value.slot and value.slot.name != "self"]
            for value in members:
                named = value.slot.name in mentioned or (value is not top and value.slot.name in indirect)
                idle = value.kind == "omitted" and value.slot.default is not None
                yield (
                    value,
                    8.0
                    if named
                    else base / len(members) ** 0.8 * (0.3 if idle and root not in direct else 1),
                )
        if "training" in indirect:
            yield plan.parts["training"], 4.0

    def _mutate(self, plan: Value) -> None:
        weighted = list(self._weighted(plan))
        if not weighted:
            return
        (value,) = self.random.choices([each for each, _ in weighted], [weight for _, weight in weighted])
        error = self.current_result.error
        numbers = [
            int(each)
            for each in re.findall(r"(?<![\w.])\d+(?!\.\d)", str(error or ""))
            if 0 < int(each) <= 4096
        ]
        if value.slot is None:
            value.text = "False" if value.text == "True" else "True"
        elif self.random.random() < (0.6 if isinstance(error, _ABOUT_KINDS) else 0.2):
            self._replace(value)
        elif value.kind == "tensor":
            self._change_tensor(value, plan, numbers, str(error or ""))
        elif value.kind in ("list", "tuple") and value.shape:
            value.shape = (self.random.choice([1, 2, 3, SIZE, *(each for each in numbers if each <= 16)]),)
        elif value.kind == "literal" and value.text.isdigit():
            value.text = str(self._size(numbers, plan))
        elif value.kind not in CONTAINERS:
            self._replace(value)

    def _replace(self, value: Value) -> None:
        options = value.slot.options
        (chosen,) = self.random.choices(options, [1 / (index + 3) for index in range(len(options))])
        value.become(chosen)

    def _size(self, numbers: list[int], plan: Value) -> int:
        present = [size for value in plan.walk() for size in value.shape]
        pools = [numbers, numbers, present, self.body.numbers, [1, BATCH, 3, SIZE, 8, 16, WIDTH, 64]]
        return self.random.choice(self.random.choice([pool for pool in pools if pool]))

    def _change_tensor(self, value: Value, plan: Value, numbers: list[int], message: str) -> None:
        moves = {
            "elements": 5 if _ABOUT_TYPES.search(message) else 1,
            "rank": 5 if _ABOUT_RANKS.search(message) else 1.5,
            "axis": 5 if value.shape else 0,
            "everywhere": 2 if value.shape else 0,
            "alike": 1.5,
            "grow": 6 if _TOO_SMALL.search(message) else 0.5,
        }
        (move,) = self.random.choices(list(moves), list(moves.values()))
        tensors = [each for each in plan.walk() if each.kind == "tensor"]
        shape = list(value.shape)
        if move == "elements":
            value.text = self.random.choice(ELEMENTS)
        elif move == "alike":
            other = self.random.choice(tensors).shape
            value.shape = other[: self.random.choice((len(other), len(other), 1, 2))]
        elif move == "grow":  # A stack of convolutions needs a longer input, and its mask must follow.
            sizes, factor = set(shape[-2:] if len(shape) > 3 else shape[1:2]), self.random.choice((2, 4, 8))
            for each in tensors:
                each.shape = (*each.shape[:1], *(n * factor if n in sizes else n for n in each.shape[1:]))
        elif move == "rank":
            if shape and (len(shape) > 4 or self.random.random() < 0.5):
                shape.pop(self.random.randrange(len(shape)))
            else:
                shape.insert(
                    self.random.randint(0, len(shape)), self.random.choice((1, self._size(numbers, plan)))
                )
            value.shape = tuple(shape)
        else:
            blamed = [axis for axis, size in enumerate(shape) if size in numbers]
            axis = self.random.choice(blamed if blamed and self.random.random() < 0.7 else range(len(shape)))
            old, shape[axis] = shape[axis], self._size(numbers, plan)
            if len(numbers) > 1 and self.random.random() < 0.3:
                # The size that is refused may be a sum or a multiple of ours.
                wanted, got = self.random.sample(numbers, 2)
                shape[axis] = max(self.random.choice((old + wanted - got, old * wanted // got)), 1)
            value.shape = _fitted(shape, axis)
            for each in tensors if move == "everywhere" else ():
                each.shape = tuple(shape[axis] if size == old else size for size in each.shape)
