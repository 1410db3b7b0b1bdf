"""Native files as people save them, past the limits, broken, and fixed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_programs import programs_in

from gpulint import check
from gpulint.analysis.run import analyse
from gpulint.engine.checker import check_file
from gpulint.engine.registry import all_rules
from gpulint.findings import Severity
from gpulint.source.native.codebase import MAX_CHARACTERS
from gpulint.source.project import Project
from gpulint.target import Target

RULES = [rule for code, rule in all_rules().items() if code.startswith("GPU5")]
UNCHECKED = "void run(float* x) { k<<<1, 2048>>>(x); }\n"
EXAMPLES = [
    text
    for document in sorted((Path(__file__).parent.parent / "behaviour" / "native").glob("*.md"))
    for program in programs_in(document)
    for name, text in program.files.items()
    if not name.endswith(".py")
]


def findings_of(folder, content, name="op.cu"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return check_file(str(path), Project(str(folder)), Target(), RULES)


def places(findings):
    return [(finding.code, finding.place.start.row, finding.place.start.column) for finding in findings]


def gpulint(folder, *arguments):
    command = [sys.executable, "-m", "gpulint", "--isolated", "--select", "GPU5", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("latin-1", "\n")]
)
def test_columns_count_characters_however_the_file_is_saved(tmp_path, encoding, line_end):
    text = '#define GO(x) \\\n  k<<<1, 2048>>>(x)\nvoid run(float* x) {\n\t/* größe */ puts("é"); GO(x);\n}\n'
    (finding,) = findings_of(tmp_path, text.replace("\n", line_end).encode(encoding))
    assert places([finding]) == [("GPU502", 4, 25)]
    assert [(place.start.row, place.start.column) for place in finding.related] == [(2, 3)]


def test_a_macro_that_drops_the_status_is_pointed_at(tmp_path):
    (tmp_path / "util.h").write_text("#pragma once\n#define DONE() \\\n  (void)cudaGetLastError()\n")
    (finding,) = findings_of(tmp_path, '#include "util.h"\nvoid run() {\n  k<<<1, 2048>>>();\n  DONE();\n}\n')
    assert "thrown away" in finding.message
    assert [(Path(place.filename).name, place.start.row) for place in finding.related] == [
        ("op.cu", 4),
        ("util.h", 3),
    ]


@pytest.mark.parametrize(
    ("allocation", "severity"), [("cudaMallocHost(&h, 4)", Severity.ERROR), ("h = new int", Severity.WARNING)]
)
def test_an_early_read_is_an_error_only_for_pinned_memory(tmp_path, allocation, severity):
    text = f"int f(int* d) {{ int* h; {allocation};"
    text += " cudaMemcpyAsync(h, d, 4, cudaMemcpyDeviceToHost); return *h; }"
    assert [(each.code, each.severity) for each in findings_of(tmp_path, text)] == [("GPU505", severity)]


@pytest.mark.parametrize(
    "hostile",
    [
        "#define A0 x\n" + "".join(f"#define A{i + 1} A{i} + A{i}\n" for i in range(35)) + "int y = A35;\n",
        "#define A B\n#define B A\nint y = A;\n",
        "int y = " + "(" * 5000 + "1" + ")" * 5000 + ";\n",
        "void f() { cudaFree(0); int y = 1" + " + 1" * 20000 + "; }\n",
        "void f() { cudaFree(0); " + "{" * 3000 + "}" * 3000 + " }\n",
        "void f() { cudaFree(0); g(); }\nvoid g() { f(); }\n",
        "".join(f"void f{i}() {{ cudaFree(0); f{i + 1}(); f{i + 1}(); }}\n" for i in range(30)),
        "struct A : B {}; struct B : A {}; using C = D; using D = C; void f(A a, C c) { cudaFree(a.p); }\n",
        "#endif\n#else\n#define\n#if\n#endif\n",
    ],
    ids=["doubling", "circular", "brackets", "sum", "blocks", "recursion", "calls", "types", "directives"],
)
def test_the_rest_of_a_file_is_checked_beside_extreme_code(tmp_path, hostile):
    assert places(findings_of(tmp_path, UNCHECKED + hostile)) == [("GPU502", 1, 22)]


def test_a_file_past_the_limit_is_refused(tmp_path):
    (finding,) = findings_of(tmp_path, UNCHECKED + "\n" * MAX_CHARACTERS)
    assert finding.code == "GPU002"
    assert f"{MAX_CHARACTERS:,} characters" in finding.message


def test_a_named_file_in_a_hidden_folder_is_checked(tmp_path):
    assert places(findings_of(tmp_path, UNCHECKED, ".generated/op.cu")) == [("GPU502", 1, 22)]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(EXAMPLES), st.data())
def test_damaged_source_gives_only_places_within_it(text, data):
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(text)))
        filler = data.draw(st.sampled_from(["", "(", ")", "{", "}", ";", ",", "<<<", '"', "\n#if X\n", "&"]))
        text = text[:start] + filler + text[start + data.draw(st.integers(0, 30)) :]
    root = str(Path(__file__).with_name("absent"))
    path = str(Path(root, "op.cu"))
    facts = analyse(path, Project(root, overlays={path: text.encode()}), Target())
    for diagnostic in (each for rule in RULES for each in rule.check(facts)):
        for span, _ in (diagnostic.at, *diagnostic.related):
            assert span.path == path
            assert 0 <= span.start < span.end <= len(text)


def test_unsafe_fixes_add_the_stream_and_the_check(tmp_path):
    head = (
        "#include <ATen/cuda/CUDAContext.h>\nvoid run(at::Tensor t) {\n  at::DeviceGuard guard(t.device());\n"
    )
    broken = head + "  a<<<n, 2048>>>(t.data_ptr());\n  b<T><<<1, 2, 64 >>>(t.data_ptr());\n}\n"
    (tmp_path / "op.cu").write_text(broken)
    assert gpulint(tmp_path, "--no-cache", "--fix").returncode == 1
    assert (tmp_path / "op.cu").read_text() == broken
    assert gpulint(tmp_path, "--no-cache", "--fix", "--unsafe-fixes").returncode == 0
    assert (tmp_path / "op.cu").read_text() == head + (
        "  a<<<n, 2048, 0, at::cuda::getCurrentCUDAStream()>>>(t.data_ptr());\n"
        "  C10_CUDA_KERNEL_LAUNCH_CHECK();\n"
        "  b<T><<<1, 2, 64, at::cuda::getCurrentCUDAStream() >>>(t.data_ptr());\n"
        "  C10_CUDA_KERNEL_LAUNCH_CHECK();\n}\n"
    )


def test_no_check_is_inserted_after_the_body_of_a_bare_if(tmp_path):
    text = "#include <ATen/cuda/CUDAContext.h>\nvoid run(bool b) {\n  if (b)\n    k<<<n, 2048>>>();\n}\n"
    assert [(finding.code, finding.fix) for finding in findings_of(tmp_path, text)] == [("GPU502", None)]


def test_a_cached_finding_goes_when_an_unnamed_caller_gains_the_check(tmp_path):
    def codes():
        return [
            each["code"] for each in json.loads(gpulint(tmp_path, "--output-format", "json", "op.cu").stdout)
        ]

    (tmp_path / "op.cu").write_text(UNCHECKED)
    (tmp_path / "api.cpp").write_text("int api(float* x) { run(x); return 0; }\n")
    assert codes() == ["GPU502"]
    (tmp_path / "api.cpp").write_text("int api(float* x) { run(x); return cudaGetLastError(); }\n")
    assert codes() == []


def test_a_cached_finding_follows_what_python_calls(tmp_path):
    def codes():
        return [
            each["code"] for each in json.loads(gpulint(tmp_path, "--output-format", "json", "op.cu").stdout)
        ]

    binding = 'void ready() {}\nPYBIND11_MODULE(ext, m) { m.def("run", &run); m.def("ready", &ready); }\n'
    (tmp_path / "op.cu").write_text(UNCHECKED + binding)
    assert codes() == ["GPU502"]
    (tmp_path / "first.py").write_text("import ext\next.ready()\n")
    assert codes() == []
    (tmp_path / "second.py").write_text("import ext\next.run(None)\n")
    assert codes() == ["GPU502"]


def test_code_without_cuda_never_loads_the_grammar(tmp_path):
    (tmp_path / "plain.cpp").write_text("int main() { return 0; }\n")
    (tmp_path / "plain.py").write_text("x = 1\n")
    script = "import gpulint, sys; gpulint.check(['.']); print('tree_sitter' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout == "False\n"


@pytest.mark.parametrize(
    ("exclude", "expected"),
    [("[]", []), ('["vendor"]', [("GPU501", 4, 3), ("GPU502", 4, 3), ("GPU503", 4, 3)])],
)
def test_a_caller_reports_only_the_faults_of_an_excluded_file(tmp_path, exclude, expected):
    (tmp_path / "gpulint.toml").write_text(f"exclude = {exclude}\n")
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor" / "op.cu").write_text(
        "#include <torch/types.h>\n"
        "void start(at::Tensor x, bool wide) {\n"
        "  if (wide) k<<<n, 2048>>>(x.data_ptr());\n"
        "  else k<<<1, n>>>(x.data_ptr());\n"
        "}\n"
        "void start_wide(at::Tensor x) { start(x, true); }\n"
    )
    caller = tmp_path / "binding.cpp"
    caller.write_text(
        "#include <torch/extension.h>\n"
        "void start(at::Tensor x, bool wide);\n"
        "void op(at::Tensor x) {\n"
        "  start(x, false);\n"
        "}\n"
    )
    assert places(check([str(caller)])) == expected


def test_a_launch_over_two_lines_also_shows_where_the_stream_goes(tmp_path):
    source = "int run(float* x, cudaStream_t s) {\n  k\n    <<<1, 1>>>(x);\n  return cudaGetLastError();\n}\n"
    (finding,) = findings_of(tmp_path, source)
    assert [place.start.row for place in (finding.place, *finding.related)] == [2, 3]
