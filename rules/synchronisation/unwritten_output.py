from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.memory.unwritten.events import UnwrittenRead
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, Rewrite, rule

from . import _wording

_ZEROING = {"empty": "zeros", "empty_like": "zeros_like", "new_empty": "new_zeros"}


@rule("GPU206", "unwritten-output", Severity.ERROR)
def unwritten_output(facts: Facts) -> Iterator[Diagnostic]:
    for event in facts.of(UnwrittenRead):
        name = event.allocator.rpartition(".")[2]
        related = [Label(event.read, "added to here" if event.accumulates else "read here")]
        if event.partly_written:
            fault = "only part of it is written before all of it is used"
            related.append(Label(event.partly_written, "leaves the rest unwritten"))
        elif event.in_kernel:
            fault = "a kernel adds to it"
            related.append(Label(event.in_kernel, "needs the old values"))
        elif event.is_parameter:
            fault = "nothing initialises it before it is used"
        else:
            fault = f"it is {'added to' if event.accumulates else 'read'} before it is written"
        yield Diagnostic(
            f"`{event.allocator.replace('torch.Tensor.', '.')}` gives uninitialised memory, and {fault}: "
            "results silently depend on what the memory held",
            Label(event.allocated, "not initialised"),
            tuple(related),
            _advice(event, name),
            event.via,
            _rewrite(facts, event, name),
            grade=latent(event.doubt) if event.doubt else PROVED,
        )


def _advice(event: UnwrittenRead, name: str) -> str:
    if event.is_parameter:
        return "initialise it, with `torch.nn.init` or in place, before the module is called"
    return f"use `{_ZEROING.get(name, 'torch.zeros')}`, or write every element first"


def _rewrite(facts: Facts, event: UnwrittenRead, name: str) -> Rewrite | None:
    """Unsafe, as zero may not be the right value: it is not for a maximum, or for weights."""
    span, callee = event.allocated, _wording.callee(facts, event.allocated)
    text = facts.project.text(span.path).text
    if name not in _ZEROING or event.is_parameter or not callee.endswith(f".{name}"):
        return None
    if not text.startswith(callee, span.start):
        return None
    end = span.start + len(callee)
    return Rewrite((Label(span._replace(start=end - len(name), end=end), _ZEROING[name]),), safe=False)
