"""examples/distributed_training.py, under torchrun."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from inputs import assert_same
from toolchain import ROOT, need_pyg, python, succeeded

need_pyg()

pytestmark = pytest.mark.slow


def torchrun(processes, *arguments, device="cpu"):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = ["--master-addr", "127.0.0.1", "--master-port", unused.getsockname()[1]]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", processes, "--max-restarts", 1]
    return [*launcher, *address, "examples/distributed_training.py", "--device", device, *arguments]


def accuracy_in(printed):
    return float(re.search(r"test accuracy: ([0-9.]+)", printed)[1])


def workers_of(launcher):
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\nPPid:\t{launcher.pid}\n" in status.read_text():
                yield int(status.parent.name)
        except OSError:
            continue


def test_a_killed_run_resumes_to_the_same_weights_and_loads_with_fewer_processes(tmp_path):
    options, folder = ["--nodes", 2000, "--epochs", 60], tmp_path / "checkpoints"
    printed = succeeded(python(*torchrun(3, *options, "--save", tmp_path / "whole")))
    assert accuracy_in(printed) > 85

    options += ["--checkpoints", folder]
    command = [sys.executable, *map(str, torchrun(3, *options, "--save", tmp_path / "resumed"))]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True
    ) as job:
        try:
            while job.poll() is None and not any(folder.glob("*/.metadata")):
                time.sleep(0.005)
            os.kill(max(workers_of(job)), signal.SIGKILL)
            resumed = job.communicate(timeout=300)[0]
        finally:
            job.terminate()
    assert job.returncode == 0
    assert re.search(r"resuming after epoch [1-5]0\n", resumed)
    assert_same(torch.load(tmp_path / "resumed"), torch.load(tmp_path / "whole"))
    assert sorted(path.name for path in folder.iterdir()) == ["epoch-50", "epoch-60"]

    fewer = succeeded(python(*torchrun(2, *options, "--metis", "--save", tmp_path / "fewer")))
    assert "resuming after epoch 60" in fewer
    assert accuracy_in(fewer) == accuracy_in(printed)
    assert_same(torch.load(tmp_path / "fewer"), torch.load(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("processes", "device"), [(2, "cpu"), pytest.param(1, "cuda", marks=pytest.mark.gpu)]
)
def test_a_gcn_classifies_cora(processes, device, graph_folder):
    options = ["--graph", graph_folder / "cora.npz", "--model", "gcn", "--epochs", 30]
    assert accuracy_in(succeeded(python(*torchrun(processes, *options, device=device)))) > 78


def test_the_benchmark_counts_what_is_sent():
    table = succeeded(python("-m", "benchmarks.distributed", "--ranks", 2, "--shrink", 10))
    assert re.search(r"\| uniform \| 2 \| [0-9.]+ \| GCN 1\.000, SAGE 1\.000", table)
