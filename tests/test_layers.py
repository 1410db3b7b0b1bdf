"""Imports flow one way, and rules only word what the analysis found."""

import ast
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# A layer imports only from itself and from earlier rows.
ROWS = [
    "findings grades target knowledge runtime",
    "source",
    "index",
    "analysis.facts analysis.frozen",
    "analysis.model",
    "analysis.torch",
    "analysis.evidence analysis.native",
    "analysis.interpret analysis.domains",
    "analysis",
    "rule",
    "rules",
    "engine",
    "verify",
    "report",
    "gpulint",
]
LEVEL = {name: level for level, row in enumerate(ROWS) for name in row.split()}


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(("gpulint",) * (parts[0] == "rules") + parts).removesuffix(".__init__")


FILES = {
    module_name(path): path for path in sorted([*ROOT.glob("gpulint/**/*.py"), *ROOT.glob("rules/**/*.py")])
}


def layer_of(module):
    """What is in no row is a front: the command, the API or a plugin."""
    parts = module.split(".")[1:]
    return next((name for name in (".".join(parts[:2]), *parts[:1]) if name in LEVEL), "gpulint")


def imports_of(module):
    """Wherever they stand: in functions and under `TYPE_CHECKING` too."""
    package = module.split(".") if FILES[module].name == "__init__.py" else module.split(".")[:-1]
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            origin = ".".join([*base, *filter(None, [node.module])])
            yield from (name if (name := f"{origin}.{one.name}") in FILES else origin for one in node.names)


IMPORTS = {module: set(imports_of(module)) for module in FILES}


@pytest.mark.parametrize("layer", sorted(LEVEL))
def test_a_layer_imports_only_from_itself_and_earlier_rows(layer):
    modules = [module for module in FILES if layer_of(module) == layer]
    used = {(module, name) for module in modules for name in IMPORTS[module] & FILES.keys()}
    foreign = {(module, name) for module, name in used if layer_of(name) != layer and name != "gpulint"}
    assert modules
    assert {pair for pair in foreign if LEVEL[layer_of(pair[1])] >= LEVEL[layer]} == set()


def test_there_is_no_import_circle():
    # The package itself only hands out its version, and the API on demand.
    graph = {module: names & FILES.keys() - {"gpulint"} for module, names in IMPORTS.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)  # a circle raises, and is named


def test_only_the_runtime_imports_torch_and_it_imports_nothing_else():
    outside = {
        module: {name.split(".")[0] for name in names} - {"gpulint"} for module, names in IMPORTS.items()
    }
    runtime = [module for module in FILES if layer_of(module) == "runtime"]
    assert set().union(*map(outside.get, runtime)) - sys.stdlib_module_names == {"torch"}
    assert [
        module for module in FILES if module not in runtime and outside[module] & {"torch", "numpy"}
    ] == []


def test_no_rule_imports_another_rule_or_the_interpreter():
    rules = {module_name(page) for page in ROOT.glob("rules/*/*.md")}
    for module in (module for module in FILES if layer_of(module) == "rules"):
        assert not IMPORTS[module] & rules, module
        assert not any(layer_of(name) == "analysis.interpret" for name in IMPORTS[module]), module


def test_the_analysis_of_python_never_reads_raw_text():
    """Only the index may, to nominate files; and rules, to quote."""
    readers = {"text", "text_or_empty", "texts", "containing", "read_bytes", "read_text", "open"}
    found = {
        (module.removeprefix("gpulint.analysis."), name)
        for module, path in FILES.items()
        if module.startswith("gpulint.analysis.") and layer_of(module) != "analysis.native"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func).rpartition(".")[2]) in readers
    }
    assert found == {("facts", "text"), ("python", "text")}  # for the rules' quotes, and the size limits
