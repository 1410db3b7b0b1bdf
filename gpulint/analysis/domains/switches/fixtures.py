"""What pytest and unittest do before a test: `conftest.py`, hooks, fixtures, parameters and `setUp`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property

from gpulint.analysis.domains.switches.contexts import OpenContexts
from gpulint.analysis.domains.switches.imports import Imports
from gpulint.analysis.domains.switches.roots import Roots, is_test
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.frozen import frozen
from gpulint.analysis.model import classes, names
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    FALSE,
    TRUE,
    UNKNOWN,
    Call,
    Class,
    Constant,
    DeviceValue,
    DType,
    Fact,
    Function,
    Instance,
    LazyScope,
    Opaque,
    Sequence,
    Value,
    leaves,
    literal,
    noted,
)
from gpulint.analysis.torch import modules
from gpulint.index import Role
from gpulint.source.python import nodes
from gpulint.source.text import Span
from gpulint.source.walk import ancestors

_HOOKS = (
    "pytest_addoption",
    "pytest_configure",
    "pytest_sessionstart",
    "pytest_runtest_setup",
    "pytest_runtest_protocol",
    "pytest_runtest_call",
    "pytest_pyfunc_call",
)
_MODULE_SETUP = ("setUpModule", "setup_module", "setup_function")
_CLASS_SETUP = ("setUpClass", "setup_class", "run", "setUp", "setup_method")


@frozen
class Combination(Fact):
    best: tuple[Value, ...]


class Fixtures(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._is_test_file = vm.index.role(vm.facts.path) is Role.TEST
        self._instance: Instance | None = None
        self._fixtures: dict[str, Value] = {}  # of the present test
        self._awaited: Function | None = None  # a test that has not been set up yet

    def _above(self, name: str) -> list[str]:
        """The files of that name in the checked file's folder and those around it, outermost first."""
        project, path = self.vm.project, self.vm.facts.path
        folders = [one for one in ancestors(os.path.dirname(path)) if one.startswith(project.root)]
        return list(filter(project.is_file, (os.path.join(folder, name) for folder in reversed(folders))))

    @cached_property
    def _conftests(self) -> list[LazyScope]:
        files = self._above("conftest.py") if self._is_test_file else []
        scopes = (names.module_scope(self.vm, file) for file in files)
        return [scope for scope in scopes if scope]

    def entry_started(self, entry: Entry) -> None:
        self._instance, self._awaited = entry.instance, entry.function
        if entry.function:
            return
        top = Span(self.vm.facts.path, 0, 0)
        for conftest in self._conftests:
            self.vm.tracker(Imports).run(conftest.path, top)
            for hook in _HOOKS:
                if hook in conftest.bindings:
                    self._run(names.member(self.vm, conftest, hook), [Opaque()], top)
        if self._is_test_file:
            for package in self._above("__init__.py"):
                self.vm.tracker(Imports).run(package, top)

    def set_up_module(self) -> None:
        """Runs what comes before every test of the file."""
        vm, top = self.vm, Span(self.vm.facts.path, 0, 0)
        for name in _MODULE_SETUP:
            if name in vm.top_level.bindings:
                self._run(names.member(vm, vm.top_level, name), [], top)
        for name in self._automatic_fixtures():
            self._fixture(name, top)

    def intercept(self, callee: Value, call: Call) -> Value | None:
        """A test is set up before its decorators run."""
        if callee is self._awaited and isinstance(callee, Function) and is_test(callee.node):
            self._awaited = None
            self._set_up(callee, call)
        return None

    def _set_up(self, function: Function, call: Call) -> None:
        vm, instance = self.vm, self._instance
        if instance and instance.of and call.get(0) is instance and (cls := self._on_gpu(instance.of)):
            instance = self._instance = call.arguments[0] = modules.blank_instance(vm, cls, call)
        self._fixtures = dict(self._parameters(function))
        self.set_up_module()
        for arguments in self._marks(function, "usefixtures"):
            for name in (str(one.value) for one in arguments if isinstance(one, nodes.Constant)):
                self._fixture(name, call.span)
        for name in _CLASS_SETUP if instance else ():
            assert instance
            method = classes.member_of(vm, instance.of, name)
            if name != "run" or (
                isinstance(method, Function) and {".super", ".run"} <= vm.features(method.node)
            ):
                self._run(method, [instance], call.span)
        if self._skips_tf32_hardware(function):
            vm.tracker(Switches).forget_tf32(call.span, "a skip")
        for parameter in function.node.parameters[instance is not None :]:
            self._fixture(parameter.name, call.span)

    def function_entered(self, function: Function, call: Call) -> None:
        vm, cells = self.vm, self.vm.frame.scope.cells
        if is_test(function.node) and vm.tracker(Roots).is_entry_call(function):
            for name in cells.keys() & self._fixtures.keys():
                if (value := self._fixtures[name]) is not UNKNOWN and not isinstance(value, Opaque):
                    cells[name] = value

    def _on_gpu(self, mixin: Class) -> Class | None:
        """The class of this file that inherits these tests and names a GPU for them."""
        vm = self.vm
        for node in vm.module.body:
            if isinstance(node, nodes.Class) and mixin.node.name in map(nodes.path_of, node.bases):
                settings = (one for one in node.body if isinstance(one, nodes.Assign))
                cls = names.member(vm, vm.top_level, node.name)
                if isinstance(cls, Class) and any(vm.uses(one, '"cuda*') for one in settings):
                    return cls
        return None

    def _skips_tf32_hardware(self, function: Function) -> bool:
        vm, start = self.vm, (*function.node.decorators, *function.node.body[:3])
        return any(
            vm.uses(one, ".skip* .xfail") and any(map(self._asks_for_tf32, nodes.walk(one))) for one in start
        )

    def _asks_for_tf32(self, node: nodes.Node) -> bool:
        if isinstance(node, nodes.Comparison) and node.operator in (">", ">="):
            return self.vm.uses(node.left, ".get_device_capability .major")
        return isinstance(node, nodes.Call) and "tf32" in nodes.path_of(node.callee).lower()

    def called(self, call: Call, result: Value) -> Value:
        """Each factor keeps its own best value, so that `_best_case` need not see every combination."""
        if call.name == ".run" and call.receiver is self._instance:
            self.vm.tracker(OpenContexts).pause()  # `super().run()`, within which the test runs
        if call.name != "itertools.product" or call.keywords or call.spread:
            return result
        factors = (one.items.members if isinstance(one, Sequence) else () for one in call.arguments)
        best = [max(members, key=_is_preferred, default=UNKNOWN) for members in factors]
        return noted(result, Combination(tuple(one if _decides(one) else UNKNOWN for one in best)))

    def decided(self, node: nodes.Expression, parts: tuple[Value, ...], result: Value) -> Value:
        """Tests choose their tolerances by dtype."""
        if not isinstance(node, nodes.Comparison) or not isinstance(left := parts[0], DType) or not left.name:
            return result
        others = [one.name if isinstance(one, DType) else None for one in leaves(parts[1])]
        if not others or None in others or node.operator not in ("==", "is", "in", "!=", "is not", "not in"):
            return result
        return TRUE if (left.name in others) == (node.operator in ("==", "is", "in")) else FALSE

    def _marks(self, function: Function, kind: str) -> Iterator[list[nodes.Expression]]:
        owner = function.owner.node.decorators if function.owner else []
        module = [one.statement for one in self.vm.top_level.bindings.get("pytestmark", ())]
        for node in nodes.walk([function.node.decorators, owner, module]):
            if isinstance(node, nodes.Call) and nodes.path_of(node.callee).endswith(f"mark.{kind}"):
                yield [argument.value for argument in node.arguments if not argument.keyword]

    def _parameters(self, function: Function) -> Iterator[tuple[str, Value]]:
        for arguments in self._marks(function, "parametrize"):
            if len(arguments) > 1:
                spelt, cases = map(self.vm.evaluate, arguments[:2])
                words = " ".join(str(literal(one)) for one in leaves(spelt)).replace(",", " ").split()
                yield from zip(words, _best_case(cases, len(words)), strict=True)
        for node in function.node.decorators:  # `parameterized.expand`
            if isinstance(node, nodes.Call) and node.arguments and "expand" in nodes.path_of(node.callee):
                words = [one.name for one in function.node.parameters[function.owner is not None :]]
                yield from zip(
                    words, _best_case(self.vm.evaluate(node.arguments[0].value), len(words)), strict=True
                )

    def _scopes(self) -> list[LazyScope]:
        """Where fixtures are looked for, outermost first."""
        cls = self._instance.of if self._instance else None
        lineage = classes.lineage_of(self.vm, cls) if cls else ()
        bodies = [base.scope for base in reversed(lineage) if isinstance(base, Class)]
        return [*self._conftests, self.vm.top_level, *bodies]

    def _automatic_fixtures(self) -> Iterator[str]:
        for node in (node for scope in self._scopes() for node in scope.body):
            if isinstance(node, nodes.Function) and any(
                self.vm.uses(one, "autouse=True") for one in node.decorators
            ):
                yield node.name

    def _fixture(self, name: str, span: Span) -> Value:
        if name not in self._fixtures:
            self._fixtures[name] = UNKNOWN  # what a cycle sees
            scope = next((one for one in reversed(self._scopes()) if name in one.bindings), None)
            fixture = scope and names.member(self.vm, scope, name)
            if isinstance(fixture, Function) and "pytest.fixture" in decorators_of(self.vm, fixture):
                given: list[Value] = [self._instance] if fixture.owner and self._instance else []
                given += [
                    self._request(fixture) if one.name == "request" else self._fixture(one.name, span)
                    for one in fixture.node.parameters[len(given) :]
                ]
                self._fixtures[name] = self._run(fixture, given, span)
        return self._fixtures[name]

    def _request(self, fixture: Function) -> Value:
        request, vm = Opaque(), self.vm
        for node in nodes.walk(fixture.node.decorators):
            if isinstance(node, nodes.Argument) and node.keyword == "params":
                with vm.inside(Frame(fixture.scope, depth=vm.frame.depth, on_demand=True)):
                    (request.members["param"],) = _best_case(vm.evaluate(node.value), 1)
        return request

    def _run(self, function: Value | None, arguments: list[Value], span: Span) -> Value:
        """What follows a `yield` runs after the test."""
        if not isinstance(function, Function):
            return UNKNOWN
        vm, results = self.vm, []
        call = Call(span, arguments, node=nodes.Node(span.start, span.end), open_keywords=True)

        def at_yield(value: Value, _: Span) -> None:
            results.append(value)
            vm.tracker(OpenContexts).pause()

        vm.tracker(OpenContexts).run_until_paused(
            lambda: results.append(vm.run_function(function, call, at_yield))
        )
        return results[0]


def _best_case(cases: Value, width: int) -> tuple[Value, ...]:
    """Of the cases that a test is given, the one in float32 on a GPU."""
    if (combination := cases.note(Combination)) and len(combination.best) == width:
        return combination.best
    rows = [_row(one, width) for one in cases.items.members] if isinstance(cases, Sequence) else []
    best = max(rows, key=lambda row: sum(map(_is_preferred, row)), default=())
    return best if any(map(_decides, best)) else (UNKNOWN,) * width


def _row(case: Value, width: int) -> tuple[Value, ...]:
    if width == 1:
        return (case,)
    is_full = isinstance(case, Sequence) and len(case.items.members) == width
    return case.items.members if isinstance(case, Sequence) and is_full else (UNKNOWN,) * width


def _decides(value: Value) -> bool:
    return _is_preferred(value) or isinstance(value, DType)


def _is_preferred(value: Value) -> bool:
    if isinstance(value, DType):
        return value.name == "float32"
    if isinstance(value, Constant):
        return str(value.value).startswith("cuda")
    return isinstance(value, DeviceValue) and value.device.is_accelerator
