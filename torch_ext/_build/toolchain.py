"""Finds the compilers, and refuses by name those that would fail."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import torch

from .target import BuildError, capability, numbers

OLDEST_GCC = 11
OLDEST_NVCC = "12.6"


class Toolkit(NamedTuple):
    home: Path
    release: str
    # The capabilities that it can compile for.
    capabilities: set[tuple[int, ...]]
    # Whether a variable names it.
    is_chosen: bool


def _output_of(command: list[str], source: str = "") -> str | None:
    try:
        done = subprocess.run(command, input=source, capture_output=True, text=True)
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None


def as_found_from_here(program: str) -> str:
    """The compilers run in another folder, where a relative path would lead elsewhere."""
    found = shutil.which(program) or program
    return str(Path(found).absolute()) if Path(found).exists() else program


def find_compiler() -> list[str]:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    fix = f"Install g++ {OLDEST_GCC} or later (on Debian, `apt install g++`), or set CXX to one"
    if shutil.which(compiler[0]) is None:
        raise BuildError(f"there is no C++ compiler named {compiler[0]}. {fix}")
    probe = "#include <concepts>\n#include <omp.h>\n_GLIBCXX_RELEASE"
    output = _output_of([*compiler, "-std=c++20", "-fopenmp", "-E", "-P", "-xc++", "-"], probe)
    if not output:
        raise BuildError(f"{compiler[0]} lacks C++20 or OpenMP. {fix}")
    # The release of its C++ library, on which a clang depends too.
    if (release := output.split()[-1]).isdigit() and int(release) < OLDEST_GCC:
        raise BuildError(f"{compiler[0]} is g++ {release}, or has its headers. {fix}")
    # It may be a wrapper and then a compiler, as with ccache.
    return [as_found_from_here(word) if shutil.which(word) else word for word in compiler]


def find_ninja() -> str:
    # Its package puts it beside the interpreter, which need not be on PATH.
    folders = [sysconfig.get_path("scripts"), *(f"{folder}/bin" for folder in sys.path)]
    folders += [sysconfig.get_path("scripts", "posix_user")]
    found = shutil.which("ninja") or shutil.which("ninja", path=os.pathsep.join(folders))
    if found is None:
        raise BuildError("compiling needs ninja: pip install ninja")
    return found


def _toolkits() -> list[Toolkit]:
    """Each folder that has nvcc and its headers."""
    on_path = shutil.which("nvcc")
    chosen = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    guesses = [
        *chosen,
        on_path and Path(on_path).resolve().parents[1],
        # NVIDIA's wheels.
        *(home for folder in sys.path for home in sorted(Path(folder).glob("nvidia/cu[0-9]*"))),
        *sorted(Path("/usr/local").glob("cuda*")),
    ]
    found: dict[Path, Toolkit] = {}
    for guess in filter(None, guesses):
        home = Path(guess).absolute()
        headers = [
            *home.glob("include/cuda_runtime.h"),
            *home.glob("targets/*/include/cuda_runtime.h"),
        ]
        banner = _output_of([f"{home}/bin/nvcc", "--version"]) if headers else None
        if release := re.search(r"release (\d+\.\d+)", banner or ""):
            listed = _output_of([f"{home}/bin/nvcc", "--list-gpu-arch"]) or ""
            capabilities = {divmod(number, 10) for number in numbers(listed)}
            found.setdefault(home, Toolkit(home, release[1], {*capabilities}, guess in chosen))
    return list(found.values())


def _why_not(toolkit: Toolkit, major: int, architectures: tuple[str, ...]) -> str | None:
    if numbers(toolkit.release)[0] != major:
        return "another major version"
    if numbers(toolkit.release) < numbers(OLDEST_NVCC):
        return f"older than {OLDEST_NVCC}"
    lacking = [name for name in architectures if capability(name) not in toolkit.capabilities]
    return f"cannot compile for {', '.join(lacking)}" if lacking else None


def has_a_toolkit_of_torchs_cuda() -> bool:
    major = numbers(str(torch.version.cuda))[0]
    return any(numbers(toolkit.release)[0] == major for toolkit in _toolkits())


def find_toolkit(architectures: tuple[str, ...] = ()) -> Path:
    """Of those that suit torch and the GPUs, the one that a variable names, or else the newest."""
    major = numbers(str(torch.version.cuda))[0]
    found = [(toolkit, _why_not(toolkit, major, architectures)) for toolkit in _toolkits()]
    if suitable := [toolkit for toolkit, fault in found if fault is None]:
        chosen = [toolkit for toolkit in suitable if toolkit.is_chosen][:1]
        return max(chosen or suitable, key=lambda toolkit: numbers(toolkit.release)).home
    others = ", ".join(f"{toolkit.release} in {toolkit.home} ({fault})" for toolkit, fault in found)
    # NVIDIA has no wheel of nvcc before CUDA 13.
    wheels = "Run `pip install 'cuda-toolkit[nvcc,cccl]'`, or set" if major >= 13 else "Set"
    raise BuildError(
        f"torch {torch.__version__} needs nvcc {major}.x, and found {others or 'none'}. {wheels} "
        "CUDA_HOME to a toolkit that suits. To use only the CPU, set TORCH_EXT_CPU_ONLY=1"
    )
