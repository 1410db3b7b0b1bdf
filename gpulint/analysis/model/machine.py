"""The state of the abstract interpreter, and what the models of torch and the trackers may ask of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from gpulint.analysis.facts import Facts
from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.frames import Frame, Loop
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.store import Cells, Store
from gpulint.analysis.model.values import Call, Class, Function, LazyScope, Storage, Tensor, Value
from gpulint.index import TOP_LEVEL
from gpulint.knowledge.torch import Names
from gpulint.source.python import nodes, syntax
from gpulint.source.python.modules import lowered
from gpulint.source.text import LimitError, Span

T = TypeVar("T")
_new_tuple = tuple.__new__

STEPS_PER_ENTRY = 40_000  # past these, an entry's calls are no longer followed
STEPS_WITH_CALLS = 1_000_000  # past these, no entry's calls are; only a file of hundreds gets there
STEPS_PER_FILE = 1_500_000


def _any_listed(features: frozenset[str], words: str) -> bool:
    return Names.of(words).meets(features)


class _Inside:
    """A third as costly as a generator under `contextmanager`."""

    __slots__ = ("_frame", "_vm")

    def __init__(self, vm: Machine, frame: Frame) -> None:
        self._vm, self._frame = vm, frame

    def __enter__(self) -> None:
        self._vm.frame, self._frame = self._frame, self._vm.frame

    def __exit__(self, *_: object) -> None:
        self._vm.frame = self._frame


class Machine(ABC):
    """Analyses one file, following calls into the rest of its project."""

    def __init__(self, facts: Facts, module: nodes.Module) -> None:
        self.facts = facts
        self.project = facts.project
        self.index = facts.index
        self.store = Store()
        self.process: Cells = {}  # the default device and dtype
        self.module = module
        self.top_level = LazyScope(facts.path, None, module.body)
        self.modules: dict[str, LazyScope | None] = {facts.path: self.top_level}
        self.frame: Frame = Frame(self.top_level)
        self.loops: list[Loop] = []  # of all calls under way, outermost first
        self.guards: frozenset[Guard] = frozenset()  # the outcomes of the branches that led here
        self.tests: dict[str, tuple[nodes.Expression, bool]] = {}  # for each guard, a test and if it agrees
        self.steps = 0
        self.step_limit = self.entry_budget = STEPS_PER_ENTRY
        self.is_rerun = False  # the program's own run has been through this entry already
        self.steps_withheld = 0  # from `step_limit`, for the length of some calls
        self.summary_trackers: tuple[type, ...] = ()  # the active ones that allow summaries
        self.inlining_trackers: tuple[Any, ...] = ()  # and the others, which must see inside most calls
        self.idle_in_loaders: frozenset[type] = frozenset()  # trackers that need only see the GPU's work
        self.host_operations = 0  # how often one in the checked file has had a host tensor
        self.is_script_run = True  # the top level is running, with real arguments all the way down
        self.defined: list[Function | Class] = []  # inside functions, for the entries to pick up
        self.entered: set[nodes.Function] = set()
        self.costly_runs: dict[nodes.Function, list[Any]] = {}  # of this entry; see `interpret/repeats.py`
        self.cache: dict[Any, Any] = {}  # for what depends on the source alone
        self.trackers: list[Any] = []
        self.active: tuple[type, ...] | None = None  # see `activate`
        self.hooks: dict[str, list[Callable[..., Any]]] = {}  # the trackers' methods, by name
        self._effects: dict[nodes.Node, list[str]] = {}

    def tracker(self, kind: type[T]) -> T:
        if kind not in self.cache:
            self.cache[kind] = next(one for one in self.trackers if isinstance(one, kind))
        found: T = self.cache[kind]
        return found

    def span(self, node: nodes.Node) -> Span:
        return _new_tuple(Span, (self.frame.scope.path, node.start, node.end))  # thrice as fast as `Span`

    def spelling(self, node: nodes.Node) -> str:
        """An expression without its layout and comments: to compare two, or to show one, never to search."""
        return self.memo(syntax.spelling, node)

    def features(self, node: nodes.Node) -> frozenset[str]:
        """What some code uses, as it is written; see `source.python.features`."""
        return self.memo(syntax.features, node)

    def uses(self, node: nodes.Node, words: str) -> bool:
        """Whether it has one of the features, of which `*` ends a prefix."""
        return self.memo(_any_listed, self.features(node), words)

    def enclosing(self, span: Span) -> list[nodes.Node]:
        """The nodes that cover a place in any of the project's files, outermost first."""
        return self.memo(syntax.enclosing, self.project.derived(lowered, span.path), span.start, span.end)

    def memo(self, compute: Callable[..., T], *arguments: Any) -> T:
        """`compute(*arguments)`, once for the whole project. It may look at nothing but its arguments."""
        known, key = self.project.syntax_memo, (compute, arguments)
        found: T | None = known.get(key)
        if found is None:
            found = known[key] = compute(*arguments)
        return found

    def effects(self, definition: Function | Class) -> list[str]:
        """What running it may involve, at any depth of calls; see `knowledge/effects.toml`."""
        node = definition.node
        if node not in self._effects:
            self._effects[node] = self.index.effects(definition.scope.path, node.definition or TOP_LEVEL)
        return self._effects[node]

    def tests_passed(self, guards: Iterable[Guard] | None = None) -> list[tuple[nodes.Expression, bool]]:
        """The tests behind `guards`, or behind the present path, each with its outcome and with no `not`."""
        return [
            (self.tests[key][0], holds == self.tests[key][1])
            for key, holds in sorted(self.guards if guards is None else guards)
        ]

    def via(self) -> tuple[Span, ...]:
        """The calls that led here, innermost first."""
        return self.frame.via()

    def storage(self, span: Span) -> Storage:
        return Storage(span, self.steps)

    def refresh_budget(self) -> None:
        if self.steps > STEPS_PER_FILE:
            raise LimitError(f"the analysis needs more than {STEPS_PER_FILE:,} steps")
        self.costly_runs = {}
        self.step_limit = self.steps + (self.entry_budget if self.steps < STEPS_WITH_CALLS else 0)

    def withhold(self, steps: int) -> None:
        self.step_limit -= steps
        self.steps_withheld += steps

    def inside(self, frame: Frame) -> _Inside:
        """For a `with` block that runs in another frame."""
        return _Inside(self, frame)

    @contextmanager
    def trial(self, *trackers: type) -> Iterator[None]:
        """What runs in the block is seen by these trackers alone, and is wound back."""
        outer, mark = (self.active, self.guards, set(self.entered)), self.store.mark()
        self.activate(trackers)
        yield
        self.store.rewind(mark)
        active, self.guards, self.entered = outer
        self.activate(active)

    def operated(self, operation: Operation) -> Value:
        if operation.call.span.path == self.facts.path:
            for one in operation.result, *operation.inputs:
                if type(one) is Tensor and one.device.is_host:
                    self.host_operations += 1
        for hook in self.hooks["operated"]:
            hook(operation)
        return operation.result

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        for hook in self.hooks["computed"]:
            result = hook(operator, operands, result, span)
        return result

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        for hook in self.hooks["decided"]:
            result = hook(node, parts, result)
        return result

    def notify(self, hook_name: str, *arguments: Any) -> None:
        for hook in self.hooks[hook_name]:
            hook(*arguments)

    @abstractmethod
    def activate(self, kinds: tuple[type, ...] | None) -> None: ...

    @abstractmethod
    def without(self, kinds: frozenset[type], call: Call) -> AbstractContextManager[None]:
        """For a `with` block that runs a call. To these trackers, that call is not followed."""

    @abstractmethod
    def evaluate(self, node: nodes.Expression) -> Value: ...

    @abstractmethod
    def run(self, body: list[nodes.Statement]) -> bool:
        """Returns whether control reaches the end of the block."""

    @abstractmethod
    def run_module(self, path: str, span: Span) -> None:
        """Runs a project module's top level for its effects, as the import at `span` would: once a path."""

    @abstractmethod
    def run_function(
        self, function: Function, call: Call, on_yield: Callable[[Value, Span], None] | None = None
    ) -> Value:
        """Runs the body alone: neither the project's decorators nor `Tracker.intercept` see the call."""

    @abstractmethod
    def within(self, manager: Value, span: Span, body: Callable[[Value], bool]) -> bool:
        """Runs `body` as a `with` statement would."""

    @abstractmethod
    def call(self, callee: Value, call: Call) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str, span: Span) -> Value: ...

    @abstractmethod
    def set_attribute(self, owner: Value, name: str, value: Value, span: Span) -> None: ...

    @abstractmethod
    def assign(self, target: nodes.Expression, value: Value) -> None: ...

    @abstractmethod
    def element(self, source: Value, span: Span) -> Value:
        """Any one of the values that iterating over `source` gives."""

    @abstractmethod
    def escape(self, values: list[Value]) -> None:
        """Code that was not seen has had the values, and may have moved them."""
