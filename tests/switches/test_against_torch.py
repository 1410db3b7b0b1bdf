"""The model of the TF32 switches, against the installed PyTorch."""

import itertools
import json
import subprocess
import sys

import pytest

from gpulint.analysis.domains.switches.events import RaisingRead
from gpulint.analysis.facts import Facts
from gpulint.analysis.final_settings import final_settings
from gpulint.analysis.run import analyse
from gpulint.source.project import Project
from gpulint.target import Target

torch = pytest.importorskip("torch", minversion="2.9")

WRITES = [
    *(
        f"torch.backends.{owner}.allow_tf32 = {on}"
        for owner in ("cuda.matmul", "cudnn")
        for on in (True, False)
    ),
    *(f"torch.set_float32_matmul_precision({word!r})" for word in ("high", "highest")),
    *(
        f"torch.backends.{owner}fp32_precision = {word!r}"
        for owner in ("", "cudnn.", "cuda.matmul.", "cudnn.conv.")
        for word in ("tf32", "ieee", "none")
    ),
]
PROGRAMS = ["\n".join(pair) for pair in itertools.permutations(WRITES, 2)]
READS = [
    "torch.backends.cuda.matmul.allow_tf32",
    "torch.backends.cudnn.allow_tf32",
    "torch.get_float32_matmul_precision()",
]
SWITCHES = ["matmul", "conv", "rnn"]
# The switches cannot be put back to their first state, so each program runs in a fork.
OBSERVER = """
import json, os, sys, torch
programs, reads, switches = json.load(sys.stdin)
def raises(read):
    try:
        eval(read)
    except RuntimeError:
        return True
    return False
for program in programs:
    if not os.fork():
        exec(program)
        on = [torch._C._get_fp32_precision_getter("cuda", switch) == "tf32" for switch in switches]
        print(json.dumps([on, list(map(raises, reads))]), flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_every_pair_of_writes_ends_as_in_torch(tmp_path):
    predicate = json.dumps([PROGRAMS, READS, SWITCHES])
    answer = subprocess.run(
        [sys.executable, "-c", OBSERVER], input=predicate, text=True, capture_output=True, check=True
    )
    target = Target(tuple(map(int, torch.__version__.split(".")[:2])))
    path, wrong = tmp_path / "main.py", []
    for program, line in zip(PROGRAMS, answer.stdout.splitlines(), strict=True):
        path.write_text("\n".join(["import torch", program, *READS]))
        project = Project(str(tmp_path))
        settings = final_settings(Facts(str(path), project, target), SWITCHES)
        raising = {read.spelling for read in analyse(str(path), project, target).of(RaisingRead)}
        expected = [
            [settings[one][0].on for one in SWITCHES],
            [read.removesuffix("()") in raising for read in READS],
        ]
        if expected != json.loads(line):
            wrong.append((program, expected, line))
    assert wrong == []
