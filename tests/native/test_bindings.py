"""What the Python rules are told about the stream of a bound function."""

import pytest

from gpulint.analysis.native.bindings import stream_of
from gpulint.source.project import Project
from gpulint.source.text import Span

HEAD = "#include <torch/extension.h>\n__global__ void bump(float* x) { x[0] += 1; }\n"
MODULE = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("step", &advance); }\n'
CURRENT = "at::cuda::getCurrentCUDAStream()"


def project_of(folder, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text, encoding="utf-8")
    return Project(str(folder))


def advance(stream, before="", after=""):
    launch = f"bump<<<1, 1, 0, {stream}>>>(x.data_ptr<float>());"
    return f"{HEAD}void advance(torch::Tensor x) {{ {before} {launch} {after} }}\n"


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (CURRENT, "current"),
        ("0", "default"),
        ("at::cuda::getDefaultCUDAStream()", "default"),
        ("c10::cuda::getStreamFromPool()", "private"),
        ("vendor::queue()", "unknown"),
    ],
)
def test_stream_of_a_pybind_function(tmp_path, stream, expected):
    project = project_of(tmp_path, op_cu=advance(stream) + MODULE)
    use = stream_of(project, "step")
    assert use.stream == expected
    assert (
        project.text(use.launch.path).text[use.launch.start : use.launch.end]
        == f"bump<<<1, 1, 0, {stream}>>>"
    )
    assert stream_of(project, "advance") is None


def test_waits_on_either_side_are_told_apart(tmp_path):
    source = advance("0", after="cudaDeviceSynchronize();") + MODULE
    use = stream_of(project_of(tmp_path, op_cu=source), "step")
    assert (use.waits_before, use.ordered_after, use.synchronises) == (False, True, True)

    before = "auto side = at::cuda::getStreamFromPool(); at::cuda::CUDAEvent a, b; a.record(); a.block(side);"
    source = advance("side", before, f"b.record(side); b.block({CURRENT});") + MODULE
    use = stream_of(project_of(tmp_path, op_cu=source), "step")
    assert (use.stream, use.waits_before, use.ordered_after, use.synchronises) == (
        "private",
        True,
        True,
        False,
    )


@pytest.mark.parametrize(
    "registration",
    [
        'TORCH_LIBRARY(ops, m) { m.def("step(Tensor x) -> ()", advance); }',
        'TORCH_LIBRARY_IMPL(ops, CUDA, m) { m.impl("step", TORCH_FN(advance)); }',
        'TORCH_LIBRARY(ops, m) { m.impl("step", torch::kCUDA, &advance); }',
        'STABLE_TORCH_LIBRARY_IMPL(ops, CUDA, m) { m.impl("step", TORCH_BOX(&advance)); }',
        'static auto registry = torch::RegisterOperators().op("ops::step", &advance);',
        '#define LIB(n) TORCH_LIBRARY(n, m)\nLIB(ops) { m.def("step", [](at::Tensor x) { advance(x); }); }',
    ],
)
def test_operator_registered_in_another_file(tmp_path, registration):
    project = project_of(
        tmp_path, op_cu=advance("0"), bind_cpp=f"void advance(at::Tensor x);\n{registration}\n"
    )
    assert stream_of(project, "step", namespace="ops").stream == "default"
    assert stream_of(project, "step", namespace="other") is None
    assert stream_of(project, "step") is None


def test_c_symbol_that_takes_its_stream(tmp_path):
    source = 'extern "C" void step(float* x, void* s) { bump<<<1, 1, 0, (cudaStream_t)s>>>(x); }'
    use = stream_of(project_of(tmp_path, op_cu=source), "step")
    assert (use.stream, use.argument) == ("argument", 1)


def test_sources_decide_between_functions_of_one_name(tmp_path):
    project = project_of(tmp_path, a_cu=advance("0") + MODULE, b_cu=advance(CURRENT) + MODULE)
    use = stream_of(project, "step")
    assert (use.stream, bool(use.launch)) == ("unknown", True)


def test_each_load_inline_has_its_own_functions(tmp_path):
    text = "from torch.utils.cpp_extension import load_inline\n" + "".join(
        f'{name} = load_inline("{name}", "", cuda_sources="""{advance(stream)}""", functions=["advance"])\n'
        for name, stream in [("first", "0"), ("second", CURRENT)]
    )
    project = project_of(tmp_path, ops_py=text)

    def within(name):
        start = text.index(f'load_inline("{name}"')
        return stream_of(project, "advance", inline=Span(str(tmp_path / "ops.py"), start, start + 11))

    assert (within("first").stream, within("second").stream) == ("default", "current")
    assert text[within("first").launch.start :].startswith("bump<<<1, 1, 0, 0>>>")
