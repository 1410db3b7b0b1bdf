"""`pytest --gpulint` on the small projects in suites/. Each is run once, since importing torch is slow."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import tomli
from engine_support import GPULINT

pytest.importorskip("torch")

ROOT = Path(__file__).parent.parent.parent
PLUGIN = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]["gpulint"]
FLAGS = {
    "lifted": ["--gpulint-lift", "--gpulint-json=out/found.json", "--gpulint-sarif=found.sarif"],
    "gpu": ["--gpulint", "--gpulint-gpus=2"],
}
SUITES = {
    name: dict(
        re.findall(
            r"^## (\S+)\n.*?^```\w+\n(.*?)^```",
            (Path(__file__).parent / "suites" / f"{name}.md").read_text(),
            re.S | re.M,
        )
    )
    for name in FLAGS
}
TESTS = [
    pytest.param(suite, *found, id=f"{suite}-{found[0]}")
    for suite, files in SUITES.items()
    for source in files.values()
    for found in re.findall(r"def (test_\w+)\(.*\):(?:  # (fails|skips) ?(.*))?", source)
]


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)
    return folder


def run(folder, *flags, **variables):
    words = [sys.executable, "-m", "pytest", "-p", PLUGIN, "--junit-xml=junit.xml", "--tb=short", *flags]
    # With the GPUs hidden, as CI for the CPU often has them.
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(words, cwd=folder, env=environment | variables, capture_output=True, text=True)
    tests = {}
    if (folder / "junit.xml").exists():
        for case in ElementTree.parse(folder / "junit.xml").iter("testcase"):
            ends = [(end.tag, f"{end.get('message')}\n{end.text}") for end in case] or [("passed", "")]
            tests.setdefault(case.get("name").partition("[")[0], []).extend(ends)
    summary = "".join(re.findall(r"^=+ gpulint =+\n(.*?)^=", done.stdout, re.S | re.M))
    output = done.stdout + done.stderr
    return SimpleNamespace(folder=folder, status=done.returncode, output=output, tests=tests, summary=summary)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    runs = {}

    def once(suite):
        if suite not in runs:
            runs[suite] = run(write(tmp_path_factory.mktemp(suite), SUITES[suite]), *FLAGS[suite])
        return runs[suite]

    return once


def cause(suite, test):
    (place,) = (
        f"{name}:{row}:"
        for name, source in SUITES[suite].items()
        for row, line in enumerate(source.splitlines(), 1)
        if test in line.partition("#")[2].split()
    )
    return place


@pytest.mark.parametrize(("suite", "test", "verdict", "detail"), TESTS)
def test_verdict(ran, suite, test, verdict, detail):
    assert test in ran(suite).tests, ran(suite).output
    for end, text in ran(suite).tests[test]:
        assert end == {"": "passed", "fails": "failure", "skips": "skipped"}[verdict], text
        if verdict == "fails" and detail:
            assert re.search(rf"{re.escape(cause(suite, test))}\d+: {detail} .*help: ", text, re.S), text
        else:
            assert detail in text and not re.search(r"GPU\d", text), text


def test_the_summary_groups_by_cause(ran):
    summary = ran("lifted").summary
    assert summary.startswith("7 faults on an emulated GPU.\n\n" + cause("lifted", "test_a_missing_device"))
    assert "in 3 tests: tests/test_shapes.py::Case::test_a_unittest_case, " in summary
    assert "gpulint skipped 1 test:\n  1: it assumes the CPU" in summary
    confirmed = summary.partition("The run confirmed")[2]
    assert cause("lifted", "test_an_unregistered_tensor") in confirmed


def test_coverage_lists_the_functions_that_saw_no_gpu(ran):
    coverage = ran("lifted").summary.partition("GPU coverage: ")[2]
    assert coverage.startswith("7 of 11 tensor-making functions (63%) ran with GPU inputs.")
    assert re.search(r"shapes/__init__.py:\d+: grid ran only on the CPU\n", coverage)
    assert re.search(r"shapes/__init__.py:\d+: never_called did not run\n", coverage)


def test_the_reports_carry_the_findings(ran):
    folder = ran("lifted").folder
    found = json.loads((folder / "out/found.json").read_text())
    places = {f"{each['filename']}:{each['location']['row']}:": each for each in found}
    constant = places[cause("lifted", "test_a_constant")]
    assert (constant["code"], constant["verification"]["verdict"]) == ("GPU101", "confirmed")
    results = json.loads((folder / "found.sarif").read_text())["runs"][0]["results"]
    assert [each["ruleId"] for each in results] == [each["code"] for each in found]


def test_a_file_that_needs_the_driver_is_skipped(ran):
    ((end, text),) = ran("gpu").tests["test_extension"]
    assert end == "skipped" and "compiled CUDA extension (it needs libcudart.so" in text


def test_xdist_gives_the_same_summary(ran, tmp_path):
    pytest.importorskip("xdist")
    spread = run(write(tmp_path, SUITES["lifted"]), "-p", "xdist.plugin", "-n", "2", "--gpulint-lift")
    assert (spread.status, spread.summary) == (1, ran("lifted").summary), spread.output


def test_a_baseline_lets_known_faults_pass(tmp_path):
    write(tmp_path, {name: SUITES["gpu"][name] for name in ("kernels.py", "test_kernels.py")})
    written = run(tmp_path, "-k", "test_unwritten", "--gpulint-write-baseline=known.json")
    assert written.status == 0 and "Findings added to known.json: 1." in written.summary, written.output
    write(tmp_path, {"pyproject.toml": '[tool.gpulint]\nbaseline = "known.json"\n'})
    # Writing the static findings keeps what only a run can see.
    (seen,) = json.loads((tmp_path / "known.json").read_text())["findings"]
    rewrite = [*GPULINT, "--no-cache", "--select=GPU1", "--write-baseline=known.json"]
    subprocess.run(rewrite, cwd=tmp_path, check=True)
    assert seen in json.loads((tmp_path / "known.json").read_text())["findings"]
    tests = run(tmp_path, "-k", "test_unwritten or test_a_race", "--gpulint").tests
    assert (tests["test_unwritten_memory"][0][0], tests["test_a_race"][0][0]) == ("passed", "failure")


def test_an_installed_copy_of_the_project_is_its_own_code(tmp_path):
    library = SUITES["lifted"]["shapes/__init__.py"]
    test = "import shapes, torch\ndef test_it():\n    shapes.shifted(torch.ones(3))\n"
    installed = write(tmp_path / "env/site-packages", {"shapes/__init__.py": library})
    project = write(tmp_path / "project", {"src/shapes/__init__.py": library, "tests/test_it.py": test})
    summary = run(project, "--gpulint-lift", PYTHONPATH=str(installed)).summary
    assert f"site-packages/{cause('lifted', 'test_a_missing_device')}" in summary.splitlines()[2]


def test_the_readmes_example(tmp_path):
    section = (ROOT / "README.md").read_text().partition("## A GPU for every test run")[2]
    write(tmp_path, dict(re.findall(r"^# (\w+\.py)\n(.*?)(?=^# |^```)", section, re.S | re.M)))
    assert run(tmp_path).tests == {"test_positions": [("passed", "")]}
    lifted = run(tmp_path, "--gpulint-lift")
    place, excerpt = re.search(r"```text\n(\S+ GPU101) .*?\n(.*?)```", section, re.S).groups()
    assert lifted.status == 1 and place in lifted.summary and excerpt in lifted.summary, lifted.summary


def test_without_its_flags_it_imports_nothing(tmp_path):
    program = """import os, sys
def test_modules():
    loaded = {name for name in sys.modules if name.startswith(("torch", "gpulint", "_gpulint", "libcst"))}
    assert loaded == {"gpulint", "gpulint.pytest_plugin"} and "GPULINT_RUNTIME" not in os.environ
"""
    plain = run(write(tmp_path, {"test_it.py": program}))
    assert (plain.status, plain.summary) == (0, ""), plain.output


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--gpulint-gpus=0", "must be 1 or more"),
        ("--gpulint-source=no_such_package", "no folder, file or top-level package"),
        ("--gpulint-json=test_it.py", "will not write to test_it.py: it is a source file"),
        ("--gpulint-baseline=none.json", "there is no baseline none.json"),
    ],
)
def test_wrong_usage_is_named(tmp_path, flag, message):
    refused = run(write(tmp_path, {"test_it.py": "KEPT = 1\n"}), flag)
    assert refused.status == pytest.ExitCode.USAGE_ERROR and message in refused.output
    assert (tmp_path / "test_it.py").read_text() == "KEPT = 1\n"
