"""Faults of several processes, shown by running them on emulated GPUs."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and Gloo on the loopback")

JOB = """
import os
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

local = int(os.environ["LOCAL_RANK"])
open(f"{os.getpid()}.pid", "w").close()
torch.cuda.set_device(local)
dist.init_process_group("nccl")
model = DistributedDataParallel(torch.nn.BatchNorm1d(2).cuda(), device_ids=[local])
model(torch.rand(3, 2, device="cuda")).sum().backward()
total = torch.ones(1, device="cuda")
dist.all_reduce(total)
if local == 0:
    torch.save(model.state_dict(), "last.pt")
dist.barrier()
model.load_state_dict(torch.load("last.pt"))
if local == 0:
    dist.all_reduce(total)
dist.barrier()
"""
SUITE = """
import multiprocessing
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def train(rank, store, steps, joins):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", init_method=f"file://{store}", rank=rank, world_size=2)
    model = DistributedDataParallel(torch.nn.Linear(2, 1).cuda())
    with model.join(enable=joins):
        for _ in range(steps[rank]):
            model(torch.rand(3, 2, device="cuda")).sum().backward()
    dist.destroy_process_group()


def test_uneven(tmp_path):
    torch.multiprocessing.spawn(train, (tmp_path / "store", (1, 2), False), nprocs=2)


def test_joined(tmp_path):
    torch.multiprocessing.spawn(train, (tmp_path / "store", (1, 2), True), nprocs=2)


def ones(size):
    return torch.ones(size, device="cuda").tolist()


def test_forked():
    torch.cuda.init()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(ones, [1])
"""


def run(folder, *words):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", *words]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def test_torchrun_is_stopped_with_each_ranks_line(tmp_path):
    (tmp_path / "job.py").write_text(JOB.lstrip(), encoding="utf-8")
    launch = f"{sys.executable} -m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = f"{launch} --local-addr 127.0.0.1 --nproc-per-node 2 job.py"
    done = run(
        tmp_path,
        "gpulint",
        "--isolated",
        "--select=GPU601,GPU602",
        "--verify",
        "--run",
        command,
        "--output-format",
        "json",
        ".",
    )
    found = {one["code"]: one for one in json.loads(done.stdout)}
    verdicts = {code: (one["location"]["row"], one["verification"]["verdict"]) for code, one in found.items()}
    assert verdicts == {"GPU601": (17, "confirmed"), "GPU602": (19, "confirmed")}, done.stderr
    assert found["GPU602"]["verification"]["evidence"] == (
        "rank 0 calls `all_reduce` on a tensor of size 1 (job.py:19); rank 1 calls `barrier` (job.py:20)"
    )
    assert [os.path.exists(f"/proc/{one.stem}") for one in tmp_path.glob("*.pid")] == [False, False]


def test_the_plugin_names_uneven_ranks_and_a_fork(tmp_path):
    (tmp_path / "test_job.py").write_text(SUITE.lstrip(), encoding="utf-8")
    done = run(tmp_path, "pytest", "--gpulint", "--gpulint-gpus=2", "--gpulint-json=found.json", "-rA")
    found = json.loads((tmp_path / "found.json").read_text(encoding="utf-8"))
    assert sorted((one["code"], one["location"]["row"]) for one in found) == [("GPU602", 13), ("GPU603", 31)]
    assert "PASSED test_job.py::test_joined" in done.stdout
    assert "rank 0 has finished (test_job.py:14); rank 1 runs DDP's second step" in done.stdout
