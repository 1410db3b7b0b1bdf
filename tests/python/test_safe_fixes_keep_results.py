"""Generated programs give the same results before and after `--fix`, on the CPU and on the emulated GPU."""

import json
import random
import shlex
import sys

import pytest

from gpulint.cli import main
from gpulint.verify import VerifyOptions, verify

pytest.importorskip("torch")

PROGRAMS = 240
TEMPLATE = """\
import numpy as np
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.arange(3.0))

    def forward(self, x: torch.Tensor, other=None):
        where, options = {{"device": x.device}}, {{"requires_grad": x.dim() == 1}}
        like = x.device if other is None else x
        {}
        return result
"""
FACTORIES = [
    "torch.zeros(3)",
    "torch.ones((2 + 1))",
    "torch.ones(*x.shape, dtype=torch.float64)",
    "torch.full((3,), 0.1,)",
    "torch.arange(len(x))",
    "torch.tensor([1, 2, 3])",
    "torch.ones(3, requires_grad=True)",
    "torch.ones(3, **options)",
]
MOVES = [
    "x.device",
    "device=x.device",
    "self.state.device",
    "**where",
    "*[x.device]",
    "like",
    "x",
    "x.device, x.dtype",
]
SOURCES = ["x", "self.state", "x * 2", "torch.relu(x)", "x.clone()", "self.state if other is None else other"]
VIEWS = ["{}", "{}", "{}.detach()", "{}.view(-1)", "{}[:2]", "{}.float().detach()", "{}.cumsum(0)"]
READS = ["{}.numpy()", "np.asarray({})", "np.array({})"]
USES = [
    "result = {}",
    "result = {}.tolist()",
    "result = float({}.sum())",
    "{}[0] = 9; result = y",
    "{}[1:] = 0.0; result = y",
    "{}.fill(7); result = 0",
    "result = {}; result += 1",
    "result = {}; x.add_(1); self.state.add_(1)",
    "result = {}; y[0] = 5",
    "result = [{} for _ in range(2)]; result[0][0] = 4",
]
DRIVER = """
import json, runpy, sys
import numpy as np, torch
torch.set_num_threads(1)

def plain(value):
    if isinstance(value, torch.Tensor):
        return [value.tolist(), str(value.dtype), value.device.type, value.is_leaf, value.requires_grad]
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, np.ndarray) else value

def outcome(Net, device, other):
    net, x = Net().to(device), torch.tensor([1.0, -2.0, 3.0], device=device)
    try:
        return plain([net(x, other), x, net.state])
    except Exception:
        return None

results = {}
for path in sys.argv[2:]:
    Net = runpy.run_path(path)["Net"]
    results[path] = {
        device: [outcome(Net, device, other) for other in (None, [1.0, 2.0, 3.0], np.ones(3))]
        for device in ("cpu", "cuda")
    }
with open(sys.argv[1], "w") as file:
    json.dump(results, file)
"""


def program(choose):
    if choose([True, False, False]):
        return TEMPLATE.format(f"result = {choose(FACTORIES)}.to({choose(MOVES)})")
    tensor = choose(VIEWS).format(choose(["y", "y", "self.state"]))
    return TEMPLATE.format(f"y = {choose(SOURCES)}; " + choose(USES).format(choose(READS).format(tensor)))


def test_a_safe_fix_keeps_every_result(tmp_path):
    choose = random.Random(0).choice
    pairs = [(tmp_path / "before" / f"p{n}.py", tmp_path / "after" / f"p{n}.py") for n in range(PROGRAMS)]
    for pair in pairs:
        source = program(choose)
        for path in pair:
            path.parent.mkdir(exist_ok=True)
            path.write_text(source)
    assert main(["--fix", "--isolated", "--no-cache", "--jobs", "1", "-q", str(tmp_path / "after")]) == 1
    fixed = [(before, after) for before, after in pairs if before.read_text() != after.read_text()]
    files, report, said = [str(path) for pair in fixed for path in pair], tmp_path / "results.json", []
    command = shlex.join([sys.executable, "-c", DRIVER, str(report), *files])
    verify([], files, VerifyOptions(command=command, device="emulated", say=said.append))
    assert report.exists(), "\n".join(said)
    results, kept, mended = json.loads(report.read_text()), 0, 0
    for before, after in fixed:
        old, new = results[str(before)], results[str(after)]
        assert new["cpu"] == old["cpu"], after.read_text()
        for on_host, was, now in zip(old["cpu"], old["cuda"], new["cuda"], strict=True):
            # Where a GPU run raised, it must now give what the CPU does.
            expected = was or json.loads(json.dumps(on_host).replace('"cpu"', '"cuda"'))
            assert now == expected, after.read_text()
            kept, mended = kept + bool(was), mended + bool(now and not was)
    assert min(kept, mended) > 40, "too few programs were fixed for this test to show anything"
