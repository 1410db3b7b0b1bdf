"""A cached run equals a fresh one, and nothing that befalls the cache costs more than time."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from engine_support import BUG, GPULINT, HEADER, KERNEL, MENDED, notebook
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gpulint
from gpulint.engine import checker, registry
from gpulint.findings import Severity
from gpulint.index import Index
from gpulint.rule import Diagnostic, Label, Rule
from gpulint.source.python import modules
from gpulint.source.text import Span

CALLER = "from helpers import ramp\n" + HEADER + "        return x + ramp(3)\n"
RAMP = "import torch\ndef ramp(n):\n    return torch.arange(n{})\n"
VERSIONS = {
    "net.py": [CALLER, BUG, MENDED, "def ("],
    "helpers.py": [RAMP.format(""), RAMP.format(", device='cuda'"), "from core import ramp\n", "def ("],
    "helpers/__init__.py": [RAMP.format(""), "from core import *\n"],
    "core.py": [RAMP.format(""), RAMP.format(", device='cuda'"), "from helpers import ramp\n"],
    "train.py": [
        "import torch\ntorch.set_default_device('cuda')\nfrom net import Net\nNet()(torch.ones(3))\n",
        "import torch\ntorch.backends.cudnn.benchmark = True\nimport net\n",
    ],
    "play.ipynb": [notebook("import torch, helpers", "torch.ones(3).cuda() + helpers.ramp(3)")],
    "ops.cu": [KERNEL, ""],
    "sub/pyproject.toml": [""],
    "sub/net.py": [CALLER],
    "gpulint.toml": [
        'exclude = ["helpers*"]',
        'host-only-modules = ["net"]',
        'platform = "rocm"',
        "strict = true",
    ],
    ".gitignore": ["train.py"],
}
EDITS = st.sampled_from([(name, text) for name, texts in VERSIONS.items() for text in [*texts, None]])


def ask_everything(facts):
    project = facts.project
    if facts.path.endswith("net.py"):
        answers = (
            facts.index.importers(facts.path),
            facts.index.callers(facts.path, "Net"),
            facts.index.reached(facts.path, "Net.forward"),
            facts.index.effects_in(facts.path),
            facts.index.users_anywhere('"cuda'),
            project.mentioning("strict", ".toml"),
            project.files(".cu"),
            project.texts(".cu"),
        )
        yield Diagnostic(repr(answers), Label(Span(facts.path, 0, 0), ""))


@pytest.fixture
def examined(monkeypatch):
    """The names of the files that were analysed."""
    names, examine = [], checker.examine

    def spy(path, *arguments):
        names.append(os.path.basename(path))
        return examine(path, *arguments)

    monkeypatch.setattr(checker, "examine", spy)
    return names


@pytest.mark.parametrize("inquisitive", [False, True])
@settings(
    max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
@given(edits=st.lists(EDITS, min_size=6, max_size=12))
def test_a_cached_run_equals_a_fresh_one_after_any_edits(
    space, monkeypatch, tmp_path_factory, inquisitive, edits
):
    if inquisitive:
        monkeypatch.setattr(
            registry, "all_rules", lambda: {"GPU107": Rule("GPU107", "", Severity.NOTE, ask_everything)}
        )
    space.root = tmp_path_factory.mktemp("edits")
    space.write({"setup.py": "", "net.py": CALLER, "helpers.py": RAMP.format("")})
    for name, text in edits:
        gpulint.check(space.root, cache=True)
        if text is None:
            (space.root / name).unlink(missing_ok=True)
        else:
            space.write({name: text})
        assert gpulint.check(space.root, cache=True) == gpulint.check(space.root, cache=False)


def test_only_what_an_edit_can_affect_is_examined_again(space, examined):
    space.write({"net.py": CALLER, "helpers.py": RAMP.format(""), "apart.py": BUG})
    first = gpulint.check(".", cache=True)
    examined.clear()
    assert (gpulint.check(".", cache=True), examined) == (first, [])
    space.write({"helpers.py": RAMP.format(", device='cuda'")})
    gpulint.check(".", cache=True)
    assert sorted(examined) == ["helpers.py", "net.py"]


def test_unchanged_imports_are_not_parsed_again(space, monkeypatch):
    space.write({"net.py": CALLER, "helpers.py": RAMP.format("")})
    gpulint.check("net.py", cache=True)
    parsed, lower = [], modules.lower
    monkeypatch.setattr(
        modules, "lower", lambda source, *parts: parsed.append(source.path) or lower(source, *parts)
    )
    space.write({"net.py": "\n" + CALLER})
    assert [finding.place.start.row for finding in gpulint.check("net.py", cache=True)] == [9]
    assert parsed == [str(space.root / "net.py")]


def test_an_edit_that_keeps_size_and_time_is_noticed(space):
    space.write({"net.py": BUG})
    before = os.stat("net.py")
    assert space.flagged() == ["net.py"]
    space.write({"net.py": BUG.replace("x + torch", "1 + torch").replace("return", "assert")})
    os.utime("net.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert space.flagged() == []


def test_another_build_of_gpulint_starts_afresh(space, examined, monkeypatch):
    space.write({"net.py": BUG})
    gpulint.check(".", cache=True)
    monkeypatch.setattr("gpulint.engine.cache.build", lambda: "another")
    gpulint.check(".", cache=True)
    assert examined == ["net.py", "net.py"]


def test_a_cached_run_imports_neither_parser_nor_analysis(space):
    space.write({"net.py": BUG, "ops.cu": KERNEL})
    assert space.spawn().status == 1
    imports = space.spawn(command=[sys.executable, "-X", "importtime", "-m", "gpulint"]).err
    assert "gpulint.engine.cache" in imports
    assert not any(
        f" {name}" in imports for name in ("libcst", "tree_sitter", "gpulint.analysis", "torch", "pickle")
    )


def with_body(body):
    return lambda content: zlib.compress(zlib.decompress(content).partition(b"\n")[0] + b"\n" + body)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-3],
        lambda content: content[:40] + bytes([content[40] ^ 1]) + content[41:],
        lambda content: b"not even zlib",
        with_body(b"[[7], 7]"),
        with_body(b'{"Unknown": [1]}'),
        with_body(b"7"),
    ],
)
def test_damage_costs_only_time(space, damage):
    space.write({"net.py": CALLER, "helpers.py": RAMP.format(""), "apart.py": BUG})
    expected = space.run()
    for entry in Path(".gpulint_cache").glob("[0-9a-f]*"):
        entry.write_bytes(damage(entry.read_bytes()))
    assert space.run() == expected


def test_entries_are_plain_data_that_git_ignores(space):
    space.write({"net.py": BUG})
    space.run()
    entries = list(Path(".gpulint_cache").glob("[0-9a-f]*"))
    assert entries
    assert all(json.loads(zlib.decompress(entry.read_bytes()).partition(b"\n")[2]) for entry in entries)
    assert space.read(".gpulint_cache/.gitignore") == "*\n"


@pytest.mark.parametrize("folder", [".gpulint_cache", "named"])
@pytest.mark.parametrize("exists", [False, True])
def test_the_folder_is_private_to_its_owner(space, folder, exists):
    space.write({"net.py": BUG})
    if exists:
        space.run("--cache-dir", folder)
        os.chmod(folder, 0o755)
    assert space.found("--cache-dir", folder) == ["net.py:7:20 GPU101"]
    assert os.stat(folder).st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("mode", "files"), [(0o755, {"shared/notes.txt": ""}), (0o1777, {})])
def test_a_folder_with_other_uses_keeps_its_mode_and_gets_a_private_one_inside(space, mode, files):
    os.mkdir("shared")
    os.chmod("shared", mode)
    space.write({"net.py": BUG, **files})
    space.run("--cache-dir", "shared")
    assert set(os.listdir("shared")) - {"notes.txt"} == {".gpulint_cache"}
    assert [os.stat(name).st_mode & 0o7777 for name in ("shared", "shared/.gpulint_cache")] == [mode, 0o700]


def test_another_users_cache_is_not_used(space, monkeypatch):
    space.write({"net.py": BUG})
    os.mkdir(".gpulint_cache")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert space.found() == ["net.py:7:20 GPU101"]
    assert os.listdir(".gpulint_cache") == []


def test_a_cache_that_cannot_be_written_costs_only_time(space):
    space.write({"net.py": BUG, ".gpulint_cache": "a file in the way"})
    assert space.found() == space.found("--cache-dir", "/proc/none") == ["net.py:7:20 GPU101"]


def test_the_cache_goes_where_it_is_told_or_nowhere(space, monkeypatch):
    space.write({"net.py": BUG, "env/site-packages/lib/__init__.py": BUG})
    space.run("--no-cache")
    assert space.flagged("env/site-packages/lib") == ["env/site-packages/lib/__init__.py"]
    assert not list(space.root.rglob(".gpulint_cache"))
    monkeypatch.setenv("GPULINT_CACHE_DIR", "elsewhere")
    space.run()
    assert os.path.isdir("elsewhere")
    assert not os.path.exists(".gpulint_cache")


def test_runs_may_share_the_cache_while_it_is_deleted(space):
    space.write({f"m{number}.py": "\n" * number + BUG for number in range(30)})
    expected = space.run("--no-cache").out.encode()
    runs = [subprocess.Popen([*GPULINT, "-q"], stdout=subprocess.PIPE) for _ in range(3)]
    while not os.path.exists(".gpulint_cache") and runs[0].poll() is None:
        os.sched_yield()
    shutil.rmtree(".gpulint_cache", ignore_errors=True)
    assert [run.communicate()[0] for run in runs] == [expected] * 3
    assert space.run().out.encode() == expected


def test_memory_is_released_without_changing_findings(space, monkeypatch):
    space.write({"helpers.py": RAMP.format(""), **{f"net{number}.py": CALLER for number in range(4)}})
    expected = gpulint.check(".")
    parsed, lower = [], modules.lower
    monkeypatch.setattr(
        modules, "lower", lambda source, *parts: parsed.append(source.path) or lower(source, *parts)
    )
    monkeypatch.setattr("gpulint.engine.examiner._HELD_CHARACTERS", 0)
    assert gpulint.check(".") == expected
    assert parsed.count(str(space.root / "helpers.py")) == 2  # released once, and then kept compressed


def test_a_result_rests_on_the_answers_of_the_index_and_not_on_the_files_behind_them(space, examined):
    user = "from helpers import double\n\n\ndef run(x):\n    return double(x)\n"
    space.write({"user.py": user, "helpers.py": "def double(x):\n    return x * 2\n"})
    gpulint.check("user.py", cache=True)
    examined.clear()
    space.write({"helpers.py": "# Twice.\ndef double(x):\n    return x + x\n"})
    assert (gpulint.check("user.py", cache=True), examined) == ([], [])
    space.write({"helpers.py": "import torch\ndef double(x):\n    return x.cuda() + torch.ones(2)\n"})
    gpulint.check("user.py", cache=True)
    assert "user.py" in examined


def test_the_index_is_asked_again_only_when_the_project_has_changed(space, monkeypatch):
    monkeypatch.setattr("gpulint.source.files._SETTLED_NANOSECONDS", -(10**12))
    space.write({"net.py": CALLER, "helpers.py": RAMP.format(""), "other.py": ""})
    first = gpulint.check("net.py", cache=True)
    asked, confirms = [], Index.confirms
    monkeypatch.setattr(Index, "confirms", lambda *given: asked.append(1) or confirms(*given))
    assert (gpulint.check("net.py", cache=True), asked) == (first, [])
    space.write({"other.py": "x = 1"})
    assert gpulint.check("net.py", cache=True) == first
    assert asked
    asked.clear()
    assert (gpulint.check("net.py", cache=True), asked) == (first, [])
