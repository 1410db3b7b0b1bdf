"""Programs and helpers that the engine's tests share."""

import json
import re
import sys

from gpulint.findings import Severity
from gpulint.grades import PROVED, latent
from gpulint.rule import Diagnostic, Label, Rewrite, Rule
from gpulint.source.text import Span

GPULINT = [sys.executable, "-m", "gpulint"]

HEADER = "import torch\nfrom torch import nn\n\n\nclass Net(nn.Module):\n    def forward(self, x):\n"
BUG = HEADER + "        return x + torch.arange(x.shape[0])\n"  # GPU101 at 7:20
MENDED = HEADER + "        return x + torch.arange(x.shape[0], device=x.device)\n"
RANDOM_BUG = HEADER + "        return x[torch.randperm(x.shape[0])]\n"  # GPU102 at 7:18
SAFELY_FIXABLE = "import torch\n\n\ndef load():\n    return torch.ones(3, device='cuda').numpy()\n"  # GPU106
SAFELY_FIXED = SAFELY_FIXABLE.replace(".numpy()", ".cpu().numpy()")

KERNEL = """\
#include <torch/extension.h>
#include <c10/cuda/CUDAException.h>

__global__ void twice(float* data, int n) {}

void run(torch::Tensor x) {
  twice<<<1, 256>>>(
      x.data_ptr<float>(),
      x.numel());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
"""  # GPU501 on row 7


def notebook(*cells, language="python", indent=1):
    """A cell is code, or a pair of its kind and text."""
    kinds = [("code", cell) if isinstance(cell, str) else cell for cell in cells]
    document = {
        "cells": [
            {"cell_type": kind, "metadata": {}, "outputs": [], "source": text.splitlines(keepends=True)}
            for kind, text in kinds
        ],
        "metadata": {"kernelspec": {"language": language}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    return json.dumps(document, indent=indent, ensure_ascii=False) + "\n"


def pattern_rule(
    code, pattern, replacement=None, *, safe=True, severity=Severity.ERROR, is_minor=False, **options
):
    """A stand-in that flags a regular expression, for behaviour that no real rule shows on demand."""

    def check(facts):
        for match in re.finditer(pattern, facts.project.text(facts.path).text):
            span = Span(facts.path, *match.span())
            rewrite = replacement is not None and Rewrite((Label(span, match.expand(replacement)),), safe)
            grade = latent("if it matters") if is_minor else PROVED
            yield Diagnostic(f"found {match[0]}", Label(span, "here"), rewrite=rewrite or None, grade=grade)

    return Rule(code, "stand-in", severity, check, **options)
