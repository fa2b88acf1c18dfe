"""The package as a user gets it, outside the checkout."""

import os
import re

import pytest
import torch
from op_table import OPS
from toolchain import ROOT, copy_of_the_project, python, succeeded

import torch_ext
from torch_ext import __main__, _self_check


@pytest.mark.slow
def test_an_sdist_installs_and_compiles_at_first_import(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    copy_of_the_project(source)
    make_sdist = "from setuptools import build_meta; print(build_meta.build_sdist('dist'))"
    sdist = source / "dist" / succeeded(python("-c", make_sdist, folder=source)).split()[-1]
    install = ["-m", "pip", "install", "--no-deps", "--target", site, sdist]
    # Isolation needs a package index, which only CI is sure to have.
    if os.environ.get("TORCH_EXT_REQUIRE_TOOLS"):
        succeeded(python(*install, folder=tmp_path))
    else:
        offline = [*install, "--no-build-isolation", "--no-index"]
        succeeded(python(*offline, folder=tmp_path, TORCH_EXT_NO_COMPILE="1"))
    assert not list(site.rglob("*.so"))
    (metadata,) = site.glob("*.dist-info/METADATA")
    assert "Requires-Dist: torch\n" in metadata.read_text()

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*")}

    assert files(site / "torch_ext/csrc") == files(ROOT / "csrc")
    modules = {path for path in files(ROOT / "torch_ext") if path.suffix == ".py"}
    assert modules - files(site / "torch_ext") == set()

    # Unoptimised, since it only has to work.
    settings = {"TORCH_EXT_CACHE": str(tmp_path / "cache"), "TORCH_EXT_CXXFLAGS": "-O0"}
    settings |= {"TORCH_EXT_CPU_ONLY": "1"}
    first = python("-m", "torch_ext", folder=site, **settings)
    assert re.search(r"cpu: (\d+) of \1 checks passed", succeeded(first))
    assert f"{tmp_path}/cache/torch-" in first.stdout
    assert re.search(r"compiling for torch .*\[\d+/\d+\] link", first.stderr, re.DOTALL)

    heavy = "{'torch._dynamo', 'setuptools', 'scipy', 'torch_geometric'} & set(sys.modules)"
    script = f"import sys, torch, torch_ext; print({heavy}, torch.cuda.is_initialized())"
    warm = python("-c", script, folder=site, TORCH_EXT_NO_COMPILE="1", **settings)
    assert (succeeded(warm), warm.stderr) == ("set() False\n", "")


@pytest.mark.slow
def test_a_deleted_source_is_not_shipped_and_a_failed_import_gives_the_versions(tmp_path):
    copy_of_the_project(tmp_path)
    stale = tmp_path / "staged/torch_ext/csrc/deleted.cpp"
    stale.parent.mkdir(parents=True)
    stale.touch()
    settings = {"TORCH_EXT_NO_COMPILE": "1", "TORCH_EXT_CACHE": str(tmp_path / "cache")}
    succeeded(python("setup.py", "build_py", "-d", "staged", folder=tmp_path, **settings))
    assert not stale.exists()
    said = python("-m", "torch_ext", folder=tmp_path / "staged", **settings).stderr
    assert re.search(r"forbids compiling.*\n\(torch 2.* Python 3", said)


@pytest.mark.gpu
@pytest.mark.slow
def test_gpu_kernels_are_compiled_by_the_calls_that_need_them(tmp_path):
    copy_of_the_project(tmp_path)
    # One is first needed in a graph capture, and one on the thread of a backward pass.
    script = """
import torch, torch_ext
ids, graph = torch.tensor([0, 0, 1]).cuda(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    indptr = torch_ext.index_to_ptr(ids, 2)
graph.replay()
values = torch.ones(2).cuda().requires_grad_()
torch_ext.segment_gather(values, indptr, 3).sum().backward()
print(indptr.tolist(), values.grad.tolist())
"""
    settings = {"folder": tmp_path, "TORCH_EXT_CACHE": str(tmp_path / "cache")}
    runs = [python("-c", script, **settings) for _ in range(2)]
    assert [succeeded(done) for done in runs] == ["[0, 2, 3] [2.0, 1.0]\n"] * 2
    assert [done.stderr.count("the first call that needs") for done in runs] == [3, 0]
    assert len(list(tmp_path.glob("cache/*/kernels/*.so"))) == 3


def test_the_report_runs_every_op(device):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert set(_self_check.check(device).values()) == {None}
    called = {event.name for event in profile.events()}
    assert {f"torch_ext::{op.name.partition('.')[0]}" for op in OPS} <= called


def test_the_report_shows_a_wrong_answer(monkeypatch, capsys):
    monkeypatch.setattr(torch_ext, "all_true", lambda flags: ~flags.all())
    assert __main__.main() == 1
    report = capsys.readouterr().out
    assert "all_true FAILED on cpu" in report
    assert torch.__version__ in report
