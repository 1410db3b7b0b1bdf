"""Where the families that follow switches start."""

import pytest

from gpulint.analysis import domains
from gpulint.analysis.domains.switches import table
from gpulint.index import index_of
from gpulint.knowledge import torch as knowledge
from gpulint.source.project import Project
from gpulint.target import Target

SPELLINGS = [*table.switches("attribute"), *table.switches("call")]


def effects(tmp_path, source):
    (path := tmp_path / "module.py").write_text("import torch\n" + source)
    return index_of(Project(str(tmp_path)), Target()).effects_in(str(path))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_switch_is_an_effect(tmp_path, spelling):
    statement = f"{spelling}(1)" if spelling in table.switches("call") else f"{spelling} = 1"
    assert "switch" in effects(tmp_path, f"def f():\n    {statement}")["f"]


@pytest.mark.parametrize("name", [*table.libraries("calls")])
def test_every_library_call_that_sets_one_is_an_effect(name):
    words = knowledge.names("effects", "effects", "switch")
    assert name in words or name[name.rfind(".") :] in words


@pytest.mark.parametrize(
    ("role", "source"),
    [
        ("library", "@torch.jit.script\ndef f(x):\n    return x @ x"),
        ("library", "def f(x, y):\n    return torch.allclose(x, y.to(x))"),
        ("library", "def f():\n    return torch.backends.mps.is_available()"),
        ("program", "def f(x):\n    return x @ x\nif __name__ == '__main__':\n    f(torch.eye(2).cuda())"),
    ],
)
def test_plain_tensor_code_starts_none(tmp_path, role, source):
    found = effects(tmp_path, source)
    entry, file = {role, *found["f"]}, {role}.union(*found.values())
    started = {family.package for family in domains.FAMILIES if family.concerns(entry, file)}
    assert started.isdisjoint({"switches", "precision", "shapes"})
