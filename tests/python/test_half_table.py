"""The limits of the half types and autocast's lists, against the installed torch."""

import re
from pathlib import Path

import pytest

from gpulint.knowledge import table

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_limits(name):
    limits, dtype = table("half")[name], getattr(torch, name)

    def rounded(number):
        return torch.tensor(number, dtype=torch.float64).to(dtype).item()

    assert limits["largest"] == torch.finfo(dtype).max
    assert rounded(limits["overflows_at"] * 0.9999) == limits["largest"]
    assert rounded(limits["overflows_at"] * 1.0001) == float("inf")
    assert rounded(limits["vanishes_at"]) == 0 < rounded(limits["vanishes_at"] * 1.05)
    exact = limits["exact_up_to"]
    assert [rounded(exact - 1), rounded(exact + 1)] == [exact - 1, exact]


def test_no_operation_is_in_the_wrong_list_of_autocast():
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()

    def listed(macro):
        return set(re.findall(r"_\((\w+)", re.search(rf"define {macro}\(_\)(.*?)\n\n", header, re.S)[1]))

    lowered, raised = (set(table("half")["autocast"][group].split()) for group in ("lowered", "raised"))
    low, high = listed("AT_FORALL_LOWER_PRECISION_FP"), listed("AT_FORALL_FP32")
    high |= listed("AT_FORALL_FP32_SET_OPT_DTYPE")
    assert "matmul" in low & lowered and "softmax" in high & raised
    assert not low & raised and not high & lowered
