"""Holds the `mixing` column, and the emulator's rules, against the device checks in native_functions.yaml.

PyTorch generates a check for each CUDA kernel that does not opt out with `NoCheck`. It wants all positional
tensors on one device, and spares no 0-dim host tensor. Kernels that opt out mostly leave it to
TensorIterator, which spares one. An op with no kernel of its own takes the rule of those that it calls.
"""

import functools
from pathlib import Path

import torchgen
import yaml
from torchgen.model import FunctionSchema

from gpulint.knowledge.torch import operations
from gpulint.runtime.emulated.placement import NO_SCALARS
from gpulint.runtime.ops import COPY_OPERANDS

ALONE, CHECKED, UNCHECKED, COMPOSITE = "one tensor", "checked", "unchecked", "composite"

# Composite ops, under the kernel whose rule they take.
CALLS = {
    "add": """
        allclose arctan2 binary_cross_entropy_with_logits complex cosine_embedding_loss cosine_similarity dist
        divide float_power greater greater_equal hinge_embedding_loss isclose kl_div l1_loss ldexp less
        less_equal logical_and logical_or logical_xor margin_ranking_loss multiply not_equal
        pairwise_distance poisson_nll_loss polar soft_margin_loss special_xlogy subtract trapezoid trapz
        triplet_margin_loss true_divide gaussian_nll_loss multilabel_soft_margin_loss
        triplet_margin_with_distance_loss
    """,
    "clamp": "clip",
    "igamma": "special_gammainc special_gammaincc",
    "mm": """
        chain_matmul linalg_matmul linalg_multi_dot linear matmul mv smm spmm sspaddmm tensordot bilinear
        gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention conv_tbc
    """,
    "cat": """
        block_diag column_stack concat concatenate diff dstack hstack row_stack stack vstack
    """,
    "index_select": "embedding",
    "gather": "take_along_dim",
    "_embedding_bag": "embedding_bag",
    "_cdist_forward": "cdist",
    "_cholesky_solve_helper": "cholesky_solve",
    "_grouped_mm": "grouped_mm",
    "_scaled_grouped_mm": "scaled_grouped_mm",
    "_scaled_mm": "scaled_mm",
    "_linalg_solve_ex": "linalg_solve linalg_solve_ex linalg_tensorsolve",
    "_prelu_kernel": "prelu",
    "cudnn_convolution": """
        conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution
    """,
    "grid_sampler_2d": "grid_sample grid_sampler",
    "linalg_cross": "cross",
    "linalg_householder_product": "orgqr",
    "linalg_lu_solve": "lu_solve",
    "max_unpool2d": "max_unpool1d",
    "multilabel_margin_loss_forward": "multilabel_margin_loss",
    "native_batch_norm": "batch_norm instance_norm",
    "native_group_norm": "group_norm",
    "native_layer_norm": "layer_norm",
    "nll_loss_forward": "cross_entropy linear_cross_entropy nll_loss",
}
# Rows that the file cannot settle: what they say, and why.
EXCEPTIONS = [
    ("strict", "binary_cross_entropy index_fill", "their TensorIterator does not allow host scalars"),
    ("strict", "cartesian_prod meshgrid stft istft linalg_lstsq", "they compare devices themselves"),
    ("strict", "ger outer kron rms_norm", "they multiply operands that have been given dimensions"),
    (
        "strict",
        "inner linalg_vecdot cumulative_trapezoid",
        "only a 0-dim operand would pass, and is let through",
    ),
    ("elementwise", "einsum", "it multiplies where it need not sum, and that accepts a 0-dim operand"),
    ("elementwise", "quantile nanquantile repeat_interleave", "a 0-dim operand raises too, and is missed"),
    ("first", "as_strided_scatter diagonal_scatter select_scatter slice_scatter", "they end in `copy_`"),
    ("first", "bernoulli pad_sequence", "they copy the other operands across"),
    ("first", "ctc_loss gru lstm rnn_relu rnn_tanh tensor_split", "lengths and sections belong on the host"),
    ("first", "index_put", "indices may be on the host; the rules for indexing cover it"),
    ("first", "expand_as reshape_as resize_as view_as", "only the other operand's shape is read"),
    ("first", "atleast_1d atleast_2d atleast_3d dequantize", "each tensor of a list is treated alone"),
    ("first", "narrow", "its start is read as a number"),
    ("first", "max min", "with two tensors the analysis uses the rule of `maximum`"),
    ("first", "histogram histogramdd", "they run only on the CPU"),
    ("first", "fractional_max_pool2d fractional_max_pool3d", "the second tensor is a private argument"),
    (
        "first",
        "cov gradient linalg_matrix_rank linalg_pinv sparse_mask "
        "fake_quantize_per_channel_affine fake_quantize_per_tensor_affine",
        "further tensors are rare, and mixing them is missed",
    ),
]
EXPLAINED = {name: mixing for mixing, names, _ in EXCEPTIONS for name in names.split()}
KERNEL_OF = {name: kernel for kernel, names in CALLS.items() for name in names.split()}


@functools.cache
def overloads():
    """For each op, with its in-place forms: how its overloads that take several tensors are checked."""
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    found = {}
    for entry in yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        schema = FunctionSchema.parse(entry["func"])
        kinds = found.setdefault(schema.name.name.base, set())
        tensors = [each.type for each in schema.arguments.flat_non_out if each.type.is_tensor_like()]
        if not schema.arguments.out and (len(tensors) > 1 or any(each.is_list_like() for each in tensors)):
            keys = ", ".join(entry.get("dispatch", ())).split(", ")
            has_kernel = "CUDA" in keys or "structured_delegate" in entry
            kinds.add(COMPOSITE if not has_kernel else UNCHECKED if "device_check" in entry else CHECKED)
    return found


def check_of(op):
    kinds = overloads().get(op, ())
    return next((kind for kind in (CHECKED, UNCHECKED, COMPOSITE) if kind in kinds), ALONE)


def op_of(name):
    *_, module, function = name.split(".")
    if function == "normal_":  # It takes numbers, and is not the in-place form of `normal`.
        return function
    return (f"{module}_{function}" if module in ("fft", "linalg", "special") else function).removesuffix("_")


def agrees(row, check):
    if check == CHECKED:
        return row.mixing == "strict" or (row.mixing == "elementwise" and bool(row.checked))
    if check == UNCHECKED:
        return row.mixing == "elementwise" and not row.checked
    return check == ALONE and row.mixing != "strict" and not row.checked


ROWS = {name: row for name, row in operations().items() if name.startswith("torch.")}


def test_every_row_agrees_with_the_device_checks():
    def is_right(op, row):
        if op in EXPLAINED:
            return row.mixing == EXPLAINED[op]
        return agrees(row, check_of(KERNEL_OF.get(op, op)))

    assert len(ROWS) > 900
    assert sorted(name for name, row in ROWS.items() if not is_right(op_of(name), row)) == []


def test_every_exception_is_needed():
    needed = {op_of(name) for name, row in ROWS.items() if not agrees(row, check_of(op_of(name)))}
    in_python = {op for op in KERNEL_OF if op not in overloads()}
    assert {*EXPLAINED, *KERNEL_OF} - in_python - needed == set()
    assert {check_of(kernel) for kernel in CALLS} == {CHECKED, UNCHECKED}


def test_the_emulator_follows_the_device_checks():
    used = {*map(op_of, ROWS), *CALLS}
    kernels = {op for op in used if check_of(op) == CHECKED and not op.startswith(("_", "cudnn"))}
    assert len(kernels) > 40 and kernels - NO_SCALARS == set()
    assert {op for op in COPY_OPERANDS if check_of(op.removesuffix("_")) == CHECKED} == set()


def test_the_emulator_refuses_a_host_scalar_only_where_a_kernel_does():
    unchecked = {op for op in NO_SCALARS if check_of(KERNEL_OF.get(op, op)) != CHECKED}
    assert unchecked == {
        "binary_cross_entropy",
        "index_fill",
        "masked_fill",
    }  # These refuse it by themselves.
