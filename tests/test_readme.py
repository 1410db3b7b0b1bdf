"""Runs what the README shows, and follows the manual's links."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from engine_support import GPULINT

import gpulint

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text(encoding="utf-8")


def run(*arguments, folder=ROOT):
    return subprocess.run([*GPULINT, *arguments], cwd=folder, capture_output=True, text=True)


def test_the_demo_prints_the_finding_that_the_readme_shows():
    shown = re.search(r"```text\n(.*?)```", README, re.DOTALL)[1]
    demo = run("--no-cache", "--exit-zero", "examples")
    assert demo.returncode == 0
    assert shown in demo.stdout
    assert {"GPU101", "GPU102", "GPU104", "GPU107", "GPU205", "GPU401"} <= set(
        re.findall(r"GPU\d+", demo.stdout)
    )


def test_each_command_works_in_order_on_a_project(tmp_path):
    shutil.copytree(ROOT / "examples/keyword_spotter/spotter", tmp_path / "src/spotter")
    for step in "init -b main", "add .", "-c user.name=test -c user.email=test@example.com commit -m start":
        subprocess.run(["git", *step.split()], cwd=tmp_path, check=True, capture_output=True)
    commands = [
        shlex.split(line, comments=True)[1:]
        for line in README.splitlines()
        if re.match(r"gpulint .* # ", line)
    ]
    results = [run(*command, folder=tmp_path) for command in commands]
    assert [result.returncode for result in results] == [1, 0, 1, 1, 0, 0, 0, 0, 1], [
        one.stderr for one in results
    ]
    assert "reproduced" in results[-1].stdout


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).strip().lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_every_link_leads_to_a_file_and_heading(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / (name or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def test_every_json_key_and_api_name_is_documented():
    manual = (ROOT / "docs/integrations.md").read_text(encoding="utf-8")
    (finding, *_) = json.loads(run("--no-cache", "--output-format=json", "examples").stdout)
    assert [name for name in (*finding, *gpulint.__all__) if f"`{name}`" not in manual] == []


def test_the_changelog_and_the_examples_name_this_version():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    manual = (ROOT / "docs/integrations.md").read_text(encoding="utf-8")
    named = {re.search(r"^## (\d\S+)", changelog, re.MULTILINE)[1], *re.findall(r"v(\d+\.\d+\.\d+)", manual)}
    assert named == {gpulint.__version__}
