"""`--verify --run`, from the command line to the verdicts."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
import venv

import pytest

from gpulint.findings import Finding, Place, Position, Severity
from gpulint.verify import VerifyError, VerifyOptions, verify
from gpulint.verify.options import split_command

PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(**files):
        for name, source in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return [str(tmp_path / f"{name}.py") for name in files]

    return write


def finding(code, path, text, severity=Severity.ERROR):
    """At the first place where `text` stands."""
    with open(path, encoding="utf-8") as file:
        row, line = next((row, line) for row, line in enumerate(file, 1) if text in line)
    column = line.index(text) + 1
    return Finding(code, severity, "", Place(path, Position(row, column), Position(row, column + len(text))))


def watch(command, findings=(), files=(), **options):
    said = []
    judged = verify(
        findings, files, VerifyOptions(command=command, device="emulated", say=said.append, **options)
    )
    return judged, "\n".join(said)


def verdicts(findings):
    return [(each.code, each.place.start.row, each.verification.verdict) for each in findings]


def test_importing_it_does_not_import_torch():
    source = "import sys, gpulint.verify; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", source]).returncode == 0


def test_the_command_is_split_and_never_expanded():
    words, variables = split_command("A=1 B='x y' python 'a b.py' $HOME '|' *.py C=2")
    assert words == ["python", "a b.py", "$HOME", "|", "*.py", "C=2"]
    assert variables == {"A": "1", "B": "x y"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"command": "python 'a"}, "no closing quotation"),
        ({"command": " "}, "needs a command"),
        ({"command": "make && make test"}, "not handed to a shell"),
        ({"rerun": True}, "needs --run"),
        ({"sanitize": True}, "needs --run"),
        ({"timeout": 0}, "above 0"),
        ({"timeout": float("nan")}, "above 0"),
        ({"device": "tpu"}, "must be one of"),
        ({"command": "true", "keep": "out"}, "there are none"),
    ],
)
def test_wrong_usage_is_named(options, message):
    with pytest.raises(VerifyError, match=message):
        verify([], [], VerifyOptions(**options))


def test_an_interpreter_without_torch_is_told_what_to_install(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    with pytest.raises(VerifyError, match="pip install torch"):
        watch(f"{shlex.quote(str(tmp_path / 'bare/bin/python'))} -c 'import torch'")


def test_a_command_that_fails_by_itself_is_reported_with_its_output(project):
    (path,) = project(main="print('step 1')\nraise KeyError('no such split')\n")
    judged, said = watch(f"{PYTHON} main.py", [finding("GPU101", path, "print")], [path])
    assert verdicts(judged) == [("GPU101", 1, "inconclusive")]
    assert "exited with status 1, and not through a fault" in said
    assert "step 1" in said and "KeyError: 'no such split'" in said


def test_the_users_own_sitecustomize_still_runs(project, tmp_path):
    project(sitecustomize="import builtins\nbuiltins.customised = True\n")
    _, said = watch(f"PYTHONPATH={shlex.quote(str(tmp_path))} {PYTHON} -c customised")
    assert "exited" not in said and "no process of the command imported torch" in said


def test_verdicts_in_another_interpreters_child(project, tmp_path):
    torch = pytest.importorskip("torch")
    venv.create(tmp_path / "other", symlinks=True)
    (packages,) = (tmp_path / "other").glob("lib/*/site-packages")
    (packages / "torch.pth").write_text(os.path.dirname(torch.__path__[0]))
    parent, child = project(
        parent="""
            import subprocess, sys
            open("runs", "a").write("x")
            subprocess.run([sys.executable, "child.py"], check=True)
        """,
        child="""
            import time, torch
            def never():
                return torch.zeros(9)
            x = torch.rand(4, device="cuda")
            é = "é"; first, second = x[torch.arange(2)], torch.arange(3)
            with torch.device("cuda"):
                x + torch.ones(4)
            torch.cuda.synchronize()
            began = time.time(); x.sum().item()
            time.time() - began
            torch.backends.cudnn.benchmark = True
            layer = torch.nn.Conv1d(1, 1, 1).cuda()
            for size in range(1, 10):
                layer(torch.ones(1, 1, size, device="cuda"))
            try:
                x + torch.eye(4)
            except RuntimeError:
                pass
            net = torch.nn.Sequential(torch.nn.Linear(1, 1))
            net.listed = [net[0]]
            net.partly = [net[0], torch.nn.Linear(1, 1)]
            net.cuda()
            x.to("cuda")
            def once():
                return torch.ones(5).cuda()
            once()
            wide, signal = torch.nn.Conv1d(8, 8, 3).cuda(), torch.rand(1, 8, 9, device="cuda")
            torch.allclose(wide(signal), wide(signal))
            torch.allclose(wide(signal), wide(signal), atol=0.1)
        """,
    )
    findings = [
        finding("GPU101", child, "torch.zeros(9)"),
        finding("GPU102", child, "torch.arange(2)"),
        finding("GPU102", child, "torch.arange(3)"),
        finding("GPU101", child, "torch.ones(4)"),
        finding("GPU205", child, "time.time() - began"),
        finding("GPU404", child, "torch.backends.cudnn.benchmark = True", Severity.NOTE),
        finding("GPU104", child, "net.listed"),
        finding("GPU104", child, "net.partly"),
        finding("GPU105", child, 'x.to("cuda")'),
        finding("GPU103", child, "torch.ones(5)"),
        finding("GPU301", child, "torch.allclose(wide(signal), wide(signal))"),
        finding("GPU301", child, "torch.allclose(wide(signal), wide(signal), atol=0.1)"),
        finding("GPU501", parent, "subprocess"),
    ]
    judged, said = watch("other/bin/python parent.py", findings, [parent, child])
    assert verdicts(judged) == [
        ("GPU101", 3, "inconclusive"),
        ("GPU102", 5, "confirmed"),
        ("GPU102", 5, "inconclusive"),
        ("GPU101", 7, "inconclusive"),
        ("GPU205", 10, "inconclusive"),
        ("GPU401", 11, "confirmed"),
        ("GPU104", 20, "inconclusive"),
        ("GPU104", 21, "inconclusive"),
        ("GPU105", 23, "inconclusive"),
        ("GPU103", 25, "confirmed"),
        ("GPU301", 28, "inconclusive"),
        ("GPU301", 29, "inconclusive"),
        ("GPU501", 1, "inconclusive"),
    ]
    assert "made its tensor on the GPU; another run may differ" in judged[3].verification.evidence
    assert "times mean nothing" in judged[4].verification.evidence
    assert "moved with the module; another run may differ" in judged[6].verification.evidence
    assert "another run may differ" in judged[11].verification.evidence
    assert "9 different inputs" in judged[5].verification.evidence
    assert "nothing to change" in judged[8].verification.evidence
    assert "if only one side ran in TF32" in judged[10].verification.evidence
    assert (said, (tmp_path / "runs").read_text()) == ("", "x")


def test_what_the_emulator_cannot_run_is_the_reason_given(project):
    pytest.importorskip("torch")
    (path,) = project(
        main="""
            import contextlib, torch
            torch.set_default_device("cuda")
            torch.ones(4)
            with contextlib.suppress(NotImplementedError):
                torch.export.export(torch.nn.ReLU(), (torch.ones(1),))
        """
    )
    (judged,), said = watch(
        f"{PYTHON} main.py", [finding("GPU101", path, "torch.ones(4)")], [path], sanitize=True
    )
    assert judged.verification.verdict == "inconclusive"
    assert judged.verification.evidence == "the emulator cannot run torch.export"
    assert "--sanitize is not available" in said


def test_a_late_variable_and_offsets_for_a_library(project):
    pytest.importorskip("torch")
    _, path = project(
        flash_attn="""
            def flash_attn_varlen_func(q, cu_seqlens_q):
                raise ImportError("no kernel")
        """,
        main="""
            import os, torch
            from flash_attn import flash_attn_varlen_func
            os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            torch.cuda.is_available()
            os.environ.update(CUDA_VISIBLE_DEVICES="7")
            exec(compile("os.environ['CUDA_LAUNCH_BLOCKING'] = '2'", "/site-packages/library.py", "exec"))
            lengths = torch.tensor([2, 4], dtype=torch.int32, device="cuda")
            flash_attn_varlen_func(torch.ones(6, 2, device="cuda"), lengths)
        """,
    )
    judged, _ = watch(f"{PYTHON} main.py", files=[path])
    assert verdicts(judged) == [("GPU208", 5, "confirmed"), ("GPU207", 7, "confirmed")]


def test_a_rerun_blames_tf32_for_a_check_that_cannot_be_watched(project):
    pytest.importorskip("torch")
    (path,) = project(
        main="""
            import torch
            torch.backends.cuda.matmul.allow_tf32 = True
            a = torch.full((8, 8), 1.0001, device="cuda")
            if round((a @ a).tolist()[0][0], 4) != 8.0016:
                raise ValueError
        """
    )
    (judged,), _ = watch(f"{PYTHON} main.py", [finding("GPU301", path, "a @ a")], [path], rerun=True)
    assert judged.verification.verdict == "confirmed"
    assert "succeeds without it" in judged.verification.evidence


def test_tf32_is_confirmed_where_terms_cancel_or_pixels_move(project):
    pytest.importorskip("torch")
    (path,) = project(
        main="""
            import torch
            torch.backends.cuda.matmul.allow_tf32 = True
            east, west = torch.eye(4, device="cuda"), torch.eye(4, device="cuda")
            east[0, 3], west[0, 3] = 1412.37, -1412.61
            west @ east
            east @ east
            points, turn = torch.rand(1, 8, 8, 2, device="cuda"), torch.rand(2, 2, device="cuda")
            wide, small = torch.rand(1, 1, 2, 4096, device="cuda"), torch.rand(1, 1, 8, 8, device="cuda")
            torch.nn.functional.grid_sample(wide, points @ turn, align_corners=True)
            torch.nn.functional.grid_sample(small, points @ turn.T, align_corners=True)
        """
    )
    products = "west @ east", "east @ east", "points @ turn", "points @ turn.T"
    judged, _ = watch(f"{PYTHON} main.py", [finding("GPU301", path, one) for one in products], [path])
    assert [one.verification.verdict for one in judged] == ["confirmed", "inconclusive"] * 2
    assert "pixels" in judged[2].verification.evidence


def test_from_the_command_line_under_pytest(project):
    pytest.importorskip("torch")
    project(
        model="""
            import torch
            def shifted(x):
                return x + torch.arange(len(x))
            def hidden(x):
                return x + getattr(torch, "".join("eye"))(len(x))
            def silenced(x):
                return x + getattr(torch, "".join("eye"))(len(x))  # gpulint: ignore[GPU101]
        """,
        test_model="""
            import model, pytest, torch
            @pytest.mark.parametrize("name", ["shifted", "hidden", "silenced"])
            def test(name):
                getattr(model, name)(torch.ones(2, device="cuda"))
        """,
    )
    flags = ["--isolated", "--no-cache", "--output-format", "json", "--verify", "--verify-device", "emulated"]
    command = [
        sys.executable,
        "-m",
        "gpulint",
        *flags,
        "--run",
        f"{PYTHON} -m pytest -q --tb=line",
        "model.py",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    found = [
        (each["code"], each["location"]["row"], each["verification"]["verdict"])
        for each in json.loads(done.stdout)
    ]
    assert (done.returncode, found) == (1, [("GPU101", 3, "confirmed"), ("GPU101", 5, "confirmed")])
    assert "3 failed" in done.stderr
