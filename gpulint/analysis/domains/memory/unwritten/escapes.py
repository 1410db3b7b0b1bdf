"""Uninitialised memory in the hands of kernels, containers and code that is not followed."""

from __future__ import annotations

from functools import partial

from gpulint.analysis.domains.custom_ops import kernels
from gpulint.analysis.domains.launches.trackers import Launch
from gpulint.analysis.domains.memory.unwritten.allocations import Allocation
from gpulint.analysis.domains.memory.unwritten.coverage import Region, Selection, Write, Written
from gpulint.analysis.domains.memory.unwritten.state import MOST_HELD, UnwrittenTracker
from gpulint.analysis.domains.ordering.buffers import held
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.names import decorators_of, external_name
from gpulint.analysis.model.values import (
    Call,
    Constant,
    Function,
    Instance,
    Opaque,
    Partial,
    Sequence,
    Storage,
    Tensor,
    Value,
    leaves,
    literal,
)
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span

_listed = partial(knowledge.names, "unwritten", "calls")


class UnwrittenEscapes(UnwrittenTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._transient: set[Storage] = set()  # buffers that no checkpoint holds
        self._launches: dict[Call, list[tuple[Tensor, Span]]] = {}  # with the outputs that they skip rows of

    def computed(self, operator: str, operands: tuple[Value, ...], result: Value, span: Span) -> Value:
        if (
            operator == "[]"
            and self.memory.cells
            and isinstance(operands[0], Sequence)
            and not operands[0].items.exact
        ):
            self.memory.fill([result])  # one value stands for several allocations
        return result

    def iterated(self, source: Value, element: Value, span: Span) -> Value:
        if self.memory.cells and isinstance(source, Sequence) and len(source.items.members) > 1:
            self.memory.fill(leaves(source))
        return element

    def intercept(self, callee: Value, call: Call) -> Value | None:
        launch = callee.note(Launch) if callee.notes else None
        if launch and not call.spread and not self._has_hook(launch):
            for value, use in kernels.uses(self.vm, launch, call, self._ignores_split(call)):
                if not isinstance(value, Tensor) or not self.memory.is_untouched(value):
                    continue
                if use.reads_first and (use.accumulates or use.stores):
                    self.memory.read(value, call.span, accumulates=True, kernel=use.reads_first)
                elif use.skipped_at and use.stores:
                    self._launches.setdefault(call, []).append((value, use.skipped_at))
        return None

    def _ignores_split(self, call: Call) -> bool:
        """Whether the outputs were allocated in one way, however the kernel is configured."""
        made = (self.memory.allocations.get(one.storage) for one in call.values() if isinstance(one, Tensor))
        return all(one.guards <= self.vm.guards for one in made if one)

    def _has_hook(self, launch: Launch) -> bool:
        """An autotuner's `pre_hook` may zero the outputs, and its configurations may come from anywhere."""
        return bool(self.vm.index.users(launch.kernel.scope.path, "pre_hook= .pre_hook"))

    def function_entered(self, function: Function, call: Call) -> None:
        """An abstract method stands for overrides that are not seen, and a decorator may launch a kernel."""
        if self.memory.cells and call.node:
            decorators = decorators_of(self.vm, function)
            if _is_abstract(function.node) or any(name not in _listed("transparent") for name in decorators):
                self.memory.hand_over(call.values())

    def escaped(self, call: Call) -> None:
        if not self.memory.cells or call.name in _listed("passing") or self._initialiser(call):
            return
        first = call.get(0, "tensor")
        if call.name in _listed("summing") and isinstance(first, Tensor) and self.memory.is_untouched(first):
            self.memory.read(first, call.span, accumulates=True)
        owner = (
            [call.receiver] if call.receiver and call.name not in (".__init__", ".load_state_dict") else []
        )
        self.memory.hand_over([*call.values(), *owner])

    def called(self, call: Call, result: Value) -> Value:
        name, receiver = call.last_name, call.receiver
        if receiver and self.memory.cells and (named := self._initialiser(call)):
            for tensor in held([receiver], MOST_HELD):
                made = self.memory.allocations.get(tensor.storage) if isinstance(tensor, Tensor) else None
                if made and (not made.attribute or made.attribute in named):
                    self.memory.fill([tensor])
        elif (
            receiver and self.memory.cells and name in _listed("opening") and not self._is_for_optimiser(call)
        ):
            is_loading = name == "load_state_dict"
            state = (one for one in held([receiver], MOST_HELD) if isinstance(one, Tensor))
            self.memory.fill(one for one in state if not (is_loading and one.storage in self._transient))
        elif name == "register_buffer" and literal(call.get(2, "persistent")) is False:
            self._transient |= {one.storage for one in call.values() if isinstance(one, Tensor)}
        elif name == "to_empty" and isinstance(receiver, Instance) and self.vm.is_script_run:
            self._emptied(receiver, call)
        elif call.name[:1] == "." and isinstance(receiver, Opaque | Constant):
            self.escaped(call)  # an extension's function may have the name of a tensor's method
        for tensor, span in self._launches.pop(call, ()):
            self.memory.remember(tensor.storage, Written((Write(span, (Selection(Region.SKIPPED),), ()),)))
        return result

    def _initialiser(self, call: Call) -> set[str]:
        """The names in a function given to `Module.apply`, if it writes only attributes that it names."""
        given = call.get(0, "fn") if call.name == ".apply" else None
        function = given.callee if isinstance(given, Partial) else given
        if not isinstance(function, Function):
            return set()
        made = (one for one in nodes.walk(function.node.body) if isinstance(one, nodes.Call))
        names = (nodes.path_of(one.callee) for one in made)
        if all(name.endswith("_") or name in ("isinstance", "hasattr", "type") for name in names):
            return {feature[1:] for feature in self.vm.features(function.node)}
        return set()

    def _emptied(self, module: Instance, call: Call) -> None:
        made = Allocation(call.span, "to_empty", self.vm.via(), [], self.memory.run, self.vm.guards)
        for tensor in held([module], MOST_HELD):
            if isinstance(tensor, Tensor) and tensor.registered:
                self.memory.allocations[tensor.storage] = made
                self.memory.remember(tensor.storage, Written())

    def _is_for_optimiser(self, call: Call) -> bool:
        vm = self.vm
        return any(
            external_name(vm, vm.frame.scope, one.callee).startswith("torch.optim.") or vm.uses(one, "lr=")
            for one in vm.enclosing(call.span)
            if isinstance(one, nodes.Call)
        )

    def attribute_set(self, owner: Value, name: str, value: Value, span: Span) -> None:
        if not self.memory.cells:
            return
        if not isinstance(owner, Instance):
            self.memory.fill([owner, *leaves(value)])
            return
        for leaf in leaves(value):
            if isinstance(leaf, Tensor) and (made := self.memory.allocations.get(leaf.storage)):
                made.attribute, made.owner, made.registered = name, owner, leaf.registered

    def item_set(self, owner: Value, key: Value, value: Value, span: Span) -> None:
        if self.memory.cells:
            self.memory.fill(leaves(value))


def _is_abstract(function: nodes.Function) -> bool:
    return all(
        isinstance(statement, nodes.Raise)
        or (
            isinstance(statement, nodes.Evaluate) and isinstance(statement.value, nodes.Constant | nodes.Dots)
        )
        for statement in function.body
    )
