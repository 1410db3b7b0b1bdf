"""What the Markdown programs cannot show: configuration, related places, wording and fixes."""

import textwrap

import pytest

from gpulint.engine.checker import check_file
from gpulint.engine.registry import all_rules
from gpulint.knowledge import table
from gpulint.knowledge.torch import Names
from gpulint.source.project import Project
from gpulint.target import Target

RULES = [rule for code, rule in all_rules().items() if code.startswith("GPU2")]


@pytest.fixture
def lint(tmp_path):
    def run(source, others=None, **target):
        for name, text in {"main.py": source, **(others or {})}.items():
            (tmp_path / name).write_text(textwrap.dedent(text).lstrip(), encoding="utf-8")
        return check_file(str(tmp_path / "main.py"), Project(str(tmp_path)), Target(**target), RULES)

    return run


def test_every_variable_starts_the_environment_family():
    row = Names.of(table("effects")["effects"]["environment"])
    assert [
        name for name in table("environment")["variables"] if f'"{name}' not in row or f"{name}=" not in row
    ] == []


def fixed(source, finding):
    lines = textwrap.dedent(source).lstrip().splitlines(keepends=True)
    (edit,) = finding.fix.edits
    line = lines[edit.start.row - 1]
    lines[edit.start.row - 1] = line[: edit.start.column - 1] + edit.text + line[edit.end.column - 1 :]
    return "".join(lines)


CALLS_AN_OP = """
    import torch

    def on_the_default_stream(x: torch.Tensor):
        return torch.ops.vendor.scale(x * 2) + 1

    def on_a_side_stream(x: torch.Tensor):
        with torch.cuda.stream(torch.cuda.Stream()):
            return (torch.ops.vendor.scale(torch.ones(4, device="cuda")) + 1).cpu()
"""


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("host_only_modules", [("GPU209", 4)]),
        ("current_stream_ops", []),
        ("default_stream_ops", [("GPU201", 8)]),
        ("own_stream_ops", [("GPU201", 4), ("GPU201", 8)]),
    ],
)
def test_the_configuration_says_on_which_stream_an_op_runs(lint, key, expected):
    findings = lint(CALLS_AN_OP, **{key: ("torch.ops.vendor",)})
    assert [(finding.code, finding.place.start.row) for finding in findings] == expected


def test_a_library_function_that_is_configured_as_an_op_is_followed(lint):
    source = """
        import torch
        from vendor import fused

        def run(x: torch.Tensor):
            return fused(x * 2) + 1
    """
    assert lint(source) == []
    assert [finding.code for finding in lint(source, own_stream_ops=("vendor.fused",))] == ["GPU201"]


def test_a_configured_helper_counts_as_a_wait(lint):
    source = """
        import vendor

        def read(scores):
            host = scores.to("cpu", non_blocking=True)
            vendor.settle()
            return host.tolist()
    """
    assert [finding.code for finding in lint(source)] == ["GPU203"]
    assert lint(source, sync_helpers=("vendor.settle",)) == []


def test_a_race_with_an_extension_points_at_its_launch(lint):
    kernel = """
        #include <torch/extension.h>
        __global__ void twice_kernel(float* values) { values[threadIdx.x] *= 2; }
        torch::Tensor twice(torch::Tensor values) {
          twice_kernel<<<1, 32>>>(values.data_ptr<float>());
          return values;
        }
        PYBIND11_MODULE(doubling, m) { m.def("twice", &twice); }
    """
    source = """
        import doubling
        import torch

        with torch.cuda.stream(torch.cuda.Stream()):
            print(doubling.twice(torch.ones(32, device="cuda")))
    """
    (finding,) = lint(source, {"twice.cu": kernel})
    assert finding.code == "GPU201"
    assert [place.start.row for place in finding.related if place.filename.endswith("twice.cu")] == [4]


def test_constant_offsets_are_not_called_a_race(lint):
    (finding,) = lint("""
        import torch
        from flash_attn import flash_attn_varlen_qkvpacked_func

        def attend(qkv):
            return flash_attn_varlen_qkvpacked_func(qkv, torch.ones(4, dtype=torch.int32).cuda(), 8)
    """)
    assert "the output stays unwritten, and no sync will help" in finding.message


@pytest.mark.parametrize(
    ("source", "new_text"),
    [
        (
            """
            import torch

            def aside(x: torch.Tensor):
                lane = torch.cuda.Stream()
                with torch.cuda.stream(lane):
                    y = x.exp()
                lane.synchronize()
                return y
            """,
            "    lane.wait_stream(torch.cuda.current_stream())\n    with torch.cuda.stream(lane):\n",
        ),
        (
            """
            import time
            import torch

            def measure():
                began = time.time()
                torch.rand(8, 8, device="cuda").exp()
                return time.time() - began
            """,
            "    torch.cuda.synchronize()\n    return time.time() - began\n",
        ),
        (
            """
            import torch

            def total(parts, x):
                out = torch.empty_like(x)
                for part in parts:
                    out += part
            """,
            "out = torch.zeros_like(x)\n",
        ),
    ],
)
def test_a_fix_is_unsafe_and_removes_its_finding(lint, source, new_text):
    (finding,) = lint(source)
    assert not finding.fix.safe
    assert new_text in fixed(source, finding)
    assert lint(fixed(source, finding)) == []


def test_a_wait_goes_above_the_whole_statement(lint):
    source = """
        import time
        import torch

        began = time.time()
        torch.rand(8, 8, device="cuda").exp()
        print(
            "took",
            time.time() - began,
        )
    """
    (finding,) = lint(source)
    assert "torch.cuda.synchronize()\nprint(\n" in fixed(source, finding)


@pytest.mark.parametrize(
    ("header", "stop"),
    [
        ("import torch as th", "print(time.time() - began)"),
        ("import torch, torch as th", "if began: print(time.time() - began)"),
    ],
)
def test_no_wait_is_inserted_without_the_name_torch_or_a_line_of_its_own(lint, header, stop):
    (finding,) = lint(f"""
        import time
        {header}

        began = time.time()
        th.rand(8, 8, device="cuda").exp()
        {stop}
    """)
    assert (finding.code, finding.fix) == ("GPU205", None)
