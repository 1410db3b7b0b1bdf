"""One suite for both backends: what a GPU does, and what the probes say of it, with no help from the rules.

Each section of conformance/*.md is a program. `# GPU101` marks a line where a finding must stand, and no
other may appear. A program must run to its end, unless a line is marked `# raises`.
"""

import importlib.util
import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from gpulint.verify import VerifyError, VerifyOptions, verify

torch = pytest.importorskip("torch")

PRELUDE = (
    "import copy, io, os, time, numpy as np, pytest, torch, torch.nn.functional as F; from torch import nn\n"
)
FIRST_RELEASES = {
    "accelerator": "2.6",
    "fp32_precision": "2.9",
    "flex_attention": "2.5",
    "all_gather_single": "2.13",
}
# Importing torch takes longer than all the programs together, so each is a fork of one process.
DRIVER = """
import json, os, runpy, sys, traceback
import numpy, pytest, torch, torch._dynamo
torch.set_num_threads(1)
for path in sys.argv[1:]:
    if not (child := os.fork()):
        error = None
        try:
            torch.manual_seed(0)
            runpy.run_path(path, run_name="__main__")
        except BaseException as raised:
            rows = [at.lineno for at in traceback.extract_tb(raised.__traceback__) if at.filename == path]
            error = {"rows": rows, "text": traceback.format_exc()}
            print(error["text"][:1500], type(raised).__name__, flush=True)
        with open(path + ".json", "w") as file:
            json.dump(error, file)
        os._exit(0)
    os.waitpid(child, 0)
sys.exit(1)  # Some faults count only in a run that fails.
"""


def programs():
    for page in sorted(Path(__file__).with_name("conformance").glob("*.md")):
        for title, source in re.findall(
            r"^## (.+?)\n.*?^```python\n(.*?)^```", page.read_text(), re.S | re.M
        ):
            yield re.sub(r"\W+", "_", f"{page.stem} {title}").lower(), PRELUDE + source


PROGRAMS = dict(programs())


@pytest.fixture(scope="module", params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def outcome(request, tmp_path_factory):
    if request.param == "cuda" and not torch.cuda.device_count():
        pytest.skip("needs a CUDA device")
    folder = tmp_path_factory.mktemp(request.param)
    wanted = {item.callspec.params.get("name") for item in request.session.items if hasattr(item, "callspec")}
    paths = {name: folder / f"{name}.py" for name in PROGRAMS if name in wanted}
    for name, path in paths.items():
        path.write_text(PROGRAMS[name])
    files = list(map(str, paths.values()))
    gpus = 2 if request.param == "emulated" else None
    command, said = shlex.join([sys.executable, "-c", DRIVER, *files]), []
    findings = verify([], files, VerifyOptions(command, device=request.param, say=said.append, gpus=gpus))
    assert any(folder.glob("*.json")), "\n".join(said)
    return request.param, paths, findings


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(outcome, name):
    for word, release in FIRST_RELEASES.items():
        if word in PROGRAMS[name] and torch.__version__ < release:
            pytest.skip(f"needs PyTorch {release}")
    if "triton" in PROGRAMS[name] and not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton")
    backend, paths, findings = outcome
    if name.startswith("gpus_") and backend == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    lines = list(enumerate(PROGRAMS[name].splitlines(), 1))
    error = json.loads(Path(f"{paths[name]}.json").read_text())
    raising = [row for row, line in lines if re.search(r"#.*\braises\b", line)]
    if raising:
        assert error and raising[0] in error["rows"], error and error["text"]
    else:
        assert error is None, error["text"]
    own = [each for each in findings if each.place.filename == str(paths[name])]
    expected = {(row, code) for row, line in lines for code in re.findall(r"GPU\d+", line.partition("#")[2])}
    assert {(each.place.start.row, each.code) for each in own} == expected, [
        each.verification for each in own
    ]
    assert all(
        each.verification.verdict == "confirmed" and each.verification.backend == backend for each in own
    )


def test_cuda_is_refused_without_a_gpu():
    if torch.cuda.device_count():
        pytest.skip("this machine has a GPU")
    command = shlex.join([sys.executable, "-c", "import torch"])
    with pytest.raises(VerifyError, match="needs a GPU"):
        verify([], [], VerifyOptions(command=command, device="cuda"))
