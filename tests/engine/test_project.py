"""The query layer: what it records, what it forgets, and its text search."""

import random
import re

import libcst
import pytest

from gpulint.source.project import Project
from gpulint.source.python.modules import lowered
from gpulint.source.search import matches
from gpulint.source.words import WordSearch


def length(project, path):
    return len(project.text(path).text)


def statements(project, path):
    return project.derived(lowered, path).body


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.py").write_text("x = 1\n")
    return tmp_path / "a.py"


def test_a_memoised_result_still_records_its_queries(file):
    project = Project(str(file.parent))
    project.derived(statements, str(file))
    with project.recording() as reads:
        project.derived(statements, str(file))
    assert reads.queries() == {("text", str(file))}


def test_release_drops_lowered_code_and_keeps_small_results(file):
    project = Project(str(file.parent))
    body, _ = project.derived(statements, str(file)), project.derived(length, str(file))
    project.release([], keep_characters=0)
    file.write_text("x = 1000\n")
    assert project.derived(length, str(file)) == 6
    assert project.derived(statements, str(file)) is not body


@pytest.mark.parametrize("final", ["x = 1\n", "x = 2\n"])
def test_evidence_from_a_file_that_changed_between_reads_never_holds(file, final):
    project = Project(str(file.parent))
    project.text(str(file))
    project.release([], keep_characters=0)
    file.write_text("x = 2\n")
    project.text(str(file))
    evidence = project.evidence([("text", str(file))])
    file.write_text(final)
    assert not Project(str(file.parent)).confirms(evidence)


def test_parsing_leaves_libcst_as_other_plugins_expect_it(file):
    Project(str(file.parent)).derived(lowered, str(file))
    with pytest.raises(libcst.CSTValidationError):
        libcst.Name("not a name")


@pytest.mark.parametrize("pattern", ["ab|cd", r"a(?:b|c)d|x\|y", "[|(]z|q", r"\(|[\]|]b", "(?i)AB|CD"])
@pytest.mark.parametrize("text", ["", "ab", "cd", "acd", "x|y", "x", "|z", "z", "(", "]b", "b"])
def test_the_search_agrees_with_re(pattern, text):
    assert matches(pattern, text) == bool(re.search(pattern, text))


def test_the_copy_that_setuptools_builds_is_not_part_of_the_project(tmp_path):
    for name in "build/lib/a.py", "build/lib.linux-x86_64/a.py", "build/tool.py", "lib/a.py":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert Project(str(tmp_path)).files(".py") == (
        str(tmp_path / "build/tool.py"),
        str(tmp_path / "lib/a.py"),
    )


def test_a_word_search_answers_as_a_plain_scan_does_however_often_it_is_asked():
    draw = random.Random(0)
    words = ["load", "loader", "unload", "forward", "step", "stepper", "naïve", "x"]
    contents = {
        f"{number:02}.py": "".join(draw.choice(words) + draw.choice(" ._(\n") for _ in range(6)).encode()
        for number in range(40)
    }
    search = WordSearch(dict(contents))
    needles = [
        before + word + after for word in words[:6] for before in ("", ".", " ", "_") for after in " ._(\n"
    ]
    for edit in range(3):
        for needle in (*needles, "oade", "tep", "absent"):
            assert search.files_with(needle) == tuple(
                one for one in contents if needle.encode() in contents[one]
            )
        contents[f"0{edit}.py"] = b"absent.stepper(loader)"
        search.replace(f"0{edit}.py", contents[f"0{edit}.py"])


def test_a_name_is_found_as_a_whole_word_and_where_it_is_defined():
    contents = {"a": b"load(x)", "b": b"x.load", "c": b"unload.loader", "d": b"def\tload(): class \\\n Net"}
    search = WordSearch(contents)
    assert search.files_naming("load") == ("a", "b", "d")
    assert search.files_naming("load", as_attribute=True) == ("b",)
    assert search.files_defining("load") == search.files_defining("Net") == ("d",)
    search.replace("a", b"async def load(x): pass")
    assert search.files_defining("load") == ("a", "d")


def test_a_project_that_outgrows_memory_does_not_parse_a_file_over_and_over(file, monkeypatch):
    parsed, parse = [], libcst.parse_module
    monkeypatch.setattr(libcst, "parse_module", lambda text: parsed.append(text) or parse(text))
    project = Project(str(file.parent))
    for _ in range(5):
        (assignment,) = project.derived(statements, str(file))
        project.release([], keep_characters=0)
    assert (assignment.value.value, len(parsed)) == (1, 2)
