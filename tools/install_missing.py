"""Installs the packages of one group that this Python lacks. Replaces none that it has."""

import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

# As a package of its own, since importing torch_ext needs torch and compiles.
sys.path.append(str(Path(__file__).resolve().parents[1] / "torch_ext"))
from _build import torch_range

BUILD = [torch_range.requirement(), "setuptools>=64", "ninja", "numpy"]
DEMO = [*BUILD, "scipy", "tqdm"]
# Pinned, because it parses the docstrings for both the tests and the reference.
GRIFFE = "griffelib==2.5.*"
TEST = [*DEMO, "hypothesis", "matplotlib", "pytest", "pytest-xdist", "torch_geometric"]
TEST += [GRIFFE, "onnxruntime", "onnxscript", "pymetis", "vesin"]
# Pinned, because each release formats and warns differently.
RUFF = "ruff==0.17.*"
LINT = [*TEST, "clang-format==22.1.*", "clang-tidy==22.1.*", "mypy==2.5.*", RUFF]
# Ruff lays out the reference's signatures.
DOCS = ["mkdocs==1.6.*", "mkdocs-material==9.8.*", "mkdocstrings==1.0.*", RUFF]
DOCS += [GRIFFE, "mkdocstrings-python==2.0.*"]
GROUPS = {"build": BUILD, "demo": DEMO, "test": TEST, "lint": LINT, "docs": DOCS}


def is_missing(requirement: str) -> bool:
    return not any(metadata.distributions(name=re.split("[<>=]", requirement)[0]))


def install(requirements: list[str]) -> None:
    if requirements and subprocess.call([sys.executable, "-m", "pip", "install", *requirements]):
        sys.exit(f"Install these for {sys.executable}, then try again: {' '.join(requirements)}")


def nvcc_wheels() -> list[str]:
    """The extra `nvcc`, if the CUDA kernels are wanted and there is no toolkit for them."""
    from _build import gpus, target, toolchain

    try:
        if target.why_cpu_only() or not (target.listed_architectures() or gpus.gpu_architectures()):
            return []
        toolchain.find_toolkit()
    except target.BuildError:
        # Torch pins this package to its own CUDA, and so its nvcc too.
        if (
            not is_missing("cuda-toolkit")
            and int(metadata.version("cuda-toolkit").split(".")[0]) >= 13
        ):
            return [f"cuda-toolkit[nvcc,cccl]=={metadata.version('cuda-toolkit')}"]
    return []


if __name__ == "__main__":
    install(list(filter(is_missing, GROUPS[sys.argv[1]])))
    if sys.argv[1] == "build":
        install(nvcc_wheels())
