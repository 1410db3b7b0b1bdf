"""Past an entry's budget, a helper that tests the rank is not followed."""

from gpulint.analysis.model import machine
from gpulint.engine.checker import check_file
from gpulint.engine.registry import all_rules
from gpulint.source.project import Project
from gpulint.target import Target

SOURCE = f"""\
import torch
def leads():
    return torch.distributed.get_rank() == 0
torch.distributed.init_process_group("nccl")
torch.save(torch.ones(8, device="cuda"), "last.pt")
torch.load("last.pt")
{"leads(); " * 200}
if leads():
    torch.load("last.pt")
"""


def test_a_load_past_the_budget_is_not_taken_to_be_on_every_rank(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "STEPS_PER_ENTRY", 100)
    (tmp_path / "train.py").write_text(SOURCE)
    rules = [all_rules()["GPU601"]]
    findings = check_file(str(tmp_path / "train.py"), Project(str(tmp_path)), Target(), rules)
    assert [one.place.start.row for one in findings] == [6]
