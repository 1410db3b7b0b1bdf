"""How the command hands findings to `--verify`, and what it does with the answer."""

import sys
from dataclasses import replace

import pytest
from engine_support import BUG, pattern_rule

from gpulint.findings import Finding, Place, Position, Severity, Verification


@pytest.fixture
def run_shows(space, use_rules, monkeypatch):
    """Stands in for the run: every finding gets a verdict, and GPU101 is also seen on some rows."""
    use_rules(pattern_rule("GPU101", "bad"))

    def arrange(verdict, rows=()):
        def verify(findings, files, options):
            places = [Place(files[0], Position(row, 1), Position(row, 2)) for row in rows]
            seen = [Finding("GPU101", Severity.ERROR, "seen", place) for place in places]
            return [replace(it, verification=Verification(verdict, "emulated", "")) for it in findings + seen]

        monkeypatch.setattr("gpulint.verify.verify", verify)

    return arrange


@pytest.mark.parametrize("verdict", ["confirmed", "reproduced", "illustrated", "inconclusive"])
def test_no_verdict_clears_the_exit_status(space, run_shows, verdict):
    run_shows(verdict)
    space.write({"a.py": "bad\n"})
    done = space.run("--verify")
    assert done.status == 1
    assert f"1 error (1 {verdict})" in done.err


@pytest.mark.parametrize(
    ("ending", "flags", "said"),
    [
        ("open('missing.bin')", [], "Failed: the command exited with status 1."),
        ("open('missing.bin')", ["--quiet", "--exit-zero"], "FileNotFoundError"),
        ("os.kill(os.getpid(), 9)", [], "crashed: Killed"),
        ("time.sleep(60)", ["--verify-timeout", "3"], "timed out after 3 s"),
    ],
)
def test_a_command_that_dies_fails_the_run(space, monkeypatch, ending, flags, said):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    space.write({"train.py": f"import os, time\nprint('epoch 1')\n{ending}\n"})
    done = space.run("--verify", "--run", f"'{sys.executable}' train.py", *flags)
    assert done.status == 1
    assert said in done.err and "  | epoch 1\n" in done.err


def test_a_command_that_succeeds_shows_its_last_lines(space):
    space.write({"train.py": "for step in range(9):\n    print('\\x1b[2Jstep', step)\n"})
    flags = "--verify", "--run", f"'{sys.executable}' train.py"
    done = space.run(*flags)
    assert done.status == 0
    assert [line for line in done.err.splitlines() if "step" in line] == [
        f"  | \\x1b[2Jstep {step}" for step in (6, 7, 8)
    ]
    assert "step" not in space.run(*flags, "--quiet").err


def test_what_was_silenced_does_not_come_back_from_the_run(space, run_shows):
    space.write({"a.py": "x = bad\nfine  # noqa: GPU101\nfine\n"})
    space.run("--write-baseline", "known.json")
    space.write({"a.py": space.read("a.py") + "y = bad\n"})
    run_shows("confirmed", rows=[1, 2, 3])
    assert space.found("--verify", "--baseline", "known.json") == ["a.py:3:1 GPU101", "a.py:4:5 GPU101"]
    assert space.found("--verify", "--ignore", "GPU101") == []


@pytest.mark.parametrize(
    ("severity", "found"), [(Severity.ERROR, ["a.py:1:1 GPU101"]), (Severity.WARNING, [])]
)
def test_a_run_brings_back_a_minor_error_but_no_minor_warning(space, run_shows, use_rules, severity, found):
    use_rules(pattern_rule("GPU101", "bad", severity=severity, is_minor=True))
    space.write({"a.py": "bad\n"})
    run_shows("confirmed", rows=[1])
    assert space.found("--verify") == found


def test_no_configuration_can_run_code(space):
    space.write({"gpulint.toml": "verify = true\n", "a.py": BUG})
    assert "`verify` is an unknown key" in space.run().err


def test_a_real_run_confirms_a_finding(space):
    space.write({"net.py": BUG + "\n\nNet().cuda()(torch.ones(3).cuda())\n"})
    done = space.spawn("--verify", "--verify-device", "emulated", "--run", f"'{sys.executable}' net.py")
    assert done.status == 1
    assert "verify: confirmed (emulated): " in done.out


def test_a_command_that_cannot_start_exits_2(space):
    space.write({"net.py": BUG})
    status, out, err = space.spawn("--verify", "--run", "no-such-program")
    assert (status, out) == (2, "")
    assert "cannot run `no-such-program`" in err


def test_a_run_that_escapes_the_fault_does_not_clear_it(space):
    noise = "import torch\n\n\nclass Noise(torch.nn.Module):\n    def forward(self, x):\n"
    space.write(
        {
            "net.py": noise + "        return x + torch.randn(x.shape[1:])\n",
            "main.py": "import net, torch\nnet.Noise()(torch.ones(3).cuda())\n",
        }
    )
    command = f"'{sys.executable}' main.py"
    done = space.run("--verify", "--verify-device", "emulated", "--run", command, "net.py")
    assert done.status == 1 and "the command succeeded" in done.err
    assert "inconclusive (emulated): the CPU tensor had no dimensions" in done.out
