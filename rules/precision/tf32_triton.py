from __future__ import annotations

from collections.abc import Iterator

from gpulint.analysis.domains.precision.events import ImpreciseDot
from gpulint.analysis.facts import Facts
from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, Rewrite, rule

_EVIDENCE = {
    "cast": "an operand is float32 from here",
    "launch": "launched with float32 tensors",
    "unchecked": "nothing keeps float32 out of this launch",
}


@rule("GPU303", "tf32-triton", Severity.WARNING)
def tf32_triton(facts: Facts) -> Iterator[Diagnostic]:
    for dot in facts.of(ImpreciseDot):
        end = dot.span._replace(start=dot.insertion, end=dot.insertion)
        yield Diagnostic(
            "`tl.dot` silently rounds float32 operands to TF32, whatever PyTorch's switches say",
            Label(dot.span, "names no precision"),
            (Label(dot.evidence, _EVIDENCE[dot.reason]),),
            'pass `input_precision="ieee"`, or `"tf32"` to say that three digits are enough',
            dot.via,
            Rewrite((Label(end, ', input_precision="ieee"'),), safe=False),
            grade=latent("if all its digits are needed") if dot.is_only_possible else PROVED,
        )
