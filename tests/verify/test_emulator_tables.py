"""The emulator on each function in the table of operations: against that table, and CUDA's autocast."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from gpulint.knowledge.torch import operations
from gpulint.verify import VerifyOptions, verify

pytest.importorskip("torch", minversion="2.13")

SCRIPT = str(Path(__file__).with_name("table_calls.py"))
# Where the emulator raises and the table is silent, for the reasons given in test_mixing_table.py.
MISSED_BY_THE_TABLE = "gumbel_softmax histogram matrix_rank max min pinv"


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    output, said = tmp_path_factory.mktemp("tables") / "answers.json", []
    command = shlex.join([sys.executable, SCRIPT, str(output), "mixing", "autocast"])
    verify([], [], VerifyOptions(command=command, device="emulated", say=said.append))
    assert output.exists(), said
    return json.loads(output.read_text())


def short(names):
    return {name.rpartition(".")[2] for name in names}


def test_a_host_operand_raises_where_the_table_says_so(emulated):
    raises = {name: answers[0] for name, answers in emulated["mixing"].items() if answers[0] is not None}
    assert len(raises) > 200
    mixing = {name for name in raises if operations()[name].mixing != "first"}
    assert short(name for name in mixing if not raises[name]) == {"fill"}  # Its operand has no dimensions.
    assert short(name for name in raises.keys() - mixing if raises[name]) == set(MISSED_BY_THE_TABLE.split())


def test_a_host_scalar_raises_where_the_table_says_so(emulated):
    raises = {name: answers[1] for name, answers in emulated["mixing"].items() if answers[1] is not None}
    checked = {name for name in raises if operations()[name].checked}
    assert len(checked) > 15 and all(raises[name] for name in checked)
    lenient = {name for name in raises.keys() - checked if operations()[name].mixing == "elementwise"}
    # They expand it to the other operand's shape, which the analysis does not know; or it is the mask.
    expanding = "cosine_similarity l1_loss mse_loss smooth_l1_loss quantile trapezoid trapz masked_fill"
    assert short(name for name in lenient if raises[name]) == set(expanding.split())


def test_autocast_gives_the_dtypes_of_cuda(emulated, tmp_path):
    """Fake tensors say nothing of which kernels exist, so a call that fails on either side is left out."""
    output = tmp_path / "answers.json"
    subprocess.run([sys.executable, SCRIPT, output, "fake"], check=True, capture_output=True)
    pairs = [
        (name, ours, theirs)
        for name, answers in json.loads(output.read_text())["fake"].items()
        for ours, theirs in zip(emulated["autocast"][name], answers, strict=True)
        if ours and theirs
    ]
    assert len(pairs) > 1300
    wrong = {name for name, ours, theirs in pairs if ours != theirs}
    # The CPU has no complex kernels in half precision; and a fake `normal` promotes its operands.
    assert {name for name in wrong if not name.startswith("torch.fft.")} == {"torch.polar", "torch.normal"}
