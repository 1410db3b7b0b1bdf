"""`--sanitize` and the comparison of reruns, on made-up runs: no GPU takes part."""

import os

import pytest

from gpulint.findings import Finding, Place, Position, Severity
from gpulint.verify import VerifyOptions
from gpulint.verify.places import Sources
from gpulint.verify.process import Outcome
from gpulint.verify.reruns import difference
from gpulint.verify.runs import Run
from gpulint.verify.sanitize import read_report, sanitize

ERROR = "RuntimeError: CUDA error: an illegal memory access was encountered"
OVERRUN = """\
========= COMPUTE-SANITIZER
========= Program hit cudaErrorNotReady (error 600) on CUDA API call to cudaEventQuery.
=========         Host Frame: poll in FOLDER/main.py:1
=========
========= Invalid __global__ write of size 4 bytes
=========     at fill(float *, int)+0x50 in FOLDER/fill.cu:2
=========     by thread (3,0,0) in block (1,0,0)
=========     Address 0x7f00 is out of bounds
=========     Saved host backtrace up to driver entry point at kernel launch time
=========         Host Frame: cudaLaunchKernel [0x1234] in libcudart.so.12
=========         Host Frame: launch(at::Tensor) in FOLDER/fill.cu:4 [0x99] in fill.so
=========         Host Frame: _call_impl in /lib/torch/nn/modules/module.py:3
=========         Host Frame: <module> in FOLDER/main.py:2
=========
========= ERROR SUMMARY: 2 errors
"""


def run(status, output="", backend="cuda"):
    return Run(
        Outcome(status, "failed" if status else "", output, output),
        others={"started": [{"backend": backend}]},
    )


class Recorded:
    """Stands for the user's command."""

    def __init__(self, folder, log, error=ERROR):
        self.folder, self.error = folder / "my project", error
        self.folder.mkdir()
        files = [self.folder / name for name in ("main.py", "fill.cu", "module.py")]
        for file in files:
            file.write_text("one\ntwo\nthree\nfour\n")
        self.main, self.kernel, _ = paths = list(map(str, files))
        self.sources, self.said, self.calls = Sources(paths), [], []
        self.log = log.replace("FOLDER", str(self.folder))
        self.options = VerifyOptions(say=self.said.append)

    def run(self, status, variant="", variables=None, prefix=()):
        self.calls.append((variables, prefix))
        if prefix:
            with open(prefix[-1].replace("%p", "1"), "w") as file:
                file.write(self.log)
        frames = f'  File "{self.main}", line 2, in <module>\n  File "/lib/other.py", line 9, in call\n'
        return run(1, f"Traceback (most recent call last):\n{frames}{self.error}\n")


def rows(finding):
    return [
        (os.path.basename(place.filename), place.start.row) for place in (finding.place, *finding.related)
    ]


def install_sanitizer(folder, monkeypatch):
    (folder / "compute-sanitizer").touch(0o755)
    monkeypatch.setenv("PATH", str(folder))


def test_blocking_launches_name_the_python_line(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *args, **kwargs: None)
    command = Recorded(tmp_path, "")
    (found,) = sanitize([], command, run(1, ERROR))
    assert (found.code, rows(found)) == ("GPU502", [("main.py", 2)])
    assert "CUDA_LAUNCH_BLOCKING=1" in found.verification.evidence
    assert "not on PATH" in command.said[0]


def test_the_sanitizer_names_the_launch(tmp_path, monkeypatch):
    install_sanitizer(tmp_path, monkeypatch)
    command = Recorded(tmp_path, OVERRUN)
    (found,) = sanitize([], command, run(1, ERROR))
    assert rows(found) == [("fill.cu", 4), ("fill.cu", 2), ("main.py", 2)]
    assert "Invalid __global__ write of size 4 bytes" in found.verification.evidence
    variables, prefix = command.calls[1]
    assert variables["PYTORCH_NO_CUDA_MEMORY_CACHING"] == "1"
    options = dict(zip(prefix[1::2], prefix[2::2], strict=True))
    assert [options[name] for name in ("--error-exitcode", "--strip-paths", "--launch-timeout")] == [
        "1",
        "no",
        "0",
    ]


def test_a_finding_at_the_launch_is_confirmed(tmp_path, monkeypatch):
    install_sanitizer(tmp_path, monkeypatch)
    command = Recorded(tmp_path, OVERRUN)
    unchecked = Finding(
        "GPU502", Severity.WARNING, "static", Place(command.kernel, Position(4, 1), Position(4, 3))
    )
    (found,) = sanitize([unchecked], command, run(1, ERROR))
    assert (found.message, found.verification.verdict) == ("static", "confirmed")


@pytest.mark.parametrize(
    "error",
    [
        "KeyError",
        "RuntimeError: CUDA error: out of memory",
        "torch.AcceleratorError: CUDA error: invalid device ordinal",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "RuntimeError: Triton Error [CUDA]: out of memory",
    ],
)
def test_an_error_that_no_kernel_caused_is_not_traced(tmp_path, error):
    command = Recorded(tmp_path, "", error)
    assert sanitize([], command, run(1, error)) == []
    assert not command.calls and "no CUDA error" in command.said[0]


@pytest.mark.parametrize("reason", ["an illegal memory access was encountered", "invalid argument"])
def test_tritons_launch_error_is_traced(tmp_path, monkeypatch, reason):
    install_sanitizer(tmp_path, monkeypatch)
    error = f"RuntimeError: Triton Error [CUDA]: {reason}"
    (found,) = sanitize([], Recorded(tmp_path, "", error), run(1, error))
    assert rows(found) == [("main.py", 2)] and reason in found.verification.evidence


@pytest.mark.parametrize(("log", "codes"), [("", []), (OVERRUN, ["GPU502"])], ids=["clean", "overrun"])
def test_an_error_with_other_causes_needs_the_sanitizers_word(tmp_path, monkeypatch, log, codes):
    install_sanitizer(tmp_path, monkeypatch)
    error = "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"
    assert [each.code for each in sanitize([], Recorded(tmp_path, log, error), run(1, error))] == codes


@pytest.mark.parametrize(("reason", "found"), [("out of memory", False), ("invalid argument", True)])
def test_a_launch_that_ran_out_of_memory_is_no_fault(tmp_path, reason, found):
    log = f'========= Program hit an error due to "{reason}" on CUDA API call to cudaLaunchKernel.\n'
    command = Recorded(
        tmp_path, log + "=========     Saved host backtrace\n=========  Host Frame: f in FOLDER/main.py:2\n"
    )
    assert bool(read_report(command.log, command.sources)) == found


def test_a_bare_file_name_is_not_taken_for_the_users_file(tmp_path):
    command = Recorded(tmp_path, "")
    log = "========= Invalid __global__ read of size 4 bytes\n=========     at f+0x50 in module.py:2\n"
    assert read_report(log, command.sources) is None


def test_a_clean_log_names_nothing(tmp_path):
    clean = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"
    assert read_report(clean, Recorded(tmp_path, "").sources) is None


def test_only_what_the_controls_agree_on_is_compared():
    controls = [run(0, "pid 1\nloss 0.5\ntook 2 s\n"), run(0, "pid 2\nloss 0.5\ntook 2 s\n")]
    assert difference(controls, run(0, "pid 3\nloss 0.5\ntook 3 s\n")) is None
    assert "'loss 0.5' to 'loss 9'" in difference(controls, run(0, "pid 3\nloss 9\n"))
    assert "from 0 to 1" in difference(controls, run(1))
    assert difference([run(0), run(1)], run(2)) is None
