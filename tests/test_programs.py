"""The demo, the benchmarks and the build, as a user runs them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.harness import Case, Harness, WrongResultError

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def run(*arguments, folder=ROOT, **environment):
    environment = {**os.environ, "PYTHONPATH": str(folder), **environment}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def demo_auc(*arguments):
    done = run("examples/link_prediction.py", *arguments)
    assert done.returncode == 0, done.stderr
    return float(re.search(r"held-out AUC: (.*)\n$", done.stdout)[1])


@pytest.mark.parametrize("flags", [[], ["--compile"]], ids=["eager", "compiled"])
def test_the_demo_learns(flags, device):
    # Degree alone gives about 0.6.
    assert demo_auc("--device", device, "--epochs", 4, *flags) > 0.9


def test_the_demo_learns_a_real_graph(graph_folder):
    assert demo_auc("--graph", graph_folder / "wiki_vote.npz", "--epochs", 3) > 0.92


def test_the_demo_explains_a_bad_graph(tmp_path):
    path = tmp_path / "tiny.mtx"
    path.write_text("%%MatrixMarket matrix coordinate pattern general\n3 3 1\n1 2\n")
    done = run("examples/link_prediction.py", "--graph", path)
    assert done.returncode == 1
    assert done.stderr.endswith("error: the graph has 1 links, too few to hold some out\n")


def test_the_benchmarks_write_their_reports(device, tmp_path):
    options = ["--device", device, "--shrink", 10, "--repeats", 1, "--no-compile"]
    done = run("-m", "benchmarks", *options, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / f"{device}.json").read_text())
    assert report["machine"]["torch"] == torch.__version__
    assert {"fill_", "all_true", "search", "csr_find"} < {r["group"] for r in report["results"]}
    assert "| csr_find | rmat, int32 |" in (tmp_path / f"{device}.md").read_text()
    assert (tmp_path / f"{device}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("wrong", ["torch_ext", "eager"])
def test_the_harness_refuses_a_wrong_result(wrong):
    ours, eager = (lambda name=name: torch.tensor(name != wrong) for name in ["torch_ext", "eager"])
    case = Case("group", "name", ours, {"eager": eager}, expected=torch.tensor(True))
    with pytest.raises(WrongResultError, match=f"{wrong} gave a wrong result"):
        Harness(torch.device("cpu"), repeats=1, copy_bytes=1024).measure(case)


def test_a_build_without_cuda_says_so_and_works(tmp_path):
    for name in ["csrc", "torch_ext"]:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.so"))
    for name in ["setup.py", "pyproject.toml", "README.md"]:
        shutil.copy(ROOT / name, tmp_path)
    assert "has not been compiled" in run("-c", "import torch_ext", folder=tmp_path).stderr

    done = run("setup.py", "build_ext", "--inplace", folder=tmp_path, TORCH_EXT_CPU_ONLY="1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "building for the CPU only" in done.stderr

    script = "import torch, torch_ext; print(torch_ext.fill_(torch.zeros(1, device='{}'), 2))"
    assert run("-c", script.format("cpu"), folder=tmp_path).stdout == "tensor([2.])\n"
    if torch.cuda.is_available():
        refusal = run("-c", script.format("cuda"), folder=tmp_path).stderr
        assert re.search("built without CUDA.* rebuild", refusal)
