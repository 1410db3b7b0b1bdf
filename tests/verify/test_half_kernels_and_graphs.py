"""The rules' own findings, confirmed by one run of programs that are forked from a single import of torch."""

import importlib.util
import json
import shlex
import subprocess
import sys

import pytest

pytest.importorskip("torch")

DRIVER = """
import os, runpy, sys, torch
for path in sys.argv[1:]:
    if not (child := os.fork()):
        try:
            runpy.run_path(path, run_name="__main__")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
sys.exit(1)
"""
GRAPH = """
given, graph, kept = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph(), []
with torch.cuda.graph(graph):
    result = given * 2{}
for step in range(3):
    {}
    graph.replay()
    kept.append(result{})
"""
TRITON = """
import triton, triton.language as tl
@triton.jit
def clear(out, stride, BLOCK: tl.constexpr):
    {}
out = torch.zeros(10, device="cuda")
clear[(triton.cdiv(10, 4),)](out, {}, BLOCK=4)
"""
HALF = 'x = torch.{}(4, device="cuda").half()\n'
# The code, the program, the verdict, and words of the evidence.
PROGRAMS = {
    "fill": ("GPU306", HALF.format("ones") + "x.masked_fill(x > 0, -1e9)", "confirmed", "-1e+09"),
    "guard": ("GPU306", HALF.format("zeros") + "x / (x + 1e-8)", "confirmed", "torch.float16"),
    "spare_guard": ("GPU306", HALF.format("ones") + "x / (x + 1e-8)", "inconclusive", "without showing"),
    "counts": (
        "GPU306",
        'torch.arange(4096, device="cuda").bfloat16()',
        "confirmed",
        "4096 different whole numbers became 769",
    ),
    "wait": ("GPU210", GRAPH.format(" * given.sum().item()", "pass", ".clone()"), "confirmed", "capturing"),
    "frozen": (
        "GPU210",
        "rate = 0.5" + GRAPH.format(" * rate", "rate = step / 4", ".clone()"),
        "confirmed",
        "`rate` had become 0.0",
    ),
    "steady": (
        "GPU210",
        "rate = 0.5" + GRAPH.format(" * rate", 'rate = float("0.5")', ".clone()"),
        "inconclusive",
        "without showing",
    ),
    "rebound": (
        "GPU211",
        GRAPH.format("", 'given = torch.ones(4, device="cuda")', ".clone()"),
        "confirmed",
        "replaced",
    ),
    "kept": ("GPU211", GRAPH.format("", "given.fill_(step)", ""), "confirmed", "changed 4 values"),
    "triton_tail": (
        "GPU507",
        TRITON.format("tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1)", 1),
        "confirmed",
        "2 lanes of a store",
    ),
    "triton_wrap": (
        "GPU506",
        TRITON.format(
            "at = tl.program_id(0) * stride\n    tl.store(out + at, 1, mask=at == 0)", "2**30"
        ).replace("zeros(10, ", 'zeros(int("10"), '),
        "confirmed",
        "2,147,483,648",
    ),
}
HAS_TRITON = importlib.util.find_spec("triton") is not None


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    names = [f"{name}.py" for name in PROGRAMS if HAS_TRITON or "triton" not in name]
    for name in names:
        (folder / name).write_text("import torch\n" + PROGRAMS[name[:-3]][1])
    command = shlex.join([sys.executable, "-c", DRIVER, *names])
    options = [
        "--no-cache",
        "--extend-select",
        "GPU506,GPU507",
        "--output-format",
        "json",
        "--verify",
        "--verify-device",
        "emulated",
        "--run",
        command,
    ]
    done = subprocess.run(
        [sys.executable, "-m", "gpulint", *options], cwd=folder, capture_output=True, text=True
    )
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", PROGRAMS)
def test_verdict(findings, name):
    if "triton" in name and not HAS_TRITON:
        pytest.skip("needs Triton")
    code, _, verdict, words = PROGRAMS[name]
    (found,) = (each for each in findings if each["filename"] == f"{name}.py")
    assert (found["code"], found["verification"]["verdict"]) == (code, verdict), found
    assert words in found["verification"]["evidence"]
