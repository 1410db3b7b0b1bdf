"""What the index answers, with no interpreter involved."""

import os
from textwrap import dedent

import pytest

from gpulint.grades import Rate
from gpulint.index import Role, index_of, records
from gpulint.source.project import Project
from gpulint.source.python.imports import Resolver
from gpulint.target import Target


@pytest.fixture
def indexed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(dedent(text))
        return index_of(Project(str(tmp_path)), Target())

    return write


at = os.path.abspath


@pytest.mark.parametrize(
    ("name", "text", "role"),
    [
        ("a.py", "import torch\nprint(torch.ones(2))", Role.PROGRAM),
        ("a.py", "def main(): ...\nif __name__ == '__main__':\n    main()", Role.PROGRAM),
        ("a.py", "import logging\nlogging.debug('')\nif __name__ == '__main__':\n    print(1)", Role.LIBRARY),
        ("pkg/a.py", "import torch\ntorch.manual_seed(0)", Role.LIBRARY),
        ("tests/helpers.py", "def make(): ...", Role.LIBRARY),
        ("test_a.py", "def test_it(): ...", Role.TEST),
        ("conftest.py", "", Role.TEST),
        ("test.py", "def test(): ...\nif __name__ == '__main__':\n    test()", Role.PROGRAM),
    ],
)
def test_a_role_comes_from_code_and_from_the_names_that_pytest_acts_on(indexed, name, text, role):
    assert indexed({name: text, "pkg/__init__.py": ""}).role(at(name)) is role


def test_callers_are_resolved_through_exports_and_aliases(indexed):
    index = indexed(
        {
            "pkg/__init__.py": "from .core import ramp as slope",
            "pkg/core.py": "def ramp(): ...",
            "a.py": "import pkg\ndef direct():\n    for _ in range(9):\n        pkg.slope()",
            "b.py": "from pkg.core import *\ndef passes(loader):\n    loader(collate_fn=ramp)",
            "c.py": "# ramp()\ndef shadows(ramp):\n    'ramp()'\n    ramp()",
            "d.py": "def ramp(): ...\nramp()",
        }
    )
    found = [
        (one.symbol.name, one.calls, one.in_loop, one.passed_as)
        for one in index.callers(at("pkg/core.py"), "ramp")
    ]
    assert found == [("direct", True, True, ""), ("passes", False, False, "collate_fn")]


def test_effects_spread_to_callers_through_cycles_and_stop_at_a_given_device(indexed):
    index = indexed(
        {
            "core.py": """
                import torch as th
                zeros = th.zeros
                def ping(n): return pong(n)
                def pong(n): return ping(n) or th.cuda.Stream()
                def blank(device=None): return zeros(3, device=device)
            """,
            "a.py": """
                from core import blank, ping
                def streams(): ping(1)
                def placed(x): blank(device=x.device)
                def unplaced(x): blank()
                def prose(): "torch.cuda.Stream()"  # blank()
            """,
        }
    )
    effects = {
        name: {"stream", "host_tensor"} & set(own) for name, own in index.effects_in(at("a.py")).items()
    }
    assert effects == {
        "<module>": set(),
        "streams": {"stream"},
        "placed": set(),
        "unplaced": {"host_tensor"},
        "prose": set(),
    }


def test_reach_and_rate_in_an_application(indexed):
    names = ["augment", "validate", "prepare", "tested", "dead"]
    index = indexed(
        {
            "tools.py": "".join(f"def {name}(): ...\n" for name in names),
            "test_tools.py": "import tools\ndef test_it():\n    tools.tested()",
            "train.py": """
                import tools
                def main(model, loader):
                    for epoch in range(9):
                        for batch in loader:
                            model(tools.augment()).backward()
                        tools.validate()
                if __name__ == "__main__":
                    main(*tools.prepare())
            """,
        }
    )
    rates = [index.reached(at("tools.py"), name).rate for name in names]
    assert rates == [Rate.STEP, Rate.ONCE, Rate.ONCE, Rate.UNREACHED, Rate.UNREACHED]
    assert index.reached(at("tools.py"), "augment").repeated_by.row == 6


def test_a_caller_by_name_alone_is_a_guess_if_another_class_could_be_meant(indexed):
    index = indexed(
        {
            "first.py": "class First:\n    def shared(self): aid()\n    def own(self): ...\ndef aid(): ...",
            "second.py": "class Second:\n    def shared(self): ...\n    def distant(self): ...",
            "net.py": """
                from first import First
                class Net:
                    def forward(self, part):
                        return part.shared(), part.own(), part.distant()
            """,
        }
    )
    places = [("first.py", "aid"), ("first.py", "First.own"), ("second.py", "Second.distant")]
    assert [index.reached(at(file), name).guessed_name for file, name in places] == ["shared", "", "distant"]


def test_a_library_reaches_what_is_public(indexed):
    core = "def offered(): _helper()\ndef _helper(): ...\ndef public(): ...\ndef _dead(): ..."
    index = indexed({"pkg/__init__.py": "from .core import offered", "pkg/core.py": core})
    rates = [
        index.reached(at("pkg/core.py"), name).rate for name in ("offered", "_helper", "public", "_dead")
    ]
    assert rates == [Rate.API, Rate.API, Rate.ONCE, Rate.UNREACHED]


def test_only_nominated_files_are_parsed(indexed, monkeypatch):
    files = {f"other{number}.py": "def unrelated(): ..." for number in range(5)}
    index = indexed(files | {"a.py": "def ramp(): ...", "b.py": "from a import ramp\nramp()"})
    parsed, record_of = [], records.record_of
    monkeypatch.setattr(records, "record_of", lambda text: parsed.append(text) or record_of(text))
    assert len(index.callers(at("a.py"), "ramp")) == 1
    assert len(parsed) == 2


def test_effects_say_whether_they_are_the_files_own_or_far_away(indexed):
    index = indexed(
        {
            "core.py": "import torch\ndef one(): torch.cuda.Stream()\ndef two(): one()\ndef three(): two()",
            "a.py": """
                import core, torch
                def direct(): torch.cuda.Stream()
                def through_own(): direct()
                def near(): core.two()
                def far(): core.three()
            """,
        }
    )
    effects = {
        name: {one for one in each if one.endswith("stream")}
        for name, each in index.effects_in(at("a.py")).items()
    }
    assert effects["direct"] == effects["through_own"] == {"stream", "own:stream"}
    assert (effects["near"], effects["far"]) == ({"stream"}, {"stream", "far:stream"})


def test_a_folder_that_only_shares_a_librarys_name_does_not_hide_the_library(indexed):
    kernel = "import triton.language as tl\ndef rows(): return tl.program_id(0)"
    index = indexed({"ops/triton/rows.py": kernel, "ops/triton/language/notes.py": ""})
    assert "triton_kernel" in index.effects(at("ops/triton/rows.py"), "rows")
    assert index.imported(at("ops/triton/rows.py")) == ()
    assert Resolver(Project(at(".")), at("ops/triton/rows.py")).top_level("triton") is None
