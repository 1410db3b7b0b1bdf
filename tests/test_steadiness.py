"""Harmless edits change no finding."""

import ast
import random
from collections import Counter
from pathlib import Path

import pytest
from markdown_programs import programs_in

from gpulint.engine.checker import check_file
from gpulint.engine.registry import all_rules
from gpulint.source.project import Project
from gpulint.target import Target

ROOT = Path(__file__).parent.parent
PROGRAMS = [
    program
    for document in sorted([*ROOT.glob("rules/*/*.md"), *ROOT.glob("tests/behaviour/**/*.md")])
    for program in programs_in(document)
    if all(name.endswith(".py") for name in program.files)
    and not program.options
    and "engine" not in document.parts[-2:]
]
PROSE = "Once had torch.set_default_device('cuda'), x.cpu().numpy(), stream.synchronize(), allow_tf32."
SCRIPT = 'import torch\nif __name__ == "__main__":\n    torch.set_default_device("cuda")\n'
SCOPES = (
    ast.FunctionDef,
    ast.ClassDef,
    ast.Lambda,
    ast.Global,
    ast.Nonlocal,
    ast.Import,
    ast.ImportFrom,
    ast.Match,
)


def add_docstrings(tree, rng):
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef):
            node.body.insert(0, ast.Expr(ast.Constant(PROSE)))


def rename_locals(tree, rng):
    """To names that would mislead, if names were evidence."""
    for function in [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]:
        inside = [node for statement in function.body for node in ast.walk(statement)]
        if any(isinstance(node, (*SCOPES, ast.ExceptHandler)) for node in inside):
            continue
        names = [node for node in inside if isinstance(node, ast.Name)]
        parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        assigned = sorted({name.id for name in names if isinstance(name.ctx, ast.Store)} - parameters)
        words = ["cuda", "cpu", "sync", "stream", "event", "rank", "tf32", "plain"]
        renamed = {old: f"{rng.choice(words)}_{number}" for number, old in enumerate(assigned)}
        for name in names:
            name.id = renamed.get(name.id, name.id)


def reorder_definitions(tree, rng):
    """Neighbouring functions and methods that nothing needs while they are defined."""
    for scope in [tree, *(node for node in tree.body if isinstance(node, ast.ClassDef))]:
        for at, (one, other) in enumerate(zip(scope.body, scope.body[1:], strict=False)):
            pair = scope.body[at : at + 2]
            are_free = all(
                isinstance(node, ast.FunctionDef) and not node.decorator_list and not node.args.defaults
                for node in pair
            )
            if are_free and one.name != other.name and rng.random() < 0.7:
                scope.body[at : at + 2] = pair[::-1]


def add_main_guard(tree, rng):
    tree.body += ast.parse(
        "import logging\nlogging.debug('loaded')\nif __name__ == '__main__':\n    print(__doc__)"
    ).body


TREE_EDITS = [add_docstrings, rename_locals, reorder_definitions, add_main_guard]


def findings_of(files, root, folder=""):
    for name, text in files.items():
        (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
        (root / folder / name).write_text(text)
    project, rules = Project(str(root)), [rule for rule in all_rules().values() if not rule.strict_only]
    return Counter(
        (name, finding.code, finding.evidence)
        for name in files.keys() - {"unrelated.py"}
        for finding in check_file(str(root / folder / name), project, Target(), rules)
    )


@pytest.mark.parametrize("seed", range(SEEDS := 8))
def test_harmless_edits_change_no_finding(seed, tmp_path):
    rng, changed, seen = random.Random(seed), {}, 0
    for number, program in enumerate(PROGRAMS[seed::SEEDS]):
        edited = {"unrelated.py": SCRIPT}
        for name, text in program.files.items():
            tree = ast.parse(text)
            for edit in rng.sample(TREE_EDITS, rng.randint(2, len(TREE_EDITS))):
                edit(tree, rng)
            edited[name] = f"# {PROSE}\n{ast.unparse(tree)}\n"
        folder = rng.choice(["data", "examples", "tests", "transforms", "tools/scripts"])
        before = findings_of(program.files, tmp_path / f"before{number}")
        after = findings_of(edited, tmp_path / f"after{number}", folder)
        seen += before.total()
        if before != after:
            changed[f"{program.document.stem}: {program.heading}"] = before - after, after - before
    assert seen > 20
    assert changed == {}
