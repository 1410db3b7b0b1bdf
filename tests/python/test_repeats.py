"""What an entry does not run again: a costly call with like arguments, and a loop that changed nothing."""

from collections import Counter
from textwrap import dedent

import pytest

from gpulint import check
from gpulint.analysis.interpret import decorators, repeats
from gpulint.analysis.model import flow

SPEND = "; ".join(["spent = [0, 0]"] * repeats._COSTLY_STEPS)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the findings of a script, and counts the runs of each function's body, and loop passes."""
    counts, run_body, run_pass = Counter(), decorators.run_body, flow.run_pass

    def counted(name, vm, work):
        counts[name] += vm.is_script_run
        return work()

    monkeypatch.setattr(
        decorators, "run_body", lambda vm, one: counted(one.node.name, vm, lambda: run_body(vm, one))
    )
    monkeypatch.setattr(flow, "run_pass", lambda vm, body: counted("pass", vm, lambda: run_pass(vm, body)))

    def findings(text):
        (tmp_path / "main.py").write_text("import time, torch\n" + dedent(text).replace("SPEND", SPEND))
        return [one.code for one in check(tmp_path / "main.py", isolated=True)]

    findings.counts = counts
    return findings


def test_a_third_like_call_is_not_followed_and_still_gives_its_host_tensor(run):
    codes = run("""
        def table(size):
            SPEND
            return torch.ones(size)
        table(2), table(3)
        torch.ones(4, device="cuda") + table(4)
    """)
    assert (codes, run.counts["table"]) == (["GPU101"], 2)


@pytest.mark.parametrize("last", ["scale(torch.ones(4), False)", "scale(x, True)"])
def test_another_device_or_flag_is_followed(run, last):
    codes = run(f"""
        x = torch.ones(4, device="cuda")
        def scale(values, shifts):
            SPEND
            return x * (torch.ones(4) if shifts else values)
        scale(x, False), scale(x, False), scale(x, False)
        {last}
    """)
    assert (codes, run.counts["scale"]) == (["GPU101"], 3)


def test_a_wait_in_a_repeat_is_not_missed(run):
    codes = run("""
        x = torch.ones(4, 4, device="cuda")
        def finish():
            SPEND
            torch.cuda.synchronize()
        finish(), finish()
        start = time.time()
        x @ x
        finish()
        print(time.time() - start)
    """)
    assert (codes, run.counts["finish"]) == ([], 2)


def test_a_costly_step_is_repeated_while_a_side_stream_has_work(run):
    codes = run("""
        side, x = torch.cuda.Stream(), torch.ones(4, device="cuda")
        def step():
            SPEND
            x.add_(1)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                x.sum()
        for _ in range(100):
            step()
    """)
    assert (codes, run.counts["step"]) == (["GPU202"], 2)


@pytest.mark.parametrize(
    ("body", "passes"), [("x = x @ x", 1), ("x = x @ x; time.time()", 2), ("x = x.cpu()", 2)]
)
def test_a_loop_runs_again_only_for_what_its_next_pass_could_see(run, body, passes):
    run(f"""
        x = torch.ones(4, 4, device="cuda", dtype=torch.float64)
        time.time()
        for _ in range(100):
            {body}
    """)
    assert run.counts["pass"] == passes


@pytest.mark.parametrize(
    ("result", "change"),
    [
        ("torch.ones(4, device=device)", 'device = "cuda"'),
        ("holder.table * 2", "holder.table = holder.table.cuda()"),
        ("layer(torch.ones(4, device=layer.weight.device))", "layer.cuda()"),
        ("torch.ones(4)", 'torch.set_default_device("cuda")'),
    ],
)
def test_a_call_is_followed_again_once_what_it_reads_has_moved(run, result, change):
    codes = run(f"""
        class Holder:
            def __init__(self):
                self.table = torch.ones(4)
        device, holder, layer = "cpu", Holder(), torch.nn.Linear(4, 4)
        def make():
            SPEND
            return {result}
        make(), make(), make()
        {change}
        torch.ones(4, device="cuda") + make()
    """)
    assert (codes, run.counts["make"]) == ([], 3)


def test_a_call_that_moves_something_is_followed_each_time(run):
    codes = run("""
        tables = {}
        def upload():
            SPEND
            tables["a"] = tables["a"].cuda()
        tables["a"] = torch.ones(4); upload()
        tables["a"] = torch.ones(4); upload()
        tables["a"] = torch.ones(4); upload()
        torch.ones(4, device="cuda") + tables["a"]
    """)
    assert (codes, run.counts["upload"]) == ([], 3)


@pytest.mark.parametrize(
    "block", ['torch.autocast("cuda")', "torch.backends.cudnn.flags(enabled=True, allow_tf32=False)"]
)
def test_a_call_is_followed_again_under_other_settings(run, block):
    run(f"""
        x = torch.ones(4, device="cuda")
        def mask():
            SPEND
            return x * 1e9
        mask(), mask(), mask()
        with {block}:
            mask()
    """)
    assert run.counts["mask"] == 3
