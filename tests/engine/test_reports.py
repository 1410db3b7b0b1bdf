"""The output formats, read back by other people's readers."""

import json
import os
import pty
import re
import subprocess
from urllib.parse import unquote

import pytest
from engine_support import BUG, GPULINT, RANDOM_BUG, pattern_rule
from junitparser import JUnitXml
from sarif_pydantic import Sarif

from gpulint.cli import terminal
from gpulint.findings import Finding, Place, Position, Severity, Verification
from gpulint.report import FORMATS, render
from gpulint.report.context import Context
from gpulint.source.text import SourceText

HOSTILE = "\x1b[31m\x07\x9b\u202e<b>&amp;]]>%0A::error::[x](y){0}"


def place(name, row, start, end, label=""):
    return Place(name, Position(row, start), Position(row, end), label)


def rendered(output_format, finding, **texts):
    context = Context(lambda name: SourceText(name, texts[name]), lambda finding: finding.fails(strict=False))
    return render(output_format, [finding], context)


def test_the_full_format_shows_cause_and_remedy():
    related = (
        place("a", 3, 8, 20, "used here"),
        place("b", 1, 1, 5, "called here"),
        place("a", 1, 1, 6, "named"),
    )
    finding = Finding(
        "GPU102", Severity.WARNING, "is copied", place("a", 1, 9, 17, "made"), related, "pass a device"
    )
    assert rendered("full", finding, a="order = randperm(n)\n\nreturn mixed[order]\n", b="step()") == (
        "a:1:9: GPU102 is copied\n"
        "    1 | order = randperm(n)\n"
        "      |         ^^^^^^^^ made\n"
        "      | ----- named\n"
        "    3 | return mixed[order]\n"
        "      |        ------------ used here\n"
        "   --> b:1:1\n"
        "    1 | step()\n"
        "      | ---- called here\n"
        "  help: pass a device\n"
    )


def test_marks_line_up_after_tabs_and_wide_characters():
    finding = Finding("GPU101", Severity.ERROR, "m", place("a", 1, 8, 11))
    assert rendered("full", finding, a="\t'日本', bad").splitlines()[1:] == [
        "    1 |     '日本', bad",
        "      |             ^^^",
    ]


def test_a_very_long_line_is_cut_around_the_finding():
    finding = Finding("GPU101", Severity.ERROR, "m", place("a", 1, 5001, 5004))
    _, line, marks = rendered("full", finding, a="x" * 5000 + "bad" + "y" * 5000).splitlines()
    assert len(line) < 200
    assert line.index("bad") == marks.index("^^^")


@pytest.mark.parametrize("output_format", FORMATS)
def test_every_format_shows_the_verification(output_format):
    seen = Verification("confirmed", "emulated", "it raised")
    text = rendered(
        output_format, Finding("GPU101", Severity.ERROR, "m", place("a", 1, 1, 2), verification=seen), a="x"
    )
    assert all(word in text for word in ("confirmed", "emulated", "it raised"))


def test_json_keeps_the_contract(space):
    space.write({"net.py": RANDOM_BUG})
    [finding] = space.json()
    assert (finding["code"], finding["severity"], finding["filename"]) == ("GPU102", "warning", "net.py")
    assert (finding["location"], finding["end_location"]) == (
        {"row": 7, "column": 18},
        {"row": 7, "column": 44},
    )
    assert finding["related"][0].keys() >= {"filename", "location", "message"}
    assert (finding["fix"]["applicability"], finding["verification"]) == ("unsafe", None)


def test_a_sarif_reader_finds_rules_places_and_steady_fingerprints(space):
    def read():
        return Sarif.model_validate_json(space.run("--output-format", "sarif").out).runs[0]

    space.write({"my nets/é.py": BUG, "other.py": BUG})
    run = read()
    result, twin = run.results
    where = result.locations[0].physical_location
    assert (result.rule_id, result.level, where.artifact_location.uri) == (
        "GPU101",
        "error",
        "my%20nets/%C3%A9.py",
    )
    assert (where.region.start_line, where.region.start_column) == (7, 20)
    assert result.related_locations
    assert run.tool.driver.rules[result.rule_index].help.markdown.startswith("# GPU101 mixed-devices")
    assert result.partial_fingerprints != twin.partial_fingerprints
    space.write({"my nets/é.py": "\n\n" + BUG})
    assert read().results[0].partial_fingerprints == result.partial_fingerprints


def test_a_junit_reader_counts_failures_and_notes(space, use_rules):
    use_rules(pattern_rule("GPU101", "bad"), pattern_rule("GPU305", "conv", severity=Severity.NOTE))
    space.write({"a.py": "bad, bad, conv\n", "clean.py": ""})
    report = JUnitXml.fromstring(space.run("--output-format", "junit").out.encode())
    assert (report.tests, report.failures, report.skipped) == (3, 2, 1)
    report = JUnitXml.fromstring(space.run("--output-format", "junit", "clean.py").out.encode())
    assert (report.tests, report.failures) == (1, 0)


def test_gitlab_fingerprints_differ_for_findings_that_read_alike(space, use_rules):
    use_rules(pattern_rule("GPU101", "bad"))
    space.write({"a.py": "bad\nbad\n"})
    first, second = json.loads(space.run("--output-format", "gitlab").out)
    assert (second["check_name"], second["severity"]) == ("GPU101", "major")
    assert second["location"] == {"path": "a.py", "lines": {"begin": 2, "end": 2}}
    assert first["fingerprint"] != second["fingerprint"]


def paths_in(space, output_format, *arguments):
    out = space.run("--output-format", output_format, *arguments).out
    return set(re.findall(r'(?:"uri": "|"path": "|file="?)([^",]+)', out))


@pytest.mark.parametrize("output_format", ["sarif", "gitlab", "github", "junit"])
def test_services_get_paths_from_the_checkout_wherever_the_command_ran(space, monkeypatch, output_format):
    space.write({"src/lib/net.py": BUG, "src/pyproject.toml": "", "docs/index.md": ""})
    space.write({"src/lib/.git": "gitdir: ../../.git/modules/lib\n"})
    for folder in ".", "src", "src/lib", "docs", "..":
        monkeypatch.chdir(space.root / folder)
        assert paths_in(space, output_format, os.path.relpath(space.root / "src")) == {"src/lib/net.py"}


def test_a_checkout_without_git_is_the_one_that_the_service_names(space, monkeypatch):
    os.rmdir(".git")
    space.write({"src/net.py": BUG})
    monkeypatch.chdir("src")
    assert paths_in(space, "sarif") == {"net.py"}
    monkeypatch.setenv("GITHUB_WORKSPACE", str(space.root))
    assert paths_in(space, "sarif") == {"src/net.py"}


def test_fingerprints_do_not_depend_on_the_working_directory(space, monkeypatch):
    space.write({"src/net.py": BUG})
    from_the_top = space.run("--output-format", "gitlab").out
    monkeypatch.chdir("src")
    assert space.run("--output-format", "gitlab").out == from_the_top


def test_github_annotations_count_from_the_workspace(space, use_rules, monkeypatch):
    use_rules(pattern_rule("GPU101", "1 % 2"))
    monkeypatch.setenv("GITHUB_WORKSPACE", str(space.root.parent))
    space.write({"a,b:c.py": "x = 1 % 2\n"})
    assert space.run("--output-format", "github").out == (
        "::error title=gpulint (GPU101),file=project/a%2Cb%3Ac.py,line=1,endLine=1,col=5,endColumn=10"
        "::a,b:c.py:1:5: GPU101 found 1 %25 2\n"
    )


@pytest.mark.parametrize("output_format", FORMATS)
def test_control_characters_and_markup_stay_text(space, use_rules, output_format):
    use_rules(pattern_rule("GPU101", "'.*'"))
    name = f"a\n{HOSTILE}\udcff.py"
    space.write({name: f"x = '{HOSTILE}'\n"})
    text = space.run("--output-format", output_format).out
    assert text.replace("\n", "").isprintable()
    if output_format in ("concise", "github"):
        assert text.count("\n") == 1
    if output_format == "github":
        assert "%0A" not in text
    if output_format == "junit":
        [[case]] = JUnitXml.fromstring(text.encode())
        assert "<b>&amp;]]>" in case.result[0].message
    if output_format == "sarif":
        [result] = json.loads(text)["runs"][0]["results"]
        uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        assert unquote(uri, errors="surrogateescape") == name
        assert r"\[x\](y){{0}}" in result["message"]["text"]


def on_a_terminal(*arguments, **environment):
    controller, device = pty.openpty()
    subprocess.run(
        [*GPULINT, *arguments], stdout=device, env={**os.environ, "TERM": "xterm", **environment}, timeout=60
    )
    text = os.read(controller, 65536).decode()
    os.close(device)
    os.close(controller)
    return text


def test_colour_comes_only_on_a_terminal_and_honours_no_color(space):
    space.write({"net.py": BUG})
    assert "\x1b" not in space.run().out
    assert "\x1b[1;31mGPU101" in on_a_terminal()
    assert "\x1b" not in on_a_terminal(NO_COLOR="1")


def test_the_progress_bar_appears_once_a_run_is_long(monkeypatch):
    shown, now = [], [0.0]
    monkeypatch.setattr(terminal, "status", shown.append)
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now[0])
    bar = terminal.ProgressBar()
    for done, now[0] in (1, 0.5), (2, 1.5), (4, 2.0):
        bar(done, 4)
    assert shown == ["[" + "#" * 15 + " " * 15 + "] 2/4 files", ""]


def test_a_terminal_that_cannot_show_a_name_gets_it_escaped(space):
    space.write({"日本.py": BUG})
    done = space.spawn("--output-format", "concise", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert done.out.startswith(r"\u65e5\u672c.py:7:20: GPU101")
