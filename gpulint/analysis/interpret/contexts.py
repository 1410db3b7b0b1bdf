"""Context managers: the project's own, generator ones, and those of libraries."""

from __future__ import annotations

from collections.abc import Callable

from gpulint.analysis.model import classes, flow
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.values import NONE, UNKNOWN, Call, DeviceValue, Instance, Pending, Value
from gpulint.source.python import nodes
from gpulint.source.text import Span

Body = Callable[[Value], bool]


def within(vm: Machine, manager: Value, span: Span, body: Body) -> bool:
    """Runs `body`, with what the manager's `__enter__` gives, between entering and leaving it."""
    if isinstance(manager, Pending):
        return _within_generator(vm, manager, body)
    if isinstance(manager, Instance) and classes.member_of(vm, manager.of, "__enter__"):
        return _within_object(vm, manager, span, body)
    if isinstance(manager, DeviceValue):
        outer = vm.process.get("device")
        vm.store.write(vm.process, "device", manager)
        resume = flow.protected(vm, lambda: body(manager))
        vm.store.write(vm.process, "device", outer)
        return resume()
    interested = [hook.__self__ for hook in vm.hooks["context_entered"] if hook(manager, span)]  # type: ignore[attr-defined]
    if not interested:
        return body(manager)
    resume = flow.protected(vm, lambda: body(manager))
    for tracker in reversed(interested):
        tracker.context_left(manager, span)
    return resume()


def _within_object(vm: Machine, manager: Instance, span: Span, body: Body) -> bool:
    node = nodes.Node(span.start, span.end)
    entered = vm.call(vm.attribute(manager, "__enter__", span), Call(span, [], node=node))
    resume = flow.protected(vm, lambda: body(entered))
    vm.call(vm.attribute(manager, "__exit__", span), Call(span, [NONE, NONE, NONE], node=node))
    return resume()


def _within_generator(vm: Machine, pending: Pending, body: Body) -> bool:
    """The body runs at the generator's `yield`; at each, if it has one on several paths."""
    frame, withheld, resumes = vm.frame, vm.steps_withheld, []

    def at_yield(value: Value, span: Span) -> None:
        from_generator = vm.steps_withheld - withheld  # the body has its own function's budget
        vm.withhold(-from_generator)
        with vm.inside(frame):
            resumes.append(flow.protected(vm, lambda: body(value)))
        vm.withhold(from_generator)

    vm.run_function(pending.function, pending.call, at_yield)
    return any([resume() for resume in resumes]) if resumes else body(UNKNOWN)  # noqa: C419 - each must run
