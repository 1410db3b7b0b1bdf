"""--fix, --unsafe-fixes and --diff."""

import os
import subprocess

import pytest
from engine_support import RANDOM_BUG, SAFELY_FIXABLE, SAFELY_FIXED, notebook, pattern_rule

from gpulint.engine import fixer


def test_a_safe_fix_is_applied_and_a_second_run_changes_nothing(space):
    space.write({"net.py": SAFELY_FIXABLE})
    assert "1 can be fixed with --fix." in space.run().err
    assert space.run("--fix") == (0, "", "Fixed 1 finding in 1 file.\nChecked 1 file: no findings.\n")
    assert space.read("net.py") == SAFELY_FIXED
    assert space.run("--fix") == (0, "", "Checked 1 file: no findings.\n")


def test_moving_a_random_draw_needs_unsafe_fixes(space):
    space.write({"net.py": RANDOM_BUG})
    assert (space.run("--fix").status, space.run("--unsafe-fixes").status) == (1, 1)
    assert space.read("net.py") == RANDOM_BUG
    assert space.run("--fix", "--unsafe-fixes").status == 0
    assert "torch.randperm(x.shape[0], device=x.device)" in space.read("net.py")


@pytest.mark.parametrize(
    ("start", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("# coding: cp1252\n", "cp1252")],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_all_but_the_fix_stays_byte_for_byte(space, use_rules, start, encoding, line_end):
    def saved(text):
        return (start + text).replace("\n", line_end).encode(encoding)

    use_rules(pattern_rule("GPU101", "old", r"(new,\n 1)"))
    space.write({"a.py": saved("'é€', old  # kept\n\x0c\nif x:\n\told")})
    os.chmod("a.py", 0o751)
    assert space.run("--fix").status == 0
    assert (space.root / "a.py").read_bytes() == saved("'é€', (new,\n 1)  # kept\n\x0c\nif x:\n\t(new,\n 1)")
    assert os.stat("a.py").st_mode & 0o777 == 0o751


def test_a_native_file_keeps_its_comments_in_a_legacy_encoding(space, use_rules):
    use_rules(pattern_rule("GPU501", "old", "new"))
    space.write({"k.cu": "/* é° */ int old;\n".encode("latin-1")})
    assert space.run("--fix").status == 0
    assert (space.root / "k.cu").read_bytes() == "/* é° */ int new;\n".encode("latin-1")


def test_overlapping_fixes_take_turns(space, use_rules):
    use_rules(pattern_rule("GPU101", r"f\((\w+)\)", r"g(\1)"), pattern_rule("GPU102", "old", "new"))
    space.write({"a.py": "f(old)\n"})
    assert "Fixed 2 findings" in space.run("--fix").err
    assert space.read("a.py") == "g(new)\n"


def test_a_fix_that_breaks_the_syntax_is_left_out(space, use_rules):
    use_rules(pattern_rule("GPU101", "old", "("))
    space.write({"a.py": "old\n"})
    status, out, err = space.run("--fix")
    assert (status, space.read("a.py")) == (1, "old\n")
    assert "Left out fixes in a.py: a fix would have brought a new GPU001" in err
    assert "GPU101" in out


def test_a_fix_that_brings_a_new_finding_is_left_out_and_the_rest_are_applied(space, use_rules):
    use_rules(pattern_rule("GPU101", r"old_(\w+)", r"new_\1"), pattern_rule("GPU106", "new_read"))
    space.write({"a.py": "def f():\n    old_read\ndef g():\n    old_sum\n"})
    assert space.found("--fix") == ["a.py:2:5 GPU101"]
    assert space.read("a.py") == "def f():\n    old_read\ndef g():\n    new_sum\n"


@pytest.mark.parametrize("bad", ["old_read", "broken"])
def test_bad_fixes_hold_back_no_other_in_their_function(space, use_rules, bad):
    use_rules(
        pattern_rule("GPU101", r"old_(\w+)", r"new_\1"),
        pattern_rule("GPU102", "broken", "("),
        pattern_rule("GPU106", "new_read"),
    )
    lines = "def f():\n    {0}_a\n    {1}\n    {0}_b, {0}_c\n    x = {1}\n    {0}_d\n"
    space.write({"a.py": lines.format("old", bad), "b.py": "old_e\n"})
    assert "Fixed 5 findings in 2 files" in space.run("--fix").err
    assert (space.read("a.py"), space.read("b.py")) == (lines.format("new", bad), "new_e\n")


def test_a_fix_that_never_settles_holds_back_no_other_rule(space, use_rules):
    use_rules(pattern_rule("GPU101", r"old\w*", r"\g<0>er"), pattern_rule("GPU102", "bad", "good"))
    space.write({"a.py": "old\nbad\n"})
    space.run("--fix")
    assert space.read("a.py") == "old\ngood\n"


def test_no_fix_deletes_a_comment(space, use_rules):
    use_rules(pattern_rule("GPU101", r"old\([^)]*\)", "new()", safe=False))
    space.write({"a.py": "old(  # why\n)\nold('#')\n"})
    space.run("--fix", "--unsafe-fixes")
    assert space.read("a.py") == "old(  # why\n)\nnew()\n"


def test_fixes_that_never_settle_are_left_out(space, use_rules):
    use_rules(pattern_rule("GPU101", r"old\w*", r"\g<0>er"))
    space.write({"a.py": "old\n"})
    assert "the fixes do not settle" in space.run("--fix").err
    assert space.read("a.py") == "old\n"


def test_silenced_findings_are_not_fixed(space, use_rules):
    use_rules(pattern_rule("GPU101", r"old\d", "new"))
    space.write({"a.py": "old1\n"})
    space.run("--write-baseline", "known.json")
    space.write({"a.py": "old1\nold2  # noqa: GPU101\nold3\n"})
    space.run("--fix", "--baseline", "known.json")
    assert space.read("a.py") == "old1\nold2  # noqa: GPU101\nnew\n"


def test_a_link_stays_a_link(space):
    space.write({"real.py": SAFELY_FIXABLE})
    os.symlink("real.py", "link.py")
    assert space.run("--fix").status == 0
    assert (os.readlink("link.py"), space.read("real.py")) == ("real.py", SAFELY_FIXED)


def test_a_read_only_file_is_reported_and_left(space):
    space.write({"net.py": SAFELY_FIXABLE})
    os.chmod("net.py", 0o444)
    status, out, err = space.run("--fix")
    assert (status, space.read("net.py")) == (1, SAFELY_FIXABLE)
    assert "Did not fix net.py: the file is read-only" in err
    assert "GPU106" in out


def test_an_edit_made_during_the_run_is_not_lost(space, monkeypatch):
    def plan_then_edit(*arguments, plan=fixer.plan_fixes, **options):
        planned = plan(*arguments, **options)
        space.write({"net.py": SAFELY_FIXABLE + "# new work\n"})
        return planned

    monkeypatch.setattr(fixer, "plan_fixes", plan_then_edit)
    space.write({"net.py": SAFELY_FIXABLE})
    assert "changed while it was being checked" in space.run("--fix").err
    assert space.read("net.py") == SAFELY_FIXABLE + "# new work\n"


def test_an_interrupt_while_writing_leaves_the_file_whole_and_nothing_beside_it(space, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    space.write({"pkg/net.py": SAFELY_FIXABLE})
    assert space.run("--fix").status == 130
    assert (os.listdir("pkg"), space.read("pkg/net.py")) == (["net.py"], SAFELY_FIXABLE)


@pytest.mark.parametrize("name", ["net.py", "my nét.py", 'q"\t.py'])
def test_diff_prints_a_patch_that_git_applies(space, name):
    before, after = (text.replace("\n", "\r\n").rstrip() for text in (SAFELY_FIXABLE, SAFELY_FIXED))
    space.write({name: before})
    status, patch, _ = space.spawn("--diff")
    assert (status, space.read(name)) == (1, before)
    subprocess.run(["git", "apply", "-"], input=patch.encode(), check=True, capture_output=True)
    assert space.read(name) == after
    assert space.run("--diff")[:2] == (0, "")


def test_fixing_standard_input_prints_the_source(space):
    space.write({"net.py": "untouched = 1\n"})
    assert space.spawn("--fix", "--stdin-filename", "net.py", stdin=SAFELY_FIXABLE.encode())[:2] == (
        0,
        SAFELY_FIXED,
    )
    assert space.read("net.py") == "untouched = 1\n"


@pytest.mark.parametrize("indent", [1, 4, None])
@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_notebook_changes_only_in_the_fixed_line(space, indent, start, line_end):
    def saved(code):
        return start + notebook(
            ("markdown", "# Größe"), "%pip install é", code + "# ü", indent=indent
        ).replace("\n", line_end)

    space.write({"a.ipynb": saved(SAFELY_FIXABLE)})
    assert space.run("--fix").status == 0
    assert space.read("a.ipynb") == saved(SAFELY_FIXED)
