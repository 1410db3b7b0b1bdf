"""`gpulint switches`, through the command's own entry."""

import json

import pytest

from gpulint.cli import main

DEFAULTS = {
    "tf32-matmul": "off",
    "tf32-conv": "on",
    "tf32-rnn": "on",
    "cudnn-benchmark": "off",
    "cudnn-deterministic": "off",
    "deterministic-algorithms": "off",
    "jit-profiling": "on",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(files, *flags):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        status = main(["switches", *flags])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def states(run):
    def states(source, *flags):
        _, out, _ = run({"main.py": source}, "main.py", "--output-format", "json", *flags)
        (entry,) = json.loads(out)
        return {name: " ".join(one["state"] for one in values) for name, values in entry["switches"].items()}

    return states


@pytest.mark.parametrize(
    ("source", "flags", "changes"),
    [
        ("import torch", [], {}),
        ("import torch", ["--platform", "rocm", "--torch-version", "2.6"], {"cudnn-benchmark": "on"}),
        ("import speechbrain", [], {"tf32-matmul": "on", "jit-profiling": "off"}),
        (
            "import os\nos.environ['SB_DISABLE_QUIRKS'] = 'allow_tf32'\nfrom speechbrain import utils",
            [],
            {"jit-profiling": "off"},
        ),
        ("import torch\ntorch.backends.fp32_precision = 'ieee'", ["--torch-version", "2.12"], {}),
        (
            "import torch\ntorch.backends.fp32_precision = 'ieee'",
            ["--torch-version", "2.13"],
            {"tf32-conv": "off", "tf32-rnn": "off"},
        ),
        (
            "import os\nos.environ['TORCH_ALLOW_TF32_CUBLAS_OVERRIDE'] = '1'\nimport torch",
            [],
            {"tf32-matmul": "on"},
        ),
        ("import os, torch\nos.environ['TORCH_ALLOW_TF32_CUBLAS_OVERRIDE'] = '1'", [], {}),
        ("import torch\nwith torch.backends.cudnn.flags(enabled=True, benchmark=True):\n    pass", [], {}),
        (
            "import pytorch_lightning as pl\npl.Trainer(deterministic=True)",
            [],
            {"deterministic-algorithms": "on"},
        ),
        (
            "from detectron2.config import get_cfg\nfrom detectron2.engine import default_setup\n"
            "cfg = get_cfg()\ncfg.CUDNN_BENCHMARK = True\ndefault_setup(cfg, None)",
            [],
            {"cudnn-benchmark": "on"},
        ),
        (
            "import sys, torch\ntorch.backends.cudnn.benchmark = bool(sys.argv[1:])",
            [],
            {"cudnn-benchmark": "on off"},
        ),
        (
            "import sys, torch\ntorch.set_float32_matmul_precision(sys.argv[1])",
            [],
            {"tf32-matmul": "unknown"},
        ),
    ],
)
def test_states(states, source, flags, changes):
    on_rocm = {"tf32-conv": "unknown", "tf32-rnn": "unknown"} if "rocm" in flags else {}
    assert states(source, *flags) == DEFAULTS | on_rocm | changes


SETUP = "import sys, torch\nfrom torch.backends import cudnn\n"
TUNE = "def tune():\n    cudnn.benchmark = True\n"
TF32 = {"tf32-matmul", "tf32-conv", "tf32-rnn"}
BENCHMARK = {"cudnn-benchmark"}


@pytest.mark.parametrize(
    ("source", "unknown"),
    [
        # Assignments.
        ("setattr(torch.backends.cuda.matmul, sys.argv[1], True)", {"tf32-matmul"}),
        ("getattr(torch.backends, sys.argv[1]).benchmark = True", BENCHMARK),
        ("import yaml\nyaml.configure(torch.backends.cuda)", {"tf32-matmul"}),
        ("import os\nos.environ[sys.argv[1]] = '0'", TF32),
        ("import os, json\nos.environ.update(json.load(sys.stdin))", TF32),
        ("exec(sys.argv[1])", set(DEFAULTS)),
        ("import argparse\nargparse.ArgumentParser().parse_args().benchmark = True", set()),
        ("class Job: pass\njob = Job()\njob.benchmark = True\nsetattr(job, sys.argv[1], 1)", set()),
        # Functions that may have run.
        (TUNE + "import threading\nthreading.Thread(target=tune).start()", BENCHMARK),
        (TUNE + "import atexit\natexit.register(lambda: tune())", BENCHMARK),
        (TUNE + "globals()[sys.argv[1]]()", BENCHMARK),
        ("import typer\napp = typer.Typer()\n@app.command()\n" + TUNE + "app()", BENCHMARK),
        (
            TUNE + "def f0(): tune()\n" + "".join(f"def f{n + 1}(): f{n}()\n" for n in range(20)) + "f20()",
            BENCHMARK,
        ),
        (
            "import lightning\nclass Tune:\n    def setup(self): cudnn.benchmark = True\n"
            "lightning.Fabric(callbacks=[Tune()])",
            BENCHMARK,
        ),
        (TUNE, set()),
        (TUNE + "if False:\n    tune()", set()),
        (TUNE + "def unused():\n    print(tune)", set()),
        # Imports.
        ("import some_toolkit", set(DEFAULTS)),
        ("from . import main\nfrom .missing import x", set(DEFAULTS)),
        ("import importlib\nimportlib.import_module(sys.argv[1])", set(DEFAULTS)),
        ("import some_toolkit\ncudnn.benchmark = False", set(DEFAULTS) - BENCHMARK),
        ("import importlib, numpy, yaml\nimportlib.import_module('json')", set()),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import some_toolkit", set()),
    ],
)
def test_what_was_not_followed_is_unknown(states, source, unknown):
    assert states(SETUP + source) == DEFAULTS | dict.fromkeys(unknown, "unknown")


@pytest.mark.parametrize(
    ("helper", "line"),
    [
        ("def (", "unknown  main.py:1:1  import helper was not followed; off without it"),
        (
            "import some_toolkit",
            "unknown  helper.py:1:1  import some_toolkit was not followed; off without it",
        ),
        ("import importlib\nimportlib.import_module('tuned')", "on       tuned.py:3:1"),
        (SETUP + TUNE + "if __name__ == '__main__':\n    print(tune)", "off      default"),
    ],
)
def test_imports_are_followed_through_the_project(run, helper, line):
    files = {"main.py": "import helper", "helper.py": helper, "tuned.py": SETUP + "cudnn.benchmark = True"}
    assert f"cudnn-benchmark           {line}" in run(files, "main.py")[1]


def test_a_pinned_old_lightning_benchmarks(run):
    files = {
        "main.py": "import pytorch_lightning as pl\npl.Trainer()",
        "requirements.txt": "pytorch-lightning==1.6.1",
    }
    assert "cudnn-benchmark           on       main.py:2:1  lightning.Trainer\n" in run(files)[1]


def test_scripts_and_tests_are_listed_with_the_line_that_decides(run):
    status, out, _ = run(
        {
            "lib/__init__.py": "import torch\ntorch.set_float32_matmul_precision('high')\n",
            "train.py": "import lib\nif __name__ == '__main__':\n    lib.torch.ones(1)\n",
            "tests/conftest.py": "import pytest, torch\n@pytest.fixture(autouse=True)\ndef exact():\n"
            "    torch.backends.cudnn.allow_tf32 = False\n",
            "tests/test_lib.py": "def test_nothing():\n    pass\n",
        },
        "--output-format",
        "json",
    )
    test, train = json.loads(out)
    assert (status, test["filename"], train["filename"]) == (0, "tests/test_lib.py", "train.py")
    assert test["switches"]["tf32-conv"][0]["filename"] == "tests/conftest.py"
    assert train["switches"]["tf32-matmul"] == [
        {
            "state": "on",
            "set_by": "torch.set_float32_matmul_precision",
            "filename": "lib/__init__.py",
            "cell": None,
            "location": {"row": 2, "column": 1},
        }
    ]


def test_a_file_that_cannot_be_parsed_is_named_and_the_rest_are_shown(run):
    status, out, err = run({"bad.py": "def (", "good.py": "import torch\ntorch.ones(1)\n"})
    assert (status, out.splitlines()[0]) == (1, "good.py")
    assert "Could not read bad.py" in err


@pytest.mark.parametrize("flags", [["missing.py"], ["--torch-version", "new"], ["--platform", "tpu"]])
def test_wrong_usage(run, flags):
    status, out, err = run({}, *flags)
    assert (status, out) == (2, "")
    assert flags[-1] in err


def test_a_default_is_not_claimed_against_the_shell(run):
    _, _, err = run({"main.py": "import torch\ntorch.ones(1)\n"}, "main.py")
    assert "only if the shell" in err
    assert "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE" in err
