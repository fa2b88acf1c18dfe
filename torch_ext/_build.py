"""The extension's sources and flags. Imports nothing of the package, so setup.py can run it."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils import cpp_extension

# For a build that sees no GPU: machine code for Turing to Hopper, and PTX for all that came later.
DEFAULT_ARCHITECTURES = "7.5;8.0;9.0+PTX"


@dataclass(frozen=True)
class BuildSpec:
    sources: list[Path]
    headers: list[Path]
    include_dirs: list[Path]
    cxx_flags: list[str]
    nvcc_flags: list[str]
    link_flags: list[str]
    with_cuda: bool


def find_toolkit() -> Path | None:
    """The folder with nvcc and its headers.

    Torch takes the folder above the nvcc on PATH, which is wrong for a link or a wrapper script.
    """
    on_path = shutil.which("nvcc")
    guesses = [cpp_extension.CUDA_HOME, on_path and Path(on_path).resolve().parents[1]]
    for guess in filter(None, [*guesses, "/usr/local/cuda"]):
        home = Path(guess)
        headers = [*home.glob("include/cuda.h"), *home.glob("targets/*/include/cuda.h")]
        if headers and (home / "bin/nvcc").exists():
            return home
    return None


def why_no_cuda() -> str | None:
    """The reason that this build leaves out the CUDA kernels, or None if it has them."""
    if os.environ.get("TORCH_EXT_CPU_ONLY") == "1":
        return "TORCH_EXT_CPU_ONLY=1 is set"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is not a CUDA build"
    toolkit = find_toolkit()
    if toolkit is None:
        return "no CUDA toolkit was found; put nvcc on PATH or set CUDA_HOME"
    banner = subprocess.check_output([toolkit / "bin/nvcc", "--version"], text=True)
    major = torch.version.cuda.partition(".")[0]
    if f"release {major}." not in banner:
        return f"torch needs nvcc {major}.x, which {toolkit} is not; set CUDA_HOME to one that is"
    return None


def prepare_cuda_build() -> None:
    """Tells torch where the toolkit is and, if it sees no GPU to ask, what to compile for."""
    cpp_extension.CUDA_HOME = str(find_toolkit())
    if not os.environ.get("TORCH_CUDA_ARCH_LIST") and not torch.cuda.is_available():
        os.environ["TORCH_CUDA_ARCH_LIST"] = DEFAULT_ARCHITECTURES


def describe(csrc: Path) -> BuildSpec:
    with_cuda = why_no_cuda() is None
    shared_flags = ["-std=c++20", "-O3"]
    return BuildSpec(
        sources=sorted([*csrc.rglob("*.cpp"), *(csrc.rglob("*.cu") if with_cuda else ())]),
        headers=sorted(csrc.rglob("*.h")),
        include_dirs=[csrc.resolve(), csrc.resolve() / "include"],
        cxx_flags=[
            *shared_flags,
            "-g0",
            "-fvisibility=hidden",
            # Lets a loop that chooses between floats vectorise. No result changes.
            "-fno-trapping-math",
            # Without it, at::parallel_for silently runs on one thread.
            "-fopenmp",
            *(["-DTORCH_EXT_WITH_CUDA"] if with_cuda else []),
        ],
        nvcc_flags=[*shared_flags, "-Xcompiler=-fvisibility=hidden"],
        link_flags=["-fopenmp"],
        with_cuda=with_cuda,
    )
