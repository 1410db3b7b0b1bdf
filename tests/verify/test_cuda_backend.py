"""The CUDA backend and the probes, on a stand-in for `torch.cuda` that records what reaches the driver."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch", minversion="2.9")

SCRIPT = Path(__file__).with_name("cuda_scenarios.py")
SCENARIOS = re.findall(r"^def (check_\w+)", SCRIPT.read_text(), re.M)


@pytest.fixture(scope="module")
def failures():
    done = subprocess.run([sys.executable, SCRIPT, *SCENARIOS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(failures, name):
    assert failures[name] is None, failures[name]
