"""A memoised call gives what inlining it gives."""

import random

import pytest

from gpulint.analysis.evidence.judge import Judge
from gpulint.analysis.interpret import summaries
from gpulint.engine.checker import check_file
from gpulint.engine.registry import all_rules
from gpulint.source.project import Project
from gpulint.target import Target

HELPERS = """
import torch

def same(x, y): return x
def second(x, y): return y
def added(x, y): return x + y
def pair(x, y): return x.relu(), y.sum()
def total(x, y): return torch.sum(x)
def like(x, y): return torch.zeros(x.shape, device=x.device)
def placed(x, y): return torch.arange(4, device=y.device)
def on_host(x, y): return torch.ones(4)
def fetched(x, y): return x.cpu()
def mixes(x, y): return x * torch.ones(4)
def scaled(x, y): return x * torch.tensor(2.0)
def moved(x, y): return torch.randn(4).to(x.device)
def waits(x, y): return x[: int(y.max().item())]
def nested(x, y): return added(like(x, y), total(y, x))
def checked(x, y):
    if not isinstance(x, torch.Tensor):
        raise TypeError
    return x if x.dim() > 1 else x[None]
def again(x, y): return again(y, x) if x.dim() else y
def collects(x, y):
    found = [x]
    found.append(y)
    return torch.stack(found)
"""
NAMES = [line[4:].partition("(")[0] for line in HELPERS.splitlines() if line.startswith("def ")]
USES = [
    "{} + torch.ones(4)",
    "{}[torch.randperm(4)]",
    "torch.zeros(4)[{}]",
    "{}.numpy()",
    "{} * torch.rand(4).to(x.device)",
    "[{}[row].item() for row in range(99)]",
]
HEADS = [
    "class Net{0}(torch.nn.Module):\n  def forward(self, x, y):",
    "if True:\n  def plain{0}(x, y):",
    "if True:\n  def typed{0}(x: torch.Tensor, y: torch.Tensor):",
]


def caller(rng, count):
    lines = ["import torch", "import helpers"]
    for number in range(count):
        lines.append(rng.choice(HEADS).format(number))
        values = ["x", "y", "x.cuda()", "torch.ones(4)", "3"]
        for step in range(3):
            first, second = rng.choice(values[:-1] if step == 0 else values[5:]), rng.choice(values)
            lines.append(f"    v{step} = helpers.{rng.choice(NAMES)}({first}, {second})")
            values.append(f"v{step}")
        lines.append("    return " + rng.choice(USES).format(rng.choice(["v2", "v2", "v0", "x", "y"])))
    return "\n".join(lines) + "\n"


def findings_in(root, names):
    project, rules = Project(str(root)), list(all_rules().values())
    return [check_file(str(root / name), project, Target(), rules, minor=True) for name in names]


@pytest.mark.parametrize("seed", range(4))
def test_findings_are_the_same_with_and_without_summaries(seed, tmp_path, monkeypatch):
    rng, names = random.Random(seed), ["first.py", "second.py"]
    (tmp_path / "helpers.py").write_text(HELPERS)
    for name in names:
        (tmp_path / name).write_text(caller(rng, 60))
    results, result_of = [], summaries.result_of
    monkeypatch.setattr(summaries, "result_of", lambda *call: results.append(result_of(*call)) or results[-1])
    memoised = findings_in(tmp_path, names)
    backwards = findings_in(tmp_path, names[::-1])[::-1]
    assert sum(result is not None for result in results) > 100
    monkeypatch.setattr(Judge, "allows_summaries", False)
    inlined = findings_in(tmp_path, names)
    assert all(len(found) > 30 for found in inlined)
    assert memoised == backwards == inlined
