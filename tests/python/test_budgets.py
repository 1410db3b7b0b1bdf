"""What is still found, and what is not guessed, where a call into another file uses up its steps."""

from textwrap import dedent

import pytest

from gpulint import check
from gpulint.analysis.domains.ordering.work import QueuedOperations
from gpulint.analysis.interpret import decorators

SPEND = "; ".join(["x = [x, x]"] * 1000)
HELPERS = f"""
import contextlib
import numpy as np

def scores(names):
    return np.zeros((len(names), 2))

def evaluate(names, x=0):
    {SPEND}
    return scores(names).mean(1)

@contextlib.contextmanager
def prepared(x=0):
    {SPEND}
    yield

def apply(callback, value, x=0):
    {SPEND}
    return callback(value)

def positions(count):
    import torch
    return torch.arange(count)
"""


@pytest.fixture
def codes(tmp_path):
    def run(step):
        (tmp_path / "helpers.py").write_text(HELPERS)
        head = (
            "import helpers, numpy as np, torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n"
        )
        (tmp_path / "model.py").write_text(
            head + "".join(f"        {one}\n" for one in dedent(step).splitlines())
        )
        return [finding.code for finding in check(tmp_path / "model.py", isolated=True)]

    return run


def test_an_array_from_a_call_that_was_cut_short_is_not_taken_for_a_tensor(codes):
    assert codes("return np.array([helpers.evaluate(x.float()).sum(dim=0)])") == []


def test_the_body_of_a_costly_context_manager_has_its_own_steps(codes):
    assert codes("with helpers.prepared():\n    return x + helpers.positions(3)") == ["GPU101"]


def test_a_callback_from_a_costly_helper_has_its_own_steps(codes):
    assert codes("return x + helpers.apply(lambda count: helpers.positions(count), 3)") == ["GPU101"]


def test_a_costly_base_class_is_followed_back_to_the_methods_of_its_subclass(tmp_path):
    (tmp_path / "base.py").write_text(
        dedent(f"""
            import torch
            class Base(torch.nn.Module):
                def forward(self, x, y=0):
                    parameters = self.draw(len(x))
                    {SPEND.replace("x", "y")}
                    return self.first(x, parameters)
                def first(self, x, parameters): return self.second(x, parameters)
                def second(self, x, parameters): return self.third(x, parameters)
                def third(self, x, parameters): return self.transform(x, parameters)
        """)
    )
    (tmp_path / "noise.py").write_text(
        dedent("""
            import base, torch
            class Noise(base.Base):
                def draw(self, count): return torch.rand(count)
                def transform(self, x, parameters): return x.float() + parameters
        """)
    )
    found = check(tmp_path / "noise.py", isolated=True)
    assert [(one.code, one.place.start.row) for one in found] == [("GPU101", 4)]


def test_a_base_class_is_followed_to_the_tensors_of_a_third_file_but_not_to_its_settings(
    tmp_path, monkeypatch
):
    files = {
        "settings.py": "def load(name):\n    return open(name, 'cpu').read()\n",
        "tables.py": "import torch\ndef positions(count):\n    return torch.arange(count)\n",
        "base.py": """
            import settings, tables, torch
            class Base(torch.nn.Module):
                def __init__(self):
                    super().__init__()
                    self.settings, self.offsets = settings.load("a.txt"), tables.positions(8)
        """,
        "model.py": """
            import base
            class Model(base.Base):
                def forward(self, x):
                    return x + self.offsets
        """,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(dedent(text))
    entered, run_body = set(), decorators.run_body

    def noting(vm, function):
        entered.update([function.node.name] if vm.facts.path.endswith("model.py") else [])
        return run_body(vm, function)

    monkeypatch.setattr(decorators, "run_body", noting)
    assert [one.code for one in check(tmp_path, isolated=True)] == ["GPU104"]
    assert entered & {"load", "positions"} == {"positions"}


def test_a_dataset_in_another_file_is_seen_only_by_the_families_that_need_it(tmp_path, monkeypatch):
    (tmp_path / "samples.py").write_text(
        dedent("""
            import torch
            class Samples(torch.utils.data.Dataset):
                def __getitem__(self, index):
                    return torch.ones(4) * 2
        """)
    )
    (tmp_path / "train.py").write_text(
        dedent("""
            import samples, time, torch
            time.time()
            weights = torch.ones(4, device="cuda")
            for batch in torch.utils.data.DataLoader(samples.Samples()):
                batch * weights
        """)
    )
    seen = set()
    monkeypatch.setattr(QueuedOperations, "operated", lambda _, one: seen.add(one.call.span.path))
    assert [one.code for one in check(tmp_path / "train.py", isolated=True)] == ["GPU101"]
    assert seen == {str(tmp_path / "train.py")}


def test_a_buffer_that_a_dataset_in_another_file_fills_is_not_taken_for_unwritten(tmp_path):
    (tmp_path / "samples.py").write_text(
        dedent("""
            import torch
            class Samples(torch.utils.data.Dataset):
                def read_into(self, buffer):
                    buffer.copy_(torch.ones(4))
        """)
    )
    text = """
        import samples, torch
        buffer = torch.empty(4)
        samples.Samples().read_into(buffer)
        print(buffer.cuda().sum().item())
    """
    for script, codes in (text, []), (text.replace("samples.Samples().read_into", "len"), ["GPU206"]):
        (tmp_path / "train.py").write_text(dedent(script))
        assert [one.code for one in check(tmp_path / "train.py", isolated=True)] == codes
