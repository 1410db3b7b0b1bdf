"""What raises during a capture: a wait for the GPU, or a copy from pageable memory."""

from __future__ import annotations

from gpulint.analysis.domains.graphs.captures import Capture, Captures
from gpulint.analysis.domains.graphs.events import BrokenCapture
from gpulint.analysis.domains.switches.options import Option
from gpulint.analysis.evidence.costs import waits
from gpulint.analysis.model.devices import OriginKind
from gpulint.analysis.model.machine import Machine
from gpulint.analysis.model.operations import Operation
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import TRUE, Call, External, Sequence, Tensor, Value, leaves, literal
from gpulint.analysis.torch.indexing import parts_of
from gpulint.knowledge import torch as knowledge
from gpulint.source.python import nodes
from gpulint.source.text import Span


class CapturedWaits(Tracker):
    def __init__(self, vm: Machine) -> None:
        super().__init__(vm)
        self._open_tests: set[nodes.Expression] = set()  # met during a capture, and not decided
        self._usual: dict[nodes.Node, bool] = {}

    def assumed(self, test: nodes.Expression, outcome: bool) -> None:
        if self.vm.tracker(Captures).current:
            self._open_tests.add(test)
            subject = test.operand if isinstance(test, nodes.Unary) and test.operator == "not" else test
            if self._usual.get(subject) is (outcome == (subject is test)):
                self._open_tests.remove(test)

    def tested(self, value: Value, node: nodes.Node) -> None:
        """The arm that a program's own settings lead to is taken."""
        self._usual.pop(node, None)
        if option := value.note(Option):
            self._usual[node] = bool(option.default)
        elif isinstance(node, nodes.Attribute) and node.name == "training":
            vm = self.vm
            if vm.uses(vm.module, ".backward .make_graphed_callables") and not vm.uses(vm.module, ".eval"):
                self._usual[node] = True

    def operated(self, operation: Operation) -> None:
        capture, call = self.vm.tracker(Captures).current, operation.call
        if capture is None:
            return
        if _uploads(operation):
            self._report("upload", call.span, capture)
        elif _waits(operation):
            tensor, is_test = operation.inputs[0], call.name.endswith("__bool__")
            if not (operation.kind == "read" and (tensor.guessed or (is_test and tensor.optional))):
                is_placed = any(one.device.is_accelerator for one in operation.inputs)
                doubt = "" if is_placed else "if the tensor is on the GPU"
                self._report("branch" if is_test else "wait", call.span, capture, doubt)

    def called(self, call: Call, result: Value) -> Value:
        capture = self.vm.tracker(Captures).current
        if capture and call.name.startswith("torch.") and call.name.endswith(".synchronize"):
            self._report("wait", call.span, capture)
        made = call.receiver.made_by if isinstance(call.receiver, External) else None
        if capture and made and call.name.endswith(".step") and not made.open_keywords:
            is_capturable = (
                "capturable" in made.keywords and literal(made.keywords["capturable"]) is not False
            )
            if made.name in knowledge.names("graphs", "capture", "counting_optimizers") and not is_capturable:
                self._report("optimizer", call.span, capture, others=(made.span,))
        if capture and (doubt := self._checks_values(call)) is not None:
            self._report("wait", call.span, capture, doubt)
        return result

    def _checks_values(self, call: Call) -> str | None:
        """Whether a call into torch reads a tensor on the host in passing, and what that depends on."""
        scaler, optimizer = (
            getattr(one, "made_by", None) for one in (call.receiver, call.get(0, "optimizer"))
        )
        if (
            scaler
            and optimizer
            and call.name.startswith("torch.")
            and call.name.endswith("GradScaler().step")
        ):
            enabled = literal(scaler.keywords.get("enabled", TRUE))
            is_plain = optimizer.name.startswith("torch.optim.") and not optimizer.open_keywords
            if is_plain and "fused" not in optimizer.keywords and enabled is not False:
                return "" if enabled else "if the scaler is enabled"
        if call.name.rpartition(".")[2] in knowledge.names("graphs", "capture", "validating"):
            is_placed = any(isinstance(one, Tensor) and one.device.is_accelerator for one in call.values())
            is_default = "validate_args" not in call.keywords and not call.open_keywords
            if call.name.startswith("torch.distributions.") and is_placed and is_default:
                return (
                    None
                    if self.vm.index.users_anywhere(".set_default_validate_args ._validate_args=")
                    else ""
                )
        return None

    def _report(
        self, kind: str, span: Span, capture: Capture, doubt: str = "", others: tuple[Span, ...] = ()
    ) -> None:
        vm, places = self.vm, [span]
        for frame in vm.frame.stack():
            if frame is capture.frame or frame.call is None:
                break
            if frame.in_setup and not capture.frame.in_setup:
                doubt = "unless the warm-up has run it already"
            places.append(frame.call.span)
        if any(map(self._is_conditional, places)):
            doubt = doubt or "if this branch is taken during the capture"
        vm.facts.add(BrokenCapture(kind, span, capture.span, others, doubt, vm.via()))

    def _is_conditional(self, place: Span) -> bool:
        """In an arm of an undecided test, or after one that may return."""
        for node in self.vm.enclosing(place):
            if isinstance(node, nodes.If | nodes.Conditional) and node.test in self._open_tests:
                if not node.test.start <= place.start < node.test.end:
                    return True
            elif isinstance(node, nodes.Logical) and place.start >= node.right.start:
                return True
            elif isinstance(node, nodes.Function):
                branches = (one for one in nodes.walk(node.body, nodes.If) if one.end <= place.start)
                for branch in branches:
                    if getattr(branch, "test", None) in self._open_tests and any(
                        isinstance(one, nodes.Return) for one in nodes.children(branch)
                    ):
                        return True
        return False


def _waits(operation: Operation) -> bool:
    call = operation.call
    if operation.kind == "move" and "non_blocking" in call.keywords:
        return False
    if call.name.endswith("repeat_interleave"):
        return isinstance(call.get(1, "repeats"), Tensor) and "output_size" not in call.keywords
    return waits(operation)


def _uploads(operation: Operation) -> bool:
    call, result = operation.call, operation.written or operation.result
    if not isinstance(result, Tensor) or not result.device.is_accelerator:
        return False
    if operation.kind == "index":
        lists = (
            one for one in parts_of(call.arguments[1]) if isinstance(one, Sequence) and one.kind == "list"
        )
        is_listed = any(isinstance(literal(leaf), int) for one in lists for leaf in leaves(one))
        return is_listed or any(map(_is_pageable, operation.inputs[1:]))
    if operation.kind == "create":
        is_data = call.name.endswith((".tensor", ".as_tensor", ".new_tensor"))
        data = call.arguments[-1] if call.arguments else None
        return is_data and (isinstance(data, Sequence) or literal(data) is not None) and not operation.inputs
    if operation.kind != "move" and not call.name.endswith(".copy_"):
        return False
    return _is_pageable(operation.inputs[0])


def _is_pageable(tensor: Tensor) -> bool:
    source = tensor.device
    is_pageable = all(one.made in (OriginKind.SIZES, OriginKind.DATA) for one in source.origins)
    return source.is_host and source.guards is None and is_pageable and not tensor.registered
