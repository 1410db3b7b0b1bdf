"""The calls and loops that are under way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.store import Changes
from gpulint.analysis.model.values import Call, Function, Scope, Value
from gpulint.source.python import nodes
from gpulint.source.text import Span

DEEPEST_CALL = 12


@dataclass(slots=True, eq=False, repr=False)
class Exit:
    """A path that left a block early, and what it had changed since the block began."""

    kind: str  # "return", "break" or "continue"
    changes: Changes
    value: Value | None = None


@dataclass(slots=True, eq=False, repr=False)
class Catcher:
    """Collects the early exits from a function, a loop, or a block that has to clean up."""

    kinds: tuple[str, ...]
    mark: int
    exits: list[Exit] = field(default_factory=list)


@dataclass(slots=True, eq=False, repr=False)
class Frame:
    scope: Scope
    function: Function | None = None  # `None` at the top level of a module or class
    caller: Frame | None = None
    call: Call | None = None
    depth: int = 0
    depth_elsewhere: int = 0  # how many of the innermost calls are in other files
    in_step: bool = False  # in a module's `forward`, or below one
    in_setup: bool = False  # in a constructor or a cached function, or below one
    in_loader: bool = False  # in a dataset or a collate function, or below one
    on_demand: bool = False  # working out one name, rather than running code in its order
    guards: frozenset[Guard] = frozenset()  # those that held at the call
    decided: int = 0  # how many of its tests had a known outcome
    evidence: dict[str, int] = field(default_factory=dict)  # see `evidence.evidence_in`
    catchers: list[Catcher] = field(default_factory=list)
    on_yield: Callable[[Value, Span], None] | None = None
    _via: tuple[Span, ...] | None = None

    def via(self) -> tuple[Span, ...]:
        if self._via is None:
            own = (self.call.span,) if self.call and self.call.node else ()
            self._via = own + self.caller.via() if self.caller else own
        return self._via

    def stack(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.caller


@dataclass(slots=True, eq=False, repr=False)
class Loop:
    node: nodes.For | nodes.While | nodes.Comprehension
    span: Span
    frame: Frame
    born: int  # the interpreter's step count when it began
    source: Value | None = None
    passes: int = 0
    needs_second_pass: bool = False  # a tracker asks for one, whatever the first has changed
