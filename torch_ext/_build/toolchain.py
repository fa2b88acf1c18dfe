"""The compilers, and their flags. A change to this file makes every library stale."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import torch

from .target import SOURCES, BuildError, Target

TORCH = Path(torch.__file__).resolve().parent


def _output_of(command: list[str], source: str = "") -> str | None:
    try:
        done = subprocess.run(command, input=source, capture_output=True, text=True)
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None


def find_compiler() -> list[str]:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    fix = "Install g++ 10 or later (on Debian, `apt install g++`), or set CXX to such a compiler"
    if shutil.which(compiler[0]) is None:
        raise BuildError(f"there is no C++ compiler named {compiler[0]}. {fix}")
    probe = "#include <concepts>\n#include <omp.h>\n"
    if (
        _output_of([*compiler, "-std=c++20", "-fopenmp", "-fsyntax-only", "-xc++", "-"], probe)
        is None
    ):
        raise BuildError(f"{compiler[0]} lacks C++20 or OpenMP. {fix}")
    return compiler


def find_ninja() -> str:
    # Its package puts it beside the interpreter, which need not be on PATH.
    folders = [sysconfig.get_path("scripts"), *(f"{folder}/bin" for folder in sys.path)]
    folders += [sysconfig.get_path("scripts", "posix_user")]
    found = shutil.which("ninja") or shutil.which("ninja", path=os.pathsep.join(folders))
    if found is None:
        raise BuildError("compiling needs ninja: pip install ninja")
    return found


def _toolkits() -> dict[Path, str]:
    """Each folder that has nvcc and its headers, and its version, in order of preference."""
    on_path = shutil.which("nvcc")
    guesses = [
        os.environ.get("CUDA_HOME"),
        os.environ.get("CUDA_PATH"),
        on_path and Path(on_path).resolve().parents[1],
        # NVIDIA's wheels.
        *(home for folder in sys.path for home in sorted(Path(folder).glob("nvidia/cu[0-9]*"))),
        *sorted(Path("/usr/local").glob("cuda*")),
    ]
    found = {}
    for home in (Path(guess).absolute() for guess in guesses if guess):
        headers = [
            *home.glob("include/cuda_runtime.h"),
            *home.glob("targets/*/include/cuda_runtime.h"),
        ]
        banner = _output_of([f"{home}/bin/nvcc", "--version"]) if headers else None
        if release := re.search(r"release (\d+\.\d+)", banner or ""):
            found[home] = release[1]
    return found


def find_toolkit() -> Path:
    major = str(torch.version.cuda).partition(".")[0]
    found = _toolkits()
    for home, release in found.items():
        if release.partition(".")[0] == major:
            return home
    others = ", ".join(f"{release} in {home}" for home, release in found.items())
    # NVIDIA has no wheel of nvcc before CUDA 13.
    wheels = "Run `pip install 'cuda-toolkit[nvcc,cccl]'`, or set" if int(major) >= 13 else "Set"
    raise BuildError(
        f"torch {torch.__version__} needs nvcc {major}.x, and found {others or 'none'}. {wheels} "
        "CUDA_HOME to such a toolkit. To use only the CPU, set TORCH_EXT_CPU_ONLY=1"
    )


@dataclass(frozen=True)
class Commands:
    """Each lacks only its inputs and its output."""

    sources: list[Path]
    cxx: list[str]
    nvcc: list[str]
    link: list[str]
    libraries: list[str]


def _folders_of(toolkit: Path, *names: str) -> list[Path]:
    roots = [toolkit, *toolkit.glob("targets/*")]
    return [root / name for root in roots for name in names if (root / name).is_dir()]


def include_flags(toolkit: Path | None) -> list[str]:
    system = [TORCH / "include", TORCH / "include/torch/csrc/api/include"]
    system += _folders_of(toolkit, "include") if toolkit else []
    return [
        f"-I{SOURCES}",
        f"-I{SOURCES}/include",
        # Naming the compiler's own folder again would break its order.
        *(f"-isystem{folder}" for folder in system if folder != Path("/usr/include")),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(["-DTORCH_EXT_WITH_CUDA"] if toolkit else []),
    ]


def _gencode(architecture: str) -> list[str]:
    number = architecture.removesuffix("+PTX").replace(".", "")
    kinds = ["sm", "compute"] if architecture.endswith("+PTX") else ["sm"]
    return [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]


def commands_for(target: Target) -> Commands:
    compiler = find_compiler()
    toolkit = find_toolkit() if target.architectures else None
    # Without -fopenmp, at::parallel_for silently runs on one thread. Do not add -fno-trapping-math:
    # with it, GCC 12 vectorises a conditional load of doubles wrongly.
    host = ["-fPIC", "-fvisibility=hidden", "-fopenmp"]
    extra = shlex.split(os.environ.get("TORCH_EXT_CXXFLAGS", ""))
    cxx = [*compiler, "-std=c++20", "-O3", *host, *include_flags(toolkit), *extra]
    libraries = [f"-L{TORCH}/lib", "-ltorch_cpu", "-lc10"]
    sources, nvcc = sorted(SOURCES.rglob("*.cpp")), []
    if toolkit is not None:
        # First, because they take longest.
        sources = sorted(SOURCES.rglob("*.cu")) + sources
        nvcc = [f"{toolkit}/bin/nvcc", "-std=c++20", "-O3", f"-I{SOURCES}", f"-I{SOURCES}/include"]
        nvcc += [f"-Xcompiler={','.join(host[:2])}"]
        nvcc += [f"-ccbin={shutil.which(compiler[-1])}"] if shutil.which(compiler[-1]) else []
        nvcc += [flag for architecture in target.architectures for flag in _gencode(architecture)]
        libraries += [f"-L{folder}" for folder in _folders_of(toolkit, "lib64", "lib")]
        # By its full name, which is the only one that NVIDIA's wheels have.
        libraries += ["-lc10_cuda", f"-l:libcudart.so.{str(target.cuda).partition('.')[0]}"]
    return Commands(sources, cxx, nvcc, [*compiler, "-shared", "-fopenmp", *extra], libraries)
