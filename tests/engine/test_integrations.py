"""The real flake8, the real pre-commit, the GitHub Action, the wheel and the index of rules."""

import os
import re
import runpy
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from engine_support import (
    BUG,
    KERNEL,
    MENDED,
    RANDOM_BUG,
    SAFELY_FIXABLE,
    SAFELY_FIXED,
    notebook,
    pattern_rule,
)
from flake8.main.application import Application

from gpulint.engine.config_keys import KEYS
from gpulint.engine.discovery import SUFFIXES
from gpulint.engine.pages import all_pages
from gpulint.engine.registry import all_rules
from gpulint.findings import Severity

ROOT = Path(__file__).parents[2]
FLAKE8 = [sys.executable, "-m", "flake8", "--select", "GPU"]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_flake8_reports_what_the_command_does(space, jobs):
    space.write(
        {
            "pyproject.toml": '[tool.gpulint]\nexclude = ["vendor"]\n'
            'per-file-ignores = { "old.py" = ["GPU101"] }\n',
            "pkg/a.py": ("# café\n" + BUG).replace("\n", "\r\n").encode("utf-8-sig"),
            "pkg/b.py": RANDOM_BUG,
            "pkg/quiet.py": BUG.rstrip() + "  # gpulint: ignore[GPU101]\n",
            "pkg/deep.py": "import torch\ny = " + " and ".join(["x"] * 5000) + "\n",
            "vendor/a.py": BUG,
            "old.py": BUG,
        }
    )
    done = space.spawn("--jobs", jobs, "pkg", "vendor", "old.py", command=FLAKE8)
    assert done == (1, space.run("--no-cache", "--output-format", "concise").out, "")
    assert re.findall(r"GPU\d+", done.out) == ["GPU101", "GPU102", "GPU002"]


def test_flake8_checks_standard_input_and_not_the_file_on_disk(space):
    space.write({"net.py": MENDED})
    assert space.spawn("-", stdin=BUG.encode(), command=FLAKE8).out.startswith("stdin:7:20: GPU101 ")
    declared = f"# coding: latin-1\n{BUG}# café\n".encode("latin-1")
    assert space.spawn("-", stdin=declared, command=FLAKE8).out.startswith("stdin:8:20: GPU101 ")
    named = space.spawn("--stdin-display-name", "net.py", "-", stdin=BUG.encode(), command=FLAKE8)
    assert named.out.startswith("net.py:7:20: GPU101 ")


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_flake8_survives_an_import_of_a_file_that_would_kill_the_parser(space, jobs):
    user = BUG + "from deep import y\ndef start(): y()\n"
    space.write({"deep.py": "y = " + "+".join(["x"] * 20_000), "a.py": user, "b.py": user})
    status, out, err = space.spawn("--jobs", jobs, "a.py", "b.py", command=FLAKE8)
    assert (status, re.findall(r"GPU\d+", out), err) == (1, ["GPU101", "GPU101"], "")


def test_a_bad_configuration_does_not_end_flake8(space):
    space.write({"gpulint.toml": "selct = []", "a.py": "import os\n"})
    status, out, err = space.spawn("--select", "GPU,F", command=FLAKE8)
    assert (status, err) == (1, "")
    assert "GPU002 gpulint is misconfigured: gpulint.toml: `selct`" in out
    assert "F401" in out


@pytest.mark.parametrize(
    ("flags", "codes"),
    [
        ([], ["GPU101"]),
        (["--select", "GPU"], ["GPU101"]),
        (["--extend-select", "GPU107,GPU108"], ["GPU101", "GPU107", "GPU108"]),
        (["--select", "GPU", "--disable-noqa"], ["GPU101", "GPU101"]),
    ],
)
def test_flake8_shows_notes_and_strict_rules_only_when_named(space, use_rules, flags, codes):
    use_rules(
        pattern_rule("GPU101", "bad"),
        pattern_rule("GPU108", "plain", strict_only=True),
        pattern_rule("GPU107", "conv", severity=Severity.NOTE),
    )
    space.write({"a.py": "bad\nconv\nplain\nbad  # noqa: GPU101\n"})
    Application().run(["--jobs", "1", "--output-file", "report.txt", *flags, "a.py"])
    assert re.findall(r"GPU\d+", space.read("report.txt")) == codes


def test_the_pre_commit_hooks(space, tmp_path):
    """They run the installed gpulint here: the only change to the manifest, and it spares a download."""

    def commit(folder):
        for step in ["init", "-q"], ["add", "."], ["commit", "-qm", "start"]:
            assert space.spawn(*step, command=GIT, cwd=folder).status == 0

    def pre_commit(*arguments):
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        environment = {**os.environ, "PATH": path, "PRE_COMMIT_HOME": str(tmp_path / "home")}
        return space.spawn(*arguments, command=[sys.executable, "-m", "pre_commit"], env=environment)

    manifest = ROOT / ".pre-commit-hooks.yaml"
    assert pre_commit("validate-manifest", str(manifest)).status == 0
    for hook in yaml.safe_load(manifest.read_text()):
        assert all(re.search(hook["files"], f"a{suffix}") for suffix in SUFFIXES)
    space.write(
        {f"../hooks/{manifest.name}": manifest.read_text().replace("language: python", "language: system")}
    )
    commit(tmp_path / "hooks")
    files = {
        "a.py": SAFELY_FIXABLE,
        "b.ipynb": notebook(RANDOM_BUG),
        "c.cu": KERNEL,
        "vendor/a.py": SAFELY_FIXABLE,
        "notes.md": "words here",
    }
    space.write({**files, "gpulint.toml": 'exclude = ["vendor"]\n'})
    commit(space.root)
    done = pre_commit("try-repo", "../hooks", "gpulint", "--all-files")
    assert done.status == 1
    assert set(re.findall(r"^([\w./]+):.*: GPU", done.out, re.MULTILINE)) == {"a.py", "b.ipynb", "c.cu"}
    assert (
        "files were modified by this hook"
        in pre_commit("try-repo", "../hooks", "gpulint-fix", "--all-files").out
    )
    assert [space.read(name) for name in ("a.py", "b.ipynb", "vendor/a.py")] == [
        SAFELY_FIXED,
        files["b.ipynb"],
        SAFELY_FIXABLE,
    ]


def test_the_action_annotates_writes_sarif_and_keeps_its_inputs_as_text(space, tmp_path):
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    assert not any("${{" in step.get("run", "") for step in steps)
    space.write({"my src/a.py": BUG, "$(touch x);.py": RANDOM_BUG, "other.py": BUG})
    inputs = {
        "GPULINT_PATHS": "'my src'\n'$(touch x);.py'",
        "GPULINT_ARGS": "--select GPU1",
        "GPULINT_SINCE": "",
        "GPULINT_SARIF": "out.sarif",
    }
    assert steps[-1]["env"].keys() == {"PYTHON", *inputs}
    environment = {**os.environ, **inputs, "PYTHON": sys.executable, "RUNNER_TEMP": str(tmp_path)}
    done = space.spawn("-ec", steps[-1]["run"], command=["bash"], env=environment)
    assert done.status == 1
    assert re.findall(r"^::(\w+) .*?file=([^,]+)", done.out, re.MULTILINE) == [
        ("warning", "$(touch x);.py"),
        ("error", "my src/a.py"),
    ]
    assert '"ruleId": "GPU101"' in space.read("out.sarif")
    assert not os.path.exists("x")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_action_passes_actionlint(space):
    """actionlint reads only an action's interface, so its steps are also given to it as a workflow."""
    text = (ROOT / "action.yml").read_text()
    action = yaml.safe_load(text)
    steps = [*action["runs"]["steps"], {"uses": "./", "with": dict.fromkeys(action["inputs"], "x")}]
    workflow = {
        "on": {"workflow_call": {"inputs": {name: {"type": "string"} for name in action["inputs"]}}},
        "jobs": {"lint": {"runs-on": "ubuntu-latest", "steps": steps}},
    }
    space.write({"action.yml": text, ".github/workflows/lint.yml": yaml.safe_dump(workflow)})
    assert space.spawn(command=["actionlint"]) == (0, "", "")


def test_the_wheel_holds_every_module_page_and_table_and_nothing_outside_gpulint(space):
    for folder in "gpulint", "rules":
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, name)
    files = {
        str(path) for folder in ("gpulint", "rules") for path in Path(folder).rglob("*") if path.is_file()
    }
    done = space.spawn("--wheel", "--no-isolation", command=[sys.executable, "-m", "build"])
    assert done.status == 0, done.err
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == {re.sub("^rules/", "gpulint/rules/", name) for name in files}


def test_every_rule_has_its_page():
    pages = {code: page.name for code, page in all_pages().items() if code >= "GPU1"}
    assert pages == {code: rule.name for code, rule in all_rules().items()}


def test_the_index_of_rules_is_current():
    written = (ROOT / "docs/rules.md").read_text(encoding="utf-8")
    assert written == runpy.run_path(str(ROOT / "docs/write_rules_index.py"))["index"](), "run `make docs`"


def test_every_configuration_key_and_flag_is_documented(space):
    manual = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    flags = set(re.findall(r"(?<![\w-])--[\w-]+", space.spawn("--help").out)) - {"--help"}
    assert [key for key in KEYS if f"`{key}`" not in manual] == []
    assert [flag for flag in flags if flag not in manual] == []
