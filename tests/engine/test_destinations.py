"""The flags that write a file never replace the user's work."""

import json
import os
import subprocess

import pytest
from engine_support import BUG, GPULINT

from gpulint.engine.linter import Linter
from gpulint.report import FORMATS

WORK = {
    "other/unchecked.py": BUG,
    "pkg/__init__.py": "",
    "OLD.PY": BUG,
    "demo.ipynb": "",
    "op.cu": "int x;",
    "op.hxx": "int x;",
    "pyproject.toml": "",
    "setup.cfg": "[flake8]",
    ".flake8": "[flake8]",
    "train.yaml": "rate: 1",
    "requirements-dev.txt": "torch",
    "config.json": '{"layers": 2}',
    "train": "#!/usr/bin/env python\n",
}


@pytest.mark.parametrize("flag", ["--output-file", "--write-baseline"])
@pytest.mark.parametrize("name", WORK)
def test_source_and_configuration_are_refused_before_any_work(space, monkeypatch, flag, name):
    monkeypatch.delattr(Linter, "check")
    space.write({"net.py": BUG, name: WORK[name]})
    os.symlink(name, "report.txt")
    for destination in name, "report.txt":
        status, _, err = space.run(flag, destination, "net.py")
        assert (status, space.read(name)) == (2, WORK[name])
        assert destination in err


def test_a_report_replaces_neither_a_baseline_nor_the_named_configuration(space):
    space.write({"net.py": BUG, "lint": "strict = true"})
    space.run("--write-baseline", "known.json")
    assert "known.json: it is a baseline" in space.run("-o", "known.json").err
    assert "lint: it is a configuration file" in space.run("--config", "lint", "-o", "./lint").err
    assert (space.read("lint"), len(json.loads(space.read("known.json"))["findings"])) == ("strict = true", 1)


@pytest.mark.parametrize("output_format", FORMATS)
def test_a_report_replaces_an_earlier_one(space, output_format):
    for source in "", BUG:
        space.write({"net.py": source})
        assert space.run("--output-format", output_format, "-o", "out/report").status == bool(source)
    assert "GPU101" in space.read("out/report")


def test_a_log_behind_standard_output_is_added_to(space):
    space.write({"net.py": BUG, "log": "earlier\n"})
    with open("log", "ab") as log:
        subprocess.run([*GPULINT, "-q", "-o", "/dev/stdout"], stdout=log, check=False)
    assert space.read("log").startswith("earlier\nnet.py:7:20: GPU101")
