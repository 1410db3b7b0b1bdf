"""Runs the examples on the rules' pages and in `tests/behaviour`."""

from pathlib import Path

import pytest
from markdown_programs import programs_in

from gpulint.analysis.run import NATIVE_SUFFIXES
from gpulint.engine.checker import check_file
from gpulint.engine.registry import all_rules
from gpulint.findings import Severity
from gpulint.source.project import Project
from gpulint.target import Target

ROOT = Path(__file__).parent.parent
DOCUMENTS = sorted([*ROOT.glob("rules/*/*.md"), *ROOT.glob("tests/behaviour/**/*.md")])
PROGRAMS = [program for document in DOCUMENTS for program in programs_in(document)]


def rules_for(document):
    """The default rules; notes and strict rules run only in documents that expect them somewhere."""
    expected = {
        code for program in PROGRAMS if program.document == document for *_, code in program.expected(True)
    }
    return [
        rule
        for rule in all_rules().values()
        if rule.code in expected or not (rule.strict_only or rule.severity is Severity.NOTE)
    ]


def target_for(program):
    version = program.options.get("torch-version")
    return Target(
        torch_version=tuple(map(int, version.split("."))) if version else None,
        platform=program.options.get("platform", "cuda"),
    )


@pytest.mark.parametrize(
    "program", PROGRAMS, ids=lambda program: f"{program.document.stem}: {program.heading}"
)
def test_program_gets_exactly_the_expected_findings(program, tmp_path):
    program.write(tmp_path)
    project, rules = Project(str(tmp_path)), rules_for(program.document)
    for minor in (False, True):
        findings = [
            (name, finding)
            for name in program.files
            if name.endswith((".py", *NATIVE_SUFFIXES))
            for finding in check_file(str(tmp_path / name), project, target_for(program), rules, minor=minor)
        ]
        found = sorted((name, finding.place.start.row, finding.code) for name, finding in findings)
        assert found == program.expected(minor), [finding.message for _, finding in findings]
