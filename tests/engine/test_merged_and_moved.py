"""What was silenced for release 3546de9 stays so, and no more, where findings are merged or have moved.

The baseline here is what that release wrote for these files. Never write it again.
"""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from gpulint.engine.outcome import Candidate, Outcome, settle
from gpulint.findings import Finding, Place, Position, Severity
from gpulint.rule import Diagnostic, Label, Rule
from gpulint.source.text import Span

LAUNCHES = """\
#include <ATen/cuda/CUDAContext.h>
void first(float* x) {
  fill<<<1, 1>>>(x);
  scale<<<1, 1>>>(x);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
void second(float* x) {
  shift<<<1, 1>>>(x);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
"""
THIRD = "void third(float* x) { clip<<<1, 1>>>(x); C10_CUDA_KERNEL_LAUNCH_CHECK(); }\n"
CALLER = "import torch\nfrom helper import shifted\n\nshifted(torch.ones(3).cuda())\n"
CALLS = {
    "helper.py": "import torch\n\n\ndef shifted(x):\n    return x + torch.arange(3)\n",
    "a.py": CALLER,
    "b.py": CALLER,
}
READS = """\
import torch


class Scores(torch.nn.Linear):
    def forward(self, x):
        low = x.min(1).values.detach().numpy()
        high = x.max(1).values.detach().numpy()
        return low, high
"""
RELEASED = Path(__file__).with_name("released_baseline_of_places.json")


def rows(space, *arguments):
    return [
        [place["location"]["row"] for place in (finding, *finding["related"])]
        for finding in space.json("--extend-select", "GPU003", *arguments)
    ]


def test_a_native_rule_speaks_once_for_a_file_and_its_fix_mends_all(space):
    space.write({"a.cu": LAUNCHES})
    for _ in "fresh", "cached":
        assert rows(space) == [[3, 4, 8]]
    assert space.json()[0]["message"].endswith("(and 2 more in this file)")
    space.run("--fix", "--unsafe-fixes")
    assert space.read("a.cu").count("getCurrentCUDAStream") == 3


@pytest.mark.parametrize(("kernels", "left"), [("fill", [[8]]), ("shift", [[3, 4]]), ("fill|shift", [])])
def test_a_comment_silences_the_launches_of_its_own_function(space, kernels, left):
    space.write({"a.cu": re.sub(rf"((?:{kernels})<.*)", r"\1  // gpulint: ignore[GPU501]", LAUNCHES)})
    assert rows(space) == left


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_a_baseline_hides_no_further_launch(space, is_rewritten):
    space.write({"a.cu": LAUNCHES, "known.json": RELEASED.read_text()})
    if is_rewritten:
        space.run("--write-baseline", "known.json")
    assert rows(space, "--baseline", "known.json") == []
    space.write({"a.cu": LAUNCHES + THIRD})
    assert rows(space, "--baseline", "known.json") == [[11]]
    space.write({"a.cu": LAUNCHES.replace("  shift", "  shift<<<1, 1>>>(x);\n  shift")})
    assert rows(space, "--baseline", "known.json") == [[8, 9]] * is_rewritten  # the release kept no count


def test_reads_from_one_assumed_device_are_one_finding_and_its_fix_mends_all(space):
    space.write({"a.py": READS})
    for _ in "fresh", "cached":
        assert rows(space) == [[6, 5, 7]]
    space.run("--fix", "--unsafe-fixes")
    assert space.read("a.py").count(".cpu().numpy()") == 2


@pytest.mark.parametrize(("names", "left"), [("low", [[7, 5]]), ("high", [[6, 5]]), ("low|high", [])])
def test_a_comment_silences_its_own_read(space, names, left):
    space.write({"a.py": re.sub(rf"((?:{names}) =.*)", r"\1  # gpulint: ignore[GPU106]", READS)})
    assert rows(space) == left


def test_the_real_rules_honour_what_was_silenced_at_callers(space):
    space.write({**CALLS, "known.json": RELEASED.read_text()})
    assert space.found()
    assert rows(space, "--baseline", "known.json") == []
    space.write(dict.fromkeys(("a.py", "b.py"), f"{CALLER[:-1]}  # gpulint: ignore[GPU101]\n"))
    assert rows(space) == []


def test_a_comment_on_a_conditional_parameter_covers_its_plain_assignment(space):
    source = """\
import torch
from torch import nn


class Weighted(nn.Module):
    def __init__(self, learned):
        super().__init__()
        self.weights = torch.ones(10)
        if learned:
            self.weights = nn.Parameter(self.weights){}

    def forward(self, x):
        return x * self.weights
"""
    space.write({"net.py": source.format("")})
    assert rows(space) == [[8, 8, 13, 10]]
    space.write({"net.py": source.format("  # gpulint: ignore[GPU104]")})
    assert rows(space) == []


@pytest.fixture
def moved(space, use_rules):
    """A stand-in reports in the helper what the release reported at each of its calls."""

    def spans(facts, pattern, paths):
        for path in paths:
            yield from (
                Span(path, *one.span()) for one in re.finditer(pattern, facts.project.text(path).text)
            )

    def check(facts):
        calls = spans(facts, r"shifted\(torch.*\)", facts.project.files(".py"))
        callers = tuple(Label(span, "called here") for span in calls)
        for span in spans(facts, r"torch.arange\(3\)", [facts.path]):
            yield Diagnostic("on the host", Label(span, "here"), callers=callers)

    use_rules(Rule("GPU101", "stand-in", Severity.ERROR, check))
    space.write({**CALLS, "known.json": RELEASED.read_text()})
    return space


@pytest.mark.parametrize("comment", ["# gpulint: ignore[GPU101]", "# noqa: GPU101", "# noqa"])
def test_comments_at_all_callers_silence_a_moved_finding(moved, comment):
    moved.write({"a.py": f"{CALLER[:-1]}  {comment}\n"})
    assert rows(moved) == [[5, 4, 4]]
    moved.write({"b.py": moved.read("a.py")})
    for named in ".", "a.py", "helper.py":
        assert rows(moved, named) == []


def test_a_comment_at_a_call_of_a_mended_helper_is_unused(moved):
    moved.write({"a.py": f"{CALLER[:-1]}  # gpulint: ignore[GPU101]\n", "helper.py": "def shifted(x): ...\n"})
    assert moved.found("--extend-select", "GPU003") == ["a.py:4:32 GPU003"]


def test_entries_at_all_callers_hide_a_moved_finding(moved):
    for named in ".", "helper.py":
        assert rows(moved, "--baseline", "known.json", named) == []
    moved.run("--write-baseline", "known.json", "a.py")
    assert rows(moved, "--baseline", "known.json") == []
    moved.write({"c.py": CALLER})
    assert rows(moved, "--baseline", "known.json") == [[5, 4, 4, 4]]
    moved.write({"c.py": f"{CALLER[:-1]}  # noqa\n"})
    assert rows(moved, "--baseline", "known.json") == []
    moved.write({"a.py": CALLER + CALLER})
    assert rows(moved, "--baseline", "known.json") == [[5, 4, 8, 4, 4]]


def test_a_comment_at_a_caller_does_not_silence_a_fault_that_needs_no_caller():
    made, call = (Place(name, Position(1, 1), Position(1, 2)) for name in ("helper.py", "a.py"))
    own, origin = Finding("GPU101", Severity.ERROR, "on the host", made), Span("helper.py", 0, 1)
    seen_by_caller = Outcome((Candidate(replace(own, place=call, related=(made,)), origin),))
    home = Outcome((Candidate(own, origin),), callers=("a.py",))
    (finding,) = settle("helper.py", home, {"a.py": seen_by_caller})
    assert ([place.filename for place in finding.related], finding.callers) == (["a.py"], ())
