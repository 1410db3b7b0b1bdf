"""What the device rules' fixes write, and which of them count as safe."""

import runpy

import pytest

import gpulint
from gpulint.cli import main

HEADER = "import torch\n\n\nclass Net(torch.nn.Module):\n    def forward(self, x: torch.Tensor):\n        "


@pytest.mark.parametrize(
    ("line", "fixed", "safe"),
    [
        ("y = torch.zeros(3).to(x.device)", "y = torch.zeros(3, device=x.device)", True),
        ("y = torch.arange(len(x),).to(device=x.device)", "y = torch.arange(len(x), device=x.device,)", True),
        ("y = torch.randn(3).to(x.device)", "y = torch.randn(3, device=x.device)", False),
        ("y = torch.linspace(0, 1, 7).to(x.device)", "y = torch.linspace(0, 1, 7, device=x.device)", False),
        (
            "y = torch.ones(3, requires_grad=True).to(x.device)",  # it would become a leaf
            "y = torch.ones(3, requires_grad=True, device=x.device)",
            False,
        ),
        ("y = torch.eye(3).to(x)", "y = torch.eye(3, device=x.device).to(x)", False),
        ("y = (torch.eye(3)).to(x.device)", "y = (torch.eye(3, device=x.device)).to(x.device)", False),
        ("y = x + torch.ones((2, 3))", "y = x + torch.ones((2, 3), device=x.device)", False),
        ("x.half()", "x = x.half()", False),
        ("for row in x: row.half()", None, None),  # assigning to `row` would change nothing
        ("x.half(), 0", None, None),
        ("y = (x * 2).detach().numpy()", "y = (x * 2).detach().cpu().numpy()", True),
        ("y = torch.zeros((len(x) + 1)).to('cuda')", "y = torch.zeros((len(x) + 1), device='cuda')", True),
        (
            "y = torch.ones(3).to(**{'device': x.device})",
            "y = torch.ones(3, device=x.device).to(**{'device': x.device})",
            False,
        ),
        ("y = (torch.ones(3)  # why\n.to(x.device))", None, None),
        ("x.detach().numpy()[:2] = 0", "x.detach().data[:2] = 0", False),
        ("y = x + torch.FloatTensor(3)", None, None),  # it takes no `device=`
    ],
)
def test_fix(tmp_path, line, fixed, safe):
    file = tmp_path / "net.py"
    file.write_text(HEADER + line + "\n")
    (finding,) = gpulint.check(file, select="GPU1", isolated=True)
    if fixed is None:
        assert finding.fix is None
        return
    text = " " * 8 + line
    for edit in sorted(finding.fix.edits, key=lambda edit: edit.start, reverse=True):
        text = text[: edit.start.column - 1] + edit.text + text[edit.end.column - 1 :]
    assert (text.strip(), finding.fix.safe) == (fixed, safe)


@pytest.mark.parametrize(
    ("body", "safe"),
    [
        ("d = x.device; return torch.ones(3).to(d)", True),
        (
            "d = x.device; y = torch.ones(3).to(d); d = x",
            False,
        ),  # `to` takes a tensor, and `device=` does not
        ("return torch.arange(9, dtype=torch.float32).to(x.device)", True),
        ("return torch.arange(999, dtype=torch.bfloat16).to(x.device)", False),
        ("return torch.arange(1, end=9, step=0.1).to(x.device)", False),
        ("options = {}; return torch.ones(3, **options).to(x.device)", False),
        # Nothing else holds the tensor.
        ("y = self.counts * 2; return y.detach().numpy()", True),
        ("return np.asarray(torch.relu(x))", True),
        ("y = torch.relu(x); a = y.numpy(); y.add_(1); return a", False),
        ("y = torch.relu(x); return [y.numpy() for _ in range(2)]", False),
        ("return torch.relu(x, out=x).numpy()", False),
        ("return x.detach().view(-1).numpy()", False),
        # The array is only read.
        ("return self.counts.detach().numpy().tolist()", True),
        ("print(x.numpy())", True),
        ("return self.counts.numpy().sum()", True),
        ("self.counts.numpy()[:2] = 0", True),
        ("self.counts.numpy()[:2] = 0; x.add_(1)", False),
        ("self.counts.numpy()[::-1] = 0", False),
        ("self.counts.numpy()[0] += 0.5", False),
        ("a = self.counts.numpy(); a[0] = 0", False),
        ("x.numpy().fill(0)", False),
        ("np.sum(np.ones((2, 3)), axis=0, out=x.numpy())", False),
        ("print(x.numpy(), x.add_(1))", False),
        # It may be no tensor.
        ("return np.asarray(history or self.counts).mean()", None),
        ("history = self.counts if history is None else history; return np.array(history)", False),
        ("return np.array(x)", False),
        ("return np.array(self.elsewhere(x).sum(dim=0))", False),
    ],
)
def test_a_fix_is_safe_only_where_that_is_proved(tmp_path, body, safe):
    (tmp_path / "net.py").write_text(
        "import numpy as np\nimport torch\nclass Net(torch.nn.Module):\n"
        "    def __init__(self):\n        super().__init__()\n"
        "        self.register_buffer('counts', torch.ones(3))\n"
        f"    def forward(self, x: torch.Tensor, history=None):\n        {body}\n"
    )
    (finding,) = gpulint.check(tmp_path / "net.py", select="GPU1", isolated=True)
    assert (finding.fix and finding.fix.safe) == safe


def help_for(tmp_path, code):
    (tmp_path / "net.py").write_text(code)
    (finding,) = gpulint.check(tmp_path / "net.py", select="GPU1", isolated=True)
    return finding.help


def test_a_legacy_constructor_is_replaced_rather_than_moved(tmp_path):
    code = (
        "import torch\ndef f(rows):\n    return torch.BoolTensor(rows == 0) * torch.ones(3, device='cuda')\n"
    )
    assert "torch.as_tensor(" in help_for(tmp_path, code)


def test_the_advice_names_the_device_that_the_code_moves_to(tmp_path):
    code = HEADER + "return torch.ones(3).to(self.encoder.device)\n"
    assert help_for(tmp_path, code) == "pass `device=self.encoder.device`"


def test_the_advice_prefers_a_value_that_is_surely_a_tensor(tmp_path):
    code = (
        "import torch\n"
        "class Loss(torch.nn.Module):\n"
        "    def forward(self, inputs):\n"
        "        texts = inputs[0]\n"
        "        scores = torch.relu(self.score(texts.repeat(2)))\n"
        "        return scores + torch.ones(3)\n"
    )
    assert help_for(tmp_path, code) == "pass `device=scores.device`"


def test_the_advice_in_a_comprehension_sees_the_functions_variables(tmp_path):
    code = HEADER + "return x[torch.cat([torch.arange(len(row)) for row in self.rows])]\n"
    assert help_for(tmp_path, code) == "pass `device=x.device`"


def test_a_mended_write_works_on_a_module_that_was_built_in_inference_mode(tmp_path):
    torch = pytest.importorskip("torch")
    file = tmp_path / "net.py"
    file.write_text(
        "import torch\nclass Net(torch.nn.Module):\n"
        "    def __init__(self):\n        super().__init__()\n"
        "        self.register_buffer('mask', torch.ones(3))\n"
        "    def forward(self, x):\n        self.mask.numpy()[0] = 0\n        return x * self.mask\n"
    )
    assert main(["--fix", "--isolated", "--no-cache", "--jobs=1", str(file)]) == 0
    build = runpy.run_path(str(file))["Net"]
    with torch.inference_mode():
        frozen = build()
    for net in build(), frozen:
        assert net(torch.ones(3)).tolist() == [0, 1, 1]
