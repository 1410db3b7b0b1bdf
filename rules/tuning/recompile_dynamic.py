from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.shapes.events import Recompiled
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, Rewrite, rule

from .._labels import distinct, outermost
from . import _wording

# The message, the label of the tuner, and the remedy.
_TUNERS = {
    "compile": (
        "`torch.compile` is held to static shapes while {} varies, so it compiles again for each",
        "specialises on every shape and number",
        "pad to a fixed size, and pass numbers as tensors; or leave `dynamic` out",
    ),
    "script": (
        "TorchScript profiles and compiles again while {} varies, which makes many calls slow",
        "runs under the profiling executor",
        "call it under `torch.jit.optimized_execution(False)`, or pad to a fixed size",
    ),
    "autotune": (
        "{} is in the autotune key and varies, so Triton times every configuration again for each value",
        "tuned for each new value",
        "leave it out of `key`, or key on a rounded value such as `triton.next_power_of_2(n)`",
    ),
    "constexpr": (
        "{} is a `tl.constexpr` and varies, so Triton compiles a new kernel for each value",
        "compiled for each new value",
        "make it an ordinary argument, or round it with `triton.next_power_of_2`",
    ),
}


@rule("GPU403", "recompile-dynamic", Severity.WARNING)
def recompile_dynamic(facts: Facts) -> Iterator[Diagnostic]:
    events = sorted(facts.of(Recompiled), key=lambda event: event.may_be_few)
    for event in {event.span: event for event in reversed(events)}.values():
        message, label, remedy = _TUNERS[event.tuner]
        name = f"`{event.argument}`" if event.argument else "an argument"
        at = Label(event.span, label)
        related = [
            _wording.source_label(event.source),
            Label(event.call, "called here"),
            *outermost(event.via, "the data goes in here"),
        ]
        yield Diagnostic(
            message.format(f"the shape of {name}" if event.is_shape else name)
            + (", and raises once past the recompile limit" if event.raises else ""),
            at,
            distinct(at, related),
            remedy,
            (event.call, *event.via),
            Rewrite((Label(event.literal, "None"),), safe=False) if event.literal else None,
            grade=latent("if many values recur") if event.may_be_few else PROVED,
        )
