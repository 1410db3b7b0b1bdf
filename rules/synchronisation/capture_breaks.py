from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.graphs.events import BrokenCapture
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, rule

_IN_A_TENSOR = "keep the value in a GPU tensor, and update that with `fill_` or `copy_` before each replay"
_CHANGES = ("it changes here", "the replay still uses the old value")
# The message, the labels of the event's other places, and the remedy.
_WORDING = {
    "wait": (
        "`{code}` makes the host wait for the GPU, which raises while a CUDA graph is being captured",
        (),
        "move it out of the capture, or keep the value on the GPU with a fixed shape",
    ),
    "branch": (
        "`{code}` branches on a tensor's value, which raises while a CUDA graph is being captured",
        (),
        "choose on the GPU with `torch.where`, or test before the capture",
    ),
    "upload": (
        "`{code}` copies from pageable host memory, which raises while a CUDA graph is being captured",
        (),
        "make the tensor on the GPU before the capture",
    ),
    "optimizer": (
        "this optimizer counts its steps on the host, so `{code}` raises during a CUDA graph's capture",
        ("made without `capturable=True`",),
        "make the optimizer with `capturable=True`",
    ),
    "drawn": (
        "`{code}` runs once, at the capture, so every replay of the graph uses the same number",
        ("the number is recorded here",),
        "compute it on the GPU, as `torch.rand` does, or " + _IN_A_TENSOR,
    ),
    "changed": (
        "the graph records the Python number in `{code}`, so replays ignore its later values",
        _CHANGES,
        _IN_A_TENSOR,
    ),
    "scalar": (
        "the graph records the value of the CPU tensor in `{code}`, so replays ignore its later values",
        _CHANGES,
        "keep the tensor on the GPU",
    ),
    "turned": (
        "the graph records the branch that `{code}` chose, so replays ignore its later values",
        _CHANGES,
        "capture a graph for each branch, or choose on the GPU with `torch.where`",
    ),
    "advanced": (
        "the graph records the Python number in `{code}`, and no replay runs the code that advances it",
        _CHANGES,
        "keep the value in a GPU tensor, and advance that in place",
    ),
    "schedule": (
        "the graph records the learning rate of `{code}`, so replays ignore its schedule",
        _CHANGES,
        "give the optimizer its `lr` as a GPU tensor",
    ),
}


@rule("GPU210", "capture-breaks", Severity.ERROR)
def capture_breaks(facts: Facts) -> Iterator[Diagnostic]:
    events = sorted(facts.of(BrokenCapture), key=lambda one: one.doubt)[::-1]
    # A frozen number is one fault, however many operations use it.
    for event in {(one.others or (one.span,))[0]: one for one in events}.values():
        message, labels, remedy = _WORDING[event.kind]
        yield Diagnostic(
            message.format(code=facts.text(event.span)),
            Label(event.span, "runs during the capture"),
            (Label(event.capture, "the capture starts here"), *map(Label, event.others, labels)),
            remedy,
            event.via,
            grade=latent(event.doubt) if event.doubt else PROVED,
        )
