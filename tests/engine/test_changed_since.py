import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from engine_support import BUG, HEADER, KERNEL, MENDED, RANDOM_BUG, notebook

from gpulint.source.project import Project

HELPER = "import torch\n\n\ndef positions(x):\n    return torch.arange(x.shape[0], device=x.device)\n"
BROKEN_HELPER = HELPER.replace(", device=x.device", "")
CALLER = "from pkg.helpers import positions\n" + HEADER + "        return x + positions(x)\n"


def git(*arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


@pytest.fixture
def commit(space):
    git("init", "-b", "main")

    def commit(files):
        space.write(files)
        git("add", "-A")
        git("commit", "--allow-empty", "-m", "a change")

    return commit


def new(space, ref="HEAD", *arguments):
    return space.found("--changed-since", ref, "-j1", *arguments)


def test_a_changed_helper_gives_one_finding_and_nothing_is_written(space, commit):
    commit({"pkg/__init__.py": "", "pkg/helpers.py": HELPER, "a.py": CALLER, "b.py": CALLER, "old.py": BUG})
    git("checkout", "-b", "topic")
    commit({"pkg/helpers.py": BROKEN_HELPER})
    os.utime("a.py", (1, 1))  # `git diff` would now rewrite the index

    def everything():
        return {path: path.read_bytes() for path in space.root.rglob("*") if path.is_file()}

    before = everything()
    done = space.run("--changed-since", "main", "--no-cache", "--output-format", "concise")
    assert (done.status, re.findall(r"^\S+ GPU\d+", done.out, re.M)) == (1, ["pkg/helpers.py:5:12: GPU101"])
    assert done.err.startswith("Checked 5 files: 1 error (1 from before the change).")
    assert everything() == before


def test_a_changed_launch_script_can_bring_a_finding(space, commit):
    program = "import torch\nimport torch.distributed as dist\n\ndist.init_process_group()\n"
    program += "torch.cuda.set_device(dist.get_rank())\n"
    commit({"fit.py": program, "run.sh": "torchrun --nnodes 1 fit.py\n"})
    assert new(space) == []
    space.write({"run.sh": "torchrun --nnodes 2 fit.py\n"})
    assert new(space) == ["fit.py:5:1 GPU601"]


def test_it_compares_with_the_merge_base_and_leaves_the_cache_true(space, commit):
    commit({"a.py": BUG, "b.py": MENDED})
    git("branch", "topic")
    commit({"a.py": MENDED, "b.py": BUG})
    git("checkout", "topic")
    space.write({"b.py": BUG, "staged.py": BUG, "un tracked é.py": BUG})
    git("add", "staged.py")
    expected = [f"{name}.py:7:20 GPU101" for name in ("b", "staged", "un tracked é")]
    assert new(space, "main") == expected
    assert space.found() == ["a.py:7:20 GPU101", *expected]


def test_old_findings_stay_quiet_through_renames_moves_and_reformatting(space, commit):
    cells = "import torch", "torch.ones(3).cuda().numpy()"
    commit(
        {"a.py": BUG, "b.py": RANDOM_BUG, "k.cu": KERNEL, "n.ipynb": notebook(*cells), "bad.py": "def (\n"}
    )
    git("mv", "k.cu", "kernel.cu")
    os.remove("a.py")
    space.write({"sub/moved.py": "\n" + BUG.replace("Net", "Model"), "n.ipynb": notebook("x = 1", *cells)})
    space.write({"b.py": RANDOM_BUG.replace("x[torch", "x[\r\n    torch"), "bad.py": "\ndef (\n"})
    assert len(space.found()) == 6
    assert space.run("--changed-since", "HEAD") == (
        0,
        "",
        "Checked 5 files: no findings (6 from before the change).\n",
    )


def test_of_two_copies_the_added_one_is_reported(space, commit):
    line = "        x = x + torch.arange(x.shape[0])\n"
    commit({"a.py": HEADER + "        x = x.relu()\n        x = x * 2\n" + line, "c.py": BUG})
    space.write({"a.py": HEADER + line + "        x = x.relu()\n        x = x * 2\n" + line, "b.py": BUG})
    assert new(space) == ["a.py:7:17 GPU101", "b.py:7:20 GPU101"]


def test_a_new_call_of_an_old_helper_is_reported_at_the_call(space, commit):
    commit({"pkg/__init__.py": "", "pkg/helpers.py": BROKEN_HELPER})
    space.write({"a.py": CALLER})
    assert new(space) == ["a.py:8:20 GPU101"]


def test_the_base_sees_a_package_that_has_since_been_deleted(space, commit):
    commit({"pkg/__init__.py": "", "pkg/helpers.py": BROKEN_HELPER, "a.py": CALLER})
    git("mv", "pkg", "lib")
    space.write({"a.py": CALLER.replace("pkg", "lib")})
    assert (space.found(), new(space)) == (["a.py:8:20 GPU101"], [])


def test_a_removed_suppression_is_a_change_and_paths_narrow_the_run(space, commit, monkeypatch):
    commit({"sub/a.py": BUG[:-1] + "  # gpulint: ignore\n", "b.py": MENDED})
    space.write({"sub/a.py": BUG, "b.py": BUG})
    monkeypatch.chdir("sub")
    assert new(space) == ["a.py:7:20 GPU101"]


def test_an_overlay_can_take_a_file_away(space):
    space.write({"a.py": "", "b.py": ""})
    root = str(space.root)
    project = Project(root, overlays={f"{root}/a.py": None, f"{root}/new/c.py": b""})
    assert project.files(".py") == (f"{root}/b.py", f"{root}/new/c.py")
    assert project.importable(root) == {"b.py": False, "new": True}
    assert not project.is_file(f"{root}/a.py")


def test_what_cannot_be_compared_is_named(space, commit, tmp_path, monkeypatch):
    def refusal(ref, *arguments):
        done = space.run(f"--changed-since={ref}", *arguments)
        assert done[:2] == (2, "")
        return done.err

    assert "has no commit yet" in refusal("main")
    commit({"a.py": BUG})
    git("branch", "base")
    commit({"b.py": BUG})
    for ref in "nope", "", "--all", "base..main", "^base":
        assert f"git knows no commit `{ref}`." in refusal(ref)
    assert "cannot be used with --fix" in refusal("base", "--fix")
    (tmp_path / "elsewhere.py").write_text(BUG)
    assert "outside the repository" in refusal("base", ".", "../elsewhere.py")
    git("clone", "--depth=1", "--no-single-branch", space.root.as_uri(), "../shallow")
    git("checkout", "--orphan", "apart")
    git("commit", "-m", "no parent")
    assert "no commit in common" in refusal("base")
    monkeypatch.chdir("../shallow")
    assert re.search("shallow clone lacks the merge base.*fetch-depth: 0", refusal("origin/base"))
    shutil.rmtree(".git")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    assert "no git repository holds" in refusal("main")
    monkeypatch.setenv("PATH", "")
    assert "cannot run git" in refusal("main")


def test_the_action_annotates_only_the_change_and_uploads_everything(space, commit, tmp_path):
    script = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())["runs"]["steps"][-1][
        "run"
    ]
    commit({"old.py": BUG})
    space.write({"new.py": RANDOM_BUG})
    inputs = {"GPULINT_PATHS": ".", "GPULINT_ARGS": "", "GPULINT_SINCE": "main", "GPULINT_SARIF": "out.sarif"}
    environment = {**os.environ, **inputs, "PYTHON": sys.executable, "RUNNER_TEMP": str(tmp_path)}
    done = space.spawn("-ec", script, command=["bash"], env=environment)
    assert (done.status, re.findall(r"file=([^,]+)", done.out)) == (1, ["new.py"])
    assert '"old.py"' in space.read("out.sarif")
