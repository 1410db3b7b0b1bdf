"""What the judge's grades do to a run, and findings that stand where the code must change."""

HELPER = "import torch\n\n\ndef _shift(x):\n    return x + torch.zeros(3)\n"
CALLER = "import torch\nfrom helper import _shift\n\n_shift(torch.ones(3, device='cuda')){}\n"
MODULE = """import torch


class Net(torch.nn.Module):
    def forward(self, x):
        return x + torch.ones(3)


def _unused(x: torch.Tensor):
    return x + torch.ones(3)
"""
RACE = """import torch


def warm_up(model, lane):
    ids = torch.zeros(8, device="cuda")

    def run():
        return model.encoder.run(ids)

    with torch.cuda.stream(lane):
        run(){}
    torch.cuda.current_stream().wait_stream(lane)
"""


def test_a_message_names_its_assumption_and_the_summary_counts_minor_findings(space):
    space.write({"net.py": MODULE})
    (shown,) = space.json()
    assert (shown["evidence"], shown["message"].endswith("(if `x` is on a GPU)")) == ("contract", True)
    assert "1 error (1 more with --strict)" in space.run().err
    assert [one["evidence"] for one in space.json("--strict", "--select", "GPU101")] == ["contract", "latent"]


def test_callers_prove_one_finding_at_the_line_to_change_whichever_files_are_named(space):
    space.write({"helper.py": HELPER, "one.py": CALLER.format(""), "two.py": CALLER.format("")})
    (finding,) = space.json()
    assert (finding["filename"], finding["location"]["row"], finding["evidence"]) == (
        "helper.py",
        5,
        "proved",
    )
    assert {"one.py", "two.py"} <= {place["filename"] for place in finding["related"]}
    assert (space.json("helper.py"), space.json("one.py")) == ([finding], [])


def test_comments_at_all_the_calls_still_silence_it(space):
    silenced = CALLER.format("  # gpulint: ignore[GPU101]")
    space.write({"helper.py": HELPER, "one.py": silenced, "two.py": CALLER.format("")})
    assert space.flagged() == ["helper.py"]
    space.write({"two.py": silenced})
    assert space.json("--extend-select", "GPU003") == []


def test_a_race_in_a_closure_can_be_silenced_at_its_call(space):
    space.write({"warm.py": RACE.format("")})
    assert [(one["code"], one["location"]["row"]) for one in space.json()] == [("GPU202", 8)]
    space.write({"warm.py": RACE.format("  # noqa: GPU202")})
    assert space.json() == []


def test_a_loop_that_waits_names_its_other_reads(space):
    source = """
import torch
model = torch.nn.Linear(2, 1).cuda()
total = recent = 0
for batch in torch.load("batches.pt"):
    loss = model(batch).sum()
    loss.backward()
    total += loss.item()
    recent += loss.item()
print(total, recent)
"""
    space.write({"train.py": source.lstrip()})
    [finding] = space.json()
    others = [one["location"]["row"] for one in finding["related"] if one["message"] == "this waits too"]
    assert (finding["code"], finding["location"]["row"], others) == ("GPU107", 7, [8])
