"""Moves and casts of tensors whose result is dropped."""

from __future__ import annotations

from gpulint.analysis.domains.devices.events import DiscardedMove
from gpulint.analysis.model.devices import DeviceKind, SymbolKind
from gpulint.analysis.model.guards import tested_types
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import Call, DeviceValue, Opaque, Tensor, Value
from gpulint.grades import PROVED, Grade, latent, slight
from gpulint.index import Role
from gpulint.knowledge import table
from gpulint.knowledge.torch import is_tensor_attribute
from gpulint.source.python import nodes
from gpulint.source.text import Span

_MOVES = frozenset({"to", "cuda", "cpu", "type", "type_as", "pin_memory"})
_CLOCKS = ("time.time", "perf_counter", "elapsed_time", "default_timer")


class DiscardedMoves(Tracker):
    allows_summaries = True

    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._last: Call | None = None
        self._candidates: list[tuple[DiscardedMove, Value]] = []

    def called(self, call: Call, result: Value) -> Value:
        self._last = call
        return result

    def discarded(self, value: Value, span: Span) -> None:
        call = self._last
        if call is None or call.span != span or span.path != self.vm.facts.path or not call.receiver:
            return
        node, method = call.node, call.name.rpartition(".")[2]
        if method not in _MOVES and method not in table("factories")["casts"]:
            return
        if not isinstance(node, nodes.Call) or not isinstance(node.callee, nodes.Attribute):
            return
        # `torch.zeros(1).cuda()` warms the GPU up, and `x.sum().cpu()` waits for it.
        subject = _subject(node.callee.owner)
        if subject and not self._is_for_its_effect(node, method) and not self._may_be_no_tensor(subject):
            assignable = self._is_assignable(subject, node)
            is_idle = _is_there_already(call) or self._is_made_so(subject, node)
            grade = slight("it is as the call would make it") if is_idle else self._grade()
            event = DiscardedMove(span, self.vm.span(subject), method, assignable, grade)
            self._candidates.append((event, call.receiver))

    def _grade(self) -> Grade:
        frame, index, path = self.vm.frame, self.vm.index, self.vm.facts.path
        if not frame.function or frame.in_step or frame.in_setup or index.role(path) is Role.TEST:
            return PROVED
        reach = index.reached(path, frame.function.node.definition)
        return PROVED if reach.is_shipped or reach.in_library else latent("if anything calls this function")

    def _surrounding_nodes(self) -> list[nodes.Node]:
        function = self.vm.frame.function
        return self.vm.memo(_all_in, function.node if function else self.vm.module)

    def _may_be_no_tensor(self, subject: nodes.Expression) -> bool:
        """Whether the code uses the value as no tensor is used, or has just asked what else it is."""
        name, function = nodes.path_of(subject), self.vm.frame.function
        code = function.node if function and "." not in name else self.vm.module
        paths = (path.rpartition(".") for path in code.paths)
        if any(of == name and last[-1] != "=" and not is_tensor_attribute(last) for of, _, last in paths):
            return True
        return any(
            holds
            and isinstance(test, nodes.Call)
            and nodes.path_of(test.callee) in ("hasattr", "isinstance")
            and [nodes.path_of(one.value) for one in test.arguments[:1]] == [nodes.path_of(subject)]
            and not any(name.endswith("Tensor") for name in tested_types(test))
            for test, holds in self.vm.tests_passed()
        )

    def _is_made_so(self, subject: nodes.Expression, move: nodes.Call) -> bool:
        """Whether the variable is only ever made with the very `dtype=` or `device=` that is asked for."""
        name = nodes.path_of(subject)
        wanted = {self.vm.spelling(argument.value) for argument in move.arguments}
        made = [
            node.value
            for node in self._surrounding_nodes()
            if isinstance(node, nodes.Assign)
            and node.start < move.start
            and name in map(nodes.path_of, node.targets)
        ]
        return bool(made and wanted) and all(
            isinstance(call, nodes.Call)
            and wanted
            <= {self.vm.spelling(one.value) for one in call.arguments if one.keyword in ("dtype", "device")}
            for call in made
        )

    def _is_assignable(self, subject: nodes.Expression, call: nodes.Call) -> bool:
        """Assigning to a loop's variable would leave its container as it was."""
        name = nodes.path_of(subject)
        parts = self._surrounding_nodes()
        targets = [part.target for part in parts if isinstance(part, nodes.For)]
        is_member = any(isinstance(one, nodes.Name) and one.name == name for one in nodes.walk(targets))
        is_statement = any(isinstance(part, nodes.Evaluate) and part.value is call for part in parts)
        return is_statement and not is_member and not isinstance(subject, nodes.Subscript)

    def _is_for_its_effect(self, call: nodes.Call, method: str) -> bool:
        """A probe under `try`, a test that it raises, or a transfer that is being timed."""
        for node in self._surrounding_nodes():
            if isinstance(node, (nodes.Try, nodes.With)) and node.start < call.start < node.end:
                if len(node.body) == 1 and node.body[0].start == call.start:
                    return True
            elif isinstance(node, nodes.Call) and nodes.path_of(node.callee).endswith(_CLOCKS):
                return method == "cpu" or not self._is_read_later(call)
        return False

    def _is_read_later(self, call: nodes.Call) -> bool:
        subject = nodes.path_of(_subject(call))
        later = (
            node
            for node in self._surrounding_nodes()
            if isinstance(node, nodes.Argument) and node.start > call.end
        )
        return any(nodes.path_of(argument.value) == subject for argument in later)

    def finished(self) -> None:
        # Only its later use may show that a value is a tensor; a module is moved in place.
        for event, receiver in self._candidates:
            tensor = receiver.tensor if isinstance(receiver, Opaque) else receiver
            is_input = (
                isinstance(receiver, Opaque)
                and receiver.likely_tensor
                and receiver.device.strength == SymbolKind.INPUT
            )
            # A batch object may move in place, but has no casts.
            if (isinstance(tensor, Tensor) and not tensor.guessed) or (
                is_input and event.method not in _MOVES
            ):
                self.vm.facts.add(event)


def _all_in(holder: nodes.Function | nodes.Module) -> list[nodes.Node]:
    return list(nodes.walk(holder.body))


def _is_there_already(move: Call) -> bool:
    tensor, given = move.receiver, list(move.values())
    is_placed = isinstance(tensor, Tensor) and tensor.registered and tensor.device.is_accelerator
    return (
        is_placed
        and bool(given)
        and all(
            isinstance(one, DeviceValue) and one.device.where is DeviceKind.SYMBOLIC
            for one in given
            if one is not tensor
        )
        and move.name.endswith(".to")
    )


def _subject(node: nodes.Expression) -> nodes.Expression | None:
    """The variable at the start of a chain of moves and casts."""
    while isinstance(node, nodes.Call) and isinstance(node.callee, nodes.Attribute):
        if (
            node.callee.name not in _MOVES | {"detach"}
            and node.callee.name not in table("factories")["casts"]
        ):
            return None
        node = node.callee.owner
    return node if nodes.path_of(node) else None
