"""The contract: flags, exit status, streams and selection."""

import json
import os

import pytest
from engine_support import BUG, KERNEL, MENDED, RANDOM_BUG, pattern_rule

import gpulint
from gpulint.engine.pages import all_pages
from gpulint.findings import Severity
from gpulint.rule import Rule


def test_a_clean_project_exits_0_with_an_empty_list(space):
    space.write({"net.py": MENDED})
    assert space.run("--output-format", "json") == (0, "[]\n", "Checked 1 file: no findings.\n")


def test_findings_exit_1_and_are_sorted(space):
    space.write({"b.py": BUG, "a/z.py": RANDOM_BUG})
    assert space.found() == ["a/z.py:7:18 GPU102", "b.py:7:20 GPU101"]
    assert space.run().status == 1
    assert space.run("--exit-zero").status == 0
    assert "Checked 2 files: 1 error, 1 warning." in space.run().err
    assert space.run("--quiet").err == ""


def test_a_run_that_does_nothing_says_so(space):
    assert space.run().err.startswith("No files to check: found no Python")
    space.write({"net.py": RANDOM_BUG})
    assert space.run("--fix").err.startswith("Fixed nothing.\n")
    assert space.run("--diff").err.startswith("Would fix nothing.\n")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ([], "`gpulint explain GPU101` shows"),
        (["--write-baseline", "old.json"], "pass `--baseline old.json`"),
    ],
)
def test_the_next_step_is_named_only_on_a_terminal(space, monkeypatch, arguments, hint):
    space.write({"net.py": BUG})
    assert hint not in space.run(*arguments).err
    monkeypatch.setattr("gpulint.cli.terminal.is_terminal", lambda stream: True)
    monkeypatch.setattr("gpulint.cli.terminal.status", lambda message: None)
    assert hint in space.run(*arguments).err


def test_native_files_are_found(space):
    space.write({"csrc/twice.cu": KERNEL})
    assert [finding["location"]["row"] for finding in space.json("--select", "GPU501")] == [7]


def test_a_native_file_is_checked_before_it_is_saved(space):
    done = space.spawn("--select", "GPU501", "--stdin-filename", "new.cu", stdin=KERNEL.encode())
    assert done.out.startswith("new.cu:7:3: GPU501 ")


def test_naming_a_file_twice_reports_it_once(space):
    space.write({"net.py": BUG})
    assert space.found(".", "net.py", "./net.py") == ["net.py:7:20 GPU101"]


def test_paths_may_stand_between_flags_and_after_two_dashes(space):
    space.write({"a.py": BUG, "b.py": BUG, "-c.py": BUG})
    assert space.flagged("a.py", "--isolated", "b.py", "--", "-c.py") == ["-c.py", "a.py", "b.py"]


def test_output_is_the_same_for_any_number_of_jobs(space):
    space.write(
        {f"m{number}.py": "\n" * number + (BUG, RANDOM_BUG, "def (")[number % 3] for number in range(9)}
    )
    outputs = {space.run("--no-cache", "--jobs", jobs).out for jobs in ("1", "2", "20")}
    assert len(outputs) == 1
    assert outputs.pop().count(": GPU") == 9


def test_workers_also_run_where_they_cannot_be_forked(space, monkeypatch):
    monkeypatch.setattr("gpulint.engine.workers._FORKS", False)
    space.write({"a.py": BUG, "b.py": RANDOM_BUG, "c.py": BUG})
    assert space.found("--jobs", "2", "--exclude", "c.py") == ["a.py:7:20 GPU101", "b.py:7:18 GPU102"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "no such file or folder: missing.py"),
        (["--select", "GPU999"], "--select: unknown rule `GPU999`"),
        (["--ignore", "mixed-device"], "Did you mean `mixed-devices`?"),
        (["--jobs", "-1"], "expected a number of processes"),
        (["--torch-version", "two"], "`two` is not a PyTorch version"),
        (["--output-format", "xml"], "invalid choice"),
        (["--colour"], "unrecognized arguments: --colour"),
        (["--statistic"], "--statistic. Did you mean `--statistics`? See"),
        (["--format", "json"], "Did you mean `--output-format`?"),
        (["--explain", "GPU101"], "Did you mean `gpulint explain CODE`?"),
        (["GPU101"], "no such file or folder: GPU101. Did you mean `gpulint explain GPU101`"),
        (["rule"], "Did you mean `gpulint rules`?"),
        (["help"], "Did you mean `gpulint --help`?"),
        (["explain"], "name a rule, as in `gpulint explain GPU101`"),
        (["--config", "select=GPU1"], "Write it as in the file: --config 'select = ["),
        (["--run", "pytest"], "--run needs --verify"),
        (["--verify-timeout", "0"], "--verify-timeout needs --verify"),
        (["--verify", "--fix"], "--verify cannot be used with --fix"),
        (["--statistics", "--output-format", "sarif"], "--statistics cannot be written as sarif"),
        (["--stdin-filename", "a.py", "net.py"], "cannot be checked together with paths"),
        (["--output-file", "net.py"], "will not write to net.py: it is a source file"),
        (["--output-file", "net.py/report"], "cannot write net.py/report"),
        (["explain", "GPU999"], "unknown rule `GPU999`"),
        (["rules", "src"], "write `./rules`"),
    ],
)
def test_wrong_usage_exits_2_and_names_the_cause(space, arguments, message):
    space.write({"net.py": BUG})
    status, out, err = space.run(*arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert space.read("net.py") == BUG


@pytest.mark.parametrize(
    ("arguments", "codes"),
    [
        ([], "001 101 102"),
        (["--select", "GPU102"], "001 102"),
        (["--select", "mixed-devices,gpu102"], "001 101 102"),
        (["--select", "GPU1", "--ignore", "GPU102"], "001 101"),
        (["--ignore", "GPU1", "--extend-select", "GPU102"], "001 102"),
        (["--select", "GPU102", "--ignore", "GPU102"], "001"),
        (["--ignore", "GPU001"], "101 102"),
        (["--select", "GPU1"], "001 101 102"),
        (["--select", "ALL"], "001 101 102"),
        (["--select", "GPU108"], "001 108"),
        (["--strict"], "001 101 102 108"),
        (["--strict", "--ignore", "GPU108"], "001 101 102"),
    ],
)
def test_selection(space, use_rules, arguments, codes):
    use_rules(
        pattern_rule("GPU101", "one"),
        pattern_rule("GPU102", "two"),
        pattern_rule("GPU108", "ten", strict_only=True),
    )
    space.write({"broken.py": "def (", "words.py": "one, two, ten\n"})
    assert " ".join(finding["code"][3:] for finding in space.json(*arguments)) == codes


def test_a_minor_finding_needs_strict_even_when_its_rule_is_selected(space, use_rules):
    use_rules(pattern_rule("GPU103", "pad", is_minor=True))
    space.write({"a.py": "pad\n", "b.py": "pad  # noqa: GPU103\n"})
    assert space.json("--select", "GPU103,GPU003") == []
    assert [finding["filename"] for finding in space.json("--strict")] == ["a.py"]


def test_a_note_is_brief_and_fails_only_under_strict(space, use_rules):
    use_rules(pattern_rule("GPU305", "conv", severity=Severity.NOTE))
    space.write({"a.py": "conv\n"})
    assert space.run()[:2] == (0, "a.py:1:1: GPU305 note: found conv\n")
    assert space.run("--strict").status == 1


def test_a_rule_that_raises_gives_gpu002_and_the_others_still_run(space, use_rules, monkeypatch):
    use_rules(Rule("GPU101", "broken", Severity.ERROR, lambda facts: 1 / 0), pattern_rule("GPU102", "two"))
    monkeypatch.delenv("GPULINT_DEBUG")
    space.write({"a.py": "\ntwo\n"})
    failure, other = space.json()
    assert failure["message"] == "internal failure in rule GPU101: ZeroDivisionError: division by zero"
    assert (failure["code"], other["code"]) == ("GPU002", "GPU102")
    assert space.found("--ignore", "GPU101") == ["a.py:2:1 GPU102"]


def test_a_failure_of_the_analysis_gives_gpu002_and_is_not_cached(space, monkeypatch, capsys):
    space.write({"net.py": BUG})
    with monkeypatch.context() as patch:
        patch.setattr("gpulint.engine.checker.analyse", lambda *arguments: {}["key"])
        [failure] = gpulint.check(".", cache=True)
    assert failure.message == "internal failure in the analysis: KeyError: 'key'"
    assert "Traceback" in capsys.readouterr().err  # the tests set GPULINT_DEBUG
    assert space.found() == ["net.py:7:20 GPU101"]


def test_a_file_that_kills_its_worker_costs_only_its_own_findings(space, use_rules):
    def die(facts):
        return os.kill(os.getpid(), 9) if facts.path.endswith("fatal.py") else ()

    use_rules(Rule("GPU101", "fatal", Severity.ERROR, die), pattern_rule("GPU102", "two"))
    space.write({"a.py": "two\n", "fatal.py": "two, two\n", "z.py": "two\n"})
    for jobs in "1", "2":
        assert space.found("--jobs", jobs, "--no-cache") == [
            "a.py:1:1 GPU102",
            "fatal.py:1:1 GPU002",
            "z.py:1:1 GPU102",
        ]


def test_standard_input_stands_in_for_the_named_file(space):
    space.write({"pkg/net.py": MENDED})
    done = space.spawn(
        "--stdin-filename", "pkg/net.py", "--output-format", "concise", "-", stdin=BUG.encode()
    )
    assert done.status == 1
    assert done.out.startswith("pkg/net.py:7:20: GPU101 ")
    assert space.found() == []


def test_statistics_count_each_rule(space, use_rules):
    use_rules(pattern_rule("GPU101", "one"), pattern_rule("GPU102", "two", "2"))
    space.write({"a.py": "one, two, two\n"})
    assert space.run("--statistics")[:2] == (
        1,
        "2  GPU102  implicit-transfer (2 with a fix)\n1  GPU101  mixed-devices\n",
    )
    assert space.json("--statistics")[1] == {
        "code": "GPU101",
        "name": "mixed-devices",
        "count": 1,
        "fixable": 0,
    }


def test_output_file_takes_the_findings(space):
    space.write({"net.py": BUG})
    assert space.run("--output-format", "json", "-o", "reports/out.json")[:2] == (1, "")
    assert json.loads(space.read("reports/out.json"))[0]["code"] == "GPU101"


def test_explain_takes_a_code_or_a_name(space):
    page = space.run("explain", "GPU001").out
    assert page.startswith("# GPU001 syntax-error\n")
    assert "## Why is this bad" in page
    assert "expect:" not in page
    assert space.run("explain", "syntax-error").out == page


def test_rules_lists_every_rule(space):
    assert [line.split()[0] for line in space.run("rules").out.splitlines()] == list(all_pages())
    listed = {entry["code"]: entry for entry in json.loads(space.run("rules", "--output-format", "json").out)}
    assert [listed[code]["default"] for code in ("GPU003", "GPU101", "GPU108")] == [False, True, False]


def test_switches_is_a_command(space):
    space.write(
        {"train.py": "import torch\n\ntorch.backends.cudnn.benchmark = True\nprint(torch.ones(1).cuda())\n"}
    )
    status, out, _ = space.run("switches")
    assert status == 0
    assert "train.py:3" in out


def test_the_python_api_gives_the_same_findings(space):
    space.write({"a.py": BUG, "b.py": RANDOM_BUG})
    first, second = gpulint.check([space.root])
    assert (first.code, first.severity, first.place.filename) == (
        "GPU101",
        gpulint.Severity.ERROR,
        str(space.root / "a.py"),
    )
    assert gpulint.check(".", ignore=["GPU101"], jobs=2) == gpulint.check("b.py", select="GPU1") == [second]
    assert not (space.root / ".gpulint_cache").exists()
    with pytest.raises(gpulint.UsageError, match="no such file"):
        gpulint.check("missing")
