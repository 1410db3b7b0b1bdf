"""Starts the interpreter: at the file's top level, then at each function with unknown arguments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gpulint.analysis.interpret import contracts, invalidation
from gpulint.analysis.interpret.interpreter import Interpreter
from gpulint.analysis.model import classes, names
from gpulint.analysis.model.devices import UNKNOWN_DEVICE, SymbolKind, on_gpu, symbolic
from gpulint.analysis.model.frames import Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.store import Cells
from gpulint.analysis.model.tracker import Entry, Tracker
from gpulint.analysis.model.values import (
    NONE,
    UNKNOWN,
    Call,
    Class,
    Constant,
    DeviceValue,
    DType,
    External,
    Function,
    Instance,
    Items,
    LazyScope,
    Opaque,
    Partial,
    Scalar,
    Sequence,
    Tensor,
    Value,
    accelerator_among,
    is_none,
    leaves,
    sequence,
)
from gpulint.analysis.torch import held_tensors, modules
from gpulint.analysis.torch.type_inference import annotated, names_a_tensor
from gpulint.index import Role
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_STEPS_TO_SHARE, _FEWEST_STEPS = 400_000, 3_000
_PROGRAM_FACTOR = (
    4  # a function of a program may be all of it, and so has this many times the steps of another
)
_HOST_EFFECTS = frozenset({"host_tensor", "host_library", "host_read"})
Plan = dict[str, tuple[type[Tracker], ...]]  # the trackers that each definition needs
Write = tuple[Cells, str, Value]


def run(vm: Interpreter, plan: Plan | None = None) -> None:
    """Without a plan, every entry runs with all the trackers."""
    top_level = Entry(None)
    vm.notify("entry_started", top_level)
    vm.run(vm.top_level.body)
    vm.notify("entry_finished", top_level, NONE)
    vm.guards, vm.is_script_run = frozenset(), False
    for name in names.rebound_globals(vm, vm.facts.path):
        if invalidation.may_be_stale(vm.top_level.cells.get(name)):
            vm.top_level.cells[name] = Opaque()
    planned = [
        one for one in _definitions(vm, vm.top_level) if not plan or plan.get(one.node.definition) != ()
    ]
    if plan and vm.index.role(vm.facts.path) is not Role.TEST:
        planned = [one for one in planned if isinstance(one, Class) or not contracts.is_preset(vm, one)]
    count = 1 + sum(len(one.scope.bindings) if isinstance(one, Class) else 1 for one in planned)
    # Shared out evenly, so that the order of the definitions does not matter.
    share = min(_STEPS_TO_SHARE // count, vm.entry_budget)
    is_program = not plan or vm.index.role(vm.facts.path) is Role.PROGRAM
    vm.entry_budget = max(share if is_program else share // _PROGRAM_FACTOR, _FEWEST_STEPS)
    # What a program's own job has just run is tried with other arguments only for the sake of its devices.
    already_run = set(vm.entered) if plan and vm.entered and vm.index.runs_a_job(vm.facts.path) else set()
    for definition in planned:
        trackers = plan.get(definition.node.definition) if plan else None
        vm.is_rerun = definition.node in already_run
        if trackers and vm.is_rerun:
            trackers = tuple(one for one in trackers if one.allows_summaries)
        vm.activate(trackers)
        if isinstance(definition, Class):
            _run_class(vm, definition, plan)
        else:
            _run_function(vm, definition, None)
    vm.activate(None)
    vm.notify("finished")


def _definitions(vm: Machine, scope: LazyScope) -> Iterator[Function | Class]:
    """The functions and classes that a body defines, those that are replaced later too."""
    for name, bindings in scope.bindings.items():
        for binding in bindings:
            node = binding.statement
            if isinstance(node, nodes.Function):
                yield Function(node, scope, scope.owner)
            elif isinstance(node, nodes.Class):
                bound = names.member(vm, scope, name)
                if not isinstance(bound, Class) or bound.node is not node:
                    bound = Class(node, LazyScope(scope.path, scope, node.body))
                    bound.scope.owner = bound
                yield bound


def _run_definitions(vm: Machine, definitions: Iterable[Function | Class], instance: Instance | None) -> None:
    for definition in definitions:
        if isinstance(definition, Class):
            _run_class(vm, definition)
        elif definition.node.name != "__init__":
            _run_function(vm, definition, instance)


def _run_class(vm: Machine, cls: Class, plan: Plan | None = None) -> None:
    mark = vm.store.mark()
    span = Span(cls.scope.path, cls.node.start, cls.node.start + len("class"))
    instance = modules.blank_instance(vm, cls, Call(span, []))
    constructor = classes.member_of(vm, cls, "__init__")
    if classes.is_record(vm, cls):
        _set_fields(vm, cls, instance)
    elif isinstance(constructor, Function):
        _enter(vm, constructor, instance)
    invalidation.forget(vm, instance)
    if instance.is_module:
        modules.place(vm, instance, symbolic(SymbolKind.MODULE, cls.node.name, span), DType(None))
    else:
        modules.lose_track(vm, instance)
    built, holds_host_state = vm.store.mark(), _holds_host_state(vm, instance, set())
    members, host_operations = list(_definitions(vm, cls.scope)), vm.host_operations
    has_effects = [one for one in members if not plan or plan.get(one.node.definition) != ()]
    if plan and not vm.inlining_trackers and not holds_host_state:
        # The others need what the steps leave on the instance.
        needs_steps = any(one.node.name != "__init__" for one in has_effects)
        members = [
            one for one in members if one in has_effects or (needs_steps and _stores_in_a_step(vm, one))
        ]
    steps = [member for member in members if isinstance(member, Function) and classes.is_step(vm, member)]
    writes = [write for step in steps for write in _run_function(vm, step, instance)]
    for write in writes:  # the other methods may be called after any step
        vm.store.write(*write)
    _run_definitions(vm, (member for member in members if member not in steps), instance)
    vm.store.rewind(built)
    # A `forward` from another file runs only if this class can bring a fault into it.
    inherited = None if "forward" in cls.scope.bindings else classes.member_of(vm, cls, "forward")
    if isinstance(inherited, Function) and (
        holds_host_state or inherited.scope.path == vm.facts.path or vm.host_operations > host_operations
    ):
        outer = vm.active
        if plan and inherited.scope.path != vm.facts.path:
            vm.activate(vm.summary_trackers)  # the rest is for its own file to report
        _run_function(vm, inherited, instance)
        vm.activate(outer)
    vm.store.rewind(mark)


def _holds_host_state(vm: Machine, instance: Instance, seen: set[Instance]) -> bool:
    """Whether a method with no effects of its own can still meet a host tensor, or code that makes one."""
    seen.add(instance)
    for one in (
        leaf for value in instance.attributes.values() if isinstance(value, Value) for leaf in leaves(value)
    ):
        one = one.callee if isinstance(one, Partial) else one
        code = (None if one.is_module else one.of) if isinstance(one, Instance) else one
        if isinstance(code, Function | Class) and not _HOST_EFFECTS.isdisjoint(vm.effects(code)):
            return True
        if isinstance(one, Instance):
            if modules.device_of(one).is_host or (one not in seen and _holds_host_state(vm, one, seen)):
                return True
        elif isinstance(one, Tensor | Opaque | DeviceValue) and one.device.is_host:
            return True
    return False


def _stores_in_a_step(vm: Machine, member: Function | Class) -> bool:
    is_step = isinstance(member, Function) and classes.is_step(vm, member)
    return is_step and any(path.endswith(("=", ".append")) for path in getattr(member.node, "paths", ()))


def _set_fields(vm: Machine, cls: Class, instance: Instance) -> None:
    keeps = _keeps_tensors(vm, instance)
    with vm.inside(Frame(cls.scope, on_demand=True)):
        for field in cls.node.body:
            if isinstance(field, nodes.Assign) and field.annotation:
                name = nodes.path_of(field.targets[0])
                device = held_tensors.device_of(vm, cls, name, field) if keeps else UNKNOWN_DEVICE
                instance.attributes[name] = annotated(vm, Opaque(device), field.annotation)


def _keeps_tensors(vm: Machine, instance: Instance) -> bool:
    if instance.is_module or instance.of is None or classes.is_host_side(vm, instance.of):
        return False
    return held_tensors.adapts_to_its_tensors(vm, instance.of)


def _kept_from_step(vm: Machine, instance: Instance, mark: int) -> Iterator[Write]:
    """The attributes in which a step has put tensors from the module's device, reduced to that fact."""
    changes = vm.store.before(mark)
    for name, value in instance.attributes.items():
        cells, key = (value.cells, "items") if isinstance(value, Sequence) else (instance.attributes, name)
        if (id(cells), key) in changes and isinstance(value, (Tensor, Sequence)):
            device, old = accelerator_among([value]), changes[id(cells), key][1]
            if device.strength >= SymbolKind.INPUT and not isinstance(old, Tensor):
                tensor = Opaque(modules.device_of(instance), likely_tensor=True)
                yield cells, key, Items((tensor,), False) if isinstance(value, Sequence) else tensor


def _run_function(vm: Machine, function: Function, instance: Instance | None) -> list[Write]:
    """Runs one entry and winds it back. Returns what is worth keeping of it, if it is a step."""
    mark = vm.store.mark()
    vm.defined = []
    _enter(vm, function, instance)
    writes = list(_kept_from_step(vm, instance, mark)) if instance and classes.is_step(vm, function) else []
    # Closures that nothing called: callbacks, hooks, and what a factory function returns.
    for inner in {definition.node: definition for definition in vm.defined}.values():
        if isinstance(inner, Class) and (_run_class, inner.node) not in vm.cache:
            vm.cache[_run_class, inner.node] = True
            _run_class(vm, inner)
        elif isinstance(inner, Function) and inner.node not in vm.entered:
            _run_function(vm, inner, None)
    vm.store.rewind(mark)
    return writes


def _enter(vm: Machine, function: Function, instance: Instance | None) -> None:
    vm.refresh_budget()
    node, entry = function.node, Entry(function, instance)
    with vm.inside(Frame(function.scope, on_demand=True)):
        call = _unknown_call(vm, function, instance)
        vm.notify("entry_started", entry)
        result = vm.call(function, call)
        vm.notify("entry_finished", entry, result)
    vm.entered.add(node)


def _unknown_call(vm: Machine, function: Function, instance: Instance | None) -> Call:
    node, decorators = function.node, decorators_of(vm, function)
    call = Call(Span(function.scope.path, node.start, node.start + len("def")), [], open_keywords=True)
    parameters = [parameter for parameter in node.parameters if parameter.kind != "**"]
    kind = _symbol_kind(vm, function)
    if instance and parameters and parameters[0].kind == "":
        if "builtins.staticmethod" not in decorators:
            call.arguments.append(
                instance.of or UNKNOWN if "builtins.classmethod" in decorators else instance
            )
        elif kind is SymbolKind.INPUT and not instance.is_module:
            call.arguments.append(Opaque())  # the context of an autograd function
        parameters = parameters[len(call.arguments) :]
    if kind is SymbolKind.INPUT and node.parameters and node.parameters[-1].kind == "**":
        call.mapping = Opaque(symbolic(kind, "", vm.span(node.parameters[-1]), node))
    keeper = function.owner if instance and node.name == "__init__" and _keeps_tensors(vm, instance) else None
    for position, parameter in enumerate(parameters):
        device = (
            symbolic(kind, parameter.name * (parameter.kind != "*"), vm.span(parameter), node)
            if kind
            else UNKNOWN_DEVICE
        )
        if keeper:
            device = held_tensors.device_of(vm, keeper, parameter.name, parameter)
        value = _argument(
            vm, parameter, Opaque(device, likely_tensor=kind is SymbolKind.INPUT and position == 0)
        )
        if parameter.kind == "*":
            call.spread = sequence("tuple", [value], exact=False)
        elif parameter.kind == "":
            call.arguments.append(value)
        else:
            call.keywords[parameter.name] = value
    return call


def _symbol_kind(vm: Machine, function: Function) -> SymbolKind | None:
    """What a function's parameters follow; `None` if nothing suggests that they reach a GPU."""
    if function.node.name in ("__init__", "__post_init__") or classes.is_host_side(vm, function.owner):
        return None
    if classes.is_step(vm, function):
        return SymbolKind.INPUT
    is_setup = function.node.name in knowledge.names("libraries", "bases", "setup_methods")
    if is_setup or vm.index.role(function.scope.path) is Role.TEST or _prepares_data(vm, function):
        return None
    return SymbolKind.ARGUMENT


def _prepares_data(vm: Machine, method: Function) -> bool:
    """A collator or the like: callable, no module, beside host libraries, and with no word of a device."""
    cls, name = method.owner, method.node.name
    if cls is None or classes.is_module(vm, cls) or not classes.member_of(vm, cls, "__call__"):
        return False
    if name != "__call__" and f"self.{name}" not in vm.module.paths:
        return False  # such as one that its users call with a model's outputs
    return not vm.uses(cls.node, '.device .cuda .to device= "cuda*') and bool(
        vm.index.users(cls.scope.path, "numpy.* PIL.* return_tensors=")
    )


def _argument(vm: Machine, parameter: nodes.Parameter, unknown: Opaque) -> Value:
    """A parameter's default shows its type; and, when it names a GPU, where it is."""
    if parameter.default is None or names_a_tensor(vm, parameter.annotation):
        return unknown
    default = vm.evaluate(parameter.default)
    if isinstance(default, Constant) and not is_none(default):
        if str(default.value).startswith("cuda"):
            return DeviceValue(on_gpu(vm.span(parameter)))
        return Scalar("text" if isinstance(default.value, str) else "number")
    if isinstance(default, DeviceValue):
        return (
            default
            if default.device.is_accelerator
            else DeviceValue(symbolic(SymbolKind.CHOSEN, "", vm.span(parameter)))
        )
    if isinstance(default, External) and default.name in knowledge.factories():
        return default
    return DType(None) if isinstance(default, DType) else unknown
