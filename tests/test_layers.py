"""Imports flow one way, and rules only word what the analysis found."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    {"findings", "target", "knowledge"},
    {"source"},
    {"analysis"},
    {"rule"},
    {"rules"},
    {"engine"},
    {"runtime"},
    {"verify"},
    {"report"},
    {"api", "cli", "flake8_plugin", "__init__", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
FILES = sorted([*ROOT.glob("gpulint/**/*.py"), *ROOT.glob("rules/**/*.py")])


def layer_of(path):
    first, second, *_ = path.relative_to(ROOT).parts
    return "rules" if first == "rules" else second.removesuffix(".py")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", sorted(LEVEL))
def test_a_layer_imports_only_from_its_own_level_and_below(layer):
    files = [path for path in FILES if layer_of(path) == layer]
    used = {
        (path.name, name.split(".")[1])
        for path in files
        for name in imports_of(path)
        if name.startswith("gpulint.")
    }
    assert files
    assert {(file, other) for file, other in used if LEVEL.get(other, -1) > LEVEL[layer]} == set()


def test_every_file_belongs_to_a_layer():
    assert set(map(layer_of, FILES)) == set(LEVEL)


def test_only_the_injected_runtime_imports_torch():
    users = {
        path for path in FILES if any(name.split(".")[0] in ("torch", "numpy") for name in imports_of(path))
    }
    assert users
    assert [path for path in users if "runtime" not in path.relative_to(ROOT).parts] == []


def test_no_rule_imports_another_rule_or_the_interpreter():
    rules = {path.stem for path in ROOT.glob("rules/*/*.md")}
    for path in ROOT.glob("rules/*/*.py"):
        for name in imports_of(path):
            parts = set(name.split("."))
            assert "interpreter" not in parts, path
            assert not (name.startswith((".", "gpulint.rules")) and parts & rules), path
