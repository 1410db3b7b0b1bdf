"""Calls: finding what is called, and following the call into project code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gpulint.analysis.facts import Unfollowed
from gpulint.analysis.interpret import contracts, decorators, external_calls, instances, repeats, summaries
from gpulint.analysis.model import classes, containers
from gpulint.analysis.model.frames import DEEPEST_CALL, Frame
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of
from gpulint.analysis.model.values import (
    OTHER_KEYS,
    UNKNOWN,
    Call,
    Class,
    Constant,
    External,
    Function,
    Instance,
    Mapping,
    Opaque,
    Partial,
    Pending,
    Scope,
    Sequence,
    Tensor,
    Value,
    sequence,
)
from gpulint.analysis.torch import layers
from gpulint.analysis.torch.type_inference import annotated, evidence_in, may_redirect
from gpulint.findings import Obstacle
from gpulint.source.python import nodes
from gpulint.source.text import Span

_CACHES = frozenset({"functools.lru_cache", "functools.cache", "functools.cached_property"})
# Any other code that is given a generator is taken to iterate it.
_LAZY = frozenset({"builtins.iter", "builtins.enumerate", "builtins.zip", "append"})
_CONSTRUCTORS = frozenset({"__init__", "__post_init__", "__new__"})


def call_value(vm: Machine, callee: Value, call: Call) -> Value:
    while isinstance(callee, Partial):
        arguments, keywords = [*callee.arguments, *call.arguments], callee.keywords | call.keywords
        is_open = call.open_keywords or callee.open_keywords
        callee, call = (
            callee.callee,
            Call(call.span, arguments, keywords, call.node, "", None, call.spread, is_open),
        )
    for hook in vm.hooks["intercept"]:
        result: Value | None = hook(callee, call)
        if result is not None:
            return result
    if isinstance(callee, Function):
        if _omits_an_argument(callee, call):
            return UNKNOWN  # it raises before the body runs
        return (
            summaries.result_of(vm, callee, call)
            or decorators.call_wrapper(vm, callee, call)
            or _call_function(vm, callee, call)
        )
    if isinstance(callee, Class):
        return instances.instantiate(vm, callee, call)
    if isinstance(callee, Instance):
        if callee.of and (result := contracts.submodule_result(vm, callee, call)):
            return result
        instances.build(vm, callee)
        method = classes.member_of(vm, callee.of, "forward") if callee.is_module else None
        if method := method or classes.member_of(vm, callee.of, "__call__"):
            return call_value(vm, Partial(method, (callee,)), call)
        if callee.layer:
            return layers.apply(vm, callee, call)
    if getattr(callee, "name", "") not in _LAZY:
        for value in getattr(callee, "receiver", None), *call.values():
            if type(value) is Sequence:
                containers.started(vm, value)
    return external_calls.call(vm, callee, call)


def _omits_an_argument(function: Function, call: Call) -> bool:
    """Judged only for a plain function that is called by its name."""
    node = function.node
    if function.owner or node.decorators or call.spread or call.open_keywords:
        return False
    if not isinstance(call.node, nodes.Call) or nodes.path_of(call.node.callee) != node.name:
        return False
    left = [one for one in node.parameters if one.kind == ""][len(call.arguments) :]
    return any(one.default is None and one.name not in call.keywords for one in left)


def _call_function(vm: Machine, function: Function, call: Call) -> Value:
    if "contextlib.contextmanager" in decorators_of(vm, function) and call.node:
        return Pending(function, call)
    if not function.node.is_generator:
        return run_function(vm, function, call)
    generator = containers.new_sequence(vm, "iterator", (), exact=False)
    generator.cells["body"] = Pending(function, call)
    return generator if call.node else containers.started(vm, generator)


def run_function(
    vm: Machine, function: Function, call: Call, on_yield: Callable[[Value, Span], None] | None = None
) -> Value:
    caller = vm.frame
    if function.owner and call.arguments and isinstance(receiver := call.arguments[0], Instance):
        instances.build(vm, receiver)
    in_loader = caller.in_loader or classes.is_host_side(vm, function.owner)
    is_own = contracts.is_own(vm, function, call)
    withheld = -vm.steps_withheld if is_own else contracts.steps_withheld(vm, in_loader)
    too_far = caller.depth >= DEEPEST_CALL or (vm.steps > vm.step_limit - withheld and call.node is not None)
    if too_far:
        _note_limit(vm, function, call)
    if too_far or (not is_own and contracts.is_remote(vm, function, call)):
        guessed = external_calls.unknown(vm, UNKNOWN, call)
        is_tensor_code = caller.in_step and "host_read" not in vm.effects(function)
        return guessed if is_tensor_code and not may_redirect(vm, function) else Opaque()
    if _is_under_way(caller, function):
        guessed = external_calls.unknown(vm, UNKNOWN, call)
        return Opaque() if may_redirect(vm, function) else guessed
    if not on_yield and contracts.is_unrelated(vm, function, call):
        return external_calls.unknown(vm, UNKNOWN, call) if not caller.in_setup else UNKNOWN
    if not on_yield and (repeated := repeats.earlier_result(vm, function, call)):
        return repeated
    frame = _new_frame(vm, function, call)
    frame.in_loader, frame.depth_elsewhere = in_loader, 0 if is_own else caller.depth_elsewhere + 1
    frame.on_yield = on_yield
    if in_loader and not on_yield and contracts.only_loads(vm, function):
        with vm.without(vm.idle_in_loaders, call):
            return _follow(vm, function, call, frame, withheld)
    return _follow(vm, function, call, frame, withheld)


def _new_frame(vm: Machine, function: Function, call: Call) -> Frame:
    caller, node = vm.frame, function.node
    step = classes.is_step(vm, function)
    setup = node.name in _CONSTRUCTORS or not _CACHES.isdisjoint(decorators_of(vm, function))
    frame = Frame(Scope(function.scope.path, function.scope), function, caller, call, caller.depth + 1)
    frame.in_step, frame.in_setup = caller.in_step or step, setup or (caller.in_setup and not step)
    frame.evidence, frame.guards = evidence_in(vm, node, frame.scope.path), vm.guards
    return frame


def _follow(vm: Machine, function: Function, call: Call, frame: Frame, withheld: int) -> Value:
    vm.withhold(withheld)
    mark, began, caller, vm.frame = vm.store.mark(), vm.steps, vm.frame, frame
    vm.entered.add(function.node)
    _bind(vm, function, call)
    vm.notify("function_entered", function, call)
    result = decorators.run_body(vm, function)
    if result is None:
        vm.store.rewind(mark)
    result = result or UNKNOWN
    for hook in vm.hooks["function_left"]:
        result = hook(function, result)
    vm.store.forget(mark, frame.scope.cells)
    vm.frame = caller
    vm.withhold(-withheld)
    repeats.note_run(vm, function, call, vm.steps - began, mark, result)
    return external_calls.guess(vm, UNKNOWN, call) if result is UNKNOWN else result


def _is_under_way(frame: Frame | None, function: Function) -> bool:
    """The wrappers that one decorator makes share their node, but not their scope."""
    while frame:
        if frame.function and frame.function.node is function.node and frame.function.scope is function.scope:
            return True
        frame = frame.caller
    return False


def _note_limit(vm: Machine, function: Function, call: Call) -> None:
    if vm.frame.depth >= DEEPEST_CALL:
        vm.facts.add(Unfollowed(call.span, Obstacle.DEPTH, function.node.definition or function.node.name))
    else:
        under_way = [frame.function.node for frame in vm.frame.stack() if frame.function]
        entry = under_way[-1].definition if under_way and not vm.is_script_run else "<module>"
        vm.facts.add(Unfollowed(call.span, Obstacle.STEPS, entry))


def _bind(vm: Machine, function: Function, call: Call) -> None:
    """Sets the parameters in the new frame."""
    cells, keywords, taken = vm.frame.scope.cells, dict(call.keywords), 0
    for parameter in function.node.parameters:
        value: Value | None
        if parameter.kind == "*":
            rest = [*call.arguments[taken:], *(call.spread.items.members if call.spread else ())]
            value, taken = sequence("tuple", rest, exact=not call.spread), len(call.arguments)
        elif parameter.kind == "**":
            others = Opaque(call.mapping.device) if call.mapping and not call.node else UNKNOWN
            value = Mapping(keywords | ({OTHER_KEYS: others} if call.open_keywords else {}))
        elif parameter.kind == "" and taken < len(call.arguments):
            value, taken = call.arguments[taken], taken + 1
        else:
            value = keywords.pop(parameter.name, None) or _unfilled(vm, parameter, call)
        value = Opaque() if value is UNKNOWN else value
        if parameter.annotation and isinstance(value, Opaque):
            value = annotated(vm, value, parameter.annotation)
        elif parameter.annotation and isinstance(value, Tensor) and value.guessed:
            declared = annotated(vm, Opaque(), parameter.annotation)
            value = declared if isinstance(declared, External) else value  # an array after all
        cells[parameter.name] = value


def _unfilled(vm: Machine, parameter: nodes.Parameter, call: Call) -> Value:
    if call.spread and parameter.kind == "":
        members = call.spread.items.members
        return members[0] if len(members) == 1 and not parameter.default else UNKNOWN
    if call.open_keywords or parameter.default is None:
        return UNKNOWN
    frame = vm.frame
    in_setup, frame.in_setup = frame.in_setup, True  # a default is computed once
    value = vm.evaluate(parameter.default)
    frame.in_setup = in_setup
    return replace(value, omitted_by=call) if isinstance(value, Constant) else value
