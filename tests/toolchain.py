"""Runs compilers and other programs for the tests."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from torch_ext._build.target import BuildError
from torch_ext._build.toolchain import find_toolkit

ROOT = Path(__file__).parents[1]


def run(*command, folder=ROOT, timeout=900, **variables):
    environment = {**os.environ, "PYTHONPATH": str(folder), **variables}
    return subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def succeeded(done):
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def need(found, what):
    """Skips the test without a tool, unless TORCH_EXT_REQUIRE_TOOLS is set, as in CI."""
    if not found:
        if os.environ.get("TORCH_EXT_REQUIRE_TOOLS"):
            pytest.fail(f"needs {what}")
        pytest.skip(f"needs {what}", allow_module_level=True)
    return found


def need_pyg():
    need(importlib.util.find_spec("torch_geometric"), "PyG")


def toolkit():
    try:
        return need(torch.version.cuda, "a CUDA build of torch") and find_toolkit()
    except BuildError as error:
        return need(False, f"the CUDA toolkit: {error}")


def nvcc():
    architecture = "native" if torch.cuda.is_available() else "sm_90"
    return [toolkit() / "bin/nvcc", "-std=c++17", "--extended-lambda", f"-arch={architecture}"]


def googletest():
    found = run("c++", "-E", "-xc++", "-include", "gtest/gtest.h", os.devnull).returncode == 0
    need(found, "GoogleTest (libgtest-dev)")
    return ["-lgtest", "-lgtest_main"]


def copy_of_the_project(folder):
    for name in ["csrc", "torch_ext"]:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so"))
    for name in ["setup.py", "pyproject.toml", "README.md", "MANIFEST.in"]:
        shutil.copy(ROOT / name, folder)
