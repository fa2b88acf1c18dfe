"""The real builder, on a project of one tiny source file."""

import importlib
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from toolchain import ROOT

# Each fork doubles the processes, which saves importing torch in each.
BUILD = """import os, sys
from tiny._build.library import find_or_build
for _ in range(int(sys.argv[1])): os.fork()
sys.stdout.write(f"{find_or_build()}\\n")
"""
# Logs each compilation, and hangs half way through while the file `hang` exists.
COMPILER = """#!/bin/sh
case "$*" in *answer.cpp\\ *)
  for last; do :; done
  echo half > "$last"
  echo compiled >> "{0}/log"
  while [ -e "{0}/hang" ]; do sleep 0.1; done
esac
exec c++ "$@"
"""


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    root = tmp_path / "a folder: $x"
    shutil.copytree(ROOT / "torch_ext/_build", root / "tiny/_build")
    (root / "csrc").mkdir()
    (root / "csrc/answer.cpp").write_text("int answer() { return 42; }\n")
    compiler = tmp_path / "compiler"
    compiler.write_text(COMPILER.format(tmp_path))
    compiler.chmod(0o755)
    (tmp_path / "log").touch()
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    monkeypatch.delenv("TORCH_EXT_NO_COMPILE", raising=False)
    settings = {"CXX": compiler, "TORCH_EXT_CACHE": tmp_path / "cache", "TORCH_EXT_CPU_ONLY": 1}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.syspath_prepend(root)
    modules = {
        name: importlib.import_module(f"tiny._build.{name}")
        for name in ["commands", "gpus", "jobs", "library", "target", "toolchain"]
    }
    yield SimpleNamespace(
        root=root,
        find=modules["library"].find_or_build,
        build=lambda: modules["library"].build_ahead_of_time(
            root / "build", root / "tiny/_C.abi3.so"
        ),
        start=lambda forks=0: subprocess.Popen(
            [sys.executable, "-c", BUILD, str(forks)],
            cwd=root,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ),
        compilations=lambda: len((tmp_path / "log").read_text().split()),
        **modules,
    )
    for name in [name for name in sys.modules if name.partition(".")[0] == "tiny"]:
        del sys.modules[name]


@pytest.fixture
def with_a_gpu(tiny, monkeypatch, tmp_path):
    """An H100 as nvidia-smi reports it, beside a CUDA build of torch."""
    tiny.build()
    monkeypatch.delenv("TORCH_EXT_CPU_ONLY")
    monkeypatch.setattr(torch.version, "cuda", torch.version.cuda or "13.0")
    monkeypatch.setattr(tiny.gpus, "_gpu_devices", lambda: ["nvidia0"])
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho asked >> {tmp_path}/asked; echo 9.0\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
