"""Baselines."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from engine_support import BUG, HEADER, KERNEL, MENDED, RANDOM_BUG, notebook, pattern_rule

VERSION_1 = """\
{
  "gpulint-baseline": 1,
  "findings": [
    {"file": "pkg/net.py", "scope": "Net.forward", "code": "GPU101", "source": "torch.arange(x.shape[0])", \
"fingerprint": "fe09d6f70003c341", "statement": "796b4fdb"}
  ]
}
"""


def test_version_1_is_written_and_read(space):
    space.write({"pkg/net.py": BUG})
    assert space.run("--write-baseline", "known.json") == (0, "", "Wrote 1 finding to known.json.\n")
    assert space.read("known.json") == VERSION_1.replace('fdb"', 'fdb", "severity": "error"')
    assert space.run("--baseline", "known.json") == (
        0,
        "",
        "Checked 1 file: no findings (1 in the baseline).\n",
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_saved_on_windows(space, encoding):
    space.write({"pkg/net.py": BUG, "known.json": VERSION_1.replace("\n", "\r\n").encode(encoding)})
    assert space.found("--baseline", "known.json") == []


def test_it_survives_moved_lines_and_a_real_formatter(space, use_rules):
    use_rules(pattern_rule("GPU101", r"make\([^)]*\)"))
    ugly = "def f(x):\n\tif x: y=make( 'a' , U'b' 'c', 1E5,.5, 2., 0XFF,  # why\n  " + "x+" * 40 + "1); z=2\n"
    space.write({"a.py": ugly})
    space.run("--write-baseline", "known.json")
    space.write({"a.py": "import os\n\n\n" + ugly})
    assert (
        space.spawn(
            "format", "--isolated", "--no-cache", "a.py", command=[sys.executable, "-m", "ruff"]
        ).status
        == 0
    )
    assert '"bc"' in space.read("a.py")
    assert (len(space.found()), space.found("--baseline", "known.json")) == (1, [])


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("baseline", ["known.json", "ci/known.json", "../known.json"])
def test_it_survives_another_checkout_path(space, monkeypatch, baseline, marked):
    if not marked:
        shutil.rmtree(".git")
    space.write({"pkg/net.py": BUG})
    space.run("--write-baseline", baseline)
    monkeypatch.chdir(shutil.copytree(space.root, space.root.parent / "other checkout"))
    assert space.found("--baseline", baseline) == []


def test_it_holds_from_a_subfolder_when_configured(space, monkeypatch):
    space.write({"pkg/net.py": BUG, "gpulint.toml": 'baseline = "known.json"\n'})
    assert "there is no baseline known.json" in space.run().err
    space.run("--write-baseline", "known.json")
    monkeypatch.chdir("pkg")
    assert space.found() == []


def test_exactly_the_new_finding_is_reported_even_when_it_reads_like_an_old_one(space):
    old, new = "        y = x + torch.arange(x.shape[0])\n", "        z = x * torch.arange(x.shape[0])\n"
    space.write({"net.py": HEADER + old + "        return y\n"})
    space.run("--write-baseline", "known.json")
    space.write({"net.py": HEADER + new + old + "        return y, z\n", "copy.py": BUG})
    assert space.found("--baseline", "known.json") == ["copy.py:7:20 GPU101", "net.py:7:17 GPU101"]


def test_a_mended_finding_does_not_excuse_the_same_text_in_another_function(space):
    space.write({"net.py": BUG})
    space.run("--write-baseline", "known.json")
    space.write({"net.py": MENDED + BUG.replace("Net", "Other")})
    assert space.found("--baseline", "known.json") == ["net.py:14:20 GPU101"]


def test_writing_for_some_files_keeps_the_entries_of_the_others(space):
    space.write({"a.py": BUG, "b.py": RANDOM_BUG, "gone.py": BUG})
    space.run("--write-baseline", "known.json")
    space.write({"a.py": MENDED})
    (space.root / "gone.py").unlink()
    space.run("--write-baseline", "known.json", "a.py")
    assert [entry["file"] for entry in json.loads(space.read("known.json"))["findings"]] == ["b.py"]


def test_a_file_that_is_no_baseline_is_never_overwritten(space):
    space.write({"net.py": BUG, "notes": "mine"})
    status, _, err = space.run("--write-baseline", "notes")
    assert (status, space.read("notes")) == (2, "mine")
    assert "notes is not a gpulint baseline" in err


STATE = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.order = torch.arange(3)

    def forward(self, x):
        return x[self.order]
"""
SHUFFLE = (
    HEADER + "        if x.dim() == 5:\n            return x[torch.randperm(x.shape[0])]\n        return x\n"
)
PYTHON_2 = 'import torch\nprint "x"\n'
WORSE = {
    "a warning becomes an error": ("a.py", STATE, STATE.replace("order]", "order] + self.order")),
    "a copy joins a finding": ("a.py", SHUFFLE, SHUFFLE[:-1] + "[torch.randperm(x.shape[0])] * 2\n"),
    "a launch joins a finding": ("a.cu", KERNEL, KERNEL.replace("  C10", "  twice<<<2, 2>>>(0, 0);\n  C10")),
    "another syntax error": ("a.py", PYTHON_2, "import torch\nx = = 1\n"),
    "another cause": ("a.py", PYTHON_2, BUG.encode("utf-16")),
}


@pytest.mark.parametrize(("name", "old", "new"), WORSE.values(), ids=list(WORSE))
def test_it_hides_only_what_it_recorded(space, name, old, new):
    space.write({name: old})
    *_, recorded = space.json()
    space.run("--write-baseline", "known.json")
    space.write({name: "\n" + old})
    assert space.found("--baseline", "known.json") == []
    space.write({name: new})
    for _ in "fresh", "cached":
        assert [finding["code"] for finding in space.json("--baseline", "known.json")] == [recorded["code"]]


@pytest.mark.parametrize(("name", "new", "old"), list(WORSE.values())[:3], ids=list(WORSE)[:3])
def test_a_finding_that_is_partly_mended_stays_hidden(space, name, old, new):
    space.write({name: old})
    space.run("--write-baseline", "known.json")
    space.write({name: new})
    assert space.found()
    assert space.found("--baseline", "known.json") == []


# `released_baseline.json` is what release 3546de9 wrote for these files. Never write it again.
RELEASED = {
    "pkg/net.py": BUG,
    "pkg/état.py": STATE,
    "pkg/shuffle.py": WORSE["a copy joins a finding"][2],
    "csrc/twice.cu": WORSE["a launch joins a finding"][2],
    "old.py": PYTHON_2,
    "legacy.py": b"x = '\xe9'\n",
    "demo.ipynb": notebook(("markdown", "# Demo"), RANDOM_BUG),
}


def test_a_baseline_of_the_released_build_opens_whole_and_survives_a_partial_rewrite(space):
    written = Path(__file__).with_name("released_baseline.json").read_text()
    space.write({**RELEASED, "known.json": written})
    expected = (0, "", "Checked 7 files: no findings (8 in the baseline).\n")
    assert space.run("--baseline", "known.json") == expected
    space.run("--write-baseline", "known.json", "pkg/net.py")
    assert len(set(written.splitlines()) - set(space.read("known.json").splitlines())) == 1
    assert space.run("--baseline", "known.json") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "it has no `gpulint-baseline` key"),
        ('{"gpulint-baseline": 2}', "version 2; this gpulint reads version 1"),
        ('{"gpulint-baseline": 1, "findings": [{"file": "a.py"}]}', "finding 1 has no text under `scope`"),
        (VERSION_1.replace('fdb"', 'fdb", "severity": "bad"'), "finding 1 has an unknown `severity`"),
        (VERSION_1.replace('fdb"', 'fdb", "occurrences": "2"'), "has no number under `occurrences`"),
        ("{\n<<<<<<< HEAD\n", "merge conflict markers"),
    ],
)
def test_a_bad_baseline_exits_2(space, text, message):
    space.write({"net.py": MENDED, "known.json": text})
    status, _, err = space.run("--baseline", "known.json")
    assert status == 2
    assert message in err


def test_writing_again_keeps_what_a_test_run_observed_and_never_doubles_it(space):
    space.write({"net.py": BUG})
    space.run("--write-baseline", "known.json")
    static = space.read("known.json")
    observed = static.replace('"error"', '"error", "observed": true')
    for source, expected in (MENDED, observed), (BUG, static):
        space.write({"net.py": source, "known.json": observed})
        space.run("--write-baseline", "known.json")
        assert space.read("known.json") == expected
    assert observed != static
