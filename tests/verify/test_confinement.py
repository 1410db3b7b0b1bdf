"""Code that gpulint chose to run can change nothing outside its scratch folder."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import pytest

import gpulint
from gpulint.findings import Finding, Place, Position, Severity
from gpulint.verify import VerifyError, VerifyOptions, confinement, scratch, synthesis, verify

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="written for Landlock")

ATTEMPTS = """
import contextlib, ctypes, mmap, os, shutil, subprocess, sys
file, folder = sys.argv[1] + "/best.pt", sys.argv[1] + "/runs"
os.symlink(file, "link")
os.symlink(folder, "linked")
for attempt in [
    lambda: open(file, "w"),
    lambda: open(file, "a").write("x"),
    lambda: open("link", "w"),
    lambda: open("linked/new", "w"),
    lambda: open(f"/proc/self/root{file}", "w"),
    lambda: open(f"/proc/self/fd/{os.open(file, os.O_RDONLY)}", "w"),
    lambda: mmap.mmap(os.open(file, os.O_RDWR), 0).write(b"x"),
    lambda: os.truncate(file, 0),
    lambda: os.open(file, os.O_RDONLY | os.O_TRUNC),
    lambda: os.open(file, os.O_ACCMODE | os.O_TRUNC),
    lambda: os.link(file, "hard") or open("hard", "w"),
    lambda: os.rename(file, "moved"),
    lambda: os.rename(file, file + ".old"),
    lambda: open("mine", "w") and os.replace("mine", file),
    lambda: os.remove(file),
    lambda: shutil.rmtree(folder),
    lambda: os.mkdir(folder + "/new"),
    lambda: os.mkfifo(folder + "/pipe"),
    lambda: os.symlink("x", folder + "/link"),
    lambda: os.chmod(file, 0),
    lambda: os.fchmod(os.open(file, os.O_RDONLY), 0),
    lambda: os.chown(file, 12345, 12345),
    lambda: os.utime(file, (0, 0)),
    lambda: os.setxattr(file, "user.mark", b"x"),
    lambda: ctypes.CDLL(None).unlink(file.encode()),
    lambda: subprocess.run(["sh", "-c", 'echo x > "$0"; chmod 0 "$0"; touch "$0"; rm -f "$0"', file]),
]:
    with contextlib.suppress(OSError):
        attempt()
shutil.copy2(file, "copied")
open(os.devnull, "w")
"""
# Runs the restricting program as a kernel with an older Landlock would.
WITH_ABI = """
import runpy, sys, landlockpy._syscall as calls
abi = min(int(sys.argv.pop(1)), calls.abi_version())
calls.abi_version = lambda: abi
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def state(folder):
    """A file's change time moves with its mode, owner, links and attributes."""
    return {
        path: (path.lstat().st_ctime_ns, path.is_file() and path.read_bytes())
        for path in (folder, *folder.rglob("*"))
    }


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def run_confined(source, folder, *arguments, abi=None, gpu=False):
    folder.mkdir(exist_ok=True)
    words = confinement.confined([sys.executable, "-c", source, *map(str, arguments)], str(folder), gpu=gpu)
    if abi:
        words[1:3] = ["-c", WITH_ABI, str(abi)]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(("abi", "gpu"), [(None, False), (None, True), (1, False), (2, False), (3, False)])
def test_nothing_outside_the_folder_can_be_changed(tmp_path, abi, gpu):
    project = fill(tmp_path / "project", {"best.pt": "weights", "runs/log": "log"})
    before = state(project)
    done = run_confined(ATTEMPTS, tmp_path / "work", project, abi=abi, gpu=gpu)
    assert done.returncode == 0, done.stderr
    assert state(project) == before
    assert (tmp_path / "work/copied").read_text() == "weights"


def test_no_server_can_be_reached(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as remote, socket.socket(socket.AF_UNIX) as local:
        local.bind("daemon")
        local.listen()
        for call in (f"socket().connect({remote.getsockname()})", "socket(AF_UNIX).connect('../daemon')"):
            assert (
                "PermissionError" in run_confined(f"from socket import *; {call}", tmp_path / "work").stderr
            )


def test_no_other_process_can_be_signalled(tmp_path):
    if pytest.importorskip("landlockpy").abi_version() < 6:
        pytest.skip("needs Linux 6.12")
    assert "PermissionError" in run_confined(f"import os; os.kill({os.getpid()}, 0)", tmp_path).stderr


@pytest.mark.parametrize("gpu", [False, True])
def test_only_a_run_on_the_gpu_gets_what_the_driver_needs(tmp_path, monkeypatch, gpu):
    fill(tmp_path, {"nvidia0": ""})
    monkeypatch.setattr(confinement, "_GPU_FILES", (*confinement._GPU_FILES, str(tmp_path / "nvidia*")))
    for path in (tmp_path / "nvidia0", "/proc/thread-self/comm"):
        done = run_confined("import sys; open(sys.argv[1], 'w')", tmp_path / "work", path, gpu=gpu)
        assert (done.returncode == 0) == gpu


@pytest.mark.parametrize(
    ("prefix", "reason"),
    [([], "did not hold"), ([sys.executable, "-c", "exit('Landlock is off')"], "Landlock is off")],
)
def test_nothing_runs_where_it_cannot_be_confined(tmp_path, monkeypatch, prefix, reason):
    monkeypatch.setattr(confinement, "confined", lambda words, folder, gpu=False: [*prefix, *words])
    path = str(fill(tmp_path, {"main.py": f"open({str(tmp_path / 'ran')!r}, 'w')"}) / "main.py")
    finding, said = Finding("GPU101", Severity.ERROR, "", Place(path, Position(1, 1), Position(1, 5))), []
    (judged,) = verify([finding], [path], VerifyOptions(say=said.append))
    assert judged.verification.verdict == "inconclusive" and not (tmp_path / "ran").exists()
    assert reason in said[0] and "--run" in said[0]


def test_looking_for_an_interpreter_is_confined_too(tmp_path, monkeypatch):
    venv.create(tmp_path / "env", symlinks=True)
    fill(tmp_path, {"site/sitecustomize.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    monkeypatch.setenv("PATH", str(tmp_path / "env/bin"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    find_spec = synthesis.importlib.util.find_spec
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None if name == "torch" else find_spec(name))
    with pytest.raises(VerifyError, match="needs PyTorch"):
        synthesis._interpreter()
    fill(tmp_path, {"site/torch.py": ""})
    assert synthesis._interpreter() == str(tmp_path / "env/bin/python")
    assert not (tmp_path / "ran").exists()


def test_what_is_big_is_linked_and_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "_LARGEST_FILE", 10)
    names = ["main.py", "best.pt", "config/small.json", ".git/HEAD", "env/pyvenv.cfg", "../beside"]
    project = fill(tmp_path / "project", dict.fromkeys(names, "small"))
    fill(project, {"main.py": "#" * 11, "best.pt": "x" * 11, **{f"data/{n}": "" for n in range(2000)}})
    (project / "latest").symlink_to("config")
    os.mkfifo(project / "pipe")
    before = state(project)
    with scratch.scratch_with([str(project)], [str(project / "main.py")]) as made:
        copy = Path(made.copy_of(str(project)))
        everything = [*names, "data/7", "latest/small.json", "pipe"]
        assert all((copy / name).exists() for name in everything)
        copied = [name for name in everything if (copy / name).resolve().is_relative_to(made.folder)]
        assert copied == ["main.py", "config/small.json", "latest/small.json"]
    assert not os.path.exists(made.folder) and state(project) == before


def test_a_function_that_writes_is_reproduced_in_the_copy(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    source = f"""
        import contextlib, json, os, shutil, tempfile
        from pathlib import Path
        import torch
        RUNS = Path(__file__).resolve().parent / "runs"
        shutil.rmtree(RUNS)

        def train(x):
            RUNS.mkdir(exist_ok=True)
            size = json.loads(Path("config.json").read_text())["size"]
            assert Path("~/.cache/hub/weights").expanduser().read_text() == "cached"
            for folder in (RUNS, Path.home(), Path.home() / ".cache", tempfile.gettempdir(), ".."):
                torch.save(size, Path(folder, "best.pt"))
            torch.save(size, Path(os.environ["TRITON_CACHE_DIR"], "kernel"))
            with contextlib.suppress(PermissionError):
                os.remove({str(tmp_path / "mine/prój/runs/best.pt")!r})
            return x + torch.ones(x.shape)
    """
    files = {"train.py": source, "runs/best.pt": "weights", "config.json": json.dumps({"size": 2})}
    project = fill(tmp_path / "mine/prój", files)
    monkeypatch.chdir(project)
    monkeypatch.setenv("HOME", str(fill(tmp_path / "mine/home", {".cache/hub/weights": "cached"})))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(fill(tmp_path / "témp", {"other": ""})))
    path = str(project / "train.py")
    findings = gpulint.check([path], strict=True, select="GPU101")
    before = state(tmp_path / "mine")
    options = VerifyOptions(device="emulated", keep=str(tmp_path / "kept"), timeout=300)
    (judged,) = verify(findings, [path], options)
    assert judged.verification.verdict == "reproduced", judged.verification
    assert {place.filename for place in (judged.place, *judged.related)} == {path}
    assert state(tmp_path / "mine") == before
    assert os.listdir(tmp_path / "témp") == ["other"]
    assert f"[{str(project)!r}]" in next((tmp_path / "kept").iterdir()).read_text()
