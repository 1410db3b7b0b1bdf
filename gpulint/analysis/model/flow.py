"""Branches, loops and early exits."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from gpulint.analysis.model.devices import Guard
from gpulint.analysis.model.frames import Catcher, Exit, Loop
from gpulint.analysis.model.join import join, join_all, join_cells
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.store import Changes
from gpulint.analysis.model.values import NONE, Constant, Fact, Items, Tensor, Value
from gpulint.source.python import nodes

Block = Callable[[], bool]  # runs something, and says whether control reaches its end


def branch(vm: Machine, arms: list[Block], guard: Guard | None = None) -> bool:
    """Runs each arm from the present state and joins those that go on. `guard` holds on the first of two."""
    mark, outer = vm.store.mark(), vm.guards
    survivors: list[tuple[Changes, frozenset[Guard]]] = []
    for index, arm in enumerate(arms):
        vm.guards = outer | {(guard[0], guard[1] == (index == 0))} if guard else outer
        if arm():
            if index == len(arms) - 1 and not survivors:
                return True
            survivors.append((vm.store.changes(mark), vm.guards))
        vm.store.rewind(mark)
    vm.guards = survivors[0][1] if len(survivors) == 1 else outer
    vm.store.merge([changes for changes, _ in survivors], partial(join_cells, guard=guard))
    return bool(survivors)


def leave(vm: Machine, kind: str, value: Value | None = None) -> bool:
    """Ends the present path with a `return`, `break` or `continue`."""
    catcher = next((one for one in reversed(vm.frame.catchers) if kind in one.kinds), None)
    if catcher:
        dead_variables = vm.frame.scope.cells if kind == "return" else None
        catcher.exits.append(Exit(kind, vm.store.changes(catcher.mark, dead_variables), value))
    return False


def gather(vm: Machine, block: Block, kinds: tuple[str, ...]) -> tuple[bool, list[Exit]]:
    """Runs a block, then joins the paths that left it by one of `kinds` with the one that reached its end."""
    catcher, guards, frame = Catcher(kinds, vm.store.mark()), vm.guards, vm.frame
    frame.catchers.append(catcher)
    reached_end = block()
    frame.catchers.pop()
    vm.guards = guards
    if catcher.exits:
        paths = [early.changes for early in catcher.exits]
        if reached_end:
            paths.append(vm.store.changes(catcher.mark))
        variables = dict(frame.scope.cells)
        vm.store.rewind(catcher.mark)
        vm.store.merge(paths, join_cells)
        if all(early.kind == "return" for early in catcher.exits):
            # Paths that returned say nothing about the variables, which closures and cleanups may read.
            for name, value in variables.items():
                if frame.scope.cells.get(name) is not value:
                    vm.store.write(frame.scope.cells, name, value)
    return reached_end, catcher.exits


def function_result(vm: Machine, body: list[nodes.Statement]) -> Value | None:
    """Runs a function's body. Returns `None` if every path raises."""
    last = body[-1] if body and isinstance(body[-1], nodes.Return) else None
    results: list[Value] = []

    def block() -> bool:
        # A closing `return` is the end of the block, which spares most calls a merge.
        if vm.run(body[:-1] if last else body):
            results.append(vm.evaluate(last.value) if last and last.value else NONE)
        return bool(results)

    _, exits = gather(vm, block, ("return",))
    results += [early.value or NONE for early in exits]
    return join_all(results) if results else None


def protected(vm: Machine, block: Block) -> Block:
    """Runs a block whose cleanup comes next. Returns what to do after the cleanup: leave as the block did."""
    reached_end, exits = gather(vm, block, ("return", "break", "continue"))

    def resume() -> bool:
        for kind in dict.fromkeys(early.kind for early in exits):
            leave(vm, kind, join_all(early.value or NONE for early in exits if early.kind == kind))
        return reached_end

    return resume


def run_pass(vm: Machine, body: Block) -> bool:
    """Runs a loop's body once. Returns whether anything can come after it."""
    reached_end, exits = gather(vm, body, ("break", "continue"))
    return reached_end or bool(exits)


def repeat(vm: Machine, loop: Loop, body: Block) -> None:
    """Runs a loop's body once, and again if that left something for a second pass to see.

    A loop is taken to run at least once: what it moves or waits for has been moved or waited for.
    """
    vm.loops.append(loop)
    while True:
        mark, decided = vm.store.mark(), vm.frame.decided
        loop.passes += 1
        vm.notify("loop_entered", loop)
        if not run_pass(vm, body):
            vm.store.rewind(mark)
            break
        again = loop.needs_second_pass
        for (_, key), (cells, old) in vm.store.before(mark).items():
            new = cells.get(key)
            # A constant that changes matters only if it may have decided a branch.
            again = again or _matters(old, new) or (isinstance(old, Constant) and vm.frame.decided > decided)
            if isinstance(old, Constant) and isinstance(new, Constant):
                vm.store.write(cells, key, join(old, new))
        if not again or any(outer.passes > 1 for outer in vm.loops):
            break
    vm.notify("loop_left", loop)
    vm.loops.pop()


def _matters(old: Any, new: Any) -> bool:
    if isinstance(old, Fact) or isinstance(new, Fact):
        return bool((old and old.outline()) != (new and new.outline()))
    if old is None or new is None or old is new:
        return False
    if isinstance(old, Items):
        return any(isinstance(member, Tensor) and member.device.is_host for member in new.members)
    if isinstance(new, Tensor):
        is_same_side = new.device.is_host == (isinstance(old, Tensor) and old.device.is_host)
        return not is_same_side or new.outlines() != old.outlines()
    return isinstance(new, Value) and bool(new.notes) and new.outlines() != old.outlines()
