"""PyTorch's own samples for each op (`OpInfo`), on the emulated GPU.

    pip install expecttest
    NVIDIA_TF32_OVERRIDE=0 pytest --gpulint benchmarks/opinfo.py

A sample that runs on the CPU must give the same values on the GPU, and leave its results and gradients there.
The inputs that PyTorch lists as errors on CUDA must raise.
"""

import itertools

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

SAMPLES = 4
pytestmark = pytest.mark.filterwarnings("ignore")


def named(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def tensors(value):
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]


def on_host(value):
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    return "cpu" if isinstance(value, (str, torch.device)) and "cuda" in str(value) else value


@pytest.mark.parametrize("op", op_db, ids=named)
def test_samples(op):
    dtypes = op.supported_dtypes("cuda") & op.supported_dtypes("cpu")
    dtype = next((each for each in (torch.float32, torch.int64, torch.complex64) if each in dtypes), None)
    # A copy of a view has lost the storage around it, and the CPU has no softmax from half to float.
    if (
        dtype is None
        or "empty" in op.name
        or named(op) in ("as_strided.partial_views", "_softmax_backward_data")
    ):
        pytest.skip("it has no values to compare with the CPU's")
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = op.sample_inputs("cuda", dtype, requires_grad=differentiable and dtype != torch.int64)
    for sample in itertools.islice(samples, SAMPLES):
        given = (sample.input, *sample.args), sample.kwargs
        args, kwargs = tree_map(on_host, given)
        torch.manual_seed(0)
        expected = op(*args, **kwargs)
        torch.manual_seed(0)
        result = op(*given[0], **given[1])
        torch.testing.assert_close(tensors(result), tensors(expected), check_device=False, equal_nan=True)
        inputs = [each for each in tensors(given) if each.is_cuda]
        asked = str(
            sample.kwargs.get("device") or ("cuda" if inputs and not op.is_factory_function else "cpu")
        )
        if op.name not in ("cpu", "to"):
            assert {each.device.type for each in tensors(result)} <= {asked.partition(":")[0]}
        outputs = [each for each in tensors(result) if each.requires_grad and each.layout == torch.strided]
        leaves = [each for each in inputs if each.requires_grad]
        if outputs and leaves:
            gradients = torch.autograd.grad(
                outputs, leaves, list(map(torch.ones_like, outputs)), allow_unused=True
            )
            assert all(each.is_cuda for each in tensors(gradients))


@pytest.mark.parametrize("op", [op for op in op_db if op.error_inputs_func], ids=named)
def test_errors(op):
    if any(getattr(each, "test_name", "") == "test_errors" for each in op.decorators):
        pytest.skip("PyTorch itself expects this to fail")
    for error in op.error_inputs("cuda"):
        sample = error.sample_input
        with pytest.raises(error.error_type):
            op(sample.input, *sample.args, **sample.kwargs)


def on_the_cpu_alone(op):
    dtypes = (op.supported_dtypes("cpu") - op.supported_dtypes("cuda")) & {torch.int64, torch.float32}
    return [pytest.param(op, dtype, id=f"{named(op)}-{dtype}") for dtype in dtypes]


@pytest.mark.parametrize(("op", "dtype"), [case for op in op_db for case in on_the_cpu_alone(op)])
def test_dtypes_that_cuda_lacks(op, dtype):
    with pytest.raises(RuntimeError):
        for sample in op.sample_inputs("cuda", dtype):
            op(sample.input, *sample.args, **sample.kwargs)
