import json
import re

from engine_support import BUG, HEADER, MENDED, notebook

from gpulint.engine import checker

HELPER = "import torch\n\n\ndef positions(n):\n    return torch.arange(n)\n"
USER = "from helpers import positions\n" + HEADER + "        return x + positions(3)\n"


def listed(space, *arguments):
    return space.run("--show-unfollowed", "-q", *arguments).err.splitlines()


def test_a_run_that_followed_everything_says_no_more(space):
    space.write({"a.py": "import os, yaml, numpy\n" + MENDED + "print(yaml.safe_load(os.sep))\n"})
    assert space.run("--show-unfollowed") == (0, "", "Checked 1 file: no findings.\n")


def test_the_setting_that_is_named_brings_the_hidden_finding_to_light(space):
    space.write({"app/net.py": USER, "lib/helpers.py": HELPER})
    blind = "Checked 1 file: no findings. Could not follow the code at 1 place; see --show-unfollowed.\n"
    assert space.run("app") == (0, "", blind)
    assert listed(space, "app") == [
        "Not followed: the import of `helpers` is not found",
        "  app/net.py:1:1",
        "  help: add `lib` to `source-roots`, if that is the one meant",
    ]
    space.write({"gpulint.toml": 'source-roots = ["lib"]'})
    assert space.run().err.startswith("Checked 2 files: 1 error.\n")


def test_each_cause_is_listed_with_what_hides_most_first(space):
    chain = "".join(f"def f{n}(x):\n    return f{n + 1}(x)\n" for n in range(12))
    body = "        return f0(x) + kornia.blur(x) + einx.id(x) + einx.id(x)\n"
    imports = "import einx, kornia\nfrom .gone import a\nfrom .broken import b\n"
    space.write({"pkg/__init__.py": "", "pkg/broken.py": "def b(:\n"})
    space.write({"pkg/net.py": imports + HEADER + body + chain + "def f12(x):\n    return torch.ones(3)\n"})
    causes = [line for line in listed(space, "pkg/net.py") if line.startswith("Not followed: ")]
    assert [line.removeprefix("Not followed: ") for line in causes] == [
        "pkg/broken.py cannot be read or parsed",
        "the import of `.gone` is not found",
        "`f11` is called past the limit on the depth of calls",
        "`f12` is called past the limit on the depth of calls",
        "`einx` is given tensors or modules, and is not in the project",
        "`kornia` is given tensors or modules, and is not in the project",
    ]


def test_an_entry_that_runs_out_of_steps_is_named(space):
    fan = "".join(f"def f{n}(x):\n    return {' + '.join([f'f{n + 1}(x)'] * 6)}\n" for n in range(6))
    space.write({"a.py": HEADER + "        return f0(x)\n" + fan + "def f6(x):\n    return torch.ones(3)\n"})
    assert "Not followed: `Net.forward` runs more code than the limit for one entry" in listed(space)


def test_the_list_is_cached_and_does_not_depend_on_the_other_files_named(space, monkeypatch):
    space.write({"app/net.py": USER, "lib/helpers.py": HELPER, "other.py": BUG})
    alone = listed(space, "--no-cache", "app/net.py")
    assert alone and listed(space) == alone
    monkeypatch.delattr(checker, "examine")
    assert listed(space, "app/net.py") == alone


def test_a_module_that_appears_is_noticed_by_the_cache(space):
    space.write({"pkg/__init__.py": "", "pkg/net.py": "from .gone import a\n" + MENDED})
    assert listed(space)
    space.write({"pkg/gone.py": "a = 1\n"})
    assert listed(space) == []


def test_the_list_leaves_a_report_whole_and_names_a_notebooks_cell(space):
    space.write({"a.ipynb": notebook("import torch, timm", "timm.run(torch.ones(3).cuda())")})
    done = space.run("--show-unfollowed", "--output-format", "json")
    assert json.loads(done.out) == []
    assert re.findall(r"a\.ipynb.*", done.err) == ["a.ipynb:cell 2:1:1"]
