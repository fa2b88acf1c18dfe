"""How each source is compiled and linked. A change to this file makes every library stale.

There are three kinds of source. GPU kernels are the .cu files, and CPU kernels the cpu.cpp files:
neither sees PyTorch, so their objects serve every version of it. The rest is glue, which spends
its time parsing PyTorch's headers and little on running. So it gets a precompiled header, and -O2:
-O1 would add a tenth to the host time of a call.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

import torch

from .target import SOURCES, Target, sources
from .toolchain import as_found_from_here, find_compiler, find_toolkit

TORCH = Path(torch.__file__).resolve().parent
PRECOMPILED = Path("binding/precompiled.h")

# The outputs are these two, and a kernel_library() for each .cu file.
WHOLE, WITHOUT_GPU_KERNELS = "whole.so", "host.so"

_OWN_HEADERS = [f"-I{SOURCES}", f"-I{SOURCES}/include"]
# GCC otherwise spends a fifth of its time freeing memory. In KiB.
_FEWER_COLLECTIONS = "--param=ggc-min-heapsize=786432"
_SHARED = ["-fPIC", "-fvisibility=hidden"]


def kernel_library(source: Path) -> str:
    """Where binding/launchers.cpp looks, from the folder of the library without GPU kernels."""
    return f"kernels/{'-'.join(source.with_suffix('.so').parts)}"


def _folders_of(toolkit: Path, *names: str) -> list[Path]:
    roots = [toolkit, *toolkit.glob("targets/*")]
    return [root / name for root in roots for name in names if (root / name).is_dir()]


def include_flags(toolkit: Path | None) -> list[str]:
    system = [TORCH / "include", TORCH / "include/torch/csrc/api/include"]
    system += _folders_of(toolkit, "include") if toolkit else []
    return [
        *_OWN_HEADERS,
        # Naming the compiler's own folder again would break its order.
        *(f"-isystem{folder}" for folder in system if folder != Path("/usr/include")),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(["-DTORCH_EXT_WITH_CUDA"] if toolkit else []),
    ]


def _gencode(architecture: str) -> list[str]:
    number = architecture.removesuffix("+PTX").replace(".", "")
    kinds = ["sm", "compute"] if architecture.endswith("+PTX") else ["sm"]
    return [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]


def nvcc_command(toolkit: Path, architectures: tuple[str, ...]) -> list[str]:
    """To be run in a folder that has csrc."""
    host = os.environ.get("NVCC_CCBIN") or next(
        word for word in reversed(find_compiler()) if shutil.which(word)
    )
    # -O is for the host code, which only launches. Device code is always optimised.
    command = [f"{toolkit}/bin/nvcc", "-std=c++20", "-O2", f"-ccbin={as_found_from_here(host)}"]
    command += ["-Icsrc", "-Icsrc/include", f"-Xcompiler={','.join(_SHARED)}"]
    return command + [flag for architecture in architectures for flag in _gencode(architecture)]


def _escaped(name: object) -> str:
    return re.sub(r"([$ :])", r"$\1", str(name))


def _command(words: list[str]) -> str:
    return shlex.join(words).replace("$", "$$")


def _compile_rule(name: str, words: list[str]) -> str:
    command = f"{_command(words)} -MMD -MF $out.d -c $in -o $out"
    return f"rule {name}\n  command = {command}\n  depfile = $out.d\n  deps = gcc"


def _link_rule(name: str, words: list[str], libraries: list[str]) -> str:
    return f"rule {name}\n  command = {_command(words)} $in {_command(libraries)} -o $out"


def _step(output: str, rule: str, inputs: list[str], description: object) -> str:
    description = str(description).replace("$", "$$")
    return f"build {_escaped(output)}: {rule} {' '.join(inputs)}\n  description = {description}"


def _file_including(files: list[Path], work: Path, name: str) -> str:
    path, text = work / name, "".join(f"#include <{file}>\n" for file in files)
    # A new date would make ninja compile it again.
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return name


def _host_units(work: Path) -> dict[Path, Path]:
    """The file to compile, by its name in messages.

    A folder's glue is compiled as one, since each unit spends seconds on PyTorch's templates.
    """
    parts: dict[Path, list[Path]] = {}
    for source in sources(".cpp"):
        parts.setdefault(source if source.name == "cpu.cpp" else source.parent, []).append(source)
    units = {}
    for name, files in parts.items():
        if len(files) == 1:
            units[files[0]] = SOURCES / files[0]
        else:
            units[name] = Path(_file_including(files, work, f"units/{'-'.join(name.parts)}.cpp"))
    return units


def _ninja_lines(target: Target, work: Path) -> Iterator[str]:
    compiler = find_compiler()
    toolkit = find_toolkit(target.architectures) if target.architectures else None
    extra = shlex.split(os.environ.get("TORCH_EXT_CXXFLAGS", ""))
    cxx = [*compiler, "-std=c++20", *_SHARED]
    # Without -fopenmp, at::parallel_for silently runs on one thread.
    glue = [*cxx, "-O2", "-fopenmp", _FEWER_COLLECTIONS, *include_flags(toolkit), *extra]
    # Objects that were made for one torch are never linked for another.
    glue_folder = re.sub(r"[^\w.+]+", "-", f"{target.torch} {'cuda' if toolkit else 'cpu'}")

    # No -fno-trapping-math: with it, GCC 12 vectorises a conditional load of doubles wrongly.
    # Without -fno-math-errno, llrint and sqrt are calls.
    yield _compile_rule("cpu", [*cxx, "-O3", "-fno-math-errno", *_OWN_HEADERS, *extra])
    precompiled = []
    if (SOURCES / PRECOMPILED).exists():
        # A compiler takes the precompiled form from beside the header that it is told to include.
        header = _file_including([PRECOMPILED], work, f"{glue_folder}/{PRECOMPILED.name}")
        yield _compile_rule("header", [*glue, "-xc++-header"])
        yield _step(f"{header}.gch", "header", [_escaped(SOURCES / PRECOMPILED)], PRECOMPILED)
        glue, precompiled = [*glue, "-include", header], ["|", _escaped(f"{header}.gch")]
    yield _compile_rule("glue", glue)

    host_objects, gpu_objects = [], []
    for source, path in _host_units(work).items():
        rule, folder = ("cpu", "cpu") if source.name == "cpu.cpp" else ("glue", glue_folder)
        inputs = [_escaped(path), *(precompiled if rule == "glue" else [])]
        yield _step(f"{folder}/{source}.o", rule, inputs, source)
        host_objects.append(_escaped(f"{folder}/{source}.o"))

    link = [*compiler, "-shared", *extra]
    # Torch's C++ runtime, by name. Some compilers would link in a copy, and then streams fail.
    runtime = "-l:libstdc++.so.6"
    libraries = ["-fopenmp", "-ldl", f"-L{TORCH}/lib", "-ltorch_cpu", "-lc10", runtime]
    if toolkit is not None:
        cudart = [f"-L{folder}" for folder in _folders_of(toolkit, "lib64", "lib")]
        # By its full name, which is the only one that NVIDIA's wheels have.
        cudart += [f"-l:libcudart.so.{str(target.cuda).partition('.')[0]}"]
        libraries += ["-lc10_cuda", *cudart]
        # nvcc hands paths to a shell, which would expand a $ in one. So it gets only short ones.
        if (work / "csrc").resolve() != SOURCES.resolve():
            (work / "csrc").unlink(missing_ok=True)
            (work / "csrc").symlink_to(SOURCES)
        yield _compile_rule("gpu", nvcc_command(toolkit, target.architectures))
        yield _link_rule("link_kernels", link, [*cudart, runtime])
        for source in sources(".cu"):
            yield _step(f"gpu/{source}.o", "gpu", [_escaped(f"csrc/{source}")], source)
            gpu_objects.append(_escaped(f"gpu/{source}.o"))
            yield _step(kernel_library(source), "link_kernels", gpu_objects[-1:], "link")
    yield _link_rule("link", link, libraries)
    yield _step(WHOLE, "link", gpu_objects + host_objects, "link")
    yield _step(WITHOUT_GPU_KERNELS, "link", host_objects, "link")


def write_ninja_file(target: Target, work: Path) -> None:
    (work / "build.ninja").write_text("\n".join([*_ninja_lines(target, work), ""]))
