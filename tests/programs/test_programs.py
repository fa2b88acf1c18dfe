"""The examples and the benchmarks, as a user runs them."""

import argparse
import json
import re
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from inputs import assert_same
from options import add_run_options, parsed
from toolchain import ROOT, need_pyg, python, succeeded

from benchmarks import endurance, scaling
from benchmarks.harness import Case, Harness, WrongResultError

pytestmark = pytest.mark.slow


def demo_auc(*arguments, launcher=()):
    done = python(*launcher, "examples/link_prediction.py", *arguments)
    succeeded(done)
    return float(re.search(r"held-out AUC: (.*)\n$", done.stdout)[1])


@pytest.mark.parametrize("flags", [[], ["--compile"]], ids=["eager", "compiled"])
def test_the_demo_learns(flags, device):
    # Degree alone gives 0.54.
    assert demo_auc("--device", device, "--epochs", 4, *flags) > 0.9


def test_the_demo_learns_a_real_graph(graph_folder):
    # Degree alone gives 0.87.
    assert demo_auc("--graph", graph_folder / "wiki_vote.npz", "--epochs", 3) > 0.92


@pytest.fixture
def torchrun():
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return [*launcher, "--master-port", unused.getsockname()[1]]


def test_two_processes_train_what_one_does(torchrun, tmp_path):
    options = ["--device", "cpu", "--epochs", 2, "--batch-size", 5000, "--save"]
    alone = demo_auc(*options, tmp_path / "one.pt")
    assert demo_auc(*options, tmp_path / "two.pt", launcher=torchrun) == pytest.approx(alone, 1e-3)
    one, two = torch.load(tmp_path / "one.pt"), torch.load(tmp_path / "two.pt")
    assert (one - two).norm() < 0.01 * one.norm()


def classify(*arguments):
    done = python("examples/node_classification.py", *arguments)
    return float(re.search(r"test (?:accuracy|ROC AUC): ([0-9.]+)", succeeded(done))[1])


def test_a_gcn_classifies_cora(graph_folder):
    assert classify("--graph", graph_folder / "cora.npz") > 79.5


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("model", "graph", "least"),
    [("gat", "cora", 81.5), ("gat", "citeseer", 70), ("gatv2", "tolokers", 78)],
)
def test_attention_on_real_graphs(model, graph, least, graph_folder):
    assert classify("--model", model, "--graph", graph_folder / f"{graph}.npz") > least


@pytest.mark.parametrize("model", [pytest.param("gatv2", marks=pytest.mark.gpu), "transformer"])
def test_attention_finds_the_mines(model, device, graph_folder):
    options = ["--model", model, "--device", device, "--epochs", 50]
    # Guessing gives 50.
    assert classify("--graph", graph_folder / "minesweeper.npz", *options) > 80


@pytest.mark.parametrize("model", ["gcn", "gat"])
def test_one_seed_trains_the_same_weights_twice(model, device, tmp_path):
    options = ["--model", model, "--device", device, "--epochs", 200, "--amp", "--save"]
    # There are seven classes.
    assert min(classify(*options, tmp_path / name) for name in ["first", "second"]) > 85
    assert_same(torch.load(tmp_path / "first"), torch.load(tmp_path / "second"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("model", "least"), [("gcn", 85), ("gat", 85), ("gatv2", 70), ("transformer", 70)]
)
def test_a_compiled_classifier_learns(model, least):
    assert classify("--model", model, "--epochs", 200, "--compile", "--amp") > least


def train_on_samples(*arguments, launcher=()):
    need_pyg()
    done = python(*launcher, "examples/sampled_training.py", "--epochs", 20, *arguments)
    return float(re.search(r"test (?:accuracy|ROC AUC): ([0-9.]+)", succeeded(done))[1])


def test_two_processes_train_on_samples(torchrun):
    # The last batch has one seed, so one process has only padding. There are seven classes.
    assert train_on_samples("--device", "cpu", "--batch-size", 139, launcher=torchrun) > 85


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [[], ["--compile"]], ids=str)
def test_replayed_samples_train_the_same_weights_twice(flags, tmp_path):
    for name in ["first", "second"]:
        options = ["--cuda-graph", "--batch-size", 60, "--save", tmp_path / name]
        assert train_on_samples(*options, *flags) > 85
    assert_same(torch.load(tmp_path / "first"), torch.load(tmp_path / "second"))


@pytest.mark.parametrize("graph", ["cora", pytest.param("tolokers", marks=pytest.mark.gpu)])
def test_samples_train_as_well_as_the_full_graph(graph, graph_folder):
    options = ["--graph", graph_folder / f"{graph}.npz"]
    # One seed alone varies by a point.
    assert train_on_samples(*options) > train_on_samples(*options, "--full-graph") - 2


def regression_errors(*arguments):
    """(the model's, that of the mean alone)"""
    need_pyg()
    done = python("examples/graph_regression.py", *arguments)
    return tuple(map(float, re.search(r"error: (\S+), against (\S+)", succeeded(done)).groups()))


@pytest.mark.parametrize(
    "flags",
    [["--device", "cpu"]]
    + [pytest.param(flags, marks=pytest.mark.gpu) for flags in [[], ["--cuda-graph"]]],
    ids=str,
)
def test_a_gine_learns_molecules_and_repeats_its_bits(flags, tmp_path):
    for name in ["first", "second"]:
        options = ["--epochs", 1, "--batch-size", 16, "--save", tmp_path / name]
        error, of_the_mean = regression_errors(*flags, *options)
        assert error < 0.6 * of_the_mean
    assert_same(torch.load(tmp_path / "first"), torch.load(tmp_path / "second"))


def force_field_errors(*arguments):
    """Each as a share of its baseline's."""
    need_pyg()
    printed = succeeded(python("examples/force_field.py", "--width", 16, *arguments))
    return [float(a) / float(b) for a, b in re.findall(r"error: (\S+), against (\S+)", printed)]


def test_a_schnet_learns_energies_and_forces_and_repeats_its_bits(device, tmp_path):
    for name in ["first", "second"]:
        options = ["--device", device, "--epochs", 4, "--save", tmp_path / name]
        of_energies, of_forces = force_field_errors(*options)
        assert max(of_energies, of_forces) < 0.6
    assert_same(torch.load(tmp_path / "first"), torch.load(tmp_path / "second"))


def test_a_schnet_learns_qm9(graph_folder, tmp_path):
    with np.load(graph_folder / "qm9.npz") as qm9:
        ptr = qm9["ptr"][:2001]
        atoms = {name: qm9[name][: ptr[-1]] for name in ["z", "pos"]}
        np.savez(tmp_path / "some.npz", ptr=ptr, y=qm9["y"][:2000], **atoms)
    options = ["--graph", tmp_path / "some.npz", "--target", 7, "--epochs", 3]
    assert force_field_errors(*options)[0] < 0.8


def test_the_demo_explains_a_bad_graph(tmp_path):
    path = tmp_path / "tiny.mtx"
    path.write_text("%%MatrixMarket matrix coordinate pattern general\n3 3 1\n1 2\n")
    done = python("examples/link_prediction.py", "--graph", path)
    assert done.returncode == 1
    assert done.stderr.endswith("error: the graph has 1 links, too few to hold some out\n")


@pytest.mark.parametrize(
    "command",
    [
        ["examples/link_prediction.py", "--save", "no/such/folder/e.pt"],
        ["examples/node_classification.py", "--save", "no/such/folder/e.pt"],
        ["-m", "benchmarks", "--out", "README.md/results"],
    ],
    ids=lambda command: command[-3],
)
def test_a_result_that_could_not_be_saved_is_never_worked_for(command):
    done = python(*command)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.search(f"cannot write .*{command[-1]}: ", done.stderr)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--graph", "README.md", "--save", "docs/../README.md"], "would overwrite the file of"),
        (["--seed", str(2**70)], "--seed must fit in 64 bits"),
    ],
)
def test_shared_options_that_are_refused(options, message, monkeypatch, capsys):
    parser = argparse.ArgumentParser()
    add_run_options(parser, "any")
    parser.add_argument("--save", type=Path)
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("sys.argv", ["example", *options])
    with pytest.raises(SystemExit):
        parsed(parser)
    assert message in capsys.readouterr().err


def test_the_benchmarks_write_their_reports(device, tmp_path):
    options = ["--device", device, "--shrink", 10, "--repeats", 1, "--no-compile"]
    done = python("-m", "benchmarks", *options, "--out", tmp_path)
    succeeded(done)
    report = json.loads((tmp_path / f"{device}.json").read_text())
    assert report["machine"]["torch"] == torch.__version__
    assert {"fill_", "all_true", "search", "csr_find", "from_coo", "spmm"} < {
        r["group"] for r in report["results"]
    }
    assert "| csr_find | rmat, int32 |" in (tmp_path / f"{device}.md").read_text()
    assert (tmp_path / f"{device}.png").read_bytes().startswith(b"\x89PNG")


def test_scaling_times_every_job(device):
    table = succeeded(python("-m", "benchmarks.scaling", "--device", device, "--nodes", 256))
    assert re.findall(r"^\| (\w+) \| [0-9]", table, re.MULTILINE) == scaling.available_jobs()


@pytest.mark.parametrize("leaks", [False, True])
def test_endurance_tells_a_leak(leaks, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import torch\n"
        "optimizer, kept = torch.optim.SGD([torch.ones(1, requires_grad=True)]), []\n"
        "while True:\n"
        f"    kept.append(torch.ones({2**16 if leaks else 0}))\n"
        "    optimizer.step()\n"
    )
    succeeded(python("-m", "benchmarks.memory_watch", tmp_path, 100, script))
    readings = json.loads((tmp_path / "0.json").read_text())["resident"]
    assert endurance.report("train", "resident", readings) != leaks


@pytest.mark.parametrize("wrong", ["torch_ext", "eager"])
def test_the_harness_refuses_a_wrong_result(wrong):
    ours, eager = (lambda name=name: torch.tensor(name != wrong) for name in ["torch_ext", "eager"])
    case = Case("group", "name", ours, {"eager": eager}, expected=torch.tensor(True))
    with pytest.raises(WrongResultError, match=f"{wrong} gave a wrong result"):
        Harness(torch.device("cpu"), repeats=1, copy_bytes=1024).measure(case)
