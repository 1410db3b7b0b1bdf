"""How far CUDA has started when each environment variable is set."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

from gpulint.analysis.domains.environment.events import LateVariable
from gpulint.analysis.domains.ordering.timeline import is_out_of_order
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import names
from gpulint.analysis.model.bindings import flattened, is_main_guard
from gpulint.analysis.model.devices import DeviceKind, Guard
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.store import Cells
from gpulint.analysis.model.strings import text_pattern
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    Call,
    Constant,
    External,
    Fact,
    Function,
    Instance,
    Mapping,
    Opaque,
    Tensor,
    Value,
    literal,
)
from gpulint.analysis.torch import modules
from gpulint.index import TOP_LEVEL
from gpulint.knowledge import table
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.python.modules import lowered
from gpulint.source.text import Span

_MOST_MODULES = 40  # that are run for one file
_DEEPEST_IMPORT = 4
_SETTERS = ("os.environ.setdefault", "os.putenv", "os.environ.__setitem__")


@frozen
class Reached(Fact):
    """A stage of starting up."""

    span: Span
    via: tuple[Span, ...]
    guards: frozenset[Guard]
    run: int


class Startup(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._table = table("environment")
        self._run = 0
        self._modules_run = 0
        self._called: set[nodes.Function] = set()
        self._late: list[LateVariable] = []  # in this entry
        self._used_after: set[LateVariable] = set()
        self._found: list[tuple[LateVariable, nodes.Function | None]] = []
        self._set_in_time: set[Span] = set()  # in this entry
        self._asks_nvml = False
        self._follows_imports = False
        self._parents: list[tuple[Frame, Cells]] = []

    @cached_property
    def _sets_variables(self) -> bool:
        """Whether the checked file may, or a module that it imports."""
        index, path = self.vm.index, self.vm.facts.path
        return any("environment" in effects for effects in index.effects_in(path).values()) or any(
            TOP_LEVEL in index.users(file, table("effects")["effects"]["environment"])
            for file in index.imported(path)
        )

    def entry_started(self, entry: Entry) -> None:
        """A function may run in a process that has only imported the file."""
        self._run += 1
        self._as_imported()

    def _as_imported(self) -> None:
        guards = (
            one for one in self.vm.top_level.body if isinstance(one, nodes.If) and is_main_guard(one.test)
        )
        main = [Span(self.vm.facts.path, one.start, one.end) for one in guards]
        for stage, reached in list(self.cells.items()):
            outermost = (reached.span, *reached.via)[-1]
            if reached.run > 1 or any(span.contains(outermost) for span in main):
                self.remember(stage, None)

    def entry_finished(self, entry: Entry, result: Value) -> None:
        function = entry.function.node if entry.function else None
        launches = self.vm.index.users(self.vm.facts.path, self._table["processes"]["features"])
        self._found += [(late, function) for late in self._late if late in self._used_after or not launches]
        self._late, self._set_in_time = [], set()

    def function_entered(self, function: Function, call: Call) -> None:
        if call.node:
            self._called.add(function.node)
        if call.node and self._is_launch(call):
            self._parents.append((self.vm.frame, dict(self.cells)))
            self._as_imported()

    def function_left(self, function: Function, result: Value) -> Value:
        if self._parents and self._parents[-1][0] is self.vm.frame:
            reached = self._parents.pop()[1]
            for stage in self._table["stages"]:
                self.remember(stage, reached.get(stage))
        return result

    def _is_launch(self, call: Call) -> bool:
        """Whether the core has followed a launcher into the function that a new process runs."""
        callee = call.node.callee if isinstance(call.node, nodes.Call) else None
        return nodes.path_of(callee).endswith(tuple(self._table["processes"]["starters"].split()))

    def imported(self, statement: nodes.Import, span: Span) -> None:
        vm = self.vm
        if not (self._follows_imports or self._sets_variables):
            return
        dotted = f"{statement.module}.{statement.name}" if statement.name else statement.module
        files = names.resolver(vm, span.path).files(dotted, statement.level)
        if not files and statement.module.partition(".")[0] in _starting("import"):
            self._reach("import", span)
        for file in files if len(vm.via()) < _DEEPEST_IMPORT else ():
            if self._modules_run < _MOST_MODULES and self._may_matter(file, depth=2):
                self._modules_run += 1
                vm.run_module(file, span)
                self._run_definitions(file, (span, *vm.via()))

    def follow_imports(self, imports: list[tuple[nodes.Import, Span]]) -> None:
        """Catches up with the imports that were passed over, as the file sets no variable."""
        self._follows_imports = True
        with self.vm.inside(Frame(self.vm.top_level)):
            for statement, span in imports:
                self.imported(statement, span)
            self._run_definitions(self.vm.facts.path, ())
        self._follows_imports = False

    def _may_matter(self, file: str, depth: int) -> bool:
        words = '.cuda "cuda* torch.cuda.* os.environ* os.putenv' + " torch.*" * ("import" not in self.cells)
        below = self.vm.index.imported(file) if depth else ()
        return bool(self.vm.index.users(file, words)) or any(
            self._may_matter(one, depth - 1) for one in below
        )

    def _run_definitions(self, path: str, via: tuple[Span, ...], before: float = math.inf) -> None:
        """Defaults, decorators and class bodies run with their module; the core puts them off."""
        if scope := names.module_scope(self.vm, path):
            calls = self.vm.memo(_calls_in_definitions, self.vm.project.derived(lowered, path))
            for node in (one for one in calls if one.start < before):
                name = names.external_name(self.vm, scope, node.callee)
                self._started_by(name, Span(path, node.start, node.end), via)

    def operated(self, operation: Operation) -> None:
        result = operation.result
        if isinstance(result, Tensor) and result.device.where is DeviceKind.GPU:
            name = operation.call.name.rpartition(".")[2]
            multiplies = name == "Linear" or name in _starting("math")
            self._reach("math" if multiplies else "context", operation.call.span)

    def called(self, call: Call, result: Value) -> Value:
        name = call.name
        if name in _SETTERS and len(call.arguments) == 2:
            self._set(call.arguments[0], call.arguments[1], call.span)
        elif name == "os.environ.update":
            for given in (*call.arguments, Mapping(call.keywords)):
                for key, value in given.cells.items() if isinstance(given, Mapping) else ():
                    self._set(Constant(key), value, call.span)
        elif name in knowledge.names("environment", "processes", "launchers"):
            self._late = [late for late in self._late if late in self._used_after]
        elif name.endswith((".cuda", ".to")) and _is_on_gpu(result):
            self._reach("context", call.span)
        else:
            self._started_by(name, call.span, None)
        return result

    def _started_by(self, name: str, span: Span, via: tuple[Span, ...] | None) -> None:
        if name in _starting("context"):
            self._reach("context", span, via)
        elif name in _starting("driver") and not self._asks_nvml:
            self._reach("driver", span, via)

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if isinstance(owner, External) and owner.name == "os.environ":
            self._set(key, value, span)

    def _reach(self, stage: str, span: Span, via: tuple[Span, ...] | None = None) -> None:
        if (stage in self.cells and not self._late) or is_out_of_order(self.vm):
            return
        stages = self._table["stages"]
        if stage != "import":
            self._used_after.update(self._late)
        for implied in stages[: stages.index(stage) + 1]:
            if implied not in self.cells:
                self.remember(
                    implied, Reached(span, self.vm.via() if via is None else via, self.vm.guards, self._run)
                )

    def _set(self, key: Value, value: Value, span: Span) -> None:
        vm, name = self.vm, str(literal(key))
        self._asks_nvml |= name == self._table["starts"]["nvml_check"]
        stage = self._table["variables"].get(name)
        if stage is None or is_out_of_order(vm) or _restores(value):
            return
        if self._table["early_values"].get(name, "\n") in text_pattern(value):
            stage = "import"
        self._run_definitions(vm.facts.path, (), (span, *vm.via())[-1].start if self._run == 1 else math.inf)
        reached: Reached | None = self.cells.get(stage)
        if reached is None:
            self._set_in_time.add(span)
        elif span in self._set_in_time and isinstance(value, Constant):
            return  # the same value again
        elif (
            span.path != vm.facts.path
            and vm.frame.function
            and (span in self._set_in_time or vm.via()[0].path != vm.facts.path)
        ):
            return  # a helper that chooses the device is called again on the way, and its choice stands
        elif self._only_found_a_default(reached, span):
            return
        elif not any((test, not outcome) in vm.guards for test, outcome in reached.guards):
            is_first = name.endswith("_VISIBLE_DEVICES") and self._picks_first_gpu(reached, span)
            self._late.append(LateVariable(name, span, vm.via(), stage, reached.span, reached.via, is_first))

    def _picks_first_gpu(self, reached: Reached, span: Span) -> bool:
        """Whether what is set, or passed to the call that sets it, is `"0" if is_available() else ...`."""
        users = (self.vm.enclosing(one) for one in (span, *self.vm.via()))
        statements = {
            [one for one in around if isinstance(one, nodes.Statement)][-1] for around in users if around
        }
        around = self.vm.enclosing(reached.span)
        return any(
            isinstance(one, nodes.Conditional) and getattr(one.then, "value", None) in ("0", 0)
            for one in around
        ) and not statements.isdisjoint(around)

    def _only_found_a_default(self, reached: Reached, span: Span) -> bool:
        """Whether CUDA was asked only where no choice was made, to fill one in. No choice is then ignored."""
        asked, setting = self.vm.enclosing(reached.span), self.vm.enclosing(span)
        shared = [one for one in asked if one in setting]
        if self.vm.frame.function and not shared:
            return False
        own = [one for one in asked if one not in shared]
        left_open = {path for one in own if (path := _left_open(one, reached.span))}
        used = nodes.walk([one for one in setting if one not in shared][:1])
        assigned = (target for one in own if isinstance(one, nodes.Assign) for target in one.targets)
        return any(
            nodes.path_of(one) in left_open for one in (*used, *assigned) if isinstance(one, nodes.Expression)
        )

    def finished(self) -> None:
        reported: set[Span] = set()
        for event, function in self._found:
            if function not in self._called and event.span not in reported:
                reported.add(event.span)
                self.vm.facts.add(event)


def _starting(stage: str) -> knowledge.Names:
    return knowledge.names("environment", "starts", stage)


def _left_open(node: nodes.Node, span: Span) -> str:
    """The variable that is `None` or empty wherever a branch, or an `and`, runs the code at `span`."""
    if isinstance(node, nodes.If) and node.then[0].start <= span.start < node.then[-1].end:
        test = node.test
    elif isinstance(node, nodes.Logical) and node.operator == "and" and node.right.start <= span.start:
        test = node.left
    else:
        return ""
    if isinstance(test, nodes.Comparison) and test.operator in ("is", "=="):
        return nodes.path_of(test.left) if getattr(test.right, "value", test) in (None, "") else ""
    return nodes.path_of(test.operand) if isinstance(test, nodes.Unary) and test.operator == "not" else ""


def _is_on_gpu(value: Value) -> bool:
    if isinstance(value, Instance):
        return modules.device_of(value).where is DeviceKind.GPU
    return isinstance(value, Opaque) and value.device.where is DeviceKind.GPU


def _restores(value: Value) -> bool:
    """Whether a value was read from the environment, to be put back."""
    return isinstance(value, External) and value.name.startswith(("os.environ", "os.getenv"))


def _calls_in_definitions(module: nodes.Module) -> list[nodes.Call]:
    return list(_definition_time_calls(module.body))


def _definition_time_calls(body: list[nodes.Statement], in_class: bool = False) -> Iterator[nodes.Call]:
    for statement, _ in flattened(body):
        parts: list[nodes.Node] = []
        if isinstance(statement, nodes.Function):
            parts = [*statement.decorators, *(one.default for one in statement.parameters if one.default)]
        elif isinstance(statement, nodes.Class):
            parts = [*statement.decorators]
            yield from _definition_time_calls(statement.body, in_class=True)
        elif in_class:
            parts = [statement]
        inside = list(nodes.walk(parts))
        if not any(isinstance(node, nodes.Lambda) for node in inside):
            yield from (node for node in inside if isinstance(node, nodes.Call))
