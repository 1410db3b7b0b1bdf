"""The same tests on the CPU, under `--gpulint`, and under `--gpulint-lift`.

    python benchmarks/pytest_plugin.py [--rounds N]

Times are CPU seconds on one thread, for the tests themselves: without importing torch, which all runs do.
Each is the least over the rounds.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

LIBRARY = """
import torch
from torch import nn

def rotation(angles):
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([cos, -sin, sin, cos], dim=-1).view(*angles.shape, 2, 2)

def transform(points, angles, shift):
    moved = points @ rotation(angles).transpose(-1, -2) + shift[:, None]
    ones = torch.ones(*moved.shape[:-1], 1, device=points.device, dtype=points.dtype)
    return torch.cat([moved, ones], dim=-1)

def contrastive(embeddings, labels):
    unit = nn.functional.normalize(embeddings, dim=1)
    others = 1 - torch.eye(len(labels), device=labels.device)
    positive = (labels[:, None] == labels[None]).float() * others
    scores = (unit @ unit.T / 0.1).masked_fill(others == 0, -1e4).log_softmax(1)
    return -(scores * positive).sum() / positive.sum().clamp(min=1)

class Language(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(1000, width), nn.Embedding(256, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
        self.layers, self.head = nn.TransformerEncoder(layer, depth), nn.Linear(width, 1000)

    def forward(self, text):
        positions = torch.arange(text.shape[1], device=text.device)
        return self.head(self.layers(self.tokens(text) + self.positions(positions)))

def vision(width, depth):
    blocks = [(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()) for _ in range(depth)]
    return nn.Sequential(nn.Conv2d(3, width, 3), *(layer for block in blocks for layer in block))
"""
TESTS = """
import os, pytest, torch, library

ON = {"device": os.environ["DEVICE"]} if "DEVICE" in os.environ else {}

def train(model, data):
    model = model.to(**ON)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        loss = model(data).square().mean()
        loss.backward()
        optimizer.step()
    assert loss.isfinite()

@pytest.mark.parametrize("case", range(200))
def test_small_geometry(case):
    points, angles, shift = torch.rand(2, 5, 2, **ON), torch.rand(2, **ON), torch.rand(2, 2, **ON)
    there = library.transform(points, angles, shift)[..., :2] - shift[:, None]
    torch.testing.assert_close(library.transform(there, -angles, shift * 0)[..., :2], points)

@pytest.mark.parametrize("case", range(200))
def test_small_loss(case):
    embeddings = torch.randn(8, 4, requires_grad=True, **ON)
    loss = library.contrastive(embeddings, torch.randint(3, (8,), **ON))
    loss.backward()
    assert loss.item() >= 0 and embeddings.grad.isfinite().all()

@pytest.mark.parametrize("case", range(20))
def test_small_gradcheck(case):
    shapes = (2, 3, 2), 2, (2, 2)
    given = [torch.rand(shape, dtype=torch.double, requires_grad=True, **ON) for shape in shapes]
    assert torch.autograd.gradcheck(library.transform, given)

@pytest.mark.parametrize("case", range(20))
def test_small_training(case):
    train(library.Language(16, 2), torch.randint(1000, (2, 8), **ON))

def test_large_transformer():
    train(library.Language(512, 4), torch.randint(1000, (2, 256), **ON))

def test_large_convolutions():
    train(library.vision(64, 6), torch.rand(4, 3, 96, 96, **ON))
"""
CONFTEST = """
import collections, json, time, pytest, torch, torch._dynamo  # An optimizer would import Dynamo.

seconds = collections.Counter()

@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    start = time.process_time()
    yield
    seconds[item.originalname] += time.process_time() - start

def pytest_sessionfinish():
    with open("seconds.json", "w") as file:
        json.dump(seconds, file)
"""
RUNS = {"CPU": ([], {}), "--gpulint": (["--gpulint"], {"DEVICE": "cuda"}), "lifted": (["--gpulint-lift"], {})}


def measure(folder: Path, flags: list[str], variables: dict[str, str]) -> dict[str, float]:
    quiet = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "gpulint.pytest_plugin", *flags]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | quiet | variables, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return json.loads((folder / "seconds.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, source in {"library": LIBRARY, "test_library": TESTS, "conftest": CONFTEST}.items():
            (folder / f"{name}.py").write_text(source)
        results = [{name: measure(folder, *run) for name, run in RUNS.items()} for _ in range(rounds)]
    tests = list(results[0]["CPU"])
    groups = {test: [test] for test in tests}
    groups |= {f"all {size}": [test for test in tests if size in test] for size in ("small", "large")}
    print(f"{'':24}" + "".join(f"{name:>16}" for name in RUNS))
    for title, members in groups.items():
        times = [sum(min(each[run][test] for each in results) for test in members) for run in RUNS]
        print(f"{title:24}" + "".join(f"{each:8.2f} s {each / times[0]:4.1f}x" for each in times))


if __name__ == "__main__":
    main()
