"""Runs code that the interpreter leaves out, where ordering depends on it: hooks, threads, recursion."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

from gpulint.analysis.domains.ordering.base import listed
from gpulint.analysis.domains.ordering.hazards import HazardTracker
from gpulint.analysis.domains.ordering.timeline import MAIN, Current, Kind
from gpulint.analysis.domains.ordering.work import QueuedOperations
from gpulint.analysis.model import classes
from gpulint.analysis.model.aside import rewound
from gpulint.analysis.model.devices import on_gpu
from gpulint.analysis.model.frames import Loop
from gpulint.analysis.model.guards import as_value
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.tracker import Entry
from gpulint.analysis.model.values import (
    SOME,
    Call,
    External,
    Function,
    Instance,
    Mapping,
    Opaque,
    Partial,
    Sequence,
    Tensor,
    Value,
    leaves,
)
from gpulint.source.python import nodes
from gpulint.source.text import Span

_MAPPINGS, _SEQUENCES = {"dict", "Mapping"}, {"list", "tuple", "Sequence"}
_SAVING = "torch.autograd.graph.saved_tensors_hooks"


class Callbacks(HazardTracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._bare: set[Function] = set()
        self._backward_hooks: dict[Span, tuple[Value, bool]] = {}  # and whether it is given a gradient

    def entry_started(self, entry: Entry) -> None:
        self._backward_hooks = {}

    def intercept(self, callee: Value, call: Call) -> Value | None:
        if not isinstance(callee, Function) or callee in self._bare or not self._walks_containers(callee):
            return None
        # The interpreter follows no recursion; to it, a copy of the function is another.
        self._bare.add(inner := replace(callee, node=copy(callee.node), wrapper=None))
        return self.vm.call(inner, call)

    def _walks_containers(self, function: Function) -> bool:
        """Whether a function that moves or records tensors is calling itself, for the first time."""
        node = function.node
        calls_under_way = [frame.function.node for frame in self.vm.frame.stack() if frame.function]
        if node not in calls_under_way or sum(one.start == node.start for one in calls_under_way) > 2:
            return False
        return self._moves_tensors(function)

    def _kind_of_container(self, call: Call) -> Value | None:
        """The interpreter tries every arm of such a function, and the join of their results is of no use."""
        value, function = call.arguments[0], self.vm.frame.function
        kinds = {
            one.name.rpartition(".")[2] for one in leaves(call.arguments[1]) if isinstance(one, External)
        }
        is_plain = kinds and kinds <= _MAPPINGS | _SEQUENCES
        if is_plain and isinstance(value, Mapping | Sequence) and function and self._moves_tensors(function):
            return as_value(
                bool(kinds & (_MAPPINGS if isinstance(value, Mapping) else {value.kind, "Sequence"}))
            )
        return None

    def _moves_tensors(self, function: Function) -> bool:
        return self.vm.uses(function.node, "non_blocking= .record_stream")

    def called(self, call: Call, result: Value) -> Value:
        name, thread = call.last_name, call.receiver
        if call.name == "builtins.isinstance" and len(call.arguments) == 2:
            return self._kind_of_container(call) or result
        if name in listed("autograd", "hooks") and call.arguments:
            self._backward_hooks[call.span] = call.arguments[-1], name == "register_hook"
        elif name == "backward":
            self._run_backward_hooks(call)
        elif self._saves_tensors(call) and (pack := call.get(0, "pack_hook")):
            self._pack(pack, call)
        elif self.timeline.is_single_stream:
            return result
        elif name == "submit" and call.arguments:
            self._in_thread(call.arguments[0], call.arguments[1:], call.keywords, call)
        elif call.name == "threading.Thread().start" and isinstance(thread, External) and thread.made_by:
            target, given, named = (thread.made_by.keywords.get(key) for key in ("target", "args", "kwargs"))
            arguments = list(given.items.members) if isinstance(given, Sequence) else []
            keywords = dict(named.cells) if isinstance(named, Mapping) else {}
            self._in_thread(target or Opaque(), arguments, keywords, call)
        return result

    def _run_backward_hooks(self, call: Call) -> None:
        for hook, takes_gradient in list(self._backward_hooks.values()):
            if isinstance(hook, Function | Partial):
                argument = Opaque(likely_tensor=takes_gradient)
                if takes_gradient:
                    self.memory.gradients.add(self.memory.fresh(argument, call.span).storage)
                self.vm.call(hook, Call(call.span, [argument], node=call.node, open_keywords=True))

    def _saves_tensors(self, call: Call) -> bool:
        owner = call.receiver
        is_subclass = (
            call.name == ".__init__"
            and isinstance(owner, Instance)
            and owner.of is not None
            and _SAVING in classes.external_bases(self.vm, owner.of)
        )
        return is_subclass or call.name == _SAVING

    def _pack(self, pack: Value, call: Call) -> None:
        """Autograd gives the hook an activation, drops it, and goes on to allocate the next."""
        if isinstance(pack, Function | Partial):
            vm = self.vm
            with rewound(vm):
                saved, following = (Tensor(on_gpu(call.span), vm.storage(call.span), SOME) for _ in range(2))
                vm.tracker(QueuedOperations).compute(call.span, [], [], saved)
                vm.call(pack, Call(call.span, [saved], node=call.node))
                vm.tracker(QueuedOperations).compute(call.span, [], [], following)

    def _in_thread(
        self, target: Value, arguments: list[Value], keywords: dict[str, Value], call: Call
    ) -> None:
        """Another thread starts on the default stream, and may run at once."""
        if isinstance(target, Function | Partial | External):
            current = self.timeline.cells.get(Current)
            self.timeline.remember(Current, None)
            named = {key: value for key, value in keywords.items() if isinstance(key, str)}
            self.vm.call(target, Call(call.span, arguments, named, call.node, open_keywords=True))
            self.timeline.remember(Current, current)

    def loop_left(self, loop: Loop) -> None:
        """The interpreter runs a comprehension's element once; work left queued calls for a second pass."""
        node = loop.node
        if (
            not isinstance(node, nodes.Comprehension)
            or self.timeline.is_single_stream
            or len(node.clauses) > 1
        ):
            return
        left = (work for work in self.timeline.queued() if work.step >= loop.born)
        if (
            loop.source
            and any(work.queue is not MAIN or work.kind is Kind.COPY for work in left)
            and all(outer.passes == 1 for outer in self.vm.loops)
        ):
            loop.passes, clause = 2, node.clauses[0]
            with rewound(self.vm):
                self.vm.assign(clause.target, self.vm.element(loop.source, self.vm.span(clause.source)))
                self.vm.evaluate(node.element)
