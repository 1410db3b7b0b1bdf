"""Configuration files, exclusion and discovery."""

import pytest
from engine_support import BUG, RANDOM_BUG

from gpulint.engine.config import Configurations
from gpulint.engine.settings import Options
from gpulint.target import Target


def test_the_nearest_configuration_holds_for_each_file(space):
    space.write(
        {
            "pyproject.toml": '[tool.gpulint]\nignore = ["GPU101"]\n',
            "a.py": BUG,
            "own/gpulint.toml": 'ignore = ["implicit-transfer"]\n',
            "own/a.py": BUG,
            "own/b.py": RANDOM_BUG,
            "silent/pyproject.toml": '[project]\nname = "silent"\n',
            "silent/a.py": BUG,
            "template/pyproject.toml": "{% if not toml %}",
            "template/a.py": BUG,
        }
    )
    assert space.flagged() == space.flagged("own", "silent/a.py") == ["own/a.py"]
    assert len(space.flagged("--isolated")) == 5


def test_gpulint_toml_wins_over_pyproject_and_may_keep_the_header(space):
    space.write(
        {
            "pyproject.toml": '[tool.gpulint]\nignore = ["GPU102"]\n',
            "gpulint.toml": '[tool.gpulint]\nignore = ["GPU101"]\n',
            "a.py": BUG,
            "b.py": RANDOM_BUG,
        }
    )
    assert space.flagged() == ["b.py"]


def test_flags_override_the_configuration(space):
    space.write(
        {
            "gpulint.toml": 'ignore = ["GPU101"]\n',
            "ci.toml": 'select = ["GPU101"]\n',
            "a.py": BUG,
            "b.py": RANDOM_BUG,
        }
    )
    assert space.flagged("--select", "GPU1") == space.flagged("--extend-select", "GPU101") == ["a.py", "b.py"]
    assert space.flagged("--ignore", "GPU102") == []
    assert (
        space.flagged("--config", "ci.toml") == space.flagged("--config", 'select = ["GPU101"]') == ["a.py"]
    )


def test_every_setting_of_the_analysis_reaches_the_target(space):
    space.write(
        {
            "lib/__init__.py": "",
            "gpulint.toml": """
torch-version = "2.4.1+cu121"
platform = "rocm"
source-roots = ["lib"]
host-only-modules = ["app.data"]
sync-helpers = ["app.wait"]
current-stream-ops = ["ops.a"]
default-stream-ops = ["ops.b"]
own-stream-ops = ["ops.c"]
""",
        }
    )
    assert Configurations(Options()).settings(str(space.root / "a.py")).target == Target(
        (2, 4, 1),
        "rocm",
        (str(space.root / "lib"),),
        ("app.data",),
        ("app.wait",),
        ("ops.a",),
        ("ops.b",),
        ("ops.c",),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('selct = ["GPU1"]', "`selct` is an unknown key. Did you mean `select`?"),
        ("lint = {}", "`lint` is an unknown key. The nearest valid one is `baseline`."),
        ("per_file_ignores = {}", "`per_file_ignores` is an unknown key. Did you mean `per-file-ignores`?"),
        ('select = "GPU1"', "`select`: expected a list such as"),
        ('ignore = ["GPU1O1"]', "`ignore`: unknown rule `GPU1O1`. Did you mean `GPU1"),
        ('strict = "yes"', "`strict`: expected true or false, not 'yes'"),
        ("torch-version = 2.10", '`torch-version`: expected a string such as "2.4"'),
        ('platform = "rcom"', "`platform`: `rcom` is not `cuda` or `rocm`. Did you mean `rocm`?"),
        ('source-roots = ["nowhere"]', "`source-roots`: there is no folder"),
        ('sync-helpers = ["a/b.py"]', "`sync-helpers`: `a/b.py` is not a dotted name"),
        ('per-file-ignores = { "a.py" = "GPU101" }', "`per-file-ignores`: expected a list"),
        ('exclude = ["[z-a]"]', "`exclude`: a pattern is not valid"),
        ("select = [", "is not valid TOML"),
    ],
)
def test_a_bad_configuration_exits_2_naming_the_file_and_key(space, text, message):
    space.write({"sub/pyproject.toml": f"[tool.gpulint]\n{text}\n", "sub/a.py": BUG})
    status, out, err = space.run()
    assert (status, out) == (2, "")
    assert err.startswith("gpulint: sub/pyproject.toml")
    assert message in err


def test_a_configuration_saved_on_windows(space):
    text = '[tool.gpulint]\r\n\texclude = ["café"]'
    space.write({"pyproject.toml": text.encode("utf-8-sig"), "café/a.py": BUG, "b.py": BUG})
    assert space.flagged() == ["b.py"]
    space.write({"pyproject.toml": text.encode("utf-16")})
    assert space.run() == (2, "", "gpulint: pyproject.toml is not valid TOML: it must be saved as UTF-8.\n")


@pytest.mark.parametrize(
    "pattern", ["vendor", "vendor/", "./src/vendor", "src/vendor/*", "**/vendor/**", "{root}/src/vendor"]
)
def test_exclude_holds_however_the_file_is_reached(space, monkeypatch, pattern):
    config = f'exclude = ["{pattern.format(root=space.root)}"]\n'
    space.write({"gpulint.toml": config, "src/vendor/deep/a.py": BUG, "src/vendored.py": BUG})
    assert space.flagged() == space.flagged("src/vendor/deep/a.py", "src/vendored.py") == ["src/vendored.py"]
    assert "Skipped src/vendor/deep/a.py: it is excluded." in space.run("src/vendor/deep/a.py").err
    assert space.flagged("--no-force-exclude", "src/vendor/deep/a.py") == ["src/vendor/deep/a.py"]
    monkeypatch.chdir("src/vendor")
    assert space.flagged() == []


def test_the_configuration_of_an_excluded_folder_is_never_read(space):
    space.write(
        {"gpulint.toml": 'exclude = ["vendor"]\n', "vendor/gpulint.toml": "nonsense = 1", "vendor/a.py": BUG}
    )
    assert space.flagged() == space.flagged("vendor/a.py") == []


def test_the_exclude_flag_replaces_and_extend_exclude_adds(space):
    space.write({"gpulint.toml": 'exclude = ["a.py"]\n', "a.py": BUG, "b.py": BUG, "c.py": BUG})
    assert space.flagged("--exclude", "b.py") == ["a.py", "c.py"]
    assert space.flagged("--extend-exclude", "b.py") == ["c.py"]


@pytest.mark.parametrize("pattern", ["vendor", "../src/vendor", "{root}/src/vendor"])
def test_the_exclude_flag_holds_outside_the_working_directory(space, monkeypatch, pattern):
    space.write({"src/vendor/a.py": BUG, "src/a.py": BUG, "elsewhere/notes.txt": ""})
    monkeypatch.chdir("elsewhere")
    assert space.flagged("../src", "--exclude", pattern.format(root=space.root)) == [
        str(space.root / "src/a.py")
    ]


def test_per_file_ignores(space):
    config = '[per-file-ignores]\n"tests/*" = ["GPU101"]\n"!src/**" = ["implicit-transfer"]\n'
    space.write(
        {
            "gpulint.toml": config,
            "tests/unit/a.py": BUG,
            "src/a.py": BUG,
            "src/b.py": RANDOM_BUG,
            "b.py": RANDOM_BUG,
        }
    )
    assert space.flagged() == ["src/a.py", "src/b.py"]


def test_what_git_ignores_and_environments_are_left_out_unless_named(space):
    left_out = ["build/a.py", "pkg/gen_a.py", "env/lib/a.py", "conda/lib/a.py", ".tox/a.py", "mine.py"]
    space.write(
        {
            **dict.fromkeys([*left_out, "pkg/gen_kept.py", "pkg/a.py"], BUG),
            ".gitignore": "\ufeffbuild/\r\ngen_*.py\r\n!\r\n[z-a]\r\n",
            ".git/info/exclude": "/mine.py\n",
            "pkg/.gitignore": "!gen_kept.py\n",
            "env/pyvenv.cfg": "",
            "conda/conda-meta/history": "",
        }
    )
    assert space.flagged() == space.flagged("pkg") == ["pkg/a.py", "pkg/gen_kept.py"]
    assert space.flagged("build", "env/lib", "pkg/gen_a.py") == ["build/a.py", "env/lib/a.py", "pkg/gen_a.py"]
    assert "build/a.py" in space.flagged("--no-respect-gitignore")


def test_a_named_file_of_another_kind_is_skipped_with_a_word(space):
    space.write({"README.md": "# Title\n\nSome words.\n", "train": "#!/usr/bin/env python3\n" + BUG})
    assert space.found("README.md", "train") == ["train:8:20 GPU101"]
    assert "Skipped README.md: it is not Python" in space.run("README.md").err
