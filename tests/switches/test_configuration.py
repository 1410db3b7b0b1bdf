"""Reading configuration files, and what findings and the cache make of them."""

import json
import subprocess

import pytest
from engine_support import GPULINT

from gpulint.analysis.facts import Unfollowed
from gpulint.analysis.run import analyse
from gpulint.findings import Obstacle
from gpulint.source.configuration import hydra, python_files, yaml_files
from gpulint.source.configuration.tree import ConfigurationError
from gpulint.source.project import Project
from gpulint.source.text import Span
from gpulint.target import Target

PROGRAM = """\
import hydra
import torch


@hydra.main(config_path="conf", config_name="run")
def main(config):
    torch.backends.cudnn.benchmark = config.speed.tune
    net = hydra.utils.instantiate(config.net).cuda()
    for side in range(32, 96):
        net(torch.ones(1, 3, side, side, device="cuda"))


main()
"""
RUN = "defaults:\n  - speed: fast\nnet:\n  _target_: torch.nn.Conv2d\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


def project_of(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Project(str(folder))


def plain(entry):
    if isinstance(entry.content, dict):
        return {key: plain(one) for key, one in entry.content.items()}
    return [*map(plain, entry.content)] if isinstance(entry.content, list) else entry.content


def read(folder, text):
    return plain(yaml_files.read(project_of(folder, {"a.yaml": text}), str(folder / "a.yaml")))


def composed(folder, files):
    return plain(hydra.compose(project_of(folder, files), str(folder), "run", Span("", 0, 0)))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a: &a {b: 1, c: on}\nd: {<<: *a, b: x}", {"a": {"b": 1, "c": True}, "d": {"b": "x", "c": True}}),
        (b"\xef\xbb\xbfa: 1\r\nb: ~\r\n", {"a": 1, "b": None}),
        ("a: !!int word\nb: !include other.yaml\nc: 2", {"a": ..., "b": ..., "c": 2}),
        ("", {}),
    ],
)
def test_plain_values_are_read(tmp_path, text, values):
    assert read(tmp_path, text) == values


def test_a_tag_runs_nothing(tmp_path):
    assert read(tmp_path, f"a: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']") == {"a": ...}
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOMB, "too many values"),
        ("a: &a [*a]", "too many values"),
        ("[" * 200 + "]" * 200, "nested too deeply"),
        ("[" * 5000, "nest"),
        ("a: [1\nb: 2", "not valid YAML"),
        ("a: 1".encode("utf-16"), "UTF-16"),
        ("a: 1\n" * 50_000, "longer than"),
    ],
    ids=["bomb", "cycle", "deep", "deeper", "broken", "utf-16", "long"],
)
def test_a_file_that_cannot_be_read_is_listed_with_the_cause(tmp_path, text, cause):
    project = project_of(tmp_path, {"train.py": PROGRAM, "conf/run.yaml": text})
    facts = analyse(str(tmp_path / "train.py"), project, Target())
    (event,) = (one for one in facts.of(Unfollowed) if one.obstacle is Obstacle.CONFIGURATION)
    assert event.span.path.endswith("run.yaml")
    assert cause in event.subject


def test_hydra_follows_defaults_packages_overrides_and_references(tmp_path):
    files = {
        "run.yaml": "defaults: [_self_, net: small, net@teacher: small, log: null, trial: big]\nseed: 1\n",
        "net/small.yaml": "defaults: [base]\nwidth: 8\n",
        "net/wide.yaml": "defaults: [base]\nwidth: 64\nsame: ${.width}\n",
        "net/base.yaml": "width: 1\nseed: ${seed}\nhome: ${oc.env:HOME}\n",
        "trial/big.yaml": "# @package _global_\ndefaults: [override /net: wide]\nseed: 2\nloop: ${loop}\n",
    }
    assert composed(tmp_path, files) == {
        "seed": 2,
        "loop": ...,
        "net": {"width": 64, "same": 64, "seed": 2, "home": ...},
        "teacher": {"width": 8, "seed": 2, "home": ...},
    }


def test_defaults_and_bases_that_lead_back_end(tmp_path):
    with pytest.raises(ConfigurationError, match="no end"):
        composed(tmp_path, {"run.yaml": "defaults: [run]"})
    with pytest.raises(ConfigurationError, match="no end"):
        python_files.read(project_of(tmp_path, {"a.py": "_base_ = 'a.py'"}), str(tmp_path / "a.py"))


def test_python_files_inherit_and_are_not_run(tmp_path):
    files = {
        "base.py": "a = dict(x=1, y=2)\nb = dict(x=1)\nc = dict(x=1)\n",
        "top.py": "_base_ = 'base.py'\nn = 3\na = dict(y=n)\n"
        "b = dict(_delete_=True, z=exit())\nc.update(x=2)\n",
    }
    entry = python_files.read(project_of(tmp_path, files), str(tmp_path / "top.py"))
    assert plain(entry) == {"n": 3, "a": {"x": 1, "y": 3}, "b": {"z": ...}, "c": ...}


def test_a_finding_names_its_entry_and_the_cache_sees_it_change(tmp_path):
    def findings():
        done = subprocess.run(
            [*GPULINT, "--output-format", "json", "train.py"], cwd=tmp_path, capture_output=True
        )
        return [one for one in json.loads(done.stdout) if one["code"] == "GPU401"]

    project_of(tmp_path, {"train.py": PROGRAM, "conf/run.yaml": RUN, "conf/speed/fast.yaml": "\ntune: true"})
    (finding,) = findings()
    places = [(one["filename"], one["location"]["row"]) for one in finding["related"]]
    assert ("conf/speed/fast.yaml", 2) in places
    project_of(tmp_path, {"conf/speed/fast.yaml": "\ntune: off "})
    assert findings() == []


def test_a_class_with_an_unknown_name_is_listed(tmp_path):
    source = "import sys\nimport nets\n\ngetattr(nets, sys.argv[1])().cuda()\nimport torch\ntorch.ones(1)\n"
    project = project_of(tmp_path, {"train.py": source, "nets.py": ""})
    facts = analyse(str(tmp_path / "train.py"), project, Target())
    (event,) = (one for one in facts.of(Unfollowed) if one.obstacle is Obstacle.CLASS_NAME)
    assert facts.text(event.span) == "getattr(nets, sys.argv[1])"
