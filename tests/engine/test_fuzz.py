"""Generated input for all that gpulint parses itself, and generated programs for the analysis.

Seeded and quick. `GPULINT_FUZZ=5000` runs that many fresh examples of each instead.
"""

import ast
import json
import os
from contextlib import suppress

import pytest
from engine_support import BUG, KERNEL, notebook
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gpulint
from gpulint.engine.baseline import Baseline
from gpulint.engine.config_keys import KEYS, checked_table
from gpulint.engine.edits import edited
from gpulint.engine.identity import identify
from gpulint.engine.suppressions import Suppressions
from gpulint.findings import Edit, Finding, Position, Severity
from gpulint.index.nomination import imported_words
from gpulint.source.files import decode
from gpulint.source.text import SourceError, SourceText

LONG_RUN = int(os.environ.get("GPULINT_FUZZ", "0"))
fuzz = settings(
    max_examples=LONG_RUN or 100,
    derandomize=not LONG_RUN,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def texts_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=30).map("".join)


PUNCTUATION = (
    "\n",
    "\n",
    " ",
    "\t",
    "\\",
    '"',
    "'",
    '"""',
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ";",
    ",",
    ":",
    "x",
    "é",
)
COMMENTED = texts_of(
    *PUNCTUATION,
    "# noqa", ": GPU101", "# gpulint: ignore", "// gpulint: ignore", "-file", "[GPU102]", "#", "/*", "*/",
    'R"(', "def f", "1e9",
)  # fmt: skip
CELL = texts_of(*PUNCTUATION, "%", "%%", "%time ", "!", "?", " = ", "pip ", "#", "\r", "\r\n", "\u2028")
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(0, 2)
    | st.sampled_from(["code", "", "GPU1", "\0", "!", "[", "~x", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["cells", "cell_type", "source", "metadata", "findings", "file", "!"]), inner
        )
    ),
    max_leaves=10,
)


@fuzz
@given(COMMENTED, st.sampled_from(["/a.py", "/a.cu"]), st.integers(0, 200))
def test_suppressions_and_identities(text, path, offset):
    source = SourceText(path, text)
    finding = Finding("GPU101", Severity.ERROR, "", source.place(min(offset, len(text)), len(text)))
    suppressions = Suppressions(source)
    assert suppressions.kept([finding]) == [finding] or "noqa" in text or "gpulint: ignore" in text
    for unused in suppressions.unused([]):
        if unused.fix:
            assert len(edited(path, text.encode(), unused.fix.edits)) < len(text.encode())
    moved = SourceText(path, "\n\n" + text)
    twin = Finding("GPU101", Severity.ERROR, "", moved.place(min(offset, len(text)) + 2, len(moved.text)))
    assert identify([finding], lambda _: source) == identify([twin], lambda _: moved)


@fuzz
@given(st.lists(CELL, min_size=1, max_size=3), st.sampled_from([None, 1]))
def test_every_row_of_a_notebook_leads_back_to_its_cell(cells, indent):
    content = notebook(*cells, "marker", indent=indent).encode()
    source = decode("/a.ipynb", content)
    place = source.place(source.text.rindex("marker"), len(source.text) - 1)
    assert (place.cell, place.start, source.first_line(place)) == (len(cells) + 1, Position(1, 1), "marker")
    assert "marker" in content.decode().split("\n")[source.in_file(place).start.row - 1]
    changed = edited("/a.ipynb", content, [Edit(place.start, place.end, "other", place.cell)])
    assert changed.decode() == notebook(*cells, "other", indent=indent)


@fuzz
@given(JSON, JSON)
def test_any_json_is_a_notebook_or_a_clear_refusal(document, cell):
    for candidate in document, {"cells": [cell], "metadata": document}:
        try:
            assert isinstance(decode("/a.ipynb", json.dumps(candidate).encode()).text, str)
        except SourceError as error:
            assert "notebook" in str(error)


@fuzz
@given(JSON)
def test_any_json_is_a_baseline_or_a_clear_refusal(space, value):
    for document in value, {"gpulint-baseline": 1, "findings": value}:
        space.write({"known.json": json.dumps(document)})
        try:
            assert Baseline.read(str(space.root / "known.json")).new_among([], None) == []
        except gpulint.UsageError as error:
            assert str(error).startswith("known.json")


@fuzz
@given(st.sampled_from(list(KEYS)), JSON)
def test_any_value_is_a_setting_or_a_clear_refusal(key, value):
    try:
        assert list(checked_table({key: value}, "/", "`{}`")) == [key]
    except gpulint.UsageError as error:
        assert str(error).startswith(f"`{key}`")


GAP = st.sampled_from([" ", "\t", " \\\n  "])
NAME = st.sampled_from(["a", "pkg", "größe", "from_x", "reimport", "importer"])
DOTTED = st.lists(NAME, min_size=1, max_size=3).map(".".join)
IMPORT = st.one_of(
    st.builds("import{}{} as b,{}{}".format, GAP, DOTTED, GAP, DOTTED),
    st.builds("from{}{}{}{}import{}{}".format, GAP, st.sampled_from(["", ".."]), DOTTED, GAP, GAP, NAME),
    st.builds("from .{} import({},  # why (not) ;\n {} as c,\n)".format, DOTTED, NAME, NAME),
)
LEAD = st.sampled_from(["", "x = 1; ", "if x: ", "# import (\n", "'from here'\n", "x = 'import ('\n"])


@fuzz
@given(st.lists(st.tuples(LEAD, IMPORT).map("".join), max_size=4).map("\n".join))
def test_the_import_index_misses_no_import(text):
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
    dotted = [
        name for node in imports for name in [getattr(node, "module", ""), *(it.name for it in node.names)]
    ]
    assert {word for name in dotted if name for word in name.split(".")} <= set(imported_words(text))


def shaped(shapes, *parts):
    return st.builds(str.format, st.sampled_from(shapes), *parts)


ATOMS = [
    "x", "y", "self", "self.w", "Net", "helper", "torch", "0", "-1", "2.5", "'cuda'", "'cpu'", "None", "...",
    "()", "{}", "x.device", "x.shape", "torch.cuda.Stream()", "nn.Linear(1, 1)", "super()",
]  # fmt: skip
EXPRESSIONS = [
    "torch.zeros({0})", "torch.randn({0}, device={1})", "torch.tensor({0})", "torch.cat([{0}, {1}])",
    "torch.where(*{0})", "({0}).to({1})", "({0}).cuda()", "({0}).item()", "({0}).numpy()", "({0}).view({1})",
    "({0}).size({1})", "({0} + {1})", "({0} // {1})", "({0} ** {1})", "({0})[{1}]", "({0})[{1}:]",
    "({0})({1})", "({0})(**{1})", "({0} if {1} else y)", "({0} or {1})", "({0} < {1})", "[{0} for y in {1}]",
    "{{{0}: {1}}}", "({0}, *{1})", "(lambda y={1}: {0})", "(y := {0})", "getattr({0}, {1})",
    "partial({0}, {1})", "range({0})", "zip({0}, {1})", "isinstance({0}, {1})", "torch.cuda.stream({0})",
    "torch.device({0})", "torch.compile({0})", "self.register_buffer({0}, {1})",
]  # fmt: skip
STATEMENTS = [
    "y = {0}", "x, *y = {0}", "self.w = {0}", "y[{0}] = {1}", "y += {0}", "{0}", "return {0}", "yield {0}",
    "del y", "assert {0}", "raise {0}", "torch.backends.cudnn.benchmark = {0}",
    "torch.set_default_device({0})",
]  # fmt: skip
BLOCKS = [
    "if {0}:\n{1}\nelse:\n{2}", "for y in {0}:\n{1}\n    continue", "while {0}:\n{1}\n    break",
    "with {0} as y:\n{1}", "try:\n{1}\nexcept {0}:\n{2}", "@{0}\ndef helper(x, y=0):\n{1}",
]  # fmt: skip
EXPRESSION = st.recursive(
    st.sampled_from(ATOMS), lambda inner: shaped(EXPRESSIONS, inner, inner), max_leaves=6
)


def suite(statement):
    return st.lists(statement, min_size=1, max_size=4).map(
        lambda body: "    " + "\n".join(body).replace("\n", "\n    ")
    )


STATEMENT = st.recursive(
    shaped(STATEMENTS, EXPRESSION, EXPRESSION),
    lambda inner: shaped(BLOCKS, EXPRESSION, suite(inner), suite(inner)),
    max_leaves=6,
)
PROGRAM = """\
import torch
from functools import partial
from torch import nn
def helper(x, y=None):
{}
class Net(nn.Module):
  def __init__(self, x):
{}
  def forward(self, x, y):
{}
Net(1).cuda()(helper(torch.ones(2).cuda()), {})
"""


@fuzz
@given(shaped([PROGRAM], suite(STATEMENT), suite(STATEMENT), suite(STATEMENT), EXPRESSION))
def test_the_analysis_gets_through_any_program(space, text):
    space.write({"a.py": text})
    findings = gpulint.check("a.py", strict=True)
    assert [finding.message for finding in findings if finding.code < "GPU1"] == []
    for finding in findings:
        if finding.fix:
            ast.parse(edited("a.py", text.encode(), finding.fix.edits))


@pytest.mark.filterwarnings("ignore:.*invalid")  # Python's remarks on the generated text
@fuzz
@given(st.sampled_from([("a.py", BUG), ("a.cu", KERNEL)]), st.integers(0, 250), st.integers(0, 30), COMMENTED)
def test_a_half_typed_file_never_gives_an_internal_failure(space, file, start, length, typed):
    name, text = file
    text = text[:start] + typed + text[start + length :]
    space.write({name: text})
    codes = [finding.code for finding in gpulint.check(name, select="ALL")]
    assert "GPU002" not in codes
    with suppress(SyntaxError):
        ast.parse(text)
        assert "GPU001" not in codes
